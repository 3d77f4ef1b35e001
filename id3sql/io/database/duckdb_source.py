"""A table or a relation in DuckDB."""

from __future__ import annotations

import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import pyarrow as pa

from id3sql.core.data.columns import column_type, unsupported
from id3sql.core.errors import Id3SqlError
from id3sql.core.sql.dialects import DUCKDB
from id3sql.io.database.cancelling import cancellable
from id3sql.io.database.connection_source import Batches, ColumnType, ConnectionSource
from id3sql.io.database.table import subquery

T = TypeVar("T")

_AS_TEXT = ColumnType(pa.string(), "CAST({0} AS VARCHAR)")
_AS_DOUBLE = ColumnType(pa.float64(), "CAST({0} AS DOUBLE)")
_AS_TIMESTAMP = ColumnType(pa.timestamp("us"), "CAST({0} AS TIMESTAMP)")
# The other types are what DuckDB makes of them in Arrow.
_TYPES = {
    "VARCHAR": ColumnType(pa.string()),
    **dict.fromkeys(("ENUM", "UUID", "JSON"), _AS_TEXT),
    **dict.fromkeys(("UHUGEINT", "BIGNUM"), _AS_DOUBLE),
    **dict.fromkeys(("TIMESTAMP_S", "TIMESTAMP_MS", "TIMESTAMP_NS"), _AS_TIMESTAMP),
}


class DuckDbSource(ConnectionSource):
    """On the connection itself: a cursor would not see its temporary tables or uncommitted rows."""

    dialect = DUCKDB

    def _describe(self) -> list[tuple[str, ColumnType]]:
        empty = self._relation(self._select("*", " LIMIT 0"))
        arrow_types = self._call(empty.to_arrow_table).schema.types
        described = zip(empty.columns, empty.types, arrow_types, strict=True)
        return [(name, _column_type(name, declared, arrow)) for name, declared, arrow in described]

    def _run(self, sql: str) -> pa.Table:
        return self._call(lambda: self._relation(sql).to_arrow_table())

    def _stream(self, sql: str, schema: pa.Schema, n_rows: int) -> Batches:
        with self._call(lambda: self._relation(sql).arrow(n_rows)) as reader:
            batches = iter(reader)
            while (batch := self._call(lambda: next(batches, None))) is not None:
                yield batch

    def _driver_errors(self) -> tuple[type[Exception], ...]:
        import duckdb

        return duckdb.Error, OSError, pa.ArrowInvalid  # Midway through a stream, Arrow passes the error on.

    def _relation(self, sql: str) -> Any:
        return self.connection.sql(sql)

    def _call(self, work: Callable[[], T]) -> T:
        return cancellable(work, self.connection.interrupt)


class RelationSource(DuckDbSource):
    """A relation does not give out its connection, so statements run through `relation.query`.

    A relation that was made from a name or from SQL is read by that SQL, so that the user can rerun the
    statements. Any other goes by the name of a view, as does one whose SQL names a Python variable.
    """

    def __init__(self, relation: Any) -> None:
        import duckdb

        table_sql = self._view = f"id3sql_relation_{uuid.uuid4().hex[:12]}"
        if relation.type in ("TABLE_RELATION", "VIEW_RELATION", "QUERY_RELATION"):
            with suppress(duckdb.Error):
                if relation.query(self._view, relation.sql_query()).columns == relation.columns:
                    table_sql = subquery(relation.sql_query())
        super().__init__(relation, table_sql)

    def select(self, sql: str) -> Any:
        with self._reporting():
            return self._relation(sql)

    def _relation(self, sql: str) -> Any:
        return self.connection.query(self._view, sql)

    def _call(self, work: Callable[[], T]) -> T:
        """With no connection to interrupt, on this thread: DuckDB looks out for Ctrl-C there, if late."""
        try:
            return work()
        except RuntimeError as error:
            if str(error) == "Query interrupted":
                raise KeyboardInterrupt from None
            raise


def _column_type(name: str, declared: Any, arrow: pa.DataType) -> ColumnType:
    if known := _TYPES.get("ENUM" if declared.id == "enum" else str(declared)):
        return known
    try:
        column_type(name, arrow)
    except Id3SqlError:
        return ColumnType(arrow, refusal=unsupported(name, str(declared)))
    return ColumnType(arrow)
