import numpy as np
import pandas as pd
import pyspark
import pytest
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.evaluation import (
    BinaryClassificationEvaluator,
    MulticlassClassificationEvaluator,
    RegressionEvaluator,
)
from pyspark.ml.tuning import CrossValidator, CrossValidatorModel, ParamGridBuilder

import id3sql
from id3sql import ml


@pytest.fixture(scope="module")
def local():
    draw = np.random.default_rng(0)
    plan, calls = draw.choice(["basic", "plus", "pro"], 200), draw.integers(0, 6, 200)
    left = (plan == "basic") ^ (draw.random(200) < 0.1)
    return pd.DataFrame(
        {
            "plan.name": plan,
            "calls": calls,
            "left.us": np.where(left, "yes", "no"),
            "grade": np.where(left, 3, calls % 2),
            "spend": 10.0 * (plan == "pro") + calls,
        }
    )


@pytest.fixture(scope="module")
def table(spark, local):
    return spark.createDataFrame(local).coalesce(1)


@pytest.fixture
def mllib(spark):
    if "connect" in type(spark).__module__ and pyspark.__version__ < "4":
        pytest.skip("Spark's evaluators, tuners and pipeline files need Spark 4 on Connect")


FEATURES = ["plan.name", "calls"]


def test_params_have_getters_and_setters_and_misspellings_are_named():
    estimator = ml.RandomForestClassifier(numTrees=np.int64(5)).setMaxDepth(3)
    assert (estimator.getNumTrees(), estimator.getMaxDepth(), estimator.getMinGain()) == (5, 3, None)
    assert estimator.copy({estimator.maxDepth: 4}).getMaxDepth() == 4
    assert not hasattr(ml.DecisionTreeRegressor(), "setNumTrees")
    with pytest.raises(id3sql.Id3SqlError, match="Did you mean 'maxDepth'"):
        ml.DecisionTreeClassifier(max_depth=3)


def test_a_text_label_is_scored_by_sparks_evaluators(mllib, table, local):
    fitted = ml.DecisionTreeClassifier(labelCol="left.us", featureCols=FEATURES, maxDepth=1).fit(table)
    scored, expected = fitted.transform(table), fitted.model.evaluate(local)
    assert scored.columns[5:] == [
        "rawPrediction",
        "probability",
        "prediction",
        "predictedLabel",
        "indexedLabel",
    ]
    accuracy = MulticlassClassificationEvaluator(labelCol="indexedLabel", metricName="accuracy")
    assert accuracy.evaluate(scored) == pytest.approx(expected.accuracy)
    assert BinaryClassificationEvaluator(labelCol="indexedLabel").evaluate(scored) == pytest.approx(
        expected.auc
    )


def test_whole_labels_are_their_own_indices(table, local):
    tree = id3sql.fit(local, "grade", features=FEATURES, max_depth=2)
    scored = ml.DecisionTreeClassificationModel(tree, rawPredictionCol="").transform(table)
    rows, expected = scored.collect(), tree.predict(local, probabilities=True)
    assert "rawPrediction" not in scored.columns and dict(scored.dtypes)["prediction"] == "double"
    assert [row.prediction for row in rows] == expected.prediction.tolist()
    by_index = expected.assign(probability_2=0.0)[[f"probability_{index}" for index in range(4)]]
    assert np.array_equal([row.probability.toArray() for row in rows], by_index)


def test_an_unknown_or_missing_label_gets_the_index_of_no_class(spark, local):
    fitted = ml.DecisionTreeClassificationModel(id3sql.fit(local, "left.us", features=["plan.name"]))
    new = spark.createDataFrame(
        [("basic", "yes"), ("basic", "maybe"), ("pro", None)], ["plan.name", "left.us"]
    )
    rows = fitted.transform(new.coalesce(1)).select("predictedLabel", "prediction", "indexedLabel").collect()
    assert [tuple(row) for row in rows] == [("yes", 1, 1), ("yes", 1, 2), ("no", 0, None)]
    with pytest.raises(id3sql.Id3SqlError, match="already has a column 'rawPrediction'"):
        fitted.transform(fitted.transform(new))


@pytest.mark.slow
def test_a_pipeline_is_tuned_in_parallel_saved_and_loaded(mllib, table, tmp_path):
    tree = ml.DecisionTreeRegressor(labelCol="spend", excludeCols=["left.us", "grade"], prune="none")
    tuner = CrossValidator(
        estimator=Pipeline(stages=[tree]),
        estimatorParamMaps=ParamGridBuilder().addGrid(tree.maxDepth, [0, 1]).build(),
        evaluator=RegressionEvaluator(labelCol="spend"),
        numFolds=2,
        parallelism=2,
        collectSubModels=True,
    )
    try:
        table.cache().unpersist()
    except RuntimeError:
        pytest.skip("CrossValidator itself needs cache")
    tuned = tuner.fit(table)
    assert tuned.avgMetrics[1] < tuned.avgMetrics[0] / 2
    assert [feature.name for feature in tuned.subModels[0][1].stages[0].model.features] == FEATURES
    tuned.write().option("persistSubModels", "false").save(str(tmp_path / "tuned"))
    loaded = CrossValidatorModel.load(str(tmp_path / "tuned"))
    assert isinstance(loaded.bestModel, PipelineModel)
    assert loaded.bestModel.stages[0].getMaxDepth() == 1
    assert loaded.transform(table).collect() == tuned.transform(table).collect()


@pytest.mark.slow
def test_a_forest_and_its_estimator_are_saved_alone(table, local, tmp_path):
    path = str(tmp_path / "stage")
    options = {"labelCol": "grade", "featureCols": FEATURES, "numTrees": 3, "maxDepth": 2, "seed": 7}
    ml.RandomForestClassifier(**options, classWeight={3: 2.0}).save(path)
    fitted = ml.RandomForestClassifier.load(path).fit(table)
    fitted.write().overwrite().save(path)
    loaded = ml.RandomForestClassificationModel.load(path)
    forest = id3sql.fit_forest(
        local, "grade", features=FEATURES, n_estimators=3, max_depth=2, random_state=7, class_weight={3: 2.0}
    )
    assert (loaded.uid, loaded.getNumTrees()) == (fitted.uid, 3)
    assert [tree.root for tree in loaded.model.trees] == [tree.root for tree in forest.trees]
    with pytest.raises(id3sql.Id3SqlError, match="holds id3sql.ml.RandomForestClassificationModel"):
        ml.RandomForestRegressionModel.load(path)
    with pytest.raises(Exception, match="already exists"):
        fitted.save(path)
