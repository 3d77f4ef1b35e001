"""Python objects as rows of a DataFrame. Spark moves their bytes far faster than it would their cells."""

from __future__ import annotations

import itertools
import secrets
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from id3sql.backends.binned.spark.pickling import dumps, loads
from id3sql.core.data.columns import to_arrow, to_numpy

SCHEMA = "partition_key int, block_id bigint, size bigint, start bigint, piece binary"
# Pieces this small strain no heap, and older Spark hands Python 10,000 rows at once whatever their size.
_PIECE_BYTES = 2048
_BATCH_BYTES = 2**19


def serialize(
    items: Iterable[Any], key_of: Callable[[Any], int] = lambda item: 0
) -> Iterator[pa.RecordBatch]:
    """Pickle each item and cut it into rows of `SCHEMA`. `key_of` gives its key for a shuffle."""
    for item in items:
        if item is None:
            continue
        content = dumps(item)
        partition_key, block_id = np.int32(key_of(item)), secrets.randbits(63)
        for first in range(0, len(content), _BATCH_BYTES):
            part = content[first : first + _BATCH_BYTES]
            offsets = np.append(np.arange(0, len(part), _PIECE_BYTES), len(part))
            n_rows = len(offsets) - 1
            buffers = [None, pa.py_buffer(offsets.astype(np.int32)), part]
            columns = [to_arrow(np.full(n_rows, value)) for value in (partition_key, block_id, len(content))]
            columns += [to_arrow(first + offsets[:-1]), pa.Array.from_buffers(pa.binary(), n_rows, buffers)]
            yield pa.RecordBatch.from_arrays(columns, ["partition_key", "block_id", "size", "start", "piece"])


def deserialize(batches: Iterable[pa.RecordBatch]) -> Iterator[Any]:
    """The items that `serialize` serialized. Their rows may come in any order."""
    contents: dict[int, np.ndarray] = {}
    received: Counter[int] = Counter()
    for batch in filter(len, batches):
        block_ids, sizes, starts = (to_numpy(batch.column(name)) for name in ("block_id", "size", "start"))
        breaks = np.flatnonzero((np.diff(block_ids) != 0) | (np.diff(starts) != _PIECE_BYTES)) + 1
        for first, stop in itertools.pairwise([0, *breaks.tolist(), len(batch)]):
            block_id, run = block_ids[first], bytes_of(batch.column("piece").slice(first, stop - first))
            if block_id not in contents:
                contents[block_id] = np.empty(sizes[first], np.uint8)
            contents[block_id][starts[first] : starts[first] + len(run)] = run
            received[block_id] += len(run)
            if received[block_id] == sizes[first]:
                yield loads(contents.pop(block_id).data)
    if contents:
        raise RuntimeError("Spark delivered only part of a block of rows.")


def bytes_of(cells: pa.Array) -> np.ndarray:
    """The bytes of a binary array's cells, one after another."""
    offsets = np.frombuffer(cells.buffers()[1], np.int64 if cells.type == pa.large_binary() else np.int32)
    start, stop = offsets[cells.offset], offsets[cells.offset + len(cells)]
    return np.frombuffer(cells.buffers()[2], np.uint8)[start:stop]


def merge_any(merge: Callable[[Iterable[Any]], Any], items: Iterable[Any]) -> Iterator[Any]:
    """Yield `merge(items)`, or nothing if there are no items."""
    items = iter(items)
    for first in items:
        yield merge(itertools.chain([first], items))
