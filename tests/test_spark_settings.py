"""No setting of the user's session, and no collation of a column, changes an answer."""

import contextlib
import datetime

import pyarrow as pa
import pyspark
import pytest
from sparking import column, numbered, to_spark
from sql_tables import AWKWARD

import id3sql
from id3sql import ml
from id3sql.backends.binned.spark.row_encoding import RowEncoding
from id3sql.core.data.columns import Column

ALIKE = ["a", "A", "a ", "á", "b"]


@contextlib.contextmanager
def settings(spark, changed):
    before = {name: spark.conf.get(name) for name in changed}
    try:
        for name, value in changed.items():
            spark.conf.set(name, value)
        yield
        assert {name: spark.conf.get(name) for name in changed} == changed
    finally:
        for name, value in before.items():
            spark.conf.set(name, value)


def assert_every_route_is_right(spark, frame, table, monkeypatch):
    """`x` decides `y`, and `frame` holds the rows of `table`."""
    options = {"features": ["x"], "prune": "none"}
    model = id3sql.fit(table, "y", **options)
    frame.createOrReplaceTempView("`it's`")
    try:
        exported = spark.sql(model.to_sql("it's", probabilities=True))
        for scored in (model.predict(frame), model.predict(frame, method="sql"), exported):
            assert column(scored, "prediction") == column(frame, "y")
        assert spark.sql(model.gain_query(model.root, "it's")).first().gain == pytest.approx(model.root.gain)
    finally:
        spark.catalog.dropTempView("`it's`")
    for leaf in model.root.children:
        assert column(leaf.filter(frame), "row") == leaf.filter(table)["row"].to_pylist()
    scored = ml.DecisionTreeClassificationModel(model).transform(frame)
    assert column(scored, "indexedLabel") == list(map(model.classes.index, table["y"].to_pylist()))
    monkeypatch.setattr("id3sql.backends.choice.SMALL_CELLS", 0)
    monkeypatch.setattr("id3sql.backends.binned.backend._MAX_COLLECTED_COUNTS", 0)
    for strategy in ("auto", "sql"):
        assert id3sql.fit(frame, "y", strategy=strategy, **options).root == model.root


def test_text_is_kept_where_backslashes_do_not_escape(spark, tmp_path, monkeypatch):
    values = ["it's", "a\\b\\", "${x}", "two\nlines\u2028"]
    table = numbered(pa.table({"x": values, "y": values}))
    changed = {
        "spark.sql.parser.escapedStringLiterals": "true",
        "spark.sql.function.concatBinaryAsString": "true",
    }
    with settings(spark, changed):
        assert_every_route_is_right(spark, to_spark(spark, table, tmp_path), table, monkeypatch)


def test_instants_are_kept_where_timestamp_means_local_time(spark, tmp_path, monkeypatch):
    # All are in the hour that Los Angeles has twice, and its clocks show them in another order.
    start = datetime.datetime(2020, 11, 1, 8, 10, tzinfo=datetime.UTC)
    moments = [start + datetime.timedelta(minutes=minutes) for minutes in (0, 30, 60, 90)]
    table = numbered(pa.table({"x": moments, "y": [moments[0]] * 2 + [moments[2]] * 2}))
    changed = {
        "spark.sql.timestampType": "TIMESTAMP_NTZ",
        "spark.sql.session.timeZone": "America/Los_Angeles",
    }
    with settings(spark, changed):
        assert_every_route_is_right(spark, to_spark(spark, table, tmp_path), table, monkeypatch)


@pytest.mark.skipif(pyspark.__version__ < "4", reason="collations came with Spark 4")
def test_collated_text_is_compared_exactly(spark, tmp_path, monkeypatch):
    table = numbered(pa.table({"x": ALIKE, "y": ["yes", "Yes", "YES", "no", "No"]}))
    collated = ["x COLLATE UNICODE_CI_AI_RTRIM AS x", "y COLLATE UTF8_LCASE AS y", "row"]
    frame = to_spark(spark, table, tmp_path).selectExpr(*collated)
    assert_every_route_is_right(spark, frame, table, monkeypatch)


def test_rows_are_encoded_without_a_string_that_is_not_utf8(spark, tmp_path):
    """Native engines replace such a string's bytes. Every character is a value like any other."""
    values = [None, "", *AWKWARD, *map(chr, range(256)), "þÀ", "\ufffd", "\uffff", "\U0010ffff"]
    frame = to_spark(spark, pa.table({"a": values, "b": values[::-1]}), tmp_path, n_files=1)
    encoding = RowEncoding([Column(name, "text", True) for name in "ab"])
    (expression,) = encoding.expressions(["a", "b"])
    assert "STRING" not in expression.upper()
    rows = pa.array([bytes(row[0]) for row in frame.selectExpr(expression).collect()])
    found = [
        [[None, *cells.values.to_pylist()][at] for at in cells.indices] for cells in encoding.unpack([[rows]])
    ]
    assert found == [values, values[::-1]]
