"""Prediction, a node's rows and the melt on Spark as plain expressions, which need no Python workers."""

from __future__ import annotations

import uuid
from collections.abc import Sequence
from typing import Any

from pyspark.sql import functions as F

from id3sql.backends.binned.spark.prediction import labels_array
from id3sql.core.data.bins import Feature
from id3sql.core.data.schema import Schema
from id3sql.core.model.fitted import FittedModel, FittedTree
from id3sql.core.model.outputs import Outputs
from id3sql.core.sql.dialects import SPARK
from id3sql.core.sql.functions import SPARK_FUNCTIONS
from id3sql.io.spark.conversion import respelt
from id3sql.io.spark.source import SparkSource
from id3sql.queries.export import output_expressions
from id3sql.queries.predicates import Columns, SqlColumn, node_filters
from id3sql.queries.profile import text_counts
from id3sql.queries.table import TableSpec

_TIME_TYPES = {"date": "DATE", "timestamp": "TIMESTAMP_NTZ", "timestamptz": "TIMESTAMP_LTZ"}


def predict_by_case(model: FittedModel, source: SparkSource, outputs: Outputs) -> Any:
    aliased, aliases, columns = _aliased(source, outputs.features_read(model))
    indices = [str(index) for index in range(len(model.classes))]
    added = [
        F.expr(each) for each in output_expressions(model, outputs, SPARK, columns, indices, comments=False)
    ]
    added[0] = added[0] if model.labels is None else F.get(labels_array(model.labels), added[0])
    named = (column.alias(name) for column, name in zip(added, outputs.names, strict=True))
    return aliased.select("*", *named).drop(*aliases)


def filter_on_spark(model: FittedTree, node: int, source: SparkSource) -> Any:
    tested = model.features_above(node)
    aliased, aliases, columns = _aliased(source, tested)
    return aliased.where(node_filters(model, [node], columns)[0]).drop(*aliases)


def melt_counts_on_spark(source: SparkSource, schema: Schema) -> Any:
    """Built without a view, so that the result stays valid however late it is used."""
    names = [f"c{index}" for index in range(len(schema.columns))]
    frame = source.numbered().selectExpr(*map(source.plain, schema.columns)).toDF(*names)
    columns = {
        name: SqlColumn(SPARK, name, each.type) for name, each in zip(names, schema.columns, strict=True)
    }
    table = TableSpec(SPARK_FUNCTIONS, "", columns, label=names[-1])
    melt, labelled = text_counts(table, names[:-1])
    rows = frame.where(table.is_labelled).selectExpr(*labelled.items)
    counts = (
        rows.selectExpr("label", f"{melt.spark_generator()} AS (feature_order, value)")
        .groupBy("label", "feature_order", "value")
        .count()
    )
    feature = F.get(F.array(*(F.lit(column.name) for column in schema.features)), F.col("feature_order"))
    return counts.orderBy("feature_order", "value", "label").select(
        "label", feature.alias("feature"), "value", "count"
    )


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
