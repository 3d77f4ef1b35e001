"""A model gives the same answers when its rows come back in another format, or through another reader."""

import datetime
import json
from pathlib import Path

import pandas as pd
import pytest
from sparking import column, to_spark

import id3sql
from id3sql import File, Id3SqlError

WEATHER = Path(__file__).parents[1] / "sample_data" / "weather-nominal.csv"
DAYS = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=8), "y": list("aaaabbbb"), "row": range(8)})
AS_DATES = DAYS.assign(day=DAYS.day.dt.date)
AT_NOON = DAYS.assign(day=DAYS.day + datetime.timedelta(hours=12))
FLAGS = pd.DataFrame({"x": [True, False, None] * 2, "y": [True, False, False] * 2, "row": range(6)})
SPELT = FLAGS.assign(x=["TRUE", "FALSE", None] * 2, y=["True", "False", "False"] * 2)


def fit(frame):
    return id3sql.fit(frame, "y", exclude="row")


@pytest.mark.parametrize("form", ["pandas", "parquet", "jsonl"])
def test_booleans_take_the_spelling_of_a_text_feature(form, tmp_path):
    model, frame = id3sql.fit(WEATHER, "play"), pd.read_csv(WEATHER)
    frame.to_parquet(tmp_path / "w.parquet")
    frame.to_json(tmp_path / "w.jsonl", orient="records", lines=True)
    data = frame if form == "pandas" else tmp_path / f"w.{form}"
    scored = model.predict(data, on_unseen="error")
    assert list(scored.prediction) == list(frame.play)
    assert scored.windy.equals(frame.windy)
    assert model.evaluate(data).accuracy == 1
    last = model.node(len(model.nodes) - 1)
    assert len(last.filter(data)) == last.n_rows


@pytest.mark.parametrize("fitted, given", [(SPELT, FLAGS), (FLAGS, SPELT)])
def test_booleans_and_their_words_stand_for_each_other(fitted, given, tmp_path):
    given.to_csv(tmp_path / "d.csv", index=False)
    model = fit(fitted)
    for data in [given, *([tmp_path / "d.csv"] if given is SPELT else [])]:
        assert list(model.predict(data, on_unseen="error").prediction) == list(fitted.y)
        assert model.evaluate(data).accuracy == 1


@pytest.mark.parametrize("words", [["on", "off", "off"], ["TRUE", "FALSE", "False"]])
def test_booleans_are_refused_where_the_model_has_no_one_spelling(words, tmp_path):
    FLAGS.to_parquet(tmp_path / "d.parquet")
    for data in (FLAGS, tmp_path / "d.parquet"):
        with pytest.raises(Id3SqlError, match="'x' was text.*boolean.*Replace"):
            fit(FLAGS.assign(x=words * 2)).predict(data)


@pytest.mark.parametrize("fitted, given", [(AS_DATES, DAYS), (DAYS, AS_DATES)])
def test_dates_and_midnights_stand_for_each_other(fitted, given, tmp_path):
    given.to_parquet(tmp_path / "d.parquet")
    for data in (given, tmp_path / "d.parquet"):
        assert list(fit(fitted).predict(data).prediction) == list(DAYS.y)


@pytest.mark.parametrize(
    "fitted, given, message",
    [
        (AS_DATES, AT_NOON, "'day' was date.*time of day"),
        (DAYS.assign(day=DAYS.day.dt.tz_localize("UTC")), AS_DATES, "'day' was timestamptz.*date"),
        (FLAGS, SPELT.assign(x="maybe"), "'x' was boolean.*neither true nor false"),
    ],
)
def test_a_change_of_type_that_would_lose_something_is_refused(fitted, given, message):
    with pytest.raises(Id3SqlError, match=message):
        fit(fitted).predict(given)


@pytest.mark.slow
def test_spark_converts_alike(spark, tmp_path):
    for fitted, given in [(SPELT, FLAGS), (FLAGS, SPELT), (AS_DATES, DAYS), (DAYS, AS_DATES)]:
        model, frame = fit(fitted), to_spark(spark, given, tmp_path)
        for method in ("udf", "sql"):
            assert column(model.predict(frame, method=method), "prediction") == list(fitted.y)
        assert model.evaluate(frame).accuracy == 1
        assert model.node(1).filter(frame).count() == model.node(1).n_rows
    for fitted, given, message in [
        (AS_DATES, AT_NOON, "time of day"),
        (FLAGS, SPELT.assign(x="maybe"), "neither"),
    ]:
        with pytest.raises(Exception, match=message):
            fit(fitted).predict(to_spark(spark, given, tmp_path), method="sql").collect()


