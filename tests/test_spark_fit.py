"""Spark grows the trees that DuckDB grows, whether the driver or the executors hold the rows."""

import datetime
import decimal
import pickle
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from comparing import assert_same_evaluations, assert_same_trees, outline
from generators import CLASSIFICATION_OPTIONS, REGRESSION_OPTIONS, random_table, shuffled, weight_options
from sparking import to_spark
from test_known_trees import PUBLISHED, WEKA, as_text

import id3sql
from id3sql.backends.binned.spark.engine import SparkEngine
from id3sql.backends.binned.spark.pickling import dumps
from id3sql.core.data.columns import Column
from id3sql.io.spark.plan import summarise_plan
from id3sql.io.spark.source import SparkSource


@pytest.fixture
def distributed(monkeypatch):
    """No table counts as small, so the executors hold the rows."""
    monkeypatch.setattr("id3sql.backends.choice.SMALL_CELLS", 0)


@pytest.mark.parametrize("strategy", ["sql", "kernel"])
@pytest.mark.parametrize(
    "name", [n if n == "loan" else pytest.param(n, marks=pytest.mark.slow) for n in WEKA]
)
def test_wekas_trees(spark, shared, tmp_path, name, strategy):
    frame, label = as_text(shared, name)
    model = id3sql.fit(to_spark(spark, frame, tmp_path), label, strategy=strategy)
    assert_same_trees(model, id3sql.fit(frame, label))  # Which test_known_trees.py holds to Weka's.
    unused = model.summary.splits_by_kernel if strategy == "sql" else model.summary.splits_by_sql
    assert unused == 0


@pytest.mark.parametrize("name", PUBLISHED)
def test_published_gains(spark, shared, tmp_path, name):
    frame, label = as_text(shared, name)
    rows = id3sql.rank_features(to_spark(spark, frame, tmp_path), label).collect()
    entropy, gains = PUBLISHED[name]
    assert [row.feature for row in rows] == list(gains)
    assert [row.gain for row in rows] == pytest.approx(list(gains.values()), abs=2e-4)
    assert rows[0].entropy == pytest.approx(entropy, abs=2e-4)


def test_the_textbook_recursion_gives_the_same_tree(spark, shared, tmp_path):
    def grow(rows, path):
        classes = rows.select("label").distinct().collect()
        if len(classes) == 1:
            return {" and ".join(path): classes[0].label}
        best, leaves = id3sql.rank_features(rows, "label").first().feature, {}
        for (value,) in rows.select(best).distinct().collect():
            leaves |= grow(rows.where(rows[best] == value).drop(best), [*path, f"{best} = {value}"])
        return leaves

    loans = to_spark(spark, as_text(shared, "loan")[0], tmp_path)
    expected = {
        "isHouse = 是": "是",
        "isHouse = 否 and isWork = 是": "是",
        "isHouse = 否 and isWork = 否": "否",
    }
    assert grow(loans, []) == expected == outline(id3sql.fit(loans, "label"))


EVERYDAY = ("c45-class-weight", "gini-min-leaf", "variance")


@pytest.mark.parametrize(
    "name",
    [
        name if name in EVERYDAY else pytest.param(name, marks=pytest.mark.slow)
        for name in (*CLASSIFICATION_OPTIONS, *REGRESSION_OPTIONS)
    ],
)
def test_spark_equals_duckdb(spark, tmp_path, name):
    seed = len(name)
    options = {**{**CLASSIFICATION_OPTIONS, **REGRESSION_OPTIONS}[name], "max_depth": 2, "strategy": "sql"}
    weights = [None, "whole", "fractional"][seed % 3]
    table = random_table(seed, 400, 0 if name in REGRESSION_OPTIONS else 2 + seed % 2, weights=weights)
    options |= weight_options(weights)
    assert_same_trees(
        id3sql.fit(to_spark(spark, table, tmp_path), "y", **options), id3sql.fit(table, "y", **options)
    )


@pytest.mark.parametrize("n_classes", [3, 0])
@pytest.mark.slow
def test_a_large_wide_table_gives_the_same_tree_in_place(spark, tmp_path, n_classes):
    table = random_table(2, 101_000, n_classes, kinds=["text", "float", "integer"] * 14)
    options = {"task": "classification" if n_classes else "regression", "max_depth": 2}
    model = id3sql.fit(
        to_spark(spark, table, tmp_path), "y", strategy="sql", holdout=0.2 if n_classes else None, **options
    )
    assert_same_trees(model, id3sql.fit(table, "y", strategy="kernel", **options))


@pytest.mark.parametrize("name", ["gini-min-leaf", pytest.param("variance", marks=pytest.mark.slow)])
def test_spark_scores_many_counts_as_the_driver_scores_few(spark, tmp_path, distributed, monkeypatch, name):
    options = {**{**CLASSIFICATION_OPTIONS, **REGRESSION_OPTIONS}[name], "max_depth": 3}
    frame = to_spark(spark, random_table(3, 600, 0 if name in REGRESSION_OPTIONS else 3), tmp_path)
    by_driver = id3sql.fit(frame, "y", **options)
    monkeypatch.setattr("id3sql.backends.binned.backend._MAX_COLLECTED_COUNTS", 0)
    by_spark = id3sql.fit(frame, "y", **options)
    assert_same_trees(by_spark, by_driver)
    assert "FROM id3sql_histograms_" in by_spark.queries[0].sql
    assert "FROM histograms" in by_driver.queries[0].sql


