"""A sample of a column's distinct values, chosen by hash, so that no order or partitioning changes it."""

from __future__ import annotations

import numpy as np
import pyarrow.compute as pc

from id3sql.core.data.columns import to_arrow, to_numpy
from id3sql.core.data.hashing import ODD

_MAX_HASH = 2**64 - 1

Part = tuple[np.ndarray, np.ndarray]


class ValueSample:
    """The `size` distinct numbers of smallest hash, each with exact sums over the rows that have it.

    It depends on no other column. A value is as likely to be taken however many rows have it, so a sparse
    column's few values are all kept. The hash of 0 is 0, so that is always taken.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self._limit = _MAX_HASH  # No value of a larger hash is in the sample.
        self._parts: list[Part] = []  # Each has ascending values.
        self._is_merged = False

    @property
    def is_complete(self) -> bool:
        self.settle()
        return self._limit == _MAX_HASH

    @property
    def n_distinct(self) -> float:
        """In the whole column; an estimate unless the sample is complete."""
        return len(self.settle()[0]) * (_MAX_HASH / self._limit)

    def admits(self, values: np.ndarray) -> np.ndarray:
        return np.flatnonzero(_hashes(values) <= np.uint64(self._limit))

    def add(self, values: np.ndarray, amounts: np.ndarray | None = None) -> None:
        """`amounts` has a column for each sum. Without it, the one sum is the count of rows."""
        if self._limit == _MAX_HASH and len(pc.unique(to_arrow(values[:1000]))) < 900:
            self._keep(_sorted_sums(*sum_by_value(values, amounts)))
            return
        # Where most values differ, those of the very smallest hashes fill the sample, and the rest can go.
        hashes = _hashes(values)
        estimate = _MAX_HASH * self.size // max(len(values), 1) * 5 // 4
        for limit in sorted({min(estimate, self._limit), self._limit}):
            rows = np.flatnonzero(hashes <= np.uint64(limit))
            part = _sorted_sums(values.take(rows), None if amounts is None else amounts.take(rows, axis=0))
            if len(part[0]) > self.size:
                self._limit = limit
                break
        self._keep(part)

    def merge(self, other: ValueSample) -> ValueSample:
        self._limit = min(self._limit, other._limit)
        for part in other._parts:
            self._keep(part)
        return self

    def settle(self) -> Part:
        """Merge the parts and cut them to `size`. Returns the values, ascending, and their sums."""
        if not self._parts:
            return np.empty(0), np.empty((0, 1))
        if self._is_merged:
            return self._parts[0]
        values, sums = (np.concatenate(arrays) for arrays in zip(*self._parts, strict=True))
        rows = self.admits(values)
        values, sums = values.take(rows), sums.take(rows, axis=0)
        if len(self._parts) > 1:
            values, sums = _sorted_sums(values, sums)
        if len(values) > self.size:
            self._limit = int(np.partition(_hashes(values), self.size - 1)[self.size - 1])
            rows = self.admits(values)
            values, sums = values.take(rows), sums.take(rows, axis=0)
        self._parts, self._is_merged = [(values, sums)], True
        return values, sums

    def _keep(self, part: Part) -> None:
        self._parts.append(part)
        self._is_merged = False
        if sum(len(values) for values, _ in self._parts) > 3 * self.size:
            self.settle()


def _sorted_sums(values: np.ndarray, amounts: np.ndarray | None) -> Part:
    """By sorting, which beats hashing where most values differ. A stable sort merges sorted runs quickly."""
    if amounts is None:
        distinct, counts = np.unique(values, return_counts=True)
        return distinct, counts.astype(np.float64)[:, None]
    order = np.argsort(values, kind="stable")
    values, amounts = values.take(order), amounts.take(order, axis=0)
    firsts = np.flatnonzero(np.concatenate([[True], values[1:] != values[:-1]])[: len(values)])
    if len(firsts) == len(values):
        return values, amounts
    return values.take(firsts), np.add.reduceat(amounts, firsts)


def sum_by_value(values: np.ndarray, amounts: np.ndarray | None) -> Part:
    """The distinct values, in no order, and their sums or else their counts."""
    if amounts is None:
        distinct, counts = pc.value_counts(to_arrow(values)).flatten()
        return to_numpy(distinct), to_numpy(counts).astype(np.float64)[:, None]
    encoded = to_arrow(values).dictionary_encode()
    indices, distinct = to_numpy(encoded.indices), to_numpy(encoded.dictionary)
    return distinct, np.column_stack([np.bincount(indices, column, len(distinct)) for column in amounts.T])


def _hashes(values: np.ndarray) -> np.ndarray:
    """The same for an integer and its float, since pandas makes floats of integers with nulls."""
    return values.astype(np.float64, copy=False).view(np.uint64) * ODD
