"""Prediction on Spark, by a vectorised UDF that walks the trees."""

from __future__ import annotations

import functools
import uuid
from collections.abc import Iterator
from typing import Any

import pandas as pd
import pyarrow as pa
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_type

from id3sql.backends.binned.spark.code_distribution import distribute
from id3sql.backends.binned.spark.prediction_udf import score_arrow, score_pandas
from id3sql.backends.binned.spark.row_encoding import RowEncoding
from id3sql.io.spark.source import SparkSource
from id3sql.io.spark.transfer import schema_text
from id3sql.kernel.batch_predictor import BatchPredictor


def predict_by_udf(source: SparkSource, batch_predictor: BatchPredictor) -> Any:
    outputs, labels = batch_predictor.outputs, batch_predictor.labels
    columns = [source.read_as(column) for column in batch_predictor.columns]
    prefix = f"id3sql_{uuid.uuid4().hex[:8]}_"
    aliased, aliases = source.with_aliases([column.name for column in columns], prefix)
    cells = [source.stored(column, alias) for column, alias in zip(columns, aliases, strict=True)]
    encoding = RowEncoding(columns, for_pandas=not hasattr(F, "arrow_udf"))
    packed = {
        f"{prefix}packed{index}": each for index, each in enumerate(encoding.expressions(cells) or ["0"])
    }
    aliased = aliased.selectExpr("*", *(f"{expression} AS {name}" for name, expression in packed.items()))
    # Naming each argument twice keeps its packing in the scan's compiled step, and out of the UDF's slower
    # one. Spark still sends it only once.
    scored = aliased.select(
        "*", _tree_udf(source.session, batch_predictor, encoding)(*packed, *packed).alias(prefix)
    )
    added = [F.col(f"{prefix}.x{index}") for index in range(len(outputs.names))]
    added[0] = added[0] if labels is None else F.get(labels_array(labels), added[0])
    named = (column.alias(name) for column, name in zip(added, outputs.names, strict=True))
    return scored.select("*", *named).drop(prefix, *aliases, *packed)


def labels_array(labels: pa.Array) -> Any:
    """The classes as an array column, in the label's own type."""
    if pa.types.is_unsigned_integer(labels.type):
        labels = labels.cast(pa.int64())
    naive = pa.types.is_timestamp(labels.type) and not labels.type.tz
    spark_type = "timestamp_ntz" if naive else from_arrow_type(labels.type)
    return F.array(*(F.lit(str(label)).cast(spark_type) for label in labels.to_pylist()))


def _tree_udf(session: Any, batch_predictor: BatchPredictor, encoding: RowEncoding) -> Any:
    types = [
        pa.float64() if batch_predictor.labels is None else pa.int32(),
        *batch_predictor.schema.types[1:],
    ]
    returned = schema_text(pa.schema((f"x{index}", each) for index, each in enumerate(types)))
    by_arrow = not encoding.for_pandas
    unpack = distribute(
        session, functools.partial(score_arrow if by_arrow else score_pandas, batch_predictor, encoding)
    )

    def walk_tree(batches: Any) -> Any:
        yield from unpack()(batches)

    # PySpark reads the kind of UDF from these.
    given, given_back = (pa.Array, pa.Array) if by_arrow else (pd.Series, pd.DataFrame)
    walk_tree.__annotations__ = {"batches": Iterator[tuple[given, ...]], "return": Iterator[given_back]}  # type: ignore[valid-type]
    return (F.arrow_udf if by_arrow else F.pandas_udf)(walk_tree, returned)  # type: ignore[call-overload]
