"""The best constant for some rows: the base of a boosted model, and a leaf's value under a quantile loss."""

from __future__ import annotations

import functools

import numpy as np

from id3sql.backends.binned.boosting.store import RowStore
from id3sql.core.errors import Id3SqlError
from id3sql.kernel.boosting import losses
from id3sql.kernel.boosting import tree as growing
from id3sql.kernel.boosting.losses import LossTotals
from id3sql.kernel.boosting.shard import Shard, TreeTask
from id3sql.kernel.boosting.tree import GrowingTree

_LEAF_BYTES = 4  # Of a double, these hold six digits.


def loss_totals(store: RowStore, loss: int, label: str) -> LossTotals:
    totals = store.reduce(_totals, _merge_totals)
    if loss == losses.POISSON and totals.lowest < 0:
        raise Id3SqlError(f"loss='poisson' is for counts, but {label!r} has the value {totals.lowest:g}.")
    return totals


def best_constant(
    store: RowStore, loss: int, quantile: float, totals: LossTotals, n_classes: int
) -> np.ndarray:
    """The raw scores before the first round."""
    if n_classes:
        counts = store.reduce(functools.partial(_class_weights, max(n_classes, 2)), np.add)
        logs = np.log(np.where(counts > 0, counts, min(0.5, counts.max() / 2)))  # A fold may lack a class.
        return logs[1:] - logs[0] if loss == losses.LOGISTIC else logs - logs.mean()
    if loss == losses.QUANTILE:
        growing.start_tree(store.tree, 0)
        task = TreeTask(losses.plan_objective(loss, 0, quantile, totals, 0.0), 0)
        return _quantiles(store, task, np.zeros(1, np.int64), quantile, n_bytes=8)
    objective = losses.plan_objective(losses.SQUARED, 0, 0.0, totals, totals.highest - totals.lowest)
    total, weight = store.reduce(
        functools.partial(_sums, totals.lowest, objective.gradient_scale), _add_pairs
    )
    mean = np.array([totals.lowest + total / objective.gradient_scale / weight])
    return np.log(np.maximum(mean, 1e-15)) if loss == losses.POISSON else mean


def set_leaf_quantiles(store: RowStore, task: TreeTask, quantile: float) -> None:
    tree = store.tree
    leaves = np.array([node for node in range(tree.counts[growing.N_NODES]) if growing.is_leaf(tree, node)])
    tree.floats[leaves, growing.VALUE] = _quantiles(store, task, leaves, quantile, _LEAF_BYTES)
    growing.reapply_bounds(store.params, tree)


def _quantiles(
    store: RowStore, task: TreeTask, leaves: np.ndarray, quantile: float, n_bytes: int
) -> np.ndarray:
    """Each leaf's least residual with that share of its weight at or below it, found a byte at a time."""
    found, wanted, tree = np.zeros(len(leaves), np.uint64), None, growing.used_part(store.tree)
    for shift in range(56, 56 - 8 * n_bytes, -8):
        weights = store.reduce(functools.partial(_count_residuals, task, tree, leaves, found, shift), np.add)
        running = np.cumsum(weights, axis=1)
        wanted = quantile * running[:, -1] if wanted is None else wanted
        byte = (running >= wanted[:, None]).argmax(axis=1)
        wanted = wanted - (running - weights)[np.arange(len(leaves)), byte]
        found = found << np.uint64(8) | byte.astype(np.uint64)
    # Back from keys that sort to doubles, cut toward zero. A leaf that drew no rows gets 0.
    is_negative = found >> np.uint64(8 * n_bytes - 1) == 0
    bits = np.where(is_negative, ~found, found) << np.uint64(shift) ^ (~is_negative).astype(
        np.uint64
    ) << np.uint64(63)
    return np.where(found == 0, 0.0, bits.view(np.float64))


def _totals(shard: Shard) -> LossTotals:
    targets, weights = shard.arrays.targets, shard.arrays.weights
    extremes = (weights.max(initial=0), targets.min(initial=np.inf), targets.max(initial=-np.inf))
    return LossTotals(len(targets), *map(float, extremes))


def _merge_totals(first: LossTotals, second: LossTotals) -> LossTotals:
    _, max_weight, lowest, highest = zip(first, second, strict=True)
    return LossTotals(first.n_rows + second.n_rows, max(max_weight), min(lowest), max(highest))


def _class_weights(n_classes: int, shard: Shard) -> np.ndarray:
    return np.bincount(shard.arrays.targets.astype(np.int64), shard.arrays.weights, n_classes)


def _sums(centre: float, scale: float, shard: Shard) -> tuple[int, float]:
    """The weighted sum about `centre`, in fixed point, and the weight."""
    targets, weights = shard.arrays.targets, shard.arrays.weights
    return int(np.rint((targets - centre) * weights * scale).astype(np.int64).sum()), weights.sum()


def _add_pairs(first: tuple[int, float], second: tuple[int, float]) -> tuple[int, float]:
    return first[0] + second[0], first[1] + second[1]


def _count_residuals(
    task: TreeTask, tree: GrowingTree, leaves: np.ndarray, found: np.ndarray, shift: int, shard: Shard
) -> np.ndarray:
    return shard.count_residuals(task, tree, leaves, found, shift)
