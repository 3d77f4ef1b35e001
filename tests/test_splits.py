"""Thresholds, missing and unseen values, small branches, weights and nodes, on small tables."""

import dataclasses
import datetime
import functools
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from comparing import assert_same_trees, leaves_of, nodes_of, outline
from generators import random_table

import id3sql

LARGEST = sys.float_info.max
NOON = datetime.datetime(2024, 5, 1, 12)


@pytest.fixture(params=["sql", "kernel"])
def fit(request):
    return functools.partial(id3sql.fit, label="y", strategy=request.param)


def predictions(model, **columns):
    return model.predict(pa.table(columns))["prediction"].to_pylist()


@pytest.mark.parametrize(
    "low, high, threshold",
    [
        (0.36, 0.403, 0.3815),
        (0.1, 0.2, 0.15),
        (1, 2, 1.5),
        (-1, 1, 0),
        (1.0, 1 + 2**-52, 1.0),
        (1 + 2**-52, 1 + 2**-51, 1 + 2**-52),
        (1e-300, 3e-300, pytest.approx(2e-300, rel=1e-12, abs=0)),
        (0.0, 5e-324, 0),
        (16_777_216.0, 16_777_217.0, 16_777_216.5),
        (2**53, 2**53 + 1, 2**53),
        (2**63 - 2, 2**63 - 1, 2**63 - 2),
        (-(2**63), 2**63 - 1, 0),
        (-LARGEST, LARGEST, 0),
        (LARGEST, np.inf, LARGEST),
        (-np.inf, np.inf, 0),
        (-np.inf, 0.0, -5e-324),
        (Decimal("0.10"), Decimal("0.11"), 0.105),
        (datetime.date(1969, 12, 30), datetime.date(1969, 12, 31), datetime.date(1969, 12, 30)),
        (datetime.date.min, datetime.date(1, 1, 5), datetime.date(1, 1, 3)),
        (NOON, NOON.replace(hour=14), NOON.replace(hour=13)),
        (NOON.replace(microsecond=1), NOON.replace(microsecond=2), NOON.replace(microsecond=1)),
    ],
)
def test_the_threshold_is_in_the_middle_and_parts_the_closest_values(low, high, threshold, tmp_path):
    id3sql.fit(pa.table({"x": [high, low], "y": ["b", "a"]}), "y", strategy="kernel").save(
        tmp_path / "m.json"
    )
    model = id3sql.load(tmp_path / "m.json")
    left, right = (child.condition for child in model.root.children)
    assert left.at_most == right.above == threshold
    assert predictions(model, x=[low, high]) == ["a", "b"]
    assert predictions(model, x=[left.at_most]) == ["a"]


@pytest.mark.parametrize("kind, infinity", [(pa.date32(), 2**31 - 1), (pa.timestamp("us"), 2**63 - 1)])
def test_a_databases_infinite_date_is_split_off(kind, infinity):
    table = pa.table({"x": pa.array([0, infinity], kind), "y": ["a", "b"]})
    model = id3sql.fit(table, "y")
    assert model.root.children[0].condition.at_most.year == 9999
    assert predictions(model, x=table["x"]) == ["a", "b"]


def test_the_gap_is_the_nodes_own(fit):
    table = pa.table({"g": list("aabbbbbb"), "x": [0, 10, -1, 0, 1, 2, 10, 11], "y": list("pqrrrrrr")})
    assert outline(fit(table)) == {"g = b": "r", "g = a and x <= 5": "p", "g = a and x > 5": "q"}


def test_a_number_is_used_again_and_a_tie_takes_the_lowest_cut(fit):
    model = fit(pa.table({"x": [1, 2, 3], "y": list("aba")}))
    assert model.root.children[0].condition.at_most == 1.5
    assert outline(model) == {"x <= 1.5": "a", "1.5 < x <= 2.5": "b", "x > 2.5": "a"}


def test_zero_has_no_sign_and_nan_is_null(fit):
    table = pa.table({"x": [0.0, -0.0, None, float("nan")], "y": list("aabb")})
    assert outline(fit(table)) == {"x is not missing": "a", "x is missing": "b"}
    assert outline(fit(table, categorical=["x"])) == {"x = 0": "a", "x is missing": "b"}


@pytest.mark.parametrize(
    "labels, expected",
    [
        ("aabba", {"x <= 2.5 or missing": "a", "x > 2.5": "b"}),
        ("aabbb", {"x <= 2.5": "a", "x > 2.5 or missing": "b"}),
        ("aaaab", {"x is not missing": "a", "x is missing": "b"}),
    ],
)
def test_missing_numbers_take_the_better_side(fit, labels, expected):
    model = fit(pa.table({"x": [1, 2, 3, 4, None], "y": list(labels)}))
    assert outline(model) == expected
    assert predictions(model, x=[-np.inf, np.inf, np.nan, None]) == [labels[each] for each in (0, 3, 4, 4)]


