"""The body of the prediction UDF, which runs in the workers."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from id3sql.backends.binned.spark.row_encoding import RowEncoding
from id3sql.core.data.columns import block_rows
from id3sql.io.tasks import in_groups
from id3sql.kernel.batch_predictor import BatchPredictor


def score_arrow(
    batch_predictor: BatchPredictor, encoding: RowEncoding, batches: Iterable[Any]
) -> Iterator[pa.Array]:
    # Spark's batches are small. Scoring several at once shares the fixed costs, and repays compiling.
    min_rows = block_rows(len(encoding.columns)) // 4
    inputs = (arguments[: len(arguments) // 2] for arguments in batches)  # prediction.py passes each twice.
    for group in in_groups(inputs, lambda arrays: len(arrays[0]), min_rows):
        arrays = batch_predictor.arrays(encoding.unpack(group), sum(len(given[0]) for given in group))
        batch_predictor.unseen.warn_if_most()  # In the executor's log: the driver never sees the rows.
        scored, start = pa.StructArray.from_arrays(arrays, [f"x{index}" for index in range(len(arrays))]), 0
        for given in group:
            yield scored.slice(start, len(given[0]))
            start += len(given[0])


def score_pandas(
    batch_predictor: BatchPredictor, encoding: RowEncoding, batches: Iterable[Any]
) -> Iterator[Any]:
    arrays = (2 * [pa.array(cells) for cells in each[: len(each) // 2]] for each in batches)
    for scored in score_arrow(batch_predictor, encoding, arrays):
        yield pa.RecordBatch.from_struct_array(scored).to_pandas()
