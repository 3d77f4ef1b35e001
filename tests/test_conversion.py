"""What a cell means to a model that was fitted on another spelling or type, here and on Spark."""

import dataclasses
import datetime
import decimal
import logging

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from spark_settings import settings
from sparking import column, numbered, to_spark

import id3sql
from id3sql import Id3SqlError
from id3sql.backends.binned.spark.prediction_udf import score_arrow
from id3sql.backends.binned.spark.row_encoding import END, RowEncoding
from id3sql.io.frames import pandas_to_arrow

UNSEEN = "unseen"
ZONE = "America/Los_Angeles"


def times(*texts, zone=None):
    local = pa.array(map(datetime.datetime.fromisoformat, texts), pa.timestamp("us"))
    return local if zone is None else pa.array(pd.DatetimeIndex(texts).tz_localize(zone))


DAYS = [datetime.date(2024, 6, 30), datetime.date(2024, 7, 1), datetime.date(9999, 12, 31)]
HOURS = ("2024-07-01 09:00", "2024-07-01 10:00", "2024-07-01 11:00")
# In Los Angeles, both are 01:30.
REPEATED = pa.array([1730622600, 1730626200], pa.timestamp("s", ZONE))
# The cells of the fit, those given later, and which of the first each of the second stands for.
READINGS = {
    "padded later": (["a", "b"], [" a", "b\t", "\u00a0b", "c "], [0, 1, 1, UNSEEN]),
    "padded at the fit": ([" a", "b "], ["a", " b", "A"], [0, 1, UNSEEN]),
    "both paddings known": (["a", " a"], [" a", "a", "a "], [1, 0, 0]),
    "truth in any case": (["TRUE", "FALSE", "x"], ["True", " false", "X"], [0, 1, UNSEEN]),
    "both truths known": (["TRUE", "true", "false"], ["true", "TRUE", "False"], [1, 0, 2]),
    "booleans": (["TRUE", " False"], [False, True], [1, 0]),
    "NA was a category": (["EU", "NA"], [None, "EU", "NA"], [1, 0, 1]),
    "a blank was a category": (["a", " "], [None, ""], [1, 1]),
    "only gaps": (["EU", "None"], pa.nulls(2, pa.string()), [1, 1]),
    "NA was a gap": (["EU", None], ["NA", "", " null", None], [1, 1, 1, 1]),
    "NA and gaps both known": (["EU", "NA", None], ["NA", None, " NA"], [1, 2, 1]),
    "codes saved again": (["007", "1.10", "2"], ["7", "1.1", "2.0", "7.0"], [0, 1, 2, 0]),
    "codes stay codes": (["7", "1.1", "2E3"], ["007", "1.10", "2000"], [UNSEEN] * 3),
    "long codes": (["12345678901234567", "1"], ["12345678901234568"], [UNSEEN]),
    "intervals": (["(0, 10]", "(10, 20]"], ["(10.0, 20.0]", "(0.0, 10.5]"], [1, UNSEEN]),
    "integers for text": (["0", "01", "3+"], [1, 0, 3], [1, 0, UNSEEN]),
    "floats for text": (["1", "0.0001", "20000000", None], [1.0, 1e-4, 2e7, np.nan], [0, 1, 2, 3]),
    "decimals for text": (["1.1", "2"], [decimal.Decimal("2.00"), decimal.Decimal("1.10")], [1, 0]),
    "text for numbers": ([1, 5, None], [" 5", "1.0", "NA", "+1"], [1, 0, 2, 0]),
    "numbers for booleans": ([False, True], [1.0, 0.0], [1, 0]),
    "text for dates": (DAYS, ["9999-12-31", "2024-07-01T00:00:00.000", "2024-06-30"], [2, 1, 0]),
    "text for times": (times(*HOURS), ["2024-07-01T10:00:00+09:00", "2024-07-01", HOURS[2]], [1, 0, 2]),
    "text for instants": (
        times(*HOURS, zone=ZONE),
        ["2024-07-01T17:00:00Z", "2024-07-01 18:00:00.123456789+02:00", HOURS[2], "9999-12-31"],
        [1, 0, 2, 2],
    ),
    "local times": (times(*HOURS, zone="Asia/Tokyo"), times(*HOURS, "2025-01-01"), [0, 1, 2, 2]),
    "a repeated hour far from any split": (times(*HOURS, zone=ZONE), times("2024-11-03 01:30"), [2]),
}
REFUSALS = {
    "two paddings": ([" a", "a "], ["a"], "could be any of several"),
    "two truths": (["TRUE", "true"], ["True"], "could be any of several"),
    "two gap words": (["NA", "None", "a"], ["a", None], "'NA', 'None'.*keep_default_na"),
    "two codes of one number": (["1.1", "1.10"], [1.1], "was text.*is float"),
    "long codes as floats": (["12345678901234567", "1"], [1.0], "was text.*is float"),
    "no code is a number": (["a", "b"], [1], "was text.*is integer"),
    "milliseconds": (times(*HOURS), [1719824400000], "milliseconds"),
    "digits of a date": (DAYS, [20240701], "digits of a date"),
    "digits as text": (DAYS, ["20240701"], "no ISO date"),
    "an impossible day": (times(*HOURS), ["2024-02-30"], "no ISO date"),
    "a time for a date": (DAYS, ["2024-07-01T09:00"], "time of day"),
    "words for numbers": ([1, 5], ["1,5"], "no plain number"),
    "a repeated hour that is split": (REPEATED, times("2024-11-03 01:30"), "occurs twice"),
}


