"""The table that in-place statements read: a database's own, or a local one in a private DuckDB."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from id3sql.backends.private_duckdb import PrivateDuckDb
from id3sql.core.data.columns import Column, to_cells
from id3sql.core.errors import source_changed
from id3sql.core.sql import literals
from id3sql.core.sql.functions import DUCKDB_FUNCTIONS, Functions, functions_of
from id3sql.core.sql.query_log import QueryLog
from id3sql.io.database import urls
from id3sql.io.database.source import SqlSource
from id3sql.io.sources import Source
from id3sql.queries import profile
from id3sql.queries.table import TableSpec

LOCAL_NAME = "t"  # As in `to_sql`.


@dataclass(frozen=True)
class SqlTable:
    functions: Functions
    sql: str  # What follows FROM.
    reference: Callable[[str], str]  # From a column's name to its SQL.
    execute: Callable[[str], pa.Table]
    is_snapshot: bool  # Whether every statement is sure to see the same rows.
    may_be_collated: bool  # Whether text may compare as equal though its bytes differ.

    def run(self, sql: str, log: QueryLog, purpose: str, lists_values_of: Iterable[str] = ()) -> pa.Table:
        with log.running(urls.masked(sql, self.sql), purpose, lists_values_of):
            return self.execute(sql)

    def aggregate(
        self, spec: TableSpec, items: Mapping[str, str], log: QueryLog, purpose: str
    ) -> dict[str, Any]:
        found = self.run(profile.aggregates(spec, items), log, purpose)
        return {name: column[0].as_py() for name, column in zip(items, found.columns, strict=True)}

    @contextmanager
    def unchanged(self, spec: TableSpec, log: QueryLog) -> Iterator[None]:
        """Statements that saw different rows would add up to the tree of no table."""
        columns = spec.columns.values()
        values = [spec.exact_text(each) if each.may_be_collated else each.reference for each in columns]
        items = profile.checksum(self.functions, values)

        def checksum() -> Any:
            return None if self.is_snapshot else self.aggregate(spec, items, log, "take a checksum")

        before = checksum()
        yield
        if checksum() != before:
            raise source_changed()


def database_table(source: SqlSource) -> SqlTable:
    functions = functions_of(source.dialect.name)
    return SqlTable(functions, source.table_sql, source.column_sql, source.run, source.is_snapshot, True)


@contextmanager
def loaded_table(
    source: Source, batches: Iterable[Any], columns: Sequence[Column], memory_limit: int
) -> Iterator[SqlTable]:
    """Arrow batches, copied into DuckDB under the user's column names."""
    by_name, dialect = {column.name: column for column in columns}, DUCKDB_FUNCTIONS.dialect
    names = dict(zip(by_name, literals.distinct_names(dialect, list(by_name)), strict=True))
    schema = pa.schema((names[name], _loadable(source.plain_type(name))) for name in by_name)

    def loaded(batch: Any) -> pa.RecordBatch:
        arrays = [
            _cast(batch.column(name), column, schema.field(names[name]).type)
            for name, column in by_name.items()
        ]
        return pa.RecordBatch.from_arrays(arrays, schema=schema)

    with PrivateDuckDb(memory_limit) as database:
        database.load(LOCAL_NAME, map(loaded, batches), schema)
        references = {name: literals.column_name(dialect, each) for name, each in names.items()}
        yield SqlTable(DUCKDB_FUNCTIONS, LOCAL_NAME, references.__getitem__, database.run, True, False)


def _loadable(arrow: pa.DataType) -> pa.DataType:
    if pa.types.is_timestamp(arrow):
        return pa.timestamp("us", arrow.tz and "UTC")
    if pa.types.is_decimal(arrow) and not pa.types.is_decimal128(arrow):
        return pa.float64()
    return {pa.float16(): pa.float32(), pa.date64(): pa.date32(), pa.uint64(): pa.int64()}.get(arrow, arrow)


def _cast(array: pa.Array | pa.ChunkedArray, column: Column, wanted: pa.DataType) -> pa.Array:
    if array.type == pa.uint64():
        to_cells(array, column)  # It refuses, by name, values that do not fit.
    if pa.types.is_dictionary(array.type):
        array = array.cast(array.type.value_type)
    if pa.types.is_decimal(array.type) != pa.types.is_decimal(
        wanted
    ):  # Direct casts are not correctly rounded.
        array = array.cast(pa.string())
    array = array.cast(wanted, safe=False)
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
