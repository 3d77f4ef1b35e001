"""The body of the prediction UDF, which runs in the workers."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from id3sql.engines.spark.packing import Packing, in_groups
from id3sql.model.scorer import Scorer
from id3sql.tables.columns import block_rows


def score_arrow(scorer: Scorer, packing: Packing, batches: Iterable[Any]) -> Iterator[pa.Array]:
    # Spark's batches are small. Scoring several at once shares the fixed costs, and lets the walk compile.
    most = block_rows(len(packing.columns)) // 4
    once = (arguments[: len(arguments) // 2] for arguments in batches)  # See predict.py.
    for group in in_groups(once, lambda arrays: len(arrays[0]), most):
        arrays = scorer.arrays(packing.unpack(group), sum(len(given[0]) for given in group))
        scored, start = pa.StructArray.from_arrays(arrays, [f"x{place}" for place in range(len(arrays))]), 0
        for given in group:
            yield scored.slice(start, len(given[0]))
            start += len(given[0])


def score_pandas(scorer: Scorer, packing: Packing, batches: Iterable[Any]) -> Iterator[Any]:
    for scored in score_arrow(
        scorer, packing, (2 * [pa.array(cells) for cells in each[: len(each) // 2]] for each in batches)
    ):
        yield pa.RecordBatch.from_struct_array(scored).to_pandas()
