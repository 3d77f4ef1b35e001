"""Trees as flat arrays. Nothing here recurses, so depth has no limit."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

LEAF = -1
NONE_SEEN = -1
ROWS, MEAN, VARIANCE = range(3)  # The columns of a regression tree's `stats`.
# The columns of `split_stats`: the values that the feature had at the node, and for a column of many values
# the share of the differences between them that chance does not explain.
N_VALUES, SIGNAL_SHARE = range(2)

_SPLIT_FIELDS = (
    "feature",
    "first_child",
    "n_children",
    "threshold_bits",
    "missing_branch",
    "gain",
    "split_stats",
)
_NODE_FIELDS = (*_SPLIT_FIELDS, "stats", "pooled", "code_start", "code_count")


@dataclass(frozen=True, eq=False)
class Nodes:
    """One tree, in breadth-first order from node 0; while trees grow, several in any order.

    A node's children are consecutive. At a threshold the first takes the values up to it.
    """

    feature: np.ndarray
    first_child: np.ndarray
    n_children: np.ndarray
    threshold_bits: np.ndarray  # int64; view them as the type of the feature's edges.
    missing_branch: np.ndarray  # At a threshold, where the missing cells went: 0, 1 or NONE_SEEN.
    gain: np.ndarray
    stats: np.ndarray  # The rows of each class, or ROWS, MEAN and VARIANCE.
    split_stats: np.ndarray  # For pruning and smoothing. A forest's finished tree has no columns here.
    pooled: np.ndarray  # Whether a node is the "other" leaf of its parent's small branches.
    code_start: np.ndarray  # With code_count, the slice of `codes` that holds the categories leading here.
    code_count: np.ndarray
    codes: np.ndarray
    multiway: bool  # Whether categories split a branch per value, not into two sets.
    regression: bool
    # A finished tree has one of these, unless it predicts its plain rates or means. See `values`.
    stored_values: np.ndarray | None = None
    prior_counts: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.feature)

    @property
    def n_leaves(self) -> int:
        return int(np.count_nonzero(self.feature == LEAF))

    @functools.cached_property
    def rows(self) -> np.ndarray:
        return self.stats[:, ROWS] if self.regression else self.stats.sum(axis=1)

    @property
    def values(self) -> np.ndarray:
        """What each node predicts: its class probabilities, or one column of numbers."""
        if self.stored_values is not None:
            return self.stored_values
        return (
            self.stats[:, MEAN : MEAN + 1]
            if self.regression
            else smoothed_rates(self.stats, self.prior_counts)
        )

    @property
    def rates(self) -> np.ndarray:
        """The share of each class among a node's training rows."""
        return self.stats / self.rows[:, None]

    def parent_splits(self, nodes: Sequence[int]) -> list[tuple[int, float]]:
        """Of a single tree: the feature that each node's parent splits on, and its signal share."""
        if nodes[0] == 0 or self.split_stats.shape[1] == 0:
            return [(0, 0.0)] * len(nodes)
        parents = self.parents()[list(nodes)]
        return list(
            zip(self.feature[parents].tolist(), self.split_stats[parents, SIGNAL_SHARE].tolist(), strict=True)
        )

    def without_split_stats(self) -> Nodes:
        return replace(self, split_stats=np.empty((len(self), 0)))

    def sizes(self, class_weights: np.ndarray) -> np.ndarray:
        """The rows, times their class weights."""
        return self.rows if self.regression else (self.stats * class_weights).sum(axis=1)

    def gain_shares(self, class_weights: np.ndarray) -> np.ndarray:
        """Of a single tree: by how much each split lowers the impurity of the whole table."""
        sizes = self.sizes(class_weights)
        return self.gain * sizes / sizes[0]

    def codes_into(self, node: int) -> np.ndarray:
        return self.codes[self.code_start[node] : self.code_start[node] + self.code_count[node]]

    def children(self, node: int) -> range:
        return range(self.first_child[node], self.first_child[node] + self.n_children[node])

    def heavier_branch(self, splits: np.ndarray | int) -> np.ndarray:
        """The branch of each two-way split that unseen values follow; the first, on a tie."""
        rows, first = self.rows, self.first_child[splits]
        return (rows[first + 1] > rows[first]).astype(np.int8)

    def parents(self) -> np.ndarray:
        """Of a single tree; the root's is -1."""
        return np.concatenate([[-1], np.repeat(np.arange(len(self)), self.n_children)])

    def levels(self) -> list[slice]:
        """Of a single tree: the nodes of each depth."""
        levels, start, stop = [], 0, 1
        while start < stop:
            levels.append(slice(start, stop))
            start, stop = stop, stop + int(self.n_children[start:stop].sum())
        return levels

    def levels_upwards(self) -> list[tuple[slice, slice]]:
        """Each level that has splits, with the level below it, the deepest first."""
        return list(itertools.pairwise(self.levels()))[::-1]

    def sum_children(self, level: slice, below: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The splits of a level, and for each the sum of its children's entries in the next level's array."""
        splits = level.start + np.flatnonzero(self.n_children[level])
        return splits, np.add.reduceat(below, self.first_child[splits] - level.stop, axis=0)

    def sum_upwards(self, stopped: np.ndarray) -> np.ndarray:
        """From amounts that stop at each node of a single tree, the amounts that pass through it."""
        passing = stopped.copy()
        for level, below in self.levels_upwards():
            splits, sums = self.sum_children(level, passing[below])
            passing[splits] += sums
        return passing

    def reachable(self, root: int = 0, splits: np.ndarray | None = None) -> np.ndarray:
        """The nodes under `root`, breadth first, passing only through those marked in `splits`."""
        found, level = [], np.array([root])
        while len(level):
            found.append(level)
            level = level if splits is None else level[splits[level]]
            level = ranges(self.first_child[level], self.n_children[level])
        return np.concatenate(found)

    def subtree(self, root: int = 0, splits: np.ndarray | None = None) -> Nodes:
        """The single tree under `root`. Nodes not marked in `splits` become leaves."""
        order = self.reachable(root, splits)
        arrays = {name: getattr(self, name).take(order, axis=0) for name in _NODE_FIELDS}
        if splits is not None:
            for name in _SPLIT_FIELDS:
                arrays[name][~splits[order]] = LEAF if name in ("feature", "missing_branch") else 0
        arrays["codes"] = self.codes[ranges(arrays["code_start"], arrays["code_count"])]
        arrays["code_start"] = starts(arrays["code_count"])
        arrays["first_child"] = starts(arrays["n_children"]) + 1
        values = None if self.stored_values is None else self.stored_values[order]
        return replace(self, **arrays, stored_values=values)

    def attach(self, grown: Sequence[tuple[np.ndarray, Nodes]]) -> Nodes:
        """For each (leaves, nodes): the first nodes are what those leaves grew into."""
        joined, offsets = join_nodes([self, *(nodes for _, nodes in grown)])
        for (leaves, _), offset in zip(grown, offsets[1:], strict=True):
            for name in (*_SPLIT_FIELDS, "stats"):
                array = getattr(joined, name)
                array[leaves] = array[offset : offset + len(leaves)]
            # The attached roots stay behind, unreachable, until `subtree` drops them.
            joined.feature[offset : offset + len(leaves)] = LEAF
            joined.n_children[offset : offset + len(leaves)] = 0
        return joined


def single_leaf(counts: np.ndarray) -> Nodes:
    """A tree without splits, for rows with these class counts."""
    zero, none = np.zeros(1, np.int32), np.full(1, LEAF, np.int32)
    splits = (none, zero, zero, zero.astype(np.int64), none.astype(np.int8), np.zeros(1))
    return Nodes(
        *splits, counts[None], np.zeros((1, 2)), zero.astype(bool), zero, zero, zero[:0], False, False
    )


def smoothed_rates(counts: np.ndarray, prior_counts: np.ndarray | None) -> np.ndarray:
    counts = counts.astype(np.float64, copy=False) if prior_counts is None else counts + prior_counts
    return counts / counts.sum(axis=1, keepdims=True)


def join_nodes(parts: Sequence[Nodes]) -> tuple[Nodes, np.ndarray]:
    """All the parts' nodes in one set of arrays, and where each part starts. Smoothing is not kept."""
    sizes = np.array([len(part) for part in parts])
    arrays: dict[str, Any] = {
        name: np.concatenate([getattr(part, name) for part in parts]) for name in (*_NODE_FIELDS, "codes")
    }
    arrays["first_child"] += np.repeat(starts(sizes), sizes)
    arrays["code_start"] += np.repeat(starts(np.array([len(part.codes) for part in parts])), sizes)
    return replace(parts[0], **arrays, stored_values=None, prior_counts=None), starts(sizes)


def importances_of(trees: Sequence[Nodes], class_weights: np.ndarray, n_features: int) -> np.ndarray:
    total = np.zeros(n_features)
    for tree in trees:
        splits = tree.feature != LEAF
        total += np.bincount(tree.feature[splits], tree.gain_shares(class_weights)[splits], n_features)
    return total / (total.sum() or 1)


def starts(counts: np.ndarray) -> np.ndarray:
    return (np.cumsum(counts) - counts).astype(np.int32)


def ranges(firsts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """range(first, first + count) for each pair, one after another."""
    return np.repeat(firsts - starts(counts), counts) + np.arange(counts.sum())


def splits_by_feature(feature: np.ndarray) -> list[tuple[int, np.ndarray]]:
    """Each feature that is used, with the nodes that split on it."""
    splits = np.flatnonzero(feature != LEAF)
    splits = splits[np.argsort(feature[splits].astype(np.int16), kind="stable")]
    groups = np.split(splits, np.flatnonzero(np.diff(feature[splits])) + 1)
    return [(int(feature[group[0]]), group) for group in groups if len(group)]
