"""Gathering, over a whole column of text, the evidence that decides its type."""

from __future__ import annotations

import pyarrow as pa
import pyarrow.compute as pc

from id3sql.core.data.columns import NUMBER_TYPES
from id3sql.core.data.file_options import Spelling
from id3sql.core.data.strings import FALSE_WORDS, TRUE_WORDS, matches
from id3sql.io.files.amounts import PERCENT
from id3sql.io.files.cells import (
    GROUP_MARKS,
    TIMESTAMP_TYPES,
    bare_numbers,
    cleaned,
    plain_numbers,
    values_of,
)
from id3sql.io.files.cleaning import Cleaning
from id3sql.io.files.dates import iso_timestamps
from id3sql.io.files.labels import LabelCells

_MAX_EXAMPLES = 1000
_MAX_MISFITS = 50
_FIRST_CELLS = 128
_INT64_DIGITS = 19

_INFINITY = "[+-]?(?i:inf|infinity)"
_DATE = r"\d{4}-(?:0[1-9]|1[0-2])-(?:0[1-9]|[12]\d|3[01])"
_TIME = r"[T ](?:[01]\d|2[0-3]):[0-5]\d(?::[0-5]\d(?:\.\d+)?)?"
_TIMESTAMP_PATTERNS = {
    "date": _DATE + r"(?:[T ]00:00(?::00(?:\.0+)?)?)?",
    "timestamp": f"{_DATE}(?:{_TIME})?",
    "timestamptz": _DATE + _TIME + r"(?:Z|[+-]\d\d(?::?\d\d)?)",
}


def _whole_pattern(decimal: str) -> str:
    group = ("," if decimal == "." else ".") + GROUP_MARKS
    return rf"(?:\d+|[1-9]\d{{0,2}}(?:[{group}]\d{{3}})+)"


def _number_pattern(decimal: str) -> str:
    digits = rf"(?:{_whole_pattern(decimal)}(?:[{decimal}]\d*)?|[{decimal}]\d+)"
    return rf"[+−-]?{digits}(?:[eE][+-]?\d+)?|{_INFINITY}"


class Notation:
    """One way to write values, with examples of the column's distinct cells that fit it and that do not."""

    def __init__(self, pattern: str) -> None:
        self._pattern = pattern
        self.fits: dict[str, None] = {}
        self.misfits: dict[str, None] = {}

    @property
    def is_ruled_out(self) -> bool:
        return len(self.misfits) > _MAX_MISFITS

    @property
    def fits_all(self) -> bool:
        return bool(self.fits) and not self.misfits

    def observe(self, values: pa.Array) -> None:
        if self.is_ruled_out:
            return
        fitting = matches(values, self._pattern)
        fits = values.filter(fitting)
        _remember(self.fits, fits)
        _remember(self.misfits, values.filter(pc.invert(fitting)))
        if len(fits):
            self._examine(fits)

    def _examine(self, fits: pa.Array) -> None:
        """Check what a regular expression cannot, such as overflow or 30 February."""


class Numbers(Notation):
    def __init__(self, decimal: str) -> None:
        super().__init__(_number_pattern(decimal))
        self.decimal = decimal
        self.has_fraction = False
        self.exceeds_int64 = False
        self.marked: str | None = None
        """A cell that holds the decimal mark. 1e5 and inf are not whole, yet hold none."""

    def _examine(self, fits: pa.Array) -> None:
        if self.marked is None:
            marked = fits.filter(pc.match_substring(fits, self.decimal))
            self.marked = marked[0].as_py() if len(marked) else None
        if self.has_fraction:
            return
        self.has_fraction = not pc.all(matches(fits, f"[+−-]?{_whole_pattern(self.decimal)}")).as_py()
        if not self.has_fraction and not self.exceeds_int64 and _longest(fits) >= _INT64_DIGITS:
            self.exceeds_int64 = _first_failure(bare_numbers(fits, self.decimal), pa.int64()) is not None


class NumberCodes(Notation):
    """Categories that stay distinct as numbers: none has a needless sign or zero, or too many digits."""

    def __init__(self) -> None:
        fraction = r"-?(?:0|[1-9]\d{0,7})\.\d{0,6}[1-9]"
        super().__init__(rf"0|-?[1-9]\d*|(?:0|-?[1-9]\d{{0,14}})\.0|{fraction}")
        self._has_bare = self._has_point_zero = False

    @property
    def stay_apart(self) -> bool:
        return not self.misfits and not (self._has_bare and self._has_point_zero)

    def _examine(self, fits: pa.Array) -> None:
        self._has_bare = self._has_bare or not pc.all(pc.match_substring(fits, ".")).as_py()
        self._has_point_zero = self._has_point_zero or pc.any(pc.ends_with(fits, ".0")).as_py()


class Timestamps(Notation):
    def __init__(self, kind: str) -> None:
        super().__init__(_TIMESTAMP_PATTERNS[kind])
        self.type = TIMESTAMP_TYPES[kind]
        self.has_time = False

    @property
    def is_ruled_out(self) -> bool:
        return super().is_ruled_out or (bool(self.misfits) and not self.fits)

    def _examine(self, fits: pa.Array) -> None:
        self.has_time = self.has_time or _longest(fits) > len("2000-01-01")
        impossible = _first_failure(fits, pa.timestamp("us") if self.type == pa.date32() else self.type)
        if impossible is not None:
            self.misfits[impossible] = None


