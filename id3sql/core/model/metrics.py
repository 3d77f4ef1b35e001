"""Scores of predictions. Each partition accumulates sums, and only those are brought together."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from id3sql.core.data.bin_mapper import Rows
from id3sql.core.data.value_sample import sum_by_value

if TYPE_CHECKING:
    import pandas as pd

_MIN_PROBABILITY = 1e-15
# AUC compares odds, which are as fine near 1 as near 0, to 16 significant bits, which bounds what a partition
# has to keep and send. Each class has its own odds, so from this many classes, each doubling takes a bit off.
_AUC_BITS, _AUC_CLASSES_IN_FULL = 16, 8


class MetricAccumulator:
    def __init__(self, n_classes: int, with_auc: bool = True) -> None:
        self.n_classes = n_classes
        self.centre = 0.0  # The first target seen. Sums about it keep their digits, however large y is.
        self.confusion = np.zeros((n_classes, n_classes))
        self.unseen_labels: dict[Any, np.ndarray] = {}  # Rows of `confusion` for labels that are not classes.
        self.sums = np.zeros(5)  # The weight and the log loss; or the weight, |e|, e², y and y².
        # Two classes have the same AUC, so one serves.
        self.ranked = range(0) if not with_auc else range(1, 2) if n_classes == 2 else range(n_classes)
        # In parts: keys for a class and its odds, and at each the weight of all rows and of the class's.
        self.ranks: list[tuple[np.ndarray, np.ndarray]] = []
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
            self.sums += [(weight * each).sum() for each in (1, np.abs(error), error**2, offset, offset**2)]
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
        if self.ranked:
            keys = self._rank_keys(scores)
            distinct, totals = sum_by_value(keys.reshape(-1), np.repeat(weight, len(self.ranked))[:, None])
            self._add_ranks(distinct, np.column_stack([totals, np.zeros(len(totals))]))
            rows_own = np.flatnonzero(known & (target >= self.ranked.start))
            distinct, totals = sum_by_value(
                keys[rows_own, target[rows_own] - self.ranked.start], weight[rows_own, None]
            )
            self._add_ranks(distinct, np.column_stack([np.zeros(len(totals)), totals]))

    def add_sums(self, sums: np.ndarray, centre: float, n_rows: int) -> None:
        """For regression, the first rows: their `sums` as this holds them, about `centre`."""
        self.sums, self.centre, self.n_rows = sums, centre, n_rows

    def merge(self, other: MetricAccumulator) -> MetricAccumulator:
        self.confusion += other.confusion
        if self.sums[0] == 0:
            self.centre = other.centre
        shift, (weight, *_, total, _) = other.centre - self.centre, other.sums
        self.sums += other.sums + [0, 0, 0, weight * shift, (2 * total + weight * shift) * shift]
        self.unseen += other.unseen
        self.n_rows += other.n_rows
        self.n_left_out += other.n_left_out
        for label, row in other.unseen_labels.items():
            self.unseen_labels[label] = self.unseen_labels.get(label, 0) + row
        for part in other.ranks:
            self._add_ranks(*part)
        return self

    @property
    def score(self) -> float:
        """Accuracy, or R²."""
        weight, _, squared, total, squares = self.sums.tolist()
        if weight == 0:
            return math.nan
        if self.n_classes:
            return float(np.trace(self.confusion)) / weight
        spread = squares - total**2 / weight
        return 1 - squared / spread if spread > 1e-12 * squares else float(squared == 0)

    def scores(self, classes: Sequence[Any], scope: str, fold_scores: Sequence[float] = ()) -> Scores:
        weight, first, squared, total, squares = self.sums.tolist()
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
            )
        unseen_labels = sorted(self.unseen_labels)
        matrix = np.vstack([self.confusion, *(self.unseen_labels[label] for label in unseen_labels)])
        areas = [
            area for weights in self._weights_by_rank() if (area := _area_under_curve(weights)) is not None
        ]
        return Scores(
            **shared,
            baseline=float(matrix.sum(axis=1).max()) / weight,
            accuracy=self.score,
            log_loss=first / weight,
            auc=sum(areas) / len(areas) if areas else None,
            labels=(*classes, *unseen_labels),
            matrix=tuple(map(tuple, np.pad(matrix, ((0, 0), (0, len(unseen_labels)))).tolist())),
        )

    def _rank_keys(self, scores: np.ndarray) -> np.ndarray:
        """For each row and ranked class, a number that sorts by the class and then by its odds."""
        scores = scores[:, self.ranked.start :]
        odds = (scores / np.maximum(1 - scores, _MIN_PROBABILITY)).astype(np.float32)
        dropped_bits = 24 - _AUC_BITS + (self.n_classes // _AUC_CLASSES_IN_FULL).bit_length()
        return (odds.view(np.uint32) >> np.uint32(dropped_bits)) + (np.array(self.ranked, np.int64) << 32)

    def _add_ranks(self, keys: np.ndarray, weights: np.ndarray) -> None:
        self.ranks.append((keys, weights))
        # Summing only when the new parts outweigh the old keeps the work linear.
        if sum(len(part) for part, _ in self.ranks) > 2 * len(self.ranks[0][0]):
            self._sum_ranks()

    def _sum_ranks(self) -> None:
        keys, weights = map(np.concatenate, zip(*self.ranks, strict=True))
        self.ranks = [sum_by_value(keys, weights)]

    def _weights_by_rank(self) -> list[np.ndarray]:
        """For each ranked class, from its lowest odds up: the weight of all rows, and of its own."""
        if not self.ranks:
            return []
        self._sum_ranks()
        keys, weights = self.ranks[0]
        order = np.argsort(keys)
        return np.split(weights[order], np.flatnonzero(np.diff(keys[order] >> 32)) + 1)


def merge_accumulators(
    first: list[MetricAccumulator], second: list[MetricAccumulator]
) -> list[MetricAccumulator]:
    return list(map(MetricAccumulator.merge, first, second))


def _area_under_curve(weights: np.ndarray) -> float | None:
    own = weights[:, 1]
    others = weights[:, 0] - own
    pairs = others.sum() * own.sum()
    return float((own * (np.cumsum(others) - others / 2)).sum() / pairs) if pairs else None


@dataclass(frozen=True, repr=False)
class Scores:
    """How well a model predicts some rows. The measures of the other task are None.

    `scope` says which rows: "given", "holdout", "cross-validation" or "out-of-bag".
    `baseline` is the accuracy of always giving their most frequent class, or the RMSE of giving their mean.
    `n_left_out` counts the rows without a label; out of the bag, those that were in every bag.
    `unseen` has, by column, the share of rows that met a value there which the model had not seen.
    With more than two classes, `auc` is the mean over each class against the rest.
    """

    scope: str
    n_rows: int
    baseline: float
    n_left_out: int = 0
    accuracy: float | None = None
    log_loss: float | None = None
    auc: float | None = None
    rmse: float | None = None
    mae: float | None = None
    r2: float | None = None
    labels: tuple[Any, ...] = ()
    matrix: tuple[tuple[float, ...], ...] = ()  # Actual label by predicted label.
    unseen: dict[str, float] = field(default_factory=dict)
    fold_scores: tuple[float, ...] = ()  # Each fold's accuracy or R².

    @property
    def score(self) -> float:
        """Accuracy, or R²."""
        return self.r2 if self.accuracy is None else self.accuracy  # type: ignore[return-value]

    def measure(self, scoring: str) -> float:
        """One of the choices of the option `scoring`; NaN where these rows have none."""
        figure = self.rmse and self.rmse**2 if scoring == "mse" else getattr(self, scoring)
        return math.nan if figure is None else figure

    def loss(self, scoring: str) -> float:
        """That measure, turned so that less is better."""
        return self.measure(scoring) * (-1 if scoring in ("accuracy", "auc", "r2") else 1)

    @property
    def confusion(self) -> pd.DataFrame | None:
        import pandas as pd

        if not self.labels:
            return None
        counts = np.array(self.matrix)
        counts = counts.astype(np.int64) if np.all(counts == np.floor(counts)) else counts
        return pd.DataFrame(
            counts, pd.Index(self.labels, name="actual"), pd.Index(self.labels, name="predicted")
        )

    @property
    def precision(self) -> dict[Any, float | None]:
        """By class; None for a class that was never predicted."""
        return self._hit_rates(axis=0)

    @property
    def recall(self) -> dict[Any, float | None]:
        """By class; None for a class that no row has."""
        return self._hit_rates(axis=1)

    def to_dict(self) -> dict[str, Any]:
        """Ready for JSON, with the classes as text."""
        figures = {name: value for name, value in vars(self).items() if value not in (None, ())}
        if self.labels:
            figures["labels"] = list(map(str, self.labels))
            for name in ("precision", "recall"):
                figures[name] = {str(label): rate for label, rate in getattr(self, name).items()}
        return figures

    def _hit_rates(self, axis: int) -> dict[Any, float | None]:
        totals = np.array(self.matrix).sum(axis=axis).tolist() if self.labels else []
        return {
            label: self.matrix[index][index] / total if total else None
            for index, (label, total) in enumerate(zip(self.labels, totals, strict=True))
        }
