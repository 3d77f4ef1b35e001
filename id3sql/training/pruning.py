"""Cutting a grown tree back. Each rule sweeps the levels from the deepest up, a level at a time."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from statistics import NormalDist

import numpy as np

from id3sql.core.data.bins import Feature
from id3sql.core.model.nodes import LEAF, N_VALUES, SIGNAL_SHARE, Nodes
from id3sql.core.model.split_params import TIE, SplitParams
from id3sql.kernel.description_length import gain_over_chance, leaf_costs, many_valued_saving, split_cost
from id3sql.training.smoothing import prior_under, probabilities

_CONFIDENCE = 0.25
_ALPHA_RATIO = 1.25
_MAX_ALPHAS = 80
_EXACT_UP_TO_LEAVES = 3000
# A leaf is judged as if it also had this many average rows, so that a tiny one is not taken at its word.
_PRIOR_ROWS = 2
_MIN_SAVING = 1e-5  # In nats. Less is the rounding of the costs, and the simpler tree wins.
_DIRICHLET_ROWS = 1.0  # The weight of the prior under which a leaf's labels are described.


def cut_at_depth(tree: Nodes, depth: int) -> Nodes:
    """The tree that would have grown with this `max_depth`."""
    levels = tree.levels()
    return (
        tree if depth >= len(levels) - 1 else tree.subtree(splits=np.arange(len(tree)) < levels[depth].start)
    )


def prune_by_errors(tree: Nodes, class_weights: np.ndarray, also_keep: np.ndarray | None = None) -> Nodes:
    """Quinlan's rule: a split stays if it lowers a pessimistic estimate of the errors."""
    class_weighted = tree.stats * class_weights
    rows = class_weighted.sum(axis=1)
    as_leaf = _pessimistic_errors(rows, rows - class_weighted.max(axis=1))
    errors, splits = as_leaf.copy(), np.zeros(len(tree), bool)
    for level, below in tree.levels_upwards():
        nodes, as_split = tree.sum_children(level, errors[below])
        splits[nodes] = as_split + 0.1 < as_leaf[nodes]  # C4.5 prefers the leaf by this margin.
        errors[nodes] = np.where(splits[nodes], as_split, as_leaf[nodes])
    return tree.subtree(splits=splits if also_keep is None else splits | also_keep)


def splits_passing_mdl(
    tree: Nodes, features: Sequence[Feature], params: SplitParams, margin: float = 0.0
) -> np.ndarray:
    """The splits of the subtree that describes itself and the labels most briefly (MDL).

    A split must save `margin` more nats, unless it is judged by its signal share, which has a margin already.
    """
    counts, parents, splits = tree.stats / params.design_effect, tree.parents(), tree.feature != LEAF
    expected = probabilities(tree, features, params.design_effect)
    costs = leaf_costs(counts, _DIRICHLET_ROWS * prior_under(expected, np.maximum(parents, 0)))

    def drop(amounts: np.ndarray) -> np.ndarray:
        """By how much each split's children have less than it has."""
        return (amounts - np.bincount(parents[1:], amounts[1:], len(tree)))[splits]

    categorical = np.array([feature.categorical for feature in features])[tree.feature[splits]]
    split_stats, savings = tree.split_stats[splits], np.zeros(len(tree))
    gains = -drop(_log_likelihoods(counts))
    saved = np.minimum(drop(costs), gain_over_chance(gains, tree.n_children[splits]))
    saved -= split_cost(params, categorical, split_stats[:, N_VALUES]) + margin
    as_random_effects = many_valued_saving(params, gains, split_stats[:, SIGNAL_SHARE])
    savings[splits] = np.where(split_stats[:, SIGNAL_SHARE] > 0, np.maximum(saved, as_random_effects), saved)
    for level, below in tree.levels_upwards():
        nodes, saved_below = tree.sum_children(level, np.maximum(savings[below], 0))
        savings[nodes] += saved_below
    return savings > _MIN_SAVING


def alphas_for(tree: Nodes, class_weights: np.ndarray) -> np.ndarray:
    """Costs of a leaf worth trying, ascending from one that prunes nothing to one that prunes all."""
    gains = (_cost_drops(tree, class_weights) / np.maximum(tree.n_children - 1, 1))[tree.feature != LEAF]
    gains = gains[gains > 0]
    if len(gains) == 0:
        return np.zeros(1)
    low, high = gains.min() * 0.9, gains.max() * 1.1
    count = min(math.ceil(math.log(high / low, _ALPHA_RATIO)) + 1, _MAX_ALPHAS)
    return np.concatenate([[0], np.geomspace(low, high, count)])


def prune_at(tree: Nodes, class_weights: np.ndarray, alpha: float) -> Nodes:
    """Breiman's rule: the subtree of least entropy or variance, plus `alpha` for each leaf."""
    splits = np.zeros(len(tree), bool)
    for _, nodes, kept in _cost_complexity(tree, class_weights, np.array([alpha])):
        splits[nodes] = kept[:, 0]
    return tree.subtree(splits=splits)