def test_sizes_are_estimated_from_the_plan(spark, tmp_path):
    small, large = to_spark(spark, random_table(1, 3000), tmp_path), spark.range(10**7)
    assert summarise_plan(large) == (pytest.approx(8e7, rel=0.01), True, False)
    assert summarise_plan(large.join(spark.range(5), "id").where("id > 1")).is_large
    assert not summarise_plan(large.randomSplit([1.0, 1.0])[0]).may_draw_after_shuffle
    assert summarise_plan(large.distinct().where("rand() < 0.5")).may_draw_after_shuffle
    assert not summarise_plan(large.limit(10)).is_large
    assert not summarise_plan(small.crossJoin(spark.range(10**4))).is_large  # Its tables are small.


@pytest.mark.parametrize("size", ["1.2.3 B", "1.0 B"])
def test_text_in_a_plan_is_not_taken_for_a_size(monkeypatch, size):
    plan = [
        f"Project [Statistics(sizeInBytes={size}) AS x#1], Statistics(sizeInBytes=20.0 MiB)",
        "+- Range (0, 2097152, step=1), Statistics(sizeInBytes=16.0 MiB, rowCount=2.10E+6)",
    ]
    monkeypatch.setattr("id3sql.io.spark.plan._plan_with_sizes", lambda frame: plan)
    assert summarise_plan(None) == (2**24, True, False)


def test_merging_partitions_keeps_the_rows_that_a_seed_drew(spark, distributed):
    rows = spark.range(4000, numPartitions=40).selectExpr("id % 7 AS x", "rand(1) < 0.3 AS y")
    train = rows.randomSplit([0.6, 0.4], seed=2)[0]
    expected = {row.y: row["count"] for row in train.groupBy("y").count().collect()}
    assert dict(id3sql.fit(train, "y", max_depth=0).root.counts) == expected


def test_a_random_split_of_a_join_is_fitted_on_the_rows_that_it_shows(spark, distributed):
    rows = spark.range(4000, numPartitions=4).selectExpr("id", "id % 50 AS x", "CAST(id % 9 AS STRING) AS y")
    joined = rows.join(spark.range(50).selectExpr("id AS x").hint("merge"), "x")
    train = joined.randomSplit([0.7, 0.3], seed=3)[0]
    expected = Counter(row.y for row in train.collect())
    assert dict(id3sql.fit(train, "y", features=["x"], max_depth=0).root.counts) == expected


def test_a_joins_many_partitions_become_few_tasks(spark):
    source = SparkSource(spark.range(5000, numPartitions=200).selectExpr("id % 7 AS x"))
    with SparkEngine(source, [Column("x", "integer", False)], 2**30, []) as engine:
        sizes = engine.collect(engine.scan().map(lambda blocks: [sum(len(block[0]) for block in blocks)]))
        assert sum(sizes) == 5000 and len(sizes) == 2 * engine.slots


@pytest.mark.parametrize("n_partitions", [1, pytest.param(5, marks=pytest.mark.slow)])
def test_partitioning_changes_neither_tree_nor_folds(spark, tmp_path, distributed, monkeypatch, n_partitions):
    if n_partitions > 1:  # As on a large cluster, an executor merges the partitions' results.
        monkeypatch.setattr("id3sql.backends.binned.spark.engine._MAX_COLLECTED_PARTITIONS", 0)
    table, options = random_table(1, 3000, 3), {"algorithm": "cart", "cv": 2, "max_bins": 8}
    frame = to_spark(spark, shuffled(table, n_partitions), tmp_path).repartition(n_partitions)
    model, expected = id3sql.fit(frame, "y", **options), id3sql.fit(table, "y", **options)
    assert_same_trees(model, expected)
    assert_same_evaluations(model.held_out, expected.held_out)
    assert model.summary.splits_by_sql == 1 < model.summary.splits_by_kernel
    assert_same_evaluations(model.evaluate(frame), expected.evaluate(table))


@pytest.mark.parametrize(
    "options",
    [
        {},
        pytest.param({"task_memory": 60_000}, marks=pytest.mark.slow),
        pytest.param({"subspace": "weighted", "permutation_importance": True}, marks=pytest.mark.slow),
    ],
)
def test_spark_grows_the_same_forest(spark, tmp_path, options):
    table, shared_options = random_table(2, 2000, 2), {"n_estimators": 4, "max_depth": 5}
    forest = id3sql.fit_forest(to_spark(spark, table, tmp_path), "y", **shared_options, **options)
    expected = id3sql.fit_forest(table, "y", **shared_options, **{**options, "task_memory": None})
    assert_same_trees(forest, expected)
    assert_same_evaluations(forest.held_out, expected.held_out)
    assert forest.figures.permutation == pytest.approx(expected.figures.permutation)
    assert (forest.summary.splits_by_sql > 0) == ("task_memory" in options)


