"""Files as tables: CSV, TSV, Parquet, JSON Lines, workbooks, ARFF and LIBSVM, typed from whole columns."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence

import pyarrow as pa

from id3sql.core.data.file_options import NO_DEFAULTS, File, FileDefaults
from id3sql.core.errors import Id3SqlError
from id3sql.core.machine import usable_memory
from id3sql.io.files.delimited import DelimitedReader
from id3sql.io.files.header import Expected, respell
from id3sql.io.files.inference import Roles, TypeInference, as_text
from id3sql.io.files.source import Reader, batch_of
from id3sql.io.files.unpacking import LocalFile, unpack

__all__ = ["File", "FileTable", "open_file"]

_MAX_MEMORY_LIMIT = 4 * 2**30


def open_file(
    file: File,
    *,
    label: str | None = None,
    types: Mapping[str, str] | None = None,
    untrimmed: Collection[str] = (),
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
            Without a label, the rows are to be scored, so those whose cells are all empty are kept.
        untrimmed: Text columns that keep their outer spaces, since a model tells `a` from ` a` there.
        categorical, ignored: Columns that stay text unless they hold only plain numbers or ISO dates.
        used: If given, every other column but the label is treated as ignored.
        defaults: A model's, for the options that `file` leaves out. Ignored columns do not take them.
        memory_limit: The reader's bytes. A text file that needs more is parsed anew for each pass.
    """
    is_scored = types is not None and label is None
    types = types or {}
    header_names = [*([] if label is None else [label]), *types]
    memory_limit = memory_limit or min(_MAX_MEMORY_LIMIT, usable_memory() // 8)
    with _reading(file):
        local, format = unpack(file)
        if format == "excel":  # Its numbers have no decimal mark of their own.
            defaults = defaults._replace(decimals=())
        expected = Expected(header_names, label, defaults)
        source = _open_source(
            local, format, defaults.fill(file), expected, used or (), memory_limit, is_scored
        )
        names = respell(source.schema.names, {*header_names, *categorical, *ignored, *(used or ())})
        if used is not None or types or is_scored:
            ignored = {*ignored, *set(names).difference(used or (), header_names)}
        roles = Roles(label, types, set(categorical), set(ignored), untrimmed)
        return FileTable(file, source, names, roles, defaults)


class FileTable:
    """An opened file. It can be read any number of times, and always gives its rows in the same order."""

    def __init__(
        self, file: File, source: Reader, names: Sequence[str], roles: Roles, defaults: FileDefaults
    ) -> None:
        self._file, self._source, self.roles = file, source, roles
        self._stored = dict(zip(names, source.schema, strict=True))
        inference = TypeInference(file, source, self._stored, roles, defaults)
        self._readings, self._parsed_numbers = inference.readings, inference.numbers
        self.defaults, self.index = inference.defaults, list(source.index)
        self.schema = pa.schema(
            (name, self._readings.get(name, field).type)
            for name, field in self._stored.items()
            if name not in self.index
        )
        self.cells_schema: pa.Schema = source.schema
        untyped = set(source.untyped)
        self._forced = {
            name
            for name, evidence in inference.evidence_by_column.items()
            if name in roles.types and (evidence.code is not None or self._stored[name].name not in untyped)
        }.union(self.index)

    def levels_of(self, name: str) -> pa.Array | None:
        with _reading(self._file):
            return self._source.levels_of(self._stored[name].name)

    def whole(self) -> pa.Table:
        """Every column, typed, but under the file's own name and never forced into a model's type."""
        typed = [name for name in self._stored if name not in self._forced]
        empty = (
            batch_of([pa.array([], field.type) for field in schema], schema, 0)
            for schema in (self.cells_schema, pa.schema(map(self.schema.field, typed)))
        )
        parts = [
            [
                _plain(read.column(name) if name not in self._forced else cells.column(index))
                for index, name in enumerate(self._stored)
            ]
            for cells, read in itertools.chain([tuple(empty)], self.cells_beside(typed))
        ]
        return pa.table(list(map(pa.chunked_array, zip(*parts, strict=True))), names=self.cells_schema.names)

    def batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """The given columns, typed. Text may be dictionary-encoded, with a dictionary for each batch."""
        schema = pa.schema(self.schema.field(name) for name in columns)
        with _reading(self._file):
            stored_names = [self._stored[name].name for name in columns]
            for number, batch in enumerate(self._source.batches(stored_names)):
                typed = [self._typed(name, batch.column(index), number) for index, name in enumerate(columns)]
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
        numbers = self._parsed_numbers.get((name, batch_number))
        if numbers is not None and numbers.type == reading.type and reading.decimal == ".":
            return numbers
        return reading.read(as_text(cells, name, self._file))


def _open_source(
    local: LocalFile,
    format: str,
    file: File,
    expected: Expected,
    used: Collection[str],
    memory_limit: int,
    is_scored: bool,
) -> Reader:
    # Each format's library is imported only when it is needed.
    if format == "parquet":
        from id3sql.io.files.parquet import ParquetReader

        return ParquetReader(local, file, memory_limit)
    if format == "jsonl":
        from id3sql.io.files.json_lines import json_source

        return json_source(local, file, memory_limit)
    if format == "arff":
        from id3sql.io.files.arff import arff_reader

        return arff_reader(local, file, memory_limit)
    if format == "libsvm":
        from id3sql.io.files.libsvm import LibsvmReader

        return LibsvmReader(local, file, [*expected.names, *used])
    if format == "excel":
        from id3sql.io.files.workbook import sheet_as_csv

        # Its numbers become text, which must have the mark that will be looked for.
        file = dataclasses.replace(file, decimal=file.decimal or expected.defaults.decimal)
        local, file = sheet_as_csv(local, file, expected.names), dataclasses.replace(file, separator=",")
    elif file.format == "tsv" and file.separator is None:
        file = dataclasses.replace(file, separator="\t")
    return DelimitedReader(local, file, expected, memory_limit, is_scored)


def _plain(cells: pa.Array) -> pa.Array:
    return cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells


@contextlib.contextmanager
def _reading(file: File) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowException) as error:
        reason = getattr(error, "strerror", None) or str(error).splitlines()[0]
        raise Id3SqlError(f"Cannot read {file}: {reason.rstrip('.')}.") from error
