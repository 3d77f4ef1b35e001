"""`Table`: a table or query in a database, which is read only when it is used."""

from __future__ import annotations

import os
import re
from typing import Any

import pyarrow as pa

from id3sql.core.errors import Id3SqlError
from id3sql.core.sql import literals
from id3sql.io.database import urls
from id3sql.io.database.drivers import DIALECT_OF_DRIVER, classes_of, driver_of, is_location
from id3sql.io.database.results import with_finite_times
from id3sql.io.spark.transfer import download

_TOKEN = re.compile(r"""(?P<comment>--[^\n]*|/\*.*?\*/)|'[^']*'|"[^"]*"|`[^`]*`|\w+|\S""", re.DOTALL)


class Table:
    """A table, view or query in a database. Making one runs nothing.

    `connection` is a DuckDB, sqlite3, psycopg or Databricks SQL connection, a SparkSession, a SQLite or
    DuckDB file, or a URL. Any other DB-API connection that speaks Spark SQL needs `dialect="spark"`.
    """

    def __init__(
        self,
        connection: Any,
        name: str | None = None,
        *,
        query: str | None = None,
        dialect: str | None = None,
    ) -> None:
        if (name is None) == (query is None):
            raise Id3SqlError("Give Table either a table's name or query='SELECT ...', and not both.")
        self.connection, self.name = connection, name
        self.query = None if query is None else _without_semicolon(query)
        self.driver = driver_of(connection, dialect)
        self.dialect = DIALECT_OF_DRIVER[self.driver]
        self.table_sql = (
            subquery(self.query or "") if name is None else literals.table_name(self.dialect, name)
        )

    @property
    def sql(self) -> str:
        """The SELECT that it stands for."""
        return self.query or literals.finished(f"SELECT * FROM {self.table_sql}")

    def to_arrow(self) -> pa.Table:
        """Fetch all rows."""
        from id3sql.io.database.opening import open_database  # Its sources make Tables in turn.

        if self.driver == "spark":
            return download(self.connection.sql(self.sql))
        with open_database(self) as source:
            schema, batches = source.read_all()
            return pa.Table.from_batches(batches, schema)

    def to_pandas(self) -> Any:
        """Fetch all rows."""
        return with_finite_times(self.to_arrow()).to_pandas()

    def head(self, n: int = 5) -> Any:
        """Fetch `n` rows, as a pandas DataFrame."""
        if not isinstance(n, int) or n < 0:
            raise Id3SqlError(f"n must be a whole number from 0, not {n!r}.")
        query = literals.finished(f"SELECT * FROM {self.table_sql} LIMIT {n:d}")
        return Table(self.connection, query=query, dialect=self.dialect.name).to_pandas()

    def __repr__(self) -> str:
        # A connection's own repr may hold its password.
        where = f"<{self.driver} connection>"
        if is_location(self.connection):
            where = repr(urls.shown(os.fspath(self.connection)))
        if self.query is None:
            return f"Table({where}, {self.name!r})"
        query = urls.masked(self.query, self.query)
        query = query if len(query) <= 200 else query[:200] + " ..."
        return f"Table({where}, query={query!r})"


def is_relation(data: Any) -> bool:
    return ("duckdb", "DuckDBPyRelation") in classes_of(data)


def subquery(query: str) -> str:
    """The line break ends any comment on the query's last line."""
    return f"({literals.verbatim(query)}\n) AS source"


def _without_semicolon(query: str) -> str:
    tokens = (
        [token for token in _TOKEN.finditer(query) if not token["comment"]] if isinstance(query, str) else []
    )
    while tokens and tokens[-1][0] == ";":
        query = query[: tokens.pop().start()]
    if not tokens:
        raise Id3SqlError("query must be the text of a SELECT.")
    return query.strip()
