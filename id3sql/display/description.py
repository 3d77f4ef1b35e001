"""A model as a dictionary for JSON."""

from __future__ import annotations

from typing import Any

from id3sql.core.model.fitted import FittedBoosting, FittedForest, FittedModel, FittedTree
from id3sql.display.rules import rule_records
from id3sql.display.summary import ranked
from id3sql.io.writing import json_ready


def describe(model: FittedModel) -> dict[str, Any]:
    described: dict[str, Any] = {
        "kind": model.learner,
        "label": model.label.name,
        "classes": list(model.classes),
        "positive": model.positive,
        "features": [feature.name for feature in model.features],
        "options": model.options.to_save(model.learner),
        **{name: value for name, value in vars(model.summary).items() if name not in ("notes", "seconds")},
        "held_out": model.held_out and model.held_out.to_dict(),
        "feature_importances": dict(ranked(model, model.importances)),
    }
    if isinstance(model, FittedTree):
        described.update(n_leaves=model.n_leaves, depth=model.depth)
        described["training_accuracy" if model.classes else "training_r2"] = model.training_score
        described["rules"] = rule_records(model)
    elif isinstance(model, FittedForest):
        figures = model.figures
        described.update(
            oob_score=model.oob_score,
            oob_curve=[{"n_estimators": size, "oob_score": score} for size, score in figures.curve],
            permutation_importances=dict(ranked(model, figures.permutation)) if figures.permutation else None,
        )
    elif isinstance(model, FittedBoosting):
        described.update(n_rounds=model.n_rounds, **vars(model.figures))
    if model.search is not None:
        described["search_results"] = model.search.records(bool(model.classes))
        described["best_params"] = model.search.best_params
    elif model.is_forest:
        described["search_results"] = []
    return json_ready(described)  # type: ignore[return-value]
