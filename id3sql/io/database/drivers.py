"""Which driver a connection, file or URL needs, found without importing one; and connecting to it."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from id3sql.core.errors import Id3SqlError
from id3sql.core.sql.dialects import DUCKDB, POSTGRES, SPARK, SQLITE, dialect_named
from id3sql.io.database import urls

DIALECT_OF_DRIVER = {
    "duckdb": DUCKDB,
    "sqlite": SQLITE,
    "postgres": POSTGRES,
    "warehouse": SPARK,
    "spark": SPARK,
}
# By a class's package and name.
_DRIVER_OF_CLASS = {
    ("duckdb", "DuckDBPyConnection"): "duckdb",
    ("sqlite3", "Connection"): "sqlite",
    ("psycopg", "Connection"): "postgres",
    ("psycopg2", "connection"): "postgres",
    ("databricks", "Connection"): "warehouse",
    ("pyspark", "SparkSession"): "spark",
}


def classes_of(value: Any) -> list[tuple[str, str]]:
    """The package and name of an object's class, and of each of its bases."""
    return [(kind.__module__.partition(".")[0].lstrip("_"), kind.__name__) for kind in type(value).__mro__]


def is_location(connection: Any) -> bool:
    return isinstance(connection, str | os.PathLike)


def names_database(location: str) -> bool:
    """Whether a path or URL is a database's, and not a file that holds one table."""
    return bool(urls.database_of(location) or _driver_of_file(path_of(location)))


def driver_of(connection: Any, dialect: str | None = None) -> str:
    """A key of `DIALECT_OF_DRIVER`."""
    wanted = None if dialect is None else dialect_named(dialect)
    if is_location(connection):
        driver = _driver_of_location(os.fspath(connection))
    else:
        driver = _driver_of_object(connection, speaks_spark=wanted is SPARK)
    if wanted not in (None, DIALECT_OF_DRIVER[driver]):
        raise Id3SqlError(
            f"The connection speaks {DIALECT_OF_DRIVER[driver].name!r}, not {dialect!r}. Leave dialect out."
        )
    return driver


def path_of(location: str) -> Path:
    """As in SQLAlchemy, sqlite:///a.db is relative and sqlite:////a.db is absolute."""
    is_url = urls.database_of(location) and ":///" in location
    return Path(os.path.expanduser(location.partition(":///")[2] if is_url else location))


def connect(location: str, driver: str) -> Any:
    """Files are opened read-only."""
    if driver == "postgres":
        return _connect_to_postgres(location)
    path = path_of(location).absolute()
    if driver == "sqlite":
        import sqlite3

        try:
            return sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True, check_same_thread=False)
        except sqlite3.Error as error:
            raise Id3SqlError(f"Cannot open {path}: {error}.") from error
    import duckdb

    try:
        return duckdb.connect(str(path), read_only=True)
    except duckdb.Error as error:
        raise Id3SqlError(
            f"Cannot open {path}. If it is open for writing, close it or use that connection. {error}"
        ) from error


def _driver_of_object(connection: Any, speaks_spark: bool) -> str:
    classes = classes_of(connection)
    for each in classes:
        if each in _DRIVER_OF_CLASS:
            return _DRIVER_OF_CLASS[each]
    if any(package == "sqlalchemy" for package, _ in classes):
        raise Id3SqlError(
            "Table takes the driver's own connection, not SQLAlchemy's. "
            "Give it engine.raw_connection().driver_connection, or the URL as text."
        )
    if speaks_spark and hasattr(connection, "cursor"):
        return "warehouse"
    raise Id3SqlError(
        "connection must be a DuckDB, sqlite3, psycopg or Databricks SQL connection, a SparkSession, a file "
        f"or a URL, not {'.'.join(classes[0])}. "
        "For another DB-API connection that speaks Spark SQL, add dialect='spark'."
    )


def _driver_of_location(location: str) -> str:
    if urls.database_of(location) == "postgres":
        return "postgres"
    path = path_of(location)
    if driver := _driver_of_file(path):
        return driver
    if os.path.isfile(path):
        raise Id3SqlError(f"{path} is neither a SQLite nor a DuckDB database.")
    if "://" in location and not (urls.database_of(location) and ":///" in location):
        raise Id3SqlError(
            f"Cannot connect to {urls.shown(location)}: a URL must start with postgresql://, sqlite:/// "
            "or duckdb:///."
        )
    raise Id3SqlError(f"There is no database file {urls.shown(location)!r}.")


def _driver_of_file(path: Path) -> str | None:
    """'sqlite' or 'duckdb', if the file's header says so."""
    if not os.path.isfile(path):  # Reading a pipe would use up its first bytes.
        return None
    with open(path, "rb") as file:
        header = file.read(20)
    if header.startswith(b"SQLite format 3\0"):
        return "sqlite"
    return "duckdb" if header[8:12] == b"DUCK" and b"\0" in header[12:] else None


def _connect_to_postgres(url: str) -> Any:
    parameters: dict[str, Any] = urls.postgres_parameters(url)
    try:
        import psycopg
    except ImportError as error:
        raise Id3SqlError("A PostgreSQL URL needs a driver: pip install 'id3sql[postgres]'.") from error
    try:
        return psycopg.connect(psycopg.conninfo.make_conninfo(**parameters), autocommit=True)
    except psycopg.OperationalError as error:
        message = f"Cannot connect to {urls.shown(url)}: {error}"
        if "password" in parameters:
            message = message.replace(parameters["password"], "***")
        failure = Id3SqlError(message)
    except (psycopg.Error, UnicodeError):  # These quote an option, which may be the rest of a password.
        failure = urls.malformed_url()
    raise failure  # Outside the handlers, since the driver's error holds the password and would be chained.
