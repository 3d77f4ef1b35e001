"""A driver's results as Arrow."""

from __future__ import annotations

import decimal
import zoneinfo
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

_DAYS = (-719_162, 2_932_896)  # Python's first and last dates, from 1970.
_MICROSECONDS = ((_DAYS[0] + 1) * 86_400_000_000, _DAYS[1] * 86_400_000_000)  # With room for a zone's offset.


def from_rows(names: Sequence[str], rows: Sequence[Sequence[Any]]) -> pa.Table:
    """A column takes its type from its cells."""
    columns = list(zip(*rows, strict=True)) or [()] * len(names)
    return pa.table([_array(cells) for cells in columns], names=list(names))


def _array(cells: Sequence[Any]) -> pa.Array:
    kinds = set(map(type, cells)) - {type(None)}
    if kinds == {int, float} or decimal.Decimal in kinds:
        # PostgreSQL sums integers as numeric, and those have to stay exact.
        present = (cell for cell in cells if cell is not None)
        is_whole = float not in kinds and all(_is_int64(decimal.Decimal(cell)) for cell in present)
        cells = [None if cell is None else int(cell) if is_whole else float(cell) for cell in cells]
    return pa.array(cells)


def _is_int64(number: decimal.Decimal) -> bool:
    return number.as_tuple().exponent == 0 and -(2**63) <= number < 2**63


def with_schema(table: pa.Table | pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """Times may come as ISO text, or as days or microseconds since 1970."""
    arrays = []
    for column, field in zip(table.columns, schema, strict=True):
        array = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
        if array.null_count == len(array):
            array = pa.nulls(len(array), field.type)
        elif pa.types.is_date(field.type) and pa.types.is_integer(array.type):
            array = array.cast(pa.int32())
        arrays.append(array if array.type == field.type else array.cast(field.type))
    return pa.RecordBatch.from_arrays(arrays, schema=schema)


def arrow_zone(name: str, offset: str) -> str:
    """A session's zone may have a name that only its server knows. Its present offset then stands in."""
    try:
        return zoneinfo.ZoneInfo(name).key
    except (KeyError, ValueError):
        return offset


def with_finite_times(table: Any) -> Any:
    """A table or batch in which infinite dates, which Python has not, are its first and last."""
    return type(table).from_arrays(list(map(_finite, table.columns)), schema=table.schema)


def _finite(column: Any) -> Any:
    import pyarrow.compute as pc

    if column.type == pa.date32():
        bounds = pa.array(_DAYS, pa.int32())
    elif pa.types.is_timestamp(column.type) and column.type.unit == "us":
        bounds = pa.array(_MICROSECONDS, pa.int64())
    else:
        return column
    numbers = pc.max_element_wise(column.cast(bounds.type), bounds[0], skip_nulls=False)
    return pc.min_element_wise(numbers, bounds[1], skip_nulls=False).cast(column.type)
