"""Exported SQL, run on real engines, equals `predict` on every row."""

import datetime
import decimal
import re

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest
from generators import random_table
from sql_engines import DuckDb, Spark, rows_of
from sql_tables import AWKWARD, awkward_table, probing_rows, typed_table

import id3sql
from id3sql.core.sql import literals
from id3sql.core.sql.dialects import DIALECTS
from id3sql.queries import cases, export

ON_SPARK = pytest.param("spark", marks=[pytest.mark.spark, pytest.mark.slow])
LOCAL = ["duckdb", "sqlite", "postgres"]
on_local_engines = pytest.mark.parametrize("engine", LOCAL, indirect=True)
on_all_engines = pytest.mark.parametrize("engine", [*LOCAL, ON_SPARK], indirect=True)
EVERYTHING = {"probabilities": True, "explain": True}
NUMBERS = ("single", "double", "money", "count", "large", "day", "moment", "zoned")


def assert_agrees(engine, model, table, **options):
    table = table.add_column(0, "row", pa.array(range(table.num_rows)))
    expected = model.predict(table, **options)
    engine.load(table)
    names, rows = engine.run(model.to_sql(dialect=engine.dialect, **options))
    assert names == expected.column_names
    rows.sort(key=lambda row: row[0])
    for place in range(table.num_columns, len(names)):
        found, wanted = [row[place] for row in rows], list(map(engine.held, expected[place].to_pylist()))
        if pa.types.is_float64(expected[place].type):
            np.testing.assert_allclose(found, wanted, rtol=1e-13, atol=0)
        else:
            assert found == wanted, names[place]


def fit(table, label="y", **options):
    return id3sql.fit(table, label=label, exclude=[{"y": "price", "price": "y"}[label]], **options)


@on_all_engines
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"algorithm": "cart", "prune": "none"},
        {"algorithm": "cart", "prune": "none", "categorical": NUMBERS},
    ],
    ids=["id3", "cart", "categories"],
)
def test_every_type_on_and_next_to_the_thresholds(engine, options):
    table = typed_table(0, n_values=24)
    model = fit(table, **options)
    assert_agrees(engine, model, probing_rows(model, table, 0), **EVERYTHING)


@on_local_engines
@pytest.mark.parametrize("column", NUMBERS)
def test_every_threshold_of_one_type(engine, column):
    table = typed_table(1, n_values=60).select([column, "y"])
    model = id3sql.fit(table, label="y", algorithm="cart", prune="none")
    assert model.n_leaves > 20
    assert_agrees(engine, model, probing_rows(model, table, 1, n_rows=2000), explain=True)


@on_local_engines
@pytest.mark.parametrize(
    "seed", [0, 1, 2, *(pytest.param(each, marks=pytest.mark.slow) for each in range(3, 12))]
)
def test_random_tables_and_options(engine, seed):
    random = np.random.default_rng(seed)
    table = typed_table(seed, n_classes=2 + seed % 2)
    options = {
        "algorithm": ["id3", "c45", "cart"][seed % 3],
        "prune": "none",
        "categorical": [name for name in NUMBERS if random.random() < 0.3],
        "min_samples_leaf": int(random.choice([1, 4])),
        "max_bins": int(random.choice([5, 255])),
        "class_weight": "balanced" if random.random() < 0.5 else None,
    }
    model = fit(table, **options)
    cutoff = {"positive": "k1", "threshold": 0.25} if seed % 4 == 0 else {}
    assert_agrees(engine, model, probing_rows(model, table, seed), output="My Guess", **EVERYTHING, **cutoff)


@pytest.mark.slow
@on_local_engines
def test_regression_tree_and_forest(engine):
    table = typed_table(2)
    tree = fit(table, "price", task="regression", prune="none")
    assert_agrees(engine, tree, probing_rows(tree, table, 2), explain=True)
    forest = id3sql.fit_forest(table, label="price", task="regression", n_estimators=5)
    assert_agrees(engine, forest, probing_rows(forest, table, 2))


