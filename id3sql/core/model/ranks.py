"""Rows summed by their probability of a class: all that AUC and the curves need, in bounded memory.

A probability is kept as an integer key. It either lies on a grid of decimals, as near as `predict` counts a
tie, or between two of the grid's points. So the rows that any threshold on the grid flags are known exactly,
for a class and for its complement. The grid starts with ten decimal places. Once there are too many keys, it
keeps fewer significant digits of the distance to 0 or 1. How many depends on the rows, not on their order.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from id3sql.core.data.value_sample import sum_by_value
from id3sql.core.model.outputs import CLASS_TIE

_PLACES = 10
CERTAIN = 2 * 10**_PLACES  # The key of probability 1. The finest grid's points are the even keys.
STEPS = 2 * 10 ** np.arange(_PLACES + 1, dtype=np.int64)  # Of the grids, from the finest.
_CLASS_SHIFT = 36
_MAX_PARTS = 64
MAX_KEYS = 2**17  # Of one class.
_CLASSES_IN_FULL, _MIN_KEYS = 4, 2**12  # More classes share the keys of this many, down to a minimum each.


class ClassRanks(NamedTuple):
    """From the highest probability of one class down: the weight of all rows, and of the class's own."""

    keys: np.ndarray
    rows: np.ndarray
    hits: np.ndarray
    digits: int

    @property
    def floors(self) -> np.ndarray:
        """For each key, the grid's point at or below it."""
        return self.keys - self.keys % _grid_steps(self.keys, self.digits)

    @property
    def auc(self) -> float | None:
        others = self.rows - self.hits
        if not (self.hits.any() and others.any()):
            return None
        pairs_in_order = (others * (np.cumsum(self.hits) - self.hits / 2)).sum()
        return float(pairs_in_order / (others.sum() * self.hits.sum()))

    @property
    def average_precision(self) -> float | None:
        if not self.hits.any():
            return None
        return float((self.hits * np.cumsum(self.hits) / np.cumsum(self.rows)).sum() / self.hits.sum())


class RankAccumulator:
    def __init__(self, n_classes: int, max_keys: int = MAX_KEYS) -> None:
        # Of two classes, the first's probability is the complement of the second's, so one serves.
        self.ranked = range(1, 2) if n_classes == 2 else range(n_classes)
        self.max_keys = max(max_keys * min(len(self.ranked), _CLASSES_IN_FULL), _MIN_KEYS * len(self.ranked))
        self.is_binary, self.digits = n_classes == 2, _PLACES
        # Keys with their class in the high bits, and at each the weight of all rows and of the class's.
        # Of two classes the first's follows, since the rest may include labels that are no class.
        self.parts: list[tuple[np.ndarray, np.ndarray]] = []

    def add(self, scores: np.ndarray, target: np.ndarray, weight: np.ndarray) -> None:
        for label in self.ranked:
            scaled, tie = scores[:, label] * 10.0**_PLACES, CLASS_TIE * 10.0**_PLACES
            keys = (np.floor(scaled + tie) + np.ceil(scaled - tie)).astype(np.int64)
            hits = [weight * (target == each) for each in ((1, 0) if self.is_binary else (label,))]
            keys, sums = sum_by_value(_snapped(keys, self.digits), np.array([weight, *hits]).T)
            self._keep(keys + (label << _CLASS_SHIFT), sums)

    def merge(self, other: RankAccumulator) -> None:
        self.digits = min(self.digits, other.digits)
        for part in other.parts:
            self._keep(*part)

    def settle(self) -> None:
        """Join the parts into one, in ascending order, on a grid that is coarse enough."""
        keys, sums = map(np.concatenate, zip(*self.parts, strict=True))
        order = np.argsort(keys)
        classes, fine = np.divmod(keys.take(order), 1 << _CLASS_SHIFT)
        while True:
            keys = _snapped(fine, self.digits) + (classes << _CLASS_SHIFT)
            firsts = np.flatnonzero(np.diff(keys, prepend=-1))
            if len(firsts) <= self.max_keys:
                break
            self.digits -= 1
        self.parts = [(keys.take(firsts), np.add.reduceat(sums.take(order, axis=0), firsts))]

    def of_class(self, label: int) -> ClassRanks:
        """After `settle`."""
        keys, sums = self.parts[0]
        kept = max(label, self.ranked.start)
        start, stop = np.searchsorted(keys, [kept << _CLASS_SHIFT, (kept + 1) << _CLASS_SHIFT])
        keys, sums = keys[start:stop] - (kept << _CLASS_SHIFT), sums[start:stop]
        if label != kept:
            return ClassRanks(CERTAIN - keys, sums[:, 0], sums[:, 2], self.digits)
        return ClassRanks(keys[::-1], sums[::-1, 0], sums[::-1, 1], self.digits)

    def _keep(self, keys: np.ndarray, sums: np.ndarray) -> None:
        if len(keys):
            self.parts.append((keys, sums))
        # Joining only when the new parts outweigh the old, and are worth the while, keeps the work linear.
        n_keys = sum(len(part) for part, _ in self.parts)
        is_worthwhile = n_keys > self.max_keys or len(self.parts) > _MAX_PARTS
        if is_worthwhile and n_keys > 2 * min(len(self.parts[0][0]), self.max_keys):
            self.settle()


def _grid_steps(keys: np.ndarray, digits: int) -> np.ndarray:
    n_digits = np.searchsorted(STEPS, np.minimum(keys, CERTAIN - keys), side="right")
    return STEPS.take(np.maximum(n_digits - digits, 0))


def _snapped(keys: np.ndarray, digits: int) -> np.ndarray:
    """A key on the grid stays, and any other moves to the middle between the grid's points around it."""
    if digits == _PLACES:
        return keys
    steps = _grid_steps(keys, digits)
    beyond = keys % steps
    return keys + (steps // 2 - beyond) * (beyond > 0)
