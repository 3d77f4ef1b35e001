"""What every format provides: the file's cells, before any text is read as numbers or dates."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import Protocol

import pyarrow as pa

# Several batches are in use at once, and each is copied on its way to the fit.
BATCHES_IN_MEMORY = 32


class Reader(Protocol):
    schema: pa.Schema
    untyped: Collection[str]
    """The columns whose type the file does not state."""
    index: Collection[str]
    """The columns that hold an unnamed pandas index. They are passed on, but never learned from."""
    has_header: bool
    """Whether the file names its columns."""
    in_memory: bool

    def batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]: ...

    def levels_of(self, name: str) -> pa.Array | None:
        """Lowest first, of ordered categories. Of the formats, only Parquet keeps them."""
        return None


def holds_whole_numbers(floats: pa.Array) -> bool:
    try:
        floats.cast(pa.int64())
    except pa.ArrowInvalid:
        return False
    return True


def batch_of(columns: Sequence[pa.Array], schema: pa.Schema, n_rows: int) -> pa.RecordBatch:
    """A batch that keeps its row count even when it has no columns."""
    if columns:
        return pa.RecordBatch.from_arrays(list(columns), schema=schema)
    return pa.RecordBatch.from_arrays([pa.nulls(n_rows)], names=["rows"]).select([])
