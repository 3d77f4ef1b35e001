"""Which of a model's text categories a value stands for, when a reader or a writer has respelt it.

Readers trim text or leave it padded, take `NA` for missing or for a word, and turn `TRUE` and `007` into
values that are saved again as `True` and `7.0`. A value is the first of these that exists:

1. the category that is spelt exactly so;
2. the category that is the same but for outer spaces;
3. the category with the same meaning, as a truth value, a number or an interval of `pandas.cut`;
4. a missing cell, if it is one of `GAP_WORDS`.

io/spark/conversion.py writes the same rule as SQL.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from id3sql.core.data.columns import Categories, to_arrow, to_numpy
from id3sql.core.data.strings import NO_TEXT, matches, texts
from id3sql.core.errors import Id3SqlError, listing

# What pandas and other readers take for a missing cell.
GAP_WORDS = ("", "?", "\\N", "NA", "N/A", "n/a", "#N/A", "#NA", "<NA>", "NULL", "null", "NaN", "nan", "None")
# These patterns have no backslash, so that they are the same in any SQL string.
TRUTH = "(?i:true|false)"
INTERVAL = "[^ 0-9]-?[0-9]+(?:[.]0)?, -?[0-9]+(?:[.]0)?[^ 0-9]"
# A number as programs print it. `007` and `1.10` are codes, which stand for nothing but themselves.
# A float cannot tell longer whole numbers apart.
PRINTED_NUMBER = "-?(?:0|[1-9][0-9]{0,14})(?:[.]0|[.][0-9]*[1-9])?(?:e[+-][0-9]+)?|-?[1-9][.][0-9]+E-?[0-9]+"
_READABLE_NUMBER = f"[+-]?(?:0*[0-9]{{1,15}}(?:[.][0-9]*)?|[.][0-9]+)|{PRINTED_NUMBER}"

IN_DOUBT = -1
_NOT_FOUND = -2


class Aliases(NamedTuple):
    """Distinct `keys`, and for each the index of its category, or IN_DOUBT if it has several."""

    keys: pa.Array
    indices: np.ndarray

    @classmethod
    def of(cls, key_by_category: pa.Array) -> Aliases:
        encoded = key_by_category.dictionary_encode()
        keyed = np.flatnonzero(_mask(encoded.is_valid()))
        keys = to_numpy(encoded.indices)[keyed]
        indices = np.empty(len(encoded.dictionary), np.int64)
        indices[keys] = keyed
        indices[np.bincount(keys) > 1] = IN_DOUBT
        return cls(encoded.dictionary, indices)

    def find(self, keys: pa.Array) -> np.ndarray:
        return np.append(self.indices, _NOT_FOUND)[_index_in(keys, self.keys, len(self.keys))]


class Spellings:
    """The text categories of one column. `has_missing` says whether training had missing values."""

    def __init__(self, name: str, categories: pa.Array, has_missing: bool) -> None:
        self.name, self.categories, self.has_missing = name, categories, has_missing

    @functools.cached_property
    def trimmed(self) -> pa.Array:
        return pc.utf8_trim_whitespace(self.categories)

    @functools.cached_property
    def meanings(self) -> pa.Array:
        return _meanings(self.trimmed, _READABLE_NUMBER)

    @functools.cached_property
    def by_trimmed(self) -> Aliases:
        """Among `a` and ` a`, the one without spaces is meant."""
        keys, indices = Aliases.of(self.trimmed)
        unpadded = _index_in(keys, self.categories, _NOT_FOUND)
        return Aliases(keys, np.where(unpadded == _NOT_FOUND, indices, unpadded))

    @functools.cached_property
    def by_meaning(self) -> Aliases:
        return Aliases.of(self.meanings)

    @functools.cached_property
    def gap_words(self) -> list[str]:
        """The categories that a reader would take for missing values."""
        return self.categories.filter(is_gap_word(self.categories)).to_pylist()

    @property
    def gap_categories(self) -> list[str]:
        """Those that a missing cell may stand for; empty if training had missing cells too."""
        return [] if self.has_missing else self.gap_words

    @property
    def tells_spaces_apart(self) -> bool:
        """Whether trimming would merge categories."""
        return not self.trimmed.equals(self.categories) and len(self.by_trimmed.keys) < len(self.categories)

    def can_be_given_as(self, kind: str) -> bool:
        """Whether booleans or numbers could stand for categories, each for just one."""
        if kind == "boolean":
            found = self.find(texts(["false", "true"]))
            return bool((found >= 0).any() and (found != IN_DOUBT).all())
        has_long_codes = pc.any(matches(self.trimmed, "[0-9]{16,}")).as_py()
        if has_long_codes and kind != "integer":
            return False
        numbers = self.by_meaning.indices[_mask(matches(self.by_meaning.keys, PRINTED_NUMBER))]
        return bool((len(numbers) or has_long_codes) and (numbers != IN_DOUBT).all())

    def find(self, values: pa.Array) -> np.ndarray:
        """By rules 2 and 3: the index of each value's category, or a negative number."""
        trimmed = pc.utf8_trim_whitespace(values)
        found = self.by_trimmed.find(trimmed)
        if len(self.by_meaning.keys):
            by_meaning = self.by_meaning.find(_meanings(trimmed, PRINTED_NUMBER))
            found = np.where(found == _NOT_FOUND, by_meaning, found)
        return found

    def indices_of(self, values: pa.Array, rows: np.ndarray | None) -> np.ndarray:
        """The index of each value's category; one past the last for a value that has none, or several.

        One that has several is refused if it is among `rows`, the `indices` of some `Categories`.
        """
        indices = _index_in(values, self.categories, _NOT_FOUND).astype(np.int64)
        inexact = np.flatnonzero(indices == _NOT_FOUND)
        if len(inexact):
            indices[inexact] = self.find(values.take(to_arrow(inexact)))
        for index in np.flatnonzero(indices == IN_DOUBT).tolist():
            if rows is not None and (rows == index + 1).any():
                raise Id3SqlError(self.doubt_message(repr(values[index].as_py())))
        return np.where(indices < 0, len(self.categories), indices)

    def with_gaps_settled(self, cells: Categories) -> Categories:
        """Make `GAP_WORDS` missing unless they are categories; restore a category `NA` read as missing."""
        indices, values = cells
        words = np.flatnonzero(_mask(is_gap_word(values)))
        gaps = words[self.find(values.take(to_arrow(words))) == _NOT_FOUND] if len(words) else words
        if len(gaps):
            renumbered = np.arange(len(values) + 1, dtype=indices.dtype)
            renumbered[gaps + 1] = 0
            indices = renumbered.take(indices)
        if not self.gap_categories or indices.all():
            return Categories(indices, values)
        if len(self.gap_categories) > 1:
            raise Id3SqlError(self.gap_message())
        indices = np.where(indices == 0, np.uint32(len(values) + 1), indices.astype(np.uint32))
        return Categories(indices, pa.concat_arrays([values, texts(self.gap_categories)]))

    def doubt_message(self, value: str = "a value") -> str:
        return (
            f"Column {self.name!r} has {value}, which could be any of several categories of the model that "
            "differ only in spaces, letter case or zeros. Spell it as the training table did."
        )

    def gap_message(self) -> str:
        return (
            f"Column {self.name!r} has a gap. In training it had none, but it had the categories "
            f"{listing(self.gap_categories)}, which readers take for gaps. Read the column as text "
            "(in pandas, with keep_default_na=False), or fill its gaps."
        )


def is_gap_word(values: pa.Array) -> pa.Array:
    return pc.is_in(pc.utf8_trim_whitespace(values), value_set=texts(GAP_WORDS))


def _meanings(trimmed: pa.Array, number_pattern: str) -> pa.Array:
    """One spelling for each truth value, number and interval, and NULL for other text."""

    def only(pattern: str) -> pa.Array:
        return pc.if_else(matches(trimmed, pattern), trimmed, NO_TEXT)

    return pc.coalesce(
        pc.utf8_lower(only(TRUTH)),
        pc.utf8_ltrim(only(number_pattern), "+").cast(pa.float64()).cast(pa.string()),
        pc.replace_substring(only(INTERVAL), ".0", ""),
    )


def _index_in(values: pa.Array, known: pa.Array, otherwise: int) -> np.ndarray:
    return to_numpy(pc.index_in(values, value_set=known), missing=otherwise)


def _mask(flags: pa.Array) -> np.ndarray:
    return to_numpy(flags.cast(pa.uint8())).view(bool)
