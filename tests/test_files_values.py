"""Dates, amounts, codes and missing labels: read rightly or refused, at the fit and in later files."""

import json
import random
from datetime import UTC, date, datetime, timedelta

import pandas as pd
import pyarrow as pa
import pytest

import id3sql
from id3sql import File, Id3SqlError
from id3sql.io.files.table import open_file

DAYS = [date(2023, 1, 1) + timedelta(days) for days in range(0, 400, 5)]


@pytest.fixture
def save(tmp_path):
    def save(name, **columns):
        pd.DataFrame(columns).to_csv(tmp_path / name, index=False)
        return tmp_path / name

    return save


@pytest.fixture
def read(save):
    def read(cells, categorical=(), memory_limit=None, **options):
        file = File(save("read.csv", x=cells, y="a"), **options)
        table = open_file(file, label="y", categorical=categorical, memory_limit=memory_limit)
        return pa.Table.from_batches(table.batches(["x"]))["x"].to_pylist()

    return read


@pytest.fixture
def fit(save, tmp_path):
    """A saved and reopened model, whose label is 'low' for the first half of the cells."""

    def fit(cells, **options):
        labels = ["low" if 2 * row < len(cells) else "high" for row in range(len(cells))]
        path = save("train.csv", x=cells * 3, y=labels * 3)
        id3sql.fit(path, "y", prune="none", **options).save(tmp_path / "model.json")
        return id3sql.load(tmp_path / "model.json")

    return fit


@pytest.fixture
def predict(save):
    def predict(model, *cells, **options):
        return list(model.predict(File(save("later.csv", x=cells), **options), on_unseen="error").prediction)

    return predict


def written(pattern, moments=DAYS):
    return [moment.strftime(pattern) for moment in moments]


PATTERNS = ["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y", "%Y/%m/%d", "%Y.%m.%d", "%d %b %Y", "%d %B %Y",
            "%b %d, %Y", "%d-%b-%y", "%d%b%Y", "%m/%d/%y", "%a, %d %b %Y", "%Y年%m月%d日"]  # fmt: skip


@pytest.mark.parametrize("pattern", PATTERNS)
def test_dates_with_one_reading(read, pattern):
    assert read([*written(pattern), "NA", ""]) == [*DAYS, None, None]


@pytest.mark.parametrize("clock", [" %H:%M:%S", " %I:%M:%S %p", ", %H:%M:%S.%f", "T%H:%M:%S"])
@pytest.mark.parametrize("pattern", ["%d/%m/%Y", "%m/%d/%Y", "%b %d, %Y"])
def test_times_with_one_reading(read, pattern, clock):
    draw = random.Random(0)
    moments = [datetime(2023, 1, 1) + timedelta(seconds=draw.randrange(10**8)) for _ in range(200)]
    assert read(written(pattern + clock, moments)) == moments


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["8/30/2023 9:05", "1/2/2023"], [datetime(2023, 8, 30, 9, 5), datetime(2023, 1, 2)]),
        (
            ["8/30/2023 12:05 am", "8/30/2023 1:05PM"],
            [datetime(2023, 8, 30, 0, 5), datetime(2023, 8, 30, 13, 5)],
        ),
        (["30.08.2023 09:30 +02:00"], [datetime(2023, 8, 30, 7, 30, tzinfo=UTC)]),
        (["Wed, 30 Aug 2023 09:30:00 GMT"], [datetime(2023, 8, 30, 9, 30, tzinfo=UTC)]),
        (["1 Aug 2023", "1 Sept 2023"], [date(2023, 8, 1), date(2023, 9, 1)]),
        (["2023-8-3", "2023-11-30"], [date(2023, 8, 3), date(2023, 11, 30)]),
        (["31/12/9999", "01/02/2023"], [date(9999, 12, 31), date(2023, 2, 1)]),
        (["01/01/2023", "01/01/2024"], [date(2023, 1, 1), date(2024, 1, 1)]),
    ],
    ids=str,
)
def test_dates_as_programs_write_them(read, cells, values):
    assert read(cells) == values


def test_the_last_date_of_a_streamed_file_settles_the_order(read):
    cells = ["01/02/2023", "03/04/2023"] * 30_000
    assert read([*cells, "13/04/2023"], memory_limit=1)[0] == date(2023, 2, 1)
    assert read([*cells, "04/13/2023"], memory_limit=1)[0] == date(2023, 1, 2)


