"""`tune` beside MLlib's CrossValidator and scikit-learn's GridSearchCV: six settings on three folds.

Each is timed from the Parquet files to the best model, fitted on all rows, and chooses by accuracy.
"""

import numpy as np

import id3sql
from benchmarks import peers
from benchmarks import tables as t
from benchmarks.measuring import measure, report, wanted

FOLDS, MUST, AIM = 3, 10, 25
DEPTHS = {"max_depth": [2, 4, 6, 8, 10, 12]}
FORESTS = {"n_estimators": [10, 20], "max_depth": [6, 9, 12]}
SHALLOW = {"max_depth": [2, 3]}  # For warming up.
LOCAL = t.Table(200_000, 10, 10)
WORK = {"tree": "CART, depths 2 to 12", "forest": "Forests of 10 and 20 trees, depths 6 to 12"}


def ours(data, learner, grid):
    few_trees = {"n_estimators": 2} if learner == "forest" and grid is SHALLOW else {}
    return id3sql.tune(
        data, t.LABEL, learner, grid, FOLDS, "accuracy", algorithm="cart", progress=False, **few_trees
    )


def grid_search(path, learner, grid):
    """Returns a function that scores the best model."""
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.model_selection import GridSearchCV
    from sklearn.tree import DecisionTreeClassifier

    def split(frame):
        return peers.as_matrix(frame), peers.codes(frame[t.LABEL]).to_numpy()

    frame = peers.read(path)
    if learner == "tree":
        estimator = DecisionTreeClassifier()
    else:  # Five features a node and entropy, as in id3sql. The threads serve the last fit, on all rows.
        estimator = RandomForestClassifier(2, criterion="entropy", max_features=5, n_jobs=-1)
    search = GridSearchCV(estimator, grid, scoring="accuracy", cv=FOLDS, n_jobs=-1).fit(*split(frame))

    def score(test):
        matrix, actual = split(peers.like(peers.read(test), frame))
        return float(np.mean(search.predict(matrix) == actual))

    return score


def cross_validator(table, frame, grid):
    """Returns a function that scores the best model. The vectors are prepared once, and cached."""
    from pyspark.ml.classification import DecisionTreeClassifier
    from pyspark.ml.evaluation import MulticlassClassificationEvaluator
    from pyspark.ml.tuning import CrossValidator, ParamGridBuilder

    from benchmarks import mllib

    preparation, target = mllib.prepare(table, frame)
    vectors = preparation.transform(frame).select("features", target).cache()
    tree = DecisionTreeClassifier(labelCol=target, maxMemoryInMB=1024, seed=0)
    evaluator = MulticlassClassificationEvaluator(labelCol=target, metricName="accuracy")
    search = CrossValidator(
        estimator=tree,
        estimatorParamMaps=ParamGridBuilder().addGrid(tree.maxDepth, grid["max_depth"]).build(),
        evaluator=evaluator,
        numFolds=FOLDS,
        parallelism=2,
        seed=0,
    )
    try:
        best = search.fit(vectors)
    finally:
        vectors.unpersist()
    return lambda test: evaluator.evaluate(best.transform(preparation.transform(test)))


def compare(engine, table, read, learner, grid, peer, peer_search):
    train, test, warm_up = (read(each.path) for each in (table, table.test, table.warm_up))
    peer_search(warm_up, SHALLOW)
    peer_score, peer_seconds, _ = measure(lambda: peer_search(train, grid), max_runs=1)
    for _ in range(2):
        ours(warm_up, learner, SHALLOW)
    best, seconds, _ = measure(lambda: ours(train, learner, grid), max_runs=3)
    report(
        suite="tuning",
        engine=engine,
        work=WORK[learner],
        table=table,
        peer=peer,
        must=MUST,
        aim=AIM,
        seconds=seconds,
        peer_seconds=peer_seconds,
        score=best.evaluate(test).score,
        peer_score=peer_score(test),
    )


def compare_locally(learner, grid):
    def peer_search(path, grid):
        return grid_search(path, learner, grid)

    compare("Embedded", LOCAL, str, learner, grid, "GridSearchCV", peer_search)


def compare_on_spark():
    from benchmarks.on_spark import start

    def peer_search(frame, grid):
        return cross_validator(t.MIXED_1M, frame, grid)

    spark = start()
    compare("Spark", t.MIXED_1M, spark.read.parquet, "tree", DEPTHS, "CrossValidator", peer_search)
    spark.stop()


if __name__ == "__main__":
    for learner, grid in (("tree", DEPTHS), ("forest", FORESTS)):
        if wanted("tuning", "Embedded", WORK[learner]):
            compare_locally(learner, grid)
    if wanted("tuning", "Spark", WORK["tree"]):
        compare_on_spark()