class Evidence:
    """What one column's cells could be. `wanted` is the type that a model needs, if there is one."""

    def __init__(
        self,
        spelling: Spelling,
        decimal: str | None,
        wanted: str | None,
        *,
        is_category: bool,
        is_label: bool,
    ) -> None:
        self.spelling = spelling
        is_numeric = wanted in (None, *NUMBER_TYPES)
        self.numbers = {mark: Numbers(mark) for mark in decimal or ".," if is_numeric}
        self.timestamps = {kind: Timestamps(kind) for kind in TIMESTAMP_TYPES if wanted in (None, kind)}
        self.booleans = Notation(f"(?i:{TRUE_WORDS}|{FALSE_WORDS})") if wanted == "boolean" else None
        self.number_codes = NumberCodes() if is_category else None
        self.percentages = Notation(r".*%\)?|[^1-9]*") if spelling.unit == PERCENT else None
        self.label_cells = LabelCells() if is_label else None
        self.cleaning = Cleaning(spelling)
        self.has_digits = False
        self.code: str | None = None
        """A cell such as 007, which a number would not give back."""
        self.examples: dict[str, None] = {}
        self._seen: set[str] = set()

    @property
    def is_explained(self) -> bool:
        return any(notation.fits_all for notation in (*self.numbers.values(), *self.timestamps.values()))

    def observe(self, cells: pa.Array) -> pa.Array | None:
        """Take in a batch of cells. Returns them as numbers, if they were parsed as such on the way."""
        if pa.types.is_dictionary(cells.type):
            if self._is_new(cells.dictionary):
                self.observe(cells.dictionary)
            return None
        if self.label_cells:
            self.label_cells.observe(cleaned(cells, self.spelling))
        notations = [*self.numbers.values(), *self.timestamps.values(), *filter(None, [self.booleans])]
        if all(notation.is_ruled_out for notation in notations):
            self.cleaning.observe(cells)
            return None
        if self.number_codes:
            self.number_codes.observe(values_of(cells, self.spelling))
        if self.percentages:
            self.percentages.observe(cleaned(cells, self.spelling))
        numbers = self._plain_numbers(cells)
        if numbers is not None:
            if not self._is_settled_by(numbers.type):
                self._observe_values(values_of(cells.slice(0, _FIRST_CELLS), self.spelling))
            if len(cells) <= _FIRST_CELLS or self._is_settled_by(numbers.type):
                return numbers
        self._observe_values(values_of(cells, self.spelling))
        return numbers

    def prefer(self, decimal: str, is_shown: bool) -> None:
        """After the last cell: settle on this decimal mark, if every cell can be read with it.

        1.250 is too common a way to write 1.25 to be taken for 1250, unless the file shows decimal commas.
        """
        points = self.numbers.get(".")
        in_doubt = decimal == "," and not is_shown and points and points.fits_all and points.marked
        if decimal in self.numbers and self.numbers[decimal].fits_all and not in_doubt:
            self.numbers = {decimal: self.numbers[decimal]}

    def _is_new(self, distinct: pa.Array) -> bool:
        if len(distinct) > _MAX_EXAMPLES or distinct.nbytes > 1 << 16 or len(self._seen) > 10 * _MAX_EXAMPLES:
            return True
        n_seen = len(self._seen)
        self._seen.update(distinct.to_pylist())
        return len(self._seen) > n_seen

    def _plain_numbers(self, cells: pa.Array) -> pa.Array | None:
        may_be_plain = "." in self.numbers and self.spelling.date_format is None
        numbers = plain_numbers(cells) if may_be_plain and not self.spelling.missing else None
        if numbers is not None:
            return numbers
        self.cleaning.observe(cells)
        return plain_numbers(values_of(cells, self.spelling)) if may_be_plain else None

    def _is_settled_by(self, plain_type: pa.DataType) -> bool:
        """Whether more cells that Arrow reads as `plain_type` can add nothing to what is known."""
        if not self.has_digits or not all(timestamps.misfits for timestamps in self.timestamps.values()):
            return False
        commas_misfit = "," not in self.numbers or bool(self.numbers[","].misfits)
        return plain_type == pa.int64() or (self.numbers["."].has_fraction and commas_misfit)

    def _observe_values(self, values: pa.Array) -> None:
        values = values.drop_null()
        if not len(values):
            return
        _remember(self.examples, values)
        self.has_digits = self.has_digits or pc.any(pc.match_substring_regex(values, r"\d")).as_py()
        if self.code is None:
            codes = values.filter(matches(values, r"0\d+"))
            self.code = codes[0].as_py() if len(codes) else None
        for notation in (*self.numbers.values(), *filter(None, [self.booleans])):
            notation.observe(values)
        if candidates := [each for each in self.timestamps.values() if not each.is_ruled_out]:
            # Most columns are spared three patterns, which counts when there are thousands.
            may_be_dates = self.spelling.date_format or pc.max(pc.count_substring(values, "-")).as_py() >= 2
            respelt = iso_timestamps(values, self.spelling.date_format) if may_be_dates else None
            for timestamps in candidates:
                if respelt is None:
                    _remember(timestamps.misfits, values.slice(0, _MAX_MISFITS + 1))
                else:
                    timestamps.observe(respelt)


def _remember(examples: dict[str, None], values: pa.Array) -> None:
    if len(examples) < _MAX_EXAMPLES:
        examples.update(dict.fromkeys(values.unique().slice(0, _MAX_EXAMPLES).to_pylist()))


def _longest(values: pa.Array) -> int:
    return pc.max(pc.binary_length(values)).as_py()


def _first_failure(values: pa.Array, target: pa.DataType) -> str | None:
    try:
        values.cast(target)
    except pa.ArrowInvalid:
        if len(values) == 1:
            return values[0].as_py()
        half = len(values) // 2
        return _first_failure(values.slice(0, half), target) or _first_failure(values.slice(half), target)
    return None
