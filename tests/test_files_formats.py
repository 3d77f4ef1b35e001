"""Parquet, JSON Lines and workbooks in, and every format out."""

import gzip
import json
from datetime import date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from id3sql.core.data.file_options import File
from id3sql.core.errors import Id3SqlError
from id3sql.io.files.table import open_file
from id3sql.io.writing import write_file


def read(path, sheet=None, **reading):
    table = open_file(File(path, sheet=sheet), **reading)
    return pa.Table.from_batches(table.batches(table.schema.names), table.schema).to_pydict()


def test_parquet_keeps_its_types_and_text(tmp_path):
    columns = {
        "code": ["1", " 2", ""],
        "price": [Decimal("1.50"), None, Decimal("2.00")],
        "ok": [True, False, None],
    }
    pq.write_table(pa.table({**columns, "__index_level_0__": [7, 8, 9]}), tmp_path / "data", row_group_size=2)
    assert read(tmp_path / "data") == columns


def test_parquet_is_read_as_a_models_types(tmp_path):
    pq.write_table(
        pa.table({"Doors": [2, 4], "size": ["1.5", "NA"], "tags": [[1], []]}), tmp_path / "a.parquet"
    )
    typed = read(tmp_path / "a.parquet", types={"doors": "text", "size": "float"})
    assert typed == {"doors": ["2", "4"], "size": [1.5, None], "tags": [[1], []]}
    with pytest.raises(Id3SqlError, match="'tags'.*list"):
        read(tmp_path / "a.parquet", types={"tags": "text"})


def test_a_partitioned_folder_keeps_its_partition_columns(tmp_path):
    parts = {
        "year=2023/shop=007": {"n": pa.array([1], pa.int32())},
        "year=2024/shop=a%2Fb": {"n": [2], "added": ["x"]},
        "year=__HIVE_DEFAULT_PARTITION__/shop=007": {"n": [3]},
    }
    for folder, columns in parts.items():
        (tmp_path / folder).mkdir(parents=True)
        pq.write_table(pa.table(columns), tmp_path / folder / "part-0.parquet")
    (tmp_path / "_SUCCESS").touch()
    assert read(tmp_path) == {
        "n": [1, 2, 3],
        "added": [None, "x", None],
        "year": [2023, 2024, None],
        "shop": ["007", "a/b", "007"],
    }


def test_folders_that_are_not_plain_parquet_are_refused(tmp_path):
    with pytest.raises(Id3SqlError, match="no Parquet files"):
        read(tmp_path)
    (tmp_path / "_delta_log").mkdir()
    with pytest.raises(Id3SqlError, match="Delta"):
        read(tmp_path)


def test_json_lines(tmp_path):
    rows = [
        {"n": 1, "size": 1.5, "ok": True, "code": "007", "day": "2024-01-31", "other": "01-02-24"},
        {"n": None, "size": "NA", "ok": False, "code": "12", "late": "x"},
    ]
    text = "\ufeff" + "\r\n\r\n".join(map(json.dumps, rows))
    (tmp_path / "a[1].jsonl.gz").write_bytes(gzip.compress(text.encode()))
    (tmp_path / "a[1].json").write_text(json.dumps(rows, indent=1))
    for name in ("a[1].jsonl.gz", "a[1].json"):
        assert read(tmp_path / name) == {
            "n": [1, None],
            "size": [1.5, None],
            "ok": [True, False],
            "code": ["007", "12"],
            "day": [date(2024, 1, 31), None],
            "other": ["01-02-24", None],
            "late": [None, "x"],
        }


@pytest.mark.parametrize("name", ["bad.jsonl", "bad.parquet", "bad.xlsx"])
def test_damaged_files_are_refused(tmp_path, name):
    (tmp_path / name).write_text('a,b\n{"a": \n')
    with pytest.raises(Id3SqlError, match=name):
        read(tmp_path / name)


def test_workbook(tmp_path):
    openpyxl = pytest.importorskip("openpyxl")
    pytest.importorskip("python_calamine")
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Sales")
    for row in (
        [None, "Sales of 2024"],
        [],
        [None, "code", "n", "price", "day", "Sold"],
        [None, "007", 1, 1.234, datetime(2024, 1, 31), True],
        [None, "NA", "?", 2, date(2024, 2, 1), False],
    ):
        sheet.append(row)
    path = tmp_path / "book.xlsx"
    book.save(path)
    assert read(path, label="sold") == {
        "code": ["007", "NA"],
        "n": [1, None],
        "price": [1.234, 2],
        "day": [date(2024, 1, 31), date(2024, 2, 1)],
        "sold": ["TRUE", "FALSE"],
    }
    assert read(path, sheet="Sales") == read(path, sheet=2)
    with pytest.raises(Id3SqlError, match="--sheet"):
        read(path)


AWKWARD = {"a,b": ['say "hi"', "two\nlines", "tab\there", None, "汉"], "n": [1.5, None, 3.0, -4.0, 1e-9]}


@pytest.mark.parametrize("name", ["out.csv", "out.tsv", "out.csv.gz", "out.jsonl", "out.parquet"])
def test_written_files_read_back(tmp_path, name):
    table = pa.table(AWKWARD)
    table = table.set_column(0, "a,b", table.column(0).dictionary_encode())
    assert write_file(table.to_batches(2), table.schema, tmp_path / name) == 5
    assert read(tmp_path / name) == AWKWARD


def test_csv_is_quoted_only_where_it_must_be(tmp_path):
    table = pa.table({"a": ["007", "x,y"], "at": [datetime(2024, 1, 31, 9), None], "tags": [["p"], None]})
    write_file(table.to_batches(), table.schema, tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == 'a,at,tags\n007,2024-01-31 09:00:00,"[""p""]"\n"x,y",,\n'


def test_a_failed_write_leaves_the_earlier_file(tmp_path):
    table = pa.table({"a": [1]})

    def failing():
        yield from table.to_batches()
        raise Id3SqlError("a bad cell")

    (tmp_path / "out.csv").write_text("earlier")
    with pytest.raises(Id3SqlError):
        write_file(failing(), table.schema, tmp_path / "out.csv")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]
