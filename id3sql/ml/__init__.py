"""pyspark.ml estimators and models, which take a table's raw columns. They use only the DataFrame API."""

from __future__ import annotations

import json
import logging
import re
from contextlib import suppress
from typing import Any, ClassVar

from id3sql.api.boosting import fit_boosting
from id3sql.api.fit import fit
from id3sql.api.fit_forest import fit_forest
from id3sql.core.errors import Id3SqlError, listing
from id3sql.core.model.outputs import plan_outputs

try:
    from pyspark.ml import Estimator, Model
    from pyspark.sql import functions as F
    from pyspark.sql.types import BooleanType, NumericType

    from id3sql.ml.class_indices import ClassIndices
    from id3sql.ml.params import (
        BoostedRegressionParams,
        BoostingParams,
        ClassParams,
        ForestParams,
        OptionParam,
        SharedParams,
        TreeClassParams,
        TreeParams,
    )
except ImportError as error:
    raise ImportError("id3sql.ml needs PySpark: pip install 'id3sql[spark]'") from error

_log = logging.getLogger("id3sql")
# Spark's tuners leave the random column that made their folds in each fold.
_TUNER_COLUMN = re.compile(r"\w+_[0-9a-f]{12}_rand")


class _Model(SharedParams, Model):
    def __init__(self, model: Any = None, **params: Any) -> None:
        """`model` is a fitted id3sql model."""
        super().__init__(**params)
        self.model = model
        if model is not None:
            if model.options.task != self._task:
                raise Id3SqlError(f"{type(self).__name__} needs a model fitted with task={self._task!r}.")
            self._setDefault(labelCol=model.label.name)

    def _transform(self, dataset: Any) -> Any:
        return self.model.predict(dataset, output=self.getPredictionCol())


class _ClassModel(ClassParams, _Model):
    def _transform(self, dataset: Any) -> Any:
        options: dict[str, Any] = {"output": f"{self.uid}_class", "probabilities": True}
        outputs, indices = plan_outputs(self.model, **options), ClassIndices(self.model)
        label, predicted = self.getLabelCol(), _column(outputs.prediction)
        actual = None
        if label in dataset.columns:
            actual = indices.of(_column(label), dataset.schema[label].dataType)
        vector = indices.vector([_column(name) for name in outputs.probabilities], actual)
        added = [
            (self.getRawPredictionCol(), vector),
            (self.getProbabilityCol(), vector),
            (self.getPredictionCol(), indices.of(predicted)),
            (self.getPredictedLabelCol(), predicted),
        ]
        if actual is not None and self.getIndexedLabelCol() != label:
            added.append((self.getIndexedLabelCol(), actual))
        taken = {name.casefold() for name in dataset.columns}
        for name, _ in added:
            if name and name.casefold() in taken:
                raise Id3SqlError(
                    f"The table already has a column {name!r}. Drop it, or set that column's param to "
                    "another name, or to '' to leave it out."
                )
        scored = self.model.predict(dataset, **options)
        scored = scored.select("*", *(column.alias(name) for name, column in added if name))
        if actual is not None and indices.renumbered:
            if any(map(_TUNER_COLUMN.fullmatch, dataset.columns)):
                # A tuner's fold goes only to its evaluator, which by default takes the label for an index.
                scored = scored.withColumn(label, actual)
            else:
                _log.warning(
                    f"Spark's evaluators would misread the classes {listing(self.model.classes)}, which are "
                    f"numbered from 0 here. Give them labelCol={self.getIndexedLabelCol()!r}."
                )
        return scored.drop(*outputs.names)


def _column(name: str) -> Any:
    return F.col("`" + name.replace("`", "``") + "`")


class DecisionTreeClassificationModel(_ClassModel, TreeClassParams):
    """A fitted `DecisionTreeClassifier`. The id3sql tree is `model`."""


class DecisionTreeRegressionModel(_Model, TreeParams):
    """A fitted `DecisionTreeRegressor`. The id3sql tree is `model`."""


class RandomForestClassificationModel(_ClassModel, TreeClassParams, ForestParams):
    """A fitted `RandomForestClassifier`. The id3sql forest is `model`."""


class RandomForestRegressionModel(_Model, ForestParams):
    """A fitted `RandomForestRegressor`. The id3sql forest is `model`."""


class GBTClassificationModel(_ClassModel, BoostingParams):
    """A fitted `GBTClassifier`. The id3sql model is `model`."""


class GBTRegressionModel(_Model, BoostedRegressionParams):
    """A fitted `GBTRegressor`. The id3sql model is `model`."""


class _Estimator(SharedParams, Estimator):
    _model_class: ClassVar[type[_Model]]

    def _fit(self, dataset: Any) -> _Model:
        given = self.extractParamMap().items()
        options = {param.option: value for param, value in given if isinstance(param, OptionParam)}
        grow: Any = fit_boosting if isinstance(self, BoostingParams) else fit
        grow = fit_forest if isinstance(self, ForestParams) else grow
        table = dataset.drop(*filter(_TUNER_COLUMN.fullmatch, dataset.columns))
        if isinstance(options.get("class_weight"), dict) and self.getLabelCol() in table.columns:
            label_type = table.schema[self.getLabelCol()].dataType
            weights = options["class_weight"].items()
            options["class_weight"] = {_as_class(key, label_type): weight for key, weight in weights}
        model = grow(table, self.getLabelCol(), task=self._task, progress=False, **options)
        return self._copyValues(self._model_class(model)._resetUid(self.uid))


def _as_class(key: Any, label_type: Any) -> Any:
    """A tuner saves its grid as JSON, which turns the keys True and 1 into "true" and "1"."""
    if isinstance(key, str) and isinstance(label_type, BooleanType | NumericType):
        with suppress(ValueError):
            return json.loads(key)
    return key


class DecisionTreeClassifier(TreeClassParams, _Estimator):
    """`id3sql.fit` for classes: ID3 unless `algorithm` says otherwise."""

    _model_class = DecisionTreeClassificationModel


class DecisionTreeRegressor(TreeParams, _Estimator):
    """`id3sql.fit` with `task="regression"`."""

    _model_class = DecisionTreeRegressionModel


class RandomForestClassifier(TreeClassParams, ForestParams, _Estimator):
    """`id3sql.fit_forest` for classes."""

    _model_class = RandomForestClassificationModel


class RandomForestRegressor(ForestParams, _Estimator):
    """`id3sql.fit_forest` with `task="regression"`."""

    _model_class = RandomForestRegressionModel


class GBTClassifier(ClassParams, BoostingParams, _Estimator):
    """`id3sql.fit_boosting` for two or more classes."""

    _model_class = GBTClassificationModel


class GBTRegressor(BoostedRegressionParams, _Estimator):
    """`id3sql.fit_boosting` with `task="regression"`."""

    _model_class = GBTRegressionModel
