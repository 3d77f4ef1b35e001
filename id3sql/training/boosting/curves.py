"""A booster with its learning curves, and the rule that ends its rounds."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from id3sql.backends.binned.boosting.in_memory import Workers
from id3sql.backends.binned.boosting.store import RowStore
from id3sql.core.data.bin_mapper import BinMapper, Rows
from id3sql.core.model.ensemble import Ensemble, n_raw_scores
from id3sql.core.model.metrics import MetricAccumulator
from id3sql.core.model.outputs import decide
from id3sql.core.options import Options
from id3sql.kernel.boosting import losses
from id3sql.kernel.boosting.shard import Shard, ShardRows
from id3sql.training.boosting.booster import Booster

_PATIENCE = 2.0  # Over the learning rate, this is how many rounds the held-out loss gets to fall.
_TOLERANCE = 2e-4  # As a share of the fall so far, the least fall that counts.


class Curve:
    """The weighted sum of some rows' losses, before the first round and after each."""

    def __init__(self, rows: Rows, store: RowStore, n_scores: int) -> None:
        self.rows, self.shard = (
            rows,
            Shard(store.params, ShardRows.of(rows), np.zeros((n_scores, rows.size)), False),
        )
        self.weight, self.sums = float(self.shard.arrays.weights.sum()), list[float]()

    def extend(self, booster: Booster) -> None:
        arrays = self.shard.arrays
        by_row = losses.row_losses(booster.loss, booster.quantile, arrays.targets, arrays.scores)
        self.sums.append(float((by_row * arrays.weights).sum()) * booster.loss_factor)


class Run:
    """The boosting of one sample, scored on some of its own rows and on those that it held out."""

    def __init__(
        self,
        store: RowStore,
        mapper: BinMapper,
        options: Options,
        own: Rows,
        held_out: Rows,
        keeps_trees: bool,
    ) -> None:
        n_scores = n_raw_scores(mapper.n_classes)
        self.training, self.held_out = Curve(own, store, n_scores), Curve(held_out, store, n_scores)
        self._curves = [curve for curve in (self.training, self.held_out) if curve.weight]
        self.booster = Booster(store, mapper, options, [curve.shard for curve in self._curves], keeps_trees)
        self._kept_scores: dict[int, np.ndarray] = {}  # The held-out rows', by round.
        self._record()

    @property
    def n_rounds(self) -> int:
        return len(self.training.sums) - 1

    @property
    def ensemble(self) -> Ensemble:
        return Ensemble(self.booster.base, link=losses.LINKS[self.booster.loss])

    def add_rounds(self, count: int, workers: Workers) -> None:
        for _ in range(count):
            for _ in self.booster.base:
                if workers.is_stopping:
                    return
                self.booster.add_tree()
            self._record()

    def forget_all_but(self, best_round: int, last_round: int) -> None:
        """Drop the held-out scores of the other rounds, and the curves beyond `last_round`."""
        self._kept_scores = {best_round: self._kept_scores[best_round]}
        for curve in self._curves:
            del curve.sums[last_round + 1 :]

    def held_out_scores(self, n_rounds: int) -> np.ndarray:
        """The held-out rows' class probabilities, or one column of values."""
        return self.ensemble.scores(self._kept_scores[n_rounds].T)

    def metrics(self, n_rounds: int, class_weights: np.ndarray) -> MetricAccumulator:
        metrics, scores = MetricAccumulator(len(class_weights)), self.held_out_scores(n_rounds)
        metrics.add(self.held_out.rows, scores, decide(scores, class_weights))
        return metrics

    def _record(self) -> None:
        for curve in self._curves:
            curve.extend(self.booster)
        self._kept_scores[self.n_rounds] = self.held_out.shard.scores.copy()


def mean_losses(curves: Sequence[Curve]) -> np.ndarray:
    """By round, over the rows of all the curves; empty if there are none."""
    curves = [curve for curve in curves if curve.weight]
    return (
        np.sum([curve.sums for curve in curves], axis=0) / sum(c.weight for c in curves)
        if curves
        else np.empty(0)
    )


def has_converged(held_out_losses: np.ndarray, learning_rate: float) -> bool:
    patience = math.ceil(_PATIENCE / learning_rate)
    earlier, latest = held_out_losses[:-patience], held_out_losses[-patience:]
    return len(earlier) > 0 and earlier.min() - latest.min() <= _TOLERANCE * (earlier[0] - earlier.min())
