"""How well a model predicts some rows, as plain data that a model's file can hold."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any

import numpy as np

from id3sql.core.errors import Id3SqlError
from id3sql.core.model import curves
from id3sql.core.model.ranks import RankAccumulator

if TYPE_CHECKING:
    import pandas as pd

Figures = dict[str, np.ndarray]
HIGHER_IS_BETTER = ("accuracy", "auc", "r2")


@dataclass(frozen=True, repr=False)
class Scores:
    """How well a model predicts some rows. The measures of the other task are None.

    `scope` says which rows: "given", "holdout", "cross-validation" or "out-of-bag".
    `baseline` is the accuracy of always giving their most frequent class, or the RMSE of giving their mean.
    `n_left_out` counts the rows without a label; out of the bag, those that were in every bag.
    `unseen` has, by column, the share of rows that met a value there which the model had not seen.
    With more than two classes, `auc` is the mean over each class against the rest.
    `average_precision`, `thresholds`, `best_threshold` and `calibration` are of the class `positive`.
    `groups` has the scores for each value of the column `by`, and `breakdown` has them as a table.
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
    mean_actual: float | None = None  # For regression.
    mean_predicted: float | None = None  # For regression, or of the positive class's probability.
    positive_index: int | None = None
    average_precision: float | None = None
    curve: tuple[tuple[float, ...], ...] = ()  # See curves.py.
    calibration_bins: tuple[tuple[float, ...], ...] = ()
    threshold: float | None = None  # The one that decided the predictions, if any did.
    costs: curves.Costs | None = None
    by: str | None = None
    groups: dict[Any, Scores] = field(default_factory=dict)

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
        return self.measure(scoring) * (-1 if scoring in HIGHER_IS_BETTER else 1)

    @property
    def confusion(self) -> pd.DataFrame | None:
        import pandas as pd

        if not self.labels:
            return None
        counts = _whole_if_possible(np.array(self.matrix))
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

    @property
    def positive(self) -> Any:
        return None if self.positive_index is None else self.labels[self.positive_index]

    @property
    def positive_rate(self) -> float | None:
        """The positive class's share of the rows."""
        if self.positive_index is None:
            return None
        return sum(self.matrix[self.positive_index]) / sum(map(sum, self.matrix))

    @property
    def thresholds(self) -> pd.DataFrame | None:
        """From the highest down, what flagging the rows with at least that probability gives."""
        return _frame(self.threshold_figures(np.array(self.curve))) if self.curve else None

    @property
    def calibration(self) -> pd.DataFrame | None:
        """For each tenth of the rows, from the lowest probability up: its mean, and the true rate."""
        return _frame(self.calibration_figures()) if self.curve else None

    @property
    def breakdown(self) -> pd.DataFrame | None:
        """A row for each value of the column `by`, and a last one for the rows where it is missing."""
        import pandas as pd

        if self.by is None:
            return None
        # Beside a missing value, pandas would turn integers into floats.
        index = pd.Index(list(self.groups), dtype=object if None in self.groups else None, name=self.by)
        figures = pd.DataFrame([each.headline() for each in self.groups.values()], index, dtype=float)
        return figures.astype({"n_rows": np.int64})

    def best_threshold(
        self, false_positive: float | None = None, false_negative: float | None = None
    ) -> float:
        """The threshold at which these rows' errors cost least. A cost is by default `evaluate`'s, or 1."""
        if not self.curve:
            raise Id3SqlError(
                "These scores have no positive class, so no threshold. "
                "For a classifier, call model.evaluate(data, positive=...)."
            )
        given = {"false_positive": false_positive, "false_negative": false_negative}
        costs = (self.costs or curves.Costs())._asdict()
        costs |= {name: cost for name, cost in given.items() if cost is not None}
        return self.curve[curves.cheapest_point(np.array(self.curve), curves.checked_costs(costs))][0]

    def threshold_figures(self, curve: np.ndarray) -> Figures:
        figures = curves.figures_by_threshold(curve, self.costs)
        return figures | {"flagged": _whole_if_possible(figures["flagged"])}

    def calibration_figures(self) -> Figures:
        rows, probability, rate = np.array(self.calibration_bins).T
        return {"rows": _whole_if_possible(rows), "probability": probability, "rate": rate}

    def headline(self) -> dict[str, float | None]:
        """The figures by which groups are compared."""
        names = ["mean_actual", "mean_predicted", "rmse", "mae", "r2"]
        if self.labels:
            names = ["accuracy", "log_loss", "auc"]
        if self.curve:
            names = ["positive_rate", "mean_predicted", *names, "average_precision"]
        figures = {name: getattr(self, name) for name in ("n_rows", *names)}
        if self.positive_index is not None:
            by_prediction = np.array(self.matrix).sum(axis=0)
            figures["share_flagged"] = float(by_prediction[self.positive_index] / by_prediction.sum())
            figures |= {"precision": self.precision[self.positive], "recall": self.recall[self.positive]}
        return figures

    def to_dict(self) -> dict[str, Any]:
        """Ready for JSON, with the classes and the values of `by` as text."""
        tables = ("positive_index", "curve", "calibration_bins", "costs", "groups")
        figures = {each.name: getattr(self, each.name) for each in fields(Scores) if each.name not in tables}
        figures = {name: value for name, value in figures.items() if value not in (None, ())}
        if self.labels:
            figures["labels"] = list(map(str, self.labels))
            for name in ("precision", "recall"):
                figures[name] = {str(label): rate for label, rate in getattr(self, name).items()}
        if self.curve:
            figures |= {"positive": str(self.positive), "positive_rate": self.positive_rate}
            figures["thresholds"] = _records(self.threshold_figures(curves.thinned(np.array(self.curve))))
            figures["calibration"] = _records(self.calibration_figures())
        if self.costs:
            figures |= {"costs": self.costs._asdict(), "best_threshold": self.best_threshold()}
        if self.by is not None:
            figures["breakdown"] = [
                {"value": None if value is None else str(value), **group.headline()}
                for value, group in self.groups.items()
            ]
        return figures

    def _hit_rates(self, axis: int) -> dict[Any, float | None]:
        totals = np.array(self.matrix).sum(axis=axis).tolist() if self.labels else []
        return {
            label: self.matrix[index][index] / total if total else None
            for index, (label, total) in enumerate(zip(self.labels, totals, strict=True))
        }