@on_local_engines
@pytest.mark.parametrize("n_classes", [1, 2, 4])
@pytest.mark.parametrize("class_weight", [pytest.param(None, marks=pytest.mark.slow), "balanced"])
def test_forests_and_their_ties(engine, n_classes, class_weight):
    table = typed_table(3, n_classes=n_classes).drop_columns("price")
    forest = id3sql.fit_forest(table, label="y", n_estimators=6, class_weight=class_weight)
    rows = probing_rows(forest, table, 3)
    assert_agrees(engine, forest, rows, probabilities=True)
    if n_classes == 2:
        assert_agrees(engine, forest, rows, positive="k1", threshold=1 / 3)


@on_all_engines
@pytest.mark.parametrize(
    ("n_classes", "options"),
    [(2, {}), (3, {"class_weight": "balanced"}), (0, {"loss": "absolute"}), (0, {"loss": "poisson"})],
)
def test_boosting(engine, n_classes, options):
    table = random_table(1, 200, n_classes)
    if not n_classes:
        table = table.set_column(table.num_columns - 1, "y", pa.array(np.abs(table["y"])))
    model = id3sql.fit_boosting(table, "y", n_estimators=4, early_stopping=False, max_leaves=6, **options)
    assert_agrees(engine, model, random_table(2, 100, n_classes, gaps=0.3), probabilities=bool(n_classes))


@on_all_engines
def test_a_hundred_trees(engine):
    table = typed_table(4).select(["text", "single", "count", "day", "y"])
    forest = id3sql.fit_forest(table, label="y", n_estimators=100, max_depth=2)
    assert_agrees(engine, forest, probing_rows(forest, table, 4, n_rows=200))


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["sqlite"], indirect=True)
def test_deep_trees_inside_a_vote_fit_the_smallest_parser(engine):
    table = typed_table(5, n_rows=400).select(["moment", "zoned", "text", "y"])
    forest = id3sql.fit_forest(table, label="y", n_estimators=70, class_weight="balanced")
    assert max(tree.depth for tree in forest.trees) > 15
    assert_agrees(engine, forest, table.slice(0, 50))


@pytest.mark.parametrize(
    ("engine", "depth"),
    [
        *((name, 60) for name in LOCAL),
        *(pytest.param(name, 1100, marks=pytest.mark.slow) for name in LOCAL),
        pytest.param("spark", 200, marks=ON_SPARK.marks),
    ],
    indirect=["engine"],
)
def test_a_deep_tree(engine, depth):
    table = pa.table({"x": np.arange(depth + 1) / 7, "y": np.arange(depth + 1) % 2})
    model = id3sql.fit(table, label="y", algorithm="cart", prune="none", max_bins=2000, strategy="kernel")
    assert model.depth == depth
    assert_agrees(engine, model, probing_rows(model, table, 0))


@pytest.mark.parametrize("engine", ["duckdb"], indirect=True)
@pytest.mark.parametrize("algorithm", ["id3", "cart"])
@pytest.mark.parametrize("limit", [1, 2])
def test_tests_are_joined_where_nesting_runs_out(engine, algorithm, limit, monkeypatch):
    monkeypatch.setattr(cases, "MAX_NESTING", limit)
    table = typed_table(6)
    model = fit(table, algorithm=algorithm, prune="none", categorical=["count"])
    assert f"\n{'  ' * (limit + 1)}WHEN" not in model.to_sql(dialect="duckdb", expression=True)
    assert_agrees(engine, model, probing_rows(model, table, 6), **EVERYTHING)


@on_all_engines
def test_one_leaf(engine):
    table = typed_table(7, n_rows=20)
    assert_agrees(engine, fit(table, max_depth=0), table, **EVERYTHING)


