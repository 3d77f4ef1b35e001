"""A table in PostgreSQL, through psycopg or psycopg2."""

from __future__ import annotations

import importlib
import queue
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from types import SimpleNamespace
from typing import Any

import pyarrow as pa

from id3sql.core.data.columns import unsupported
from id3sql.core.sql.dialects import POSTGRES
from id3sql.core.sql.functions import POSTGRES_FUNCTIONS
from id3sql.io.database.cancelling import WAKE_SECONDS, cancellable, in_background
from id3sql.io.database.connection_source import Batches, ColumnType, ConnectionSource
from id3sql.io.database.drivers import classes_of
from id3sql.io.database.results import arrow_zone, from_rows

_IDLE = 0  # libpq's PQTRANS_IDLE.
_MAX_BYTES = 2**25  # Of CSV in a batch.
# For this transaction only. JIT takes longer to compile a large CASE than the CASE takes to run, and with
# fewer float digits a double would not read back as itself.
_SETTINGS = (
    "SELECT current_setting('transaction_isolation'), set_config('transaction_read_only', 'on', true),"
    " set_config('jit', 'off', true), set_config('extra_float_digits', '3', true)"
)
# Times are fetched as numbers, which no DateStyle changes.
_DAYS, _MICROSECONDS = (POSTGRES_FUNCTIONS.to_integer[kind] for kind in ("date", "timestamp"))
_AS_TEXT = ColumnType(pa.string(), "CAST({0} AS text)")
_TYPES = {
    "boolean": ColumnType(pa.bool_()),
    "smallint": ColumnType(pa.int16()),
    "integer": ColumnType(pa.int32()),
    "bigint": ColumnType(pa.int64()),
    "real": ColumnType(pa.float32()),
    "double precision": ColumnType(pa.float64()),
    "numeric": ColumnType(pa.float64(), "CAST({0} AS double precision)"),
    "text": ColumnType(pa.string()),
    "character varying": ColumnType(pa.string()),
    "uuid": _AS_TEXT,
    "date": ColumnType(pa.date32(), fetched=_DAYS),
    "timestamp without time zone": ColumnType(pa.timestamp("us"), fetched=_MICROSECONDS),
}


