"""From a column's evidence to its type, or to an error where a guess could be silently wrong."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterable
from dataclasses import dataclass

import pyarrow as pa

from id3sql.core.data.file_options import File, column_of, option
from id3sql.core.errors import Id3SqlError, listing
from id3sql.io.files.amounts import PERCENT, POINT_CURRENCIES
from id3sql.io.files.cells import Reading
from id3sql.io.files.evidence import Evidence, Notation, Numbers

_log = logging.getLogger(__name__)

FEW_VALUES = 10
_KEEP_AS_TEXT = "keep the column as text by listing it in --categorical (in Python, categorical=[...])"
# A spreadsheet's numbers for the days of 1970 to 2064.
_SERIAL_DAYS = range(25_569, 60_000)
_DESCRIPTIONS = {
    "boolean": "true or false",
    "date": "a date such as 2024-01-31",
    "timestamp": "a time such as 2024-01-31 09:30:00, without a time zone",
    "timestamptz": "a time with its zone, such as 2024-01-31 09:30:00+01:00",
}
_DATE_IN_NAME = re.compile(r"(?<![A-Za-z])(?i:date|datum)|Date|日期")
_OTHER_DATE = re.compile(r"(\d{1,2}[./ -](\d{1,2}|[^\W\d]{3,9})[./ -]\d{4}|\d{4}[./]\d\d?[./]\d\d?)([ T].*)?")
_AMOUNT = re.compile(r"[-(]?[$€£¥]? ?-?\d[\d.,]*( ?[%$€£¥]| [^\W\d]{1,3}|[)-])?")


def usual_decimal(evidence_by_column: Iterable[Evidence]) -> str | None:
    """The decimal mark that the file's unambiguous columns agree on."""
    marks = set()
    for evidence in evidence_by_column:
        fitting = [numbers for numbers in evidence.numbers.values() if numbers.fits_all]
        if len(fitting) == 1 and fitting[0].has_fraction:
            marks.add(fitting[0].decimal)
    return marks.pop() if len(marks) == 1 else None


