"""The SQL step's pieces, for those who want to take a step by hand."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa

from id3sql.api.fit import open_training_table, training_hints
from id3sql.backends.binned.engine import Blocks
from id3sql.backends.binned.opening import is_spark, open_table
from id3sql.core.data.sampling import Sample
from id3sql.core.data.schema import plan_schema
from id3sql.core.errors import Id3SqlError, suggestion
from id3sql.core.model.split_params import TIE
from id3sql.core.options import Options, checked_options
from id3sql.queries.step import melt_counts_statement
from id3sql.training.learning import grower_config
from id3sql.training.level_loop import rank_roots

_MEASURES = ("entropy", "conditional_entropy", "gain", "gain_ratio", "gini_gain", "chi2")
_REGRESSION_MEASURES = ("variance", "conditional_variance", "gain")
_MELT_OPTIONS = ("features", "exclude", "categorical", "memory_limit")
_RANK_OPTIONS = (*_MELT_OPTIONS, "task", "ordered", "weight", "frequency", "max_bins", "progress")


def rank_features(data: Any, label: str, **options: Any) -> Any:
    """A row for each feature, best first: entropy, conditional_entropy, gain, gain_ratio, gini_gain and chi2.

    A number is measured at its threshold of largest gain. The first row is the split that ID3 would make, so
    a column of many values is placed by the part of its gain that chance does not explain. With
    task="regression" the measures are variance, conditional_variance and gain, and the split is CART's.
    """
    settings = _options("rank_features", options, _RANK_OPTIONS)
    with open_training_table(data, label, settings) as table:
        table.encode(keyed=False)
        ranked = rank_roots(table, grower_config(table, settings, [Sample()]))
    adjusted_gain, tie = np.empty(len(ranked["feature"])), TIE * abs(ranked[settings.criterion][0])
    adjusted_gain[ranked["feature"]] = ranked["merit"]
    order = []
    for _ in adjusted_gain.copy():
        order.append(int((adjusted_gain >= adjusted_gain.max() - tie).argmax()))
        adjusted_gain[order[-1]] = -np.inf
    rows = np.argsort(ranked["feature"])[order]
    names = _REGRESSION_MEASURES if settings.regression else _MEASURES
    measures = {name: np.maximum(ranked[name][rows], 0) for name in names}
    return table.source.like(
        pa.table({"feature": [table.mapper.features[each].name for each in order], **measures})
    )


def melt_counts(data: Any, label: str, **options: Any) -> Any:
    """The rows of each label, feature and value. Values are text, so that all features share one column."""
    settings, label = _options("melt_counts", options, _MELT_OPTIONS), str(label)
    hints = training_hints(label, settings)
    with open_table(data, memory_limit=settings.memory_limit, **hints) as (engine, source):
        schema = plan_schema(source, label, settings)
        names = [column.name for column in schema.features]
        if is_spark(data):
            return source.melt_counts(schema)
        types = (source.plain_type(name) for name in [*names, label])
        arrow = pa.schema(
            (f"c{index}", pa.float32() if each == pa.float16() else each) for index, each in enumerate(types)
        )
        batches = Blocks(
            batch
            for part in source.read([*names, label])
            for batch in pa.table(part.columns, names=arrow.names).cast(arrow).to_batches()
        )
        floats = [column.type == "float" for column in (*schema.features, schema.label)]
        counts = engine.query(
            batches, arrow, lambda _, table, __: melt_counts_statement(table, floats), "count the values"
        )
        return source.like(counts.set_column(1, "feature", pa.array(names).take(counts["feature"])))


def _options(function: str, given: dict[str, Any], allowed: tuple[str, ...]) -> Options:
    for name, value in given.items():
        if name not in allowed and value is not None:
            raise Id3SqlError(f"{function} has no option {name!r}. {suggestion(name, allowed)}")
    return checked_options(given)
