"""Making a binary tree's leaves monotone: find which leaves border each other, and pool those out of order.

A leaf's region is a set of codes for each feature, held as bits. Those of f start at `first_word[f]`.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from id3sql.core.compiling import compilable

_POOLING_SWEEPS = 30


class Splits(NamedTuple):
    feature: np.ndarray  # By node; below 0 on a leaf.
    first_child: np.ndarray
    parent: np.ndarray
    right_start: np.ndarray  # Where in `right_codes` a split's words start.
    right_codes: np.ndarray  # The codes that take the second branch.
    first_word: np.ndarray  # By feature, and then the end.
    n_ordered: np.ndarray  # By feature: its codes from 1 to this have an order.
    directions: np.ndarray


def list_borders(
    splits: Splits, leaves: np.ndarray, region: np.ndarray, stack: np.ndarray, pairs: np.ndarray
) -> int:
    """Pair each leaf with those that one step in a constrained direction leads to, while `pairs` has room.

    Returns how many there are. `region` has twice as many words as all the features.
    """
    n_pairs, own, beyond = 0, region[: len(region) // 2], region[len(region) // 2 :]
    for leaf in leaves:
        _find_region(splits, leaf, own)
        for feature in range(len(splits.directions)):
            code = _next_code(splits, own, feature) if splits.directions[feature] else 0
            if code == 0:
                continue
            for word in range(len(own)):
                is_own = splits.first_word[feature] <= word < splits.first_word[feature + 1]
                beyond[word] = np.uint64(0) if is_own else own[word]
            beyond[splits.first_word[feature] + code // 64] = np.uint64(1) << np.uint64(code % 64)
            stack[0], n_pending = 0, 1
            while n_pending:
                n_pending -= 1
                node = stack[n_pending]
                if splits.feature[node] >= 0:
                    n_pending = _push_children(splits, node, beyond, stack, n_pending)
                    continue
                if n_pairs < len(pairs):
                    pairs[n_pairs, 0], pairs[n_pairs, 1] = leaf, node
                n_pairs += 1
    return n_pairs


@compilable
def _find_region(splits: Splits, leaf: int, region: np.ndarray) -> None:
    for word in range(len(region)):
        region[word] = ~np.uint64(0)
    node = leaf
    while node:
        split = splits.parent[node]
        first, stop = splits.first_word[splits.feature[split]], splits.first_word[splits.feature[split] + 1]
        for word in range(stop - first):
            right = splits.right_codes[splits.right_start[split] + word]
            region[first + word] &= right if node > splits.first_child[split] else ~right
        node = split


@compilable
def _next_code(splits: Splits, region: np.ndarray, feature: int) -> int:
    """The code just beyond a region, in the direction in which values must not fall; 0 if there is none."""
    step, last = splits.directions[feature], splits.n_ordered[feature]
    code = last if step > 0 else 1
    while 1 <= code <= last:
        if region[splits.first_word[feature] + code // 64] >> np.uint64(code % 64) & np.uint64(1):
            return code + step if code + step <= last else 0
        code -= step
    return 0


@compilable
def _push_children(splits: Splits, node: int, region: np.ndarray, stack: np.ndarray, n_pending: int) -> int:
    """Those that share a code with the region."""
    first, stop = splits.first_word[splits.feature[node]], splits.first_word[splits.feature[node] + 1]
    on_left = on_right = np.uint64(0)
    for word in range(stop - first):
        right = splits.right_codes[splits.right_start[node] + word]
        on_left |= region[first + word] & ~right
        on_right |= region[first + word] & right
    stack[n_pending] = splits.first_child[node]
    n_pending += on_left != 0
    stack[n_pending] = splits.first_child[node] + 1
    return n_pending + (on_right != 0)


def pool_leaves(
    pairs: np.ndarray, weights: np.ndarray, values: np.ndarray, moved: np.ndarray, raised: np.ndarray
) -> None:
    """Change `values` little, so that no pair's first is above its second. Pairs are in topological order.

    Hildreth's method comes near the isotonic regression: it pools each pair that is out of order, and takes
    back what a pair has `moved` once that is no longer needed. What is left is settled by the mean of the
    least monotone values above these and the greatest below them.
    """
    for _ in range(_POOLING_SWEEPS):
        for pair in range(len(pairs)):
            low, high = pairs[pair, 0], pairs[pair, 1]
            if values[low] > values[high] or moved[pair]:
                amount = max(
                    (values[low] - values[high]) / (1 / weights[low] + 1 / weights[high]), -moved[pair]
                )
                moved[pair] += amount
                values[low] -= amount / weights[low]
                values[high] += amount / weights[high]
    for node in range(len(values)):
        raised[node] = values[node]
    for pair in range(len(pairs)):
        raised[pairs[pair, 1]] = max(raised[pairs[pair, 1]], raised[pairs[pair, 0]])
    for pair in range(len(pairs) - 1, -1, -1):
        values[pairs[pair, 0]] = min(values[pairs[pair, 0]], values[pairs[pair, 1]])
    for node in range(len(values)):
        values[node] = (values[node] + raised[node]) / 2