@dataclass(frozen=True)
class InferredType:
    name: str
    evidence: Evidence
    file: File
    usual_decimal: str | None

    @property
    def column(self) -> str:
        return column_of(self.file, self.name)

    def required(self, wanted: str) -> Reading:
        """The reading as the model's type, which is not text."""
        notation: Notation
        spelling = self.evidence.spelling
        if self.evidence.booleans is not None:
            notation, reading = self.evidence.booleans, Reading(pa.bool_(), spelling)
        elif wanted in self.evidence.timestamps:
            notation = self.evidence.timestamps[wanted]
            reading = Reading(self.evidence.timestamps[wanted].type, spelling)
        else:
            notation = numbers = self._best_numbers()
            self._require_unambiguous(numbers)
            is_whole = wanted == "integer" and not numbers.has_fraction and not numbers.exceeds_int64
            reading = Reading(pa.int64() if is_whole else pa.float64(), spelling, numbers.decimal)
        if notation.misfits:
            misfit = next(iter(notation.misfits))
            number = f"an amount in {spelling.unit}" if spelling.unit else "a number"
            remedy = f"Mend the cell, or {_missing_remedy(misfit)}."
            if wanted in self.evidence.timestamps and _OTHER_DATE.fullmatch(misfit):
                remedy = _date_remedy()
            elif self.evidence.numbers and misfit.endswith(PERCENT):
                remedy = "Write it as the training table did: 5% as 5, or as 0.05."
            raise Id3SqlError(
                f"{self.column} holds {misfit!r}, but the model needs "
                f"{_DESCRIPTIONS.get(wanted, number)} there. {remedy}"
            )
        if (codes := self.evidence.number_codes) and codes.misfits:
            raise Id3SqlError(
                f"{self.column} holds {next(iter(codes.misfits))!r}, but the model knows "
                "its categories as plain numbers, such as 7 and 1.5. If this is one of them, write it so. "
                "If it is another category, fit again on a file that has it."
            )
        return reading

    def inferred(self, *, may_stay_text: bool) -> Reading | None:
        """The reading that fits every cell, or None for text."""
        evidence = self.evidence
        if not evidence.has_digits:
            return None
        for kind, timestamps in evidence.timestamps.items():
            if timestamps.fits_all and not (kind == "date" and timestamps.has_time):
                return Reading(timestamps.type, evidence.spelling)
        numbers = self._best_numbers()
        if numbers.fits_all:
            if evidence.code is not None or (numbers.exceeds_int64 and not numbers.has_fraction):
                return None
            if may_stay_text and any("," in value for value in numbers.fits):
                return None
            if evidence.number_codes and not self._codes_stay_apart(numbers):
                return None
            self._require_unambiguous(numbers)
            if not may_stay_text:
                self._warn_if_serial_dates(numbers)
            return Reading(
                pa.float64() if numbers.has_fraction else pa.int64(), evidence.spelling, numbers.decimal
            )
        if not may_stay_text:
            self._refuse_few_misfits(numbers, "numbers")
            for timestamps in reversed(evidence.timestamps.values()):
                self._refuse_few_misfits(timestamps, "dates")
            self._warn_if_nearly_typed(numbers)
        return None

    def _codes_stay_apart(self, numbers: Numbers) -> bool:
        codes = self.evidence.number_codes
        drops_points = numbers.decimal == "," and any("." in value for value in numbers.fits)
        return codes is not None and codes.stay_apart and not drops_points

    def _best_numbers(self) -> Numbers:
        preferred = self.usual_decimal or "."
        return min(
            self.evidence.numbers.values(),
            key=lambda numbers: (len(numbers.misfits), numbers.decimal != preferred),
        )

    def _require_unambiguous(self, numbers: Numbers) -> None:
        """Refuse a mark that could be decimal or thousands, unless the file or the currency settles it."""
        others = [each for each in self.evidence.numbers.values() if each is not numbers and each.fits_all]
        unit, percentages = self.evidence.spelling.unit, self.evidence.percentages
        if numbers.fits_all and percentages and percentages.misfits:
            raise Id3SqlError(
                f"{self.column} is read as percentages, but holds {next(iter(percentages.misfits))!r}, "
                "which could be a percentage or a share of 1. Write each cell with its % sign."
            )
        decimal = self.usual_decimal or ("." if unit in POINT_CURRENCIES else None)
        if not (numbers.fits_all and others) or decimal == ".":
            return
        # Money seldom has three decimals, so 1.234 € is in as much doubt as 1,234 €.
        ambiguous = [others[0], numbers] if unit not in (None, PERCENT) and decimal is None else others
        if marked := next((each for each in ambiguous if each.marked), None):
            mark, example = marked.decimal, marked.marked
            raise Id3SqlError(
                f"{self.column} holds {example!r}, where {mark!r} could mark decimals "
                f"or thousands. Name the decimal mark: {option('decimal', ',')}, or --decimal '.'."
            )

    def _refuse_few_misfits(self, notation: Notation, plural: str) -> None:
        misfits = list(notation.misfits)
        is_code = plural == "numbers" and self.evidence.code is not None
        are_few = len(misfits) <= max(3, len(notation.fits) // 20)
        if not is_code and len(notation.fits) > FEW_VALUES and are_few:
            raise Id3SqlError(
                f"{self.column} holds {plural}, but also {listing(misfits, 5)}. "
                f"Mend such cells, or {_missing_remedy(misfits[0])}, or {_KEEP_AS_TEXT}."
            )

    def _warn_if_serial_dates(self, numbers: Numbers) -> None:
        if _DATE_IN_NAME.search(self.name) and all(
            cell.isdigit() and int(cell) in _SERIAL_DAYS for cell in numbers.fits
        ):
            _log.warning(
                f"{self.column} is read as numbers, such as {next(iter(numbers.fits))}. If they are a "
                "spreadsheet's dates, format the cells as dates, so that the rules show dates."
            )

    def _warn_if_nearly_typed(self, numbers: Numbers) -> None:
        examples = self.evidence.examples
        start = f"{self.column} is read as text, because of {next(iter(numbers.misfits))!r}."

        def mostly(pattern: re.Pattern[str]) -> bool:
            return sum(bool(pattern.fullmatch(value)) for value in examples) >= 0.8 * len(examples)

        if mostly(_OTHER_DATE):
            _log.warning(f"{start} {_date_remedy()}")
        elif len(examples) > 4 and (mostly(_AMOUNT) or len(numbers.fits) >= 4 * len(numbers.misfits)):
            _log.warning(f"{start} To split it at thresholds, leave only numbers in its cells.")


def _missing_remedy(word: str) -> str:
    return f"count it as missing with {option('missing', [word])}"


def _date_remedy() -> str:
    return f"If these are dates, give their pattern, as in {option('date_format', '%d/%m/%Y')}."