def held_out_losses(
    tree: Nodes, class_weights: np.ndarray, alphas: np.ndarray, held_out_sums: np.ndarray, centre: float
) -> np.ndarray:
    """The squared error of the tree's probabilities or means at each alpha, less a constant.

    `held_out_sums` sums the held-out rows by node, as `sum_by_node` does about `centre`.
    """
    if tree.regression:
        means = tree.values[:, 0] - centre
        per_row = np.column_stack([means**2, -2 * means])
    else:
        class_weighted = tree.stats * class_weights
        class_weighted += _PRIOR_ROWS * class_weighted[0] / class_weighted[0].sum()
        rates = class_weighted / class_weighted.sum(axis=1, keepdims=True)
        per_row = ((rates**2).sum(axis=1, keepdims=True) - 2 * rates) * class_weights
    held_out_sums = held_out_sums[:, :-1]
    as_leaf, at_split = (
        (rows * per_row).sum(axis=1) for rows in (tree.sum_upwards(held_out_sums), held_out_sums)
    )
    losses = np.tile(as_leaf[tree.levels()[-1], None], len(alphas))
    for level, nodes, kept in _cost_complexity(tree, class_weights, alphas):
        as_split = tree.sum_children(level, losses)[1] + at_split[nodes, None]
        losses = np.tile(as_leaf[level, None], len(alphas))
        losses[nodes - level.start] = np.where(kept, as_split, as_leaf[nodes, None])
    return losses[0]


def best_of_size(tree: Nodes, class_weights: np.ndarray, max_leaves: int) -> Nodes:
    """The subtree of least impurity among those of at most `max_leaves` leaves."""
    if tree.n_leaves <= max_leaves:
        return tree
    for alpha in alphas_for(tree, class_weights):  # Splits far weaker than those that fit can go.
        smaller = prune_at(tree, class_weights, alpha)
        if smaller.n_leaves < max(_EXACT_UP_TO_LEAVES, 4 * max_leaves):
            break
        tree = smaller
    gains = tree.gain_shares(class_weights)
    # best[node][i] is the most that the node's subtree gains with i + 1 leaves; shares says how.
    best: list[np.ndarray] = [np.zeros(1)] * len(tree)
    shares: dict[int, list[np.ndarray]] = {}
    for node in np.flatnonzero(tree.feature != LEAF)[::-1]:
        combined, shares[node] = np.array([gains[node]]), []
        for child in tree.children(node):
            combined, share = _best_sums(combined, best[child], max_leaves)
            shares[node].append(share)
        best[node] = np.concatenate([[0], np.full(tree.n_children[node] - 2, -np.inf), combined])[:max_leaves]
    splits, extra_leaves = np.zeros(len(tree), bool), {0: int(best[0].argmax())}
    for node in range(len(tree)):
        if extra_leaves.get(node):
            splits[node], left = True, extra_leaves[node] - (tree.n_children[node] - 1)
            for child, share in zip(tree.children(node)[::-1], shares[node][::-1], strict=True):
                extra_leaves[child] = int(share[left])
                left -= share[left]
    return tree.subtree(splits=splits)


def _best_sums(first: np.ndarray, second: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """For each n, the largest first[i] + second[j] with i + j = n, and its j."""
    sums = np.full(min(len(first) + len(second) - 1, most), -np.inf)
    share = np.zeros(len(sums), np.int32)
    swap = len(second) > len(first)
    longer, shorter = (second, first) if swap else (first, second)
    for offset, value in enumerate(shorter[: len(sums)]):
        tried = longer[: len(sums) - offset] + value
        better = np.flatnonzero(tried > sums[offset : offset + len(tried)])
        sums[offset + better], share[offset + better] = tried[better], better if swap else offset
    return sums, share


def _cost_drops(tree: Nodes, class_weights: np.ndarray) -> np.ndarray:
    """What each split takes off the cost. Classes are costed by entropy, whatever grew the tree: by Gini, a
    real difference between two low rates counts for less than one stray row split off elsewhere."""
    if tree.regression:
        return tree.gain_shares(class_weights)
    own = _log_likelihoods(tree.stats * class_weights) / math.log(2)
    drops = np.bincount(tree.parents()[1:], own[1:], len(tree)) - own
    return np.where(tree.feature == LEAF, 0, drops) / tree.sizes(class_weights)[0]


def _log_likelihoods(counts: np.ndarray) -> np.ndarray:
    rates = counts / counts.sum(axis=1, keepdims=True)
    return (counts * np.log(rates, where=counts > 0, out=np.zeros_like(rates))).sum(axis=1)


def _cost_complexity(
    tree: Nodes, class_weights: np.ndarray, alphas: np.ndarray
) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
    """Each level, its splits, and whether each split stays at each alpha."""
    gains, deepest = _cost_drops(tree, class_weights), tree.levels()[-1]
    benefits = np.zeros((deepest.stop - deepest.start, len(alphas)))
    for level, _ in tree.levels_upwards():
        nodes, below = tree.sum_children(level, benefits)
        net = below + gains[nodes, None] - (tree.n_children[nodes, None] - 1) * alphas * (1 + TIE)
        benefits = np.zeros((level.stop - level.start, len(alphas)))
        benefits[nodes - level.start] = np.maximum(net, 0)
        yield level, nodes, net > 0


def _pessimistic_errors(rows: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """The upper confidence limit on a leaf's errors: exact for none, Wilson's from one up."""
    z = NormalDist().inv_cdf(1 - _CONFIDENCE)
    rate = np.minimum((np.maximum(errors, 1) + 0.5) / rows, 1)
    wilson = (rate + z**2 / (2 * rows) + z * np.sqrt(rate * (1 - rate) / rows + z**2 / (4 * rows**2))) / (
        1 + z**2 / rows
    )
    if_none = 1 - _CONFIDENCE ** (1 / rows)
    return rows * np.where(errors < 1, if_none + errors * (wilson - if_none), wilson)
