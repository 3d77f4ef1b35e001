"""Snowflake and BigQuery are not run here. sqlglot parses their queries and translates them for DuckDB."""

import datetime
import decimal

import numpy as np
import pyarrow as pa
import pytest
import sqlglot
from sql_engines import DuckDb
from sql_tables import AWKWARD, awkward_table, probing_rows, typed_table
from sqlglot import exp

import id3sql
from id3sql.core.sql import literals
from id3sql.core.sql.dialects import DIALECTS

on_both = pytest.mark.parametrize("dialect", ["snowflake", "bigquery"])
NUMBERS = ("single", "double", "money", "count", "large", "day", "moment", "zoned")
TWO_ROWS = pa.table({"x": ["a", "b"], "y": ["no", "yes"]})


def for_duckdb(sql, dialect):
    """sqlglot's translation, with the differences that it overlooks put right."""
    tree = sqlglot.parse_one(sql, read=dialect)
    for column in list(tree.find_all(exp.Column)):  # sqlglot splits BigQuery's `a.b` in two.
        if column.table:
            column.replace(exp.column(f"{column.table}.{column.name}", quoted=True))
    if dialect == "snowflake":
        for collate in list(tree.find_all(exp.Collate)):  # DuckDB's default is Snowflake's utf8.
            assert collate.expression.name == "utf8"
            collate.replace(collate.this)
        for bracket in tree.find_all(exp.Bracket):  # Snowflake counts from 0.
            bracket.set("expressions", [exp.Literal.number(int(bracket.expressions[0].name) + 1)])
    else:
        for greater in list(tree.find_all(exp.GT)):  # In BigQuery, NaN > x is false.
            # Not a cast to text: DuckDB 1.4.0 optimizes that wrongly for a time with a zone.
            is_number = exp.func("concat", greater.this.copy(), "''", dialect="duckdb").neq("nan")
            greater.replace(exp.paren(exp.and_(greater.copy(), is_number)))
    return tree.sql("duckdb", unsupported_level=sqlglot.ErrorLevel.RAISE)


def assert_agrees(dialect, model, table, **options):
    """Returns the new columns' names."""
    expected, engine = model.predict(table, **options), DuckDb()
    widened = [
        each.with_type(pa.float64()) if each.type == pa.float32() else each for each in table.schema
    ]  # Neither product has 32-bit floats.
    engine.load(table.cast(pa.schema(widened)))
    names, rows = engine.run(for_duckdb(model.to_sql(dialect=dialect, **options), dialect))
    assert len(names) == expected.num_columns
    for index in range(table.num_columns, len(names)):
        found, wanted = [row[index] for row in rows], expected[index].to_pylist()
        if pa.types.is_float64(expected[index].type):
            np.testing.assert_allclose(found, wanted, rtol=1e-13, atol=0)
        else:
            assert found == wanted, names[index]
    return names[table.num_columns :]


@on_both
@pytest.mark.parametrize(
    "options",
    [{}, {"algorithm": "cart"}, {"algorithm": "cart", "categorical": NUMBERS}],
    ids=["id3", "cart", "categories"],
)
def test_every_type_on_and_next_to_the_thresholds(dialect, options):
    table = typed_table(0, n_values=24).drop_columns("price")
    model = id3sql.fit(table, "y", prune="none", **options)
    assert_agrees(dialect, model, probing_rows(model, table, 0), probabilities=True, explain=True)


@on_both
@pytest.mark.parametrize("column", NUMBERS)
def test_every_threshold_of_one_type(dialect, column):
    table = typed_table(1, n_values=60).select([column, "y"])
    model = id3sql.fit(table, "y", algorithm="cart", prune="none")
    assert_agrees(dialect, model, probing_rows(model, table, 1), explain=True)


@on_both
@pytest.mark.parametrize("n_classes", [1, 2, 4])
@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_forests_and_their_ties(dialect, n_classes, class_weight):
    table = typed_table(3, n_rows=40, n_classes=n_classes).drop_columns("price")
    forest = id3sql.fit_forest(table, "y", n_estimators=4, class_weight=class_weight)
    rows = probing_rows(forest, table, 3)
    assert_agrees(dialect, forest, rows, probabilities=True)
    if n_classes == 2:
        assert_agrees(dialect, forest, rows, positive="k1", threshold=1 / 3)


@on_both
def test_regression(dialect):
    table = typed_table(2, n_rows=60)
    forest = id3sql.fit_forest(table, "price", task="regression", n_estimators=3)
    for model in (forest, forest.trees[0]):
        assert_agrees(dialect, model, probing_rows(model, table, 2))


@on_both
def test_a_files_padding_and_missing_values(dialect, tmp_path):
    (tmp_path / "t.csv").write_text("job,income,y\n" + " a\t,-999,p\nb ,1,q\nb ,5,r\nb ,-999,s\n" * 3)
    model = id3sql.fit(id3sql.File(tmp_path / "t.csv", missing=["-999"]), "y", prune="none")
    engine = DuckDb()
    engine.load(pa.table({"job": [" a\t", "b ", "b ", "b "], "income": [-999, 1, 5, -999]}))
    rows = engine.run(for_duckdb(model.to_sql(dialect=dialect), dialect))[1]
    assert [row[-1] for row in rows] == list("pqrs")


