"""CSV and its relatives, as columns of text.

Arrow parses the file. What Arrow refuses (a line of spaces, a ragged row, a bad byte) goes through the
slower `csv` module once, which either writes a tidy copy for Arrow or names the line at fault.
"""

from __future__ import annotations

import codecs
import contextlib
import csv
import itertools
import logging
import re
from collections.abc import Collection, Iterable, Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from id3sql.core.data.columns import block_rows
from id3sql.core.data.file_options import File, option
from id3sql.core.errors import Id3SqlError
from id3sql.io.files.cells import TEXT_CODES, is_blank
from id3sql.io.files.header import Expected, Row, find_header, folded, unnamed, usual_width
from id3sql.io.files.quotes import StrayQuotes, rows_with_line_ends, stray_quotes_error
from id3sql.io.files.source import Reader, batch_of
from id3sql.io.files.totals import is_named_total, sums_the_rest
from id3sql.io.files.unpacking import LocalFile, undecodable

_log = logging.getLogger(__name__)

_SEPARATORS = (",", "\t", ";", "|")
_HEAD_LINES = 500
_LONGEST_CELL = 1 << 22
_END_OF_FILE = "\0\0\0"
# Parsed cells, and the numbers read from them, take about this many times the file's size.
_GROWTH_IN_MEMORY = 3
# Arrow's streaming reader holds dozens of blocks ahead.
_BLOCKS_IN_MEMORY = 128
_SMALLEST_BLOCK = 1 << 18


