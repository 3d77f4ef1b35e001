"""Scores of predictions. Each partition accumulates sums, and only those are brought together."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from id3sql.core.data.bin_mapper import Rows
from id3sql.core.model.ranks import MAX_KEYS, RankAccumulator
from id3sql.core.model.scores import RankedScores
from id3sql.core.model.scores import Scores as Scores

_MIN_PROBABILITY = 1e-15


class MetricAccumulator:
    def __init__(self, n_classes: int, with_auc: bool = True, max_keys: int = MAX_KEYS) -> None:
        self.n_classes = n_classes
        self.centre = 0.0  # The first target seen. Sums about it keep their digits, however large y is.
        self.confusion = np.zeros((n_classes, n_classes))
        self.unseen_labels: dict[Any, np.ndarray] = {}  # Rows of `confusion` for labels that are not classes.
        self.sums = np.zeros(6)  # The weight and the log loss; or the weight, |e|, e², y, y² and e.
        self.ranks = RankAccumulator(n_classes if with_auc else 0, max_keys)
        self.unseen: Counter[str] = Counter()
        self.n_rows = self.n_left_out = 0

    def add(
        self,
        rows: Rows,
        scores: np.ndarray,
        predicted: np.ndarray,
        unseen_labels: Sequence[Any] = (),
    ) -> None:
        """A target of `n_classes + i` stands for `unseen_labels[i]`."""
        target, weight = rows.target, np.ones(rows.size) if rows.weight is None else rows.weight
        self.n_rows += rows.n_table_rows
        if not self.n_classes:
            if self.sums[0] == 0 and len(target):
                self.centre = float(target[0])
            error, offset = target - predicted, target - self.centre
            terms = (1, np.abs(error), error**2, offset, offset**2, error)
            self.sums += [(weight * each).sum() for each in terms]
            return
        width, known = self.n_classes, target < self.n_classes
        cells = np.bincount(
            target.astype(np.int64) * width + predicted, weight, (width + len(unseen_labels)) * width
        )
        self.confusion += cells[: width * width].reshape(width, width)
        for label, row in zip(unseen_labels, cells[width * width :].reshape(-1, width), strict=True):
            if row.any():
                self.unseen_labels[label] = self.unseen_labels.get(label, 0) + row
        self.sums[0] += weight.sum()
        own = scores[np.arange(len(target)), target * known] * known
        self.sums[1] -= (weight * np.log(np.maximum(own, _MIN_PROBABILITY))).sum()
        self.ranks.add(scores, target, weight)

    def add_sums(self, sums: np.ndarray, centre: float, n_rows: int) -> None:
        """For regression, the first rows: their `sums` as this holds them, about `centre`."""
        self.sums, self.centre, self.n_rows = sums, centre, n_rows

    def merge(self, other: MetricAccumulator) -> MetricAccumulator:
        self.confusion += other.confusion
        if self.sums[0] == 0:
            self.centre = other.centre
        shift, (weight, _, _, total, *_) = other.centre - self.centre, other.sums
        self.sums += other.sums + [0, 0, 0, weight * shift, (2 * total + weight * shift) * shift, 0]
        self.unseen += other.unseen
        self.n_rows += other.n_rows
        self.n_left_out += other.n_left_out
        for label, row in other.unseen_labels.items():
            self.unseen_labels[label] = self.unseen_labels.get(label, 0) + row
        self.ranks.merge(other.ranks)
        return self

    @property
    def score(self) -> float:
        """Accuracy, or R²."""
        weight, _, squared, total, squares, _ = self.sums.tolist()
        if weight == 0:
            return math.nan
        if self.n_classes:
            return float(np.trace(self.confusion)) / weight
        spread = squares - total**2 / weight
        return 1 - squared / spread if spread > 1e-12 * squares else float(squared == 0)

    def scores(self, classes: Sequence[Any], scope: str, fold_scores: Sequence[float] = ()) -> Scores:
        weight, first, squared, total, squares, error = self.sums.tolist()
        shared: dict[str, Any] = {
            "scope": scope,
            "n_rows": self.n_rows,
            "n_left_out": self.n_left_out,
            "unseen": {name: count / self.n_rows for name, count in sorted(self.unseen.items()) if count},
            "fold_scores": tuple(fold_scores),
        }
        if not self.n_classes:
            deviation = math.sqrt(max(squares / weight - (total / weight) ** 2, 0))
            return Scores(
                **shared,
                baseline=deviation,
                rmse=math.sqrt(squared / weight),
                mae=first / weight,
                r2=self.score,
                mean_actual=self.centre + total / weight,
                mean_predicted=self.centre + (total - error) / weight,
            )
        unseen_labels = sorted(self.unseen_labels)
        matrix = np.vstack([self.confusion, *(self.unseen_labels[label] for label in unseen_labels)])
        shared.update(
            baseline=float(matrix.sum(axis=1).max()) / weight,
            accuracy=self.score,
            log_loss=first / weight,
            labels=(*classes, *unseen_labels),
            matrix=tuple(map(tuple, np.pad(matrix, ((0, 0), (0, len(unseen_labels)))).tolist())),
        )
        if not self.ranks.parts:
            return Scores(**shared)
        self.ranks.settle()
        areas = [area for label in self.ranks.ranked if (area := self.ranks.of_class(label).auc) is not None]
        return RankedScores(**shared, auc=sum(areas) / len(areas) if areas else None, ranks=self.ranks)


def merge_accumulators(
    first: list[MetricAccumulator], second: list[MetricAccumulator]
) -> list[MetricAccumulator]:
    return list(map(MetricAccumulator.merge, first, second))
