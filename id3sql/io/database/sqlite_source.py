"""A table in SQLite, whose columns have no types: those are inferred from the cells."""

from __future__ import annotations

import functools
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager

import pyarrow as pa

from id3sql.core.data.columns import unsupported
from id3sql.core.errors import Id3SqlError, source_changed
from id3sql.core.sql import literals
from id3sql.core.sql.dialects import SQLITE
from id3sql.io.database.connection_source import Batches, ColumnType, ConnectionSource
from id3sql.io.database.results import from_rows

_INTEGER, _REAL, _TEXT, _DATE, _TIMESTAMP, _ZONED, _BLOB = (2**bit for bit in range(7))
_NUMBERS = _INTEGER | _REAL
# The kinds of a column's cells, as bits. The modifier makes date() turn 02-30 into a day in March.
_KINDS = f"""sum(DISTINCT CASE typeof({{0}})
  WHEN 'integer' THEN {_INTEGER} WHEN 'real' THEN {_REAL} WHEN 'blob' THEN {_BLOB} WHEN 'text' THEN CASE
    WHEN {{0}} NOT GLOB '[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9]*'
      OR date(substr({{0}}, 1, 10), '+0 days') IS NOT substr({{0}}, 1, 10) THEN {_TEXT}
    WHEN length({{0}}) = 10 THEN {_DATE}
    WHEN substr({{0}}, 11) NOT GLOB '[ T][0-2][0-9]:*' OR substr({{0}}, 12, 2) > '23'
      OR datetime({{0}}) IS NULL THEN {_TEXT}
    WHEN substr({{0}}, 17) GLOB '*[Zz+-]*' THEN {_ZONED} ELSE {_TIMESTAMP} END END)"""
_ROWS_AT_ONCE = 10_000  # As Python objects, which take far more memory than a batch.


class SqliteSource(ConnectionSource):
    dialect = SQLITE
    is_snapshot = True

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """SQLite keeps its read transaction for as long as any SELECT is unfinished."""
        with self._reporting():
            changes, cursor = self.connection.total_changes, sqlite3.Cursor(self.connection)
        with closing(cursor):
            with self._reporting():
                cursor.execute(f"SELECT ({self._select('1', ' LIMIT 0')})")
            yield
        if self.connection.total_changes != changes:  # A connection always sees its own writes.
            raise source_changed()

    @functools.cached_property
    def names(self) -> list[str]:  # type: ignore[override]
        """Without the scan that the types take."""
        return self.run(self._select("*", " LIMIT 0")).column_names

    def _describe(self) -> list[tuple[str, ColumnType]]:
        items = ", ".join(_KINDS.format(literals.column_name(SQLITE, name)) for name in self.names)
        kinds = [column[0].as_py() or 0 for column in self._run(self._select(items)).columns]
        return [(name, _column_type(name, each)) for name, each in zip(self.names, kinds, strict=True)]

    def _run(self, sql: str) -> pa.Table:
        with closing(sqlite3.Cursor(self.connection)) as cursor, self._fetching():
            rows = cursor.execute(sql).fetchall()
            return from_rows([each[0] for each in cursor.description], rows)

    def _stream(self, sql: str, schema: pa.Schema, n_rows: int) -> Batches:
        with closing(sqlite3.Cursor(self.connection)) as cursor:
            with self._fetching():
                cursor.execute(sql)
            while True:
                parts = []
                with self._fetching():
                    for start in range(0, n_rows, _ROWS_AT_ONCE):
                        if rows := cursor.fetchmany(min(_ROWS_AT_ONCE, n_rows - start)):
                            parts.append(from_rows([f"c{index}" for index in range(len(schema))], rows))
                if not parts:
                    return
                yield pa.concat_tables(parts, promote_options="default")

    def _driver_errors(self) -> tuple[type[Exception], ...]:
        return (sqlite3.Error,)

    @contextmanager
    def _fetching(self) -> Iterator[None]:
        """The connection is bound to this thread, which sees Ctrl-C only when it runs Python code.

        So a progress handler runs some. sqlite3 swallows the KeyboardInterrupt, and aborts the statement.
        """
        text_factory, self.connection.text_factory = self.connection.text_factory, str
        self.connection.set_progress_handler(lambda: None, 100_000)
        try:
            yield
        except sqlite3.OperationalError as error:
            if str(error) == "interrupted":
                raise KeyboardInterrupt from None
            raise
        finally:
            self.connection.set_progress_handler(None, 0)
            self.connection.text_factory = text_factory


def _column_type(name: str, kinds: int) -> ColumnType:
    if kinds & _BLOB:
        return ColumnType(pa.binary(), "CAST({0} AS BLOB)", refusal=unsupported(name, "blobs"))
    if kinds & _NUMBERS and kinds & ~_NUMBERS:
        refusal = Id3SqlError(
            f"Column {name!r} holds both numbers and text, such as the '' that .import leaves in an empty "
            f"cell. Give it one type in a query, with NULLIF({literals.alias(SQLITE, name)}, '') or a CAST, "
            f"or leave it out with exclude=[{name!r}]."
        )
        return ColumnType(pa.string(), "CAST({0} AS TEXT)", refusal=refusal)
    if kinds == _NUMBERS:
        return ColumnType(pa.float64(), "CAST({0} AS REAL)")
    if kinds & _TEXT or not kinds & (_TIMESTAMP | _ZONED):
        arrow = {0: pa.null(), _INTEGER: pa.int64(), _REAL: pa.float64(), _DATE: pa.date32()}.get(kinds)
        # A plus changes no value, and hides the declared type by which sqlite3 picks a converter.
        has_converters = sqlite3.converters.keys() - {"DATE", "TIMESTAMP"}
        return ColumnType(arrow or pa.string(), "+{0}" if has_converters else "{0}", "+{0}")
    if kinds & _ZONED:
        return ColumnType(pa.timestamp("us", "UTC"), fetched=SQLITE.comparable["timestamptz"] + " || 'Z'")
    return ColumnType(pa.timestamp("us"), fetched=SQLITE.comparable["timestamp"])
