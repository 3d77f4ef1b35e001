"""One Spark session for all tests. ID3SQL_TEST_SPARK picks its kind, as a comma-separated list of
"connect" (a real Spark Connect server), "no-ansi" or "ansi", and "no-cache" (cache and persist raise)."""

import os
import signal
import sys
from pathlib import Path

import pytest
from sql_engines import DuckDb, Postgres, Spark, Sqlite, Warehouse, postgres_server

pytest.register_assert_rewrite("in_place")
# A job started in the background inherits an ignored Ctrl-C, which some tests send.
signal.signal(signal.SIGINT, signal.default_int_handler)

SHARED = Path(__file__).parents[2] / "shared"
SPARK_KIND = os.environ.get("ID3SQL_TEST_SPARK", "").split(",")


def pytest_collection_modifyitems(items):
    for item in items:
        if "spark" in item.fixturenames:
            item.add_marker(pytest.mark.spark)


@pytest.fixture(scope="session", autouse=True)
def small_fits_stay_in_sql():
    """Otherwise a test's backend would depend on how many tests ran before it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("id3sql.backends.choice.FITS_BEFORE_COMPILING", float("inf"))
        yield


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        if os.environ.get("CI"):
            pytest.fail("CI needs the folder ../shared")
        pytest.skip("needs the folder ../shared")
    return SHARED


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    from pyspark.sql import SparkSession

    os.environ["PYSPARK_PYTHON"] = sys.executable
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    builder = SparkSession.builder
    builder = builder.remote("local[2]") if "connect" in SPARK_KIND else builder.master("local[2]")
    settings = {
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.driver.memory": "2g",
        "spark.sql.shuffle.partitions": "4",
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
    }
    if {"ansi", "no-ansi"} & set(SPARK_KIND):
        settings["spark.sql.ansi.enabled"] = str("ansi" in SPARK_KIND).lower()
    for name, value in settings.items():
        builder = builder.config(name, value)
    session = builder.getOrCreate()
    with pytest.MonkeyPatch.context() as patch:
        if "no-cache" in SPARK_KIND:
            for method in ("cache", "persist", "checkpoint", "localCheckpoint"):
                patch.setattr(type(session.range(1)), method, _refuse, raising=False)
        yield session
    session.stop()


@pytest.fixture(scope="module")
def postgres():
    with postgres_server() as server:
        yield server


@pytest.fixture
def engine(request, tmp_path):
    if request.param == "spark":
        return Spark(request.getfixturevalue("spark"), tmp_path)
    if request.param == "postgres":
        return request.getfixturevalue("postgres")
    return DuckDb() if request.param == "duckdb" else Sqlite()


@pytest.fixture
def database(request, tmp_path):
    from in_place import Database

    if request.param == "postgres":
        server = request.getfixturevalue("postgres")
        with server.reader(autocommit=True) as connection:
            yield Database(server, connection, Postgres(connection, server.reader_url))
    elif request.param in ("spark", "warehouse"):
        session = request.getfixturevalue("spark")
        yield Database(Spark(session, tmp_path), session if request.param == "spark" else Warehouse(session))
    else:
        owner = DuckDb() if request.param == "duckdb" else Sqlite()
        yield Database(owner, owner.connection)


def _refuse(*args, **kwargs):
    raise RuntimeError("PERSIST TABLE is not supported on serverless compute.")
