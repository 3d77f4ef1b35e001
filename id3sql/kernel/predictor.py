"""From binned rows to probabilities and classes. It is sent to Spark's workers, so it is kept small."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from id3sql.core.data.bin_mapper import Rows
from id3sql.core.data.bins import Feature
from id3sql.core.model.metrics import MetricAccumulator
from id3sql.core.model.nodes import LEAF, Nodes, join_nodes, smoothed_rates
from id3sql.core.model.outputs import Cutoff, decide
from id3sql.kernel.router import Router

_MAX_SCORES = 2_000_000  # Held at once, as rows times classes.
_MAX_PLAIN_VALUES = 16_000_000  # Beyond this many probabilities, a forest keeps class counts instead.


class Predictions(NamedTuple):
    predicted: np.ndarray  # A class's index, or a value.
    scores: np.ndarray  # The class probabilities, or one column of values.
    stops: np.ndarray  # Of a single tree: the node where each row stopped.
    unseen: np.ndarray  # The first column in which a row had an unseen value, or -1.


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
        """Like `tree.values.take`."""
        if len(nodes) > len(self.counts):
            return smoothed_rates(self.counts, self.prior_counts).take(self.row_of.take(nodes), axis)
        return smoothed_rates(self.counts.take(self.row_of.take(nodes), axis), self.prior_counts)


class Predictor:
    """With `on_codes`, rows come in the training bins; otherwise `router.encode` bins them."""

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
        is_large = len(trees) > 1 and self.n_outputs > 1 and len(nodes) * self.n_outputs > _MAX_PLAIN_VALUES
        self._values_by_root = {
            root: _LeafCounts(tree) if is_large else np.ascontiguousarray(tree.values)
            for root, tree in zip(self.roots, trees, strict=True)
        }
        self.is_single_tree = len(trees) == 1
        self._by_cutoff: dict[Cutoff | None, np.ndarray] = {}

    def slices(self, n_rows: int) -> Iterator[slice]:
        """Slices of rows whose scores take little memory, however many classes there are."""
        size = _MAX_SCORES // self.n_outputs
        return (slice(start, start + size) for start in range(0, max(n_rows, 1), size))

    def predict(
        self, codes: np.ndarray, cutoff: Cutoff | None = None, with_scores: bool = True
    ) -> Iterator[Predictions]:
        """The prediction loop, behind `predict`, `evaluate` and the UDF alike."""
        is_tree = len(self.roots) == 1
        for rows in self.slices(len(codes)):
            part = codes[rows]
            unseen = np.full(len(part), -1, np.int32)
            if is_tree:
                stops, values = self.router.walk(part, unseen=unseen), self._values_by_root[0]
                scores = values.take(stops if with_scores else stops[:0], axis=0)
                predicted = self._node_predictions(cutoff).take(stops)
            else:
                stops, scores = np.empty(0, np.int32), self._forest_scores(part, unseen)
                predicted = decide(scores, self.class_weights, cutoff)
            yield Predictions(predicted, scores if with_scores else scores[:0].copy(), stops, unseen)

    def _node_predictions(self, cutoff: Cutoff | None) -> np.ndarray:
        if cutoff not in self._by_cutoff:
            self._by_cutoff[cutoff] = decide(np.asarray(self._values_by_root[0]), self.class_weights, cutoff)
        return self._by_cutoff[cutoff]

    def _forest_scores(self, codes: np.ndarray, unseen: np.ndarray) -> np.ndarray:
        total = np.zeros((len(codes), self.n_outputs))
        for root in self.roots:
            total += self.tree_values(codes, root)
        # Nearly every row is unseen at some node of a forest, so only what the whole table lacked counts.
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

    def accumulate(self, rows: Rows, metrics: MetricAccumulator, unseen_labels: Sequence[Any] = ()) -> None:
        for part, found in zip(self.slices(rows.size), self.predict(rows.codes), strict=True):
            metrics.add(rows.part(part), found.scores, found.predicted, unseen_labels)
            metrics.unseen.update(self.unseen_counts(found.unseen))
