"""Files as people save them give the clean file's table, or a message that names the remedy."""

import bz2
import gzip
import io
import lzma
import subprocess
import sys
import zipfile
from datetime import UTC, date, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import id3sql
from id3sql.core.data.file_options import File
from id3sql.core.errors import Id3SqlError
from id3sql.io.files.table import open_file

CLEAN = "city,size,price,sold\nBern,3,1.5,yes\nKöln,4,20.25,no\nBern,5,0.75,yes\n"
TABLE = {
    "city": ["Bern", "Köln", "Bern"],
    "size": [3, 4, 5],
    "price": [1.5, 20.25, 0.75],
    "sold": ["yes", "no", "yes"],
}
IN_MEMORY_AND_STREAMED = pytest.mark.parametrize("memory_limit", [None, 1])


def contents(table):
    return pa.Table.from_batches(table.batches(table.schema.names), table.schema).to_pydict()


@pytest.fixture
def save(tmp_path):
    def save(text, name="data.csv", **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return File(tmp_path / name, **options)

    return save


@pytest.fixture
def column(save):
    """Reads cells as the column x, and gives their type and values."""

    def column(cells, types=None, categorical=(), memory_limit=None, **options):
        file = save("x;y\n" + "".join(f"{cell};a\n" for cell in cells), **options)
        table = open_file(file, label="y", types=types, categorical=categorical, memory_limit=memory_limit)
        arrow_type = table.schema.field("x").type
        return str(getattr(arrow_type, "value_type", arrow_type)), contents(table)["x"]

    return column


AS_SAVED = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "byte order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "spaces": CLEAN.replace(",", " , "),
    "spaces before quotes": CLEAN.replace(",yes", ', "yes"'),
    "empty rows": "\n" + CLEAN.replace("\nK", "\n\n,,,\nK") + " , ,,\n\n",
    "line of spaces": CLEAN.replace("\nK", "\n  \nK"),
    "title": "Sales, 2024\n\n" + CLEAN,
    "padded title": "\ufeffVerkäufe,,,\r\n,,,\r\n" + CLEAN,
    "title is the label": "Sold,,,\n" + CLEAN,
    "group names": "Place,Thing,Thing,Outcome\n" + CLEAN,
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator below the header": CLEAN.replace("yes\n", "yes,\n").replace("no\n", "no,\n"),
    "label in capitals": CLEAN.replace("sold", "SOLD "),
}


@IN_MEMORY_AND_STREAMED
@pytest.mark.parametrize("form", AS_SAVED)
def test_saved_forms_give_the_clean_table(save, form, memory_limit):
    assert contents(open_file(save(AS_SAVED[form]), label="sold", memory_limit=memory_limit)) == TABLE


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress, bytes])
def test_compressed_files_and_standard_input(save, monkeypatch, compress):
    packed = compress(CLEAN.encode())
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(packed)))
    for file in (save(packed), File("-"), File("-")):
        assert contents(open_file(file)) == TABLE


def test_zip_of_one_file(tmp_path):
    with zipfile.ZipFile(tmp_path / "data.zip", "w") as archive:
        archive.writestr("data.csv", CLEAN)
    assert contents(open_file(File(tmp_path / "data.zip"))) == TABLE


HEADERLESS = CLEAN.split("\n", 1)[1]
AMBIGUOUS = [
    (CLEAN.encode("cp1252"), "not UTF-8.*--encoding", {"encoding": "cp1252"}),
    (CLEAN.encode("utf-16"), "not UTF-8.*--encoding", {"encoding": "utf-16"}),
    (HEADERLESS, "no header.*--names", {"names": list(TABLE)}),
    (CLEAN.replace("size", "city"), "more than one column named 'city'", {"names": list(TABLE), "header": 1}),
    (CLEAN + "Rome,1,2,no,extra\n", "Line 5 .* has 5: .*--ragged skip", {"ragged": "skip"}),
    (CLEAN + "3 rows\n", "Line 5 .*--ragged pad", {"ragged": "skip"}),
    (CLEAN.replace(",", "  "), "single column.*--separator", {"separator": "space"}),
]


