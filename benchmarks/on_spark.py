"""id3sql and MLlib in one warmed-up Spark session, from the raw Parquet to a fitted model."""

import os
import sys
from dataclasses import replace
from pathlib import Path

from pyspark.sql import SparkSession

from benchmarks import mllib
from benchmarks import tables as t
from benchmarks.measuring import Case, cart, forest, measure, report, wanted

FIRST = Case(t.TEXT_10M, {"max_depth": 5}, 5, 10)
FOREST = forest(t.MIXED_1M, 10, 15, 25)
SMALL = cart(t.Table(1000, 10, 10), 5, 1.5, 4)
# With 10,000 categories, MLlib alone would take six minutes.
SHAPES = [replace(table, rows=t.MILLION, many_values=min(table.many_values, 1000)) for table in t.SHAPES]
# The cases of a group differ only in id3sql's options, so MLlib runs once for each group.
GROUPS = [
    [
        FIRST,
        Case(t.TEXT_10M, {"max_depth": 5, "strategy": "sql"}, 0.7, 1.5),
        cart(t.TEXT_10M, 5, 5, 10, criterion="entropy"),
    ],
    [
        Case(t.MIXED_4M, {"max_depth": 6}, 5, 10),
        Case(
            t.MIXED_4M, {"algorithm": "c45", "criterion": "entropy", "max_depth": 6, "prune": "none"}, 5, 10
        ),
    ],
    [cart(t.TEXT_1M, 12, 3)],
    [cart(t.MIXED_4M, 10, 5, 10)],
    [cart(t.REGRESSION_4M, 8, 5, 10)],
    *([cart(table, 8, 3)] for table in (*SHAPES, t.JoinedTable(t.MILLION, 10, 10))),
    [Case(t.Table(200_000, 10, 10), {"algorithm": "cart"})],
    [SMALL],
    [FOREST, forest(t.MIXED_1M, 10, 2, task_memory="20MB")],
]
CONNECT_GROUPS = [[cart(t.MIXED_4M, 10, 3)], [SMALL]]


def start(connect=False, memory="12g", reserve=True):
    """With `reserve` the JVM takes all its heap at once, so that whoever runs first does not pay for it."""
    os.environ["PYSPARK_PYTHON"] = sys.executable
    builder = SparkSession.builder.remote("local[*]") if connect else SparkSession.builder.master("local[*]")
    settings = {
        "driver.memory": memory,
        "ui.enabled": "false",
        "ui.showConsoleProgress": "false",
        "log.level": "ERROR",
    }
    if reserve:
        settings["driver.extraJavaOptions"] = f"-Xms{memory} -XX:+AlwaysPreTouch -XX:+UseTransparentHugePages"
    for name, value in settings.items():
        builder = builder.config(f"spark.{name}", value)
    return builder.getOrCreate()


def consume(frame, *columns):
    frame.select(*columns).write.format("noop").mode("overwrite").save()


def read(spark, table):
    frame = spark.read.parquet(table.path)
    if not isinstance(table, t.JoinedTable):
        return frame
    regions = spark.range(-100, 100).selectExpr("id AS n3", "concat('region_', id % 7) AS region")
    return frame.join(regions.hint("merge"), "n3").where("n0 > -2")


def compare_fits(spark, group, suite):
    table = group[0].table
    train, test, warm_up = (read(spark, each) for each in (table, table.test, table.warm_up))
    measure(lambda: mllib.fit(group[0].shallow, warm_up))
    theirs, peer_seconds, peer_peaks = measure(lambda: mllib.fit(group[0], train), max_runs=7)
    peer_score = mllib.score(group[0], theirs, test)
    # ID3 branches more widely, so for it the training rows are compared too.
    with_training = "algorithm" not in group[0].options and not group[0].is_forest
    peer_training = mllib.score(group[0], theirs, train) if with_training else None
    scan_seconds = measure(lambda: consume(train, "*"), max_runs=1)[1]
    for case in group:
        measure(lambda case=case: case.shallow.fit(warm_up))
        ours, seconds, peaks = measure(lambda case=case: case.fit(train), max_runs=7)
        training = ours.training_score if with_training else None
        report(
            suite=suite,
            work=case,
            table=table,
            peer="MLlib",
            must=case.must,
            aim=case.aim,
            seconds=seconds,
            peer_seconds=peer_seconds,
            scan_seconds=scan_seconds,
            score=ours.evaluate(test).score,
            peer_score=peer_score,
            training=training,
            peer_training=peer_training,
            peaks=peaks,
            peer_peaks=peer_peaks,
        )
        if case in (FIRST, FOREST) or (suite == "connect" and case != SMALL):
            compare_uses(case, ours, theirs, train, warm_up, suite)


