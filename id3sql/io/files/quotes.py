"""Telling a cell of several lines from rows that two stray quotes have joined into one cell."""

from __future__ import annotations

import csv
import functools
import re
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from id3sql.core.data.file_options import File
from id3sql.core.errors import Id3SqlError

_LINE_END = re.compile(r"\r\n?|\n")
_DIGITS = re.compile(r"[+-]?\d[\d.,]*")


def rows_with_line_ends(batch: pa.RecordBatch) -> list[list[str]]:
    found = None
    for column in batch.columns:
        is_coded = pa.types.is_dictionary(column.type)
        cells = column.dictionary if is_coded else column
        text = cells.buffers()[2]
        # The smallest byte rules out most columns, far faster than a search of each cell.
        if text is None or np.frombuffer(text, np.uint8).min(initial=255) > ord("\r"):
            continue
        broken = pc.match_substring_regex(cells, "[\r\n]")
        broken = broken.take(column.indices) if is_coded else broken
        found = broken if found is None else pc.or_kleene(found, broken)
    if found is None:
        return []
    columns = [column.filter(found).to_pylist() for column in batch.columns]
    return [[cell or "" for cell in row] for row in zip(*columns, strict=True)]


class StrayQuotes:
    """`sample` holds some rows of the table, which show what each column's cells look like."""

    def __init__(self, separator: str, width: int, sample: Sequence[Sequence[str]]) -> None:
        self._separator, self._width = separator, width
        self._sample = sample

    @functools.cached_property
    def _known(self) -> set[tuple[int, str]]:
        return {shape for cells in self._sample for shape in _shapes(cells)}

    def may_join_rows(self, cells: Sequence[str]) -> bool:
        return any(self._even_lines(cells))

    def join_rows(self, cells: Sequence[str], text: Sequence[str]) -> bool:
        """`text` holds the row's lines as they are in the file."""
        return any(
            self._look_like_rows(lines, cells, position) or not self._is_well_quoted(text)
            for position, lines in self._even_lines(cells)
        )

    def _even_lines(self, cells: Sequence[str]) -> Iterator[tuple[int, list[list[str]]]]:
        """The position and lines of each cell whose lines, without the quotes, would be full rows."""
        for position, cell in enumerate(cells):
            if "\n" not in cell and "\r" not in cell:
                continue
            lines = [line.split(self._separator) for line in _LINE_END.split(cell)]
            # The cells outside the quotes are in their columns either way, so they are no evidence.
            lines[0] = [""] * position + lines[0]
            lines[-1] += [""] * (len(cells) - position - 1)
            lines = [line for line in lines if len(line) > 1 or line[0].strip()]
            even = [line for line in lines if len(line) == self._width]
            if len(even) >= max(2, 0.9 * len(lines)):
                yield position, even

    def _is_well_quoted(self, text: Sequence[str]) -> bool:
        try:
            list(csv.reader(text, delimiter=self._separator, skipinitialspace=True, strict=True))
        except csv.Error:
            return False
        return True

    def _look_like_rows(self, lines: list[list[str]], row: Sequence[str], quoted: int) -> bool:
        """Whether the lines hold values like those of the columns in which they would fall."""
        swallowed = [
            shape for line in lines for shape in _shapes(line) if shape[0] != quoted or len(row) == 1
        ]
        counts = Counter([*swallowed, *_shapes(row)])
        n_alike = sum(shape in self._known or counts[shape] > 1 for shape in swallowed)
        return 2 * n_alike >= len(lines) - 1


def stray_quotes_error(file: File, first_line: int, last_line: int) -> Id3SqlError:
    return Id3SqlError(
        f"A quote on line {first_line:,} of {file} and one on line {last_line:,} make one cell of lines that "
        'look like rows. Remove the quotes, or write each as "" inside a quoted cell. If those lines are one '
        "cell, save the table as Parquet."
    )


def _shapes(cells: Sequence[str]) -> list[tuple[int, str]]:
    """The filled cells by column, with all numbers made alike."""
    return [(position, _DIGITS.sub("0", cell.strip())) for position, cell in enumerate(cells) if cell.strip()]
