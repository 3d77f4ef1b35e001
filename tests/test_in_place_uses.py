"""What an analyst does with a table in a database, and what the database and the model are left with."""

import pickle
import re
import sqlite3
import traceback
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pytest
from comparing import assert_same_evaluations, assert_same_trees, leaves_of, nodes_of, outline
from conftest import SPARK_KIND
from generators import random_table
from in_place import (
    LOCAL,
    ON_SPARK,
    assert_fits_as_the_kernel,
    assert_statements_name_the_splits,
    fit_in_place,
    on,
)
from spark_settings import settings
from sparking import numbered, to_spark
from sql_engines import DuckDb, Sqlite

import id3sql
from id3sql.cli import run

LOANS = pyarrow.csv.read_csv(Path(__file__).parents[1] / "sample_data" / "loan.csv")
LOAN_TREE = {"isHouse = 是": "是", "isHouse = 否 and isWork = 是": "是", "isHouse = 否 and isWork = 否": "否"}
KINDS = ["text", "float", "integer", "date"]


@pytest.mark.parametrize("dialect", ["spark", "duckdb", "postgres", "sqlite"])
def test_the_loan_statement_is_short(dialect):
    sql = id3sql.fit(LOANS, "label").training_sql("loans", dialect)[0].sql
    assert 0 < len(re.findall(r"\w+ AS (?:MATERIALIZED )?\(  --", sql)) <= 6
    assert len(sql.splitlines()) <= 50


@on(*LOCAL, *ON_SPARK)
def test_the_database_grows_the_loan_tree_by_default(database):
    model = id3sql.fit(database.load(LOANS, "loans"), "label")
    assert outline(model) == LOAN_TREE
    assert (model.summary.splits_by_sql, model.summary.splits_by_kernel) == (2, 0)
    assert "FROM loans" in model.queries[0].sql and len(model.queries[0].sql.splitlines()) <= 50
    assert_statements_name_the_splits(database, model, model.queries)


@on(ON_SPARK[0])
def test_spark_needs_no_python_workers(database, spark, tmp_path, monkeypatch):
    frame, data = to_spark(spark, LOANS, tmp_path), database.load(LOANS)
    if "connect" not in SPARK_KIND:  # For RDDs, which the setting does not reach.
        monkeypatch.setattr(spark.sparkContext, "pythonExec", "no-such-python")
    with settings(spark, {"spark.sql.execution.pyspark.python": "no-such-python"}):
        with pytest.raises(Exception, match="no-such-python"):
            frame.mapInArrow(lambda batches: batches, frame.schema).collect()
        model = id3sql.fit(frame, "label")
        assert outline(model) == LOAN_TREE and model.summary.splits_by_kernel == 0
        assert_statements_name_the_splits(database, model, model.queries)
        assert_statements_name_the_splits(database, model, model.training_sql("t"))
        scored = fit_in_place(
            data, "label", holdout=0.3, max_depth=1, validation=data, prune="cost-complexity"
        )
        assert scored.held_out.n_rows > 0


@on(*LOCAL, pytest.param("warehouse", marks=[pytest.mark.spark, pytest.mark.slow]))
@pytest.mark.parametrize("n_classes", [3, 0])
def test_a_model_answers_on_a_database_as_on_arrow(database, n_classes):
    table = numbered(random_table(4, 400, n_classes, kinds=KINDS, weights="whole"))
    task = {"task": "classification" if n_classes else "regression", "frequency": "w", "exclude": ["row"]}
    model = id3sql.fit(table[:60], "y", max_depth=2, prune="none", **task)
    data = database.load(table)
    assert_same_evaluations(model.evaluate(data), model.evaluate(table))
    pd.testing.assert_frame_equal(model.rules(data), model.rules(table, dialect=database.dialect))
    ranked = id3sql.rank_features(table, "y", **task).to_pandas()
    pd.testing.assert_frame_equal(id3sql.rank_features(data, "y", strategy="sql", **task), ranked)
    scored = model.predict(data, explain=True)
    assert isinstance(scored, id3sql.Table)
    expected = model.predict(table, explain=True)
    for found in (scored.to_arrow().to_pylist(), database.records(scored.sql)):
        found.sort(key=lambda row: row["row"])
        assert [row["node_id"] for row in found] == expected["node_id"].to_pylist()
        assert [row["prediction"] for row in found] == pytest.approx(expected["prediction"].to_pylist())


