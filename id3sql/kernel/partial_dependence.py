"""A model's mean prediction when one feature is set to each of some codes, in Friedman's two ways."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from id3sql.core.data.bins import Feature
from id3sql.core.model.ensemble import Ensemble
from id3sql.core.model.nodes import LEAF, Nodes, join_nodes, ranges
from id3sql.kernel.predictor import Predictor
from id3sql.kernel.router import Router


def over_rows(
    predictor: Predictor, rows: np.ndarray, weights: np.ndarray, column: int, codes: np.ndarray
) -> np.ndarray:
    """By code, the mean of the rows' scores."""
    changed = np.tile(rows, (len(codes), 1))
    changed[:, column] = np.repeat(codes, len(rows))
    scores = np.concatenate([part.scores for part in predictor.predict(changed)])
    return np.average(scores.reshape(len(codes), len(rows), -1), axis=1, weights=weights)


class Recursion:
    """Needs no rows: at a split on another feature, each branch weighs as its training rows do."""

    def __init__(self, features: Sequence[Feature], trees: Sequence[Nodes], ensemble: Ensemble) -> None:
        self._features, self._ensemble = features, ensemble
        self._nodes, self._roots = join_nodes(trees)
        self._router = Router(features, self._nodes)
        self._values = np.zeros((len(self._nodes), len(ensemble.base)))
        for index, (tree, root) in enumerate(zip(trees, self._roots, strict=True)):
            values = tree.values
            first = ensemble.first_column(index, values.shape[1])
            self._values[root : root + len(tree), first : first + values.shape[1]] = values

    def scores(self, feature: int, codes: np.ndarray) -> np.ndarray:
        """By code. The trees' raw scores are averaged, and any link is applied to their sum."""
        nodes, level = self._nodes, self._roots.astype(np.int64)
        reach, total = np.ones((len(level), len(codes))), np.zeros((len(codes), self._values.shape[1]))
        while len(level):
            is_split = nodes.feature[level] != LEAF
            total += np.einsum("nc,nv->cv", reach[~is_split], self._values[level[~is_split]])
            splits, reach = level[is_split], reach[is_split]
            children = ranges(nodes.first_child[splits], nodes.n_children[splits])
            owner = np.repeat(np.arange(len(splits)), nodes.n_children[splits])
            shares = np.repeat(
                (nodes.rows[children] / nodes.rows[splits][owner])[:, None], len(codes), axis=1
            )
            if (is_own := nodes.feature[splits] == feature).any():
                takes = self._takes(feature, splits[is_own], children[is_own[owner]], codes)
                shares[is_own[owner]] = takes
                # A value that no branch lists stops at the split.
                sizes = nodes.n_children[splits[is_own]]
                stops = ~np.logical_or.reduceat(takes, np.cumsum(sizes) - sizes, axis=0)
                total += np.einsum("nc,nv->cv", reach[is_own] * stops, self._values[splits[is_own]])
            level, reach = children, reach[owner] * shares
        return self._ensemble.scores(self._ensemble.base + total / self._ensemble.divisor)

    def _takes(self, feature: int, splits: np.ndarray, children: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """By child and code, whether the code goes there."""
        nodes = self._nodes
        if not self._features[feature].splits_by_value(nodes.multiway):
            second = self._router.branches(splits, codes)
            return np.stack([~second, second], axis=1).reshape(len(children), len(codes))
        listed = nodes.codes[ranges(nodes.code_start[children], nodes.code_count[children])]
        entries, points = np.nonzero(listed[:, None] == codes)
        takes = np.zeros((len(children), len(codes)), bool)
        takes[np.repeat(np.arange(len(children)), nodes.code_count[children])[entries], points] = True
        return takes
