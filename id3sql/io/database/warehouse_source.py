"""A table behind a DB-API connection that speaks Spark SQL, such as a Databricks SQL warehouse."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import closing
from typing import Any, TypeVar

import pyarrow as pa

from id3sql.core.data.columns import unsupported
from id3sql.core.sql import literals
from id3sql.core.sql.dialects import SPARK
from id3sql.io.database.cancelling import cancellable
from id3sql.io.database.connection_source import Batches, ColumnType, ConnectionSource
from id3sql.io.database.results import arrow_zone, from_rows

T = TypeVar("T")

_AS_TEXT = "CAST({0} AS STRING)"
# Drivers differ in how they give times and decimals, so those are fetched as numbers or text.
_TYPES = {
    "boolean": ColumnType(pa.bool_()),
    "tinyint": ColumnType(pa.int8()),
    "smallint": ColumnType(pa.int16()),
    "int": ColumnType(pa.int32()),
    "bigint": ColumnType(pa.int64()),
    "float": ColumnType(pa.float32()),
    "double": ColumnType(pa.float64()),
    **dict.fromkeys(("string", "varchar"), ColumnType(pa.string())),
    "char": ColumnType(pa.string(), _AS_TEXT),
    "void": ColumnType(pa.null(), fetched=_AS_TEXT),
    "date": ColumnType(pa.date32(), fetched="unix_date({0})"),
    "timestamp_ntz": ColumnType(pa.timestamp("us"), fetched=_AS_TEXT),
}


class WarehouseSource(ConnectionSource):
    dialect = SPARK

    def _describe(self) -> list[tuple[str, ColumnType]]:
        """By typeof(), since each driver has its own type codes."""
        empty = self._select("*", " LIMIT 0")
        names = self._run(empty).column_names
        items = ["current_timezone()", "date_format(current_timestamp(), 'xxx')"]
        items += [f"typeof(first({literals.column_name(SPARK, name)}))" for name in names]
        listed = literals.finished(", ".join(f"{item} AS c{index}" for index, item in enumerate(items)))
        described = self._run(f"SELECT {listed} FROM ({empty}) AS no_rows")
        zone, offset, *types = (column[0].as_py() for column in described.columns)
        zone = arrow_zone(zone, offset)
        return [(name, _column_type(name, each, zone)) for name, each in zip(names, types, strict=True)]

    def _run(self, sql: str) -> pa.Table:
        with closing(self.connection.cursor()) as cursor:
            _call(cursor, lambda: cursor.execute(sql))
            return _call(cursor, lambda: _fetch(cursor, "fetchall"))

    def _stream(self, sql: str, schema: pa.Schema, n_rows: int) -> Batches:
        with closing(self.connection.cursor()) as cursor:
            _call(cursor, lambda: cursor.execute(sql))
            while (table := _call(cursor, lambda: _fetch(cursor, "fetchmany", n_rows))).num_rows:
                yield table

    def _driver_errors(self) -> tuple[type[Exception], ...]:
        return (Exception,)  # DB-API drivers share no base class.


def _call(cursor: Any, work: Callable[[], T]) -> T:
    """DB-API has no `cancel`, though most drivers add it. Without it, Ctrl-C waits for the statement."""
    return cancellable(work, getattr(cursor, "cancel", lambda: None))


def _fetch(cursor: Any, method: str, *size: int) -> pa.Table:
    if hasattr(cursor, f"{method}_arrow"):
        return getattr(cursor, f"{method}_arrow")(*size)
    return from_rows([each[0] for each in cursor.description], getattr(cursor, method)(*size))


def _column_type(name: str, declared: str, zone: str) -> ColumnType:
    kind, *arguments = re.findall(r"\w+", declared)
    if kind == "decimal":
        return ColumnType(pa.decimal128(*map(int, arguments)), fetched=_AS_TEXT)
    if kind == "string" and "collate" in arguments:  # Columns of two collations could not be melted together.
        return ColumnType(pa.string(), SPARK.exact_column)
    if kind == "timestamp":
        return ColumnType(pa.timestamp("us", zone), fetched="unix_micros({0})")
    return _TYPES.get(kind) or ColumnType(pa.string(), _AS_TEXT, refusal=unsupported(name, declared))
