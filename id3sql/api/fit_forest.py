"""Fitting a random forest."""

from __future__ import annotations

from typing import Any

import numpy as np

from id3sql.api.ensembles import new_ensemble
from id3sql.api.fit import fitting
from id3sql.api.forest import ForestModel
from id3sql.backends.binned.backend import BinnedBackend
from id3sql.backends.binned.held_out_rows import draw_rows, held_out_predictions
from id3sql.backends.binned.out_of_bag import permutation_importances
from id3sql.core.model.fitted import ForestFigures
from id3sql.core.options import checked_options
from id3sql.training.forests import (
    ScoredForest,
    bootstraps,
    grow_forests,
    scored_forests,
    scores_on_later_rows,
    with_feature_count,
)


def fit_forest(data: Any, label: str, **options: Any) -> ForestModel:
    """Grow a random forest. Besides `fit`'s options it takes `n_estimators`, `max_features`, `subspace`,
    `random_state`, `oob`, `permutation_importance` and `scoring`."""
    with fitting(data, label, checked_options(options, "forest"), "forest") as (_, backend):
        assert isinstance(backend, BinnedBackend)
        [scored] = scored_forests(backend, [with_feature_count(backend.options, backend)])
        return forest_model(backend, scored)


def forest_model(backend: BinnedBackend, scored: ScoredForest) -> ForestModel:
    options, learned = scored.options, scored.learned
    if scores_on_later_rows(options):  # The scored trees lack the latest rows.
        [(_, learned)] = grow_forests(backend, [options], bootstraps(options, options.n_estimators))
    predictor, rises, predicted = scored.predictor, np.empty(0), None
    rows = draw_rows(backend.rows, backend.table.grouped)
    if scored.held_out or options.permutation_importance:
        predictor = predictor or backend.predictor([each.tree for each in scored.learned])
        predicted = held_out_predictions(predictor, scored.samples, rows) if scored.held_out else None
        if options.permutation_importance:
            backend.context.progress.show("shuffling each feature")
            rises = permutation_importances(backend, predictor, scored.samples, str(options.scoring))
    figures = ForestFigures(scored.curve, tuple(rises.tolist()))
    return new_ensemble(ForestModel, backend, options, learned, scored.held_out, rows, predicted, figures)
