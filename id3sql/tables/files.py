"""Files as tables: CSV, TSV, Parquet, JSON Lines and workbooks, typed from their whole columns."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa

from id3sql.errors import Id3SqlError
from id3sql.machine import physical_memory
from id3sql.tables.columns import NUMBER_TYPES
from id3sql.tables.reading.cells import TEXT_CODES, Reading
from id3sql.tables.reading.delimited import DelimitedSource
from id3sql.tables.reading.file import NO_DEFAULTS, File, FileDefaults
from id3sql.tables.reading.header import respell
from id3sql.tables.reading.source import Source, batch_of
from id3sql.tables.reading.survey import Survey
from id3sql.tables.reading.unpacking import unpack
from id3sql.tables.reading.verdict import Verdict, usual_decimal

__all__ = ["File", "FileTable", "open_file"]

_TEXT_TYPES = (pa.string(), TEXT_CODES)
_MOST_KEPT = 4 * 2**30


def open_file(
    file: File,
    *,
    label: str | None = None,
    types: Mapping[str, str] | None = None,
    categorical: Collection[str] = (),
    ignored: Collection[str] = (),
    used: Collection[str] | None = None,
    defaults: FileDefaults = NO_DEFAULTS,
    memory_limit: int | None = None,
) -> FileTable:
    """Find the file's header and its columns' types.

    Args:
        label: Shows where the header is. Like every name given here, it is matched in any letter case.
        types: The types that a model needs, by column. Such columns are read as those types, or refused.
        categorical, ignored: Columns that stay text, rather than be refused, if only some cells are numbers.
        used: If given, every other column but the label is treated as ignored.
        defaults: A model's, for the options that `file` leaves out. Ignored columns do not take them.
        memory_limit: A text file that needs more bytes than this is parsed anew for each pass.
    """
    types = types or {}
    header_names = [*([] if label is None else [label]), *types]
    memory_limit = memory_limit or min(_MOST_KEPT, physical_memory() // 8)
    with _reading(file):
        source = _open_source(defaults.fill(file), header_names, memory_limit, defaults.decimal)
        names = respell(source.schema.names, {*header_names, *categorical, *ignored, *(used or ())})
        if used is not None or types:
            ignored = {*ignored, *set(names).difference(used or (), header_names)}
        return FileTable(file, source, names, types, {*categorical, *ignored}, defaults)


class FileTable:
    """An opened file. It can be read any number of times, and always gives its rows in the same order."""

    def __init__(
        self,
        file: File,
        source: Source,
        names: Sequence[str],
        types: Mapping[str, str],
        may_stay_text: Collection[str],
        defaults: FileDefaults,
    ) -> None:
        self._file, self._source = file, source
        filled = defaults.fill(file)
        self.defaults, self.index = FileDefaults.of(filled), list(source.index)
        self._stored = dict(zip(names, source.schema, strict=True))
        used = {name for name in names if name in types or name not in may_stay_text}
        self._written_as = {**dict.fromkeys(names, file), **dict.fromkeys(used, filled)}
        untyped = set(source.untyped)
        surveys = {
            name: Survey(self._written_as[name], types.get(name))
            for name, field in self._stored.items()
            if field.name in untyped or (name in types and not _serves_as(field.type, types[name]))
        }
        self._surveyed_numbers = self._survey(
            {name: surveys[name] for name in surveys if types.get(name) != "text"}
        )
        decimal = file.decimal or usual_decimal(surveys.values())
        self._readings: dict[str, Reading] = {}
        for name, survey in surveys.items():
            remembered = defaults.decimal if name in used else None
            if remembered and decimal in (None, remembered):  # Unless this file shows the other mark.
                survey.prefer(remembered, is_shown=decimal is not None)
            verdict = Verdict(name, survey, file, decimal or remembered)
            if name not in types:
                reading = verdict.inferred(may_stay_text=name in may_stay_text)
            else:
                reading = None if types[name] == "text" else verdict.required(types[name])
            as_text = Reading(TEXT_CODES if self._stored[name].type == TEXT_CODES else pa.string())
            self._readings[name] = reading or as_text
        self.schema = pa.schema(
            (name, self._readings.get(name, field).type)
            for name, field in self._stored.items()
            if name not in self.index
        )
        self.cells_schema: pa.Schema = source.schema
        self._forced = {
            name
            for name, survey in surveys.items()
            if name in types and (survey.code is not None or self._stored[name].name not in untyped)
        }.union(self.index)

    def whole(self) -> pa.Table:
        """Every column, typed, but under the file's own name and never forced into a model's type."""
        typed = [name for name in self._stored if name not in self._forced]
        empty = (
            batch_of([pa.array([], field.type) for field in schema], schema, 0)
            for schema in (self.cells_schema, pa.schema(map(self.schema.field, typed)))
        )
        parts = [
            [
                _plain(read.column(name) if name not in self._forced else cells.column(place))
                for place, name in enumerate(self._stored)
            ]
            for cells, read in itertools.chain([tuple(empty)], self.cells_beside(typed))
        ]
        return pa.table(list(map(pa.chunked_array, zip(*parts, strict=True))), names=self.cells_schema.names)

    def batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """The given columns, typed. Text may be dictionary-encoded, with a dictionary for each batch."""
        schema = pa.schema(self.schema.field(name) for name in columns)
        with _reading(self._file):
            for number, batch in enumerate(
                self._source.batches([self._stored[name].name for name in columns])
            ):
                typed = [
                    self._typed(name, cells, number)
                    for name, cells in zip(columns, batch.columns, strict=True)
                ]
                yield batch_of(typed, schema, batch.num_rows)

    def cells(self) -> Iterator[pa.RecordBatch]:
        """Every column as the file has it, under `cells_schema`."""
        with _reading(self._file):
            yield from self._source.batches(self.cells_schema.names)

    def cells_beside(self, columns: Sequence[str]) -> Iterator[tuple[pa.RecordBatch, pa.RecordBatch]]:
        """Each batch of `cells()` with its rows of `batches(columns)`, from one pass over the file."""
        schema = pa.schema(self.schema.field(name) for name in columns)
        for number, cells in enumerate(self.cells()):
            typed = [self._typed(name, cells.column(self._stored[name].name), number) for name in columns]
            yield cells, batch_of(typed, schema, cells.num_rows)

    def _typed(self, name: str, cells: pa.Array, batch_number: int) -> pa.Array:
        reading = self._readings.get(name)
        if reading is None:
            return cells
        numbers = self._surveyed_numbers.get((name, batch_number))
        if numbers is not None and numbers.type == reading.type and reading.decimal == ".":
            return numbers
        return reading.read(self._as_text(name, cells), self._written_as[name])

    def _as_text(self, name: str, cells: pa.Array) -> pa.Array:
        try:
            return cells if cells.type in _TEXT_TYPES else cells.cast(pa.string())
        except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
            raise Id3SqlError(
                f"Column {name!r} of {self._file} holds {cells.type}, which the model cannot use."
            ) from None

    def _survey(self, surveys: Mapping[str, Survey]) -> dict[tuple[str, int], pa.Array]:
        """Show every cell to its column's survey, and keep the numbers read on the way if there is room."""
        kept: dict[tuple[str, int], pa.Array] = {}
        if not surveys:
            return kept

        def observe(name: str, cells: pa.Array) -> pa.Array | None:
            return surveys[name].observe(self._as_text(name, cells))

        with ThreadPoolExecutor(pa.cpu_count()) as threads:
            for number, batch in enumerate(
                self._source.batches([self._stored[name].name for name in surveys])
            ):
                for name, numbers in zip(surveys, threads.map(observe, surveys, batch.columns), strict=True):
                    if numbers is not None and self._source.in_memory:
                        kept[name, number] = numbers
        return kept


