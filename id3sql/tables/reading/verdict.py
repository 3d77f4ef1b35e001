"""From a column's survey to its type, or to a message where a guess could be silently wrong."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterable
from dataclasses import dataclass

import pyarrow as pa

from id3sql.errors import Id3SqlError, listing
from id3sql.tables.reading.cells import Reading
from id3sql.tables.reading.file import File, option
from id3sql.tables.reading.survey import Notation, Numbers, Survey

_log = logging.getLogger(__name__)

_FEW_VALUES = 10
_DESCRIPTIONS = {
    "boolean": "true or false",
    "date": "a date such as 2024-01-31",
    "timestamp": "a time such as 2024-01-31 09:30:00, without a time zone",
    "timestamptz": "a time with its zone, such as 2024-01-31 09:30:00+01:00",
}
_OTHER_DATE = re.compile(r"(\d{1,2}[./ -](\d{1,2}|[^\W\d]{3,9})[./ -]\d{4}|\d{4}[./]\d\d?[./]\d\d?)([ T].*)?")
_AMOUNT = re.compile(r"[-(]?[$€£¥]? ?-?\d[\d.,]*( ?[%$€£¥]| [^\W\d]{1,3}|[)-])?")


def usual_decimal(surveys: Iterable[Survey]) -> str | None:
    """The decimal mark that the file's unambiguous columns agree on."""
    marks = set()
    for survey in surveys:
        fitting = [numbers for numbers in survey.numbers.values() if numbers.fits_all]
        if len(fitting) == 1 and fitting[0].has_fraction:
            marks.add(fitting[0].decimal)
    return marks.pop() if len(marks) == 1 else None


@dataclass(frozen=True)
class Verdict:
    name: str
    survey: Survey
    file: File
    usual_decimal: str | None

    def required(self, wanted: str) -> Reading:
        """The reading as the model's type, which is not text."""
        notation: Notation
        if self.survey.booleans is not None:
            notation, reading = self.survey.booleans, Reading(pa.bool_())
        elif wanted in self.survey.moments:
            notation = self.survey.moments[wanted]
            reading = Reading(self.survey.moments[wanted].type)
        else:
            notation = numbers = self._best_numbers()
            self._require_one_meaning(numbers)
            is_whole = wanted == "integer" and not numbers.has_fraction and not numbers.exceeds_int64
            reading = Reading(pa.int64() if is_whole else pa.float64(), numbers.decimal)
        if notation.misfits:
            misfit = next(iter(notation.misfits))
            is_other_date = wanted in self.survey.moments and _OTHER_DATE.fullmatch(misfit)
            raise Id3SqlError(
                f"Column {self.name!r} of {self.file} holds {misfit!r}, but the model needs "
                f"{_DESCRIPTIONS.get(wanted, 'a number')} there. "
                + (_date_remedy() if is_other_date else f"Mend the cell, or {_missing_remedy(misfit)}.")
            )
        return reading

    def inferred(self, *, may_stay_text: bool) -> Reading | None:
        """The reading that fits every cell, or None for text."""
        survey = self.survey
        if not survey.has_digits:
            return None
        for kind, moments in survey.moments.items():
            if moments.fits_all and not (kind == "date" and moments.has_time):
                return Reading(moments.type)
        numbers = self._best_numbers()
        if numbers.fits_all:
            if survey.code is not None or (numbers.exceeds_int64 and not numbers.has_fraction):
                return None
            if may_stay_text and any("," in value for value in numbers.fits):
                return None
            self._require_one_meaning(numbers)
            return Reading(pa.float64() if numbers.has_fraction else pa.int64(), numbers.decimal)
        if not may_stay_text:
            self._refuse_strays(numbers, "numbers")
            for moments in reversed(survey.moments.values()):
                self._refuse_strays(moments, "dates")
            self._note_lookalikes(numbers)
        return None

    def _best_numbers(self) -> Numbers:
        preferred = self.usual_decimal or "."
        return min(
            self.survey.numbers.values(),
            key=lambda numbers: (len(numbers.misfits), numbers.decimal != preferred),
        )

    def _require_one_meaning(self, numbers: Numbers) -> None:
        """1,234 has thousands only beside decimal points, and 1.234 only if the user says so."""
        rivals = [other for other in self.survey.numbers.values() if other is not numbers and other.fits_all]
        if numbers.fits_all and rivals and rivals[0].marked and self.usual_decimal != ".":
            mark, example = rivals[0].decimal, rivals[0].marked
            raise Id3SqlError(
                f"Column {self.name!r} of {self.file} holds {example!r}, where {mark!r} could mark decimals "
                f"or thousands. Name the decimal mark: {option('decimal', ',')}, or --decimal '.'."
            )

    def _refuse_strays(self, notation: Notation, plural: str) -> None:
        strays = list(notation.misfits)
        is_code = plural == "numbers" and self.survey.code is not None
        if (
            not is_code
            and len(notation.fits) > _FEW_VALUES
            and len(strays) <= max(3, len(notation.fits) // 20)
        ):
            raise Id3SqlError(
                f"Column {self.name!r} of {self.file} holds {plural}, but also {listing(strays, 5)}. "
                f"Mend such cells, or {_missing_remedy(strays[0])}, or keep the column as text by listing it "
                "in --categorical (in Python, categorical=[...])."
            )

    def _note_lookalikes(self, numbers: Numbers) -> None:
        examples = self.survey.examples
        start = f"Column {self.name!r} is read as text, because of {next(iter(numbers.misfits))!r}."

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