@on_all_engines
def test_awkward_names_and_values(engine):
    table = awkward_table()
    model = id3sql.fit(table, label=AWKWARD[0], algorithm="cart", prune="none")
    assert set(model.column_types) == set(AWKWARD[1:])
    assert_agrees(engine, model, probing_rows(model, table, 0), output="order", **EVERYTHING)


COLLATED = {
    "duckdb": "CREATE TABLE t (x VARCHAR COLLATE NOCASE.NOACCENT, y VARCHAR)",
    "sqlite": "CREATE TABLE t (x TEXT COLLATE NOCASE, y TEXT)",
    "postgres": "DROP TABLE IF EXISTS t;"
    "CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level1', deterministic = false);"
    "CREATE TABLE t (x text COLLATE loose, y text)",
}


@on_local_engines
def test_a_collation_changes_no_prediction(engine):
    table = pa.table({"x": ["a", "A", "á", "b", "c", "c", "c"], "y": list("pqqprrr")})
    engine.connection.execute(COLLATED[engine.dialect])
    engine.connection.execute("INSERT INTO t (x) VALUES ('a'), ('A'), ('á'), ('b'), ('B'), ('c')")
    for algorithm in ("id3", "cart"):
        model = id3sql.fit(table, "y", algorithm=algorithm, prune="none")
        cells, _, found = zip(*engine.run(model.to_sql(dialect=engine.dialect))[1], strict=True)
        assert list(found) == model.predict(pa.table({"x": cells}))["prediction"].to_pylist()
        assert set(found) == set("pqr")


@pytest.mark.parametrize("engine", ["duckdb", "postgres"], indirect=True)
def test_text_may_be_held_as_an_enum_and_codes_as_numbers(engine):
    table = pa.table({"x": list("aabb"), "code": ["007", "8"] * 2, "y": list("pqrs")})
    engine.connection.execute("CREATE TYPE letter AS ENUM ('a', 'b')")
    engine.connection.execute("CREATE TABLE typed (x letter, code integer)")
    engine.connection.execute("INSERT INTO typed VALUES ('a', 7), ('a', 8), ('b', 7), ('b', 8)")
    rows = engine.run(id3sql.fit(table, "y").to_sql("typed", engine.dialect))[1]
    assert [row[-1] for row in rows] == list("pqrs")


@pytest.mark.parametrize("engine", ["postgres"], indirect=True)
def test_a_backslash_is_kept_where_postgres_takes_it_for_an_escape(engine):
    table = pa.table({"x": ["a\\", "a\\n"], "y": ["b\\", "c"]})
    with engine.connection.transaction():
        engine.connection.execute("SET LOCAL standard_conforming_strings = off")
        assert_agrees(engine, id3sql.fit(table, "y"), table)


@on_all_engines
def test_classes_that_differ_in_case_keep_their_columns(engine):
    table = pa.table({"x": list("abc"), "y": ["Yes", "yes", "no"]})
    model = id3sql.fit(table, "y")
    assert_agrees(engine, model, table, probabilities=True)
    engine.load(table)
    query = model.to_sql(dialect=engine.dialect, probabilities=True)
    assert engine.run(f"SELECT x FROM ({query}) AS q ORDER BY probability_yes_2 DESC")[1][0] == ("b",)


LABELS = [
    pa.array([False, True]),
    pa.array([-1, 1], pa.int16()),
    pa.array([0, 2**60]),
    pa.array([0.1, 2.5], pa.float32()),
    pa.array([decimal.Decimal("0.10"), decimal.Decimal("-3.00")], pa.decimal128(5, 2)),
    pa.array([datetime.date(1999, 1, 2), datetime.date(2030, 3, 4)]),
]


@pytest.mark.parametrize("labels", LABELS, ids=lambda labels: str(labels.type))
def test_predictions_keep_the_labels_type(labels):
    table = pa.table({"x": ["a", "b"], "y": labels})
    engine = DuckDb()
    engine.load(table)
    found = pa.table(engine.connection.sql(id3sql.fit(table, label="y").to_sql(dialect="duckdb")))
    assert found["prediction"].combine_chunks().equals(labels)


