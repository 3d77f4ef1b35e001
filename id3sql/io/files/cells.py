"""Reading cells of text as text, numbers, booleans or timestamps."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from id3sql.core.data.file_options import Spelling
from id3sql.core.data.strings import NO_TEXT, TRUE_WORDS, matches, texts
from id3sql.io.files.amounts import without_unit
from id3sql.io.files.dates import iso_timestamps

TEXT_CODES = pa.dictionary(pa.int32(), pa.string())
TEXT_TYPES = (pa.string(), TEXT_CODES)
TIMESTAMP_TYPES = {
    "date": pa.date32(),
    "timestamp": pa.timestamp("us"),
    "timestamptz": pa.timestamp("us", "UTC"),
}

GROUP_MARKS = " \u00a0\u202f'’"

_TRIAL_CELLS = 64

# These mean "no value" only among numbers and dates. In a text column they are categories.
_NULL_WORDS = texts(
    ["?", "-", "--", ".", "\\N", "#N/A", "<NA>", "NaN", "NaT", "None", "n.a."]
    + [spelt for word in ("na", "n/a", "nan", "null", "none") for spelt in (word, word.upper(), word.title())]
)


def is_blank(cells: pa.Array) -> pa.Array:
    return pc.or_kleene(cells.is_null(), by_distinct(cells, pc.utf8_is_space))


def cleaned(cells: pa.Array, spelling: Spelling) -> pa.Array:
    """Without outer spaces, and NULL where nothing is left or the user's `missing` says so."""
    return _without(pc.utf8_trim_whitespace(cells), texts(["", *map(str.strip, spelling.missing)]))


def values_of(cells: pa.Array, spelling: Spelling) -> pa.Array:
    """Cleaned for parsing as a type other than text: words such as NA are NULL, and the unit is gone."""
    values = _without(cleaned(cells, spelling), _NULL_WORDS)
    return values if spelling.unit is None else without_unit(values, spelling.unit)


def plain_numbers(cells: pa.Array) -> pa.Array | None:
    """The fast path: the cells as numbers, if Arrow can read them all just as they are."""
    for target in (pa.int64(), pa.float64()):
        try:
            cells.slice(0, _TRIAL_CELLS).cast(target)  # A cast is slow to fail on many cells.
            return None if _has_leading_zero(cells) else cells.cast(target)
        except pa.ArrowInvalid:
            continue
    return None


def bare_numbers(values: pa.Array, decimal: str) -> pa.Array:
    """Numbers written with the given decimal mark, rewritten so that Arrow can cast them."""
    other_mark = "," if decimal == "." else "."
    noise = f"[{other_mark}{GROUP_MARKS}]|^\\+"
    bare = pc.replace_substring(pc.replace_substring_regex(values, noise, ""), "−", "-")
    return bare if decimal == "." else pc.replace_substring(bare, ",", ".")


@dataclass(frozen=True)
class Reading:
    """How to parse one column's cells. Type inference has shown that they all parse."""

    type: pa.DataType
    spelling: Spelling
    decimal: str = "."
    keeps_spaces: bool = False

    def read(self, cells: pa.Array) -> pa.Array:
        if self.type == TEXT_CODES:
            return _cleaned_codes(cells, self.spelling)
        return by_distinct(cells, self._read_each)

    def _read_each(self, cells: pa.Array) -> pa.Array:
        if self.type == pa.string():
            text = cleaned(cells, self.spelling)
            return pc.if_else(text.is_valid(), cells, NO_TEXT) if self.keeps_spaces else text
        values = values_of(cells, self.spelling)
        if self.type == pa.bool_():
            return matches(values, f"(?i:{TRUE_WORDS})")
        if pa.types.is_temporal(self.type):
            timestamps = iso_timestamps(values, self.spelling.date_format)
            is_date = self.type == pa.date32()
            return (timestamps.cast(pa.timestamp("us")) if is_date else timestamps).cast(self.type)
        numbers = plain_numbers(values) if self.decimal == "." else None
        if numbers is None:
            numbers = bare_numbers(values, self.decimal)
        return numbers.cast(self.type, safe=False)


def by_distinct(cells: pa.Array, function: Callable[[pa.Array], pa.Array]) -> pa.Array:
    if pa.types.is_dictionary(cells.type):
        return function(cells.dictionary).take(cells.indices)
    return function(cells)


def _without(cells: pa.Array, words: pa.Array) -> pa.Array:
    found = pc.is_in(cells, value_set=words)
    return pc.if_else(found, NO_TEXT, cells) if pc.any(found).as_py() else cells


def _cleaned_codes(cells: pa.DictionaryArray, spelling: Spelling) -> pa.DictionaryArray:
    distinct = cleaned(cells.dictionary, spelling)
    if distinct.equals(cells.dictionary):
        return cells
    merged = distinct.dictionary_encode()
    return pa.DictionaryArray.from_arrays(merged.indices.take(cells.indices), merged.dictionary)


def _has_leading_zero(cells: pa.Array) -> bool:
    """Whether a cell starts like 007 or 0x1F, which Arrow would take for numbers."""
    _, offset_buffer, text_buffer = cells.buffers()
    if text_buffer is None or not text_buffer.size:
        return False
    offsets = np.frombuffer(offset_buffer, np.int32, len(cells) + 1, 4 * cells.offset)
    text = np.frombuffer(text_buffer, np.uint8)
    starts = offsets[:-1]
    zeros = starts[(text.take(starts, mode="clip") == ord("0")) & (np.diff(offsets) > 1)]
    return bool((text.take(zeros + 1) != ord(".")).any())
