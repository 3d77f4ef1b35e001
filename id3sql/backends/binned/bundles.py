"""The melt of a large table groups by one number a cell, which Spark counts several times faster than four.

That number holds the node, the class, a bundle of features with few values, and their codes as its digits.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from id3sql.core.compiling import compiled

# The groups of a level should stay in the processor's cache, and be far fewer than the rows.
_MOST_GROUPS = 40_000
_ROWS_A_GROUP = 25
_FROM_CELLS = 2_000_000


class Bundles(NamedTuple):
    """Members are numbered through all bundles: bundle b has those from `firsts[b]` up to the next's."""

    firsts: np.ndarray
    features: np.ndarray
    strides: np.ndarray  # What a member's code is multiplied by.
    sizes: np.ndarray
    n_accumulators: int  # The open nodes times the classes.

    @property
    def n_bundles(self) -> int:
        return len(self.firsts) - 1

    @property
    def n_digits(self) -> int:
        """How many numbers the fullest bundle can be."""
        return int((self.strides * self.sizes).max())

    @property
    def cell_type(self) -> np.dtype:
        return np.dtype(
            np.int32 if self.n_accumulators * self.n_bundles * self.n_digits < 2**31 else np.int64
        )

    def cells(self, codes: np.ndarray, accumulators: np.ndarray) -> np.ndarray:
        """A row of numbers for each bundle. `accumulators` number each row's node and class."""
        cells = np.empty((self.n_bundles, len(codes)), self.cell_type)
        lowest = accumulators.astype(self.cell_type) * (self.n_bundles * self.n_digits)
        compiled(_fill)(codes, lowest, self.firsts, self.features, self.strides, self.n_digits, cells)
        return cells


def plan_bundles(sizes: Sequence[int], n_rows: int, n_accumulators: int) -> Bundles | None:
    """From each feature's number of codes, and the nodes times the classes; None for a small table."""
    if n_rows * len(sizes) < _FROM_CELLS:
        return None
    most_groups = max(min(_MOST_GROUPS, n_rows // _ROWS_A_GROUP), 2 * n_accumulators * sum(sizes))
    for limit in (4096, 2048, 1024, 512, 256, 128, 64, 32):
        waiting, bundles, n_groups = sorted(range(len(sizes)), key=sizes.__getitem__), [], 0
        while waiting:  # The largest that is left, filled up with the smallest.
            bundles.append([waiting.pop()])
            product = sizes[bundles[-1][0]]
            while waiting and product * sizes[waiting[0]] <= limit:
                product *= sizes[waiting[0]]
                bundles[-1].append(waiting.pop(0))
            n_groups += product * n_accumulators
        if n_groups <= min(most_groups, n_rows * len(bundles) // _ROWS_A_GROUP):
            if len(bundles) <= 0.8 * len(sizes):
                return _described(bundles, np.array(sizes), n_accumulators)
            break
    return _described([[feature] for feature in range(len(sizes))], np.array(sizes), n_accumulators)


def _described(bundles: list[list[int]], sizes: np.ndarray, n_accumulators: int) -> Bundles:
    features = np.concatenate(bundles)
    strides = np.concatenate([np.cumprod([1, *sizes[members[:-1]]]) for members in bundles])
    firsts = np.cumsum([0, *map(len, bundles)])
    firsts, features, strides, sizes = (
        array.astype(np.uint32) for array in (firsts, features, strides, sizes[features])
    )
    return Bundles(firsts, features, strides, sizes, n_accumulators)


def _fill(
    codes: np.ndarray,
    lowest: np.ndarray,
    firsts: np.ndarray,
    features: np.ndarray,
    strides: np.ndarray,
    n_digits: int,
    cells: np.ndarray,
) -> None:
    for start in range(0, len(codes), 128):
        rows, own_lowest = codes[start : start + 128], lowest[start : start + 128]
        for bundle in range(len(cells)):
            out = cells[bundle, start : start + 128]
            for row in range(len(rows)):
                out[row] = own_lowest[row] + bundle * n_digits
            for member in range(firsts[bundle], firsts[bundle + 1]):
                feature, stride = features[member], strides[member]
                for row in range(len(rows)):
                    out[row] += rows[row, feature] * stride
