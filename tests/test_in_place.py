"""Every database grows, on its own table, the tree of the kernel and of the naive learner."""

import numpy as np
import pyarrow as pa
import pytest
from comparing import assert_same_evaluations, assert_same_trees, nodes_of
from generators import as_copies, random_table, shuffled
from in_place import (
    LOCAL,
    SLOW_ON_SPARK,
    assert_fits_as_the_kernel,
    assert_statements_name_the_splits,
    fit_in_place,
    on,
)
from sparking import to_spark
from test_properties import GROWING, assert_matches, drawn, naive_root

import id3sql

# On DuckDB, test_properties.py has every option.
SERVERS = ["sqlite", "postgres"]
EVERYDAY = ("id3-min-leaf", "c45-class-weight", "gini-balanced", "variance", "cart-mdl")


def assert_grows_the_naive_tree(database, name, **changes):
    table, options = drawn(name, 7, n_rows=120)
    table, options = database.held(table), options | changes
    model = assert_fits_as_the_kernel(database.load(table), table, **options)
    assert_matches(model.root, naive_root(table, model, options))
    return model, table, options


@on(*SERVERS)
@pytest.mark.parametrize(
    "name", [name if name in EVERYDAY else pytest.param(name, marks=pytest.mark.slow) for name in GROWING]
)
def test_a_database_grows_the_naive_learners_tree(database, name):
    assert_grows_the_naive_tree(database, name)


@pytest.mark.slow
@pytest.mark.spark
@pytest.mark.parametrize(
    ("database", "name"),
    [
        ("spark", "id3-mdl"),
        ("spark", "gini-balanced"),
        ("warehouse", "c45-pruned"),
        ("warehouse", "variance"),
    ],
    indirect=["database"],
)
def test_spark_grows_the_naive_learners_tree_in_place_and_on_its_executors(
    database, spark, tmp_path, monkeypatch, name
):
    model, table, options = assert_grows_the_naive_tree(database, name, max_depth=2)
    monkeypatch.setattr("id3sql.backends.choice.SMALL_CELLS", 0)
    binned = id3sql.fit(to_spark(spark, table, tmp_path), "y", **options)
    assert binned.summary.splits_by_sql == 1
    assert_same_trees(binned, model)


@pytest.mark.slow
@on(*SERVERS)
def test_tiny_tables_full_of_ties_and_gaps(database):
    for seed, name in enumerate(3 * [name for name in GROWING if "class_weight" not in GROWING[name]]):
        table, options = drawn(
            name, seed, (2, 4, 9, 20, 40)[seed % 5], kinds=["integer", "text", "date"], gaps=0.5
        )
        model = assert_fits_as_the_kernel(database.load(table), table, **options)
        assert_matches(model.root, naive_root(table, model, options))


@on(*LOCAL)
@pytest.mark.parametrize(
    "name", ["id3", *(pytest.param(name, marks=pytest.mark.slow) for name in ("c45", "gini", "variance"))]
)
def test_every_statement_reruns_and_names_the_trees_splits(database, name):
    table, options = drawn(name, 8, n_rows=100)
    options |= {"max_depth": 3, "prune": "none"}
    model = fit_in_place(database.load(table), **options)
    assert_statements_name_the_splits(database, model, model.queries)
    for query in model.supporting_queries:
        assert database.records(query.sql)
    by_kernel = id3sql.fit(table, "y", strategy="kernel", **options)
    assert_statements_name_the_splits(database, by_kernel, by_kernel.training_sql("t", database.dialect))


@on(*LOCAL, SLOW_ON_SPARK)
def test_ordered_levels_and_monotone_cuts(database):
    table = random_table(4, 300, kinds=["text", "float", "integer"])
    options = {"algorithm": "cart", "max_depth": 3, "prune": "none", "ordered": {"text": list("cadb")}}
    data, free = database.load(table), id3sql.fit(table, "y", strategy="kernel", **options)
    model = assert_fits_as_the_kernel(data, table, monotone={"float": 1, "integer": -1, "text": 1}, **options)
    assert model.root != free.root and not model.root.is_leaf


