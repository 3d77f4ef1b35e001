"""Text, pictures and rules when one class is rare, and sets written by their shorter side."""

import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import id3sql
from id3sql.display.rules import rules_text

ORANGE, BLUE = "#e69f00", "#56b4e9"


def counted_table(counts, columns):
    """From the bad and the good rows of each combination of the columns' values."""
    rows = [
        (*key, status, n)
        for key, pair in counts.items()
        for status, n in zip(("bad", "good"), pair, strict=True)
    ]
    return pd.DataFrame(rows, columns=[*columns, "status", "n"])


def fit(table, **options):
    return id3sql.fit(table, "status", frequency="n", prune="none", strategy="kernel", **options)


GRADES = counted_table(
    {
        **{(f"A{each}",): (20 + each, 2000) for each in range(12)},
        ("F",): (30, 120),
        ("G",): (24, 36),
        ("X",): (1, 0),
    },
    ["grade"],
)


def boxes(svg):
    """The words and the fill of each node, by the test that leads to it."""
    found = {}
    for group in ElementTree.fromstring(svg).findall("{*}g[@data-node]"):
        words = [each.text for each in group.findall("{*}text")]
        found[words[0]] = (words[1:], group.findall("{*}rect")[-1].get("fill"))
    return found


def test_every_display_leads_with_the_rare_class():
    model = fit(GRADES)
    assert "grade = G → 40.0% bad (60 rows, predicts good)" in model.to_text()
    assert boxes(model.to_svg())["= G"] == (["40.0%", "bad", "60 rows"], ORANGE)
    assert boxes(model.to_svg(100))["= X"] == (["100%", "bad", "1 row", "predicts bad"], ORANGE)
    assert boxes(model.to_svg(100))["= A0"][1] == BLUE
    assert 'label="40.0%\\nbad\\n60 rows' in model.to_dot()
    header, first = rules_text(model).splitlines()[:2]
    assert header.split()[:4] == ["node", "rate", "of", "bad"] and first.endswith("grade = G")
    assert "rate of bad" in model.to_html()


def test_a_named_class_leads_and_a_bare_one_gets_its_columns_name():
    assert "grade = G → 60.0% good" in fit(GRADES, positive="good").to_text()
    assert "grade = G → 40.0% status = 1" in fit(GRADES.assign(status=(GRADES.status == "bad") * 1)).to_text()
    three = pd.concat([GRADES, GRADES[:1].assign(status="late")])
    assert "grade = G → good (60.0%" in fit(three).to_text()
    assert "grade = G → 40.0% bad" in fit(three, positive="bad").to_text()


def test_folding_keeps_the_risky_branches_and_drops_a_leaf_of_one_row():
    shown = boxes(fit(GRADES).to_svg())
    assert {"= F", "= G"} <= set(shown) and "= X" not in shown
    n_hidden, rate, rows = re.search(
        r"(\d+) more branches \((.*)% of (.*) rows", fit(GRADES).to_text(9)
    ).groups()
    assert (n_hidden, rate, rows) == ("13", "1.3", "24,307")


def test_folding_opens_a_small_risky_branch_before_a_large_dull_one():
    counts = {("a", "u"): (100, 9900), ("a", "v"): (103, 9900), ("b", "u"): (10, 190), ("b", "v"): (100, 100)}
    text = fit(counted_table(counts, ["first", "second"]), min_gain=0).to_text(max_lines=5)
    assert "50.0% bad (200 rows" in text and re.search("first = a.*2 leaves folded", text)


def test_rules_take_the_class_given_to_fit_and_only_that():
    plain, named = fit(GRADES), fit(GRADES, positive="bad")
    pd.testing.assert_frame_equal(named.rules(), plain.rules(positive="bad"))
    pd.testing.assert_frame_equal(named.rules(GRADES, positive="good"), plain.rules(GRADES, positive="good"))
    assert plain.rules().set_index("rule").rate["grade = G"] == 0.6


@pytest.mark.parametrize(
    "rows", [{"y": [0, 0]}, {"y": [1, 1]}, {"y": [7, 7]}, {"y": [0, 1], "x": ["a", "a"]}]
)
def test_charts_of_rows_with_one_class_or_one_probability(rows):
    model = id3sql.fit(pd.DataFrame({"x": ["a", "b"], "y": [0, 1]}), "y")
    found = model.evaluate(pd.DataFrame({"x": ["a", "b"], **rows}), costs={"false_negative": 3}, by="x")
    assert found._repr_html_().count("<figure>") == 4
    assert not re.search(r"\b(nan|inf)\b", found._repr_html_() + str(found))


def test_a_long_set_is_written_by_its_shorter_side():
    def rules(heavy, gap_is):
        counts = {(name,): (0, 5) for name in "cdefgh"} | {(name,): (heavy, 0) for name in "ab"}
        counts |= {(None,): gap_is} if gap_is else {}
        return set(fit(counted_table(counts, ["x"]), algorithm="cart").rules().rule)

    assert rules(5, None) == {"x in {a, b}", "x not in {a, b}"}
    assert rules(50, None) == {"x in {a, b}", "x not in {a, b} (nor unseen)"}
    assert rules(5, (0, 5)) == {"x in {a, b}", "x not in {a, b} or missing"}
    assert rules(5, (5, 0)) == {"x in {a, b} or missing", "x not in {a, b} (nor missing)"}


def meets(rule, cell, seen):
    """A reading of a rule about the one column x, from its words alone."""
    if "not seen here" in rule:
        return (cell is None) == ("is missing" in rule)
    if cell is None:
        return rule.endswith(("or missing", "is missing"))
    if rule.startswith("x not in"):
        return cell not in re.findall(r"v\d+", rule) and (cell in seen or "unseen" not in rule)
    return cell in re.findall(r"v\d+", rule)


@pytest.mark.parametrize("seed", range(6))
def test_a_rule_with_not_in_picks_exactly_its_rows(seed):
    random = np.random.default_rng(seed)
    seen = [f"v{each}" for each in range(40)]
    cells = seen + [None] * (seed % 2)
    # Rates that rise ever faster make each split part a few values from the rest.
    rates, sizes = (
        random.permutation(0.7 ** np.arange(len(cells))),
        random.geometric(0.3, len(cells)) ** 3 * 100,
    )
    counts = {
        (cell,): (int(rate * n), n - int(rate * n)) for cell, rate, n in zip(cells, rates, sizes, strict=True)
    }
    model = fit(counted_table(counts, ["x"]), algorithm="cart", max_depth=2)
    rules, new = model.rules(), [*seen, "v99", None]
    explained = model.predict(pd.DataFrame({"x": new}), explain=True)
    assert rules.rule.str.contains("not in").any()
    assert all(meets(rule, cell, seen) for rule, cell in zip(explained.rule, new, strict=True))
    for node, rule in zip(rules.node_id, rules.rule, strict=True):
        for cell, stop in zip(new, explained.node_id, strict=True):
            if cell in cells or (cell is not None and "not in" in rule):
                assert meets(rule, cell, seen) == (stop == node), (rule, cell)