@pytest.mark.parametrize(
    ("cells", "pattern", "first"),
    [
        (["01/02/2023", "03/04/2023"], "%d/%m/%Y", date(2023, 2, 1)),
        (["01/02/2023 10:00"], "%m/%d/%Y", datetime(2023, 1, 2, 10)),
        (["01.02.2023 10:00"], "%d.%m.%Y %H:%M", datetime(2023, 2, 1, 10)),
        (["30/08/23"], "%d/%m/%y", date(2023, 8, 30)),
        (["8/30/55", "1/31/99"], "%m/%d/%y", date(2055, 8, 30)),
    ],
    ids=str,
)
def test_dates_with_two_readings_name_the_option(read, cells, pattern, first):
    with pytest.raises(Id3SqlError, match="'x'.*--date-format"):
        read(cells)
    assert read(cells, date_format=pattern)[0] == first
    assert read(cells, categorical=["x"]) == cells


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        (["30/08/2023", "08/30/2023"], {}, "two ways"),
        ([*written("%d/%m/%Y"), "2023-01-02"], {}, "two ways"),
        ([*written("%d/%m/%Y"), "31/02/2023"], {}, "holds dates, but also '31/02/2023'"),
        (["30/08/2023", "01/02/2023"], {"date_format": "%m/%d/%Y"}, "'30/08/2023'.*%m/%d/%Y"),
    ],
)
def test_dates_that_contradict_each_other_are_refused(read, cells, options, message):
    with pytest.raises(Id3SqlError, match=message):
        read(cells, **options)


@pytest.mark.parametrize(("pattern", "swapped"), [("%d/%m/%Y", "%m/%d/%Y"), ("%m/%d/%Y", "%d/%m/%Y")])
def test_later_dates_are_read_as_the_training_files(fit, predict, pattern, swapped):
    model, february = fit(written(pattern)), date(2023, 2, 11)  # Swapped, it is in November.
    assert model.n_leaves == 2
    for spelling in (pattern, "%Y-%m-%d", "%d %b %Y"):
        assert predict(model, february.strftime(spelling)) == ["low"]
    with pytest.raises(Id3SqlError, match="--date-format"):
        predict(model, *written(swapped))
    assert predict(model, february.strftime(swapped), date_format=swapped) == ["low"]


def test_a_model_that_saw_no_pattern_guesses_none(fit, predict):
    model = fit(written("%Y-%m-%d"))
    assert predict(model, "11/02/2023", "30/12/2023") == ["low", "high"]
    with pytest.raises(Id3SqlError, match="--date-format"):
        predict(model, "11/02/2023")


def test_each_column_has_its_own_pattern(save):
    path = save("d.csv", a=written("%d/%m/%Y"), b=written("%m/%d/%Y"), y=["p", "q"] * 40)
    defaults = open_file(File(path), label="y").defaults
    later = File(save("later.csv", a=["01/02/2023"], b=["01/02/2023"]))
    table = open_file(later, types={"a": "date", "b": "date"}, defaults=defaults)
    assert table.whole().to_pylist() == [{"a": date(2023, 2, 1), "b": date(2023, 1, 2)}]


@pytest.mark.parametrize("cells", [["01/02/2023", "30/08/2023"], ["$1.50", "$2.50"], ["5%", "10%"]])
def test_a_model_that_knows_such_cells_as_text_gets_text(predict, cells):
    model = id3sql.fit(pa.table({"x": cells * 5, "y": ["p", "q"] * 5}), "y")
    assert predict(model, *cells) == ["p", "q"]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["$12.50", "$1,234.50", "-$3", "$-4", "($5.25)", "$ (6)", "$ -", "7", "NA"],
         [12.5, 1234.5, -3, -4, -5.25, -6, 0, 7, None]),
        (["12,50 €", "1.234,50\u00a0€", "-3€"], [12.5, 1234.5, -3]),
        (["€12.50", "€3"], [12.5, 3]),
        (["£1,234", "£12"], [1234, 12]),
        (["R$ 12,50"], [12.5]),
        (["CHF 1'234.50"], [1234.5]),
        (["12.50 USD"], [12.5]),
        (["5%", "12.5 %", "-3%", "0"], [5, 12.5, -3, 0]),
        (["12,5 %"], [12.5]),
    ],
    ids=str,
)  # fmt: skip
@pytest.mark.parametrize("copies", [1, 3])
def test_amounts_are_numbers(read, cells, values, copies):
    assert read(cells * copies) == values * copies


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1.234 €", "12 €"], "--decimal"),
        (["€1,234"], "--decimal"),
        (["5%", "7%", "0.05"], "'0.05'.*% sign"),
        ([*(f"${amount}" for amount in range(20)), "€5"], "'€5'"),
    ],
)
def test_amounts_with_two_readings_are_refused(read, cells, message):
    with pytest.raises(Id3SqlError, match=message):
        read(cells)


@pytest.mark.parametrize(
    "cells",
    [["1.2.3", "1.10.12"], ["10.11.12", "10.12.11"], ["2023.1.2", "2023.2.1"], ["12-34-5678", "01-02-3456"],
     ["20-45-77", "40-11-62"], ["1/2", "3/4"], ["$007", "$12"], ["$", "$$"], ["$10-$20", "$20-$30"],
     ["$5", "€5", "£5"], ["EUR12", "EUR13"], ["%20", "%21"], ["5% off", "10% off"]],
    ids=str,
)  # fmt: skip
def test_codes_that_look_like_dates_or_amounts_stay_as_they_are(read, cells):
    assert read(cells) == cells


