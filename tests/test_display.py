"""Text, rules and the key to the queries."""

import datetime
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import id3sql
from id3sql.display.rules import rules_text
from id3sql.display.wording import amount, cell_width, percent

SAMPLES = Path(__file__).parents[1] / "sample_data"
WEATHER = SAMPLES / "weather-numeric.csv"


def fact(shown, name):
    (line,) = [line for line in str(shown).splitlines() if line.startswith(name + "  ")]
    return line.removeprefix(name).strip()


@pytest.fixture(scope="module")
def weather():
    return id3sql.fit(WEATHER, "play", cv=2)


@pytest.fixture(scope="module")
def regression():
    return id3sql.fit(
        pd.DataFrame({"x": list("aabb"), "y": [1, 3, 5, 7]}), "y", task="regression", max_depth=1
    )


def test_the_loan_tree_is_printed_without_pandas():
    program = "import sys, id3sql; print(id3sql.fit(sys.argv[1], 'label')); print('pandas' in sys.modules)"
    command = [sys.executable, "-X", "utf8", "-c", program, SAMPLES / "loan.csv"]
    lines = subprocess.run(command, capture_output=True, encoding="utf-8", check=True).stdout.splitlines()
    assert lines[2:7] == [
        "[0] all rows: 是 (60.0% of 15 rows)",
        "├─ [1] isHouse = 否: 否 (66.7% of 9 rows)",
        "│  ├─ [3] isWork = 否 → 否 (100% of 6 rows)",
        "│  └─ [4] isWork = 是 → 是 (100% of 3 rows)",
        "└─ [2] isHouse = 是 → 是 (100% of 6 rows)",
    ]
    assert lines[-1] == "False"


def test_the_summary_tells_training_from_held_out(weather):
    assert fact(weather, "Training accuracy") == "100%"
    assert "baseline 64.3%" in fact(weather, "Held-out accuracy")
    assert "2-fold cross-validation" in fact(weather, "Held-out accuracy")
    assert fact(weather, "Splits grown") == "3 by SQL, 0 by the kernel"


def test_the_summary_says_what_was_left_out_and_why_nothing_splits():
    model = id3sql.fit(pd.DataFrame({"id": range(4), "x": list("abab"), "y": ["k", "k", "k", None]}), "y")
    assert fact(model, "Rows").endswith("1 more had no label")
    assert fact(model, "Left out") == "id (an identifier: it numbers the rows)"
    assert fact(model, "One leaf because") == "every row has the same y"


def test_a_loaded_model_reads_the_same(weather, tmp_path):
    weather.save(tmp_path / "m.json")
    loaded = id3sql.load(tmp_path / "m.json")
    assert (str(loaded), loaded.describe()) == (str(weather), weather.describe())
    assert loaded.to_html() == weather.to_html()


def test_a_long_tree_is_folded(weather):
    text = weather.to_text(max_lines=6)
    assert "windy = TRUE" in text and "humidity <=" not in text
    assert "outlook = sunny: no (60.0% of 5 rows) … 2 leaves folded" in text
    assert "The top 6 of 8 nodes" in text and "model.to_text()" in text
    assert "folded" not in weather.to_text(max_lines=8)
    with pytest.raises(id3sql.Id3SqlError, match="max_lines"):
        weather.to_text(max_lines=0)


def test_a_wide_split_shows_its_largest_branches():
    values = [*range(40), *range(40), 39]
    table = pd.DataFrame({"x": [f"v{each:02}" for each in values], "y": [each % 2 for each in values]})
    text = id3sql.fit(table, "y").to_text(max_lines=12)
    assert "x = v39" in text and "└─ … 37 more branches (74 rows)" in text


def test_a_forest_reports_its_search():
    forest = id3sql.search_forest(WEATHER, "play", n_estimators=[2, 3], max_features=[2], strategy="sql")
    assert f"{forest.held_out.n_left_out} never out of the bag" in str(forest)
    assert "n_estimators  max_features  out-of-bag accuracy" in str(forest)
    assert len(forest.describe()["search_results"]) == 2
    assert "bootstrap" in fact(forest.trees[0], "Grown on")
    assert fact(forest.explain_queries(), "feature") == "column"
    assert "the forest lists them" in forest.trees[0].explain_queries()


def test_describe_is_strict_json():
    days = [datetime.date(2024, 1, 1), datetime.date(2024, 1, 2)]
    described = id3sql.fit(pd.DataFrame({"x": ["a", "b"], "y": days}), "y").describe()
    rules = json.loads(json.dumps(described, allow_nan=False))["rules"]
    assert [(rule["rule"], rule["prediction"]) for rule in rules] == [
        ("x = a", "2024-01-01"),
        ("x = b", "2024-01-02"),
    ]


