"""What a fit keeps of its rows, so that later tables can be compared with them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from id3sql.backends.protocol import Backend
from id3sql.core.data.bin_mapper import Rows
from id3sql.core.model.baseline import (
    Baseline,
    column_baseline,
    deviation_of,
    leading_figure,
    prediction_baseline,
)
from id3sql.core.model.fitted import FittedModel
from id3sql.kernel.predictor import Predictor

ScoredRows = tuple[Rows, np.ndarray]  # With their class probabilities, or one column of values.

OWN_ROWS = 4000  # How many training rows an ensemble predicts.
_BOLDER = 1.2


def baseline_of(
    model: FittedModel, backend: Backend, own: Rows | None = None, held_out: ScoredRows | None = None
) -> Baseline:
    """An ensemble needs a sample of its `own` rows.

    It may predict those more boldly than it will new ones. Trees that were grown without a row lack that
    fault, but are not quite the model. So both predictions are kept, unless the first are clearly bolder.
    """
    features, copies = backend.table.mapper.features, backend.table.repeats.copies
    names = model.column_types
    used = [index for index, feature in enumerate(features) if feature.name in names]
    columns = {
        features[index].name: column_baseline(features[index], counts, copies)
        for index, counts in zip(used, backend.code_counts(used) if used else (), strict=True)
    }
    if own is None:
        return Baseline(columns, None)
    predictor = Predictor(features, model.nodes_by_tree, model.class_weights, model.ensemble, on_codes=True)
    scored = [(own, np.concatenate([part.scores for part in predictor.predict(own.codes)]))]
    scored += [held_out] if held_out and held_out[0].size else []
    samples = [(leading_figure(scores, model.positive_index), _weights(rows)) for rows, scores in scored]
    is_bolder = deviation_of(*samples[0]) > _BOLDER * deviation_of(*samples[-1])
    return Baseline(columns, prediction_baseline(samples[1:] if is_bolder else samples, copies))


def joined(parts: Sequence[ScoredRows]) -> ScoredRows | None:
    if not parts:
        return None
    arrays = [(rows.codes, rows.target, _weights(rows), scores) for rows, scores in parts]
    codes, target, weight, scores = map(np.concatenate, zip(*arrays, strict=True))
    return Rows(codes, target, weight), scores


def _weights(rows: Rows) -> np.ndarray:
    return np.ones(rows.size) if rows.weight is None else rows.weight