@IN_MEMORY_AND_STREAMED
@pytest.mark.parametrize(("text", "message", "remedy"), AMBIGUOUS, ids=[case[1] for case in AMBIGUOUS])
def test_an_ambiguity_names_the_option_that_settles_it(save, text, message, remedy, memory_limit):
    with pytest.raises(Id3SqlError, match=message):
        open_file(save(text), label="sold", memory_limit=memory_limit)
    assert contents(open_file(save(text, **remedy), label="sold", memory_limit=memory_limit)) == TABLE


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        (CLEAN.replace(",no", ',"no'), "Line 3 .* never closed"),
        (CLEAN.replace("Köln", '"Köln'), "Line 3 .* never closed"),
        (gzip.compress(CLEAN.encode())[:-12], "Cannot unpack"),
        ((CLEAN + HEADERLESS * 3000).encode() + b"K\xf6ln,1,1,no\n", "not UTF-8"),
    ],
    ids=["empty", "last quote", "first quote", "cut short", "late byte"],
)
def test_damaged_files_are_refused(save, text, message):
    with pytest.raises(Id3SqlError, match=message):
        open_file(save(text), label="sold")


def test_a_missing_file_suggests_its_neighbour(save, tmp_path):
    save(CLEAN)
    with pytest.raises(Id3SqlError, match="Did you mean 'data.csv'"):
        open_file(File(tmp_path / "dat.csv"))


def test_a_class_given_as_the_label_does_not_move_the_header(save):
    assert open_file(save(CLEAN), label="yes").schema.names == list(TABLE)
    with pytest.raises(Id3SqlError, match="no header"):
        open_file(save(HEADERLESS), label="yes")


def test_headers_that_look_like_data(save):
    assert open_file(save("2019,2020,y\n1,0,a\n0,0,b\n"), label="y").schema.names == ["2019", "2020", "y"]
    assert open_file(save("n,spam\n1,spam\n0,ham\n"), label="spam").schema.names == ["n", "spam"]


def test_columns_without_names(save):
    assert open_file(save(",y\n0,a\n1,b\n"), label="y").schema.names == ["Unnamed: 0", "y"]
    assert contents(open_file(save("1,a\n2,b\n", header=False))) == {"column1": [1, 2], "column2": ["a", "b"]}


def test_short_rows_can_be_padded(save):
    assert contents(open_file(save("a,b\n1,x\n2\n3,y\n", ragged="pad"))) == {
        "a": [1, 2, 3],
        "b": ["x", None, "y"],
    }


@IN_MEMORY_AND_STREAMED
@pytest.mark.parametrize("last", ["Total,12,22.5,", "Grand total:,,22.50,yes", ",Sum,22.5,3"])
def test_a_row_of_sums_is_left_out(save, caplog, last, memory_limit):
    assert contents(open_file(save(CLEAN + last), label="sold", memory_limit=memory_limit)) == TABLE
    assert "Left out the last row" in caplog.text


def test_a_row_that_is_only_named_total_is_data(save):
    assert contents(open_file(save(CLEAN + "Total,7,1.5,no\n"), label="sold"))["size"] == [3, 4, 5, 7]


def test_a_header_alone_is_a_table_without_rows(save):
    assert contents(open_file(save("a,b\n"), label="b")) == {"a": [], "b": []}


@pytest.mark.parametrize(
    "cells",
    [
        ["yes", "no"],
        ["TRUE", "FALSE"],
        ["007", "12"],
        ["0x1F", "12"],
        ["NA", "None", "EU"],
        ["NA", "None"],
        ["inf", "nan"],
        ["2", "3", "4", "5more"],
        ["1", "99999999999999999999"],
        ["2024-02-30", "2024-02-01"],
        ['a "b" c', "it's"],
    ],
    ids=str,
)
@pytest.mark.parametrize("copies", [1, 3])
def test_text_stays_text(column, cells, copies):
    assert column(cells * copies) == ("string", cells * copies)