def compare_uses(case, ours, theirs, table, warm_up, suite):
    def predict_by(method):
        return lambda frame: consume(ours.predict(frame, method=method), "prediction")

    def peer_predict(frame):
        consume(theirs.transform(frame), "prediction")

    uses = [
        ("predict by UDF", predict_by("udf"), peer_predict, 2.5, 5),
        *([] if case.is_forest else [("predict by SQL", predict_by("sql"), peer_predict, None, None)]),
        ("evaluate", ours.evaluate, lambda frame: mllib.score(case, theirs, frame), None, None),
    ]
    timings = {}
    for name, use, peer_use, must, aim in uses:
        for call in {use, peer_use} - set(timings):
            measure(lambda call=call: call(warm_up), max_runs=3)
            timings[call] = measure(lambda call=call: call(table), max_runs=3)[1]
        report(
            suite=f"{suite}-use",
            work=f"{name}: {case}",
            table=case.table,
            peer="MLlib",
            must=must,
            aim=aim,
            seconds=timings[use],
            peer_seconds=timings[peer_use],
        )


def compare_others(spark):
    from pyspark.ml import Pipeline
    from pyspark.ml.feature import StringIndexer, VectorAssembler
    from pyspark.ml.stat import ChiSquareTest

    import id3sql
    import id3sql.ml

    def chi_square(frame):
        indexed = [f"{name}_index" for name in frame.columns]
        stages = [
            StringIndexer(inputCols=frame.columns, outputCols=indexed),
            VectorAssembler(inputCols=indexed[:-1], outputCol="features"),
        ]
        return ChiSquareTest.test(
            Pipeline(stages=stages).fit(frame).transform(frame), "features", indexed[-1]
        ).collect()

    wrapper = id3sql.ml.DecisionTreeClassifier(labelCol=t.LABEL, algorithm="cart", maxDepth=8)
    pairs = {
        "rank_features, against ChiSquareTest": (
            lambda frame: id3sql.rank_features(frame, t.LABEL, progress=False).collect(),
            chi_square,
        ),
        "id3sql.ml in a Pipeline: CART, depth 8": (
            Pipeline(stages=[wrapper]).fit,
            lambda frame: mllib.fit(cart(t.TEXT_1M, 8), frame),
        ),
    }
    table, warm_up = (spark.read.parquet(each.path) for each in (t.TEXT_1M, t.TEXT_1M.warm_up))
    for work, calls in pairs.items():
        if wanted("spark", work):
            for call in calls:
                measure(lambda call=call: call(warm_up), max_runs=3)
            seconds, peer_seconds = (measure(lambda call=call: call(table))[1] for call in calls)
            report(
                suite="spark-use",
                work=work,
                table=t.TEXT_1M,
                peer="MLlib",
                seconds=seconds,
                peer_seconds=peer_seconds,
            )


if __name__ == "__main__":
    suite = sys.argv[1]
    session = start(connect=suite == "connect")
    real = [t.RealTable(Path(folder, "adult.csv"), "income") for folder in sys.argv[2:]]
    on_real = [[case] for table in real for case in (cart(table, 8), Case(table, {"algorithm": "cart"}))]
    for cases in CONNECT_GROUPS if suite == "connect" else [*GROUPS, *on_real]:
        if chosen := [case for case in cases if wanted(suite, case, case.table)]:
            compare_fits(session, chosen, suite)
    if suite == "spark":
        compare_others(session)
    session.stop()
