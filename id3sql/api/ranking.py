"""One step by hand: the melt, and the features' gains."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from id3sql.api.fit import fitting
from id3sql.backends.melt_counts import count_values
from id3sql.backends.opening import open_source, training_hints
from id3sql.core.data.sampling import Sample
from id3sql.core.data.schema import plan_schema
from id3sql.core.errors import Id3SqlError, suggestion
from id3sql.core.model.split_params import TIE
from id3sql.core.options import Options, checked_options
from id3sql.training.learning import grower_config
from id3sql.training.level_loop import rank_roots

_MEASURES = ("entropy", "conditional_entropy", "gain", "gain_ratio", "gini_gain", "chi2")
_REGRESSION_MEASURES = ("variance", "conditional_variance", "gain")
_MELT_OPTIONS = ("features", "exclude", "categorical", "memory_limit")
_RANK_OPTIONS = (*_MELT_OPTIONS, "task", "ordered", "weight", "frequency", "max_bins", "progress", "strategy")


def rank_features(data: Any, label: str, **options: Any) -> Any:
    """A row for each feature, best first: entropy, conditional_entropy, gain, gain_ratio, gini_gain and chi2.

    A number is measured at its threshold of largest gain. The first row is the split that ID3 would make, so
    a column of many values is placed by the part of its gain that chance does not explain. With
    task="regression" the measures are variance, conditional_variance and gain, and the split is CART's.
    """
    settings = _options("rank_features", options, _RANK_OPTIONS)
    with fitting(data, label, replace(settings, prune="none")) as (source, backend):
        ranked = rank_roots(backend, grower_config(backend, settings, [Sample()]))
    adjusted_gain, tie = np.empty(len(ranked["feature"])), TIE * abs(ranked[settings.criterion][0])
    adjusted_gain[ranked["feature"]] = ranked["adjusted_gain"]
    order = []
    for _ in adjusted_gain.copy():
        order.append(int((adjusted_gain >= adjusted_gain.max() - tie).argmax()))
        adjusted_gain[order[-1]] = -np.inf
    rows = np.argsort(ranked["feature"])[order]
    names = _REGRESSION_MEASURES if settings.regression else _MEASURES
    measures = {name: np.maximum(ranked[name][rows], 0) for name in names}
    return source.like(
        pa.table({"feature": [backend.table.mapper.features[each].name for each in order], **measures})
    )


def melt_counts(data: Any, label: str, **options: Any) -> Any:
    """The rows of each label, feature and value. Values are text, so that all features share one column."""
    settings, label = _options("melt_counts", options, _MELT_OPTIONS), str(label)
    with open_source(data, settings.memory_limit, **training_hints(label, settings)) as source:
        return count_values(source, plan_schema(source, label, settings), settings.memory)


def _options(function: str, given: dict[str, Any], allowed: tuple[str, ...]) -> Options:
    for name, value in given.items():
        if name not in allowed and value is not None:
            raise Id3SqlError(f"{function} has no option {name!r}. {suggestion(name, allowed)}")
    return checked_options(given)
