"""A model's classes as the indices and vectors that Spark's evaluators read."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from pyspark.ml.functions import array_to_vector
from pyspark.sql import functions as F
from pyspark.sql.types import StringType

from id3sql.backends.binned.spark.prediction import labels_array
from id3sql.core.limits import MAX_CLASSES

if TYPE_CHECKING:
    from id3sql.api.model import Model


class ClassIndices:
    """Whole labels from 0 are their own indices, as in MLlib, and others are numbered in sort order.

    Two classes are always 0 and 1, since the binary evaluator takes any label above 0.5 for the second.
    """

    def __init__(self, model: Model) -> None:
        classes, self._labels = model.classes, model.labels
        possible = range(MAX_CLASSES if len(classes) > 2 else 2)
        self._are_own = all(label in possible for label in classes)
        self._indices = [int(label) for label in classes] if self._are_own else range(len(classes))
        # Whether the labels are numbers other than their indices, which an evaluator would accept.
        self.renumbered = not self._are_own and isinstance(classes[0], numbers.Number)

    def of(self, label: Any, spark_type: Any = None) -> Any:
        """Labels as doubles. A class that the model lacks gets an index that is never predicted."""
        if self._are_own:
            return label.cast("double")
        if isinstance(spark_type, StringType):  # This drops any collation.
            label = label.cast("binary").cast("string")
        position = F.call_function("array_position", labels_array(self._labels), label)
        return F.when(position == 0, len(self._indices)).otherwise(position - 1).cast("double")

    def vector(self, probabilities: Sequence[Any], actual: Any | None) -> Any:
        """By index. Log loss reads the row's `actual` index, so it is there even if the model lacks it."""
        by_index, size = dict(zip(self._indices, probabilities, strict=True)), max(self._indices[-1] + 1, 2)
        array = F.array(*(by_index.get(index, F.lit(0.0)) for index in range(size)))
        if actual is not None:
            lacking = F.when(actual.between(size, MAX_CLASSES), actual - size + 1).otherwise(0)
            array = F.concat(array, F.array_repeat(F.lit(0.0), lacking.cast("int")))
        return array_to_vector(array)