def fit_on(cells):
    """Each cell has a class of its own, and ID3 gives the root's class to a cell that it has not seen."""
    labels = [str(place) for place in range(len(cells))]
    table = pa.table({"x": cells, "y": labels})
    if pa.types.is_string(table["x"].type):
        table = pa.concat_tables([table, pa.table({"x": ["other"] * 2, "y": [UNSEEN] * 2})])
    return id3sql.fit(table, "y", prune="none")


@pytest.mark.parametrize("case", READINGS)
def test_a_cell_is_read_as_the_one_it_stands_for(case, tmp_path):
    fitted, given, meant = READINGS[case]
    fit_on(fitted).save(tmp_path / "m.json")
    model, expected = id3sql.load(tmp_path / "m.json"), list(map(str, meant))
    table = pa.table({"x": given, "y": expected})
    for data in (table, table.to_pandas(), pl.from_arrow(table)):
        assert pa.array(model.predict(data)["prediction"]).to_pylist() == expected
    assert model.evaluate(table).accuracy == 1


@pytest.mark.parametrize("case", REFUSALS)
def test_a_cell_without_one_meaning_is_refused(case):
    fitted, given, message = REFUSALS[case]
    with pytest.raises(Id3SqlError, match=f"'x'.*{message}"):
        fit_on(fitted).predict(pa.table({"x": given}))


@pytest.mark.slow
@pytest.mark.parametrize("method", ["udf", "sql"])
@pytest.mark.parametrize("case", READINGS)
def test_spark_reads_a_cell_alike(spark, case, method, tmp_path):
    fitted, given, meant = READINGS[case]
    model, expected = fit_on(fitted), list(map(str, meant))
    frame = to_spark(spark, numbered(pa.table({"x": given, "y": expected})), tmp_path, n_files=1)
    assert column(model.predict(frame, method=method), "prediction") == expected
    assert model.evaluate(frame).accuracy == 1


@pytest.mark.slow
@pytest.mark.parametrize("method", ["udf", "sql"])
@pytest.mark.parametrize("case", REFUSALS)
def test_spark_refuses_a_cell_alike(spark, case, method, tmp_path):
    fitted, given, message = REFUSALS[case]
    frame = to_spark(spark, pa.table({"x": given}), tmp_path, n_files=1)
    with pytest.raises(Exception, match=f"'x'.*{message}"):
        fit_on(fitted).predict(frame, method=method).collect()


