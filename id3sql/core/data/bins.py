"""Features, their bins and their codes.

Code 0 is a missing cell. A category's code is its rank in sort order, from 1, and one past the last
is a value never seen. A number's code is 1 plus the count of edges below it.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from id3sql.core.compiling import compiled
from id3sql.core.data.columns import (
    MISSING_INTEGER,
    Categories,
    Cells,
    Column,
    as_floats,
    is_missing,
    to_numpy,
    to_python,
)
from id3sql.core.data.spellings import Spellings
from id3sql.core.errors import Id3SqlError, suggestion

_COMPILE_FROM_CELLS = 400_000


@dataclass(frozen=True, eq=False)
class Feature:
    """A column as a model knows it: `categories` in sort order, or else the `edges` of its bins.

    With `exact`, the edges are the column's distinct values; otherwise they are cuts between them. They
    are int64 for dates, timestamps and integers too large for a float, and float64 for other numbers.
    With `ordered`, the categories are levels in their own order, including any that no training row had.
    """

    name: str
    type: str
    categories: pa.Array | None = None
    edges: np.ndarray = None  # type: ignore[assignment]
    exact: bool = True
    has_missing: bool = False
    n_omitted: int = 0  # How many values `without_values` dropped.
    omitted_lookalikes: bool = False  # See `has_lookalikes`.
    ordered: bool = False
    zone: str | None = None  # The time zone in which the training table showed a timestamptz.

    @property
    def categorical(self) -> bool:
        return self.categories is not None

    @functools.cached_property
    def column(self) -> Column:
        spellings = Spellings(self.name, self.categories, self.has_missing) if self.type == "text" else None
        return Column(self.name, self.type, self.categorical, spellings, self.zone, self.edges)

    @property
    def n_codes(self) -> int:
        """How many codes the training rows can have, the missing one included."""
        if self.categories is not None:
            return len(self.categories) + self.n_omitted + 1
        return len(self.edges) + self.n_omitted + (1 if self.exact else 2)

    @functools.cached_property
    def has_lookalikes(self) -> bool:
        """Whether a collation, which may ignore case, accents and spaces, could confuse two categories."""
        if self.type != "text" or self.n_omitted:
            return self.omitted_lookalikes
        bare = pc.utf8_lower(self.categories)
        if not pc.all(pc.ascii_is_printable(bare)).as_py():
            bare = pc.replace_substring_regex(pc.utf8_normalize(bare, "NFKD"), r"[\p{Mn}\p{Cc}\p{Cf}]", "")
            bare = pc.replace_substring(bare, "ß", "ss")
        return len(pc.unique(pc.utf8_rtrim_whitespace(bare))) < len(bare)

    def splits_by_value(self, multiway: bool) -> bool:
        """Whether it gets a branch per value in a tree that is, or is not, multiway."""
        return multiway and self.categorical and not self.ordered

    def as_split(self) -> Feature:
        """The column as the split search sees it. Ordered levels are the numbers 1, 2 and so on."""
        if not self.ordered:
            return self
        ranks = np.arange(1.0, self.n_codes)
        return Feature(self.name, "integer", edges=ranks, has_missing=self.has_missing)

    def with_zone(self, source: Any) -> Feature:
        """Remember the training table's time zone, in which later times that lack one are read."""
        return replace(self, zone=source.zone_of(self.name)) if self.type == "timestamptz" else self

    def without_values(self) -> Feature:
        """For a column that no split uses: a model has no need of its values, which may be private."""
        if self.ordered:  # The user declared its levels, and a gain query needs their order.
            return self
        if self.categories is not None:
            empty, lookalikes = pa.nulls(0, self.categories.type), self.has_lookalikes
            return replace(self, categories=empty, n_omitted=self.n_codes - 1, omitted_lookalikes=lookalikes)
        return replace(self, edges=self.edges[:0].copy(), n_omitted=self.n_codes - 1) if self.exact else self

    @functools.cached_property
    def values(self) -> tuple[Any, ...]:
        """The categories as Python values; code c is `values[c - 1]`."""
        stored = [] if self.categories is None else self.categories.to_pylist()
        return tuple(to_python(value, self.type) for value in stored)

    @functools.cached_property
    def _heap(self) -> np.ndarray:
        return _as_heap(self.edges)

    def index_of(self, label: Any, option: str) -> int:
        """The index of a class that is given by its value or, as on the command line, by its text."""
        texts = [str(each) for each in self.values]
        if label in self.values:
            return self.values.index(label)
        if str(label) in texts:
            return texts.index(str(label))
        raise Id3SqlError(f"{option} names {label!r}, which is not a class. {suggestion(str(label), texts)}")

    def encode(self, cells: Cells, out: np.ndarray, large: bool) -> None:
        """Write each cell's bin code to `out`. `large` says that compiling the search pays."""
        if isinstance(cells, Categories):
            cells = self.with_gaps_settled(cells)
            codes = self.category_codes(cells.values, cells.indices)
            np.take(codes.astype(out.dtype), cells.indices, out=out, mode="clip")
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

    def with_gaps_settled(self, cells: Categories) -> Categories:
        """See `Spellings.with_gaps_settled`. Other types are left as they are."""
        return self.column.spellings.with_gaps_settled(cells) if self.column.spellings else cells

    def classes_of(self, values: pa.Array, rows: np.ndarray | None = None) -> tuple[np.ndarray, list[Any]]:
        """Of a label: `category_codes` less 1, with those that are no class numbered on; and their values."""
        classes = self.category_codes(values, rows) - 1
        unknown = np.flatnonzero(classes == len(self.values))
        classes[unknown] += np.arange(len(unknown))
        return classes, [to_python(values[index - 1].as_py(), self.type) for index in unknown]

    def category_codes(self, values: pa.Array, rows: np.ndarray | None = None) -> np.ndarray:
        """The code of a missing cell, then of each of `values`. For `rows`, see `Spellings.indices_of`."""
        assert self.categories is not None
        if self.column.spellings:
            return np.concatenate([[0], self.column.spellings.indices_of(values, rows) + 1])
        known = self.categories
        if values.type != known.type:  # Integers that have become floats, or the reverse.
            values, known = values.cast(pa.float64(), safe=False), known.cast(pa.float64(), safe=False)
        indices = to_numpy(pc.index_in(values, value_set=known), missing=len(known))
        return np.concatenate([[0], indices + 1])


