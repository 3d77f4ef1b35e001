"""A Spark DataFrame as a source. Its column names never enter SQL text, where `${x}` would be replaced."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import to_arrow_type

from id3sql.core.data.columns import NUMBER_TYPES, STORAGE, Column, restore, unsupported
from id3sql.core.data.conversion import require_type
from id3sql.core.errors import Id3SqlError
from id3sql.core.sql.functions import SPARK_FUNCTIONS
from id3sql.io.sources import Source
from id3sql.io.spark import conversion
from id3sql.io.spark.cancelling import cancellable
from id3sql.io.spark.plan import PlanSummary, summarise_plan
from id3sql.io.spark.transfer import rows_to_arrow, upload

_TYPES = {
    **dict.fromkeys(("StringType", "CharType", "VarcharType", "NullType"), "text"),
    **dict.fromkeys(("ByteType", "ShortType", "IntegerType", "LongType"), "integer"),
    **dict.fromkeys(("FloatType", "DoubleType"), "float"),
    "BooleanType": "boolean",
    "DecimalType": "decimal",
    "DateType": "date",
    "TimestampType": "timestamptz",
    "TimestampNTZType": "timestamp",
}
_TIME_TYPES = {"date": pa.date32(), "timestamp": pa.timestamp("us"), "timestamptz": pa.timestamp("us", "UTC")}
_BY_BYTES = "UTF8_BINARY"
_STORED_AS = {pa.string(): "STRING", pa.bool_(): "BOOLEAN", pa.int64(): "BIGINT", pa.float64(): "DOUBLE"}


class SparkSource(Source):
    def __init__(self, frame: Any, table_sql: str = "") -> None:
        """`table_sql` is the name or the query that the frame came from, if that is known."""
        if not hasattr(type(frame), "sparkSession"):
            raise Id3SqlError(
                f"data must be a Spark SQL DataFrame, not {type(frame).__module__}'s. Try .to_spark()."
            )
        self.frame, self.session, self.table_sql = frame, frame.sparkSession, table_sql
        fields = frame.schema.fields
        self.names = [field.name for field in fields]
        self._types = {field.name: field.dataType for field in fields}
        self._indices = {name: index for index, name in enumerate(self.names)}

    def type_of(self, name: str) -> str:
        kind = _TYPES.get(type(self._types[name]).__name__)
        if kind is None:
            raise unsupported(name, self._types[name].simpleString())
        return kind

    def arrow_type(self, name: str) -> pa.DataType:
        kind = self.type_of(name)
        if kind == "timestamptz":  # Newer PySpark converts this type only when given a time zone.
            return pa.timestamp("us", "UTC")
        return pa.string() if kind == "text" else to_arrow_type(self._types[name])

    def zone_of(self, name: str) -> str:
        """The time zone of a timestamptz column: the one in which `toPandas` gives its local times."""
        return self.session.conf.get("spark.sql.session.timeZone")

    def read_as(self, column: Column) -> Column:
        """The column with the type to read it as: the model's, except that a number keeps its own kind."""
        if self._is_untyped(column.name):
            return column
        found = self.type_of(column.name)
        require_type(column, found)
        if column.type in NUMBER_TYPES:
            return column._replace(type="float" if found == "text" else found)
        return column

    def as_fitted(self, column: Column, name: str) -> str:
        """An expression that casts exactly to `read_as`'s type. A cell that would not fails the query."""
        if self._is_untyped(column.name):
            return name
        cell = self.without_collation(column.name, name)
        return conversion.as_fitted(cell, self.type_of(column.name), column)

    def without_collation(self, name: str, cell: str) -> str:
        """For the column `name`, which SQL calls `cell`. On Databricks, a cast would keep the collation."""
        is_collated = getattr(self._types[name], "collation", _BY_BYTES) != _BY_BYTES
        return f"({cell} COLLATE {_BY_BYTES})" if is_collated else cell

    def _is_untyped(self, name: str) -> bool:
        return type(self._types[name]).__name__ == "NullType"

    def numbered(self) -> Any:
        """The frame with its columns named c0, c1 and so on."""
        return self.frame.toDF(*(f"c{index}" for index in range(len(self.names))))

    def stored(self, column: Column, name: str | None = None) -> str:
        """An expression for a column's stored form, over `numbered` unless it goes by another name."""
        kind = self.read_as(column).type
        cell = self.as_fitted(column, name or f"c{self._indices[column.name]}")
        return (
            f"CAST({SPARK_FUNCTIONS.to_integer.get(kind, '{0}').format(cell)} AS {_STORED_AS[STORAGE[kind]]})"
        )

    def plain(self, column: Column) -> str:
        """An expression over `numbered` for a column in its own type, but without any collation."""
        cell = self.as_fitted(column, f"c{self._indices[column.name]}")
        return f"CAST({cell} AS STRING)" if column.type == "text" else cell

    def stored_frame(self, columns: Sequence[Column]) -> Any:
        return self.numbered().selectExpr(
            *(f"{self.stored(each)} AS x{index}" for index, each in enumerate(columns))
        )

    @functools.cached_property
    def plan(self) -> PlanSummary:
        # Of a new frame, since a frame keeps its plan, and would miss a cache that the user adds later.
        return summarise_plan(self.numbered())

    def fetch_if_small(self, columns: Sequence[Column], max_cells: int) -> pa.Table | None:
        """These columns of all rows, from one look at the first of them; None if there are more."""
        self.require_batch()
        if self.plan.is_large:  # The look would repeat any join or sort in the source.
            return None
        limit, columns = (
            max_cells // max(len(columns) - 1, 1) + 1,
            list({each.name: each for each in columns}.values()),
        )
        # Bytes that are not UTF-8 raise on Connect, and elsewhere become U+FFFD. The workers can tell them.
        try:
            with cancellable(self.session):
                rows = self.stored_frame(columns).limit(limit).collect()
        except UnicodeDecodeError:
            return None
        kinds = [self.read_as(column).type for column in columns]
        texts = [index for index, kind in enumerate(kinds) if kind == "text"]
        if len(rows) == limit or any("\ufffd" in (row[index] or "") for row in rows for index in texts):
            return None
        stored = rows_to_arrow(
            rows, pa.schema((each.name, STORAGE[kind]) for each, kind in zip(columns, kinds, strict=True))
        )
        arrays = (
            restore(array, _TIME_TYPES.get(kind, array.type))
            for array, kind in zip(stored.columns, kinds, strict=True)
        )
        return pa.table([array.combine_chunks() for array in arrays], stored.column_names)

    def require_batch(self) -> None:
        if self.frame.isStreaming:
            raise Id3SqlError("A streaming DataFrame has no end to fit or evaluate on. Read it as a batch.")

    def with_aliases(self, names: Sequence[str], prefix: str) -> tuple[Any, list[str]]:
        """The frame, untouched but for a copy of these columns under plain names; and those names."""
        spellings = Counter(name.lower() for name in self.names)
        for name in names:
            if spellings[name.lower()] > 1:
                raise Id3SqlError(
                    f"Spark cannot tell column {name!r} from another that differs in case. Rename one."
                )
        aliases = [f"{prefix}{index}" for index in range(len(names))]
        copies = (
            F.col("`" + name.replace("`", "``") + "`").alias(alias)
            for name, alias in zip(names, aliases, strict=True)
        )
        return self.frame.select("*", *copies), aliases

    def like(self, result: pa.Table) -> Any:
        return upload(self.session, result)