def _open_source(
    file: File, header_names: Collection[str], memory_limit: int, default_decimal: str | None
) -> Source:
    local, format = unpack(file)
    # Each format's library is imported only when it is needed.
    if format == "parquet":
        from id3sql.tables.reading.parquet import ParquetSource

        return ParquetSource(local, file)
    if format == "jsonl":
        from id3sql.tables.reading.json_lines import json_source

        return json_source(local, file)
    if format == "excel":
        from id3sql.tables.reading.workbook import sheet_as_csv

        # Its numbers become text, which must have the mark that will be looked for.
        file = dataclasses.replace(file, decimal=file.decimal or default_decimal)
        local, file = sheet_as_csv(local, file, header_names), dataclasses.replace(file, separator=",")
    elif file.format == "tsv" and file.separator is None:
        file = dataclasses.replace(file, separator="\t")
    return DelimitedSource(local, file, header_names, memory_limit)


def _plain(cells: pa.Array) -> pa.Array:
    return cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells


def _serves_as(stored: pa.DataType, wanted: str) -> bool:
    """Whether a column that the file types is of the wanted family, so that it needs no rereading."""
    if wanted == "text":
        return stored in _TEXT_TYPES or pa.types.is_boolean(stored)  # Only the model knows their spelling.
    if wanted == "boolean":
        return pa.types.is_boolean(stored)
    if wanted in NUMBER_TYPES:
        return pa.types.is_integer(stored) or pa.types.is_floating(stored) or pa.types.is_decimal(stored)
    return pa.types.is_date(stored) if wanted == "date" else pa.types.is_timestamp(stored)


@contextlib.contextmanager
def _reading(file: File) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowException) as error:
        reason = getattr(error, "strerror", None) or str(error).splitlines()[0]
        raise Id3SqlError(f"Cannot read {file}: {reason.rstrip('.')}.") from error