@pytest.mark.slow
@on(*LOCAL)
def test_monotone_regression(database):
    table = random_table(5, 300, 0, kinds=["text", "float", "integer"])
    options = {"task": "regression", "max_depth": 4, "monotone": {"float": 1, "integer": -1}}
    assert assert_fits_as_the_kernel(database.load(table), table, **options).n_leaves > 4


@pytest.mark.slow
@on(*LOCAL)
@pytest.mark.parametrize("max_bins", [5, 40])
def test_numbers_are_binned_as_the_kernel_bins_them(database, max_bins):
    random = np.random.default_rng(max_bins)
    x, z = random.normal(size=400), random.integers(10**6, size=400)
    table = pa.table({"x": pa.array(x, mask=x > 1.5), "z": z, "y": x + z / 5e5 + random.normal(size=400) > 1})
    options = {"algorithm": "cart", "max_depth": 3, "prune": "none", "max_bins": max_bins}
    assert_fits_as_the_kernel(database.load(table), database.held(table), **options)


@pytest.mark.slow
@on(*LOCAL, SLOW_ON_SPARK)
@pytest.mark.parametrize("n_classes", [3, 0])
def test_the_latest_rows_are_held_out_as_in_the_kernel(database, n_classes):
    table = random_table(3, 300, n_classes, kinds=["text", "float"], weights="fractional")
    table = table.append_column("day", pa.array(np.arange(300, dtype=np.int32) % 50).cast(pa.date32()))
    options = {"task": "classification" if n_classes else "regression", "max_depth": 2, "prune": "none"}
    options |= {"time": "day", "weight": "w", "cv": 2}
    model = fit_in_place(database.load(table), **options)
    expected = id3sql.fit(table, "y", strategy="kernel", **options)
    assert_same_trees(model, expected)
    assert_same_evaluations(model.held_out, expected.held_out)


def customers():
    """Each of 60 customers has one random label, and a number that gives the customer away."""
    random = np.random.default_rng(0)
    customer = np.arange(360) % 60
    label = np.array(["a", "b"])[random.integers(2, size=60)][customer]
    return pa.table(
        {"customer": customer.astype(str), "x": customer, "z": random.integers(30, size=360), "y": label}
    )


@pytest.mark.slow
@on(*LOCAL)
def test_a_groups_rows_stay_in_one_fold(database):
    data, options = database.load(customers()), {"algorithm": "cart", "prune": "none", "cv": 3}
    assert fit_in_place(data, exclude=["customer"], **options).held_out.accuracy > 0.8
    grouped = assert_fits_as_the_kernel(data, customers(), group="customer", **options)
    assert grouped.held_out.accuracy < 0.7 and grouped.training_score == 1


FOLDS = {
    "cost-complexity": {"algorithm": "cart", "prune": "cost-complexity", "max_depth": 3},
    "regression": {"task": "regression", "min_samples_leaf": 20, "holdout": 0.3},
    "counts": {"frequency": "w", "cv": 3, "max_depth": 2},
    "groups": {"group": "dozen", "cv": 2, "max_depth": 2},
}


@pytest.mark.slow
@on(*SERVERS, SLOW_ON_SPARK)
@pytest.mark.parametrize("name", FOLDS)
def test_every_database_draws_the_same_folds_in_any_row_order(database, name):
    options = FOLDS[name]
    if database.dialect == "spark":
        options = {**options, "max_depth": 1}
    table = random_table(
        2, 200, 0 if "task" in options else 2, kinds=["text", "float", "dozen"], weights="whole"
    )
    model, expected = fit_in_place(database.load(shuffled(table)), **options), fit_in_place(table, **options)
    assert_same_trees(model, expected)
    if expected.held_out:
        assert_same_evaluations(model.held_out, expected.held_out)