def test_values_that_the_first_rows_lack(spark, tmp_path, distributed):
    late = ["", 'a"b\\', "青年\n", "${x}", None, *(f"v{number}" for number in range(300))]
    values = ["p", "q"] * 500 + late * 30
    labels = [str(len(value or "")) for value in values]
    table = pa.table({"late": values, "early": ["x", "y"] * (len(values) // 2), "y": labels})
    model = id3sql.fit(to_spark(spark, table, tmp_path, n_files=1), "y")
    assert_same_trees(model, id3sql.fit(table, "y"))
    assert model.training_score == 1


@pytest.mark.parametrize("strategy", ["auto", "kernel"])
def test_every_column_type(spark, tmp_path, strategy):
    steps, moment = np.arange(64), datetime.datetime(2021, 3, 14, 2, 30)
    bit = [(steps >> place & 1).tolist() for place in range(6)]
    columns = {
        "big": [2**62 + each for each in bit[0]],
        "money": pa.array([decimal.Decimal("0.10") + each for each in bit[1]], pa.decimal128(38, 18)),
        "naive": [moment + datetime.timedelta(microseconds=each) for each in bit[2]],
        "zoned": [moment.replace(tzinfo=datetime.UTC) + datetime.timedelta(seconds=each) for each in bit[3]],
        "single": pa.array([0.1 if each else float("nan") for each in bit[4]], pa.float32()),
        "day": [datetime.date(1969, 12, 31) + datetime.timedelta(each) for each in bit[5]],
    }
    first_set = [next((place for place in range(6) if step >> place & 1), 6) for step in steps]
    table = pa.table({**columns, "y": pa.array(first_set, pa.int16())})
    model = id3sql.fit(to_spark(spark, table, tmp_path), "y", strategy=strategy)
    assert_same_trees(model, id3sql.fit(table, "y"))
    assert model.training_score == 1


def test_melt_counts_equal_the_embedded_ones(spark, tmp_path):
    table = random_table(3, 100, kinds=("text", "boolean", "integer", "date"))
    table = table.append_column("zero", pa.array([0.0, -0.0] * 50))
    assert set(id3sql.melt_counts(table, "y", features=["zero"])["value"].to_pylist()) == {"0.0"}
    counts = id3sql.melt_counts(to_spark(spark, table, tmp_path), "y")
    assert {tuple(row) for row in counts.collect()} == {
        tuple(row.values()) for row in id3sql.melt_counts(table, "y").to_pylist()
    }


@pytest.mark.parametrize("strategy", ["auto", "kernel"])
def test_faults_are_named(spark, strategy):
    rows = spark.range(400).selectExpr("id % 3 AS x", "id % 2 AS y", "id - 1 AS w", "array(id) AS list")
    faults = {
        "no rows": (rows.drop("list").where("x > 5"), {}),
        "'list' holds array<bigint>": (rows, {}),
        "'w' has the value -1": (rows.drop("list"), {"weight": "w"}),
        "no features": (rows.select("y"), {}),
    }
    for message, (frame, options) in faults.items():
        with pytest.raises(id3sql.Id3SqlError, match=message):
            id3sql.fit(frame, "y", strategy=strategy, **options)


def test_a_collation_does_not_merge_values(spark, distributed):
    if int(spark.version[0]) < 4:
        pytest.skip("collations came with Spark 4")
    rows = spark.range(1000).selectExpr("IF(id % 2 = 0, 'a', 'A') COLLATE UTF8_LCASE AS x", "id % 2 AS y")
    model = id3sql.fit(rows, "y")
    assert outline(model) == {"x = A": 1, "x = a": 0}
    assert model.predict(rows).where("prediction != y").count() == 0


@pytest.mark.parametrize(
    ("cell", "strategy"), [("FE", "kernel"), ("FF", "kernel"), ("61E9", "auto"), ("61E9", "sql")]
)
def test_latin_1_bytes_are_refused_rather_than_misread(spark, cell, strategy):
    rows = spark.range(100).selectExpr(f"IF(id % 2 = 0, STRING(X'{cell}'), NULL) AS x", "id % 2 AS y")
    with pytest.raises(id3sql.Id3SqlError, match="not UTF-8"):
        id3sql.fit(rows, "y", strategy=strategy)


@pytest.mark.parametrize("dtype", ["u1", "i1", "i2", "u8", "f8"])
@pytest.mark.parametrize("most", [16, 17])
def test_shrunken_arrays_come_back_whole(dtype, most):
    whole = np.random.default_rng(0).integers(most, size=(5001, 3)).astype(dtype)
    for array in (whole, whole.T, whole[1:], whole[:, 1]):
        back = pickle.loads(dumps(array))
        assert (back.dtype, back.tolist()) == (array.dtype, array.tolist())
        assert back.flags.writeable
