"""The worked steps."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import id3sql

SAMPLES = Path(__file__).parents[1] / "sample_data"
CASES = {
    "id3": {},
    "c45": {"algorithm": "c45", "prune": "none", "min_samples_leaf": 12},
    "cart": {"algorithm": "cart"},
    "weights": {"algorithm": "cart", "criterion": "entropy", "weight": "w", "class_weight": "balanced"},
    "regression": {"task": "regression"},
}


@pytest.fixture(scope="module")
def mixed():
    random = np.random.default_rng(0)
    kind = random.choice(np.array(["a", "b", "c", "d", None]), 200, p=[0.4, 0.3, 0.2, 0.05, 0.05])
    size = np.where(random.random(200) < 0.2, np.nan, random.integers(0, 8, 200))
    table = pd.DataFrame({"kind": kind, "size": size, "w": random.random(200) + 0.5})
    table["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 4, 200), "D")
    table["y"] = (kind == "a") * 1 + ~(size > 3) * (random.random(200) < 0.9)
    return table


def gains_in(text):
    """By feature, at the first node of the text."""
    found = re.findall(r"^(\w+)\n-+\n.*?^gain = \S+ - \S+ = (\S+)", text.split("The choice")[0], re.M | re.S)
    return {name: float(gain) for name, gain in found}


def test_the_published_figures_of_the_blind_date():
    table = SAMPLES / "blind-date.csv"
    _, root, handsome = re.split(r"(?m)^Node ", str(id3sql.fit(table, "meet").show_work(table, max_nodes=2)))
    assert "entropy = 11/20 × 0.8625 + 9/20 × 1.1520 = 0.9928" in root
    published = {"education": 0.2095, "height": 0.2796, "income": 0.0286, "looks": 0.7583}
    assert gains_in(root) == pytest.approx(published, abs=2e-4)
    assert "conditional entropy = 10/20 × 0.4690 + 10/20 × 0.0000 = 0.2345" in root
    assert handsome.startswith("1: looks = handsome") and "= 0.4690" in handsome
    assert gains_in(handsome) == {"education": 0.2690, "height": 0.2690, "income": 0.1935}
    assert "A tie between education, height" in handsome and "Split on education" in handsome
    assert "1 more split" in handsome


def test_cuts_and_gain_ratios():
    table = SAMPLES / "weather-numeric.csv"
    text = " ".join(str(id3sql.fit(table, "play", algorithm="c45").show_work(table, 1)).split())
    assert "<= 77.5 5 9 0.8950 0.0453 <= 82.5 7 7 0.7885 0.1518 best" in text
    assert "gain ratio = 0.2467/1.5774 = 0.1564" in text


@pytest.mark.parametrize("options", CASES.values(), ids=CASES)
def test_the_sums_add_up_and_lead_to_the_models_branches(mixed, options):
    model = id3sql.fit(mixed, "y", max_depth=2, features=["kind", "size", "day"], **options)
    text = str(model.show_work(mixed)).replace("\n  ", " ")
    sums = re.findall(r"(?m)^(?:conditional \w+|split information|entropy) = (.*×.*) = (\S+)$", text)
    assert len(sums) >= 6
    for terms, total in sums:
        assert eval(terms.replace("×", "*")) == pytest.approx(float(total), abs=2e-3)
    for node in (model.root, *(child for child in model.root.children if not child.is_leaf)):
        section = text.split(f"Node {node.id}:")[1].split("The choice")[0]
        assert gains_in(section)[node.feature] == pytest.approx(node.gain, abs=1e-4)
        assert all(f"\n{child.condition.test()}  " in section for child in node.children)


def test_a_loaded_model_and_reordered_columns_show_the_same_work(mixed, tmp_path):
    model = id3sql.fit(mixed, "y", max_depth=1, class_weight={0: 3}, max_bins=16)
    model.save(tmp_path / "m.json")
    assert str(id3sql.load(tmp_path / "m.json").show_work(mixed.iloc[::-1, ::-1])) == str(
        model.show_work(mixed)
    )


def test_a_single_leaf_says_why(mixed):
    model = id3sql.fit(mixed, "y", min_gain=5)
    assert "The tree is one leaf: no split gains enough" in str(model.show_work(mixed))


def test_another_table_is_refused(mixed):
    model = id3sql.fit(mixed, "y", max_depth=1)
    for other, difference in [
        (mixed.head(100), "100 labelled rows, not 200"),
        (mixed.replace("b", "z"), "'kind' has other values"),
        (mixed.assign(y=mixed.y.to_numpy()[::-1]), "would split otherwise"),
        (mixed.assign(y=np.arange(200) % 3), "gets other rows"),
    ]:
        with pytest.raises(
            id3sql.Id3SqlError, match=f"not the table that the tree was grown on.*{difference}"
        ):
            model.show_work(other)


def test_a_forests_tree_is_refused(mixed):
    forest = id3sql.fit_forest(mixed, "y", n_estimators=1, max_depth=1, strategy="sql")
    with pytest.raises(id3sql.Id3SqlError, match="bootstrap"):
        forest.trees[0].show_work(mixed)


@pytest.mark.slow
@pytest.mark.parametrize("case", ["c45", "weights", "regression"])
def test_spark_shows_the_same_work_and_rules(spark, mixed, case):
    table = mixed.drop(columns="day")
    model, frame = id3sql.fit(table, "y", max_depth=2, **CASES[case]), spark.createDataFrame(table)
    assert str(model.show_work(frame, 2)) == str(model.show_work(table, 2))
    pd.testing.assert_frame_equal(model.rules(frame), model.rules(table))
