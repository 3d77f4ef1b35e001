"""A model's baseline as the model file holds it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from id3sql.core.data.bins import Feature
from id3sql.core.model.baseline import Baseline, ColumnBaseline, PredictionBaseline


def baseline_content(baseline: Baseline) -> dict[str, Any]:
    return {
        "columns": {name: vars(column) for name, column in baseline.columns.items()},
        "prediction": baseline.prediction and vars(baseline.prediction),
    }


def read_baseline(content: dict[str, Any], used: Sequence[Feature]) -> Baseline:
    columns = {}
    for feature in used:
        ends, counts = (tuple(content["columns"][feature.name][key]) for key in ("ends", "counts"))
        if len(counts) != len(ends) + 3 or not all(0 < end < feature.n_codes - 1 for end in ends):
            raise ValueError(f"its baseline does not suit the column {feature.name!r}")
        columns[feature.name] = ColumnBaseline(ends, counts)
    if content["prediction"] is None:
        return Baseline(columns, None)
    cuts, by_bin = tuple(content["prediction"]["cuts"]), tuple(map(tuple, content["prediction"]["counts"]))
    if {len(each) for each in by_bin} != {len(cuts) + 1}:
        raise ValueError("its baseline does not suit its predictions")
    return Baseline(columns, PredictionBaseline(cuts, by_bin))
