"""A Spark DataFrame as a source. Its column names never enter SQL text, where `${x}` would be replaced."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyspark
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import to_arrow_schema, to_arrow_type

from id3sql.core.data.columns import NUMBER_TYPES, Column, unsupported
from id3sql.core.data.conversion import require_type
from id3sql.core.data.file_options import NO_DEFAULTS
from id3sql.core.data.schema import Schema
from id3sql.core.errors import Id3SqlError
from id3sql.io.spark import conversion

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
_NAMES_OF_ARROW = {"int16": "smallint", "int32": "int", "int64": "bigint", "bool": "boolean"}
_NTZ = "CAST({0} AS TIMESTAMP_NTZ)"
_BY_BYTES = "UTF8_BINARY"
# Each type in its stored form. Plain TIMESTAMP would follow spark.sql.timestampType.
_STORED = {
    "text": "CAST({0} AS STRING)",
    "boolean": "CAST({0} AS BOOLEAN)",
    "integer": "CAST({0} AS BIGINT)",
    "float": "CAST({0} AS DOUBLE)",
    "decimal": "CAST({0} AS DOUBLE)",
    "date": "CAST(unix_date({0}) AS BIGINT)",
    "timestamptz": "unix_micros(CAST({0} AS TIMESTAMP_LTZ))",
    "timestamp": f"(unix_date(CAST({_NTZ} AS DATE)) * 86400L + hour({_NTZ}) * 3600"
    f" + minute({_NTZ}) * 60) * 1000000 + CAST(extract(SECOND FROM {_NTZ}) * 1000000 AS BIGINT)",
}


class SparkSource:
    file_defaults = NO_DEFAULTS

    def __init__(self, frame: Any) -> None:
        if not hasattr(type(frame), "sparkSession"):
            raise Id3SqlError(
                f"data must be a Spark SQL DataFrame, not {type(frame).__module__}'s. Try .to_spark()."
            )
        self.frame, self.session = frame, frame.sparkSession
        fields = frame.schema.fields
        self.names = [field.name for field in fields]
        self._types = {field.name: field.dataType for field in fields}
        self._indices = {name: index for index, name in enumerate(self.names)}

    def type_of(self, name: str) -> str:
        kind = _TYPES.get(type(self._types[name]).__name__)
        if kind is None:
            raise unsupported(name, self._types[name].simpleString())
        return kind

    def plain_type(self, name: str) -> pa.DataType:
        kind = self.type_of(name)
        if kind == "timestamptz":  # Newer PySpark converts this type only when given a time zone.
            return pa.timestamp("us", "UTC")
        return pa.string() if kind == "text" else to_arrow_type(self._types[name])

    def is_category(self, name: str) -> bool:
        """Spark has no type for categories, ordered or not."""
        return False

    def levels_of(self, name: str) -> None:
        return None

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
        if getattr(self._types[column.name], "collation", _BY_BYTES) != _BY_BYTES:
            name = f"({name} COLLATE {_BY_BYTES})"  # On Databricks, a cast would keep the collation.
        return conversion.as_fitted(name, self.type_of(column.name), column)

    def _is_untyped(self, name: str) -> bool:
        return type(self._types[name]).__name__ == "NullType"

    def numbered(self) -> Any:
        """The frame with its columns named c0, c1 and so on."""
        return self.frame.toDF(*(f"c{index}" for index in range(len(self.names))))

    def stored(self, column: Column, name: str | None = None) -> str:
        """An expression for a column's stored form, over `numbered` unless it goes by another name."""
        template = _STORED[self.read_as(column).type]
        return template.format(self.as_fitted(column, name or f"c{self._indices[column.name]}"))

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

    def melt_counts(self, schema: Schema) -> Any:
        """Built without a view, so that the result stays valid however late it is used."""

        def cell(column: Column) -> Any:
            name = self.as_fitted(column, f"c{self._indices[column.name]}")
            return F.expr(f"IF(isnan({name}), NULL, {name} + 0F)" if column.type == "float" else name)

        values = F.array(*(cell(column).cast("string") for column in schema.features))
        melted = self.numbered().select(
            cell(schema.label).alias("label"), F.posexplode(values).alias("place", "value")
        )
        counts = melted.where("label IS NOT NULL").groupBy("label", "place", "value").count()
        feature = F.get(F.array(*(F.lit(column.name) for column in schema.features)), F.col("place"))
        return counts.orderBy("place", "value", "label").select(
            "label", feature.alias("feature"), "value", "count"
        )


def schema_text(schema: pa.Schema) -> str:
    def name_of(arrow: pa.DataType) -> str:
        arrow = arrow.value_type if pa.types.is_dictionary(arrow) else arrow
        is_list = pa.types.is_list(arrow)
        return (
            f"array<{name_of(arrow.value_type)}>" if is_list else _NAMES_OF_ARROW.get(str(arrow), str(arrow))
        )

    return ", ".join(f"{field.name} {name_of(field.type)}" for field in schema)


def upload(session: Any, table: pa.Table) -> Any:
    if int(pyspark.__version__.split(".")[0]) >= 4:
        return session.createDataFrame(table)
    rows = list(zip(*(column.to_pylist() for column in table.columns), strict=True))
    return session.createDataFrame(rows, schema_text(table.schema))


def download(frame: Any) -> pa.Table:
    if hasattr(type(frame), "toArrow"):
        return frame.toArrow()
    return rows_to_arrow(frame.collect(), to_arrow_schema(frame.schema))


def rows_to_arrow(rows: list[Any], schema: pa.Schema) -> pa.Table:
    columns = list(zip(*rows, strict=True)) or [()] * len(schema)
    return pa.table(
        [pa.array(cells, field.type) for cells, field in zip(columns, schema, strict=True)], schema=schema
    )
