"""A boosted tree as it grows, best first.

Splitting one leaf at a time would take a pass over the rows for each. So a pass *expands* a batch of nodes,
those that are likely to be wanted, and a split is *kept* only when best-first order reaches it. The finished
tree is the same for any size of batch.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from id3sql.core.compiling import compilable
from id3sql.kernel.subspace import next_key

# The columns of `GrowingTree.records`, a node's integers. LAST_LEFT is a number's last code on the left, or
# 0 if the split sets its gaps against the rest. KEY is a hash of its path, and SLOT its histogram's index.
FEATURE, LAST_LEFT, FIRST_CHILD, PARENT, DEPTH, KEY, SLOT, IS_KEPT = range(8)
# The columns of `floats`. LOWER and UPPER bound the values under a monotone split. PRIORITY is the least
# gain among a node's split and those above it that are not yet kept.
GAIN, VALUE, LOWER, UPPER, PRIORITY = range(5)
GRADIENT, HESSIAN, COUNT = range(3)  # Of `sums`, and the rows of a histogram.
N_NODES, N_LEAVES, N_SLOTS, N_BATCH = range(4)  # Of `counts`.
UNSEEN = 2  # Added to the branch of a code that no row of the node has.


class GrowthParams(NamedTuple):
    first_bin: np.ndarray  # Of each feature in a histogram, and then the end.
    categorical: np.ndarray
    has_unseen_code: np.ndarray  # By feature: whether the code after its last is that of an unseen value.
    cardinality_penalties: np.ndarray
    monotone: np.ndarray
    max_depth: int
    max_leaves: int
    min_rows: int
    n_candidates: int  # The features that a node tries.
    subsample: float
    l2_regularization: float
    min_hessian: float  # In a leaf.
    min_gain: float
    learning_rate: float
    max_step: float  # The most that a leaf adds to a raw score.


class GrowingTree(NamedTuple):
    records: np.ndarray
    floats: np.ndarray
    sums: np.ndarray
    left_sums: np.ndarray  # Of each node's best split.
    branches: np.ndarray  # Of each node's best split, by code: 0 or 1.
    batch: np.ndarray  # The nodes to count next: the root, or the smaller child of each new split.
    counts: np.ndarray


def new_tree(params: GrowthParams, max_batch: int) -> GrowingTree:
    """With room for as many expansions again as are kept."""
    size, n_codes = 4 * params.max_leaves, int(np.diff(params.first_bin).max()) + 1
    return GrowingTree(
        np.zeros((size, 8), np.int64),
        np.zeros((size, 5)),
        np.zeros((size, 3), np.int64),
        np.zeros((size, 3), np.int64),
        np.zeros((size, n_codes), np.uint8),
        np.zeros(max_batch, np.int64),
        np.zeros(4, np.int64),
    )


def used_part(tree: GrowingTree) -> GrowingTree:
    """To send to the executors."""
    size = tree.counts[N_NODES]
    return tree._replace(**{name: getattr(tree, name)[:size] for name in tree._fields[:-2]})


@compilable
def start_tree(tree: GrowingTree, seed: int) -> None:
    tree.records[0, :], tree.floats[0, :], tree.counts[:] = 0, 0.0, 1
    tree.records[0, KEY], tree.batch[0] = next_key(seed), 0
    tree.floats[0, LOWER], tree.floats[0, UPPER] = -np.inf, np.inf


@compilable
def is_leaf(tree: GrowingTree, node: int) -> bool:
    """Of the tree that is kept."""
    return not tree.records[node, IS_KEPT] and (
        node == 0 or tree.records[tree.records[node, PARENT], IS_KEPT]
    )


@compilable
def may_split(params: GrowthParams, tree: GrowingTree, node: int) -> bool:
    return tree.records[node, DEPTH] < params.max_depth and tree.sums[node, COUNT] >= 2 * params.min_rows


@compilable
def best_value(gradient: float, hessian: float, lower: float, upper: float) -> float:
    """Newton's step. `hessian` includes the L2 term."""
    return min(max(-gradient / hessian, lower), upper)


@compilable
def plan_batch(params: GrowthParams, tree: GrowingTree, l2: float) -> int:
    """Keep the splits that are due, and expand the next nodes. Returns how many histograms are needed."""
    tree.counts[N_BATCH] = 0
    while tree.counts[N_LEAVES] < params.max_leaves:
        node = _best_leaf(tree)
        if node < 0:
            break
        if not tree.records[node, FIRST_CHILD]:
            _expand(params, tree, node, l2, tree.counts[N_LEAVES] + 1 == params.max_leaves)
        if tree.counts[N_BATCH]:  # What follows depends on its children's gains.
            _expand_likely(params, tree, l2)
            break
        tree.records[node, IS_KEPT] = 1
        tree.counts[N_LEAVES] += 1
    return tree.counts[N_BATCH]


@compilable
def _best_leaf(tree: GrowingTree) -> int:
    """A tie goes by the nodes' keys, since their order depends on the batches."""
    best, gain, key = -1, 0.0, -1
    for node in range(tree.counts[N_NODES]):
        own = tree.floats[node, GAIN]
        if own >= gain and is_leaf(tree, node) and (own > gain or tree.records[node, KEY] < key):
            best, gain, key = node, own, tree.records[node, KEY]
    return best


