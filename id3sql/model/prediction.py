"""From rows of codes to scores and classes. The UDF runs this too, so it holds no more than it needs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from id3sql.model.metrics import Tally, stop_sum
from id3sql.model.nodes import Nodes, join_nodes
from id3sql.model.routing import Router
from id3sql.tables.bins import Feature
from id3sql.tables.coding import Rows

# Scores this close tie, so that the order in which a forest's are added never decides a class.
CLASS_TIE = 1e-12


class Cutoff(NamedTuple):
    """Predict the class at `positive` where its probability is at least `threshold`."""

    positive: int
    threshold: float


def decide(scores: np.ndarray, class_weights: np.ndarray, cutoff: Cutoff | None = None) -> np.ndarray:
    """For each row of scores the index of its class, the first on a tie; for regression, its value."""
    if len(class_weights) == 0:
        return scores[:, 0]
    if cutoff is not None:
        is_positive = scores[:, cutoff.positive] >= cutoff.threshold - CLASS_TIE
        return np.where(is_positive, cutoff.positive, 1 - cutoff.positive)
    by_class = np.multiply(scores.T, class_weights[:, None], order="C")
    is_best = by_class >= by_class.max(axis=0) - CLASS_TIE
    chosen = np.zeros(len(scores), np.int64)
    for label in range(len(class_weights) - 1, -1, -1):
        chosen += (label - chosen) * is_best[label]
    return chosen


class Predictor:
    """`on_codes` walks the training table's own codes; otherwise `router.encode` makes the codes."""

    def __init__(
        self,
        features: Sequence[Feature],
        trees: Sequence[Nodes],
        class_weights: np.ndarray,
        on_codes: bool = False,
    ) -> None:
        nodes, roots = join_nodes(trees)
        self.router = Router(features, nodes) if on_codes else Router.for_new_rows(features, nodes)
        self.roots: list[int] = roots.tolist()
        self.values = np.concatenate([tree.values for tree in trees])
        self.class_weights = class_weights

    @property
    def n_outputs(self) -> int:
        return self.values.shape[1]

    def scores(self, codes: np.ndarray, unseen: np.ndarray | None = None) -> np.ndarray:
        """The class probabilities, or a column of values, averaged over the trees.

        `unseen`, filled with -1, gets the first column whose value is unseen at a node. In a forest some
        node nearly always is, so there it gets the first whose value the training table lacked.
        """
        if len(self.roots) == 1:
            return self.values.take(self.router.walk(codes, unseen=unseen), axis=0)
        total = np.zeros((len(codes), self.values.shape[1]))
        for root in self.roots:
            total += self.tree_values(codes, root)
        if unseen is not None:
            for column, feature in reversed(list(enumerate(self.router.features))):
                if feature.categorical:
                    unseen[codes[:, column] == feature.n_codes] = column
                if not feature.has_missing:
                    unseen[codes[:, column] == 0] = column
        return total / len(self.roots)

    def tree_values(self, codes: np.ndarray, root: int) -> np.ndarray:
        return self.values.take(self.router.walk(codes, root, n_trees=len(self.roots)), axis=0)

    def unseen_counts(self, unseen: np.ndarray) -> dict[str, int]:
        counts = np.bincount(unseen[unseen >= 0])
        return {self.router.features[column].name: int(counts[column]) for column in np.flatnonzero(counts)}

    def tally(self, rows: Rows, tally: Tally, strangers: Sequence[Any] = ()) -> None:
        unseen = np.full(rows.size, -1, np.int32)
        if len(self.roots) == 1:
            stops = self.router.walk(rows.codes, unseen=unseen)
            scores = self.values.take(stops, axis=0)
            tally.stop_sum += stop_sum(stops, rows.weight)
        else:
            scores = self.scores(rows.codes, unseen)
        tally.add(rows, scores, decide(scores, self.class_weights), strangers)
        tally.unseen.update(self.unseen_counts(unseen))