@pytest.mark.parametrize(
    ("cells", "kind", "values"),
    [
        (["1", "?", "NA", "", "-3", "+4"], "int64", [1, None, None, None, -3, 4]),
        (["9007199254740993", "0"], "int64", [9007199254740993, 0]),
        (["1", "2.5", "1e3", "-inf", ".5"], "double", [1, 2.5, 1000, -float("inf"), 0.5]),
        (["85", "inf", "1e3"], "double", [85, float("inf"), 1000]),
        (["1.234", "5.678"], "double", [1.234, 5.678]),
        (["1,234.5", "−2"], "double", [1234.5, -2]),
        (["1.234,5", "1\u00a0000", "7"], "double", [1234.5, 1000, 7]),
        (["1,234,567", "1,000"], "int64", [1234567, 1000]),
        (["2024-01-31", "NA"], "date32[day]", [date(2024, 1, 31), None]),
        (
            ["2024-01-31T09:30", "2024-02-01"],
            "timestamp[us]",
            [datetime(2024, 1, 31, 9, 30), datetime(2024, 2, 1)],
        ),
        (
            ["2024-01-31 09:30:00.1234567+01:00"],
            "timestamp[us, tz=UTC]",
            [datetime(2024, 1, 31, 8, 30, 0, 123456, UTC)],
        ),
    ],
    ids=str,
)
@pytest.mark.parametrize("copies", [1, 3])
def test_numbers_and_dates(column, cells, kind, values, copies):
    assert column(cells * copies) == (kind, values * copies)


def test_a_comma_that_could_mark_thousands_is_not_guessed(column, save):
    with pytest.raises(Id3SqlError, match="'1,234'.*--decimal"):
        column(["1,234", "56"])
    assert column(["1,234", "56"], decimal=",") == ("double", [1.234, 56])
    assert column(["1,234", "56"], decimal=".") == ("int64", [1234, 56])
    settled_by_neighbour = contents(open_file(save("a;b\n1,234;0,5\n")))
    assert settled_by_neighbour == {"a": [1.234], "b": [0.5]}
    with pytest.raises(Id3SqlError, match="'1.234'.*--decimal"):
        open_file(save("a;b\n1.234;0,5\n"))


def test_stray_words_among_many_numbers(column):
    cells = [*map(str, range(20)), "unknown"]
    with pytest.raises(Id3SqlError, match="'x'.*'unknown'.*--missing unknown.*--categorical"):
        column(cells)
    assert column(cells, missing="unknown") == ("int64", [*range(20), None])
    assert column(cells, categorical=["x"]) == ("string", cells)


def test_unrecognised_dates_get_a_note_and_an_option(column, caplog):
    assert column(["31 01 2024"])[0] == "string"
    assert "--date-format" in caplog.text
    assert column(["31 01 2024"], date_format="%d %m %Y") == ("date32[day]", [date(2024, 1, 31)])


@IN_MEMORY_AND_STREAMED
@pytest.mark.parametrize(
    ("last", "kind", "value"),
    [("0.5", "double", 0.5), ("0,5", "double", 0.5), ("NA", "int64", None), ("007", "string", "007"),
     ("9" * 20, "string", "9" * 20)],
)  # fmt: skip
def test_the_last_cell_of_a_long_column_counts(column, last, kind, value, memory_limit):
    n_rows = 300_000
    found_kind, values = column([*range(10**12, 10**12 + n_rows), last], memory_limit=memory_limit)
    assert (found_kind, len(values), float(values[0]), values[-1]) == (kind, n_rows + 1, 1e12, value)


@pytest.mark.parametrize(
    ("wanted", "cells", "kind", "values"),
    [
        ("text", ["2", " 4", "NA"], "string", ["2", "4", "NA"]),
        ("integer", ["007", "?"], "int64", [7, None]),
        ("integer", ["1", "2.5"], "double", [1, 2.5]),
        ("float", ["1", "2"], "double", [1, 2]),
        ("float", ["", "NA"], "double", [None, None]),
        ("boolean", ["TRUE", "no", "1", ""], "bool", [True, False, True, None]),
        ("date", ["2024-01-31 00:00:00"], "date32[day]", [date(2024, 1, 31)]),
        ("timestamp", ["2024-01-31"], "timestamp[us]", [datetime(2024, 1, 31)]),
    ],
)
def test_a_models_types_decide(column, wanted, cells, kind, values):
    assert column(cells, types={"x": wanted}) == (kind, values)


