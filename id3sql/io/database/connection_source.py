"""What the sources on a database connection share. A subclass adds its types and its driver's calls."""

from __future__ import annotations

import functools
from abc import abstractmethod
from collections.abc import Generator, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from typing import Any, NamedTuple

import pyarrow as pa

from id3sql.core.data.columns import block_rows, require_columns
from id3sql.core.errors import Id3SqlError
from id3sql.core.sql import literals
from id3sql.io.database import urls
from id3sql.io.database.results import with_schema
from id3sql.io.database.source import SqlSource
from id3sql.io.database.table import Table

Batches = Generator[pa.Table | pa.RecordBatch, None, None]


class ColumnType(NamedTuple):
    """In the templates, {0} is the column's name."""

    arrow: pa.DataType
    sql: str = "{0}"  # The column in a SQL type that matches `arrow`.
    fetched: str | None = None  # What `read` selects, if that is not `sql`.
    refusal: Id3SqlError | None = None  # Why a tree cannot use it. `read_all` still fetches it.


class ConnectionSource(SqlSource):
    def __init__(self, connection: Any, table_sql: str, origin: Any = None) -> None:
        """`origin` is the file or URL that the connection was opened on, for results that outlive it."""
        self.connection, self.table_sql = connection, table_sql
        self._origin = connection if origin is None else origin
        self._reading: Batches | None = None

    @abstractmethod
    def _describe(self) -> list[tuple[str, ColumnType]]:
        """The table's columns, in order."""

    @abstractmethod
    def _run(self, sql: str) -> pa.Table: ...

    @abstractmethod
    def _stream(self, sql: str, schema: pa.Schema, n_rows: int) -> Batches:
        """A query's rows, about `n_rows` at a time, in types that `with_schema` can cast to `schema`."""

    @abstractmethod
    def _driver_errors(self) -> tuple[type[Exception], ...]: ...

    def transaction(self) -> AbstractContextManager[object]:
        """Held while the source is open. It leaves the user's own transaction as it was."""
        return nullcontext()

    @functools.cached_property
    def names(self) -> list[str]:  # type: ignore[override]
        return [name for name, _ in self._columns]

    def arrow_type(self, name: str) -> pa.DataType:
        return self._usable(name).arrow

    def column_sql(self, name: str) -> str:
        return self._usable(name).sql.format(literals.column_name(self.dialect, name))

    def run(self, sql: str) -> pa.Table:
        self.end_read()
        with self._reporting():
            return self._run(sql)

    def read(self, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        if not names:
            return self._empty_batches()
        return self._read([(name, self._usable(name)) for name in names])

    def read_all(self) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
        """Stream every column, even those that a tree cannot use."""
        return _schema(self._columns), self._read(self._columns)

    def end_read(self) -> None:
        """A connection runs one statement at a time, so an unfinished read has to make way."""
        reading, self._reading = self._reading, None
        if reading is not None:
            reading.close()

    def select(self, sql: str) -> Any:
        return Table(self._origin, query=sql, dialect=self.dialect.name)

    @functools.cached_property
    def _columns(self) -> list[tuple[str, ColumnType]]:
        with self._reporting():
            return self._describe()

    @functools.cached_property
    def _types(self) -> dict[str, ColumnType]:
        return dict(self._columns)

    def _usable(self, name: str) -> ColumnType:
        if name not in self._types:
            require_columns([name], self.names, "a column to read")
        if refusal := self._types[name].refusal:
            raise refusal
        return self._types[name]

    def _select(self, items: str, ending: str = "") -> str:
        return literals.finished(f"SELECT {items} FROM {self.table_sql}{ending}")

    def _read(self, columns: Sequence[tuple[str, ColumnType]]) -> Iterator[pa.RecordBatch]:
        items = ", ".join(
            f"{(kind.fetched or kind.sql).format(literals.column_name(self.dialect, name))} AS c{index}"
            for index, (name, kind) in enumerate(columns)
        )
        schema = _schema(columns)
        self.end_read()
        self._reading = batches = self._stream(self._select(items), schema, block_rows(len(columns)))
        with self._reporting(), closing(batches):
            for batch in batches:
                yield with_schema(batch, schema)
        if self._reading is not batches:
            raise RuntimeError("Another statement ended this read before its last row.")

    def _empty_batches(self) -> Iterator[pa.RecordBatch]:
        n_rows, size = self.run(self._select("count(*)"))[0][0].as_py(), block_rows(0)
        for start in range(0, n_rows, size):
            yield pa.record_batch([pa.nulls(min(size, n_rows - start))], names=[""]).select([])

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except (Id3SqlError, MemoryError):
            raise
        except self._driver_errors() as error:
            message = str(error).strip()
            if urls.without_passwords(self.table_sql) != self.table_sql:
                # The lines after the first quote a piece of the statement, which may start anywhere.
                message = urls.without_passwords(message.partition("\n")[0])
            if "too many columns" in message or "target lists can have" in message:
                message += ". It has columns for each class and feature; strategy='kernel' needs none."
            # Not chained: psycopg's errors hold their connection, and with it the password.
            raise Id3SqlError(f"The database refused a statement: {message}") from None


def _schema(columns: Sequence[tuple[str, ColumnType]]) -> pa.Schema:
    return pa.schema([(name, kind.arrow) for name, kind in columns])
