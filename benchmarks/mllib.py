"""MLlib at its best: one StringIndexer for all text, an Imputer only if there are gaps, cached vectors."""

import os

from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.classification import DecisionTreeClassifier, RandomForestClassifier
from pyspark.ml.evaluation import MulticlassClassificationEvaluator, RegressionEvaluator
from pyspark.ml.feature import Imputer, StringIndexer, VectorAssembler
from pyspark.ml.regression import DecisionTreeRegressor

from benchmarks.tables import LABEL, JoinedTable

MAX_DEPTH = 30


def prepare(table, frame):
    """The fitted stages that make the column `features`, and the name of the label's column after them."""
    text = [name for name, kind in frame.dtypes if kind == "string"]
    numbers = [name for name, kind in frame.dtypes if kind != "string" and name != LABEL]
    indexed, stages = [f"{name}_index" for name in text], []
    if text:
        # "keep" adds a category to every column, and a class to the label, so it is used only if needed.
        invalid = "keep" if table.null_share or table.many_values else "error"
        stages.append(StringIndexer(inputCols=text, outputCols=indexed, handleInvalid=invalid))
    if table.null_share:
        stages.append(
            Imputer(inputCols=numbers, outputCols=(numbers := [f"{name}_full" for name in numbers]))
        )
    target = f"{LABEL}_index" if table.classes else LABEL
    stages.append(
        VectorAssembler(
            inputCols=[each for each in indexed if each != target] + numbers, outputCol="features"
        )
    )
    return Pipeline(stages=stages).fit(frame), target


def fit(case, frame):
    table = case.table
    if isinstance(table, JoinedTable):  # Its 200 partitions would slow every pass.
        frame = frame.coalesce(2 * os.cpu_count())
    preparation, target = prepare(table, frame)
    vectors = preparation.transform(frame).select("features", target).cache()
    settings = {
        "labelCol": target,
        "maxDepth": case.depth or MAX_DEPTH,
        "maxBins": max(32, table.many_values + 1),
    }
    settings |= {"maxMemoryInMB": 1024, "seed": 0}
    if not table.classes:
        learner = DecisionTreeRegressor(**settings)
    elif case.is_forest:
        learner = RandomForestClassifier(numTrees=case.options["n_estimators"], **settings)
    else:
        learner = DecisionTreeClassifier(impurity=case.criterion, **settings)
    try:
        return PipelineModel([*preparation.stages, learner.fit(vectors)])
    finally:
        vectors.unpersist()


def score(case, model, frame):
    """The accuracy, or R²."""
    if case.table.classes:
        evaluator = MulticlassClassificationEvaluator(labelCol=f"{LABEL}_index", metricName="accuracy")
    else:
        evaluator = RegressionEvaluator(labelCol=LABEL, metricName="r2")
    return evaluator.evaluate(model.transform(frame))