def test_an_evaluation_names_its_rows(weather, regression):
    assert fact(weather.evaluate(WEATHER), "Accuracy").startswith("100% (baseline 64.3%")
    found = weather.evaluate(pd.read_csv(WEATHER, dtype={"windy": str}).head(4).replace("rainy", "foggy"))
    assert fact(found, "Scored on") == "4 rows"
    assert fact(found, "outlook") == "25.0%"
    assert "<td>25.0%</td>" in found._repr_html_()
    errors = regression.evaluate(pd.DataFrame({"x": ["a", "b"], "y": [0, 8]}))
    assert (fact(errors, "RMSE"), fact(errors, "R²")) == ("2 (baseline 4: always the mean)", "0.7500")


def test_queries_are_printed_once(weather):
    text = weather.explain_queries()
    assert all(text.count(query.sql + ";") == 1 for query in weather.queries)
    assert all(f"-- To {query.purpose}\n" in text for query in weather.queries)
    assert "'sunny'" in text and "What the statements read" not in text  # They read the user's own values.


def test_statements_over_histograms_come_with_a_key():
    text = id3sql.fit_forest(WEATHER, "play", n_estimators=1, strategy="sql").explain_queries()
    assert "0 = no, 1 = yes" in text and "0  outlook" in text


def test_rules_on_the_training_rows(weather):
    rules = weather.rules().set_index("rule")
    row = rules.loc["outlook = sunny and humidity > 77.5"]
    assert (row.prediction, row.rows, row.rate, row.lift) == ("no", 3, 1, pytest.approx(14 / 5))
    assert rules.rows.sum() == 14
    assert "1 yes 4 28.6% 100% 1.56 outlook = overcast" in " ".join(rules_text(weather).split())


def test_rules_on_other_rows_keep_the_training_order_and_lose_no_row():
    model = id3sql.fit(pd.DataFrame({"x": list("aabbcc"), "y": [0, 0, 0, 1, 1, 1]}), "y")
    new = pd.DataFrame({"x": ["a"] * 10 + ["c"] * 10 + ["z"] * 2, "y": [1] * 10 + [1] * 8 + [0, 0, 1, 7]})
    rules = model.rules(new, positive=1)
    assert list(rules.rule) == ["x = c", "x has a value not seen here", "x = b", "x = a"]
    assert list(rules.rows) == [10, 2, 0, 10] and np.isnan(rules.rate[2])
    assert (rules.rate_low[0], rules.rate_high[0]) == pytest.approx((0.4902, 0.9433), abs=1e-4)
    assert list(rules.cumulative_positives) == pytest.approx([8 / 19, 9 / 19, 9 / 19, 1])


def test_intervals_do_not_depend_on_the_unit_of_fractional_weights():
    table = pd.DataFrame({"x": list("aaabbb"), "y": [0, 0, 1, 1, 1, 0], "w": [0.1, 0.2, 0.1, 0.3, 0.1, 0.1]})
    tables = (table, table.assign(w=table.w / 100))
    one, other = (id3sql.fit(each, "y", weight="w").rules(each) for each in tables)
    pd.testing.assert_frame_equal(one, other)


def test_rules_of_a_regression(regression):
    assert regression.rules()[["mean", "sd", "lift"]].to_numpy().tolist() == [[2, 1, 0.5], [6, 1, 1.5]]
    rules = regression.rules(pd.DataFrame({"x": list("aaaaaab"), "y": [1, 2, 3, 4, 5, 6, 9]}))
    assert (rules.mean_low[0], rules.mean_high[0]) == pytest.approx((1.5367, 5.4633), abs=1e-3)
    assert rules["mean"][1] == 9 and np.isnan(rules.mean_low[1])
    with pytest.raises(id3sql.Id3SqlError, match="regression"):
        regression.rules(positive=1)


def test_figures_are_not_rounded_into_falsehoods():
    assert list(map(percent, (0, 0.00004, 0.99996, 1))) == ["0%", "0.004%", "99.996%", "100%"]
    shares = (0.0004, 0.9996, 0.0014, 0.9986, 0.00999, 0.99, 2e-7)
    assert list(map(percent, shares)) == ["0.04%", "99.96%", "0.14%", "99.86%", "1.0%", "99.0%", "0.00002%"]
    assert [amount(1234567.8), amount(0.012345), amount(1000.0123, spread=0.01)] == [
        "1,234,568",
        "0.01235",
        "1,000.0123",
    ]
    assert cell_width("是a") == 3