@pytest.mark.slow
@on(*LOCAL)
@pytest.mark.parametrize("algorithm", ["id3", "cart"])
def test_each_nodes_sql_finds_its_rows_and_its_gain(database, algorithm):
    table = numbered(random_table(2, 200, 3, kinds=KINDS))
    data = database.load(table)
    model = fit_in_place(data, algorithm=algorithm, max_depth=2, prune="none", exclude=["row"])

    def count(test):
        return database.run(f"SELECT count(*) FROM t WHERE {test}")[1][0][0]

    for node in nodes_of(model):
        assert (
            sorted(node.filter(data).to_arrow()["row"].to_pylist()) == node.filter(table)["row"].to_pylist()
        )
        assert count(node.where(database.dialect)) == node.n_rows
        if not node.is_leaf:
            best = database.records(model.gain_query(node, "t", database.dialect))[0]
            assert (best["feature"], best["gain"]) == (node.feature, pytest.approx(node.gain))
    rules = model.rules(data)
    assert dict(zip(rules.node_id, map(count, rules.sql), strict=True)) == {
        leaf.id: leaf.n_rows for leaf in leaves_of(model)
    }
    assert str(model.show_work(data)) == str(model.show_work(table))


@on(*LOCAL)
def test_melt_counts(database):
    table = random_table(3, 100, kinds=["text", "integer", "date"])
    counts = id3sql.melt_counts(database.load(table), "y")
    pd.testing.assert_frame_equal(counts, id3sql.melt_counts(table, "y").to_pandas())


@on(*LOCAL)
def test_auto_fetches_a_table_that_fits_and_leaves_a_larger_one_in_place(database):
    table = random_table(1, 3000, kinds=["text", "integer"])
    data = database.load(table, "orders")
    fetched, in_place = (id3sql.fit(data, "y", max_depth=2, memory_limit=each) for each in ("1GB", "50KB"))
    assert_same_trees(fetched, in_place)
    assert ["FROM orders" in each.queries[0].sql for each in (fetched, in_place)] == [False, True]


@pytest.mark.slow
@pytest.mark.parametrize("derived", [False, True])
def test_a_duckdb_relation(derived):
    engine, table = DuckDb(), random_table(1, 200, kinds=KINDS)
    engine.load(table)
    relation = (
        engine.connection.table("t").filter("y IS NOT NULL") if derived else engine.connection.table("t")
    )
    model = assert_fits_as_the_kernel(relation, table, max_depth=3, cv=2)
    assert_same_evaluations(model.evaluate(relation), model.evaluate(table))
    assert (
        model.predict(relation).to_arrow_table()["prediction"].to_pylist()
        == model.predict(table)["prediction"].to_pylist()
    )
    child = model.root.children[0]
    assert len(child.filter(relation)) == child.n_rows


def test_the_command_line_fits_a_sqlite_file(tmp_path, capsys):
    path = tmp_path / "bank.sqlite"
    with closing(sqlite3.connect(path)) as connection:
        LOANS.to_pandas().rename(columns={"label": "status"}).to_sql("loans", connection, index=False)
    before = path.read_bytes()
    assert run(["fit", str(path), "--table", "loans", "--label", "status"]) == 0
    assert "isHouse = 是" in capsys.readouterr().out
    assert path.read_bytes() == before


def test_a_password_reaches_no_model_report_log_or_error(postgres, tmp_path, capsys, caplog):
    caplog.set_level("DEBUG")
    postgres.load(random_table(1, 200, kinds=KINDS))
    data = id3sql.Table(postgres.reader_url, "t")
    model = fit_in_place(data, max_depth=2, validation=data, prune="cost-complexity", progress=True)
    model.save(tmp_path / "model.json")
    (tmp_path / "report.html").write_text(model.to_html())
    with pytest.raises(id3sql.Id3SqlError, match="division by zero") as raised:
        fit_in_place(id3sql.Table(postgres.reader_url, query="SELECT y, 1 / (length(y) - 2) AS x FROM t"))
    texts = [each.read_text() for each in tmp_path.iterdir()]
    texts += [str(pickle.dumps(model)), repr(vars(model)), repr(model.predict(data)), model.predict(data).sql]
    texts += [*traceback.format_exception(raised.value), caplog.text, *capsys.readouterr()]
    assert urlsplit(postgres.reader_url).password not in "".join(texts)