class DelimitedReader(Reader):
    """If the rows are to be scored, each is kept, even one whose cells are all empty."""

    index: Collection[str] = ()

    def __init__(
        self, local: LocalFile, file: File, expected: Expected, memory_limit: int, is_scored: bool
    ) -> None:
        csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
        self._local, self._file, self._is_scored = local, file, is_scored
        head = list(itertools.islice(self._lines(), _HEAD_LINES + (file.header or 0)))
        if any("\0" in line for line in head[:1]):
            raise undecodable(file)
        declared = re.fullmatch(r'"?sep=(.)"?\s*', head[0]) if head else None
        if declared:
            head[0] = "\n"
        given = file.separator or (declared[1] if declared else None)
        self._separator = given or _find_separator(head, expected.names)
        rows = _filled_rows(head, self._separator)
        if not rows:
            raise Id3SqlError(f"{file} is empty.")
        names, self._lines_before_data = find_header(rows, file, expected)
        self.has_header = self._lines_before_data > 0
        self._lines_before_data = max(self._lines_before_data, bool(declared))
        data = [row.cells for row in rows if row.first_line > self._lines_before_data]
        self._all_columns = pa.schema(
            (name, _text_type([cells[position] for cells in data if position < len(cells)]))
            for position, name in enumerate(names)
        )
        self._quotes = StrayQuotes(self._separator, len(names), data)
        self._is_tidied = False
        self.in_memory = local.path.stat().st_size * _GROWTH_IN_MEMORY <= memory_limit
        if self.in_memory:
            line_bytes = sum(map(len, head)) // len(head) + 1
            self._block_bytes = max(_LONGEST_CELL, min(line_bytes * block_rows(len(names)), 32 << 20))
        else:
            least = max(_SMALLEST_BLOCK, 16 * max(map(len, head)))
            self._block_bytes = min(_LONGEST_CELL, max(least, memory_limit // _BLOCKS_IN_MEMORY))

        # Arrow neither merges runs of spaces nor sees a quote that follows a space.
        spaced_quote = re.compile(f'(^|{re.escape(self._separator)}) +"')
        if self._separator == " " or any(map(spaced_quote.search, head)):
            self._tidy()
        try:
            unused = self._check()
        except pa.ArrowInvalid:
            self._block_bytes = max(self._block_bytes, _LONGEST_CELL)  # A row must fit a block.
            self._tidy()
            unused = self._check()
        self.schema = pa.schema(field for field in self._all_columns if field.name not in unused)
        self.untyped = self.schema.names
        if len(names) == 1 and expected.names and folded(names[0]) not in map(folded, expected.names):
            raise Id3SqlError(
                f"{file} has the single column {names[0]!r}. If a character separates its cells, "
                f"name it, as in {option('separator', 'space')}."
            )

    def batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        schema = pa.schema(self.schema.field(name) for name in columns)
        for batch in self._data():
            yield batch_of([batch.column(name) for name in columns], schema, batch.num_rows)

    def _data(self) -> Iterator[pa.RecordBatch]:
        n_left = self._n_rows
        for batch in self._kept if self.in_memory else self._parse():
            if n_left > 0:
                yield batch.slice(0, n_left)
            n_left -= batch.num_rows

    def _check(self) -> set[str]:
        """Parse the whole file, and return the columns that have neither a name nor a value."""
        self._kept: list[pa.RecordBatch] = []
        unused = {name for position, name in enumerate(self._all_columns.names) if name == unnamed(position)}
        last_row, self._n_rows = [""], 0
        for batch in self._parse():
            unused = {name for name in unused if pc.all(is_blank(batch.column(name))).as_py()}
            self._n_rows += batch.num_rows
            last_row = [column[-1].as_py() or "" for column in batch.columns]
            if not self._is_tidied and any(map(self._quotes.may_join_rows, rows_with_line_ends(batch))):
                raise pa.ArrowInvalid("Two stray quotes may have swallowed rows.")
            if self.in_memory:
                self._kept.append(batch)
        if re.search("[\r\n]", last_row[-1]) and not self._is_tidied:
            raise pa.ArrowInvalid("A quote that is never closed may have swallowed the last rows.")
        if is_named_total(last_row):
            word = next(filter(str.strip, last_row))
            if not self._is_scored and self._n_rows > 2 and sums_the_rest(last_row, self._data()):
                self._n_rows -= 1
                _log.warning(f"Left out the last row of {self._file}, {word!r}, which sums the others.")
            else:
                _log.warning(f"The last row of {self._file} is read as data, though it starts with {word!r}.")
        return unused

    def _parse(self) -> Iterator[pa.RecordBatch]:
        options = {
            "read_options": arrow_csv.ReadOptions(
                column_names=self._all_columns.names, block_size=self._block_bytes
            ),
            "parse_options": arrow_csv.ParseOptions(
                delimiter=self._separator, newlines_in_values=True, ignore_empty_lines=not self._is_row([])
            ),
            "convert_options": arrow_csv.ConvertOptions(
                column_types=self._all_columns, null_values=[""], strings_can_be_null=True
            ),
        }
        start = self._first_data_byte()
        if start >= self._local.path.stat().st_size:
            return
        stream = pa.OSFile(str(self._local.path))
        stream.seek(start)
        if self.in_memory:
            batches = arrow_csv.read_csv(stream, **options).to_batches()
        else:
            batches = arrow_csv.open_csv(stream, **options)
        yield from filter(len, batches if self._is_scored else map(_without_empty_rows, batches))

    def _is_row(self, cells: Sequence[str]) -> bool:
        """An empty row counts only if it has separators, or if the table's one column needs none."""
        if any(map(str.strip, cells)):
            return True
        has_separators = len(cells) > 1 and self._separator != " "
        return self._is_scored and (has_separators or len(self._all_columns) == 1)

    def _lines(self) -> Iterator[str]:
        try:
            with self._local.path.open(encoding="utf-8-sig", newline="") as text:
                yield from text
        except UnicodeError:
            raise undecodable(self._file) from None

    def _first_data_byte(self) -> int:
        with self._local.path.open("rb") as stream:
            mark = len(codecs.BOM_UTF8) * (stream.read(len(codecs.BOM_UTF8)) == codecs.BOM_UTF8)
        skipped = itertools.islice(self._lines(), self._lines_before_data)
        return mark + sum(len(line.encode()) for line in skipped)

    def _tidy(self) -> None:
        if not self._is_tidied:
            self._local = write_rows(self._rectangular_rows())
            self._separator, self._lines_before_data, self._is_tidied = ",", 0, True

    def _rectangular_rows(self) -> Iterator[list[str]]:
        file, width = self._file, len(self._all_columns)
        n_skipped = 0
        for row, text in self._rows_with_lines():
            cells = row.cells
            if row.first_line <= self._lines_before_data or not self._is_row(cells):
                continue
            if row.last_line > row.first_line and self._quotes.join_rows(cells, text):
                raise stray_quotes_error(file, row.first_line, row.last_line)
            if self._separator != " " and '"' not in text[0]:  # The `csv` module has dropped leading spaces.
                cells = text[0].rstrip("\r\n").split(self._separator)
            is_long = any(map(str.strip, cells[width:]))
            if not is_long and (len(cells) >= width or file.ragged == "pad" or not row.n_filled):
                yield cells[:width] + [""] * (width - len(cells))
            elif file.ragged == "skip":
                n_skipped += 1
            else:
                padding = "" if is_long else ", or fill them with missing values by --ragged pad"
                raise Id3SqlError(
                    f"Line {row.first_line:,} of {file} should have {width} cells but has {len(cells)}: "
                    f"{self._separator.join(cells)[:60]!r}. Mend it (a cell that holds "
                    f"{self._separator!r} needs quotes), or leave such rows out with "
                    f"{option('ragged', 'skip')}{padding}."
                )
        if n_skipped:
            _log.warning(f"Left out {n_skipped:,} ragged {'row' if n_skipped == 1 else 'rows'} of {file}.")

    def _rows_with_lines(self) -> Iterator[tuple[Row, list[str]]]:
        """Every row with its lines. A sentinel line shows whether a quote is still open at the end."""
        line = 1
        parsed, unparsed = itertools.tee(self._lines())
        try:
            for row in _rows(itertools.chain(parsed, [_END_OF_FILE]), self._separator):
                if row.cells == [_END_OF_FILE]:
                    return
                if row.cells and row.cells[-1].endswith(_END_OF_FILE):
                    break
                yield row, list(itertools.islice(unparsed, row.last_line - row.first_line + 1))
                line = row.last_line + 1
        except csv.Error:
            pass
        raise Id3SqlError(
            f"Line {line:,} of {self._file} opens a quote that is never closed. "
            'Close it, or write a quote as "" inside a quoted cell.'
        )


def write_rows(rows: Iterable[Iterable[str]]) -> LocalFile:
    copy = LocalFile()
    with copy.path.open("w", encoding="utf-8", newline="") as text:
        csv.writer(text).writerows(rows)
    return copy


def _rows(lines: Iterable[str], separator: str) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    last_line = 0
    for cells in reader:
        yield Row(cells, last_line + 1, reader.line_num)
        last_line = reader.line_num


def _filled_rows(head: Sequence[str], separator: str) -> list[Row]:
    rows = []
    with contextlib.suppress(csv.Error):  # The full parse reports it, with its line.
        for row in _rows(head, separator):
            if any(map(str.strip, row.cells)):
                rows.append(row)
    return rows


def _find_separator(head: Sequence[str], expected: Collection[str]) -> str:
    """The separator that sets an expected name apart, or else cuts the most rows into equally many cells."""
    wanted = {folded(name) for name in expected}
    text = "".join(head)

    def score(separator: str) -> tuple[bool, bool, int, bool]:
        rows = _filled_rows(head[:100], separator)
        width = usual_width(rows) if rows else 0
        even = [row for row in rows if len(row.cells) == width]
        names_a_column = any(folded(cell) in wanted for row in even for cell in row.cells)
        # On a tie the commas are decimal marks or prose.
        return names_a_column, width > 1, len(even), separator != ","

    present = [separator for separator in _SEPARATORS if separator == "," or separator in text]
    return max(present, key=score) if len(present) > 1 else ","


def _text_type(sample: Sequence[str]) -> pa.DataType:
    """Repetitive columns are kept as dictionaries, so that each distinct cell is examined once."""
    return TEXT_CODES if 2 * len(set(sample)) <= len(sample) else pa.string()


def _without_empty_rows(batch: pa.RecordBatch) -> pa.RecordBatch:
    empty = None
    # The first dictionary column without a blank settles it at almost no cost.
    for column in sorted(batch.columns, key=lambda column: column.type != TEXT_CODES):
        empty = is_blank(column) if empty is None else pc.and_(empty, is_blank(column))
        if not pc.any(empty).as_py():
            return batch
    return batch.filter(pc.invert(empty))
