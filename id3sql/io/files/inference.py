"""Deciding how each column of text is read, from all of its cells and from what a model remembers."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pyarrow as pa

from id3sql.core.data.columns import NUMBER_TYPES
from id3sql.core.data.file_options import NO_DEFAULTS, File, FileDefaults, Spelling, column_of
from id3sql.core.errors import Id3SqlError
from id3sql.io.files.amounts import PERCENT, usual_unit
from id3sql.io.files.cells import TEXT_CODES, TEXT_TYPES, Reading, values_of
from id3sql.io.files.dates import are_mostly_dates, distinct_days, find_date_format
from id3sql.io.files.evidence import Evidence
from id3sql.io.files.inferred_type import FEW_VALUES, InferredType, usual_decimal
from id3sql.io.files.source import Reader


@dataclass(frozen=True)
class Roles:
    """What the caller will do with the columns. `open_file` explains each."""

    label: str | None
    types: Mapping[str, str]
    categorical: Collection[str]
    ignored: Collection[str]
    untrimmed: Collection[str] = ()

    def is_used(self, name: str) -> bool:
        return name in self.types or name not in self.ignored

    def may_stay_text(self, name: str) -> bool:
        return name not in self.types and (name in self.categorical or name in self.ignored)


class TypeInference:
    """`stored` holds the source's columns, by the names that the caller knows.

    Attributes:
        readings: By name, for each column that is not taken as the file stores it.
        numbers: By name and batch, cells that have already been read as numbers.
        defaults: How the file writes its values, for a model to remember.
    """

    def __init__(
        self, file: File, source: Reader, stored: Mapping[str, pa.Field], roles: Roles, defaults: FileDefaults
    ) -> None:
        self._file, self._source, self._stored, self._roles = file, source, stored, roles
        self._remembered = defaults
        untyped, types = set(source.untyped), roles.types
        self.evidence_by_column = {
            name: self._new_evidence(name, self._spelling(name))
            for name, field in stored.items()
            if field.name in untyped or (name in types and not _serves_as(field.type, types[name]))
        }
        self.numbers: dict[tuple[str, int], pa.Array] = {}
        self._observe([name for name in self.evidence_by_column if types.get(name) != "text"])
        # The first pass reveals date patterns and units. Such columns are checked again with those.
        respelt = self._other_spellings()
        for name, spelling in respelt.items():
            self.evidence_by_column[name] = self._new_evidence(name, spelling)
        self._observe(respelt)
        shown_decimal = file.decimal or usual_decimal(self.evidence_by_column.values())
        self.readings = {name: self._reading(name, shown_decimal) for name in self.evidence_by_column}
        self.defaults = self._to_remember()

    def _spelling(self, name: str) -> Spelling:
        defaults = self._remembered if self._roles.is_used(name) else NO_DEFAULTS
        return defaults.spelling(self._file, name)

    def _new_evidence(self, name: str, spelling: Spelling) -> Evidence:
        roles = self._roles
        is_fitted = name in roles.types
        return Evidence(
            spelling,
            self._file.decimal,
            roles.types.get(name),
            is_category=name in (self._remembered.number_codes if is_fitted else roles.categorical),
            is_label=name == roles.label and not is_fitted and name not in roles.categorical,
        )

    def _cells(self, names: Collection[str]) -> Iterator[list[pa.Array]]:
        for batch in self._source.batches([self._stored[name].name for name in names]) if names else ():
            yield [as_text(cells, name, self._file) for name, cells in zip(names, batch.columns, strict=True)]

    def _observe(self, names: Collection[str]) -> None:
        """Gather evidence from every cell. For a file held in memory, keep the numbers parsed on the way."""
        evidence = [self.evidence_by_column[name] for name in names]
        with ThreadPoolExecutor(pa.cpu_count()) as threads:
            for number, columns in enumerate(self._cells(names)):
                parsed = threads.map(Evidence.observe, evidence, columns)
                for name, numbers in zip(names, parsed, strict=True):
                    if numbers is not None and self._source.in_memory:
                        self.numbers[name, number] = numbers

    def _other_spellings(self) -> dict[str, Spelling]:
        """For the columns that hold amounts, or dates in a pattern that has not been tried."""
        spellings = {}
        days: dict[str, set[str]] = {}
        for name, evidence in self.evidence_by_column.items():
            is_fitted = name in self._roles.types
            if not evidence.has_digits or evidence.is_explained or self._roles.may_stay_text(name):
                continue
            if evidence.label_cells and len(evidence.examples) <= FEW_VALUES:
                continue  # Classes are predicted as they were written.
            if evidence.timestamps and are_mostly_dates(evidence.examples):
                days[name] = set()
            elif evidence.numbers and evidence.spelling.unit is None:
                unit = usual_unit(evidence.examples)
                if unit and not (is_fitted and unit == PERCENT):  # The model may know 5% as 5 or as 0.05.
                    spellings[name] = evidence.spelling._replace(unit=unit)
        for columns in self._cells(days):
            for name, cells in zip(days, columns, strict=True):
                distinct = cells.dictionary if cells.type == TEXT_CODES else cells
                days[name].update(distinct_days(values_of(distinct, self.evidence_by_column[name].spelling)))
        for name in days:
            spelling, is_fitted = self.evidence_by_column[name].spelling, name in self._roles.types
            column = column_of(self._file, name)
            if found := find_date_format(days[name], spelling.date_format, is_fitted, column):
                spellings[name] = spelling._replace(date_format=found)
        return spellings

    def _reading(self, name: str, shown_decimal: str | None) -> Reading:
        evidence, wanted = self.evidence_by_column[name], self._roles.types.get(name)
        remembered = self._remembered.decimal_of(name) if self._roles.is_used(name) else None
        if remembered and shown_decimal in (None, remembered):  # Unless this file shows the other mark.
            evidence.prefer(remembered, is_shown=shown_decimal is not None)
        inferred = InferredType(name, evidence, self._file, shown_decimal or remembered)
        if wanted is None:
            reading = inferred.inferred(may_stay_text=self._roles.may_stay_text(name))
        else:
            reading = None if wanted == "text" else inferred.required(wanted)
        if reading is not None:
            return reading
        missing = evidence.spelling.missing
        if evidence.label_cells:
            missing += evidence.label_cells.missing(column_of(self._file, name))
        if name in self._roles.untrimmed:
            return Reading(pa.string(), Spelling(missing), keeps_spaces=True)
        is_dictionary = self._stored[name].type == TEXT_CODES
        return Reading(TEXT_CODES if is_dictionary else pa.string(), Spelling(missing))

    def _to_remember(self) -> FileDefaults:
        given = FileDefaults.of(self._remembered.fill(self._file))
        readings = {name: each for name, each in self.readings.items() if self._roles.is_used(name)}
        numbers = {name: each for name, each in readings.items() if each.type in (pa.int64(), pa.float64())}
        names = () if self._source.has_header else tuple(self._stored)
        return given._replace(
            date_formats=tuple(
                (name, each.spelling.date_format)
                for name, each in readings.items()
                if pa.types.is_temporal(each.type) and each.spelling.date_format
            ),
            units=tuple((name, each.spelling.unit) for name, each in numbers.items() if each.spelling.unit),
            decimals=tuple(
                (name, each.decimal)
                for name, each in numbers.items()
                if each.decimal == "," or any("," in cell for cell in self.evidence_by_column[name].examples)
            ),
            padding=tuple(
                (name, "".join(sorted(spaces)))
                for name, each in readings.items()
                if each.type in TEXT_TYPES and (spaces := self.evidence_by_column[name].cleaning.padding)
            ),
            gap_words=tuple((name, words) for name in readings if (words := self._gap_words(name))),
            number_codes=tuple(name for name in numbers if name in self._roles.categorical),
            names=names,
            label=self._roles.label if names else None,
        )

    def _gap_words(self, name: str) -> tuple[str, ...]:
        evidence = self.evidence_by_column[name]
        if self.readings[name].type not in TEXT_TYPES:  # Only text can be blank in a database.
            return tuple(sorted(evidence.cleaning.gap_words - {""}))
        marks = evidence.label_cells.marks if evidence.label_cells else ()
        return tuple(sorted(evidence.cleaning.gap_words.union(marks)))


def as_text(cells: pa.Array, name: str, file: File) -> pa.Array:
    try:
        return cells if cells.type in TEXT_TYPES else cells.cast(pa.string())
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
        raise Id3SqlError(
            f"{column_of(file, name)} holds {cells.type}, which the model cannot use."
        ) from None


def _serves_as(stored: pa.DataType, wanted: str) -> bool:
    """Whether a column that the file types is of the wanted family, so that it needs no rereading."""
    if wanted == "text":
        return stored in TEXT_TYPES or pa.types.is_boolean(stored)  # Only the model knows their spelling.
    if wanted == "boolean":
        return pa.types.is_boolean(stored)
    if wanted in NUMBER_TYPES:
        return pa.types.is_integer(stored) or pa.types.is_floating(stored) or pa.types.is_decimal(stored)
    return pa.types.is_date(stored) if wanted == "date" else pa.types.is_timestamp(stored)