def test_every_gap_is_a_candidate_up_to_max_bins(fit):
    x = np.concatenate([np.arange(255), np.zeros(5000)])
    assert outline(fit(pa.table({"x": x, "y": x > 101}))) == {"x <= 101.5": False, "x > 101.5": True}


@pytest.mark.parametrize("n_rows", [3000, 120_000])
def test_beyond_max_bins_cuts_are_of_equal_frequency_and_route_rows_as_they_were_counted(n_rows):
    x = np.random.default_rng(0).lognormal(0, 3, n_rows)
    table = pa.table({"x": x, "y": x > np.quantile(x, 0.3)})
    model = id3sql.fit(table, "y", strategy="kernel")
    assert len(model.features[0].edges) < 255
    assert model.evaluate(table).accuracy == model.training_score > 1 - 1 / 255
    left = model.root.children[0]
    assert np.count_nonzero(x <= left.condition.at_most) == left.n_rows


def test_a_rare_outcome_in_the_far_tail_is_found():
    x = np.random.default_rng(0).normal(size=60_000)
    table = pa.table({"x": x, "y": x > np.sort(x)[-31]})
    assert id3sql.fit(table, "y", strategy="kernel").evaluate(table).recall[True] > 0.8


def test_max_bins_never_limits_categories(fit):
    table = pa.table({"x": list("abcdefgh") * 2, "y": [0, 1] * 8})
    assert fit(table, max_bins=2).n_leaves == 8


def test_an_unseen_value_stops_at_a_branch_per_value(fit):
    model = fit(pa.table({"x": list("aaabbcc"), "y": list("pppqqqq")}))
    new = pa.table({"x": ["new", None, "a", "a"], "y": list("qqpp")})
    predicted = model.predict(new, explain=True, probabilities=True).to_pydict()
    assert (predicted["prediction"], predicted["node_id"]) == (list("qqpp"), [0, 0, 1, 1])
    assert predicted["probability_q"] == pytest.approx(
        [4 / 7, 4 / 7, 8 / 35, 8 / 35]
    )  # Two more rows at 4 / 7.
    assert model.evaluate(new).unseen == {"x": 0.5}


@pytest.mark.parametrize("heavier", ["p", "q"])
def test_an_unseen_value_follows_the_heavier_of_two_children(fit, heavier):
    weights = [3, 1] if heavier == "p" else [1, 3]
    for seen, new in ((["a", "b"], ["new", None]), ([1.0, 2.0], [np.nan, None])):
        model = fit(
            pa.table({"x": seen, "y": ["p", "q"], "w": weights}), algorithm="cart", prune="none", weight="w"
        )
        assert predictions(model, x=new) == [heavier] * 2


def test_small_branches_are_pooled_into_one_leaf(fit):
    table = pa.table({"x": list("aaabbbcd"), "y": list("pppqqqrr")})
    assert outline(fit(table, min_samples_leaf=3)) == {"x = a": "p", "x = b": "q", "x in {c, d}": "r"}
    assert fit(table[:5], min_samples_leaf=3).n_leaves == 1


def test_a_table_with_one_positive_in_a_thousand_is_split_unless_min_gain_forbids(fit):
    counts = pa.table({"x": list("aabb"), "y": [0, 1, 0, 1], "w": [90_000, 10, 9910, 90]})
    assert fit(counts, frequency="w").n_leaves == 2
    assert fit(counts, frequency="w", min_gain=0.01).n_leaves == 1


def test_class_weights_steer_the_class_but_not_the_probabilities(fit):
    counts = pa.table({"x": list("aabb"), "y": [0, 1, 0, 1], "w": [89, 1, 7, 3]})
    assert outline(fit(counts, frequency="w")) == {"x = a": 0, "x = b": 0}
    for class_weight in ("balanced", {1: 3}):
        model = fit(counts, frequency="w", class_weight=class_weight)
        assert outline(model) == {"x = a": 0, "x = b": 1}
        assert model.root.children[1].counts == {0: 7, 1: 3}
        probabilities = model.predict(counts, probabilities=True)["probability_1"].to_pylist()
        assert probabilities == pytest.approx([1 / 90] * 2 + [0.3] * 2, rel=0.6)
        assert probabilities[-1] < 0.3
    for threshold, expected in ((probabilities[-1], [0, 1]), (probabilities[-1] + 0.01, [0, 0]), (0, [1, 1])):
        predicted = model.predict(counts[1:3], positive=1, threshold=threshold)
        assert predicted["prediction"].to_pylist() == expected