@pytest.mark.parametrize(
    "classes, given",
    [([" no", " yes"], ["no", "yes "]), (["FALSE", "TRUE"], ["False", "True"]), (["01", "02"], [1, 2])],
)
def test_labels_are_read_like_features(classes, given):
    model = id3sql.fit(pa.table({"x": ["a", "b"], "y": classes}), "y")
    found = model.evaluate(pa.table({"x": ["a", "b"], "y": given}))
    assert (found.accuracy, found.labels) == (1, tuple(classes))


@pytest.mark.parametrize(
    "fitted, given, n_rows",
    [
        (["None", "Mild"], [None, "Mild"], 2),
        (["None", "Mild", None], [None, "Mild"], 1),
        (["None", "Mild", None], ["NA", "Mild"], 1),
        (["no", "yes"], ["?", "yes"], 1),
    ],
)
def test_a_label_is_a_class_or_a_gap_as_it_was_in_training(fitted, given, n_rows):
    model = id3sql.fit(pa.table({"x": list("abc")[: len(fitted)], "y": fitted}), "y")
    found = model.evaluate(pa.table({"x": ["a", "b"], "y": given}))
    assert (found.accuracy, found.n_rows, found.n_left_out) == (1, n_rows, 2 - n_rows)


def test_a_file_keeps_the_spaces_that_a_model_tells_apart(tmp_path):
    (tmp_path / "t.csv").write_text("x,y\n a,1\na,0\na ,0\n,2\n")
    model = fit_on(["a", " a", None])
    assert list(model.predict(tmp_path / "t.csv").prediction) == list("1002")
    assert model.evaluate(tmp_path / "t.csv").accuracy == 1


def test_a_mix_of_numbers_and_words_is_text_for_a_text_column():
    scored = fit_on(["0", "1", "3+", None]).predict(pd.DataFrame({"x": [1, "3+", None, 0.0]}))
    assert list(scored.prediction) == ["1", "2", "3", "0"]


@pytest.mark.parametrize("zone, hour", [(None, "08"), ("Z", "08"), ("GMT+8", "16"), ("UTC-03:00", "05")])
def test_local_times_are_read_in_any_zone_that_spark_names_and_in_utc_without_one(zone, hour):
    model = fit_on(times(*HOURS, zone="Europe/Berlin"))
    model.features[0] = dataclasses.replace(model.features[0], zone=zone)
    scored = dataclasses.replace(model).predict(pa.table({"x": times(f"2024-07-01 {hour}:00")}))
    assert scored["prediction"].to_pylist() == ["1"]


def test_a_level_that_no_row_has_is_never_refused():
    frame = pd.DataFrame({"x": pd.Categorical(["TRUE", "true"], ["TRUE", "True", "true"]), "y": ["a", "b"]})
    assert list(id3sql.fit(frame, "y").predict(frame).prediction) == ["a", "b"]


@pytest.mark.parametrize("fit", [id3sql.fit, id3sql.fit_forest])
def test_a_table_of_mostly_unseen_values_is_reported(fit, caplog):
    model = fit(pd.DataFrame({"x": list("ab") * 9, "y": list("pq") * 9}), "y")
    with caplog.at_level(logging.WARNING, "id3sql"):
        model.predict(pd.DataFrame({"x": list("abAB")}))
        assert not caplog.messages
        model.predict(pd.DataFrame({"x": list("aABC")}))
    assert len(caplog.messages) == 1
    assert "3 of 4 rows" in caplog.text and "'x' in 3" in caplog.text


NUMBERS = np.arange(1, 41)


