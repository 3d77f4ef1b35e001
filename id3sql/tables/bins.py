"""Features, their bins and their codes.

Code 0 is a missing cell. A category's code is its place in sort order, from 1, and one past the last
is a value never seen. A number's code is 1 plus the count of edges below it.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from id3sql.compiling import compiled
from id3sql.errors import Id3SqlError, suggestion
from id3sql.tables.columns import (
    MISSING_INTEGER,
    TIME_TYPES,
    Categories,
    Cells,
    Column,
    as_floats,
    is_missing,
    to_numpy,
    to_python,
)

_TAIL_CUTS = 4
_COMPILE_FROM_CELLS = 400_000


@dataclass(frozen=True, eq=False)
class Feature:
    """A column as a model knows it: `categories` in sort order, or else the `edges` of its bins.

    With `exact`, the edges are the column's distinct values; otherwise they are cuts between them. They
    are int64 for dates, timestamps and integers too large for a float, and float64 for other numbers.
    """

    name: str
    type: str
    categories: pa.Array | None = None
    edges: np.ndarray = None  # type: ignore[assignment]
    exact: bool = True
    has_missing: bool = False

    @property
    def categorical(self) -> bool:
        return self.categories is not None

    @property
    def column(self) -> Column:
        return Column(self.name, self.type, self.categorical)

    @property
    def n_codes(self) -> int:
        """How many codes the training rows can have, the missing one included."""
        if self.categories is not None:
            return len(self.categories) + 1
        return len(self.edges) + (1 if self.exact else 2)

    @functools.cached_property
    def values(self) -> tuple[Any, ...]:
        """The categories as Python values; code c is `values[c - 1]`."""
        stored = [] if self.categories is None else self.categories.to_pylist()
        return tuple(to_python(value, self.type) for value in stored)

    @functools.cached_property
    def _heap(self) -> np.ndarray:
        return _as_heap(self.edges)

    def index_of(self, label: Any, option: str) -> int:
        """The place of a class that is given by its value or, as on the command line, by its text."""
        texts = [str(each) for each in self.values]
        if label in self.values:
            return self.values.index(label)
        if str(label) in texts:
            return texts.index(str(label))
        raise Id3SqlError(f"{option} names {label!r}, which is not a class. {suggestion(str(label), texts)}")

    def encode(self, cells: Cells, out: np.ndarray, large: bool) -> None:
        if isinstance(cells, Categories):
            np.take(self.category_codes(cells.values).astype(out.dtype), cells.indices, out=out, mode="clip")
            return
        edges = self.edges
        if cells.dtype != edges.dtype:
            cells, edges = as_floats(cells), edges.astype(np.float64)
        if not large or len(edges) == 0:
            out[:] = np.where(is_missing(cells), 0, np.searchsorted(edges, cells) + 1)
        else:
            cells = np.ascontiguousarray(cells).view()
            cells.flags.writeable = False  # Numba would compile once for each kind of array.
            missing = np.nan if edges.dtype.kind == "f" else MISSING_INTEGER
            heap = self._heap if edges is self.edges else _as_heap(edges)
            compiled(_descend)(cells, heap, missing, np.empty(512, np.uint64), out)

    def category_codes(self, values: pa.Array) -> np.ndarray:
        """The code of a missing cell, then of each of `values`."""
        assert self.categories is not None
        known = self.categories
        if values.type != known.type:  # Integers that have become floats, or the reverse.
            values, known = values.cast(pa.float64(), safe=False), known.cast(pa.float64(), safe=False)
        places = to_numpy(pc.index_in(values, value_set=known), missing=len(known))
        return np.concatenate([[0], places + 1])


def _as_heap(edges: np.ndarray) -> np.ndarray:
    """A complete search tree of the edges, in which the children of place p are 2p and 2p + 1."""
    size = 1 << len(edges).bit_length()
    padded = np.concatenate([edges, np.full(size - len(edges), beyond_all(edges.dtype))])
    strides = (size >> depth for depth in range(size.bit_length() - 1))
    return np.concatenate([padded[:1], *(padded[stride // 2 - 1 :: stride] for stride in strides)])


def _descend(cells: np.ndarray, heap: np.ndarray, missing: Any, places: np.ndarray, out: np.ndarray) -> None:
    """`np.searchsorted` with no branches, for many cells at a time; some fifteen times faster."""
    for start in range(0, len(cells), len(places)):
        values, codes = cells[start : start + len(places)], out[start : start + len(places)]
        places[:] = 1
        while places[0] < len(heap):
            for row in range(len(values)):
                places[row] += places[row] + np.uint64(heap[places[row]] < values[row])
        for row in range(len(values)):
            present = (values[row] == values[row]) & (values[row] != missing)
            codes[row] = (places[row] - np.uint64(len(heap) - 1)) * np.uint64(present)


def encode_columns(features: list[Feature], columns: list[Cells], n_rows: int, n_codes: int) -> np.ndarray:
    """The codes, a row of the matrix for each feature."""
    codes = np.empty((len(features), n_rows), code_type(n_codes))
    for feature, cells, out in zip(features, columns, codes, strict=True):
        feature.encode(cells, out, large=codes.size >= _COMPILE_FROM_CELLS)
    return codes


def threshold_bits(
    features: Sequence[Feature], chosen: np.ndarray, low: np.ndarray, high: np.ndarray
) -> np.ndarray:
    """For numeric features, the middle of each gap between two codes, viewed as int64.

    A high code of 0 sets the missing against the rest. All features are done at once, since a forest of
    wide tables would otherwise spend longer here than growing.
    """
    edges = [np.zeros(0) if feature.categorical else feature.edges for feature in features]
    bits = np.concatenate([*(each.view(np.int64) for each in edges), np.zeros(1, np.int64)])
    first = np.cumsum([0, *map(len, edges)])[chosen]
    exact = np.array([feature.exact for feature in features])[chosen]
    kinds = np.array(
        [each.type if row.dtype.kind == "i" else "float" for each, row in zip(features, edges, strict=True)]
    )
    # Sampled bins have no values to go between, so they take the edge nearest the middle.
    middles = bits.take(first + (low + high - 3) // 2, mode="clip")
    for kind in set(kinds.tolist()):
        dtype, own = np.dtype(np.float64 if kind == "float" else np.int64), (kinds == kind)[chosen]
        between = np.flatnonzero(own & exact & (high > 0))
        below, above = (bits[first[between] + code[between] - 1].view(dtype) for code in (low, high))
        middles[between] = tidy_middles(below, above, kind).view(np.int64)
        middles.view(dtype)[own & (high == 0)] = beyond_all(dtype)
    return middles


def code_type(n_codes: int) -> np.dtype:
    return np.min_scalar_type(n_codes - 1)


def beyond_all(dtype: np.dtype) -> Any:
    """The threshold that every value passes."""
    return np.inf if dtype.kind == "f" else np.iinfo(np.int64).max


def tidy_middles(low: np.ndarray, high: np.ndarray, kind: str) -> np.ndarray:
    """For each gap a value t with low <= t < high: its middle, less the digits that are only noise."""
    if low.dtype.kind == "i":
        middle = (low >> 1) + (high >> 1) + (low & high & 1)
        on_the_second = middle - middle % 1_000_000
        return np.where((on_the_second >= low) & kind.startswith("timestamp"), on_the_second, middle)
    with np.errstate(all="ignore"):
        middle = low / 2 + high / 2
        digits = 4 - np.floor(np.log10(high - low))
        scale = 10.0 ** np.abs(digits)
        tidy = np.where(digits >= 0, np.round(middle * scale) / scale, np.round(middle / scale) * scale)
        chosen = np.where(np.isfinite(low), low, np.where(np.isfinite(high), np.nextafter(high, low), 0.0))
    for better in (middle, tidy):
        chosen = np.where(np.isfinite(better) & (low <= better) & (better < high), better, chosen)
    return chosen + 0.0


def edge_values(values: np.ndarray, kind: str, largest: float) -> np.ndarray:
    """Sorted values in the type of their feature's edges; `largest` is the column's largest magnitude."""
    return values if kind in TIME_TYPES or largest >= 2**52 else values.astype(np.float64)


def equal_frequency_cuts(values: np.ndarray, counts: np.ndarray, max_bins: int, kind: str) -> np.ndarray:
    """At most `max_bins - 1` cuts between sorted distinct values, a few of them in the far tails."""
    if len(values) <= max_bins:
        return tidy_middles(values[:-1], values[1:], kind)
    n_tail = _TAIL_CUTS if max_bins >= 64 else 0
    # A frequent value gets a bin of its own, and leaves the other bins to the other values.
    heavy = np.flatnonzero(counts >= 4 * counts.sum() / max_bins)
    rest = counts.astype(np.float64)
    rest[heavy] = 0
    running = np.cumsum(rest)
    n_bins = max_bins - 2 * n_tail - 2 * len(heavy)
    tails = 3.0 ** -np.arange(1, n_tail + 1) / n_bins
    shares = np.concatenate([np.arange(1, n_bins) / n_bins, tails, 1 - tails])
    after = np.concatenate([np.searchsorted(running, shares * running[-1]), heavy - 1, heavy])
    after = np.unique(np.clip(after, 0, len(values) - 2))
    return tidy_middles(values[after], values[after + 1], kind)
