"""Tables in databases: connecting, types, reading, transactions, Ctrl-C and passwords."""

import datetime as dt
import math
import os
import signal
import sqlite3
import subprocess
import sys
import threading
import traceback
from contextlib import closing, contextmanager, nullcontext
from decimal import Decimal

import duckdb
import polars  # noqa: F401  Its handler for Ctrl-C lets a blocking wait go on, which id3sql must allow for.
import pyarrow as pa
import pytest
from sql_engines import DuckDb, Spark, Sqlite, Warehouse, rows_of

from id3sql import Id3SqlError, Table
from id3sql.core.sql import literals
from id3sql.io.database import connection_source, urls
from id3sql.io.database.opening import is_database, open_database
from id3sql.io.spark.transfer import upload

LOCAL = ["duckdb", "relation", "sqlite", "psycopg", "psycopg2"]
KINDS = [*LOCAL, *(pytest.param(kind, marks=pytest.mark.spark) for kind in ("warehouse", "db-api"))]
ODD = 'a "b" %s ? {0}\nc'
ROWS = pa.table(
    {
        ODD: ["\ufeffx", "", None, 'q"r,\n\\.', "NULL"],
        "n": [2**63 - 1, None, -(2**63) + 1, 0, 2**53 + 1],
        "x": [0.1 + 0.2, None, math.inf, 5e-324, -1.0],
        "day": [dt.date(2024, 2, 29), None, dt.date(1969, 12, 31), dt.date(1901, 1, 1), dt.date(9999, 1, 1)],
        "at": [dt.datetime(2024, 3, 31, 2, 30, 0, 123456), None, dt.datetime(1960, 1, 1), None, None],
    }
)
ENDLESS = {
    "duckdb": "SELECT count(*) AS n FROM range(100000000000) WHERE hash(range) = 5",
    "sqlite": "WITH RECURSIVE r(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM r) SELECT count(*) AS n FROM r",
    "postgres": "SELECT 1 AS n FROM pg_sleep(600)",
}


def connect(postgres, driver, autocommit=False):
    connection = pytest.importorskip(driver).connect(postgres.reader_url)
    connection.autocommit = autocommit
    return closing(connection)


@pytest.fixture
def make(request, tmp_path):
    """Loads `ROWS` as t. Gives a function from a table's name or a query to what a user passes as data."""
    kind = request.param
    if kind in ("warehouse", "db-api"):
        engine = Spark(request.getfixturevalue("spark"), tmp_path)
        opened = nullcontext(Warehouse(engine.session, arrow=kind == "warehouse"))
    elif kind.startswith("psycopg"):
        engine = request.getfixturevalue("postgres")
        opened = connect(engine, kind)
    else:
        engine = Sqlite() if kind == "sqlite" else DuckDb()
        opened = closing(engine.connection)
    engine.load(ROWS)
    with opened as connection:
        if kind == "relation":
            yield lambda name=None, query=None: connection.sql(query) if query else connection.table(name)
        else:
            yield lambda name=None, query=None: Table(connection, name, query=query, dialect=engine.dialect)


def read(source, names):
    return pa.Table.from_batches(source.read(names))


def column(data, name):
    with open_database(data) as source:
        table = read(source, [name])
        assert table.schema.types == [source.arrow_type(name)]
        return table[name]


@contextmanager
def ctrl_c():
    timer = threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        try:
            yield
        finally:
            timer.cancel()


@pytest.mark.parametrize("make", KINDS, indirect=True)
def test_rows_are_read_exactly_and_in_batches(make, monkeypatch):
    monkeypatch.setattr(connection_source, "block_rows", lambda n_columns: 2)
    assert is_database(make("t")) and not is_database(ROWS)
    with open_database(make("t")) as source:
        assert source.names == ROWS.column_names
        assert [source.arrow_type(name) for name in source.names] == ROWS.schema.types
        assert read(source, source.names).equals(ROWS)
        batches = list(source.read([ODD]))
        assert [batch.num_rows for batch in batches] == [2, 2, 1]
        assert pa.Table.from_batches(batches).equals(ROWS.select([ODD]))
        assert [(batch.num_columns, batch.num_rows) for batch in source.read([])] == [(0, 2), (0, 2), (0, 1)]


