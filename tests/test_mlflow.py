import datetime
import decimal
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from serving import SERVES_CSV, load_pyfunc, mlflow, serve, served
from spark_settings import settings
from sparking import column

import id3sql
import id3sql.mlflow

pytestmark = pytest.mark.filterwarnings("ignore:.*An input example was not provided")

DAY = datetime.date(2024, 1, 1)
SERVE = """
import json, sys
sys.modules["pyspark"] = None
import mlflow.pyfunc
from mlflow.pyfunc import scoring_server
model = mlflow.pyfunc.load_model(sys.argv[1])
schema = model.metadata.get_input_schema()
reply = scoring_server.invocations(sys.stdin.read(), "application/json", model, schema)
print(json.dumps({"package": sys.modules["id3sql"].__file__, **json.loads(reply.response)}))
"""


@pytest.fixture(scope="module")
def table():
    """Each kind of column, with gaps, and a label that depends on them all."""
    draw = np.random.default_rng(0)
    pairs = {
        "text": ("a", "b"),
        "flag": (False, True),
        "count": (2, 7),
        "amount": (0.5, 3.0),
        "price": (decimal.Decimal("1.10"), decimal.Decimal("2.20")),
        "day": (DAY, DAY + datetime.timedelta(1)),
        "moment": tuple(pd.to_datetime(["2024-01-01 10:00", "2024-01-01 11:00"])),
        "zoned": tuple(pd.to_datetime(["2024-01-01 10:00", "2024-01-01 11:00"]).tz_localize("Asia/Tokyo")),
    }
    picks = draw.choice(3, (300, len(pairs)), p=[0.45, 0.45, 0.1])
    frame = pd.DataFrame(
        {
            name: [(*pair, None)[pick] for pick in picks[:, place]]
            for place, (name, pair) in enumerate(pairs.items())
        }
    )
    return frame.astype({"count": "Int64"}).assign(label=np.where((picks == 1).sum(axis=1) > 3, "yes", "no"))


@pytest.fixture(scope="module")
def model(table):
    return id3sql.fit(table, "label", algorithm="cart", prune="none")


@pytest.fixture(scope="module")
def saved(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("mlflow") / "model"
    id3sql.mlflow.save_model(model, path, predict_options={"probabilities": True})
    return path


@pytest.fixture(scope="module")
def pyfunc(saved):
    return load_pyfunc(saved)


def test_the_signature_names_the_columns_in_and_out(pyfunc, table):
    signature = pyfunc.metadata.signature
    assert signature.inputs.input_names() == list(table.columns[:-1])
    assert pyfunc.metadata.metadata["column_types"]["count"] == "integer"
    outputs = [(each.name, each.type.name) for each in signature.outputs.inputs]
    assert outputs == [("prediction", "string"), ("probability_no", "double"), ("probability_yes", "double")]


@pytest.mark.parametrize("dtype", ["Int64", "float64", "object"])
def test_gaps_pass_the_signature_however_pandas_holds_the_integers(pyfunc, model, table, dtype):
    expected = model.predict(table, probabilities=True).iloc[:, -3:]
    pd.testing.assert_frame_equal(pyfunc.predict(table.astype({"count": dtype})), expected)


def test_a_batch_without_gaps_passes_as_integers_or_floats(pyfunc, model, table):
    whole = table.dropna().query("amount == 3")
    for dtypes in ({"count": "int64", "amount": "int64"}, {"count": "float64"}):
        scored = pyfunc.predict(whole.astype({**dtypes, "text": "category"}))
        assert scored.prediction.tolist() == model.predict(whole).prediction.tolist()


def test_a_missing_column_or_text_for_a_number_is_refused(pyfunc, table):
    with pytest.raises(mlflow.MlflowException, match=r"missing inputs \['count'\]"):
        pyfunc.predict(table.drop(columns="count"))
    with pytest.raises(id3sql.Id3SqlError, match="'count' was integer"):
        pyfunc.predict(table.assign(count="many"))


@pytest.mark.slow
def test_json_requests_are_served_without_spark_by_the_models_own_copy_of_id3sql(saved, model, table):
    records = [
        {name: None if pd.isna(cell) else cell for name, cell in row.items()}
        for row in table.astype({"price": float}).to_dict("records")
    ]
    done = subprocess.run(
        [sys.executable, "-c", SERVE, saved],
        input=json.dumps({"dataframe_records": records}, default=str),
        capture_output=True,
        text=True,
        cwd=saved.parent,
    )
    assert done.returncode == 0, done.stderr
    reply = json.loads(done.stdout)
    assert [row["prediction"] for row in reply["predictions"]] == model.predict(table).prediction.tolist()
    assert saved in Path(reply["package"]).parents
    assert "pyspark" not in (saved / "requirements.txt").read_text()


def test_one_row_with_every_cell_missing_is_scored(pyfunc, model, table):
    blank = pd.DataFrame([dict.fromkeys(table.columns)])
    assert pyfunc.predict(blank).prediction.tolist() == model.predict(blank).prediction.tolist()


def test_a_logged_forest_comes_back_as_a_pyfunc_and_as_itself(table, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "store").as_uri())
    forest = id3sql.fit_forest(table, "amount", task="regression", n_estimators=3, max_depth=2)
    with mlflow.start_run():
        logged = id3sql.mlflow.log_model(forest, "amount")
    expected = forest.predict(table).prediction
    assert load_pyfunc(logged.model_uri).predict(table).prediction.equals(expected)
    assert id3sql.mlflow.load_model(logged.model_uri).predict(table).prediction.equals(expected)


