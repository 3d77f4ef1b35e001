"""Several features of few values as the digits of one number, so that the melt has fewer cells to count."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from id3sql.compiling import compiled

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

    @property
    def n_digits(self) -> int:
        """How many numbers the fullest bundle can be."""
        return int((self.strides * self.sizes).max())

    def pack(self, codes: np.ndarray) -> np.ndarray:
        packed = np.empty(
            (len(codes), len(self.firsts) - 1), np.int16 if self.n_digits <= 2**15 else np.int32
        )
        if len(self.features) == packed.shape[1]:
            packed[:] = codes
        else:
            compiled(_pack)(codes, self.firsts, self.features, self.strides, packed)
        return packed


def plan_bundles(sizes: Sequence[int], n_rows: int, n_tallies: int) -> Bundles | None:
    """From each feature's number of codes, and the nodes times the classes; None for a small table."""
    if n_rows * len(sizes) < _FROM_CELLS:
        return None
    most_groups = max(min(_MOST_GROUPS, n_rows // _ROWS_A_GROUP), 2 * n_tallies * sum(sizes))
    for limit in (4096, 2048, 1024, 512, 256, 128, 64, 32):
        waiting, bundles, n_groups = sorted(range(len(sizes)), key=sizes.__getitem__), [], 0
        while waiting:  # The largest that is left, filled up with the smallest.
            bundles.append([waiting.pop()])
            product = sizes[bundles[-1][0]]
            while waiting and product * sizes[waiting[0]] <= limit:
                product *= sizes[waiting[0]]
                bundles[-1].append(waiting.pop(0))
            n_groups += product * n_tallies
        if n_groups <= min(most_groups, n_rows * len(bundles) // _ROWS_A_GROUP):
            if len(bundles) <= 0.8 * len(sizes):
                return _described(bundles, np.array(sizes))
            break
    return _described([[feature] for feature in range(len(sizes))], np.array(sizes))


def _described(bundles: list[list[int]], sizes: np.ndarray) -> Bundles:
    features = np.concatenate(bundles)
    strides = np.concatenate([np.cumprod([1, *sizes[members[:-1]]]) for members in bundles])
    firsts = np.cumsum([0, *map(len, bundles)])
    return Bundles(*(array.astype(np.uint32) for array in (firsts, features, strides, sizes[features])))


def _pack(
    codes: np.ndarray, firsts: np.ndarray, features: np.ndarray, strides: np.ndarray, packed: np.ndarray
) -> None:
    for start in range(0, len(codes), 128):
        rows, out = codes[start : start + 128], packed[start : start + 128]
        out[:] = 0
        for bundle in range(len(firsts) - 1):
            for member in range(firsts[bundle], firsts[bundle + 1]):
                feature, stride = features[member], strides[member]
                for row in range(len(rows)):
                    out[row, bundle] += rows[row, feature] * stride
