"""`drift`: whether a table still looks like the one that a model learnt from."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from id3sql.api.tables import ShownTable
from id3sql.backends.unlabelled import open_unlabelled
from id3sql.core.data.bins import Feature
from id3sql.core.model.baseline import ColumnBaseline, cut_after, leaf_baseline, sum_bins
from id3sql.core.model.drift import ColumnDrift, compare
from id3sql.core.model.fitted import FittedTree
from id3sql.display.document import Element
from id3sql.display.drift import drift_elements

if TYPE_CHECKING:
    from id3sql.api.model import Model


@dataclass(frozen=True, repr=False)
class Drift(ShownTable):
    """A row for each column that the model uses, the largest PSI first, and a last one for the prediction."""

    rows: tuple[ColumnDrift, ...]
    n_rows: float

    @property
    def flagged(self) -> list[str]:
        """The names of those that have drifted."""
        return [row.column for row in self.rows if row.drifted]

    def records(self) -> list[dict[str, Any]]:
        return [row._asdict() for row in self.rows]

    def elements(self) -> list[Element]:
        return drift_elements(self.rows, self.n_rows)


def drift(model: Model, data: Any) -> Drift:
    baselines = model.baseline.columns if model.baseline else {}
    prediction = model.baseline.prediction if model.baseline else None
    if isinstance(model, FittedTree):
        prediction = leaf_baseline(model.nodes, model.positive_index, model.summary.copies)
    features = [
        each if each.categorical else cut_after(each, baselines[each.name].ends if baselines else ())
        for each in model.used_features
    ]
    with open_unlabelled(model, data) as table:
        *by_code, predicted = table.count(features, model.predictor, prediction.cuts if prediction else ())
    design_effect = max(model.summary.design_effect, model.summary.copies)
    rows = [
        _column_drift(feature, baselines.get(feature.name), counts, design_effect)
        for feature, counts in zip(features, by_code, strict=True)
    ]
    rows.sort(key=lambda row: 0 if math.isnan(row.psi) else -row.psi)
    name = "prediction" if "prediction" not in model.column_types else "(prediction)"
    rows.append(
        compare(name, prediction.counts, predicted, design_effect) if prediction else ColumnDrift(name)
    )
    return Drift(tuple(rows), round(float(predicted.sum()), 2))


def _column_drift(
    feature: Feature, baseline: ColumnBaseline | None, by_code: np.ndarray, design_effect: float
) -> ColumnDrift:
    missing, unseen = (float(by_code[code] / by_code.sum()) for code in (0, -1))
    if baseline is None:
        training_missing = math.nan if feature.has_missing else 0.0
        return ColumnDrift(feature.name, missing=missing, training_missing=training_missing, unseen=unseen)
    found = by_code
    if feature.categorical:
        found = np.array([by_code[0], *sum_bins(by_code[1:-1], baseline.ends), by_code[-1]])
    return compare(feature.name, [baseline.counts], found, design_effect)._replace(
        missing=missing,
        training_missing=baseline.counts[0] / sum(baseline.counts),
        unseen=unseen,
        training_unseen=baseline.counts[-1] / sum(baseline.counts),
    )