@pytest.mark.parametrize("engine", ["sqlite", "postgres", ON_SPARK], indirect=True)
def test_labels_of_each_type_in_one_query(engine):
    table = pa.table({"x": ["a", "b"]})
    models = [id3sql.fit(table.append_column("y", labels), label="y") for labels in LABELS]
    engine.load(table)
    items = ", ".join(model.to_sql(dialect=engine.dialect, expression=True) for model in models)
    _, rows = engine.run(f"SELECT {items} FROM t ORDER BY x")
    for found, labels in zip(zip(*rows, strict=True), LABELS, strict=True):
        if pa.types.is_float32(labels.type):  # A driver may give the shortest decimal of a float.
            found = np.float32(found).tolist()
        assert list(found) == list(map(engine.held, labels.to_pylist()))


@on_local_engines
def test_an_expression_with_further_outputs_is_a_select_list(engine):
    table = pa.table({"x": ["a", "b"], "y": ["no", "yes"]})
    engine.load(table)
    model = id3sql.fit(table, label="y")
    items = model.to_sql(dialect=engine.dialect, expression=True, probabilities=True)
    assert engine.run(f"SELECT x, {items} FROM t ORDER BY x") == (
        ["x", "prediction", "probability_no", "probability_yes"],
        rows_of(model.predict(table.select(["x"]), probabilities=True)),
    )


@on_local_engines
@pytest.mark.parametrize(("name", "given"), [("order", "order"), ("my 表", "my 表"), ('a."b', '"a.""b"')])
def test_table_names(engine, name, given):
    table = pa.table({"x": ["a"], "y": ["yes"]})
    engine.load(table, name)
    schema = {"duckdb": "memory.main", "sqlite": "main", "postgres": "postgres.public"}[engine.dialect]
    for spelling in (given, f"{schema}.{given}"):
        sql = id3sql.fit(table, label="y").to_sql(spelling, engine.dialect)
        assert engine.run(sql)[1] == [("a", "yes", "yes")]


@pytest.mark.parametrize("engine", ["duckdb", "postgres"], indirect=True)
def test_no_keyword_breaks_a_name(engine):
    listing = {
        "duckdb": "SELECT keyword_name FROM duckdb_keywords()",
        "postgres": "SELECT word FROM pg_get_keywords()",
    }
    for (word,) in engine.run(listing[engine.dialect])[1]:
        name = literals.table_name(DIALECTS[engine.dialect], word)
        alias = literals.alias(DIALECTS[engine.dialect], word)
        sql = f'WITH "{word}" AS (SELECT 1 AS {alias}) SELECT * FROM {name}'
        assert engine.run(sql) == ([word], [(1,)])


@on_local_engines
def test_doubles_read_back(engine):
    random = np.random.default_rng(0)
    values = (
        random.integers(-(2**63), 2**63, 3000).view(float).tolist() + random.random(3000).round(6).tolist()
    )
    values = [value for value in values if value == value] + [5e-324, np.finfo(float).max.item()]
    rows = ", ".join(f"({literals.number(DIALECTS[engine.dialect], value)})" for value in values)
    assert [row[0] for row in engine.run(f"SELECT * FROM (VALUES {rows}) AS v")[1]] == values


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dialect": "oracle"}, "dialect must be one of"),
        ({"table": ""}, "table must be a name"),
        ({"table": "a..b"}, "table must be a name"),
        ({"on_unseen": "error"}, "not available as SQL"),
        ({"output": "x"}, "already has a column 'x'"),
    ],
)
def test_refusals(options, message):
    model = id3sql.fit(pa.table({"x": ["a", "b"], "y": ["no", "yes"]}), label="y")
    with pytest.raises(id3sql.Id3SqlError, match=message):
        model.to_sql(**options)


