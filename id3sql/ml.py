"""pyspark.ml estimators and models, which take a table's raw columns. They use only the DataFrame API."""

from __future__ import annotations

import re
from typing import Any, ClassVar, Self

import numpy as np

from id3sql.errors import Id3SqlError, suggestion
from id3sql.fitting import fit
from id3sql.forests import fit_forest
from id3sql.limits import MAX_CLASSES
from id3sql.model.scorer import plan_outputs

try:
    from pyspark.ml import Estimator, Model
    from pyspark.ml.functions import array_to_vector
    from pyspark.ml.param import Param, Params
    from pyspark.ml.util import MLReadable, MLReader, MLWritable, MLWriter
    from pyspark.sql import functions as F

    from id3sql.engines.spark.predict import labels_array
    from id3sql.engines.spark.stages import StageReader, StageWriter
except ImportError as error:
    raise ImportError("id3sql.ml needs PySpark: pip install 'id3sql[spark]'") from error

# Spark's tuners leave the random column that made their folds in the training table.
_TUNER_COLUMN = re.compile(r"\w+_[0-9a-f]{12}_rand")


class _Option(Param):
    """A param that stands for an option of the fit. Unset, it leaves the option its own default."""

    def __init__(self, name: str, option: str) -> None:
        super().__init__(Params._dummy(), name, f"id3sql's option {option}", _plain)
        self.option = option


def _plain(value: Any) -> Any:
    """A value as JSON can hold it. The fit checks it."""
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
    weightCol = _Option("weightCol", "weight")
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
        outputs = plan_outputs(self.model, **options)
        # Whole labels from 0 are their own indices, as in MLlib; others are numbered in sort order.
        classes = self.model.classes
        own_index = all(label in range(MAX_CLASSES) for label in classes)
        indices = [int(label) for label in classes] if own_index else range(len(classes))
        chances = dict(zip(indices, map(_column, outputs.probabilities), strict=True))
        vector = array_to_vector(
            F.array(*(chances.get(index, F.lit(0.0)) for index in range(max(indices[-1] + 1, 2))))
        )
        predicted = _column(outputs.prediction)
        added = [
            (self.getRawPredictionCol(), vector),
            (self.getProbabilityCol(), vector),
            (self.getPredictionCol(), predicted.cast("double") if own_index else self._index(predicted)),
            (self.getPredictedLabelCol(), predicted),
        ]
        label = self.getLabelCol()
        if label in dataset.columns and self.getIndexedLabelCol() != label:
            index = _column(label).cast("double") if own_index else self._index(_column(label))
            added.append((self.getIndexedLabelCol(), index))
        taken = {name.casefold() for name in dataset.columns}
        for name, _ in added:
            if name and name.casefold() in taken:
                raise Id3SqlError(
                    f"The table already has a column {name!r}. Drop it, or set that column's param to "
                    "another name, or to '' to leave it out."
                )
        scored = self.model.predict(dataset, **options)
        return scored.select("*", *(column.alias(name) for name, column in added if name)).drop(
            *outputs.names
        )

    def _index(self, label: Any) -> Any:
        """A class that the model lacks comes after all the others, and so is never predicted."""
        n_classes, labels = len(self.model.classes), labels_array(self.model.labels)
        position = F.call_function("array_position", labels, label)
        return F.when(position == 0, n_classes).otherwise(position - 1).cast("double")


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
        model = grow(table, self.getLabelCol(), task=self._task, progress=False, **options)
        return self._copyValues(self._model_class(model)._resetUid(self.uid))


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
