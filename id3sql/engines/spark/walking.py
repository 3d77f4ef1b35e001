"""The body of the prediction UDF, which runs in the workers."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from id3sql.engines.spark.packing import Packing, in_groups
from id3sql.model.scorer import Scorer
from id3sql.tables.columns import MISSING_INTEGER

# Spark's batches are small. Scoring several at once shares the fixed costs, and lets the walk be compiled.
_ROWS_AT_ONCE = 100_000


def score_arrow(scorer: Scorer, packing: Packing, batches: Iterable[Any]) -> Iterator[pa.Array]:
    for group in in_groups(map(_as_tuple, batches), lambda arrays: len(arrays[0]), _ROWS_AT_ONCE):
        columns = [_joined(pieces) for pieces in zip(*group, strict=True)]
        arrays = scorer.arrays(packing.unpack(columns), len(columns[0]))
        scored, start = pa.StructArray.from_arrays(arrays, [f"x{place}" for place in range(len(arrays))]), 0
        for given in group:
            yield scored.slice(start, len(given[0]))
            start += len(given[0])


def score_pandas(scorer: Scorer, packing: Packing, batches: Iterable[Any]) -> Iterator[Any]:
    def to_arrow(cells: Any) -> pa.Array:
        return pa.array(cells, mask=(cells == MISSING_INTEGER).to_numpy() if cells.dtype == "int64" else None)

    for scored in score_arrow(scorer, packing, (tuple(map(to_arrow, _as_tuple(batch))) for batch in batches)):
        yield pa.RecordBatch.from_struct_array(scored).to_pandas()


def _as_tuple(arguments: Any) -> tuple[Any, ...]:
    return tuple(arguments) if isinstance(arguments, tuple | list) else (arguments,)


def _joined(pieces: tuple[pa.Array, ...]) -> pa.Array:
    """From pandas, a piece that is all NULL comes without a type."""
    kind = next((piece.type for piece in pieces if piece.type != pa.null()), pa.null())
    return pa.concat_arrays([piece.cast(kind) for piece in pieces])