@pytest.mark.parametrize(
    ("wanted", "cell"),
    [("float", "many"), ("boolean", "2"), ("date", "2024-02-30"), ("timestamptz", "2024-01-31 09:30:00")],
)
def test_a_cell_that_is_not_the_models_type_is_named(column, wanted, cell):
    with pytest.raises(Id3SqlError, match=f"'x'.*'{cell}'"):
        column([cell], types={"x": wanted})


@IN_MEMORY_AND_STREAMED
def test_cells_come_back_as_they_were(save, memory_limit):
    file = save('Title\nSIZE;note\n1,50;" a;b "\n;\n?;007\n')
    table = open_file(file, types={"size": "float"}, memory_limit=memory_limit)
    [(cells, typed)] = table.cells_beside(["size"])
    assert cells.to_pydict() == {"SIZE": ["1,50", None, "?"], "note": [" a;b ", None, "007"]}
    assert typed.to_pydict() == {"size": [1.5, None, None]}
    assert [batch.num_rows for batch in table.batches([])] == [3]


def test_reading_csv_imports_nothing_heavy(save):
    script = (
        "import sys; from id3sql.io.files.table import File, open_file;"
        "table = open_file(File(sys.argv[1])); list(table.batches(table.schema.names));"
        "print(sorted({'pandas', 'numba', 'pyarrow.dataset'} & set(sys.modules)))"
    )
    printed = subprocess.check_output(
        [
            sys.executable,
            "-c",
            script,
            save(CLEAN.replace("Bern", "30/08/2023 9:30").replace("Köln", "").replace(",3,", ",$3,")).path,
        ],
        text=True,
    )
    assert printed.strip() == "[]"


@pytest.mark.parametrize(
    ("name", "label", "options", "twin"),
    [
        ("bank.csv", "y", {}, "bank.csv"),
        ("winequality-red.csv", "quality", {}, "winequality-red.csv"),
        ("watermelon-2.0.gbk.csv", "好瓜", {"encoding": "gbk"}, "watermelon-2.0.csv"),
        ("watermelon-3.0.header-spaces.csv", "好瓜", {}, "watermelon-3.0.csv"),
    ],
)
def test_published_files_equal_their_clean_twins(shared, name, label, options, twin):
    as_saved = open_file(File(shared / "data" / "as-saved" / name, **options), label=label)
    assert contents(as_saved) == contents(open_file(File(shared / "data" / twin), label=label))


@pytest.mark.parametrize("name", ["new.csv", "new.parquet"])
def test_results_give_a_files_cells_back(tmp_path, name):
    model = id3sql.fit(pa.table({"CODE": [7, 8, 10, 11], "y": ["p", "p", "q", "q"]}), "y")
    cells = {"code": ["007", "011"], "big": [2**53 + 1, None], "size": [1.5, 2.0]}
    (tmp_path / "new.csv").write_text("code,big,size\n007,9007199254740993,1.5\n011,,2\n")
    pq.write_table(pa.table(cells), tmp_path / "new.parquet")
    assert pa.table(model.predict(tmp_path / name)).to_pydict() == {**cells, "prediction": ["p", "q"]}
    assert model.root.children[0].filter(tmp_path / name).values.tolist() == [["007", 2**53 + 1, 1.5]]


def test_a_model_that_needs_no_column_loses_no_row(tmp_path):
    (tmp_path / "new.csv").write_text(",a\np,x\nq,y\n")
    model = id3sql.fit(pa.table({"a": ["x", "y"], "y": ["same", "same"]}), "y")
    assert model.predict(tmp_path / "new.csv")["a"].tolist() == ["x", "y"]