def test_a_tree_of_one_leaf_is_served(table, tmp_path):
    leaf = id3sql.fit(table, "label", max_depth=0)
    id3sql.mlflow.save_model(leaf, tmp_path / "leaf")
    assert load_pyfunc(tmp_path / "leaf").predict(table).tolist() == [leaf.root.prediction] * 300


def test_faults_are_found_before_anything_is_written(model, tmp_path):
    with pytest.raises(id3sql.Id3SqlError, match="Did you mean 'probabilities'"):
        id3sql.mlflow.save_model(model, tmp_path / "model", predict_options={"probability": True})
    with pytest.raises(id3sql.Id3SqlError, match=r"holds one as \.model_"):
        id3sql.mlflow.save_model(object(), tmp_path / "model")
    assert not (tmp_path / "model").exists()


@pytest.fixture(scope="module")
def family(tmp_path_factory):
    """Served: "yes" for one or three children, since July 2024."""
    cells = [(kids, day) for kids in ("0", "1", "3+") for day in (DAY, datetime.date(2024, 7, 1))]
    frame = pd.DataFrame(cells * 5, columns=["kids", "since"])
    frame["y"] = np.where((frame.kids != "0") & (frame.since > DAY), "yes", "no")
    return served(id3sql.fit(frame, "y"), tmp_path_factory.mktemp("family"))


SINCE = ["9999-12-31", "2024-07-01T00:00:00.000", "2024-07-01 00:00Z"]


@pytest.mark.parametrize(
    "body",
    [
        {"inputs": {"kids": ["1", "0", "3+"], "since": SINCE}},
        {"inputs": {"kids": ["1", "0", "3+"], "since": SINCE[0]}},
        {"inputs": {"kids": [1, 0, "3+"], "since": SINCE}},
        {"inputs": [{"kids": kids, "since": SINCE[0]} for kids in (1, 0, 1)]},
        {"instances": [{"kids": kids, "since": SINCE[1]} for kids in (1, 0, "3+")]},
        {"dataframe_split": {"columns": ["kids", "since"], "data": list(zip([1, 0, 1], SINCE, strict=True))}},
        "kids,since\n1,{}\n0,{}\n1,{}\n".format(*SINCE),
    ],
)
def test_every_form_of_request_is_served(family, body):
    content_type = "text/csv" if isinstance(body, str) else "application/json"
    if content_type == "text/csv" and not SERVES_CSV:
        pytest.skip("needs a newer MLflow")
    assert serve(family, body, content_type) == ["yes", "no", "yes"]


@pytest.mark.parametrize(
    "inputs, message",
    [
        ({"kids": 1, "since": 1719792000000}, "'since' was date.*milliseconds"),
        ({"kids": 1, "since": 20240701}, "'since' was date.*digits of a date"),
        ({"kids": 1, "since": "01/07/2024"}, "'01/07/2024', which is no ISO date"),
        ({"kids": ["1"], "since": SINCE}, "differ in length"),
    ],
)
def test_a_request_without_one_meaning_is_refused(family, inputs, message):
    with pytest.raises(id3sql.Id3SqlError, match=message):
        serve(family, {"inputs": inputs})


def test_a_request_of_unseen_values_is_reported(family, caplog):
    serve(family, {"inputs": {"kids": "many", "since": SINCE[0]}})
    assert "1 of 1 rows met a value" in caplog.text


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "store").as_uri())
    with mlflow.start_run() as active:
        yield active


def test_mlflow_evaluates_a_classifier(table, run, tmp_path):
    pytest.importorskip("matplotlib")  # MLflow draws the confusion matrix.
    columns = table[["text", "amount", "label"]]
    model = id3sql.fit(columns, "label", prune="none")
    pyfunc = served(model, tmp_path)
    found = mlflow.models.evaluate(pyfunc, columns, targets="label", model_type="classifier")
    assert found.metrics["accuracy_score"] == pytest.approx(model.evaluate(columns).accuracy)


def test_the_run_gets_each_models_options_and_held_out_scores(table, run):
    models = [id3sql.fit(table, "label", max_depth=depth, cv=3) for depth in (1, 2)]
    for model in models:
        id3sql.mlflow.log_model(model, "churn")
    logged = mlflow.get_run(run.info.run_id).data
    assert (logged.params["churn.max_depth"], logged.params["churn_2.max_depth"]) == ("1", "2")
    assert logged.metrics["churn_2.held_out_accuracy"] == models[1].held_out.accuracy


@pytest.mark.slow
def test_a_spark_udf_reads_times_in_the_sessions_zone(spark, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    hours = pd.DataFrame({"t": pd.date_range("2024-06-01", periods=48, freq="h", tz="UTC")})
    id3sql.mlflow.save_model(id3sql.fit(hours.assign(y=hours.index < 24), "y"), tmp_path / "model")
    with settings(spark, {"spark.sql.session.timeZone": "America/Los_Angeles"}):
        frame = spark.range(48).selectExpr("timestamp_seconds(1717200000 + id * 3600) AS t", "id AS row")
        udf = mlflow.pyfunc.spark_udf(spark, str(tmp_path / "model"))
        assert column(frame.withColumn("y", udf("t")), "y") == [True] * 24 + [False] * 24


def test_a_boosted_model_is_served(tmp_path):
    table = pd.DataFrame({"x": range(60), "y": ["low"] * 40 + ["high"] * 20})
    model = id3sql.fit_boosting(table, "y", features=["x"], n_estimators=20)
    id3sql.mlflow.save_model(model, tmp_path / "model")
    assert list(mlflow.pyfunc.load_model(str(tmp_path / "model")).predict(table)) == list(table.y)
    assert id3sql.mlflow.load_model(tmp_path / "model").figures == model.figures
