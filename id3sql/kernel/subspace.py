"""`max_features`: the random features that a node may split on, seeded by its path from the root."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from id3sql.core.compiling import compilable

_KEYS = 2**31


class Subspaces(NamedTuple):
    """A row for each tree. Its pool lists the features, with the `n_strong` informative ones first."""

    pools: np.ndarray
    n_pool: np.ndarray
    n_strong: np.ndarray
    strong_share: np.ndarray
    n_candidates: int
    shuffled: bool  # If not, every node tries all features, in column order.


def one_stratum(n_trees: int, n_features: int, n_candidates: int | None = None) -> Subspaces:
    pools = np.tile(np.arange(n_features, dtype=np.int32), (n_trees, 1))
    sizes = np.full(n_trees, n_features)
    shuffled = n_candidates is not None
    return Subspaces(pools, sizes, sizes, np.ones(n_trees), n_candidates or n_features, shuffled)


@compilable
def next_key(key: int) -> int:
    """A 31-bit hash, whose products fit in 64 bits and so are the same in Python and in Numba."""
    key = (key % _KEYS * 0x2C1B3C6D + 0x3C6EF372) % _KEYS
    key = (key ^ (key >> 15)) * 0x297A2D39 % _KEYS
    key = (key ^ (key >> 13)) * 0x5851F42D % _KEYS
    return key ^ (key >> 16)


@compilable
def draw_candidates(subspaces: Subspaces, tree: int, key: int, attempt: int, scratch: np.ndarray) -> int:
    """Put the features of a node's attempt first in `scratch`, in the order drawn, and say how many.

    A node whose candidates give no split tries the next ones, until there are none.
    `scratch` is twice as long as a pool.
    """
    n_pool, n_strong = subspaces.n_pool[tree], subspaces.n_strong[tree]
    if attempt * subspaces.n_candidates >= n_pool:
        return 0
    remaining, drawn = scratch[:n_pool], scratch[n_pool:]
    for index in range(n_pool):
        remaining[index] = subspaces.pools[tree, index]
    if not subspaces.shuffled:
        return n_pool
    n_drawn = min((attempt + 1) * subspaces.n_candidates, n_pool)
    key = next_key(key ^ 0x5BD1E995)
    quota = key / _KEYS  # Starting at random rounds the strong stratum's share up or down without bias.
    next_strong, next_weak = 0, n_strong
    for index in range(n_drawn):
        quota += subspaces.strong_share[tree]
        if next_weak == n_pool or (quota >= 1 and next_strong < n_strong):
            start, stop = next_strong, n_strong
            next_strong += 1
            quota -= 1
        else:
            start, stop = next_weak, n_pool
            next_weak += 1
        key = next_key(key)
        pick = start + (key * int(stop - start) >> 31)
        drawn[index] = remaining[pick]
        remaining[pick] = remaining[start]
    count = min(subspaces.n_candidates, n_drawn)
    for index in range(count):
        scratch[index] = drawn[n_drawn - count + index]
    return count