@pytest.mark.parametrize(
    "cells, options",
    [
        (["1", "2", "8", "-999"], {"missing": ["-999"]}),
        (["1,125", "2,125", "8,125", "9,125"], {"decimal": ","}),
        (["950", "990,5", "1.125", "9.125"], {"decimal": ","}),
        (["09/01/2024", "08/02/2024", "02/08/2024", "01/09/2024"], {"date_format": "%d/%m/%Y"}),
    ],
)
def test_later_files_are_read_like_the_training_file(cells, options, tmp_path):
    path = tmp_path / "d.csv"
    path.write_text("x;y\n" + "".join(f"{x};{y}\n" for x, y in zip(cells, "aabb", strict=True)) * 5)
    id3sql.fit(File(path, **options), "y", algorithm="cart", validation=path).save(tmp_path / "m.json")
    model = id3sql.load(tmp_path / "m.json")
    assert list(model.predict(path).prediction) == list("aabb") * 5
    assert model.evaluate(path).accuracy == 1
    assert list(model.node(2).filter(path).y) == ["b"] * 10
    assert str(model.show_work(path)) == str(model.show_work(File(path, **options)))
    tree = id3sql.fit_forest(File(path, **options), "y", n_estimators=2).trees[0]
    assert tree.evaluate(path).accuracy == 1


def test_a_later_file_may_be_written_otherwise(tmp_path):
    (tmp_path / "d.csv").write_text("x;y\n" + "1,5;a\n2,5;a\n8,5;b\n-999;b\n" * 5)
    (tmp_path / "new.csv").write_text("x\n1.125\n8.5\n-999\n")
    model = id3sql.fit(File(tmp_path / "d.csv", decimal=",", missing="-999"), "y")
    assert list(model.predict(tmp_path / "new.csv").prediction) == list("abb")
    assert list(model.predict(File(tmp_path / "new.csv", missing=[])).prediction) == list("aba")


def test_remembered_options_neither_guess_nor_touch_other_columns(tmp_path):
    path = tmp_path / "new.csv"
    (tmp_path / "d.csv").write_text("x;y\n" + "1,5;a\n2,5;a\n8,5;b\n0;b\n" * 5)
    model = id3sql.fit(File(tmp_path / "d.csv", decimal=",", missing="0"), "y")
    path.write_text("id,k,x\n0,2.125,1\n1,3.375,0\n")
    assert model.predict(path)[["id", "k", "prediction"]].to_numpy().tolist() == [
        [0, 2.125, "a"],
        [1, 3.375, "b"],
    ]
    path.write_text("x\n1.250\n7.500\n")
    with pytest.raises(Id3SqlError, match="could mark decimals or thousands"):
        model.predict(path)
    assert list(model.predict(File(path, decimal=".")).prediction) == ["a", "b"]


def test_a_model_without_file_options_saves_no_key_for_them(tmp_path):
    id3sql.fit(WEATHER, "play").save(tmp_path / "m.json")
    assert "file_defaults" not in json.loads((tmp_path / "m.json").read_bytes())["model"]


def test_a_parquet_files_pandas_index_is_kept_but_is_no_feature(tmp_path):
    frame = pd.read_csv(WEATHER).set_axis(list("nmlkjihgfedcba"))
    frame.to_parquet(tmp_path / "w.parquet")
    model = id3sql.fit(tmp_path / "w.parquet", "play")
    assert (len(model.features), model.summary.left_out) == (4, {})
    pd.testing.assert_frame_equal(model.predict(tmp_path / "w.parquet"), model.predict(frame))


def test_a_saved_model_remembers_the_time_zone(tmp_path):
    fit(DAYS.assign(day=DAYS.day.dt.tz_localize("Asia/Tokyo"))).save(tmp_path / "m.json")
    assert id3sql.load(tmp_path / "m.json").features[0].zone == "Asia/Tokyo"
