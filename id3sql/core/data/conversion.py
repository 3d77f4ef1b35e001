"""From a column as it arrived to the type that the model knows it by, for every kind of table.

spellings.py then matches text to the model's categories. io/spark/conversion.py is this module in SQL.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from id3sql.core.data.columns import NUMBER_TYPES, TIME_TYPES, Cells, Column, column_type, to_cells, to_numpy
from id3sql.core.data.spellings import is_gap_word
from id3sql.core.data.strings import FALSE_WORDS, TRUE_WORDS, matches
from id3sql.core.errors import Id3SqlError

# These patterns have no backslash, so that they are the same in any SQL string.
NUMBER = "[+-]?(?:(?:[0-9]+[.]?[0-9]*|[.][0-9]+)(?:[eE][+-]?[0-9]+)?|(?i:inf|infinity))"
WHOLE_NUMBER = "[+-]?[0-9]{1,18}"
_DAY = "[0-9]{4}-[0-9]{2}-[0-9]{2}"
_CLOCK = "[T ][0-9]{2}:[0-9]{2}(?::[0-9]{2}(?:[.][0-9]+)?)?"
OFFSET = "(?:Z|[+-][0-9]{2}(?::?[0-9]{2})?)"
LOCAL_TIME = f"{_DAY}(?:{_CLOCK})?"
ZONED_TIME = _DAY + _CLOCK + OFFSET

# By the model's type, the other types whose values can mean the same.
_CONVERTIBLE_FROM = {
    **dict.fromkeys(NUMBER_TYPES, (*NUMBER_TYPES, "text")),
    **dict.fromkeys(("date", "timestamp"), (*TIME_TYPES, "text")),
    "timestamptz": ("timestamp", "text"),  # A date does not say in which zone its day starts.
    "boolean": (*NUMBER_TYPES, "text"),
    "text": (*NUMBER_TYPES, "boolean"),
}


def require_type(column: Column, found: str) -> None:
    """Refuse a column whose type has changed since the fit, unless its values can mean the same."""
    if found == column.type:
        return
    if column.type in TIME_TYPES and found in NUMBER_TYPES:
        remedy = (
            "A number could be seconds, milliseconds or the digits of a date. Give times, or ISO text such "
            "as 2024-07-01 (in pandas, to_json(date_format='iso'))"
        )
    elif found not in _CONVERTIBLE_FROM[column.type]:
        remedy = f"Cast it to {column.type}"
    elif column.type == "text" and not (column.spellings and column.spellings.can_be_given_as(found)):
        remedy = "Replace its values with the model's words, or read it as text"
    else:
        return
    raise Id3SqlError(_mismatch(column, f"is {found}. {remedy}."))


def misfit_message(column: Column, cell: str = "a cell") -> str:
    """For text or numbers that stand in for another type, when a cell cannot."""
    if column.type == "boolean":
        fault = "neither true nor false"
    elif column.type in TIME_TYPES:
        fault = "no ISO date or time, such as 2024-07-01 or 2024-07-01T09:30:00"
    else:
        fault = "no plain number"
    return _mismatch(column, f"has {cell}, which is {fault}. Mend such cells, or convert the column.")


def time_of_day_message(column: Column) -> str:
    return _mismatch(column, "has a time of day. Cast it to date.")


def repeated_hour_message(column: Column) -> str:
    return _mismatch(
        column,
        f"has no zone, and a time that occurs twice in {column.zone}, as the clocks go back. "
        "The model tells the two apart. Give the column its time zone.",
    )


def as_fitted(array: pa.Array | pa.ChunkedArray, column: Column) -> pa.Array | pa.ChunkedArray:
    """The array in a type that `to_cells` reads as the column's, or a refusal."""
    found = column.type if array.null_count == len(array) else column_type(column.name, array.type)
    require_type(column, found)
    if found == column.type or {found, column.type} <= {*NUMBER_TYPES}:
        return array
    if pa.types.is_dictionary(array.type):  # Its unused values must not be refused.
        array = array.cast(array.type.value_type)
    if isinstance(array, pa.ChunkedArray):
        array = array.combine_chunks()
    if found in TIME_TYPES:
        return _from_times(array, column)
    encoded = array.dictionary_encode()
    distinct = _as_text(encoded.dictionary)
    if column.type == "text" and not distinct.null_count:
        return pa.DictionaryArray.from_arrays(encoded.indices, distinct)
    return (distinct if column.type == "text" else _from_text(distinct, column)).take(encoded.indices)


def batch_cells(batch: pa.Table | pa.RecordBatch, columns: Sequence[Column]) -> list[Cells]:
    """The cells of `columns`, in the types that a model knows them by."""
    return [to_cells(as_fitted(batch.column(column.name), column), column) for column in columns]