@pytest.mark.parametrize(
    "cells",
    [
        pd.cut(NUMBERS, [0, 5, 20, 100]),
        pd.arrays.IntervalArray(pd.cut(NUMBERS, [0, 5, 20, 100])),
        pd.arrays.SparseArray(NUMBERS > 20),
        pd.arrays.SparseArray(np.where(NUMBERS > 20, np.nan, NUMBERS)),
        pd.period_range("2020-01", periods=40, freq="M"),
        pd.Categorical(pd.period_range("2020-01", periods=2, freq="M").repeat(20)),
    ],
    ids=["cut", "intervals", "sparse", "sparse gaps", "periods", "period categories"],
)
def test_pandas_own_types_are_fitted(cells):
    frame = pd.DataFrame({"x": cells, "y": NUMBERS > 20})
    model = id3sql.fit(frame, "y", algorithm="cart")
    assert model.n_leaves == 2
    assert list(model.predict(frame[15:25]).prediction) == [False] * 5 + [True] * 5


def test_intervals_reach_arrow_in_their_order():
    cut = pd.Series(pd.cut([50, 1, 10], [0, 5, 20, 100]))
    for series in (cut, cut.astype("interval")):
        array = pandas_to_arrow("x", series)
        assert array.type.ordered and array.dictionary.to_pylist() == ["(0, 5]", "(5, 20]", "(20, 100]"]


@pytest.mark.parametrize("cells", [[2**62, 2**62 + 1, None], [1, 2**100, None]])
def test_polars_128_bit_integers_are_numbers(cells):
    frame = pl.DataFrame({"x": pl.Series(cells, dtype=pl.Int128), "y": list("abc")})
    scored = id3sql.fit(frame, "y").predict(frame)
    assert (scored["prediction"].to_list(), scored["x"].dtype) == (list("abc"), pl.Int128)


@pytest.mark.parametrize("zone", [ZONE, "+08:00"])
def test_sparks_times_keep_their_meaning_in_pandas(spark, zone):
    with settings(spark, {"spark.sql.session.timeZone": zone}):
        hours = spark.range(48).selectExpr("timestamp_seconds(1717200000 + id * 3600) AS t", "id < 24 AS y")
        assert id3sql.fit(hours, "y").evaluate(hours.toPandas()).accuracy == 1


def test_sparks_default_timestamp_type_changes_nothing(spark, tmp_path):
    table = numbered(pa.table({"x": REPEATED, "y": ["a", "b"]}))
    frame = to_spark(spark, table, tmp_path)
    with settings(spark, {"spark.sql.timestampType": "TIMESTAMP_NTZ", "spark.sql.session.timeZone": ZONE}):
        model = id3sql.fit(frame, "y", exclude="row")
        for method in ("udf", "sql"):
            assert column(model.predict(frame, method=method), "prediction") == ["a", "b"]
    assert model.predict(table)["prediction"].to_pylist() == ["a", "b"]


def test_a_collation_merges_no_values(spark):
    if spark.version < "4":
        pytest.skip("collations came with Spark 4")
    rows = spark.createDataFrame([("a", "P", 0), ("A", "p", 1)], "x string, y string, row int")
    frame = rows.selectExpr("collate(x, 'UTF8_LCASE') AS x", "collate(y, 'UTF8_LCASE') AS y", "row")
    counts = id3sql.melt_counts(frame, "y", exclude="row").collect()
    assert [tuple(row) for row in counts] == [("p", "x", "A", 1), ("P", "x", "a", 1)]
    model = id3sql.fit(frame, "y", exclude="row")
    for method in ("udf", "sql"):
        assert column(model.predict(frame, method=method), "prediction") == ["P", "p"]


def test_a_label_with_several_meanings_is_refused():
    model = id3sql.fit(pa.table({"x": ["a", "b"], "y": ["TRUE", "true"]}), "y")
    with pytest.raises(Id3SqlError, match="'y' has 'True', which could be any of several"):
        model.evaluate(pa.table({"x": ["a"], "y": ["True"]}))


def test_sparks_udf_reports_unseen_values_once_in_a_task(caplog):
    predictor = fit_on(["a", "b"]).batch_predictor(["x"])
    encoding = RowEncoding(predictor.columns)
    for _ in range(2):
        list(score_arrow(predictor, encoding, [2 * [pa.array([b"c" + bytes([END])])]]))
    assert [message[:11] for message in caplog.messages] == ["1 of 1 rows"]
