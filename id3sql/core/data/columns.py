"""Column types, and the one form that each takes inside id3sql.

Text and booleans keep their values. Integers, dates (days since 1970) and timestamps (microseconds)
are int64. Floats and decimals are float64.
"""

from __future__ import annotations

import datetime
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa

from id3sql.core.errors import Id3SqlError, suggestion

if TYPE_CHECKING:
    from id3sql.core.data.spellings import Spellings

NUMBER_TYPES = ("integer", "float", "decimal")
TIME_TYPES = ("date", "timestamp", "timestamptz")
STORAGE = {
    "text": pa.string(),
    "boolean": pa.bool_(),
    "float": pa.float64(),
    "decimal": pa.float64(),
    **dict.fromkeys(("integer", *TIME_TYPES), pa.int64()),
}
MISSING_INTEGER = np.iinfo(np.int64).min
_EPOCH = datetime.datetime(1970, 1, 1)


class Column(NamedTuple):
    """A column to read: as categories, or as numbers. The optional fields are what a model knows of it."""

    name: str
    type: str
    categorical: bool
    spellings: Spellings | None = None  # Of text.
    zone: str | None = None  # Of a timestamptz.
    edges: np.ndarray | None = None  # Of a number or a time that is not categorical.


class Categories(NamedTuple):
    """Index 0 is a missing cell and index i is `values[i - 1]`. Values may repeat, or go unused."""

    indices: np.ndarray
    values: pa.Array


# Numbers are float64 with NaN for a missing cell, or int64 with MISSING_INTEGER.
Cells = Categories | np.ndarray