@pytest.mark.parametrize("scale", [2.0**-600, 5.0, 2.0**600])
def test_the_scale_of_fractional_weights_is_irrelevant(scale):
    frame = random_table(3, weights="fractional").to_pandas()
    models = [
        id3sql.fit(each, "y", weight="w", strategy="kernel")
        for each in (frame, frame.assign(w=frame.w * scale))
    ]
    assert models[1].root.n_rows == pytest.approx(len(frame))
    assert_same_trees(*models)


def test_a_table_of_huge_counts(fit):
    counts = pa.table({"x": list("aabb"), "y": [0, 1, 0, 1], "w": [10**12, 1, 10**10, 3 * 10**10]})
    model = fit(counts, frequency="w")
    assert [child.counts for child in model.root.children] == [{0: 10**12, 1: 1}, {0: 10**10, 1: 3 * 10**10}]


@pytest.mark.parametrize("offset, scale", [(1e9, 1), (0, 1e-6), (1e-6, 1e-12), (0, 1e100)])
def test_regression_is_the_same_at_any_offset_and_scale(fit, offset, scale):
    frame = random_table(4, 300, 0).to_pandas()
    frame["y"] = np.round(frame.y * 64) / 64  # Exact beside 1e9.
    plain = id3sql.fit(frame, "y", task="regression", max_depth=5, min_samples_leaf=4, strategy="kernel")
    moved = frame.assign(y=offset + frame.y * scale)
    model = fit(moved, task="regression", max_depth=5, min_samples_leaf=4)
    assert list(outline(model)) == list(outline(plain))
    means = [(mean - offset) / scale for mean in outline(model).values()]
    assert means == pytest.approx(list(outline(plain).values()), abs=1e-6)
    assert model.evaluate(moved).r2 == pytest.approx(plain.training_score, abs=1e-6)


def test_small_differences_are_found_beside_a_huge_one(fit):
    table = pa.table({"g": list("aabb"), "x": [0, 1, 0, 1], "y": [0, 1e-6, 1e9, 1e9 + 1]})
    assert fit(table, task="regression", prune="none").predict(table)["prediction"].equals(table["y"])


def test_a_tree_of_depth_40(fit):
    table = pa.table({"x": range(41), "y": np.arange(41) % 2})
    model = fit(table, algorithm="cart", prune="none")
    assert (model.depth, model.evaluate(table).accuracy) == (40, 1)


def test_nothing_recurses_on_depth(tmp_path):
    table = pa.table({"x": range(1500), "y": np.arange(1500) % 2})
    model = id3sql.fit(table, "y", algorithm="cart", prune="none", max_bins=1500, strategy="kernel")
    model.save(tmp_path / "m.json")
    loaded = id3sql.load(tmp_path / "m.json")
    assert (loaded.depth, loaded.evaluate(table).accuracy) == (1499, 1)
    assert loaded.root == model.root
    assert leaves_of(loaded)[-1].filter(table)["x"].to_pylist() == [1499]


def test_a_tree_node():
    model = id3sql.fit(pa.table({"x": list("aabb"), "y": list("pqqq")}), "y")
    root, (left, right) = model.root, model.root.children
    assert (root.id, root.feature, root.n_rows, root.counts) == (0, "x", 4, {"p": 1, "q": 3})
    assert (root.prediction, root.condition, root.gain) == ("q", None, pytest.approx(0.311278, abs=1e-6))
    assert (left.id, left.feature, left.gain, left.children, str(left.condition)) == (1, None, 0, (), "x = a")
    assert {model.node(2), right, left} == {left, right} and left != right
    with pytest.raises(dataclasses.FrozenInstanceError):
        root.feature = "other"
    with pytest.raises(id3sql.Id3SqlError, match="from 0 to 2"):
        model.node(3)


def test_nodes_differ_if_anything_below_them_does():
    frame = pd.DataFrame({"x": list("aabb"), "z": list("cdcd"), "y": list("pqqq")})
    assert id3sql.fit(frame, "y").root != id3sql.fit(frame.assign(z=list("cece")), "y").root


@pytest.mark.parametrize("algorithm", ["id3", "c45", "cart"])
def test_filter_gives_the_rows_that_a_node_counted(algorithm):
    frame = random_table(6, 150, 3, gaps=0.2).to_pandas()
    model = id3sql.fit(frame, "y", algorithm=algorithm, prune="none", max_depth=4, strategy="kernel")
    for node in nodes_of(model):
        assert node.filter(frame).y.value_counts().to_dict() == {
            label: n for label, n in node.counts.items() if n
        }


def test_the_queries_are_one_a_level():
    model = id3sql.fit(random_table(0), "y", max_depth=3)
    assert model.depth == len(model.queries) == 3
    for depth, query in enumerate(model.queries):
        assert "GROUP BY" in query.sql and "log2" in query.sql and query.purpose.endswith(f"depth {depth}")
