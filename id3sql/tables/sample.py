"""The sample that thresholds come from. It is chosen by hash, so no order or partitioning changes it."""

from __future__ import annotations

import numpy as np


class ThresholdSample:
    """The rows with the `size` smallest distinct hashes: their hashes, weights and numeric columns."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.parts: list[list[np.ndarray]] = []
        self._lowest = np.empty(0, np.uint64)

    def add(self, part: list[np.ndarray]) -> None:
        hashes = np.sort(np.concatenate([self._lowest, part[0][self._wanted(part[0])]]))
        self._lowest = hashes[is_first(hashes)][: self.size]
        rows = self._wanted(part[0])
        self.parts.append([array.take(rows) for array in part])
        if sum(len(each[0]) for each in self.parts) > 5 * self.size:
            self.settled()

    def settled(self) -> list[np.ndarray]:
        """As one part, in which identical rows are one, with the weight of them all."""
        kept = [self._wanted(part[0]) for part in self.parts]
        if len(kept) > 1 or len(kept[0]) < len(self.parts[0][0]) or len(kept[0]) > len(self._lowest):
            arrays = [
                np.concatenate(list(map(np.take, pieces, kept))) for pieces in zip(*self.parts, strict=True)
            ]
            if len(arrays[0]) > len(self._lowest):
                order = np.argsort(arrays[0])
                firsts = np.flatnonzero(is_first(arrays[0][order]))
                totals = np.add.reduceat(arrays[1][order], firsts)
                arrays = [array[order[firsts]] for array in arrays]
                arrays[1] = totals
            self.parts = [arrays]
        return self.parts[0]

    def _wanted(self, hashes: np.ndarray) -> np.ndarray:
        is_full = len(self._lowest) == self.size
        return np.flatnonzero(hashes <= self._lowest[-1]) if is_full else np.arange(len(hashes))


def is_first(ordered: np.ndarray) -> np.ndarray:
    """Marks the first of each run of equal values."""
    return np.concatenate([[True], ordered[1:] != ordered[:-1]])[: len(ordered)]
