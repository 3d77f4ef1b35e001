"""On random tables SQL, the kernel and a naive learner agree, and only the data decides a tree."""

import datetime
import itertools
import zlib

import pyarrow as pa
import pytest
from comparing import assert_same_evaluations, assert_same_trees
from generators import (
    CLASSIFICATION_OPTIONS,
    REGRESSION_OPTIONS,
    as_copies,
    random_table,
    shuffled,
    weight_options,
)
from reference import Learner, stop_of

import id3sql

GROWING = {
    **CLASSIFICATION_OPTIONS,
    **REGRESSION_OPTIONS,
    "c45-pruned": {"algorithm": "c45", "prune": "error"},
    "id3-pruned": {"prune": "error", "class_weight": {"k1": 2}},
    "id3-mdl": {"prune": "mdl"},
    "cart-mdl": {"prune": "mdl", "algorithm": "cart"},
    "cart-mdl-balanced": {"prune": "mdl", "algorithm": "cart", "class_weight": "balanced"},
}
# The naive learner cannot do these.
DEFAULTS_AND_LIMITS = {
    "c45-default": {"algorithm": "c45"},
    "cart-cost-complexity": {"algorithm": "cart", "prune": "cost-complexity"},
    "regression-default": {"task": "regression", "min_samples_leaf": 8},
    "id3-cost-complexity": {"prune": "cost-complexity"},
    "id3-max-leaves": {"max_leaves": 7},
    "cart-max-leaves": {"algorithm": "cart", "max_leaves": 6},
    "few-bins": {"algorithm": "cart", "max_bins": 5, "max_depth": 4},
}
EVERY = {**GROWING, **DEFAULTS_AND_LIMITS}
SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2))]


def drawn(name, seed, n_rows=150, **shape):
    """A table that suits the named options, and those options."""
    options, seed = EVERY[name], zlib.crc32(name.encode()) + seed
    n_classes = 0 if options.get("task") else (2, 3, 2, 5)[seed % 4]
    shape.setdefault("weights", (None, "whole", "fractional")[seed % 3])
    return random_table(seed, n_rows, n_classes, **shape), {**options, **weight_options(shape["weights"])}


def naive_root(table, model, options):
    return Learner(table, "y", design_effect=model.summary.design_effect, **options).root


def assert_matches(node, expected):
    assert node.feature == (expected.split and expected.split.feature), node
    assert node.n_rows == pytest.approx(expected.size)
    assert node.counts == pytest.approx(expected.counts)
    assert node.prediction == pytest.approx(expected.prediction, abs=1e-9)
    if node.is_leaf:
        return
    assert node.gain == pytest.approx(expected.split.gain, rel=1e-6, abs=1e-9)  # Stored gains are rounded.
    for child, branch in zip(node.children, expected.split.branches, strict=True):
        assert child.condition.missing == (None in branch)
        if expected.split.shape != "threshold":
            assert set(child.condition.values) == set(branch) - {None}
    if expected.split.shape == "threshold":
        threshold = expected.threshold
        exact = threshold is None or isinstance(threshold, datetime.date)
        assert node.children[0].condition.at_most == (threshold if exact else pytest.approx(threshold))
    for child, expected_child in zip(node.children, expected.children, strict=True):
        assert_matches(child, expected_child)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", GROWING)
def test_sql_and_kernel_grow_the_naive_learners_tree(name, seed):
    table, options = drawn(name, seed, n_rows=120)
    by_sql, by_kernel = (id3sql.fit(table, "y", strategy=each, **options) for each in ("sql", "kernel"))
    assert by_sql.summary.splits_by_kernel == by_kernel.summary.splits_by_sql == 0
    assert by_sql.summary.splits_by_sql == by_kernel.summary.splits_by_kernel > 0
    assert_matches(by_kernel.root, naive_root(table, by_kernel, options))
    assert_same_trees(by_sql, by_kernel)


@pytest.mark.slow
@pytest.mark.parametrize("name", GROWING)
def test_tiny_tables_full_of_ties_and_gaps_give_the_naive_learners_tree(name):
    for seed, n_rows in enumerate([2, 4, 9, 20, 40]):
        table, options = drawn(name, seed, n_rows, kinds=["integer", "text", "date", "boolean"], gaps=0.5)
        if isinstance(options.get("class_weight"), dict):
            options["class_weight"] = {table["y"][0].as_py(): 3}
        by_sql, by_kernel = (id3sql.fit(table, "y", strategy=each, **options) for each in ("sql", "kernel"))
        assert_matches(by_kernel.root, naive_root(table, by_kernel, options))
        assert_same_trees(by_sql, by_kernel)


@pytest.mark.parametrize("name", GROWING)
def test_new_rows_get_the_naive_learners_predictions(name):
    table, options = drawn(name, 3, n_rows=70, gaps=0.04)
    new = random_table(9, 300, gaps=0.3).drop_columns(["y"])
    model = id3sql.fit(table, "y", strategy="kernel", **options)
    root = naive_root(table, model, options)
    predicted = model.predict(new, probabilities=bool(model.classes))
    stops = [stop_of(root, row) for row in new.to_pylist()]
    assert predicted["prediction"].to_pylist() == pytest.approx([each.prediction for each in stops], abs=1e-9)
    for label in model.classes:
        rates = [each.probabilities[label] for each in stops]
        assert predicted[f"probability_{label}"].to_pylist() == pytest.approx(rates, rel=1e-5)


