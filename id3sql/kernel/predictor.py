"""From binned rows to probabilities and classes. It is sent to Spark's workers, so it is kept small."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from id3sql.core.data.bin_mapper import Rows
from id3sql.core.data.bins import Feature
from id3sql.core.model.ensemble import Ensemble
from id3sql.core.model.metrics import MetricAccumulator
from id3sql.core.model.nodes import LEAF, Nodes, join_nodes, smoothed_rates
from id3sql.core.model.outputs import Cutoff, decide
from id3sql.kernel.router import Router

_MAX_SCORES = 2_000_000  # Held at once, as rows times classes.
_MAX_PLAIN_VALUES = 16_000_000  # Beyond this many probabilities, a forest keeps class counts instead.
_STEPS_A_THREAD = 150_000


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
        ensemble: Ensemble | None = None,
        on_codes: bool = False,
    ) -> None:
        """By default the trees are averaged."""
        self.ensemble = ensemble or Ensemble.mean_of(len(trees), len(class_weights))
        # Routing needs only each node's rows, and a copy of all the class counts would be large.
        nodes, roots = join_nodes([replace(tree, stats=tree.rows[:, None]) for tree in trees])
        self.router = Router(features, nodes) if on_codes else Router.for_new_rows(features, nodes)
        self.roots: list[int] = roots.tolist()
        self.class_weights, self.n_outputs = class_weights, len(class_weights) or 1
        width = 1 if trees[0].regression else self.n_outputs
        self._leaf_counts, self._values = {}, np.empty((0, width))
        has_counts = len(trees) > 1 and width > 1 and all(tree.stored_values is None for tree in trees)
        if has_counts and len(nodes) * width > _MAX_PLAIN_VALUES:
            self._leaf_counts = {
                root: _LeafCounts(tree) for root, tree in zip(self.roots, trees, strict=True)
            }
        else:
            self._values = np.concatenate([tree.values for tree in trees])
        self._first_columns = np.array(
            [self.ensemble.first_column(tree, width) for tree in range(len(trees))]
        )
        # Whether a node's values are the model's own probabilities or prediction.
        self.is_single_tree = (
            len(trees) == 1 and self.ensemble.link == "identity" and not self.ensemble.base.any()
        )
        steps_a_row = len(self.router.features) + len(trees) * (len(nodes) // len(trees)).bit_length()
        self.rows_a_thread = max(_STEPS_A_THREAD // steps_a_row, 1)  # The fewest that repay starting one.
        self._root_array = roots.astype(np.int64)
        self._by_cutoff: dict[Cutoff | None, np.ndarray] = {}

    def slices(self, n_rows: int) -> Iterator[slice]:
        """Slices of rows whose scores take little memory, however many classes there are."""
        size = _MAX_SCORES // self.n_outputs
        return (slice(start, start + size) for start in range(0, max(n_rows, 1), size))

    def predict(
        self, codes: np.ndarray, cutoff: Cutoff | None = None, with_scores: bool = True
    ) -> Iterator[Predictions]:
        """The prediction loop, behind `predict`, `evaluate` and the UDF alike."""
        return (self._predict(codes[rows], cutoff, with_scores) for rows in self.slices(len(codes)))

    def predict_all(self, codes: np.ndarray, cutoff: Cutoff | None, with_scores: bool) -> Predictions:
        """The parts of `predict`, joined."""
        if len(codes) * self.n_outputs <= _MAX_SCORES:
            return self._predict(codes, cutoff, with_scores)
        return Predictions(*map(np.concatenate, zip(*self.predict(codes, cutoff, with_scores), strict=True)))

    def _predict(self, codes: np.ndarray, cutoff: Cutoff | None, with_scores: bool) -> Predictions:
        unseen = np.empty(len(codes), np.int32)
        unseen.fill(-1)
        if self.is_single_tree:
            stops = self.router.walk(codes, unseen=unseen)
            scores = self._values.take(stops if with_scores else stops[:0], axis=0)
            return Predictions(self._node_predictions(cutoff).take(stops), scores, stops, unseen)
        total = np.tile(self.ensemble.base * self.ensemble.divisor, (len(codes), 1))
        self.add_values(codes, total)
        # Nearly every row is unseen at some node of an ensemble, so only what the table lacked counts.
        self.router.find_new_values(codes, unseen)
        scores = self.ensemble.scores(total / self.ensemble.divisor)
        predicted = decide(scores, self.class_weights, cutoff)
        return Predictions(
            predicted, scores if with_scores else scores[:0].copy(), np.empty(0, np.int32), unseen
        )

    def _node_predictions(self, cutoff: Cutoff | None) -> np.ndarray:
        if cutoff not in self._by_cutoff:
            self._by_cutoff[cutoff] = decide(self._values, self.class_weights, cutoff)
        return self._by_cutoff[cutoff]

    def add_values(self, codes: np.ndarray, totals: np.ndarray) -> None:
        """Add each tree's values, in turn, to the rows' raw scores."""
        if self._sums_quickly(len(codes)):
            self.router.add_values(codes, self._root_array, self._values, self._first_columns, totals)
            return
        for root, column in zip(self.roots, self._first_columns, strict=True):
            totals[:, column : column + self._values.shape[1]] += self.tree_values(codes, root)

    def tree_values(self, codes: np.ndarray, root: int) -> np.ndarray:
        if self._sums_quickly(len(codes)):
            values = np.zeros((len(codes), self._values.shape[1]))
            self.router.add_values(codes, np.array([root]), self._values, np.zeros(1, np.int64), values)
            return values
        stops = self.router.walk(codes, root, n_trees=len(self.roots))
        return (
            self._leaf_counts[root].take(stops - root, 0)
            if self._leaf_counts
            else self._values.take(stops, 0)
        )

    def _sums_quickly(self, n_rows: int) -> bool:
        return not self._leaf_counts and self.router.sums_quickly(n_rows * len(self.roots))

    def unseen_counts(self, unseen: np.ndarray) -> dict[str, int]:
        if len(columns := unseen[unseen >= 0]) == 0:
            return {}
        counts = np.bincount(columns)
        return {self.router.features[column].name: int(counts[column]) for column in np.flatnonzero(counts)}

    def accumulate(self, rows: Rows, metrics: MetricAccumulator, unseen_labels: Sequence[Any] = ()) -> None:
        for part, found in zip(self.slices(rows.size), self.predict(rows.codes), strict=True):
            metrics.add(rows.part(part), found.scores, found.predicted, unseen_labels)
            metrics.unseen.update(self.unseen_counts(found.unseen))
