"""From a tree's counts to the probabilities that it predicts, each shrunk toward its parent's."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from id3sql.core.data.bins import Feature
from id3sql.core.model.nodes import SIGNAL_SHARE, Nodes
from id3sql.core.model.split_params import TIE, cardinality_penalty

_PRIOR_ROWS = 2.0
# Without a part of the root's, the probability of an absent class would fall toward 0 level by level.
_ROOT_SHARE = 0.05
_FOREST_PRIOR_ROWS = 0.1  # Averaging the trees does most of a forest's smoothing.


def with_values(
    tree: Nodes, features: Sequence[Feature], class_weights: np.ndarray, design_effect: float
) -> Nodes:
    """A single tree, with what each node predicts."""
    if tree.regression:
        return replace(tree, stored_values=tree.values)
    values = probabilities(tree, features, design_effect)
    return replace(tree, stored_values=_keeping_the_class(tree.rates, values, class_weights))


def with_forest_prior(tree: Nodes, design_effect: float) -> Nodes:
    """A forest's tree. Its nodes share one prior, so that it needs no array of values."""
    prior = None if tree.regression else _FOREST_PRIOR_ROWS * design_effect * _root_probabilities(tree)
    return replace(tree.without_split_stats(), prior_counts=prior)


def probabilities(tree: Nodes, features: Sequence[Feature], design_effect: float) -> np.ndarray:
    """Each node's counts, plus a few rows at its parent's probabilities."""
    values, parents = np.empty_like(tree.stats), tree.parents()
    values[0] = _root_probabilities(tree)
    min_prior_rows = _PRIOR_ROWS * design_effect + _shrinkage_pseudo_counts(tree, features)
    for level in tree.levels()[1:]:
        counts, rows, prior = tree.stats[level], tree.rows[level, None], prior_under(values, parents[level])
        # That a rare class is scarce here says little until one row of it could have been expected.
        rows_to_expect_one = np.where(counts < rows * prior * (1 - TIE), design_effect / prior, 0)
        prior_rows = np.maximum(min_prior_rows[level, None], rows_to_expect_one)
        estimates = (counts + prior_rows * prior) / (rows + prior_rows)
        values[level] = estimates / estimates.sum(axis=1, keepdims=True)
    return values


def prior_under(values: np.ndarray, parents: np.ndarray) -> np.ndarray:
    """What is expected of a child of each of `parents`, before its rows are seen."""
    return (1 - _ROOT_SHARE) * values[parents] + _ROOT_SHARE * values[0]


def _root_probabilities(tree: Nodes) -> np.ndarray:
    """Its own rates. A fold or a bootstrap may lack a class, which then counts as half a row."""
    counts = np.where(tree.stats[0] > 0, tree.stats[0], min(0.5, tree.stats[0].max() / 2))
    return counts / counts.sum()


def _keeping_the_class(rates: np.ndarray, values: np.ndarray, class_weights: np.ndarray) -> np.ndarray:
    """`values`, moved back toward the rates where they would overturn the class that a node's rows choose."""
    by_rates, by_values = rates * class_weights, values * class_weights
    is_top = by_rates >= by_rates.max(axis=1, keepdims=True) * (1 - 1e-12)
    top = np.where(is_top, by_values, -1).argmax(axis=1)[:, None]  # A tie goes by the smoothed values.
    lead = np.take_along_axis(by_rates, top, axis=1) - by_rates
    lost = lead - (np.take_along_axis(by_values, top, axis=1) - by_values)
    tie_point = np.divide(lead, lost, out=np.full_like(lead, np.inf), where=(lost > 0) & ~is_top)
    kept = np.minimum(0.9 * tie_point.min(axis=1, keepdims=True), 1)
    return np.where(kept < 1, rates + kept * (values - rates), values)


def _shrinkage_pseudo_counts(tree: Nodes, features: Sequence[Feature]) -> np.ndarray:
    """Under a split on many values, only a share of a branch's difference from its parent is real.

    These are the further prior rows that shrink a value of average size to that share, as James and Stein do.
    """
    parents = tree.parents()[1:]
    penalty = np.array([cardinality_penalty(feature) for feature in features])[tree.feature[parents]]
    real = np.maximum(1 - penalty * (1 - tree.split_stats[parents, SIGNAL_SHARE]), 1e-9)
    n_values = np.maximum(np.bincount(parents, tree.code_count[1:], len(tree))[parents], 1)
    rows = np.maximum(tree.code_count[1:], 1) * tree.rows[parents] / n_values * (1 - real) / real
    return np.concatenate([[0], rows])
