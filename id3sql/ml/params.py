"""The params of `id3sql.ml`'s stages, and the options of a fit that they stand for."""

from __future__ import annotations

from typing import Any, ClassVar, Self

import numpy as np
from pyspark.ml.param import Param, Params
from pyspark.ml.util import MLReadable, MLReader, MLWritable, MLWriter

from id3sql.core.errors import Id3SqlError, suggestion
from id3sql.ml.persistence import StageReader, StageWriter


class OptionParam(Param):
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


class SharedParams(Params, MLReadable, MLWritable):
    _task: ClassVar[str] = "regression"
    _default_columns: ClassVar[dict[str, str]] = {"labelCol": "label", "predictionCol": "prediction"}

    labelCol = _column_param("labelCol", "the column to predict")
    predictionCol = _column_param("predictionCol", "the prediction, as a double")
    featureCols = OptionParam("featureCols", "features")
    excludeCols = OptionParam("excludeCols", "exclude")
    categoricalCols = OptionParam("categoricalCols", "categorical")
    orderedCols = OptionParam("orderedCols", "ordered")
    weightCol = OptionParam("weightCol", "weight")
    frequencyCol = OptionParam("frequencyCol", "frequency")
    groupCol = OptionParam("groupCol", "group")
    timeCol = OptionParam("timeCol", "time")
    maxDepth = OptionParam("maxDepth", "max_depth")
    maxLeaves = OptionParam("maxLeaves", "max_leaves")
    minSamplesLeaf = OptionParam("minSamplesLeaf", "min_samples_leaf")
    minGain = OptionParam("minGain", "min_gain")
    maxBins = OptionParam("maxBins", "max_bins")
    monotoneCols = OptionParam("monotoneCols", "monotone")
    seed = OptionParam("seed", "random_state")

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


class ClassParams(SharedParams):
    _task = "classification"
    _default_columns = {
        **SharedParams._default_columns,
        "probabilityCol": "probability",
        "rawPredictionCol": "rawPrediction",
        "predictedLabelCol": "predictedLabel",
        "indexedLabelCol": "indexedLabel",
    }

    probabilityCol = _column_param("probabilityCol", "a vector of probabilities, by class index")
    rawPredictionCol = _column_param("rawPredictionCol", "the same vector, for the binary evaluator")
    predictedLabelCol = _column_param("predictedLabelCol", "the predicted class, in the label's own type")
    indexedLabelCol = _column_param("indexedLabelCol", "the label's class index, for the evaluators")
    positive = OptionParam("positive", "positive")
    classWeight = OptionParam("classWeight", "class_weight")


class TreeParams(SharedParams):
    prune = OptionParam("prune", "prune")
    strategy = OptionParam("strategy", "strategy")


class TreeClassParams(ClassParams, TreeParams):
    algorithm = OptionParam("algorithm", "algorithm")
    criterion = OptionParam("criterion", "criterion")


class BoostingParams(SharedParams):
    maxIter = OptionParam("maxIter", "n_estimators")
    stepSize = OptionParam("stepSize", "learning_rate")
    subsamplingRate = OptionParam("subsamplingRate", "subsample")
    maxFeatures = OptionParam("maxFeatures", "max_features")
    regParam = OptionParam("regParam", "l2_regularization")
    earlyStopping = OptionParam("earlyStopping", "early_stopping")
    memoryLimit = OptionParam("memoryLimit", "memory_limit")


class BoostedRegressionParams(BoostingParams):
    lossType = OptionParam("lossType", "loss")
    quantile = OptionParam("quantile", "quantile")


class ForestParams(TreeParams):
    numTrees = OptionParam("numTrees", "n_estimators")
    maxFeatures = OptionParam("maxFeatures", "max_features")
    subspace = OptionParam("subspace", "subspace")
    oob = OptionParam("oob", "oob")
