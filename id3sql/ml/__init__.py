"""pyspark.ml estimators and models, which take a table's raw columns. They use only the DataFrame API."""

from __future__ import annotations

import json
import logging
import re
from contextlib import suppress
from typing import Any, ClassVar, Self

import numpy as np

from id3sql.api.fit import fit
from id3sql.api.fit_forest import fit_forest
from id3sql.core.errors import Id3SqlError, listing, suggestion
from id3sql.core.model.outputs import plan_outputs

try:
    from pyspark.ml import Estimator, Model
    from pyspark.ml.param import Param, Params
    from pyspark.ml.util import MLReadable, MLReader, MLWritable, MLWriter
    from pyspark.sql import functions as F
    from pyspark.sql.types import BooleanType, NumericType

    from id3sql.ml.class_indices import ClassIndices
    from id3sql.ml.persistence import StageReader, StageWriter
except ImportError as error:
    raise ImportError("id3sql.ml needs PySpark: pip install 'id3sql[spark]'") from error

_log = logging.getLogger("id3sql")
# Spark's tuners leave the random column that made their folds in each fold.
_TUNER_COLUMN = re.compile(r"\w+_[0-9a-f]{12}_rand")


class _Option(Param):
    """A param that stands for an option of the fit. Unset, it leaves the option its own default."""

    def __init__(self, name: str, option: str) -> None:
        super().__init__(Params._dummy(), name, f"id3sql's option {option}", _plain)
        self.option = option


def _plain(value: Any) -> Any:
    """A value in Python's own types, so that it can be saved. The fit checks it."""
    if isinstance(value, dict):
        return {_plain(key): _plain(each) for key, each in value.items()}
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    return list(value) if isinstance(value, tuple | set) else value


def _column_param(name: str, doc: str) -> Param:
    return Param(Params._dummy(), name, doc)


class _TreeParams(Params, MLReadable, MLWritable):
    _task: ClassVar[str] = "regression"
    _default_columns: ClassVar[dict[str, str]] = {"labelCol": "label", "predictionCol": "prediction"}

    labelCol = _column_param("labelCol", "the column to predict")
    predictionCol = _column_param("predictionCol", "the prediction, as a double")
    featureCols = _Option("featureCols", "features")
    excludeCols = _Option("excludeCols", "exclude")
    categoricalCols = _Option("categoricalCols", "categorical")
    orderedCols = _Option("orderedCols", "ordered")
    weightCol = _Option("weightCol", "weight")
    frequencyCol = _Option("frequencyCol", "frequency")
    groupCol = _Option("groupCol", "group")
    timeCol = _Option("timeCol", "time")
    maxDepth = _Option("maxDepth", "max_depth")
    maxLeaves = _Option("maxLeaves", "max_leaves")
    minSamplesLeaf = _Option("minSamplesLeaf", "min_samples_leaf")
    minGain = _Option("minGain", "min_gain")
    maxBins = _Option("maxBins", "max_bins")
    prune = _Option("prune", "prune")
    strategy = _Option("strategy", "strategy")
    seed = _Option("seed", "random_state")

    def __init__(self, **params: Any) -> None:
        super().__init__()
        self._setDefault(**self._default_columns)
        self.setParams(**params)

    def setParams(self, **params: Any) -> Self:
        known = [param.name for param in self.params]
        for name in params.keys() - known:
            raise Id3SqlError(f"{type(self).__name__} has no param {name!r}. {suggestion(name, known)}")
        return self._set(**params)

    def __getattr__(self, attribute: str) -> Any:
        """Each param's getter and setter, such as `getMaxDepth` and `setMaxDepth`."""
        verb, name = attribute[:3], attribute[3:4].lower() + attribute[4:]
        if verb not in ("get", "set") or not isinstance(getattr(type(self), name, None), Param):
            raise AttributeError(f"{type(self).__name__} has no attribute {attribute!r}")
        if verb == "get":
            return lambda: self.getOrDefault(name) if self.isDefined(name) else None
        return lambda value: self._set(**{name: value})

    def write(self) -> MLWriter:
        return StageWriter(self, getattr(self, "model", None))

    @classmethod
    def read(cls) -> MLReader:
        return StageReader(cls)


class _ClassParams(_TreeParams):
    _task = "classification"
    _default_columns = {
        **_TreeParams._default_columns,
        "probabilityCol": "probability",
        "rawPredictionCol": "rawPrediction",
        "predictedLabelCol": "predictedLabel",
        "indexedLabelCol": "indexedLabel",
    }

    probabilityCol = _column_param("probabilityCol", "a vector of probabilities, by class index")
    rawPredictionCol = _column_param("rawPredictionCol", "the same vector, for the binary evaluator")
    predictedLabelCol = _column_param("predictedLabelCol", "the predicted class, in the label's own type")
    indexedLabelCol = _column_param("indexedLabelCol", "the label's class index, for the evaluators")
    algorithm = _Option("algorithm", "algorithm")
    criterion = _Option("criterion", "criterion")
    classWeight = _Option("classWeight", "class_weight")


class _ForestParams(_TreeParams):
    numTrees = _Option("numTrees", "n_estimators")
    maxFeatures = _Option("maxFeatures", "max_features")
    subspace = _Option("subspace", "subspace")
    oob = _Option("oob", "oob")


class _Model(_TreeParams, Model):
    def __init__(self, model: Any = None, **params: Any) -> None:
        """`model` is a fitted id3sql tree or forest."""
        super().__init__(**params)
        self.model = model
        if model is not None:
            if model.options.task != self._task:
                raise Id3SqlError(f"{type(self).__name__} needs a model fitted with task={self._task!r}.")
            self._setDefault(labelCol=model.label.name)

    def _transform(self, dataset: Any) -> Any:
        return self.model.predict(dataset, output=self.getPredictionCol())


class _ClassModel(_ClassParams, _Model):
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


class DecisionTreeClassificationModel(_ClassModel):
    """A fitted `DecisionTreeClassifier`. The id3sql tree is `model`."""


class DecisionTreeRegressionModel(_Model):
    """A fitted `DecisionTreeRegressor`. The id3sql tree is `model`."""


class RandomForestClassificationModel(_ClassModel, _ForestParams):
    """A fitted `RandomForestClassifier`. The id3sql forest is `model`."""


class RandomForestRegressionModel(_Model, _ForestParams):
    """A fitted `RandomForestRegressor`. The id3sql forest is `model`."""


class _Estimator(_TreeParams, Estimator):
    _model_class: ClassVar[type[_Model]]

    def _fit(self, dataset: Any) -> _Model:
        given = self.extractParamMap().items()
        options = {param.option: value for param, value in given if isinstance(param, _Option)}
        grow = fit_forest if isinstance(self, _ForestParams) else fit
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


class DecisionTreeClassifier(_ClassParams, _Estimator):
    """`id3sql.fit` for classes: ID3 unless `algorithm` says otherwise."""

    _model_class = DecisionTreeClassificationModel


class DecisionTreeRegressor(_Estimator):
    """`id3sql.fit` with `task="regression"`."""

    _model_class = DecisionTreeRegressionModel


class RandomForestClassifier(_ClassParams, _ForestParams, _Estimator):
    """`id3sql.fit_forest` for classes."""

    _model_class = RandomForestClassificationModel


class RandomForestRegressor(_ForestParams, _Estimator):
    """`id3sql.fit_forest` with `task="regression"`."""

    _model_class = RandomForestRegressionModel
