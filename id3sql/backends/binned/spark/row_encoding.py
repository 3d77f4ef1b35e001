"""Rows cross from the JVM to Python as at most three cells: all the text, the floats and the integers.

Spark's cost is by the cell, and is highest for strings, so this is several times faster than sending the
columns as they are. This module runs in the workers too.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from id3sql.backends.binned.spark.dictionary_encoding import END, NULL, split_columns
from id3sql.core.data.columns import (
    MISSING_INTEGER,
    STORAGE,
    Cells,
    Column,
    block_rows,
    to_arrow,
    to_cells,
    to_numpy,
)
from id3sql.core.sql.dialects import SPARK
from id3sql.io.tasks import in_groups

# For more columns than this, Spark's whole-stage code is too long for the JVM to compile as one method.
_MAX_CODEGEN_COLUMNS = 40
# Stands for NULL among integer categories, where the least integer is a value like any other.
_NULL_CATEGORY = -0x61C8864680B583EB


class RowEncoding:
    """`for_pandas` leaves each number a cell of its own, as pandas has no fast or exact arrays in cells."""

    def __init__(self, columns: Sequence[Column], for_pandas: bool = False) -> None:
        self.columns, self.for_pandas = list(columns), for_pandas
        self.texts = [index for index, column in enumerate(columns) if column.type == "text"]
        self.floats = [index for index, column in enumerate(columns) if STORAGE[column.type] == pa.float64()]
        integers = sorted(set(range(len(columns))) - {*self.texts, *self.floats})
        groups = [[index] for index in (*self.floats, *integers)] if for_pandas else [self.floats, integers]
        self.groups = [group for group in groups if group]

    def expressions(self, cells: Sequence[str]) -> list[str]:
        """What to select, given an expression for each column's stored form."""
        selected = []
        for group in self.groups:
            numbers = [
                cells[index] if index in self.floats else self._integer(cells[index], self.columns[index])
                for index in group
            ]
            selected.append(numbers[0] if self.for_pandas else f"array({', '.join(numbers)})")
        if self.texts:
            # Joined as bytes, since a native engine need not keep a string that is not UTF-8.
            parts = (f"coalesce(BINARY({cells[index]}), X'{NULL.hex()}'), X'{END:x}'" for index in self.texts)
            selected.append(f"BINARY(concat({', '.join(parts)}))")
        if len(cells) > _MAX_CODEGEN_COLUMNS:
            selected[0] = SPARK.large_expression.format(column=cells[0], expression=selected[0])
        return selected

    def unpack(self, batches: Sequence[Sequence[pa.Array]]) -> list[Cells]:
        """Decode batches of what `expressions` selects into one block of columns."""
        cells: dict[int, Cells] = {}
        selected = list(zip(*batches, strict=True))
        for group, arrays in zip(self.groups, selected, strict=False):
            flat = arrays if self.for_pandas else [array.flatten() for array in arrays]
            missing = np.nan if group[0] in self.floats else MISSING_INTEGER
            by_column = np.concatenate(
                [to_numpy(each, missing).reshape(-1, len(group)).T for each in flat],
                axis=1,
                out=np.empty((len(group), sum(map(len, arrays))), type(missing)),
            )
            for index, numbers in zip(group, by_column, strict=True):
                cells[index] = _as_cells(numbers, self.columns[index])
        if self.texts:
            cells.update(zip(self.texts, split_columns(list(selected[-1]), len(self.texts)), strict=True))
        return [cells[index] for index in range(len(self.columns))]

    def blocks(self, batches: Iterable[pa.RecordBatch]) -> Iterator[list[Cells]]:
        """Spark's batches are small, so several make a block."""
        for group in in_groups(batches, len, block_rows(len(self.columns)) // 2):
            yield self.unpack([batch.columns for batch in group])

    def _integer(self, cell: str, column: Column) -> str:
        """NULL is sent as the integer that stands for it, as in `to_cells`."""
        if column.categorical:
            return f"coalesce(BIGINT({cell}), {_NULL_CATEGORY}L)"
        return f"nvl2({cell}, greatest(BIGINT({cell}), {MISSING_INTEGER + 1}L), {MISSING_INTEGER}L)"


def _as_cells(numbers: np.ndarray, column: Column) -> Cells:
    if not column.categorical:
        return numbers
    is_float = numbers.dtype.kind == "f"
    array = to_arrow(numbers) if is_float else pa.array(numbers, mask=numbers == _NULL_CATEGORY)
    return to_cells(array.cast(STORAGE[column.type]), column)