@pytest.mark.slow
@on(*LOCAL)
def test_a_frequency_of_k_is_drawn_into_folds_as_k_copies_are(database):
    table, options = (
        random_table(5, 80, kinds=["text", "integer"], weights="whole"),
        {"cv": 3, "max_depth": 2},
    )
    counted = fit_in_place(database.load(table), frequency="w", **options)
    copied = fit_in_place(database.load(as_copies(table)), **options)
    assert_same_trees(counted, copied)
    assert_same_evaluations(counted.held_out, copied.held_out)


@pytest.mark.slow
@on(*LOCAL)
def test_a_validation_table_prunes_as_in_the_kernel(database):
    table, options = random_table(6, 500, kinds=["text", "float", "integer"]), {"algorithm": "cart"}
    options |= {"prune": "cost-complexity", "max_depth": 5}
    model = fit_in_place(database.load(table[:300]), validation=database.load(table[300:], "v"), **options)
    assert 1 < model.n_leaves < model.summary.leaves_grown
    assert_same_trees(
        model, id3sql.fit(table[:300], "y", strategy="kernel", validation=table[300:], **options)
    )


@on(*LOCAL)
def test_rows_that_a_join_repeated_are_judged_as_in_the_kernel(database):
    distinct = random_table(1, 150, kinds=["text", "float", "integer", "date"], duplicates=0, weights="whole")
    table = as_copies(distinct)
    model = assert_fits_as_the_kernel(database.load(table), table)
    expected = id3sql.fit(table, "y", strategy="kernel").summary
    assert (model.summary.copies, model.summary.design_effect) == (expected.copies, expected.design_effect)
    assert expected.copies > 2


@on(*LOCAL, SLOW_ON_SPARK)
def test_a_large_table_gets_even_cuts_and_exact_counts(database, monkeypatch):
    for limit in (
        "backends.in_place.profiling.LARGE_FROM_ROWS",
        "backends.in_place.backend.LARGE_FROM_ROWS",
        "backends.in_place.patterns.LARGE_FROM_ROWS",
        "queries.folds._RANKED_UP_TO_ROWS",
        "queries.bins._LIST_UP_TO_ROWS",
    ):
        monkeypatch.setattr(f"id3sql.{limit}", 1000)
    monkeypatch.setattr("id3sql.backends.in_place.profiling.sample_size", lambda *_: 2000)
    random = np.random.default_rng(0)
    x, count = random.uniform(-3, 5, 5000), random.integers(10**5, size=5000)
    labels = np.where((x > 1.3) & (count > 30_000), "a", "b")
    # With this many columns, Spark would never finish planning a plain filter on a hash of them all.
    noise = {f"z{index}": random.random(5000) for index in range(24 if database.dialect == "spark" else 0)}
    table = pa.table(
        {"x": pa.array(x, mask=random.random(5000) < 0.01), "count": count, **noise, "y": labels}
    )
    options = {"algorithm": "cart", "max_depth": 2, "prune": "none", "max_bins": 64, "holdout": 0.3}
    model = fit_in_place(database.load(table), **options)
    assert "ceil(" in model.queries[0].sql
    assert len(np.unique(np.diff(model.features[0].edges))) <= 3
    assert model.root.children[0].condition.at_most == pytest.approx(1.3, abs=0.2)
    assert model.held_out.accuracy > 0.96 and model.held_out.n_rows == pytest.approx(1500, rel=0.1)
    for node in nodes_of(model):
        reached = node.filter(table)["y"].to_pylist()
        assert node.counts == {label: reached.count(label) for label in "ab"}


@on("duckdb")
@pytest.mark.parametrize("name", ["c45-class-weight", "gini-balanced", "variance"])
def test_grouping_sets_count_as_the_melt_does(database, monkeypatch, name):
    monkeypatch.setattr("id3sql.queries.melt._GROUPING_SETS_FROM_ROWS", 0)
    model, *_ = assert_grows_the_naive_tree(database, name)
    assert all("GROUPING SETS" in query.sql for query in model.queries)