@dataclass(frozen=True, repr=False)
class RankedScores(Scores):
    """Scores before a positive class is chosen. They are not saved: `ranks` can give any class's curves."""

    ranks: RankAccumulator = field(kw_only=True, compare=False)

    def for_class(self, index: int | None, in_full: bool) -> Scores:
        """Without an index, for the second of two classes, and for none of more."""
        figures = {each.name: getattr(self, each.name) for each in fields(Scores)}
        if index is None and not self.ranks.is_binary:
            return Scores(**figures)
        index = 1 if index is None else index
        ranks = self.ranks.of_class(index)
        curve, bins = curves.curve_of(ranks), curves.calibration_of(ranks)
        figures.update(
            positive_index=index,
            average_precision=ranks.average_precision,
            mean_predicted=float(np.average(bins[:, 1], weights=bins[:, 0])),
            curve=_tuples(curve if in_full else curves.thinned(curve)),
            calibration_bins=_tuples(bins),
        )
        return Scores(**figures)


def _whole_if_possible(counts: np.ndarray) -> np.ndarray:
    return counts.astype(np.int64) if np.all((counts == np.floor(counts)) & (counts < 2**53)) else counts


def _tuples(table: np.ndarray) -> tuple[tuple[float, ...], ...]:
    return tuple(zip(*(_whole_if_possible(column).tolist() for column in table.T), strict=True))


def _frame(figures: Figures) -> pd.DataFrame:
    import pandas as pd

    return pd.DataFrame(figures)


def _records(figures: Figures) -> list[dict[str, Any]]:
    rows = zip(*(column.tolist() for column in figures.values()), strict=True)
    return [
        {name: None if math.isnan(cell) else cell for name, cell in zip(figures, row, strict=True)}
        for row in rows
    ]