@pytest.mark.parametrize("name", ["id3", "c45", "gini-balanced", "variance", "id3-mdl", "cart-mdl"])
def test_a_many_valued_column_with_signal_is_scored_as_the_naive_learner_does(name):
    regression = name == "variance"
    table = random_table(5, 700, 0 if regression else 2, kinds=["many", "boolean"], weights="whole")
    options = {**EVERY[name], "frequency": "w", "max_depth": 3}
    by_sql, by_kernel = (id3sql.fit(table, "y", strategy=each, **options) for each in ("sql", "kernel"))
    assert "many" in by_kernel.column_types
    assert_matches(by_kernel.root, naive_root(table, by_kernel, options))
    assert_same_trees(by_sql, by_kernel)


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", DEFAULTS_AND_LIMITS)
def test_sql_and_kernel_prune_and_bin_alike(name, seed):
    table, options = drawn(name, seed)
    if "cost-complexity" in name or name == "regression-default":  # The backends draw different folds.
        rows = drawn(name, seed, n_rows=300)[0]
        table, options = rows[:150], {**options, "validation": rows[150:]}
    by_sql, by_kernel = (id3sql.fit(table, "y", strategy=each, **options) for each in ("sql", "kernel"))
    assert by_sql.summary.leaves_grown == by_kernel.summary.leaves_grown > 1
    assert_same_trees(by_sql, by_kernel)


@pytest.mark.parametrize("name", ["id3", "c45-min-leaf", "gini-balanced", "variance"])
def test_handing_over_midway_changes_nothing(name):
    table, options = drawn(name, 0, n_rows=3000)
    mixed = id3sql.fit(table, "y", strategy="kernel", task_memory=60_000, **options)
    assert mixed.summary.splits_by_sql and mixed.summary.splits_by_kernel
    assert_same_trees(mixed, id3sql.fit(table, "y", strategy="kernel", **options))


@pytest.mark.parametrize("name", EVERY)
def test_row_order_and_chunks_change_nothing(name):
    table, options = drawn(name, 4, n_rows=400)
    chunked = pa.Table.from_batches(shuffled(table).to_batches(max_chunksize=37))
    first, second = (id3sql.fit(each, "y", strategy="kernel", cv=3, **options) for each in (table, chunked))
    assert_same_trees(first, second)
    assert first.held_out.fold_scores == pytest.approx(second.held_out.fold_scores, rel=1e-9)


@pytest.mark.parametrize("name", EVERY)
def test_a_frequency_of_k_equals_k_copies(name):
    table, options = drawn(name, 5, weights="whole")
    weighted = id3sql.fit(table, "y", strategy="kernel", cv=3, **options)
    copied = id3sql.fit(as_copies(table), "y", strategy="kernel", cv=3, **{**options, "frequency": None})
    assert_same_trees(weighted, copied)
    assert_same_evaluations(weighted.held_out, copied.held_out)


@pytest.mark.parametrize("name", EVERY)
def test_a_weight_of_zero_is_an_absent_row(name):
    table, options = drawn(name, 6, weights=("whole", "fractional")[len(name) % 2])
    extra = random_table(7, 60, 0 if options.get("task") else 7)
    extra = extra.append_column("w", pa.array([0] * 60, table["w"].type))
    padded = pa.concat_tables([extra, table])
    assert_same_trees(*(id3sql.fit(each, "y", strategy="kernel", **options) for each in (table, padded)))


@pytest.mark.parametrize("options", [{"algorithm": "cart"}, {"task": "regression", "max_depth": 7}])
def test_a_table_beyond_the_sample_gives_one_tree_in_any_order_and_when_it_spills(options):
    table = random_table(8, 30_000, 0 if options.get("task") else 3, kinds=["text", *["float"] * 4])
    options = {**options, "max_bins": 16, "strategy": "kernel", "min_samples_leaf": 50}
    model = id3sql.fit(table, "y", **options)
    assert model.n_leaves > 20
    assert_same_trees(model, id3sql.fit(shuffled(table), "y", memory_limit="900KB", **options))


@pytest.mark.parametrize("weights", [None, "fractional"])
@pytest.mark.parametrize("algorithm", ["cart", "c45"])
def test_histograms_taken_by_subtraction_give_the_same_tree(algorithm, weights):
    table = random_table(6, 40_000, 3, kinds=["text", "float", "date", "boolean"] * 2, weights=weights)
    options = {"algorithm": algorithm, "weight": weights and "w", "max_depth": 7, "prune": "none"}
    by_sql, by_kernel = (id3sql.fit(table, "y", strategy=each, **options) for each in ("sql", "kernel"))
    assert_same_trees(by_sql, by_kernel)


@pytest.mark.parametrize("options", [{}, {"algorithm": "cart"}, {"task": "regression", "max_depth": 3}])
def test_later_small_fits_take_the_kernel_and_give_the_same_model(monkeypatch, options):
    monkeypatch.setattr("id3sql.backends.choice._small_fits", itertools.count())
    monkeypatch.setattr("id3sql.backends.choice.FITS_BEFORE_COMPILING", 1)
    table = random_table(4, 1500, 0 if "task" in options else 3)
    first, later = (id3sql.fit(table, "y", **options) for _ in range(2))
    assert first.summary.splits_by_kernel == 0 < later.summary.splits_by_kernel
    assert_same_trees(first, later)
    assert first.drift(table[:700])["psi"].tolist() == pytest.approx(later.drift(table[:700])["psi"].tolist())
    # The folds would differ, and a worked example is there to show its SQL.
    assert id3sql.fit(table[:300], "y", **{**options, "max_depth": 2}, cv=2).summary.splits_by_kernel == 0
    assert id3sql.fit(table[:50], "y", **options).summary.splits_by_kernel == 0