def _mismatch(column: Column, how: str) -> str:
    return f"Column {column.name!r} was {column.type} when the model was fitted, but here it {how}"


def _as_text(values: pa.Array) -> pa.Array:
    if pa.types.is_decimal(values.type):  # 1.10 is the number 1.1, not an identifier.
        values = values.cast(pa.string()).cast(pa.float64())
    text = values.cast(pa.string())
    return _null_unless(text, pc.invert(pc.is_nan(values))) if pa.types.is_floating(values.type) else text


def _null_unless(values: pa.Array, kept: pa.Array) -> pa.Array:
    return pc.if_else(kept, values, pa.nulls(len(values), values.type))


def _from_text(text: pa.Array, column: Column) -> pa.Array:
    text = _null_unless(pc.utf8_trim_whitespace(text), pc.invert(is_gap_word(text)))
    if column.type == "boolean":
        _require_all(text, f"(?i:{TRUE_WORDS}|{FALSE_WORDS})", column)
        return matches(text, f"(?i:{TRUE_WORDS})")
    if column.type in NUMBER_TYPES:
        _require_all(text, NUMBER, column)
        is_whole = pc.all(matches(text, WHOLE_NUMBER)).as_py()
        return pc.utf8_ltrim(text, "+").cast(pa.int64() if is_whole else pa.float64())
    _require_all(text, f"{LOCAL_TIME}|{ZONED_TIME}", column)
    text = pc.replace_substring_regex(text, "([.][0-9]{6})[0-9]+", r"\1")
    is_zoned = matches(text, ZONED_TIME)
    zoned, local = _null_unless(text, is_zoned), _null_unless(text, pc.invert(is_zoned))
    if column.type == "timestamptz":
        instants = _from_times(_parsed(local, None, column), column).cast(pa.timestamp("us", "UTC"))
        return pc.coalesce(_parsed(zoned, "UTC", column), instants)
    local = pc.coalesce(local, pc.replace_substring_regex(zoned, f"{OFFSET}$", ""))
    return _from_times(_parsed(local, None, column), column)


def _require_all(text: pa.Array, pattern: str, column: Column) -> None:
    for invalid in text.filter(pc.invert(matches(text, pattern))):
        raise Id3SqlError(misfit_message(column, repr(invalid.as_py())))


def _parsed(text: pa.Array, zone: str | None, column: Column) -> pa.Array:
    try:
        return text.cast(pa.timestamp("us", zone))
    except pa.ArrowInvalid as error:  # Such as 2024-02-30.
        raise Id3SqlError(misfit_message(column, f"a cell ({error})")) from None


def _from_times(times: pa.Array, column: Column) -> pa.Array:
    if pa.types.is_date(times.type):
        return times.cast(pa.timestamp("us"))
    if column.type == "timestamptz":
        return _in_zone(times.cast(pa.timestamp("us"), safe=False), column)
    times = pc.local_timestamp(times) if times.type.tz else times
    if column.type == "timestamp":
        return times
    if pc.any(pc.not_equal(pc.floor_temporal(times, unit="day"), times)).as_py():
        raise Id3SqlError(time_of_day_message(column))
    return times.cast(pa.date32())


def _in_zone(local: pa.Array, column: Column) -> pa.Array:
    """Local times as instants. One that occurs twice is refused only where the choice could matter."""
    zone = _arrow_zone(column.zone or "UTC")
    try:
        first, last = (
            pc.assume_timezone(local, zone, ambiguous=which, nonexistent="latest")
            for which in ("earliest", "latest")
        )
    except pa.ArrowInvalid:
        fault = f"has no zone, and the fit's, {zone!r}, is unknown here. Give the column its zone."
        raise Id3SqlError(_mismatch(column, fault)) from None
    repeated = pc.not_equal(first, last)
    one, other = (to_numpy(each.filter(repeated).cast(pa.int64())) for each in (first, last))
    if column.edges is not None:
        one, other = np.searchsorted(column.edges, one), np.searchsorted(column.edges, other)
    if (one != other).any():
        raise Id3SqlError(repeated_hour_message(column))
    return first


def _arrow_zone(zone: str) -> str:
    """Spark also takes `Z`, `GMT+8` and `UTC+05:30`, which Arrow knows by other names."""
    offset = re.fullmatch(r"(?:GMT|UTC?)?([+-])(\d\d?):?(\d\d)?", zone)
    if not offset:
        return "UTC" if zone == "Z" else zone
    sign, hours, minutes = offset.groups("00")
    if minutes == "00":  # Older Arrow knows no offsets, but it knows these zones, whose signs are reversed.
        return f"Etc/GMT{-int(sign + hours):+d}"
    return f"{sign}{hours:0>2}:{minutes}"
