"""Which rows each tree learns from: folds, holdouts and bootstraps, all drawn from a key on each row.

The key hashes the row's codes and its copy number among identical rows. So row order and partitioning
change nothing, identical rows are drawn independently, and a weight of k is drawn as k copies are.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import xxhash

from id3sql.tables.coding import Coding, Rows, join_rows
from id3sql.tables.columns import block_rows
from id3sql.tables.hashing import hash_rows, scramble
from id3sql.tables.sample import is_first

# A table of counts is drawn row by row up to this many rows, and in equal lots beyond.
_MOST_COPIES = 1_000_000


@dataclass(frozen=True)
class Fold:
    """The rows whose draw, uniform on 0 to 1, falls in [start, stop)."""

    salt: int
    start: float
    stop: float

    def holds(self, keys: np.ndarray) -> np.ndarray:
        draws = scramble(keys, self.salt) >> np.uint64(32)
        return (draws >= np.uint64(self.start * 2**32)) & (draws < np.uint64(self.stop * 2**32))


def salt_for(purpose: str, *numbers: int) -> int:
    """A seed of its own for each purpose, random state and tree."""
    return xxhash.xxh64_intdigest(repr((purpose, *numbers)).encode()) >> 2


def folds(count: int, salt: int) -> list[Fold]:
    return [Fold(salt, fold / count, (fold + 1) / count) for fold in range(count)]


@dataclass(frozen=True)
class Sample:
    """The rows outside some folds, or a bootstrap with the given seed; by default, all rows."""

    without: tuple[Fold, ...] = ()
    bootstrap: int | None = None

    @property
    def is_whole(self) -> bool:
        return not self.without and self.bootstrap is None

    def draws(self, rows: Rows) -> np.ndarray:
        """How many times each row is drawn."""
        if self.bootstrap is not None:
            assert rows.key is not None
            return _poisson_table().take(scramble(rows.key, self.bootstrap).view(np.uint16)[::4])
        kept = np.ones(rows.size, bool)
        for fold in self.without:
            assert rows.key is not None
            kept &= ~fold.holds(rows.key)
        return kept

    def select(self, rows: Rows) -> tuple[np.ndarray | None, np.ndarray | None]:
        """The numbers of the rows that are drawn (None for all), and the weights of all rows."""
        if self.is_whole:
            return None, rows.weight
        draws = self.draws(rows)
        if self.bootstrap is None:
            return np.flatnonzero(draws), rows.weight
        return np.flatnonzero(draws != 0), draws.astype(
            np.float64
        ) if rows.weight is None else draws * rows.weight

    def held_out(self, rows: Rows) -> np.ndarray:
        """The rows that test this sample's tree: those out of the bag, or in the last fold alone."""
        if self.bootstrap is not None:
            return np.flatnonzero(self.draws(rows) == 0)
        assert rows.key is not None
        return np.flatnonzero(self.without[-1].holds(rows.key) & Sample(self.without[:-1]).draws(rows))


@functools.cache
def _poisson_table() -> np.ndarray:
    """Poisson(1) counts by 16 random bits: a bootstrap that needs no row to know of the others."""
    cumulative = np.cumsum([math.exp(-1) / math.factorial(count) for count in range(12)])
    return np.searchsorted(cumulative, (np.arange(2**16) + 0.5) / 2**16).astype(np.uint8)


def lot_size(coding: Coding) -> float:
    """How many copies of a row are drawn together."""
    return float(math.ceil(coding.total_weight / max(coding.n_rows, _MOST_COPIES)))


def count_copies(
    coding: Coding, n_groups: int, blocks: Iterable[Rows]
) -> Iterator[tuple[int, tuple[Rows, np.ndarray]]]:
    """Each block's distinct rows with their counts, grouped so that identical rows meet."""
    for rows in blocks:
        padded = np.zeros((rows.size, -(-rows.codes[0].nbytes // 8) * 8), np.uint8)
        padded[:, : rows.codes[0].nbytes] = rows.codes.view(np.uint8)
        columns = [*padded.view(np.uint64).T, rows.target.astype(np.float64)]
        copies, weight = np.ones(rows.size), rows.weight
        if weight is not None and coding.weight_scale is None:
            copies, weight = weight, None
        elif weight is not None and not np.all(weight == 1):
            # Fractional weights are part of a row's identity; a weight of 1 leaves the hash as it is.
            columns[-1] = columns[-1].view(np.uint64) ^ scramble(weight) ^ scramble(np.ones(1))
        distinct, copies = _distinct(Rows(rows.codes, rows.target, weight, hash_rows(columns)), copies)
        assert distinct.key is not None
        groups = (distinct.key % np.uint64(n_groups)).astype(np.uint16)
        for group, members in enumerate(group_rows(groups, n_groups)):
            if len(members):
                yield group, (distinct.take(members), copies[members])


def number_copies(lot: float, groups: Iterable[tuple[int, tuple[Rows, np.ndarray]]]) -> Iterator[Rows]:
    """From one group of `count_copies`, a row for each copy (or lot of copies), with its key."""
    parts = [part for _, part in groups]
    if not parts:
        return
    rows, copies = _distinct(
        join_rows([part[0] for part in parts]), np.concatenate([part[1] for part in parts])
    )
    del parts
    ends = np.cumsum(np.ceil(copies / lot).astype(np.int64))
    firsts = np.concatenate([[0], ends[:-1]])
    size = block_rows(rows.codes.shape[1])
    for start in range(0, ends[-1], size):
        stop = min(start + size, ends[-1])
        low, high = np.searchsorted(ends, [start, stop - 1], side="right") + [0, 1]
        source = np.repeat(
            np.arange(low, high), np.minimum(ends[low:high], stop) - np.maximum(firsts[low:high], start)
        )
        copy = np.arange(start, stop) - firsts[source]
        block = rows.take(source)
        assert block.key is not None
        weight = block.weight if lot == 1 else np.minimum(copies[source] - copy * lot, lot)
        yield Rows(block.codes, block.target, weight, block.key + scramble(copy))


def group_rows(groups: np.ndarray, n_groups: int) -> list[np.ndarray]:
    """The row numbers of each group, ascending."""
    order = np.argsort(groups.astype(np.min_scalar_type(n_groups)), kind="stable")
    return np.split(order, np.cumsum(np.bincount(groups, minlength=n_groups))[:-1])


def _distinct(rows: Rows, copies: np.ndarray) -> tuple[Rows, np.ndarray]:
    assert rows.key is not None
    ordered = np.sort(rows.key)  # Several times faster than argsort, and often enough.
    firsts = np.flatnonzero(is_first(ordered))
    if len(firsts) == rows.size:
        return rows, copies
    order = np.argsort(rows.key)
    return rows.take(order[firsts]), np.add.reduceat(copies[order], firsts)