@pytest.mark.parametrize("make", KINDS, indirect=True)
def test_statements_run_as_given(make):
    with open_database(make(query="SELECT * FROM t WHERE 'a\n;' <> '; -- b' -- why")) as source:

        def run(items, ending=""):
            indented = f"SELECT {items}\nFROM {source.table_sql}{ending}".replace("\n", "\n  ")
            return source.run(literals.finished(indented))

        result = run(
            f"'%s ? {{x}} :a' AS a, max(n) AS b, count({source.column_sql(ODD)}) AS c, max(NULL + x) AS d"
        )
        assert result.to_pylist() == [{"a": "%s ? {x} :a", "b": 2**63 - 1, "c": 4, "d": None}]
        assert rows_of(run("sum(n) AS n", " WHERE n BETWEEN 0 AND 1e17")) == [(2**53 + 1,)]
        assert run("n, x", " WHERE 1 = 0").to_pydict() == {"n": [], "x": []}
        with pytest.raises(Id3SqlError, match="nowhere"):
            run("nowhere")
        assert rows_of(run("count(*) AS n")) == [(5,)]
        lazy = source.select(literals.finished(f"SELECT n FROM {source.table_sql} WHERE n = 0"))
    assert column(lazy, "n").to_pylist() == [0]


@pytest.mark.parametrize("make", LOCAL, indirect=True)
def test_an_unfinished_read_makes_way_and_is_never_cut_short_in_silence(make, monkeypatch):
    monkeypatch.setattr(connection_source, "block_rows", lambda n_columns: 1)
    data = make(query="SELECT a.n FROM t AS a, t AS b, t AS c")
    with open_database(data) as source:
        batches = source.read(["n"])
        next(batches)
        assert rows_of(source.run("SELECT 1 AS n")) == [(1,)]
        with pytest.raises(RuntimeError, match="ended this read"):
            list(batches)
        left_open = source.read(["n"])
        next(left_open)
    assert len(column(data, "n")) == 125


@pytest.mark.parametrize("make", [kind for kind in LOCAL if kind != "relation"], indirect=True)
def test_ctrl_c_cancels_a_statement_and_a_read(make):
    with open_database(make("t")) as source:
        endless = ENDLESS[source.dialect.name]
        with ctrl_c():
            source.run(endless)
    with ctrl_c():
        column(make(query=endless), "n")
    assert len(column(make("t"), "n")) == 5


def test_ctrl_c_on_a_relation_is_a_keyboard_interrupt():
    connection = duckdb.connect()
    relation = connection.sql("SELECT sum(hash(range)) AS n FROM range(600000000)")
    with ctrl_c():
        column(relation, "n")


def test_ctrl_c_cancels_on_a_warehouse():
    cancelled = threading.Event()

    class Cursor:
        cursor = close = lambda self: self
        execute = staticmethod(lambda sql: cancelled.wait(60))
        cancel = staticmethod(cancelled.set)

    connection = type("Connection", (Cursor,), {"__module__": "databricks.sql.client"})()
    with ctrl_c():
        Table(connection, "t").to_arrow()
    assert cancelled.is_set()


@pytest.mark.parametrize("make", ["duckdb", "sqlite", "psycopg"], indirect=True)
def test_a_table_is_lazy(make):
    missing = make("no.such table")
    assert missing.sql.startswith("SELECT * FROM no.") and "such table" in repr(missing)
    with pytest.raises(Id3SqlError, match="such table"):
        missing.head()
    assert make(query="SELECT 1 AS a ;\n; -- end").sql == "SELECT 1 AS a"
    assert make("t").to_arrow().equals(ROWS)
    assert make("t").head(2).shape == (2, 5) and make("t").head(0).shape == (0, 5)
    assert make("t").to_pandas()["day"][0] == dt.date(2024, 2, 29)


