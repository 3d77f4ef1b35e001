"""Boosting beside LightGBM and XGBoost, and on Spark beside MLlib's GBT and `xgboost.spark`.

All grow the same number of trees to the same depth, at a learning rate of 0.1, with no sampling.
"""

import os
import sys
from dataclasses import replace

from sklearn.metrics import roc_auc_score

import id3sql
from benchmarks import peers
from benchmarks import tables as t
from benchmarks.embedded import alone
from benchmarks.measuring import measure, report, wanted

MIXED = replace(t.MIXED_1M, classes=2)
MIXED_10M = replace(MIXED, rows=10 * t.MILLION)
SHAPES = [MIXED, t.Table(2 * t.MILLION, numeric=10, classes=2), t.Table(100_000, 100, 100, classes=2)]
ROUNDS, DEPTH, SPARK_DEPTH = 100, 6, 5


def ours(data, rounds, depth=DEPTH, **options):
    settings = {"n_estimators": rounds, "max_depth": depth, "early_stopping": False, "progress": False}
    model = id3sql.fit_boosting(data, t.LABEL, **settings, **options)
    return lambda frame: model.predict(frame, probabilities=True)["probability_class_1"]


def split(frame):
    return frame.drop(columns=t.LABEL), frame[t.LABEL] == "class_1"


def lightgbm(path, rounds):
    import lightgbm

    settings = {"objective": "binary", "max_depth": DEPTH, "num_leaves": 2**DEPTH, "verbose": -1}
    model = lightgbm.train(
        {**settings, "force_row_wise": True}, lightgbm.Dataset(*split(peers.read(path))), rounds
    )
    return lambda frame: model.predict(split(frame)[0])


def xgboost(path, rounds):
    import xgboost

    frame = peers.read(path)
    matrix = xgboost.QuantileDMatrix(*split(frame), enable_categorical=True)
    model = xgboost.train({"objective": "binary:logistic", "max_depth": DEPTH, "eta": 0.1}, matrix, rounds)
    return lambda other: model.inplace_predict(split(peers.like(other, frame))[0])


LEARNERS = {"id3sql": ours, "LightGBM": lightgbm, "XGBoost": xgboost}


def run(learner, table):
    """The seconds to fit, the AUC on new rows, the peak memory, and the seconds to predict the table."""
    LEARNERS[learner](table.warm_up.path, 3)
    predict, seconds, peaks = measure(lambda: LEARNERS[learner](table.path, ROUNDS), max_runs=3)
    test = peers.read(table.test.path)
    auc = roc_auc_score(split(test)[1], predict(test))
    frame = peers.read(table.path) if table == MIXED else None
    return seconds, auc, peaks, None if frame is None else measure(lambda: predict(frame), max_runs=3)[1]


def embedded():
    work = f"{ROUNDS} rounds, depth {DEPTH}"
    for table in (*SHAPES, MIXED_10M):
        if not wanted("boosting", table) or not table.path:
            continue
        seconds, auc, peaks, predicting = alone(run, "id3sql", table)
        row = {"suite": "boosting", "table": table}
        if table == MIXED_10M:
            report(**row, work=work, seconds=seconds, peaks=peaks)
            continue
        for peer in ("LightGBM", "XGBoost"):
            peer_seconds, peer_auc, peer_peaks, peer_predicting = alone(run, peer, table)
            times = {"seconds": seconds, "peer_seconds": peer_seconds, "must": 1.5, "aim": 2.5}
            scores = {"auc": auc, "peer_auc": peer_auc, "peaks": peaks, "peer_peaks": peer_peaks}
            report(**row, work=work, peer=peer, **times, **scores)
            if predicting:
                targets = {"must": 1.5, "aim": 3} if peer == "LightGBM" else {}
                report(
                    **row,
                    work="predict",
                    peer=peer,
                    seconds=predicting,
                    peer_seconds=peer_predicting,
                    **targets,
                )


def on_spark_by(peer, table, frame, rounds):
    """Returns a function from a test table to the AUC."""
    from pyspark.ml.classification import GBTClassifier
    from pyspark.ml.evaluation import BinaryClassificationEvaluator
    from xgboost.spark import SparkXGBClassifier

    from benchmarks import mllib

    preparation, target = mllib.prepare(table, frame)
    vectors = preparation.transform(frame).select("features", target)
    if peer == "MLlib":
        learner = GBTClassifier(
            labelCol=target, maxIter=rounds, maxDepth=SPARK_DEPTH, maxMemoryInMB=1024, seed=0
        )
    else:
        settings = {"n_estimators": rounds, "max_depth": SPARK_DEPTH, "learning_rate": 0.1}
        learner = SparkXGBClassifier(label_col=target, num_workers=os.cpu_count(), **settings)
    try:
        model = learner.fit(vectors.cache() if peer == "MLlib" else vectors)
    finally:
        vectors.unpersist()
    evaluator = BinaryClassificationEvaluator(labelCol=target)
    return lambda test: evaluator.evaluate(model.transform(preparation.transform(test)))


def compare_on_spark(spark, table, rounds, targets, **options):
    work = f"{rounds} rounds, depth {SPARK_DEPTH}" + (", on the executors" if options else "")
    targets = {
        peer: target for peer, target in targets.items() if wanted("boosting-spark", work, table, peer)
    }
    if not targets:
        return
    train, test, warm_up = (spark.read.parquet(each.path) for each in (table, table.test, table.warm_up))
    measure(lambda: ours(warm_up, 2, SPARK_DEPTH, **options), max_runs=2)
    predict, seconds, _ = measure(lambda: ours(train, rounds, SPARK_DEPTH, **options), max_runs=3)
    new_rows = peers.read(table.test.path)
    auc = roc_auc_score(split(new_rows)[1], predict(new_rows))
    for peer, (must, aim) in targets.items():
        on_spark_by(peer, table, warm_up, 2)
        peer_auc, peer_seconds, _ = measure(
            lambda peer=peer: on_spark_by(peer, table, train, rounds), max_runs=1
        )
        times = {"seconds": seconds, "peer_seconds": peer_seconds, "must": must, "aim": aim}
        report(
            suite="boosting-spark",
            work=work,
            table=table,
            peer=peer,
            **times,
            auc=auc,
            peer_auc=peer_auc(test),
        )


def on_spark():
    from benchmarks.on_spark import start

    spark = start()
    for table in SHAPES:
        compare_on_spark(spark, table, ROUNDS, {"MLlib": (15, 25), "xgboost.spark": (2, 4)})
    compare_on_spark(spark, MIXED_10M, ROUNDS, {"MLlib": (1.5, 4)}, memory_limit="10MB")
    spark.stop()


if __name__ == "__main__":
    {"embedded": embedded, "spark": on_spark}[sys.argv[1]]()
