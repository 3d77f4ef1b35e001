"""Weka's ARFF. liac-arff parses it, once, into a temporary Parquet file."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import arff
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from id3sql.core.data.file_options import File
from id3sql.core.errors import Id3SqlError
from id3sql.io.files.dates import iso_timestamps
from id3sql.io.files.parquet import ParquetReader
from id3sql.io.files.source import BATCHES_IN_MEMORY, holds_whole_numbers
from id3sql.io.files.unpacking import LocalFile, undecodable

_WORD = r"""(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[^\s,{}'"%]+)"""
_ATTRIBUTE = re.compile(
    rf"(?i)@attribute\s+(?P<name>{_WORD})(?:\s*(?P<values>\{{\s*{_WORD}(?:\s*,\s*{_WORD})*\s*\}})"
    rf"|\s+(?P<type>numeric|real|integer|string|date)(?:\s+(?P<pattern>{_WORD})|\s*[\[(][^%]*)?)\s*(?:%.*)?"
)
_STRPTIME_BY_JAVA = {
    "yyyy": "%Y", "yy": "%y", "MMMM": "%B", "MMM": "%b", "MM": "%m", "M": "%m", "dd": "%d", "d": "%d",
    "EEEE": "%A", "EEE": "%a", "HH": "%H", "H": "%H", "hh": "%I", "h": "%I", "a": "%p", "mm": "%M",
    "ss": "%S", "SSS": "%f", "Z": "%z", "X": "%z", "XXX": "%z",
}  # fmt: skip
_CELLS_IN_BATCH = 200_000


def arff_reader(local: LocalFile, file: File, memory_limit: int) -> ParquetReader:
    copy = LocalFile()
    date_formats: dict[int, str | None] = {}
    line_numbers = itertools.count(1)
    try:
        with local.path.open(encoding="utf-8-sig") as text:
            counted = (line for line, _ in zip(text, line_numbers, strict=False))
            lines = itertools.chain(_plain_header(counted, date_formats, file), counted)
            parsed = arff.load(lines, return_type=arff.DENSE_GEN)
            schema = pa.schema(
                (name, pa.float64() if kind == "NUMERIC" else pa.string())
                for name, kind in parsed["attributes"]
            )
            whole = {field.name for field in schema if field.type == pa.float64()}
            n_rows = min(
                _CELLS_IN_BATCH // len(schema) + 1, local.lines_in(memory_limit // BATCHES_IN_MEMORY)
            )
            with pq.ParquetWriter(copy.path, schema) as writer:
                for batch in _batches(parsed["data"], n_rows, schema, date_formats, file):
                    whole = {name for name in whole if holds_whole_numbers(batch.column(name))}
                    writer.write_batch(batch)
    except UnicodeError:
        raise undecodable(file) from None
    except Id3SqlError:
        raise
    except (arff.ArffException, ValueError) as error:
        # The library does not know the line of a row that it reads lazily.
        reason = re.sub(r",? (at|in) line %d", "", getattr(error, "message", None) or str(error))
        raise Id3SqlError(
            f"Line {next(line_numbers) - 1 or 1:,} of {file} is not valid ARFF: {reason[:200].rstrip('.')}."
        ) from error
    source = ParquetReader(copy, file, memory_limit)
    source.schema = pa.schema(
        field.with_type(pa.int64()) if field.name in whole else field for field in source.schema
    )
    source.untyped = [schema.names[position] for position in date_formats]
    return source


def _plain_header(text: Iterable[str], date_formats: dict[int, str | None], file: File) -> Iterator[str]:
    """The lines up to @data, respelt for the library, which knows no dates and truncates integers."""
    position = 0
    for number, line in enumerate(map(str.strip, text), 1):
        keyword = line.lower()
        if keyword.startswith("@attribute"):
            found = _ATTRIBUTE.fullmatch(line)
            if found is None:
                raise Id3SqlError(
                    f"Line {number:,} of {file} should declare an attribute as numeric, string, date or "
                    f"{{values}}, with quotes around any that holds a space: {line[:80]!r}."
                )
            kind = (found["type"] or "").lower()
            if kind == "date":
                date_formats[position] = found["pattern"] and _strptime_pattern(found["pattern"])
            plain_type = found["values"] or ("string" if kind in ("string", "date") else "numeric")
            line, position = f"@attribute {found['name']} {plain_type}", position + 1
        yield "@relation table" if keyword.startswith("@relation") else line
        if keyword.startswith("@data"):
            return


def _strptime_pattern(java: str) -> str:
    unquoted = java[1:-1].replace("\\", "") if java[0] in "'\"" else java
    return re.sub(
        r"'([^']*)'|([A-Za-z])\2*", lambda part: part[1] or _STRPTIME_BY_JAVA.get(part[0], part[0]), unquoted
    )


def _batches(
    rows: Iterator[Sequence[Any]],
    n_rows: int,
    schema: pa.Schema,
    date_formats: dict[int, str | None],
    file: File,
) -> Iterator[pa.RecordBatch]:
    while chunk := list(itertools.islice(rows, n_rows)):
        columns = list(map(pa.array, zip(*chunk, strict=True), schema.types))
        for position, date_format in date_formats.items():
            columns[position] = iso = iso_timestamps(columns[position], date_format)
            if misfits := iso.filter(pc.invert(pc.match_substring_regex(iso, r"^\d{4}-\d\d-\d\d"))):
                raise Id3SqlError(
                    f"Column {schema.names[position]!r} of {file} holds {misfits[0].as_py()!r}, which is not "
                    "a date as its attribute declares them. Mend the cell or the attribute's pattern."
                )
        yield pa.RecordBatch.from_arrays(columns, schema=schema)