@pytest.mark.parametrize("driver", [sqlite3, duckdb])
def test_files_are_told_apart_by_their_header_and_only_read(driver, tmp_path):
    path = tmp_path / "a b?#%41.db" if driver is sqlite3 else tmp_path / "a b.db"
    with closing(driver.connect(str(path))) as connection:
        connection.execute("CREATE TABLE t AS SELECT 1 AS a")
    before = path.read_bytes()
    for location in (path, str(path), f"{driver.__name__.removesuffix('3')}:///{path}"):
        with open_database(Table(location, "t")) as source:
            lazy = source.select("SELECT a + 1 AS b FROM t")
            with pytest.raises(Id3SqlError, match="read.?only"):
                source.run("CREATE TABLE u (a int)")
        assert lazy.to_arrow().to_pylist() == [{"b": 2}]
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]


def test_what_is_no_database_is_refused(tmp_path):
    (tmp_path / "a.csv").write_text("a,b\n")
    engine = type("Engine", (), {"__module__": "sqlalchemy.engine.base"})()
    for arguments, options, message in [
        ((tmp_path / "none.db", "t"), {}, "no database file"),
        ((tmp_path / "a.csv", "t"), {}, "neither a SQLite nor a DuckDB"),
        (("mysql://host/db", "t"), {}, "must start with postgresql://"),
        ((engine, "t"), {}, "driver_connection"),
        ((Warehouse(None), "t"), {}, "dialect='spark'"),
        ((duckdb.connect(), "t"), {"dialect": "spark"}, "speaks 'duckdb'"),
        ((duckdb.connect(),), {}, "either"),
        ((duckdb.connect(), "t"), {"query": "SELECT 1"}, "not both"),
        ((duckdb.connect(),), {"query": " ; "}, "text of a SELECT"),
    ]:
        with pytest.raises(Id3SqlError, match=message):
            Table(*arguments, **options)
    assert not (tmp_path / "none.db").exists()


def test_duckdb_types():
    connection = duckdb.connect()
    connection.execute("SET TimeZone = 'Europe/Paris'; CREATE TYPE size AS ENUM ('S', 'L')")
    query = """SELECT 'L'::size AS e, uuid() AS u, 7::HUGEINT AS h, (2::UHUGEINT << 126) AS uh, now() AS z,
        '2020-01-01'::TIMESTAMP_NS AS ns, 'infinity'::DATE AS d, ['S'::size] AS l"""
    with open_database(Table(connection, query=query)) as source:
        kinds = ["text", "text", "decimal", "float", "timestamptz", "timestamp", "date"]
        assert [source.type_of(name) for name in source.names[:-1]] == kinds
        assert not source.is_category("e") and source.zone_of("z") == "Europe/Paris"
        assert rows_of(read(source, ["e", "h", "uh"])) == [("L", 7, 2.0**127)]
        with pytest.raises(Id3SqlError, match=r"'l' holds .*\[\]"):
            source.arrow_type("l")
    assert Table(connection, query=query).to_pandas()["d"][0] == dt.date.max


def test_duckdb_sees_the_users_open_transaction_and_leaves_it_open():
    connection = duckdb.connect()
    connection.execute("CREATE TEMP TABLE t (a int); BEGIN; INSERT INTO t VALUES (1)")
    assert column(Table(connection, "t"), "a").to_pylist() == [1]
    connection.execute("ROLLBACK")
    assert Table(connection, "t").to_arrow().num_rows == 0


def test_a_relation_shadows_nothing_and_its_statements_rerun():
    connection = duckdb.connect()
    connection.execute("CREATE TABLE source AS SELECT range AS a FROM range(4)")
    local_rows = pa.table({"a": [7]})
    assert column(connection.sql("FROM local_rows"), "a").to_pylist() == [7]
    assert column(connection.from_arrow(local_rows).filter("a > 0"), "a").to_pylist() == [7]
    with open_database(connection.sql("FROM source WHERE a > 1")) as source:
        sql = literals.finished(f"SELECT count(*) FROM {source.table_sql}")
        lazy = source.select(sql)
    assert column(connection.table("source"), "a").to_pylist() == [0, 1, 2, 3]
    assert lazy.fetchall() == connection.sql(sql).fetchall() == [(2,)]


