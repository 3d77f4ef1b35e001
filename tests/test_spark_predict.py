"""The UDF gives what local prediction gives."""

import datetime
import decimal

import pyarrow as pa
import pytest
from generators import random_table
from sparking import column, numbered, to_spark

import id3sql

ODD = ["a.b", "a b", "it's", 'say "hi"', "`tick`", "back\\slash", "{0}", "${x}", "select", "纹理"]


def assert_agrees(model, frame, table, **options):
    scored, expected = model.predict(frame, **options), model.predict(table, **options)
    assert scored.columns == expected.column_names
    rows = sorted(scored.collect(), key=lambda row: row["row"])
    for name in expected.column_names[table.num_columns :]:
        assert [row[name] for row in rows] == expected[name].to_pylist(), name


@pytest.mark.parametrize(
    ("fit", "n_classes", "options", "outputs"),
    [
        (id3sql.fit, 3, {}, {"probabilities": True, "explain": True}),
        (id3sql.fit, 2, {"algorithm": "cart", "max_depth": 9}, {"positive": "k0", "threshold": 0.2}),
        (id3sql.fit, 0, {"task": "regression", "max_depth": 6}, {"output": "a.b"}),
        (id3sql.fit, 2, {"max_depth": 0}, {}),
        (id3sql.fit_forest, 3, {"n_estimators": 9}, {"probabilities": True}),
    ],
)
def test_udf_equals_local_prediction(spark, tmp_path, fit, n_classes, options, outputs):
    model = fit(random_table(5, 400, n_classes, gaps=0.05), "y", strategy="kernel", **options)
    table = random_table(6, 300, n_classes, gaps=0.3)
    strange = [f"new {row}" if row % 7 == 0 else value for row, value in enumerate(table["text"].to_pylist())]
    table = numbered(table.set_column(0, "text", pa.array(strange)))
    assert_agrees(model, to_spark(spark, table, tmp_path), table, **outputs)


@pytest.mark.parametrize(
    ("classes", "spark_type"),
    [
        (pa.array([False, True]), "boolean"),
        (pa.array([-1, 7], pa.int16()), "smallint"),
        (pa.array([0.1, 2.5], pa.float32()), "float"),
        (pa.array([decimal.Decimal("1.10"), decimal.Decimal("2.25")], pa.decimal128(5, 2)), "decimal(5,2)"),
        (pa.array([datetime.date(1969, 1, 1), datetime.date(2024, 2, 29)]), "date"),
    ],
)
def test_predictions_keep_the_labels_type(spark, tmp_path, classes, spark_type):
    table = numbered(pa.table({"x": ["p", "q"], "y": classes}))
    scored = id3sql.fit(table, "y").predict(to_spark(spark, table, tmp_path))
    assert scored.dtypes[-1] == ("prediction", spark_type)
    assert column(scored, "prediction") == classes.to_pylist()


@pytest.mark.parametrize("method", ["udf", "sql"])
def test_classes_are_predicted_without_indexing_by_a_column(spark, monkeypatch, method):
    """Spark Connect 3.5's client cannot, and PySpark 3.5 comes with no Connect server to test it on."""
    rows = spark.range(2).selectExpr("id AS row", "IF(id = 0, 'no', 'yes') AS y")
    model = id3sql.fit(pa.table({"row": [0, 1], "y": ["no", "yes"]}), "y", features=["row"])
    monkeypatch.delattr(type(rows["y"]), "__getitem__")
    assert column(model.predict(rows, method=method), "prediction") == ["no", "yes"]


def test_a_label_may_be_a_timestamp(spark, tmp_path):
    moments = [datetime.datetime(2020, 11, 1, hour, tzinfo=datetime.UTC) for hour in (5, 6)]
    frame = to_spark(spark, numbered(pa.table({"x": ["p", "q"], "y": moments})), tmp_path)
    model = id3sql.fit(frame, "y", features=["x"])
    assert list(model.classes) == moments
    for method in ("udf", "sql"):
        assert model.predict(frame, method=method).where("prediction = y").count() == 2


def test_large_integers_with_gaps_stay_exact(spark, tmp_path):
    table = numbered(pa.table({"x": [2**62, 2**62 + 1, None, -(2**63)], "y": ["a", "b", "c", "d"]}))
    scored = id3sql.fit(table, "y").predict(to_spark(spark, table, tmp_path, n_files=1))
    assert column(scored, "prediction") == ["a", "b", "c", "d"]


def test_the_least_integer_is_a_category_of_its_own(spark, tmp_path):
    table = numbered(pa.table({"x": [-(2**63), 1 - 2**63, None, 0], "y": ["a", "b", "c", "d"]}))
    frame = to_spark(spark, table, tmp_path, n_files=1)
    model = id3sql.fit(frame, "y", features=["x"], categorical=["x"], strategy="kernel")
    assert model.predict(table)["prediction"].to_pylist() == ["a", "b", "c", "d"]
    assert column(model.predict(frame), "prediction") == ["a", "b", "c", "d"]


def test_odd_names_and_values_stay_text(spark, tmp_path):
    cells = {
        name: [name if row == place else "plain" for row in range(len(ODD))] for place, name in enumerate(ODD)
    }
    table = numbered(pa.table({**cells, "${label}": ODD}))
    frame = to_spark(spark, table, tmp_path)
    model = id3sql.fit(frame, "${label}", strategy="kernel")
    assert column(model.predict(frame), "prediction") == ODD
    assert_agrees(model, frame, table, probabilities=True)
    assert {row.feature for row in id3sql.melt_counts(frame, "${label}").collect()} == {*ODD, "row"}


def test_faults_at_prediction_are_named(spark):
    rows = spark.range(6).selectExpr("string(id % 2) AS x", "id % 2 AS y")
    model = id3sql.fit(rows, "y")
    faults = {
        "no column 'x'": rows.drop("x"),
        "'x' was text .* here it is date": rows.selectExpr("current_date() AS x"),
        "already has a column 'prediction'": rows.selectExpr("x", "y AS Prediction"),
    }
    for message, frame in faults.items():
        with pytest.raises(id3sql.Id3SqlError, match=message):
            model.predict(frame)
    with pytest.raises(Exception, match="'x' has a value"):
        model.predict(rows.selectExpr("'new' AS x"), on_unseen="error").collect()


def test_a_model_too_large_for_a_message_travels_as_a_file(spark, tmp_path, monkeypatch):
    monkeypatch.setattr("id3sql.backends.binned.spark.code_distribution._MAX_INLINE_BYTES", 100)
    table = numbered(random_table(7, 200))
    forest = id3sql.fit_forest(table, "y", n_estimators=5, strategy="kernel")
    assert_agrees(forest, to_spark(spark, table, tmp_path), table)
