"""The command line, as a user runs it."""

import csv
import io
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import pyarrow.parquet as pq
import pytest

import id3sql
from id3sql.cli import run

SAMPLES = Path(__file__).parent.parent / "sample_data"
PROGRAM = [sys.executable, "-m", "id3sql"]


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs a command in a folder that holds loan.csv and weather.csv."""
    shutil.copy(SAMPLES / "loan.csv", tmp_path)
    shutil.copy(SAMPLES / "weather-numeric.csv", tmp_path / "weather.csv")
    monkeypatch.chdir(tmp_path)

    def cli(line, status=0):
        outcome = Outcome(run(line.split()), *capsys.readouterr())
        assert outcome.status == status, outcome.err
        return outcome

    return cli


@pytest.fixture
def weather(cli):
    cli("fit weather.csv --label play -o m.json")
    return id3sql.load("m.json")


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_fit_prints_the_tree_and_saves_it(cli):
    fitted = cli("fit loan.csv --label label -o m.json")
    assert fitted.out.index("isHouse") < fitted.out.index("isWork")
    assert "m.json" in fitted.err
    assert id3sql.load("m.json").root.feature == "isHouse"


def test_flags_reach_the_fit(cli):
    cli("fit loan.csv --label label --algorithm cart --max-depth 1 --exclude isHouse,isWork -o m.json")
    expected = id3sql.fit("loan.csv", "label", algorithm="cart", max_depth=1, exclude=["isHouse", "isWork"])
    assert id3sql.load("m.json").to_text() == expected.to_text()


def test_fit_reads_a_headerless_table_from_standard_input(cli, monkeypatch):
    header, rows = Path("loan.csv").read_bytes().split(b"\n", 1)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(rows)))
    piped = cli(f"fit - --label label --names {header.decode()}")
    assert piped.out == cli("fit loan.csv --label label").out


def test_fit_as_json(cli):
    result = json.loads(cli("fit loan.csv --label label --json --show-sql").out)
    assert result["label"] == "label"
    assert "GROUP BY" in result["sql"]


def test_show_work(cli):
    assert "0.971" in cli("fit loan.csv --label label --show-work").out


def test_hints_name_flags_and_not_python(cli):
    shutil.copy(SAMPLES / "churn.csv", ".")
    printed = cli("fit churn.csv --label churned --prune none --strategy kernel --show-sql --show-work").out
    assert "id3sql show m.json" in printed and "--strategy sql" in printed and "more splits." in printed
    assert not any(hint in printed for hint in ("to_text(", "strategy=", "show_work("))


def test_forest(cli):
    cli("forest weather.csv --label play --n-estimators 3 --max-features all --random-state 0 -o f.json")
    assert len(id3sql.load("f.json").trees) == 3
    cli("forest weather.csv --label play --n-estimators 2,4 --max-features 1,0.5 --random-state 0 -o f.json")
    assert len(id3sql.load("f.json").trees) in (2, 4)
    assert "is a forest" in cli("show f.json --format rules", status=1).err


def test_rank(cli):
    ranking = json.loads(cli("rank loan.csv --label label --json").out)
    assert (ranking[0]["feature"], round(ranking[0]["gain"], 3)) == ("isHouse", 0.420)
    assert cli("rank loan.csv --label label").out.splitlines()[1].split()[:2] == ["isHouse", "0.9710"]


NEW_ROWS = (
    "Forecast\n\nref;OUTLOOK;temperature;humidity;windy\n"
    "007;overcast;70,50;NA;TRUE\n008; sunny;80;95;FALSE\n009;foggy;60;60;TRUE\n"
)


def test_predict_gives_cells_back_as_they_were(cli, weather):
    Path("new.csv").write_text(NEW_ROWS)
    predicted = cli("predict m.json new.csv")
    assert predicted.out == (
        "ref,OUTLOOK,temperature,humidity,windy,prediction\n"
        '007,overcast,"70,50",NA,TRUE,yes\n008, sunny,80,95,FALSE,no\n009,foggy,60,60,TRUE,yes\n'
    )
    assert "33.3%" in predicted.err and "'outlook'" in predicted.err
    assert "--on-unseen error" in cli("predict m.json new.csv --on-unseen error", status=1).err


def test_predict_writes_each_format(cli, weather):
    expected = rows_of(cli("predict m.json weather.csv --output guess").out)
    assert [row["guess"] for row in expected] == [row["play"] for row in expected]
    cli("predict m.json weather.csv --output guess -o out.parquet")
    assert pq.read_table("out.parquet").to_pylist() == expected
    as_json = cli("predict m.json weather.csv --output guess --json").out
    assert list(map(json.loads, as_json.splitlines())) == expected


def test_predict_options(cli, weather):
    row = rows_of(cli("predict m.json weather.csv --probabilities --explain").out)[0]
    assert float(row["probability_no"]) + float(row["probability_yes"]) == pytest.approx(1)
    assert "outlook" in row["rule"]


def test_a_threshold_names_a_numeric_class_by_its_text(cli):
    Path("rare.csv").write_text("x,y\n" + "a,0\n" * 3 + "a,1\n" + "b,0\n" * 4)
    cli("fit rare.csv --label y --class-weight 0=1,1=2 -o m.json")
    predicted = rows_of(cli("predict m.json rare.csv --positive 1 --threshold 0.2").out)
    assert [row["prediction"] for row in predicted] == ["1"] * 4 + ["0"] * 4


def test_evaluate(cli, weather):
    assert json.loads(cli("evaluate m.json weather.csv --json").out)["accuracy"] == 1
    assert "accuracy" in cli("evaluate m.json weather.csv").out.lower()


@pytest.mark.parametrize(
    ("format", "mark"),
    [("text", "outlook"), ("rules", "outlook"), ("svg", "<svg"), ("html", "<html"), ("dot", "digraph")],
)
def test_show(cli, weather, format, mark):
    assert mark in cli(f"show m.json --format {format}").out
    if format in ("svg", "html", "dot"):
        assert cli(f"show m.json -o tree.{format}").out == ""
        assert mark in Path(f"tree.{format}").read_text(encoding="utf-8")


def test_sql(cli, weather):
    printed = cli("sql m.json --table days --dialect sqlite --probabilities").out
    assert printed.strip() == weather.to_sql(table="days", dialect="sqlite", probabilities=True).strip()


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("fit loan.csv", 2, "--label"),
        ("fit loan.csv --label lable", 1, "Did you mean 'label'"),
        ("fit lone.csv --label label", 1, "Did you mean 'loan.csv'"),
        ("fit loan.csv --label label --max-depth -1", 1, "depth"),
        ("fit loan.csv --label label --cv 3 --holdout 0.2", 2, "only one"),
        ("fit loan.csv --label label --class-weight heavy", 2, "yes=5"),
        ("fit loan.csv --label label --encoding klingon", 1, "no text encoding"),
        ("fit loan.csv --label label -o ./loan.csv", 1, "also an input"),
        ("fit loan.csv --label label -o nowhere/m.json", 1, "no folder"),
        ("fit loan.csv --label label --remote localhost", 1, "sc://"),
        ("predict m.json weather.csv -o weather.csv", 1, "also an input"),
        ("predict m.json weather.csv -o m.json", 1, "also an input"),
        ("predict m.json weather.csv -o out.xlsx", 1, ".parquet"),
        ("predict m.json weather.csv --output play", 1, "--output ..."),
        ("predict m.json loan.csv", 1, "outlook"),
        ("predict weather.csv m.json", 1, "weather.csv"),
        ("fit loan.csv --label label --criterion gini", 1, "--algorithm cart"),
        ("show absent.json", 1, "absent.json"),
    ],
)
def test_a_fault_is_one_message(cli, weather, line, status, message):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    failed = cli(line, status)
    assert message in failed.err.splitlines()[-1]
    assert failed.out == ""
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_spark_says_what_to_install(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyspark.sql", None)
    assert "id3sql[spark]" in cli("fit loan.csv --label label --engine spark", status=1).err


def test_spark_without_java_says_so(cli, monkeypatch, tmp_path):
    pytest.importorskip("pyspark")
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    assert "Java 17" in cli("fit loan.csv --label label --master local[1]", status=1).err


def test_a_closed_pipe_ends_quietly(weather):
    header, rows = Path("weather.csv").read_text().split("\n", 1)
    Path("long.csv").write_text(header + "\n" + rows * 5000)
    with subprocess.Popen([*PROGRAM, "predict", "m.json", "long.csv"], stdout=-1, stderr=-1) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_ctrl_c_ends_quietly_and_leaves_no_files(tmp_path):
    environment = {**os.environ, "TMPDIR": str(tmp_path)}
    with subprocess.Popen(
        [*PROGRAM, "fit", "-", "--label", "y"],
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=environment,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while not any(tmp_path.glob("id3sql-*")) and process.poll() is None:
            time.sleep(0.05)
        time.sleep(0.1)
        process.send_signal(signal.SIGINT)
        assert (process.stderr.read(), process.wait()) == (b"Interrupted.\n", 130)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_spark_gives_the_same_results(cli, weather, spark):
    Path("new.csv").write_text(NEW_ROWS)
    for line in ("rank loan.csv --label label", "evaluate m.json weather.csv", "predict m.json new.csv"):
        on_spark = cli(f"{line} --engine spark")
        assert on_spark.out == cli(line).out
    assert "33.3%" in on_spark.err


@pytest.mark.slow
def test_spark_reads_table_names_and_remote_paths(cli, weather, spark, tmp_path):
    expected = cli("rank loan.csv --label label").out
    spark.read.csv(str(tmp_path / "loan.csv"), header=True).createOrReplaceTempView("cli_loans")
    try:
        assert cli("rank cli_loans --label label --engine spark").out == expected
        cli("fit loan.csv --label label -o loan.json")
        assert cli("predict loan.json cli_loans --engine spark").out == cli("predict loan.json loan.csv").out
    finally:
        spark.catalog.dropTempView("cli_loans")
    assert cli(f"rank file://{tmp_path}/loan.csv --label label --engine spark").out == expected
    assert "no table" in cli("rank cli_absent --label label --engine spark", status=1).err
    cli(f"predict m.json weather.csv --engine spark -o file://{tmp_path}/scored")
    scored = pq.read_table(tmp_path / "scored")
    assert scored["prediction"].to_pylist() == scored["play"].to_pylist()


@pytest.mark.slow
@pytest.mark.spark
def test_a_local_spark_starts_quietly_and_prints_the_same_tree(cli):
    pytest.importorskip("pyspark")
    line = "fit loan.csv --label label"
    on_spark = subprocess.run([*PROGRAM, *line.split(), "--engine", "spark"], capture_output=True, text=True)
    assert on_spark.stdout == cli(line).out
    assert "WARN" not in on_spark.stderr
    assert sorted(os.listdir()) == ["loan.csv", "weather.csv"]


@pytest.mark.parametrize(
    "engine", ["duckdb", pytest.param("spark", marks=[pytest.mark.spark, pytest.mark.slow])]
)
def test_a_model_remembers_how_its_file_was_read(cli, engine, request):
    if engine == "spark":
        request.getfixturevalue("spark")
    Path("d.csv").write_text("x,y\n" + "1,a\n2,a\n8,b\n-999,b\n" * 5)
    cli(f"fit d.csv --label y --missing -999 -o m.json --engine {engine}")
    rows = rows_of(cli(f"predict m.json d.csv --engine {engine}").out)
    assert [(row["x"], row["prediction"]) for row in rows[2:4]] == [("8", "b"), ("-999", "b")]
    assert json.loads(cli(f"evaluate m.json d.csv --json --engine {engine}").out)["accuracy"] == 1
    assert rows_of(cli("predict m.json d.csv --missing=").out)[3]["prediction"] == "a"


@pytest.mark.parametrize(
    "line", ["predict m.json weather.csv --output scored.csv", "sql m.json --output scored.sql"]
)
def test_a_file_given_as_the_columns_name_points_to_the_right_flag(cli, weather, line):
    assert "-o scored." in cli(line, status=2).err


def test_predict_passes_a_pandas_index_through(cli, weather):
    weather.predict("weather.csv").drop(columns="prediction").iloc[[5, 2, 3]].to_parquet("w.parquet")
    cli("predict m.json w.parquet -o out.parquet")
    assert pq.read_table("out.parquet")["__index_level_0__"].to_pylist() == [5, 2, 3]


def test_a_search_of_features_keeps_the_default_size(cli):
    cli("forest loan.csv --label label --max-features 1,3 -o m.json")
    assert {result.values for result in id3sql.load("m.json").search.results} == {(100, 1), (100, 3)}


def test_a_search_of_sizes_keeps_the_default_share_of_features(cli):
    cli(f"forest {SAMPLES / 'churn.csv'} --label churned -n 2,3 -o m.json")
    assert len(id3sql.load("m.json").search_results) == 2


def test_the_remedies_of_rank_can_be_followed(cli):
    Path("d.csv").write_text("x,price\n" + "".join(f"{row % 3},{row}.5\n" for row in range(30)))
    assert "fit with --task regression" in cli("rank d.csv --label price", status=1).err
    cli("rank loan.csv --label label --memory-limit 1GB")


def test_a_tilde_is_the_home_folder(cli, tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    cli("fit ~/loan.csv --label label --out=~/m.json")
    id3sql.load("~/m.json").save("~/copy.json")
    assert Path("copy.json").read_bytes() == Path("m.json").read_bytes()
    assert "also an input" in cli("predict m.json loan.csv --out=~/loan.csv", status=1).err


def test_boost(cli):
    flags = "--rounds 7 --no-early-stopping --l2 2 --max-features 0.75 --positive no --monotone humidity=1"
    assert (
        "probability of no never falls with humidity"
        in cli(f"boost weather.csv -l play {flags} -o m.json").out
    )
    model = id3sql.load("m.json")
    assert (model.n_rounds, model.options.l2_regularization, model.options.max_features) == (7, 2, 0.75)
    predicted = [
        row["prediction"] for row in csv.DictReader(io.StringIO(cli("predict m.json weather.csv").out))
    ]
    assert predicted == list(model.predict("weather.csv").prediction)
    assert json.loads(cli("show m.json --json").out)["kind"] == "boosting"
    assert "is a boosted model" in cli("show m.json --format svg", status=1).err
    assert "like income=-1" in cli("boost weather.csv -l play --monotone humidity", status=2).err
