import datetime
import decimal
import json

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
from sklearn import metrics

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


@pytest.fixture
def tuners(mllib, table):
    try:
        table.cache().unpersist()
    except RuntimeError:
        pytest.skip("CrossValidator itself needs cache")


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


def relabelled(local, labels):
    return local[FEATURES].assign(label=np.where(local["left.us"] == "yes", labels[1], labels[0]))


@pytest.mark.parametrize("labels", [(1, 2), (0, 5), pytest.param((-1.0, 1.0), marks=pytest.mark.slow)])
def test_any_two_numbers_are_scored_rightly(mllib, spark, local, labels, caplog):
    rows = relabelled(local, labels)
    tree = id3sql.fit(rows, "label", max_depth=1)
    scored = ml.DecisionTreeClassificationModel(tree).transform(spark.createDataFrame(rows).coalesce(1))
    assert "labelCol='indexedLabel'" in caplog.text
    assert [row.label for row in scored.collect()] == rows.label.tolist()
    chances = tree.predict(rows, probabilities=True).iloc[:, -1]
    auc = BinaryClassificationEvaluator(labelCol="indexedLabel").evaluate(scored)
    assert auc == pytest.approx(metrics.roc_auc_score(rows.label, chances))
    loss = MulticlassClassificationEvaluator(labelCol="indexedLabel", metricName="logLoss").evaluate(scored)
    assert loss == pytest.approx(metrics.log_loss(rows.label, chances))


@pytest.mark.slow
@pytest.mark.parametrize(
    "evaluator",
    [BinaryClassificationEvaluator, MulticlassClassificationEvaluator],
)
def test_a_tuner_scores_labels_1_and_2_as_it_does_0_and_1(tuners, spark, local, evaluator):
    def score(labels, column):
        tree, rows = ml.DecisionTreeClassifier(maxDepth=1), spark.createDataFrame(relabelled(local, labels))
        tuner = CrossValidator(
            estimator=tree, estimatorParamMaps=[{}], evaluator=evaluator(labelCol=column), numFolds=2, seed=1
        )
        return tuner.fit(rows.coalesce(1)).avgMetrics[0]

    expected = score((0, 1), "label")
    assert 0.7 < expected < 0.99
    assert score((1, 2), "label") == score((1, 2), "indexedLabel") == expected


@pytest.mark.parametrize("labels", [["Yes", "yes", "zero"], [0, 1, 4]])
def test_log_loss_counts_a_class_that_training_lacked(mllib, spark, labels):
    rows = pd.DataFrame({"x": list("abb"), "label": labels})
    tree = id3sql.fit(rows[:2], "label")
    scored = ml.DecisionTreeClassificationModel(tree).transform(spark.createDataFrame(rows).coalesce(1))
    evaluator = MulticlassClassificationEvaluator(labelCol="indexedLabel", metricName="logLoss", eps=1e-9)
    chances = np.diag(tree.predict(rows[:2], probabilities=True).iloc[:, -2:])
    assert evaluator.evaluate(scored) == pytest.approx(-np.log([*chances, 1e-9]).mean())


def test_class_weights_keep_their_keys_when_saved(spark, tmp_path):
    noon = datetime.datetime(2024, 1, 2, 12, tzinfo=datetime.UTC)
    keys = [True, np.int64(3), 2.5, "true", "3", noon, noon.date(), decimal.Decimal("1.10")]
    weights = {key: np.float32(place) for place, key in enumerate(keys)}
    ml.DecisionTreeClassifier(classWeight=weights).save(str(tmp_path / "stage"))
    assert ml.DecisionTreeClassifier.load(str(tmp_path / "stage")).getClassWeight() == weights


@pytest.mark.parametrize(("label", "key"), [("id = 0", True), ("double(id = 0)", 1)])
def test_class_weights_from_a_saved_grid_still_steer(spark, label, key):
    rows = spark.range(4).selectExpr("'same' AS x", f"{label} AS label")
    fitted = ml.DecisionTreeClassifier(classWeight=json.loads(json.dumps({key: 9}))).fit(rows)
    assert fitted.model.root.prediction == key


def test_columns_of_counts_groups_and_times_are_no_features(table, local):
    roles = {"frequencyCol": "calls", "groupCol": "grade", "timeCol": "spend"}
    tree = ml.DecisionTreeClassifier(labelCol="left.us", **roles).fit(table).model
    assert [feature.name for feature in tree.features] == ["plan.name"]
    assert tree.options.role_columns == {"frequency": "calls", "group": "grade", "time": "spend"}
    assert tree.root.counts == local.groupby("left.us").calls.sum().to_dict()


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
def test_a_pipeline_is_tuned_in_parallel_saved_and_loaded(tuners, table, tmp_path):
    tree = ml.DecisionTreeRegressor(labelCol="spend", excludeCols=["left.us", "grade"], prune="none")
    tuner = CrossValidator(
        estimator=Pipeline(stages=[tree]),
        estimatorParamMaps=ParamGridBuilder().addGrid(tree.maxDepth, [0, 1]).build(),
        evaluator=RegressionEvaluator(labelCol="spend"),
        numFolds=2,
        parallelism=2,
        collectSubModels=True,
    )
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


@pytest.mark.slow
def test_boosted_stages_are_fitted_saved_and_scored(table, local, tmp_path):
    params = {"featureCols": FEATURES, "maxIter": 5, "stepSize": 0.3, "earlyStopping": False}
    options = {"features": FEATURES, "n_estimators": 5, "learning_rate": 0.3, "early_stopping": False}
    ml.GBTClassifier(labelCol="left.us", **params).fit(table).save(str(tmp_path / "stage"))
    scored = ml.GBTClassificationModel.load(str(tmp_path / "stage")).transform(table).collect()
    expected = id3sql.fit_boosting(local, "left.us", **options).predict(local, probabilities=True)
    assert [row.probability[1] for row in scored] == pytest.approx(list(expected.probability_yes))
    scored = (
        ml.GBTRegressor(labelCol="spend", lossType="poisson", **params).fit(table).transform(table).collect()
    )
    expected = id3sql.fit_boosting(local, "spend", loss="poisson", **options).predict(local)
    assert [row.prediction for row in scored] == pytest.approx(list(expected.prediction))
