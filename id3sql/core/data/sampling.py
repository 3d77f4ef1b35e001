"""Which rows each tree learns from: folds, holdouts and bootstraps, all drawn from a key on each row.

The key hashes the row's group, or else its codes and its copy number among identical rows. So row order and
partitioning change nothing, and a frequency of k is drawn as k copies are. Identical rows are drawn
independently, unless repeats.py finds that they are copies of one observation.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import xxhash

from id3sql.core.data.bin_mapper import BinMapper, Rows
from id3sql.core.data.hashing import mix_bits
from id3sql.core.data.repeats import Repeats

# A table of counts is drawn row by row up to this many rows, and in equal batches beyond.
_MAX_COPIES = 1_000_000


@dataclass(frozen=True)
class Fold:
    """The rows whose draw, uniform on 0 to 1, falls in [start, stop)."""

    salt: int
    start: float
    stop: float

    def holds(self, keys: np.ndarray) -> np.ndarray:
        draws = fold_draws(keys, self.salt)
        return (draws >= np.uint64(self.start * 2**32)) & (draws < np.uint64(self.stop * 2**32))


def salt_for(purpose: str, *numbers: int) -> int:
    """A seed of its own for each purpose, random state and tree."""
    return xxhash.xxh64_intdigest(repr((purpose, *numbers)).encode()) >> 2


def folds(bounds: Sequence[float], salt: int, group_draws: np.ndarray | None) -> list[Fold]:
    """A fold between each two of the ascending `bounds`, which are shares from 0.

    Given what all groups draw, each fold gets its share of them, which a few groups would not get by luck.
    """
    if group_draws is not None:
        draws = np.append(np.sort(group_draws), 1.0)
        n_groups = len(group_draws)
        before = [min(max(round(bound * n_groups), 1), n_groups - (bound < 1)) for bound in bounds[1:]]
        bounds = [0.0, *draws[before].tolist()]
    return [Fold(salt, start, stop) for start, stop in itertools.pairwise(bounds)]


def even_bounds(n_folds: int) -> list[float]:
    return [fold / n_folds for fold in range(n_folds + 1)]


def fold_draws(keys: np.ndarray, salt: int) -> np.ndarray:
    return mix_bits(keys, salt) >> np.uint64(32)


@dataclass(frozen=True)
class Sample:
    """The rows outside some folds, or a bootstrap with the given seed; by default, all rows.

    With `period`, only rows of earlier periods are drawn, and that period's rows test the tree.
    """

    without: tuple[Fold, ...] = ()
    bootstrap: int | None = None
    period: int | None = None
    tests_other_groups: bool = False  # Whether to test only on those of them whose group was not drawn.

    @property
    def is_whole(self) -> bool:
        return not self.without and self.bootstrap is None and self.period is None

    def draws(self, rows: Rows) -> np.ndarray:
        """How many times each row is drawn."""
        return (
            self._draws_by_key(rows)
            if self.period is None
            else self._draws_by_key(rows) * self._is_early(rows)
        )

    def select(self, rows: Rows) -> tuple[np.ndarray | None, np.ndarray | None]:
        """The numbers of the rows that are drawn (None for all), and the weights of all rows."""
        if self.is_whole:
            return None, rows.weight
        draws = self.draws(rows)
        if self.bootstrap is None:
            return np.flatnonzero(draws), rows.weight
        weights = draws.astype(np.float64) if rows.weight is None else draws * rows.weight
        return np.flatnonzero(draws != 0), weights

    def held_out(self, rows: Rows) -> np.ndarray:
        """Of the rows that could have been drawn, those out of the bag, or in the last fold alone."""
        if self.bootstrap is not None:
            left_out = self._draws_by_key(rows) == 0
        else:
            assert rows.key is not None
            left_out = self.without[-1].holds(rows.key) & Sample(self.without[:-1]).draws(rows)
        return np.flatnonzero(left_out if self.period is None else left_out & self._is_early(rows))

    def test_rows(self, rows: Rows) -> np.ndarray:
        """The rows that score this sample's tree."""
        if self.period is None:
            return self.held_out(rows)
        is_next = np.equal(rows.period, self.period)  # type: ignore[arg-type]
        return np.flatnonzero(
            is_next & (self._draws_by_key(rows) == 0) if self.tests_other_groups else is_next
        )

    def _is_early(self, rows: Rows) -> np.ndarray:
        assert rows.period is not None and self.period is not None
        return rows.period < self.period

    def _draws_by_key(self, rows: Rows) -> np.ndarray:
        if self.bootstrap is not None:
            assert rows.key is not None
            return _poisson_table().take(mix_bits(rows.key, self.bootstrap).view(np.uint16)[::4])
        kept = np.ones(rows.size, bool)
        for fold in self.without:
            assert rows.key is not None
            kept &= ~fold.holds(rows.key)
        return kept


@functools.cache
def _poisson_table() -> np.ndarray:
    """Poisson(1) counts by 16 random bits: a bootstrap that needs no row to know of the others."""
    cumulative = np.cumsum([math.exp(-1) / math.factorial(count) for count in range(12)])
    return np.searchsorted(cumulative, (np.arange(2**16) + 0.5) / 2**16).astype(np.uint8)


def copies_per_draw(mapper: BinMapper, repeats: Repeats) -> int:
    """How many copies of a row are drawn together."""
    n_observations = mapper.total_weight / repeats.divisor
    return repeats.divisor * math.ceil(n_observations / max(mapper.n_rows, _MAX_COPIES))