def block_rows(n_columns: int) -> int:
    """Each column of a block has a fixed cost, so the blocks of a wide table hold more cells."""
    return min(250_000, max(8_000_000 // max(n_columns, 1), min(16_000, 32_000_000 // max(n_columns, 1))))


def column_type(name: str, arrow: pa.DataType) -> str:
    if pa.types.is_dictionary(arrow):
        return column_type(name, arrow.value_type)
    if str(arrow) in ("string", "large_string", "string_view", "null"):
        return "text"
    if pa.types.is_timestamp(arrow):
        return "timestamptz" if arrow.tz else "timestamp"
    for kind, is_kind in (
        ("boolean", pa.types.is_boolean),
        ("integer", pa.types.is_integer),
        ("float", pa.types.is_floating),
        ("decimal", pa.types.is_decimal),
        ("date", pa.types.is_date),
    ):
        if is_kind(arrow):
            return kind
    raise unsupported(name, str(arrow))


def unsupported(name: str, described: str) -> Id3SqlError:
    return Id3SqlError(
        f"Column {name!r} holds {described}, which a tree cannot split. "
        f"Convert it to text or a number, or leave it out with exclude=[{name!r}]."
    )


def require_columns(wanted: Sequence[str], present: Sequence[str], role: str) -> None:
    known = set(present)
    repeated = len(known) < len(present)
    for name in wanted:
        if name not in known:
            raise Id3SqlError(f"The table has no column {name!r} ({role}). {suggestion(name, present)}")
        if repeated and present.count(name) > 1:
            raise Id3SqlError(f"The table has {present.count(name)} columns named {name!r}. Rename them.")


def to_cells(array: pa.Array | pa.ChunkedArray, column: Column) -> Cells:
    """An Arrow column as dictionary-encoded categories, or as a NumPy array of numbers."""
    if isinstance(array, pa.ChunkedArray):
        if array.num_chunks > 1 and pa.types.is_dictionary(array.type):  # Joined, they need wider indices.
            array = array.cast(pa.dictionary(pa.int32(), array.type.value_type))
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    if array.null_count == len(array):  # An empty column has no type to speak of.
        array = pa.nulls(len(array), STORAGE[column.type])
    if not column.categorical:
        return _numbers(_stored(array, column))
    if not pa.types.is_dictionary(array.type) or array.dictionary.null_count or column.type != "text":
        array = _stored(array, column).dictionary_encode()
    width = np.uint8 if len(array.dictionary) < 2**8 else np.uint32
    indices: np.ndarray = to_numpy(array.indices).astype(width)
    indices += 1
    if array.null_count:
        indices *= to_numpy(array.is_valid().cast(pa.uint8()))
    return Categories(indices, _stored(array.dictionary, column))


def to_numpy(array: pa.Array, missing: float = 0) -> np.ndarray:
    """The values of a numeric array. Arrow's own conversions import pandas, which a small fit avoids."""
    kind = "f" if pa.types.is_floating(array.type) else "i" if pa.types.is_signed_integer(array.type) else "u"
    dtype = np.dtype(f"{kind}{array.type.bit_width // 8}")
    if len(array) == 0:
        return np.empty(0, dtype)
    values = np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * dtype.itemsize)
    if array.null_count:
        # `np.where`, without the branch that scattered nulls would mispredict.
        filler = np.array([missing], dtype).view(f"u{dtype.itemsize}")
        bits = values.view(filler.dtype) ^ filler
        bits *= to_numpy(array.is_valid().cast(pa.uint8()))
        bits ^= filler
        return bits.view(dtype)
    return values


def to_arrow(values: np.ndarray) -> pa.Array:
    flat = np.ascontiguousarray(values).reshape(-1)
    return pa.Array.from_buffers(pa.from_numpy_dtype(flat.dtype), len(flat), [None, pa.py_buffer(flat)])


def is_missing(cells: Cells) -> np.ndarray:
    if isinstance(cells, Categories):
        return cells.indices == 0
    return np.isnan(cells) if cells.dtype.kind == "f" else cells == MISSING_INTEGER


def as_floats(numbers: np.ndarray) -> np.ndarray:
    return numbers if numbers.dtype.kind == "f" else np.where(is_missing(numbers), np.nan, numbers)


def select_rows(cells: Cells, rows: np.ndarray) -> Cells:
    return Categories(cells.indices[rows], cells.values) if isinstance(cells, Categories) else cells[rows]


def to_python(stored: Any, kind: str) -> Any:
    """A stored value as the user knows it."""
    if kind not in TIME_TYPES:
        return stored
    try:
        timestamp = _EPOCH + datetime.timedelta(**{"days" if kind == "date" else "microseconds": stored})
    except OverflowError:  # Databases have infinite dates, and Python has not.
        timestamp = datetime.datetime.max if stored > 0 else datetime.datetime.min
    if kind == "date":
        return timestamp.date()
    return timestamp.replace(tzinfo=datetime.UTC) if kind == "timestamptz" else timestamp


def restore(stored: pa.Array, arrow: pa.DataType) -> pa.Array:
    """Stored values in the type that they came in."""
    if pa.types.is_decimal(arrow):
        return stored.cast(pa.string()).cast(arrow)
    if pa.types.is_date(arrow):
        return stored.cast(pa.int32()).cast(pa.date32()).cast(arrow)
    if pa.types.is_timestamp(arrow):
        return stored.cast(pa.timestamp("us", arrow.tz)).cast(arrow)
    return stored.cast(arrow)


def _stored(array: pa.Array, column: Column) -> pa.Array:
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if pa.types.is_timestamp(array.type):
        return array.cast(pa.timestamp("us", array.type.tz), safe=False).cast(pa.int64())
    if pa.types.is_date(array.type):
        return array.cast(pa.date32(), safe=False).cast(pa.int32()).cast(pa.int64())
    if pa.types.is_decimal(array.type):
        array = array.cast(pa.string()).cast(pa.float64())  # The direct cast is not correctly rounded.
    if pa.types.is_floating(array.type):
        array = array.cast(pa.float64())
        if column.categorical:  # NaN is missing, and -0.0 is 0.0.
            values = to_numpy(array, np.nan) + 0.0
            return pa.array(values, mask=np.isnan(values))
        return array
    try:
        return array.cast(pa.int64() if pa.types.is_integer(array.type) else STORAGE[column.type])
    except pa.ArrowInvalid as error:
        raise unsupported(column.name, f"values that are out of range ({error})") from error


def _numbers(array: pa.Array) -> np.ndarray:
    if pa.types.is_boolean(array.type):
        array = array.cast(pa.int64())
    if pa.types.is_floating(array.type):
        return to_numpy(array, np.nan)
    numbers = np.maximum(to_numpy(array, MISSING_INTEGER), MISSING_INTEGER + 1)
    if array.null_count:
        numbers -= to_numpy(array.is_null().cast(pa.uint8()))
    return numbers
