"""Prediction and a node's rows on Spark as plain expressions, which need no Python workers."""

from __future__ import annotations

import uuid
from collections.abc import Sequence
from typing import Any

from pyspark.sql import functions as F

from id3sql.backends.binned.spark.prediction import labels_array
from id3sql.core.data.bins import Feature
from id3sql.core.data.columns import require_columns
from id3sql.core.model.fitted import FittedModel, FittedTree
from id3sql.core.model.outputs import Outputs
from id3sql.core.sql.dialects import SPARK
from id3sql.io.spark.conversion import respelt
from id3sql.io.spark.source import SparkSource
from id3sql.queries.export import output_expressions
from id3sql.queries.predicates import Columns, SqlColumn, path_predicates

_TIME_TYPES = {"date": "DATE", "timestamp": "TIMESTAMP_NTZ", "timestamptz": "TIMESTAMP_LTZ"}


def predict_by_case(model: FittedModel, source: SparkSource, outputs: Outputs) -> Any:
    aliased, aliases, columns = _aliased(source, model.used_features)
    indices = [str(index) for index in range(len(model.classes))]
    added = [
        F.expr(each) for each in output_expressions(model, outputs, SPARK, columns, indices, comments=False)
    ]
    added[0] = added[0] if model.labels is None else F.get(labels_array(model.labels), added[0])
    named = (column.alias(name) for column, name in zip(added, outputs.names, strict=True))
    return aliased.select("*", *named).drop(*aliases)


def filter_on_spark(model: FittedTree, node: int, data: Any) -> Any:
    source = SparkSource(data)
    tested = [model.features[index] for index in dict.fromkeys(model.nodes.feature[model.path(node)[:-1]])]
    require_columns([feature.name for feature in tested], source.names, "which the path to the node tests")
    aliased, aliases, columns = _aliased(source, tested)
    return aliased.where(" AND ".join(path_predicates(model, node, columns)) or "TRUE").drop(*aliases)


def _aliased(source: SparkSource, features: Sequence[Feature]) -> tuple[Any, list[str], Columns]:
    """The frame with a plainly named copy of each feature, those names, and how a test reads each copy."""
    prefix = f"id3sql_{uuid.uuid4().hex[:8]}_"
    aliased, aliases = source.with_aliases([feature.name for feature in features], prefix)
    cells, columns = {}, {}
    for feature, alias in zip(features, aliases, strict=True):
        column = source.read_as(feature.column)
        time_type = _TIME_TYPES.get(column.type)
        cell = (
            f"CAST({source.as_fitted(column, alias)} AS {time_type})"
            if time_type
            else source.stored(column, alias)
        )
        # As a column of its own, a conversion is written and run once, however many splits test it.
        cells[alias] = F.expr(respelt(cell, column.spellings) if column.spellings else cell)
        columns[feature.name] = SqlColumn(SPARK, alias, column.type)
    return aliased.withColumns(cells) if cells else aliased, aliases, columns