def _as_heap(edges: np.ndarray) -> np.ndarray:
    """A complete search tree of the edges, in which the children of index i are 2i and 2i + 1."""
    size = 1 << len(edges).bit_length()
    padded = np.concatenate([edges, np.full(size - len(edges), infinite_threshold(edges.dtype))])
    strides = (size >> depth for depth in range(size.bit_length() - 1))
    return np.concatenate([padded[:1], *(padded[stride // 2 - 1 :: stride] for stride in strides)])


def _descend(cells: np.ndarray, heap: np.ndarray, missing: Any, indices: np.ndarray, out: np.ndarray) -> None:
    """`np.searchsorted` with no branches, for many cells at a time; some fifteen times faster."""
    for start in range(0, len(cells), len(indices)):
        values, codes = cells[start : start + len(indices)], out[start : start + len(indices)]
        indices[:] = 1
        while indices[0] < len(heap):
            for row in range(len(values)):
                indices[row] += indices[row] + np.uint64(heap[indices[row]] < values[row])
        for row in range(len(values)):
            present = (values[row] == values[row]) & (values[row] != missing)
            codes[row] = (indices[row] - np.uint64(len(heap) - 1)) * np.uint64(present)


def encode_columns(features: list[Feature], columns: list[Cells], n_rows: int, n_codes: int) -> np.ndarray:
    """The codes, a row of the matrix for each feature."""
    codes = np.empty((len(features), n_rows), code_type(n_codes))
    for feature, cells, out in zip(features, columns, codes, strict=True):
        feature.encode(cells, out, large=codes.size >= _COMPILE_FROM_CELLS)
    return codes


def code_type(n_codes: int) -> np.dtype:
    return np.min_scalar_type(n_codes - 1)


def infinite_threshold(dtype: np.dtype) -> Any:
    """The threshold that every value passes."""
    return np.inf if dtype.kind == "f" else np.iinfo(np.int64).max
