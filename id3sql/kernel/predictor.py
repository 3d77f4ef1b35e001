"""From rows of codes to scores and classes. The UDF runs this too, so it holds no more than it needs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from id3sql.core.data.bin_mapper import Rows
from id3sql.core.data.bins import Feature
from id3sql.core.model.metrics import MetricAccumulator, stop_sum
from id3sql.core.model.nodes import LEAF, Nodes, join_nodes, smoothed_rates
from id3sql.kernel.router import Router

# Scores this close tie, so that the order in which a forest's are added never decides a class.
CLASS_TIE = 1e-12
_MOST_SCORES = 2_000_000  # Held at once, as rows times classes.
_MOST_PLAIN_VALUES = 16_000_000  # Beyond this many, a forest keeps counts in their place.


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


class _LeafCounts:
    """A tree's probabilities in a tenth of the memory: the counts of the nodes where rows can stop."""

    def __init__(self, tree: Nodes) -> None:
        can_stop = (tree.feature == LEAF) | tree.multiway
        self.row_of = (np.cumsum(can_stop) - 1).astype(np.int32)
        self.prior_counts = tree.prior_counts
        counts = tree.stats[can_stop]
        is_whole = np.all(counts == np.floor(counts))
        self.counts = counts.astype(np.min_scalar_type(int(counts.max()))) if is_whole else counts

    def take(self, nodes: np.ndarray, axis: int) -> np.ndarray:
        """As an array of the tree's values would."""
        if len(nodes) > len(self.counts):
            return smoothed_rates(self.counts, self.prior_counts).take(self.row_of.take(nodes), axis)
        return smoothed_rates(self.counts.take(self.row_of.take(nodes), axis), self.prior_counts)


class Predictor:
    """`on_codes` walks the training table's own codes; otherwise `router.encode` makes the codes."""

    def __init__(
        self,
        features: Sequence[Feature],
        trees: Sequence[Nodes],
        class_weights: np.ndarray,
        on_codes: bool = False,
    ) -> None:
        # Routing needs only each node's rows, and a copy of all the class counts would be large.
        nodes, roots = join_nodes([replace(tree, stats=tree.rows[:, None]) for tree in trees])
        self.router = Router(features, nodes) if on_codes else Router.for_new_rows(features, nodes)
        self.roots: list[int] = roots.tolist()
        self.class_weights, self.n_outputs = class_weights, len(class_weights) or 1
        is_large = len(trees) > 1 and self.n_outputs > 1 and len(nodes) * self.n_outputs > _MOST_PLAIN_VALUES
        self._values_by_root = {
            root: _LeafCounts(tree) if is_large else np.ascontiguousarray(tree.values)
            for root, tree in zip(self.roots, trees, strict=True)
        }

    @property
    def values(self) -> np.ndarray:
        """Of a single tree: what each node predicts."""
        values = self._values_by_root[0]
        assert isinstance(values, np.ndarray)
        return values

    def slices(self, n_rows: int) -> Iterator[slice]:
        """Runs of rows whose scores take little memory, however many classes there are."""
        most = _MOST_SCORES // self.n_outputs
        return (slice(start, start + most) for start in range(0, max(n_rows, 1), most))

    def scores(self, codes: np.ndarray, unseen: np.ndarray | None = None) -> np.ndarray:
        """The class probabilities, or a column of values, averaged over the trees.

        `unseen`, filled with -1, gets the first column whose value is unseen at a node. In a forest some
        node nearly always is, so there it gets the first whose value the training table lacked.
        """
        if len(self.roots) == 1:
            return self.values.take(self.router.walk(codes, unseen=unseen), axis=0)
        total = np.zeros((len(codes), self.n_outputs))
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
        stops = self.router.walk(codes, root, n_trees=len(self.roots))
        stops -= root
        return self._values_by_root[root].take(stops, 0)

    def unseen_counts(self, unseen: np.ndarray) -> dict[str, int]:
        counts = np.bincount(unseen[unseen >= 0])
        return {self.router.features[column].name: int(counts[column]) for column in np.flatnonzero(counts)}

    def accumulator(
        self, rows: Rows, accumulator: MetricAccumulator, unseen_labels: Sequence[Any] = ()
    ) -> None:
        for part in self.slices(rows.size):
            self._accumulator(rows.part(part), accumulator, unseen_labels)

    def _accumulator(self, rows: Rows, accumulator: MetricAccumulator, unseen_labels: Sequence[Any]) -> None:
        unseen = np.full(rows.size, -1, np.int32)
        if len(self.roots) == 1:
            stops = self.router.walk(rows.codes, unseen=unseen)
            scores = self.values.take(stops, axis=0)
            accumulator.stop_sum += stop_sum(stops, rows.weight)
        else:
            scores = self.scores(rows.codes, unseen)
        accumulator.add(rows, scores, decide(scores, self.class_weights), unseen_labels)
        accumulator.unseen.update(self.unseen_counts(unseen))
