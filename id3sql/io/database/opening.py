"""From a `Table` or a DuckDB relation to a source that is open for one call."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

from id3sql.io.database.connection_source import ConnectionSource
from id3sql.io.database.drivers import connect, is_location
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
