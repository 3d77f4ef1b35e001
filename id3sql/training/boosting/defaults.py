"""The options of a boosted fit that depend on the size of its table, and the kernel's form of them."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from id3sql.backends.binned.boosting.store import histogram_bytes
from id3sql.core.data.training_table import TrainingTable
from id3sql.core.errors import Id3SqlError
from id3sql.core.model.constraints import monotone_directions
from id3sql.core.model.split_params import UNLIMITED, cardinality_penalty
from id3sql.core.options import Options
from id3sql.kernel.boosting import losses
from id3sql.kernel.boosting.tree import GrowthParams

_MAX_LEAVES_BY_DEPTH = 4096
_ROWS_BEYOND_QUANTILE = 15
_MIN_HESSIAN = 1e-3  # As in scikit-learn and LightGBM.
# Where a class or a count is rare, Newton's step on a log scale overshoots by far.
_MAX_LOG_STEP = 3.0
_LOSSES = {
    "squared_error": losses.SQUARED,
    "absolute_error": losses.QUANTILE,
    "quantile": losses.QUANTILE,
    "poisson": losses.POISSON,
}


def with_defaults(options: Options, table: TrainingTable) -> Options:
    """docs/boosting.md has these as a table."""
    if table.mapper.n_classes == 1:
        label = table.mapper.label
        raise Id3SqlError(
            f"Boosting needs two classes, but {label.name!r} has one class: {label.values[0]!r}."
        )
    defaults = _for_stopping(table) if options.early_stopping else _for_fixed_rounds(table)
    defaults["l2_regularization"] *= _usual_hessian(options, table)
    if options.quantile is not None:  # A leaf with few rows beyond its quantile would place it too near.
        n_rows = min(
            _ROWS_BEYOND_QUANTILE / min(options.quantile, 1 - options.quantile), table.n_observations / 10
        )
        defaults["min_samples_leaf"] = max(defaults["min_samples_leaf"], round(n_rows))
    if options.max_depth is not None:  # Either limit on size replaces both defaults.
        defaults["max_leaves"] = min(2 ** min(options.max_depth, 30), _MAX_LEAVES_BY_DEPTH)
    if options.max_leaves is not None:
        defaults["max_depth"] = None
    return replace(
        options, **{name: value for name, value in defaults.items() if getattr(options, name) is None}
    )


def _for_stopping(table: TrainingTable) -> dict[str, Any]:
    """Few rows need small, varied steps, and can afford many. Many rows need large trees."""
    n_rows, n_features = table.n_observations, len(table.mapper.features)
    is_small, is_large = n_rows < 20_000, n_rows >= 200_000
    return {
        "learning_rate": 0.05 if is_small and table.mapper.n_classes <= 2 else 0.1,
        "max_leaves": 63 if n_rows < 2_000_000 else 255,
        "max_depth": 10,
        "min_samples_leaf": min(max(round(n_rows / 400), 2), 20) if n_rows >= 40 else 1,
        "max_features": max(round((0.5 if is_large else 0.3) * n_features), math.ceil(math.sqrt(n_features))),
        "subsample": 1.0 if is_large else 0.8,
        "l2_regularization": 3.0 if table.mapper.n_classes <= 2 else 1.0,
    }


def _for_fixed_rounds(table: TrainingTable) -> dict[str, Any]:
    """Those of scikit-learn and LightGBM. Sampling pays only where more rounds can make up for it."""
    return {
        "learning_rate": 0.1,
        "max_leaves": 31,
        "min_samples_leaf": min(math.ceil(table.n_observations / 20), 20),
        "max_features": len(table.mapper.features),
        "subsample": 1.0,
        "l2_regularization": 0.0,
    }


def _usual_hessian(options: Options, table: TrainingTable) -> float:
    """Poisson's is the mean, which for a rate may be tiny. It is rounded, as a sum depends on its order."""
    mean = table.mapper.target_mean
    return float(f"{mean:.3g}") if options.loss == "poisson" and 0 < mean < 1 else 1.0


def loss_of(options: Options, n_classes: int) -> int:
    return _LOSSES.get(str(options.loss), losses.LOGISTIC if n_classes <= 2 else losses.SOFTMAX)


def growth_params(options: Options, table: TrainingTable) -> GrowthParams:
    """`options` have their defaults."""
    assert options.max_leaves and options.min_samples_leaf and options.learning_rate
    mapper = table.mapper
    features = [feature.as_split() for feature in mapper.features]
    copies = table.repeats.copies  # A join's copies of a row weigh as many rows, but prove no more than one.
    is_on_log_scale = losses.LINKS[loss_of(options, mapper.n_classes)] != "identity"
    params = GrowthParams(
        first_bin=np.cumsum([0, *(feature.n_codes for feature in features)], dtype=np.uint32),
        categorical=np.array([feature.categorical for feature in features]),
        has_unseen_code=np.array([feature.categorical for feature in mapper.features]),
        cardinality_penalties=np.array([cardinality_penalty(feature) for feature in features]),
        monotone=monotone_directions(options, mapper.label, features),
        max_depth=min(UNLIMITED if options.max_depth is None else options.max_depth, UNLIMITED),
        max_leaves=min(options.max_leaves, max(round(mapper.total_weight) // options.min_samples_leaf, 1)),
        min_rows=min(options.min_samples_leaf, UNLIMITED),
        n_candidates=options.n_candidates(len(features)),
        subsample=options.subsample or 1.0,
        l2_regularization=(options.l2_regularization or 0.0) * copies,
        min_hessian=_MIN_HESSIAN * _usual_hessian(options, table) * copies,
        min_gain=(options.min_gain or 0.0) * copies,
        learning_rate=options.learning_rate,
        max_step=_MAX_LOG_STEP if is_on_log_scale else math.inf,
    )
    if params.max_leaves * histogram_bytes(params) > max(options.memory, 2**28):
        widest = max(features, key=lambda feature: feature.n_codes)
        raise Id3SqlError(
            f"The histograms of {params.max_leaves:,} leaves take more than memory_limit; the column with "
            f"most values is {widest.name!r}. Lower max_leaves, max_depth or max_bins, leave columns out, "
            "or raise memory_limit."
        )
    return params