class PostgresSource(ConnectionSource):
    dialect = POSTGRES

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """One of our own if the connection is idle, and else a savepoint in the user's."""
        with self._reporting():
            is_idle = self.connection.info.transaction_status == _IDLE
            if not is_idle:
                self._command("SAVEPOINT id3sql")
        try:
            with self._reporting():
                if is_idle:  # Without autocommit, the driver sends its own BEGIN.
                    start = "BEGIN" if self.connection.autocommit else "SET TRANSACTION"
                    self._command(f"{start} ISOLATION LEVEL REPEATABLE READ READ ONLY")
                self.is_snapshot = self._fetch(_SETTINGS)[1][0][0] in ("repeatable read", "serializable")
                self._command("SAVEPOINT id3sql_statement")
            yield
        finally:
            with suppress(self._driver.Error):  # A lost connection has nothing left to roll back.
                if not is_idle:
                    self._command("ROLLBACK TO SAVEPOINT id3sql; RELEASE SAVEPOINT id3sql")
                elif self.connection.autocommit:
                    self._command("ROLLBACK")
                else:
                    self.connection.rollback()

    def _describe(self) -> list[tuple[str, ColumnType]]:
        with self._statement():
            columns, _ = self._fetch(self._select("*", " LIMIT 0"))
            oids = ", ".join(str(column.type_code) for column in columns) or "NULL"
            _, types = self._fetch(
                "SELECT oid::bigint, format_type(oid, NULL), typcategory IN ('E', 'S')"
                f" FROM pg_catalog.pg_type WHERE oid IN ({oids})"
            )
            _, [zone] = self._fetch("SELECT current_setting('TimeZone'), to_char(now(), 'TZH:TZM')")
        by_oid = {oid: described for oid, *described in types}
        return [(each.name, _column_type(each, zone, *by_oid[each.type_code])) for each in columns]

    def _run(self, sql: str) -> pa.Table:
        with self._statement():
            columns, rows = self._fetch(sql)
        return from_rows([column.name for column in columns], rows)

    def _stream(self, sql: str, schema: pa.Schema, n_rows: int) -> Batches:
        """COPY is several times faster than a cursor. One thread receives a batch while this one parses."""
        chunks: queue.Queue[bytearray | None] = queue.Queue(1)
        chunk, n_received, is_wanted = bytearray(), 0, True

        def write(row: bytes) -> None:
            nonlocal chunk, n_received
            chunk += row
            n_received += 1
            if n_received == n_rows or len(chunk) > _MAX_BYTES:
                if is_wanted:
                    chunks.put(chunk)
                chunk, n_received = bytearray(), 0

        def receive() -> None:
            try:
                self._copy(f"COPY ({sql}) TO STDOUT (FORMAT csv, ENCODING 'UTF8')", write)
                if chunk:
                    chunks.put(chunk)
            finally:
                chunks.put(None)

        def cancel() -> None:
            nonlocal is_wanted
            is_wanted = False
            self.connection.cancel()
            with suppress(queue.Empty):
                chunks.get_nowait()

        def next_chunk() -> bytearray | None:
            while True:
                with suppress(queue.Empty):
                    return chunks.get(timeout=WAKE_SECONDS)

        with self._statement(), in_background(receive, cancel) as receiving:
            while (received := next_chunk()) is not None:
                yield _parsed(received, schema)
            receiving.result()

    def _driver_errors(self) -> tuple[type[Exception], ...]:
        return (self._driver.Error,)

    @property
    def _driver(self) -> Any:
        is_psycopg2 = ("psycopg2", "connection") in classes_of(self.connection)
        return importlib.import_module("psycopg2" if is_psycopg2 else "psycopg")

    def _cursor(self) -> closing[Any]:
        """One that gives tuples, whatever the connection's factories."""
        if self._driver.__name__ == "psycopg2":
            return closing(self.connection.cursor(cursor_factory=self._driver.extensions.cursor))
        return closing(self._driver.Cursor(self.connection, row_factory=self._driver.rows.tuple_row))

    def _command(self, sql: str) -> None:
        with self._cursor() as cursor:
            cursor.execute(sql)

    def _fetch(self, sql: str) -> tuple[list[Any], list[Any]]:
        """The columns' descriptions, and the rows."""
        with self._cursor() as cursor:
            cancellable(lambda: cursor.execute(sql), self.connection.cancel)
            return list(cursor.description), cursor.fetchall()

    def _copy(self, sql: str, write: Callable[[bytes], None]) -> None:
        """Both drivers hand over one row at a time."""
        with self._cursor() as cursor:
            if self._driver.__name__ == "psycopg2":
                cursor.copy_expert(sql, SimpleNamespace(write=write))
                return
            with cursor.copy(sql) as copy:
                for row in copy:
                    write(row)

    @contextmanager
    def _statement(self) -> Iterator[None]:
        """A statement that fails or is cancelled would leave the transaction refusing all others."""
        try:
            yield
        except BaseException:
            if not self.connection.closed:
                self._command("ROLLBACK TO SAVEPOINT id3sql_statement")
            raise


def _column_type(column: Any, zone: tuple[str, str], declared: str, is_textual: bool) -> ColumnType:
    if declared == "numeric" and column.precision and 0 <= column.scale <= column.precision <= 38:
        # With a declared precision it cannot be infinite. NaN counts as missing.
        return ColumnType(pa.decimal128(column.precision, column.scale), fetched="NULLIF({0}, 'NaN')")
    if declared == "timestamp with time zone":
        return ColumnType(pa.timestamp("us", arrow_zone(*zone)), fetched=_MICROSECONDS)
    refusal = None if is_textual else unsupported(column.name, declared)
    return _TYPES.get(declared) or _AS_TEXT._replace(refusal=refusal)


def _parsed(rows: bytearray, schema: pa.Schema) -> pa.Table:
    """COPY writes NULL as nothing, and the empty string in quotes."""
    from pyarrow import csv

    types = {
        f"c{index}": pa.int64() if pa.types.is_temporal(field.type) else field.type
        for index, field in enumerate(schema)
    }
    # Without a header, Arrow would drop a byte order mark that the first cell starts with.
    text = ",".join(types).encode() + b"\n" + rows
    return csv.read_csv(
        pa.BufferReader(text),
        csv.ReadOptions(block_size=len(text) + 1, use_threads=False),
        csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False),
        csv.ConvertOptions(
            column_types=types,
            null_values=[""],
            true_values=["t"],
            false_values=["f"],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        ),
    )
