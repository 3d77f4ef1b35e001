import datetime
import decimal
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import id3sql

# MLflow reads these as it is imported. The plain folder store needs no database.
os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", DO_NOT_TRACK="true", MLFLOW_ALLOW_FILE_STORE="true")

import mlflow  # noqa: E402

import id3sql.mlflow  # noqa: E402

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


def load_pyfunc(uri):
    with pytest.MonkeyPatch.context() as patch:  # MLflow puts the model's copy of id3sql on the path.
        patch.setattr(sys, "path", list(sys.path))
        return mlflow.pyfunc.load_model(str(uri))


def test_the_signature_names_the_columns_in_and_out(pyfunc, table):
    signature = pyfunc.metadata.signature
    assert signature.inputs.input_names() == list(table.columns[:-1])
    assert pyfunc.metadata.metadata["column_types"]["count"] == "integer"
    outputs = [(column.name, column.type.name) for column in signature.outputs.inputs]
    assert outputs == [("prediction", "string"), ("probability_no", "double"), ("probability_yes", "double")]


@pytest.mark.parametrize("dtype", ["Int64", "float64", "object"])
def test_gaps_pass_the_signature_however_pandas_holds_the_integers(pyfunc, model, table, dtype):
    expected = model.predict(table, probabilities=True).iloc[:, -3:]
    pd.testing.assert_frame_equal(pyfunc.predict(table.astype({"count": dtype})), expected)


def test_a_batch_without_gaps_passes_as_integers_or_floats(pyfunc, model, table):
    whole = table.dropna().query("amount == 3")
    for dtypes in ({"count": "int64", "amount": "int64"}, {"count": "float64"}):
        served = pyfunc.predict(whole.astype({**dtypes, "text": "category"}))
        assert served.prediction.tolist() == model.predict(whole).prediction.tolist()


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
    assert load_pyfunc(tmp_path / "leaf").predict(table).prediction.tolist() == [leaf.root.prediction] * 300


def test_faults_are_found_before_anything_is_written(model, tmp_path):
    with pytest.raises(id3sql.Id3SqlError, match="Did you mean 'probabilities'"):
        id3sql.mlflow.save_model(model, tmp_path / "model", predict_options={"probability": True})
    with pytest.raises(id3sql.Id3SqlError, match=r"holds one as \.model_"):
        id3sql.mlflow.save_model(object(), tmp_path / "model")
    assert not (tmp_path / "model").exists()
