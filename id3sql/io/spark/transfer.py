"""Moving rows between Arrow and Spark. Spark takes and gives Arrow tables only from version 4."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa

from id3sql.core.errors import not_utf8

_NAMES_OF_ARROW = {"int16": "smallint", "int32": "int", "int64": "bigint", "bool": "boolean"}


def upload(session: Any, table: pa.Table) -> Any:
    import pyspark
    from pyspark.sql.pandas.types import from_arrow_schema

    table = table.cast(spark_compatible(table.schema), safe=False)
    schema = from_arrow_schema(table.schema, prefer_timestamp_ntz=True)
    if int(pyspark.__version__.split(".")[0]) >= 4:
        return session.createDataFrame(table, schema)
    # As rows, since pandas would turn whole numbers with gaps into floats.
    rows = list(zip(*(column.to_pylist() for column in table.columns), strict=True))
    return session.createDataFrame(rows, schema)


def download(frame: Any) -> pa.Table:
    """All rows at once. It needs no Python workers."""
    from pyspark.sql.pandas.types import to_arrow_schema

    if hasattr(type(frame), "toArrow"):
        return frame.toArrow()
    return rows_to_arrow(_collect(frame), to_arrow_schema(frame.schema))


def _collect(frame: Any) -> list[Any]:
    """Bytes that are not UTF-8 raise on Connect, and elsewhere become U+FFFD, which real text can hold."""
    try:
        rows = frame.collect()
    except UnicodeDecodeError:
        raise not_utf8() from None
    texts = [index for index, (_, kind) in enumerate(frame.dtypes) if kind == "string"]
    suspects = [f"c{index}" for index in texts if any("\ufffd" in (row[index] or "") for row in rows)]
    if suspects:
        numbered = frame.toDF(*(f"c{index}" for index in range(len(frame.columns))))
        if numbered.where(
            " OR ".join(f"{each} <> decode(BINARY({each}), 'UTF-8')" for each in suspects)
        ).take(1):
            raise not_utf8()
    return rows


def download_batches(frame: Any) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    """The rows in order, a partition at a time. Spark streams only rows, so workers put a batch in each."""

    def serialize(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            sink = pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, batch.schema) as writer:
                writer.write_batch(batch)
            yield pa.RecordBatch.from_pydict({"batch": [sink.getvalue().to_pybytes()]})

    names = frame.columns
    # Spark cannot pass a column with a dot in its name to Python.
    numbered = frame.toDF(*(f"c{position}" for position in range(len(names))))
    rows = numbered.mapInArrow(serialize, "batch binary").toLocalIterator()
    received = (pa.ipc.open_stream(bytes(row.batch)).read_next_batch() for row in rows)
    batches = (pa.RecordBatch.from_arrays(batch.columns, names=names) for batch in received)
    first = next(batches, None)
    if first is None:
        return pa.schema((name, pa.string()) for name in names), iter(())
    return first.schema, itertools.chain([first], batches)


def rows_to_arrow(rows: Sequence[Any], schema: pa.Schema) -> pa.Table:
    def array(cells: Sequence[Any], arrow: pa.DataType) -> pa.Array:
        if pa.types.is_timestamp(arrow) and arrow.tz:  # `collect` gives naive times in this process's zone.
            cells = [cell and cell.astimezone() for cell in cells]
        return pa.array(cells, arrow)

    columns = list(zip(*rows, strict=True)) or [()] * len(schema)
    return pa.table(list(map(array, columns, schema.types)), schema=schema)


def schema_text(schema: pa.Schema) -> str:
    """As Spark's DDL, for plain names and types."""

    def name_of(arrow: pa.DataType) -> str:
        if pa.types.is_list(arrow):
            return f"array<{name_of(_compatible(arrow.value_type))}>"
        return _NAMES_OF_ARROW.get(str(arrow), str(arrow))

    return ", ".join(f"{field.name} {name_of(field.type)}" for field in spark_compatible(schema))


def spark_compatible(schema: pa.Schema) -> pa.Schema:
    """With the nearest types that Spark has."""
    return pa.schema((field.name, _compatible(field.type)) for field in schema)


def _compatible(arrow: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(arrow):
        return _compatible(arrow.value_type)
    if pa.types.is_timestamp(arrow):
        return pa.timestamp("us", arrow.tz and "UTC")
    if pa.types.is_unsigned_integer(arrow):
        return pa.decimal128(20) if arrow == pa.uint64() else pa.int64()
    if pa.types.is_null(arrow) or pa.types.is_time(arrow):
        return pa.string()
    return {pa.float16(): pa.float32(), pa.date64(): pa.date32()}.get(arrow, arrow)