@compilable
def _expand_likely(params: GrowthParams, tree: GrowingTree, l2: float) -> None:
    """Those that would be kept if no better split turned up. A node waits for the weakest split above it."""
    records, floats, n_nodes = tree.records, tree.floats, tree.counts[N_NODES]
    if len(tree.batch) == 1:
        return
    for node in range(n_nodes):
        above = np.inf if is_leaf(tree, node) else floats[records[node, PARENT], PRIORITY]
        floats[node, PRIORITY] = 0.0 if records[node, IS_KEPT] else min(floats[node, GAIN], above)
    n_wanted = params.max_leaves - tree.counts[N_LEAVES]
    for _ in range(n_wanted):
        has_room = tree.counts[N_NODES] + 2 * n_wanted + 2 <= len(records)
        best = 0
        for node in range(n_nodes):
            best = node if floats[node, PRIORITY] > floats[best, PRIORITY] else best
        if not has_room or tree.counts[N_BATCH] == len(tree.batch) or floats[best, PRIORITY] == 0:
            return
        floats[best, PRIORITY] = 0
        if not records[best, FIRST_CHILD]:
            _expand(params, tree, best, l2, False)


@compilable
def _expand(params: GrowthParams, tree: GrowingTree, node: int, l2: float, is_last: bool) -> None:
    """Give a node the children of its best split."""
    records, sums, left = tree.records, tree.sums, tree.counts[N_NODES]
    records[node, FIRST_CHILD] = left
    tree.counts[N_NODES] += 2
    for field in range(3):
        sums[left, field] = tree.left_sums[node, field]
        sums[left + 1, field] = sums[node, field] - tree.left_sums[node, field]
    lower, upper = tree.floats[node, LOWER], tree.floats[node, UPPER]
    for child in (left, left + 1):
        records[child, :], tree.floats[child, :] = 0, 0.0
        records[child, PARENT], records[child, DEPTH] = node, records[node, DEPTH] + 1
        records[child, KEY] = next_key(records[node, KEY] + child - left + 1)
        tree.floats[child, VALUE] = best_value(sums[child, GRADIENT], sums[child, HESSIAN] + l2, lower, upper)
    _bound_children(params, tree, node)
    smaller, larger = (left, left + 1) if sums[left, COUNT] <= sums[left + 1, COUNT] else (left + 1, left)
    if may_split(params, tree, larger) and not is_last:
        records[smaller, SLOT], records[larger, SLOT] = tree.counts[N_SLOTS], records[node, SLOT]
        tree.batch[tree.counts[N_BATCH]] = smaller
        tree.counts[N_SLOTS] += 1
        tree.counts[N_BATCH] += 1


@compilable
def _bound_children(params: GrowthParams, tree: GrowingTree, node: int) -> None:
    """Under a monotone split, no value on one side may pass the middle of the two sides' values."""
    floats, left = tree.floats, tree.records[node, FIRST_CHILD]
    for child in (left, left + 1):
        floats[child, LOWER], floats[child, UPPER] = floats[node, LOWER], floats[node, UPPER]
    direction = params.monotone[tree.records[node, FEATURE]]
    if direction and tree.records[node, LAST_LEFT]:
        middle = floats[left, VALUE] / 2 + floats[left + 1, VALUE] / 2
        middle = min(max(middle, floats[node, LOWER]), floats[node, UPPER])
        low, high = (left, left + 1) if direction > 0 else (left + 1, left)
        floats[low, UPPER] = floats[high, LOWER] = middle


@compilable
def scale_values(params: GrowthParams, tree: GrowingTree, unit: float) -> float:
    """From the leaves' steps, times `unit`, to what they add to a raw score. Returns the largest."""
    largest = 0.0
    for node in range(tree.counts[N_NODES]):
        step = tree.floats[node, VALUE] * unit * params.learning_rate
        tree.floats[node, VALUE] = min(max(step, -params.max_step), params.max_step)
        largest = max(largest, abs(tree.floats[node, VALUE]) if is_leaf(tree, node) else 0.0)
    return largest


def reapply_bounds(params: GrowthParams, tree: GrowingTree) -> None:
    """Once the leaves have been given other values: set the splits' to their means, and bound them again."""
    records, floats, n_nodes = tree.records, tree.floats, tree.counts[N_NODES]
    for node in range(n_nodes - 1, -1, -1):
        if records[node, IS_KEPT]:
            left = records[node, FIRST_CHILD]
            share = tree.sums[left, HESSIAN] / tree.sums[node, HESSIAN]
            floats[node, VALUE] = share * floats[left, VALUE] + (1 - share) * floats[left + 1, VALUE]
    for node in range(n_nodes):
        floats[node, VALUE] = min(max(floats[node, VALUE], floats[node, LOWER]), floats[node, UPPER])
        if records[node, IS_KEPT]:
            _bound_children(params, tree, node)