@on_both
@pytest.mark.parametrize(
    "labels",
    [
        [False, True],
        [-1, 2**60],
        [0.1, 2.5],
        [decimal.Decimal("12345678901234567.10"), decimal.Decimal("-3.00")],
        [datetime.date(1999, 1, 2), datetime.date(2030, 3, 4)],
    ],
    ids=lambda labels: type(labels[0]).__name__,
)
def test_labels_of_each_type(dialect, labels):
    table = pa.table({"x": ["a", "b"], "y": labels})
    assert_agrees(dialect, id3sql.fit(table, "y", task="classification"), table)


@on_both
def test_awkward_names_and_values(dialect):
    table = awkward_table()
    model = id3sql.fit(table, AWKWARD[0], algorithm="cart", prune="none")
    rows = probing_rows(model, table, 0)
    assert_agrees(dialect, model, rows, output="order", probabilities=True, explain=True)


@on_both
@pytest.mark.parametrize("word", [*AWKWARD, "\\'", "\\`", "''' --", "$$", "\t\x00\x85\u2028"])
def test_a_name_stays_one_name_and_a_string_one_string(dialect, word):
    name, text = literals.column_name(DIALECTS[dialect], word), literals.text(DIALECTS[dialect], word)
    (item,) = sqlglot.parse_one(literals.finished(f"SELECT {text} AS {name}"), read=dialect).expressions
    assert item.alias == (word.upper() if dialect == "snowflake" and word in ("select", "value") else word)
    assert DuckDb().run(f"SELECT {item.this.sql('duckdb')}".replace("\x00", "' || chr(0) || '"))[1] == [
        (word,)
    ]


@on_both
def test_categories_that_differ_in_case_are_compared_without_a_collation(dialect):
    table = pa.table({"x": ["a", "A", "b"], "y": list("pqr")})
    model = id3sql.fit(table, "y")
    assert "COLLATE(" in model.to_sql(dialect=dialect)
    assert_agrees(dialect, model, table)


@pytest.mark.parametrize(
    ("dialect", "given", "parts"),
    [
        ("snowflake", "db.public.sample", ["DB", "PUBLIC", "SAMPLE"]),
        ("snowflake", 'a$1."loans"', ["A$1", "loans"]),
        ("snowflake", "my 表", ["my 表"]),
        ("bigquery", "my-project-1.Sales.range", ["my-project-1", "Sales", "range"]),
        ("bigquery", "`my-project.sales.2024`", ["my-project", "sales", "2024"]),
    ],
)
def test_table_names(dialect, given, parts):
    table = sqlglot.parse_one(id3sql.fit(TWO_ROWS, "y").to_sql(given, dialect), read=dialect).find(exp.Table)
    assert [part.name for part in table.parts] == parts


def test_bigquery_does_not_take_a_column_for_the_table_of_the_same_name():
    assert id3sql.fit(TWO_ROWS, "y").to_sql("x", "bigquery").endswith("FROM `x` AS id3sql_rows")


@pytest.mark.parametrize(
    ("dialect", "names"),
    [
        ("snowflake", ["probability_1.5 €", "probability_<=50K", "PROBABILITY_NO", "probability_हाँ"]),
        ("bigquery", ["probability_1_5 _", "probability_<=50K", "probability_no", "probability_हाँ"]),
    ],
)
def test_the_names_of_new_columns(dialect, names):
    table = pa.table({"x": list("abcd"), "y": ["1.5 €", "<=50K", "no", "हाँ"]})
    assert assert_agrees(dialect, id3sql.fit(table, "y"), table, probabilities=True)[1:] == names


@on_both
def test_an_expression_parses(dialect):
    sql = id3sql.fit(TWO_ROWS, "y").to_sql(dialect=dialect, expression=True)
    assert isinstance(sqlglot.parse_one(sql, read=dialect), exp.Case)


@on_both
def test_columns_that_would_share_a_name_are_refused(dialect):
    model = id3sql.fit(TWO_ROWS.append_column("X", pa.array(["c", "d"])), "y")
    with pytest.raises(id3sql.Id3SqlError, match="'x' and 'X' would be the same column"):
        model.to_sql(dialect=dialect)


def test_bigquery_refuses_classes_that_would_share_a_column_and_too_long_a_query():
    model = id3sql.fit(pa.table({"x": ["a", "b"], "y": ["a!", "A?"]}), "y")
    with pytest.raises(id3sql.Id3SqlError, match="would be the same column"):
        model.to_sql(dialect="bigquery", probabilities=True)
    model = id3sql.fit(pa.table({"x": ["a", "b"], "y": ["n" * 2**19, "y" * 2**19]}), "y")
    with pytest.raises(id3sql.Id3SqlError, match="at most 1,048,576"):
        model.to_sql(dialect="bigquery")
