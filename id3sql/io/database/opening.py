"""From a `Table` or a DuckDB relation to a source that is open for one call."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

from id3sql.core.errors import Id3SqlError, listing
from id3sql.io.database import urls
from id3sql.io.database.connection_source import ConnectionSource
from id3sql.io.database.drivers import connect, driver_of, is_location, names_database
from id3sql.io.database.duckdb_source import DuckDbSource, RelationSource
from id3sql.io.database.postgres_source import PostgresSource
from id3sql.io.database.sqlite_source import SqliteSource
from id3sql.io.database.table import Table, is_relation
from id3sql.io.database.warehouse_source import WarehouseSource

_SOURCES: dict[str, type[ConnectionSource]] = {
    "duckdb": DuckDbSource,
    "sqlite": SqliteSource,
    "postgres": PostgresSource,
    "warehouse": WarehouseSource,
}
_SQLITE_TABLES = "SELECT name FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*'"
_TABLES = (
    "SELECT CASE WHEN table_schema = current_schema() THEN '' ELSE table_schema || '.' END || table_name"
    " AS name FROM information_schema.tables WHERE table_schema NOT IN ('information_schema', 'pg_catalog')"
)


def is_database(data: Any) -> bool:
    return isinstance(data, Table) or is_relation(data)


@contextmanager
def open_database(data: Any) -> Iterator[ConnectionSource]:
    """A `Table` on a SparkSession is not opened: it stands for `data.connection.sql(data.sql)`."""
    with ExitStack() as cleanup:
        source: ConnectionSource
        if is_relation(data):
            source = RelationSource(data)
        else:
            connection = data.connection
            if is_location(connection):
                connection = cleanup.enter_context(closing(connect(os.fspath(connection), data.driver)))
            source = _SOURCES[data.driver](connection, data.table_sql, origin=data.connection)
        cleanup.enter_context(source.transaction())
        cleanup.callback(source.end_read)
        yield source


def refuse_whole_database(location: str) -> None:
    """For a path or URL that was given as a table. If it is a database's, the error lists its tables."""
    if names_database(location):
        tables = Table(location, query=_SQLITE_TABLES if driver_of(location) == "sqlite" else _TABLES)
        names = listing(sorted(map(str, tables.to_arrow()["name"].to_pylist())), most=40)
        raise Id3SqlError(
            f"{urls.shown(location)} is a database. Choose the rows with --table NAME or --query SQL "
            f"(in Python, with id3sql.Table). Its tables: {names or 'none'}."
        )