def test_later_amounts_are_read_as_the_training_files(fit, predict):
    euros = fit(["1,50 €", "2,50 €", "1.000,50 €", "2.000,50 €"], algorithm="cart")
    assert predict(euros, "1.200,00 €", "2") == ["high", "low"]
    dollars = fit(["$1.50", "$2.50", "$1,000.50", "$2,000.50"], algorithm="cart")
    assert predict(dollars, "1,200") == ["high"]
    shares = fit(["1%", "2%", "8%", "9%"], algorithm="cart")
    assert predict(shares, "8.5%") == ["high"]
    plain = fit(["0.01", "0.02", "0.08", "0.09"], algorithm="cart")
    for model, cell in [
        (euros, "1.200 €"),
        (euros, "1.200"),
        (dollars, "€5"),
        (shares, "0.085"),
        (plain, "2%"),
    ]:
        with pytest.raises(Id3SqlError, match=f"'x'.*{cell.removesuffix(' €')}"):
            predict(model, cell)


def test_remembered_decimal_commas_do_not_touch_a_workbook(fit, tmp_path):
    pytest.importorskip("openpyxl")
    pd.DataFrame({"x": [1.125]}).to_excel(tmp_path / "later.xlsx", index=False)
    model = fit(["1,5", "2,5", "8,5", "9,5"], algorithm="cart")
    assert list(model.predict(tmp_path / "later.xlsx").prediction) == ["low"]


def test_a_few_amounts_are_classes_and_many_are_a_target(save):
    assert id3sql.fit(save("d.csv", x=[0, 1] * 5, y=["5%", "10%"] * 5), "y").classes == ("10%", "5%")
    path = save("d.csv", x=[0] * 10 + [1] * 10, y=[f"${amount}" for amount in range(20)])
    assert set(id3sql.fit(path, "y", task="regression").predict(path).prediction) == {4.5, 14.5}


def test_a_spreadsheets_day_numbers_get_a_note(save, caplog):
    open_file(File(save("d.csv", signup_date=[45168, 45013], updates=[45168, 45013])))
    assert ["'signup_date'" in message for message in caplog.messages] == [True]


@pytest.mark.parametrize(
    "codes",
    [["1.1", "1.10"], ["1", "01"], ["1", "1.0"], ["1000", "1e3"], ["1", "+1"], ["0", "-0"], ["1000", "1 000"],
     ["0.1", "0.10000000000000001"], ["1.5", "01.5"]],
    ids=str,
)  # fmt: skip
def test_categorical_keeps_codes_apart(fit, predict, codes):
    model = fit(codes, categorical=["x"])
    assert [predict(model, code) for code in codes] == [["low"], ["high"]]


def test_the_last_code_of_a_long_column_counts(read):
    cells = [*map(str, range(100_000)), "1.0"]
    assert read(cells, categorical=["x"], memory_limit=1) == cells


@pytest.mark.parametrize(
    ("codes", "same", "other"), [(["1", "2"], "1.0", "01"), (["1.1", "1.2"], "1.1", "1.10")]
)
def test_plain_codes_stay_numbers_and_take_in_no_other_code(fit, predict, codes, same, other):
    model = fit(codes, categorical=["x"])
    assert list(model.predict(pa.table({"x": list(map(json.loads, codes))}))["prediction"].to_pylist()) == [
        "low",
        "high",
    ]
    assert predict(model, same) == ["low"]
    with pytest.raises(Id3SqlError, match=f"'{other}'.*another category"):
        predict(model, other)


@pytest.mark.parametrize("mark", ["NA", "?", "NULL", "#N/A", "nan", " NA "])
@pytest.mark.parametrize("classes", [("no", "yes"), ("FALSE", "TRUE"), ("NO", "YES"), ("F", "M")])
def test_a_missing_label_is_no_class(save, mark, classes):
    path = save("d.csv", region=["NA", "EU", "EU"] * 5, y=[*classes, mark] * 5)
    model = id3sql.fit(path, "y")
    assert (model.classes, model.summary.n_unlabelled) == (classes, 5)
    assert (model.evaluate(path).n_rows, model.evaluate(path).accuracy) == (10, 1)
    clean = id3sql.fit(save("clean.csv", region=["NA", "EU"] * 5, y=classes * 5), "y")
    assert (clean.evaluate(path).n_rows, clean.evaluate(path).accuracy) == (10, 1)
    assert model.features[0].categories.to_pylist() == ["EU", "NA"]


def test_a_label_that_may_be_north_america_is_not_guessed(save):
    path = save("d.csv", x=[1, 2, 3] * 5, y=["NA", "EU", "APAC"] * 5)
    with pytest.raises(Id3SqlError, match="--missing NA.*--categorical"):
        id3sql.fit(path, "y")
    assert id3sql.fit(File(path, missing=["NA"]), "y").classes == ("APAC", "EU")
    model = id3sql.fit(path, "y", categorical=["y"])
    assert (model.classes, model.evaluate(path).n_rows) == (("APAC", "EU", "NA"), 15)


def test_none_is_a_class(save):
    assert id3sql.fit(save("d.csv", x=[1, 2, 3], y=["none", "None", "-"]), "y").classes == (
        "-",
        "None",
        "none",
    )
