"""Python objects as rows of a DataFrame. Spark moves a few large cells far faster than many small ones."""

from __future__ import annotations

import itertools
import pickle
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from id3sql.tables.columns import to_arrow

SCHEMA = "address int, parcel binary"
# Older Spark hands Python 10,000 rows at once whatever their size, so empty rows pad out the large ones.
_BYTES_A_ROW = 1024


def wrap(items: Iterable[Any], address_of: Callable[[Any], int] = lambda item: 0) -> Iterator[pa.RecordBatch]:
    for item in items:
        if item is not None:
            parcel = pickle.dumps(item, pickle.HIGHEST_PROTOCOL)
            n_rows = 1 + len(parcel) // _BYTES_A_ROW
            offsets = np.full(n_rows + 1, len(parcel), np.int32)
            offsets[0] = 0
            cells = pa.Array.from_buffers(
                pa.binary(), n_rows, [None, pa.py_buffer(offsets), pa.py_buffer(parcel)]
            )
            address = np.full(n_rows, address_of(item), np.int32)
            yield pa.RecordBatch.from_arrays([to_arrow(address), cells], ["address", "parcel"])


def unwrap(batches: Iterable[pa.RecordBatch]) -> Iterator[Any]:
    for batch in batches:
        parcels = batch.column("parcel")
        for row in np.flatnonzero(pc.binary_length(parcels).to_numpy()):
            yield pickle.loads(parcels[int(row)].as_buffer())


def merge_any(merge: Callable[[Iterable[Any]], Any], items: Iterable[Any]) -> Iterator[Any]:
    """The merger of the items, unless there are none."""
    items = iter(items)
    for first in items:
        yield merge(itertools.chain([first], items))