def test_a_model_too_large_for_sql_is_refused_unwritten_and_the_remedy_works(monkeypatch):
    table = typed_table(3, n_classes=4).select(["single", "count", "day", "y"])
    forest = id3sql.fit_forest(table, label="y", n_estimators=5)
    n_branches = 4 * sum(len(tree.nodes) - 1 for tree in forest.trees)
    monkeypatch.setattr(export, "MAX_SQL_BRANCHES", n_branches)
    assert_agrees(DuckDb(), forest, table)
    with pytest.raises(id3sql.Id3SqlError, match=f"{2 * n_branches:,} branches.*without probabilities"):
        forest.to_sql(probabilities=True)
    monkeypatch.setattr(export, "MAX_SQL_BRANCHES", n_branches // 2)
    with monkeypatch.context() as patch, pytest.raises(id3sql.Id3SqlError, match="fewer trees") as refusal:
        patch.delattr(export, "CaseWriter")
        forest.to_sql()
    max_leaves = int(re.search(r"max_leaves=(\d+)", str(refusal.value))[1])
    assert_agrees(DuckDb(), id3sql.fit_forest(table, label="y", n_estimators=5, max_leaves=max_leaves), table)


def test_spark_refuses_too_large_a_case_expression(spark, monkeypatch):
    monkeypatch.setattr(export, "MAX_SQL_BRANCHES", 1)
    model = id3sql.fit(pa.table({"id": [0, 1], "y": ["no", "yes"]}), label="y", features=["id"])
    with pytest.raises(id3sql.Id3SqlError, match="2 branches.*default method"):
        model.predict(spark.range(2), method="sql")


@pytest.mark.slow
@on_all_engines
def test_real_tables(engine, shared):
    paths = sorted((shared / "data").glob("*.csv"))
    assert len(paths) > 20
    for place, path in enumerate(paths):
        table = pyarrow.csv.read_csv(
            path, convert_options=pyarrow.csv.ConvertOptions(strings_can_be_null=True)
        )
        label = "Survived" if path.stem == "titanic" else table.column_names[-1]
        options = {"algorithm": ["c45", "id3", "cart"][place % 3], "strategy": "kernel"}
        model = id3sql.fit(table.take(np.arange(0, table.num_rows, 2)), label=label, **options)
        assert_agrees(engine, model, table.select(list(model.column_types)))


@pytest.mark.slow
def test_spark_predicts_by_case_as_by_udf(spark, tmp_path):
    table = typed_table(8)
    model = fit(table, algorithm="cart", max_depth=7, categorical=["count", "single"])
    rows = probing_rows(model, table, 8)
    # The types of numbers may change after the fit.
    rows = rows.set_column(rows.column_names.index("count"), "count", rows["count"].cast(pa.float32()))
    frame = Spark(spark, tmp_path).frame(rows)
    by_case = model.predict(frame, method="sql", **EVERYTHING)
    assert by_case.dtypes == model.predict(frame, **EVERYTHING).dtypes
    added = by_case.columns[rows.num_columns :]
    assert list(map(tuple, by_case.select(added).collect())) == rows_of(
        model.predict(rows, **EVERYTHING).select(added)
    )


@pytest.mark.slow
def test_spark_filters_to_a_nodes_rows(spark, tmp_path):
    table = awkward_table()
    model, frame = id3sql.fit(table, label=AWKWARD[0], prune="none"), Spark(spark, tmp_path).frame(table)
    for node in (model.root, model.node(len(model.nodes) - 1)):
        reached = node.filter(frame)
        assert reached.columns == frame.columns
        assert list(map(tuple, reached.collect())) == rows_of(node.filter(table))
    with pytest.raises(id3sql.Id3SqlError, match="has no column"):
        model.node(1).filter(spark.range(1))
    with pytest.raises(id3sql.Id3SqlError, match="was text"):
        model.node(1).filter(spark.range(1).toDF(model.root.feature))