def test_duckdb_imports_neither_pandas_nor_other_drivers():
    script = """if True:
        import sys
        from id3sql.io.database.opening import DuckDbSource, is_database
        assert not is_database("a.csv") and not {"duckdb", "psycopg"} & set(sys.modules)
        import duckdb
        source = DuckDbSource(duckdb.connect(), "(SELECT 'a' AS a, 1 AS b, NULL::INT AS c) AS source")
        list(source.read(source.names)), list(source.read([])), source.run("SELECT 1")
        print("pandas" in sys.modules)"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([1, 2.5, None], [1.0, 2.5, None]),
        ([None], [None]),
        (["2024-01-02", "2024-01-02T03:04"], [dt.datetime(2024, 1, 2), dt.datetime(2024, 1, 2, 3, 4)]),
        (["2024-01-02 03:00:00.5+01:00"], [dt.datetime(2024, 1, 2, 2, 0, 0, 500000, dt.UTC)]),
        *(
            (["2024-01-02", odd], ["2024-01-02", odd])
            for odd in ("2023-02-30", "2024-13-01", "2024-01-02 x", "2024-01-02 24:00", "12:00", "now", "")
        ),
        ([1, ""], "both numbers and text.*NULLIF"),
        ([b"\xff", "a"], "blobs"),
    ],
)
def test_sqlite_types_are_inferred(cells, expected):
    connection = sqlite3.connect(":memory:")
    connection.execute("CREATE TABLE t (a, b)")
    connection.executemany("INSERT INTO t VALUES (?, 1)", [[cell] for cell in cells])
    table = Table(connection, "t")
    assert len(column(table, "b")) == table.to_arrow().num_rows == len(cells)
    if isinstance(expected, str):
        with pytest.raises(Id3SqlError, match=expected):
            column(table, "a")
    else:
        assert column(table, "a").to_pylist() == expected


def test_sqlite_ignores_factories_and_converters_and_runs_only_selects(monkeypatch):
    monkeypatch.setitem(sqlite3.converters, "FLAG", lambda cell: object())
    connection = sqlite3.connect(":memory:", detect_types=sqlite3.PARSE_DECLTYPES)
    connection.execute("CREATE TABLE t (a TEXT, b FLAG, c DATE)")
    connection.execute("INSERT INTO t VALUES ('é', 1, 'soon')")
    connection.row_factory, connection.text_factory, statements = lambda *_: None, bytes, []
    connection.set_trace_callback(statements.append)
    with open_database(Table(connection, "t")) as source:
        assert rows_of(read(source, source.names)) == [("é", 1, "soon")]
        assert rows_of(source.run(f"SELECT {source.column_sql('b')} FROM t UNION ALL SELECT 0.5")) == [
            (1,),
            (0.5,),
        ]
    assert connection.text_factory is bytes and connection.in_transaction
    assert {statement.split()[0] for statement in statements} == {"SELECT"}


def test_sqlite_holds_a_snapshot_and_notices_its_own_writes(tmp_path):
    writer, reader = (sqlite3.connect(tmp_path / "a.db", isolation_level=None) for _ in range(2))
    writer.executescript("PRAGMA journal_mode = WAL; CREATE TABLE t (a)")
    with open_database(Table(reader, "t")) as source:
        writer.execute("INSERT INTO t VALUES (1)")
        assert source.is_snapshot and source.run("SELECT * FROM t").num_rows == 0
    assert Table(reader, "t").to_arrow().num_rows == 1
    with pytest.raises(Id3SqlError, match="changed"), open_database(Table(reader, "t")):
        reader.execute("INSERT INTO t VALUES (2)")


@pytest.mark.parametrize("driver", ["psycopg", "psycopg2"])
def test_postgres_types_whatever_the_sessions_settings(postgres, driver):
    postgres.connection.execute("DROP TYPE IF EXISTS size; CREATE TYPE size AS ENUM ('S', 'L')")
    cells = {
        "'L'::size": "L",
        "'é'::char(3)": "é",
        "'00000000-0000-0000-0000-000000000001'::uuid": "00000000-0000-0000-0000-000000000001",
        "true": True,
        "0.1::real": 0.10000000149011612,
        "0.1::float8 + 0.2": 0.1 + 0.2,
        "12345678901234567890.5::numeric(30, 2)": Decimal("12345678901234567890.50"),
        "'NaN'::numeric(5, 2)": None,
        "'-Infinity'::numeric": -math.inf,
        "100::numeric(5, -2)": 100.0,
        "DATE '2024-01-02'": dt.date(2024, 1, 2),
        "TIMESTAMPTZ '2024-01-02 03:04:05.678901Z'": dt.datetime(2024, 1, 2, 3, 4, 5, 678901, dt.UTC),
    }
    names = [f"c{index}" for index in range(len(cells))]
    items = ", ".join(f"{cell} AS {name}" for cell, name in zip(cells, names, strict=True))
    others = "'NaN'::numeric AS nan, DATE 'infinity' AS d, TIMESTAMP '-infinity' AS t, ARRAY[1] AS l"
    query = f"SELECT {items}, {others}"
    with connect(postgres, driver, autocommit=True) as connection:
        connection.cursor().execute("SET TimeZone = 'Asia/Tokyo'; SET extra_float_digits = -5")
        if driver == "psycopg":  # psycopg2 insists on ISO.
            connection.execute("SET DateStyle = 'German'; SET client_encoding = 'LATIN1'")
            connection.row_factory = sys.modules["psycopg"].rows.dict_row
        with open_database(Table(connection, query=query)) as source:
            assert rows_of(read(source, names)) == [tuple(cells.values())]
            assert (
                source.zone_of(names[-1]) == "Asia/Tokyo" and source.column_sql("c0") == 'CAST("c0" AS text)'
            )
            assert math.isnan(read(source, ["nan"])[0][0].as_py())
            assert rows_of(source.run("SELECT CAST(0.1::real AS float8)")) == [(cells["0.1::real"],)]
            with pytest.raises(Id3SqlError, match=r"'l' holds integer\[\]"):
                source.arrow_type("l")
        connection.cursor().execute("SET TIME ZONE -3")
        fetched = Table(connection, query=query).to_arrow()
        assert fetched.schema.field(names[-1]).type.tz == "-03:00" and fetched["l"].to_pylist() == ["{1}"]
        assert fetched["t"].cast(pa.int64()).to_pylist() == [-(2**63) + 1]
        assert Table(connection, query=f"SELECT d FROM ({query}) AS q").head()["d"][0] == dt.date.max


@pytest.mark.parametrize("driver", ["psycopg", "psycopg2"])
@pytest.mark.parametrize("state", ["autocommit", "idle", "open"])
def test_postgres_transaction_is_left_as_it_was(postgres, driver, state):
    postgres.load(pa.table({"a": [1]}))
    postgres.load(pa.table({"a": [1]}), "mine")
    postgres.connection.execute("GRANT INSERT ON mine TO reader")
    with connect(postgres, driver, autocommit=state == "autocommit") as connection:
        cursor = connection.cursor()
        cursor.execute("SET jit = on")
        connection.commit()
        if state == "open":
            cursor.execute("INSERT INTO mine VALUES (2)")
        status, n_mine = connection.info.transaction_status, 1 + (state == "open")
        with open_database(Table(connection, "t")) as source:
            postgres.connection.execute("INSERT INTO t VALUES (2)")
            assert source.is_snapshot == (state != "open") == (read(source, ["a"]).num_rows == 1)
            assert rows_of(source.run("SELECT current_setting('jit'), count(*) FROM mine")) == [
                ("off", n_mine)
            ]
        with pytest.raises(Id3SqlError, match="division by zero"):
            column(Table(connection, query="SELECT 1 / (a - 2) AS a FROM t"), "a")
        with ctrl_c():
            Table(connection, query=ENDLESS["postgres"]).to_arrow()
        assert connection.info.transaction_status == status
        cursor.execute("INSERT INTO mine VALUES (3)")
        cursor.execute("SELECT current_setting('jit'), count(*) FROM mine")
        assert cursor.fetchall() == [("on", n_mine + 1)]


def test_postgres_urls(postgres, monkeypatch):
    postgres.load(pa.table({"a": [1]}))
    postgres.connection.execute("CREATE ROLE odd LOGIN PASSWORD 'p@:?#w' IN ROLE reader")
    address = postgres.reader_url.partition("@")[2]
    for url in (
        postgres.reader_url.replace("postgresql", "postgresql+psycopg"),
        f"postgres://odd:p%40%3A%3F%23w@{address}",
        f"postgresql://odd:p@:?#w@{address}?sslmode=disable",
        f"postgresql://{address}?user=odd&password=p@:?#w",
    ):
        assert Table(url, "t").to_arrow().to_pylist() == [{"a": 1}]
    assert urls.postgres_parameters("postgres://[::1]:1,b/") == {"host": "::1,b", "port": "1,"}
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(Id3SqlError, match=r"id3sql\[postgres\]"):
        Table(postgres.reader_url, "t").head()


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://reader:hunter2@{0}/postgres",
        "postgresql://reader:hunter%32%zz@{0}/postgres",
        "postgresql://reader:hunter@hunter@{0}/postgres",
        "postgresql://reader:hunter/hunter@{0}/postgres",
        "postgresql://reader:hunter/postgres",
        "postgresql://reader:hunter@[{0}/postgres",
        "postgresql:/reader:hunter@{0}/postgres",
        "postgresql://reader@{0}/postgres?password=hunter",
        "postgresql://{0}?user=reader&pass%77ord=hunter@hunter",
        "postgresql://reader@{0}/postgres?password=hunter&hunter=hunter",
        "postgresql://reader@{0}/postgres?password=hunter&hunter",
        "postgresql://reader@{0}/postgres&password=hunter",
        "postgersql://reader:hunter@{0}/postgres",
        "reader:hunter@{0}/postgres",
        "user=reader password=hunter",
    ],
)
def test_a_password_is_never_shown(postgres, url):
    url, texts = url.format(postgres.reader_url.partition("@")[2].partition("/")[0]), []
    with pytest.raises(Id3SqlError) as caught:
        table = Table(url, "t")
        texts.append(repr(table))
        table.head()
    assert caught.value.__context__ is None and caught.value.__cause__ is None
    assert "hunter" not in "".join([*texts, *traceback.format_exception(caught.value)])


@pytest.mark.parametrize("arrow", [True, False])
def test_warehouse_types(spark, arrow):
    cells = {
        "1Y": 1,
        "0.1F": 0.10000000149011612,
        "0.000000012345678901234567890BD": Decimal("0.000000012345678901234567890"),
        "TIMESTAMP_LTZ '2024-01-02 03:04:05.678901Z'": dt.datetime(2024, 1, 2, 3, 4, 5, 678901, dt.UTC),
        "NULL": None,
        "CAST('a' AS VARCHAR(3))": "a",
    }
    items = ", ".join(f"{cell} AS c{index}" for index, cell in enumerate(cells))
    warehouse = Warehouse(spark, arrow)
    with open_database(Table(warehouse, query=f"SELECT {items}, array(1) AS l", dialect="spark")) as source:
        assert rows_of(read(source, source.names[:-1])) == [tuple(cells.values())]
        with pytest.raises(Id3SqlError, match="'l' holds array<int>"):
            source.arrow_type("l")
    assert {statement.split()[0] for statement in warehouse.statements} == {"SELECT"}


def test_a_table_on_a_spark_session_fetches_what_was_uploaded(spark):
    times = pa.array([1_711_852_200_000_000, None, 0, 1, 2], pa.timestamp("us", "UTC"))
    rows = ROWS.drop(["day"]).append_column("zoned", times)
    encoded = rows.set_column(0, ODD, rows[ODD].dictionary_encode())
    upload(spark, encoded).createOrReplaceTempView("uploaded")
    fetched = Table(spark, "uploaded").to_arrow()
    assert fetched.schema.field("at").type.tz is None and fetched.cast(rows.schema).equals(rows)
    assert len(Table(spark, query="SELECT n FROM uploaded;").head(2)) == 2