@on(*LOCAL)
@pytest.mark.parametrize(
    "text", ["postgresql://me:hunter2@db/x", "dbname=x password=hunter2", "PWD=''a hunter2'';"]
)
def test_a_password_in_the_users_query_is_masked(database, text):
    """A query may hold a connection string, for a function such as dblink."""
    database.load(LOANS)
    data = database.table(query=f"SELECT * FROM t WHERE '{text}' <> ''")
    model = fit_in_place(data, "label")
    assert outline(model) == LOAN_TREE and "***" in model.queries[0].sql
    with pytest.raises(id3sql.Id3SqlError, match="nowhere") as raised:
        fit_in_place(database.table(query=f"SELECT nowhere, '{text}' FROM t"), "label")
    shown = [
        str(pickle.dumps(model)),
        repr(data),
        repr(model.predict(data)),
        *traceback.format_exception(raised.value, limit=0),
    ]
    assert "hunter2" not in "".join(shown)


def test_psycopg2(postgres):
    table = random_table(1, 200, kinds=KINDS)
    postgres.load(table)
    with closing(pytest.importorskip("psycopg2").connect(postgres.reader_url)) as connection:
        assert_fits_as_the_kernel(id3sql.Table(connection, "t"), table, max_depth=2, cv=2)
        assert connection.info.transaction_status == 0  # Idle, as it was.


@pytest.mark.slow
@on("duckdb")
def test_auto_fetches_a_tiny_table_that_is_wide(database):
    data = database.load(random_table(1, 20, kinds=["text"] * 201), "genes")
    assert not any("genes" in query.sql for query in id3sql.fit(data, "y").queries)


@on(*LOCAL)
def test_the_users_transaction_stays_open_and_its_rows_are_seen(database):
    database.load(LOANS)
    connection = database.owner.connection
    connection.commit()
    connection.execute("BEGIN")
    connection.execute("INSERT INTO t SELECT * FROM t")
    data = id3sql.Table(connection, "t")
    model = fit_in_place(data, "label", cv=2)
    assert model.root.n_rows == model.evaluate(data).n_rows == 30
    connection.execute("ROLLBACK")
    assert model.evaluate(data).n_rows == 15


def test_only_selects_run():
    engine, actions = Sqlite(), set()
    engine.load(random_table(1, 200, kinds=KINDS))
    engine.connection.execute("SELECT * FROM json_each('[]')")  # Its first use registers it in the schema.
    engine.connection.set_authorizer(lambda action, *_: actions.add(action) or sqlite3.SQLITE_OK)
    fit_in_place(id3sql.Table(engine.connection, "t"), max_depth=2, cv=2)
    assert actions == {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION}


@on(*LOCAL)
def test_saved_statements_list_no_values_of_unused_columns(database, tmp_path):
    rows = range(400)
    table = pa.table(
        {
            "x": [row % 2 for row in rows],
            "private": [f"secret{row % 5}" for row in rows],
            "y": ["ab"[(row + (row % 23 == 0)) % 2] for row in rows],
        }
    )
    model = fit_in_place(database.load(table), algorithm="cart", prune="error")
    assert "private" not in model.column_types
    assert any("secret" in query.sql for query in model.queries)  # It split on them before it was pruned.
    model.save(tmp_path / "model.json")
    (tmp_path / "report.html").write_text(model.to_html())
    assert not any("secret" in each.read_text() for each in tmp_path.iterdir())
    assert id3sql.load(tmp_path / "model.json").queries


def test_a_regression_of_unlimited_depth_is_left_to_the_kernel_unless_it_is_tiny():
    table = random_table(3, 300, 0, kinds=["text", "float"], duplicates=0)
    fits = [(table, None), (table, 3), (table.slice(0, 20), None)]
    models = [id3sql.fit(rows, "y", task="regression", max_depth=depth) for rows, depth in fits]
    assert [model.summary.splits_by_kernel > 0 for model in models] == [True, False, False]
