"""A file's path and reading options, and the defaults that a model keeps from its training file."""

from __future__ import annotations

import codecs
import os
import shlex
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import PurePath
from typing import NamedTuple

from id3sql.core.errors import Id3SqlError, suggestion

FORMATS = ("csv", "tsv", "parquet", "jsonl", "excel", "arff", "libsvm")
RAGGED_REMEDIES = ("pad", "skip")
COMPRESSED_ENDINGS = (".gz", ".bz2", ".xz", ".zst", ".lz4", ".zip")

_FORMAT_BY_ENDING = {
    ".csv": "csv",
    **dict.fromkeys((".tsv", ".tab"), "tsv"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "jsonl"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), "excel"),
    ".arff": "arff",
    **dict.fromkeys((".libsvm", ".svm", ".svmlight"), "libsvm"),
}
_SEPARATOR_BY_NAME = {"tab": "\t", "\\t": "\t", "space": " "}


@dataclass(frozen=True)
class File:
    """A table in a file, or on standard input if `path` is "-". Options left out are read off the file.

    Attributes:
        format: "csv", "tsv", "parquet", "jsonl", "excel", "arff" or "libsvm".
        separator: The character between cells, or "tab" or "space".
        encoding: A codec's name, such as "gbk" or "cp1252". UTF-8 by default.
        decimal: The decimal mark, "." or ",".
        header: The header's line, counted from 1, or False if there is no header.
        names: The columns' names, for a file without a header or in place of the header's.
        missing: Cells that mean "no value", in any column.
        date_format: A `strptime` pattern for dates that could be read in two ways, or are not recognised.
        ragged: What to do with a row of the wrong length: "pad" short ones, or "skip" them all.
        sheet: A workbook's sheet, by name or by number from 1.
    """

    path: str | os.PathLike[str]
    _: KW_ONLY
    format: str | None = None
    separator: str | None = None
    encoding: str | None = None
    decimal: str | None = None
    header: int | None = None
    names: Sequence[str] | None = None
    missing: Sequence[str] | None = None
    date_format: str | None = None
    ragged: str | None = None
    sheet: str | int | None = None

    def __post_init__(self) -> None:
        for name in ("missing", "names"):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, _as_texts(getattr(self, name)))
        if self.separator is not None:
            separator = _SEPARATOR_BY_NAME.get(self.separator, self.separator)
            if len(separator) != 1 or not separator.isascii() or separator in '"\r\n\0':
                raise Id3SqlError(
                    f"The separator must be one ASCII character other than a quote, not {separator!r}."
                )
            object.__setattr__(self, "separator", separator)
        for name, choices in (("format", FORMATS), ("decimal", (".", ",")), ("ragged", RAGGED_REMEDIES)):
            value = getattr(self, name)
            if value is not None and value not in choices:
                raise Id3SqlError(f"{name} cannot be {value!r}. {suggestion(str(value), choices)}")
        if self.header is not None and (not isinstance(self.header, int) or self.header < 0):
            raise Id3SqlError(f"header must be a line's number from 1, or False, not {self.header!r}.")
        if self.encoding is not None:
            try:
                "".encode(codecs.lookup(self.encoding).name)
            except (LookupError, UnicodeError):
                raise Id3SqlError(
                    f"There is no text encoding {self.encoding!r}. Common ones are cp1252, gbk and utf-16."
                ) from None

    @property
    def is_stdin(self) -> bool:
        return self.path == "-"

    def __str__(self) -> str:
        return "standard input" if self.is_stdin else os.fspath(self.path)


class Spelling(NamedTuple):
    """How one column writes its values."""

    missing: tuple[str, ...] = ()
    date_format: str | None = None
    unit: str | None = None


class FileDefaults(NamedTuple):
    """How the training file wrote its values. Files that the model reads later are taken to do the same.

    Attributes:
        missing, decimal, date_format: The options that the file was given.
        date_formats, units, decimals: Pairs of a column and the pattern, unit or decimal mark that it showed.
        padding, gap_words: Pairs of a column and the kinds of space that were trimmed from its text, or
            the cells that were read as missing. Exported SQL does the same.
        number_codes: The columns listed in `categorical` that were read as numbers.
        names, label: Every column's name, and the label's, if the file had no header.
    """

    missing: tuple[str, ...] = ()
    decimal: str | None = None
    date_format: str | None = None
    date_formats: tuple[tuple[str, str], ...] = ()
    units: tuple[tuple[str, str], ...] = ()
    decimals: tuple[tuple[str, str], ...] = ()
    padding: tuple[tuple[str, str], ...] = ()
    gap_words: tuple[tuple[str, tuple[str, ...]], ...] = ()
    number_codes: tuple[str, ...] = ()
    names: tuple[str, ...] = ()
    label: str | None = None

    @classmethod
    def of(cls, file: File) -> FileDefaults:
        return cls(tuple(file.missing or ()), file.decimal, file.date_format)

    def fill(self, file: File) -> File:
        """The decimal mark is left out, since a file may show its own."""
        missing = self.missing if file.missing is None else file.missing
        return replace(file, missing=missing, date_format=file.date_format or self.date_format)

    def spelling(self, file: File, column: str) -> Spelling:
        return Spelling(
            self.missing if file.missing is None else tuple(file.missing),
            file.date_format or dict(self.date_formats).get(column, self.date_format),
            dict(self.units).get(column),
        )

    def decimal_of(self, column: str) -> str | None:
        return dict(self.decimals).get(column, self.decimal)


NO_DEFAULTS = FileDefaults()


def format_by_ending(path: str | os.PathLike[str]) -> str | None:
    name = PurePath(os.fspath(path).lower())
    if name.suffix in COMPRESSED_ENDINGS:
        name = name.with_suffix("")
    return _FORMAT_BY_ENDING.get(name.suffix)


def column_of(file: File, name: str) -> str:
    """How a message names a column."""
    return f"Column {name!r} of {file}"


def option(name: str, value: object) -> str:
    """A File option as it is typed on the command line and in Python."""
    if isinstance(value, list):
        typed = ",".join('"' + item.replace('"', '""') + '"' if "," in item else item for item in value)
    else:
        typed = str(value)
    flag = f"--{name.replace('_', '-')} {shlex.quote(typed)}"
    return f"{'--no-' + name if value is False else flag} (in Python, File(path, {name}={value!r}))"


def _as_texts(values: Sequence[str]) -> tuple[str, ...]:
    return (values,) if isinstance(values, str) else tuple(map(str, values))
