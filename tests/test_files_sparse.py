"""ARFF and LIBSVM, the formats of Weka and MLlib."""

import gzip
import sys
from datetime import date, datetime

import numpy as np
import pyarrow as pa
import pytest

import id3sql
from id3sql import File, Id3SqlError
from id3sql.io.files import libsvm
from id3sql.io.files.table import open_file

ARFF = r"""% Orders, 100% made up

@RELATION	'shop orders'
@attribute	'door count' {2, 4, 04, '5 or more'} % A comment
@attribute price REAL [0, 100]
@attribute n integer
@attribute half integer
@attribute note string
@attribute seen date
@attribute day DATE "dd/MM/yyyy"
@attribute class{NA,EU}
@data
04, 1.5, 3, 0.5, 'it\'s, "so"', 2024-01-31T09:30:00, "01/02/2024", NA
% Between rows
'5 or more',?,?,?,'?',?,?,?

{1 2.5, 4 007, 5 ?, 6 03/04/2024, 7 EU}
"""


def read(path, **hints):
    table = open_file(File(path), **hints)
    return pa.Table.from_batches(table.batches(table.schema.names), table.schema)


@pytest.fixture
def save(tmp_path):
    def save(text, name="data.txt"):
        (tmp_path / name).write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
        return tmp_path / name

    return save


@pytest.mark.parametrize("name", ["data.arff", "data", "data.csv", "data.gz"])
@pytest.mark.parametrize("text", [ARFF, "\ufeff" + ARFF.replace("\n", "\r\n")], ids=["plain", "windows"])
def test_arff(save, name, text):
    table = read(save(text, name), label="class")
    assert table.to_pydict() == {
        "door count": ["04", "5 or more", "2"],
        "price": [1.5, None, 2.5],
        "n": [3, None, 0],
        "half": [0.5, None, 0],
        "note": ['it\'s, "so"', "?", "007"],
        "seen": [datetime(2024, 1, 31, 9, 30), None, None],
        "day": [date(2024, 2, 1), None, date(2024, 4, 3)],
        "class": ["NA", None, "EU"],
    }
    assert table["n"].type == pa.int64()


def test_nominal_numbers_are_categories(save):
    path = save("@relation r\n@attribute x {1,2,3}\n@attribute y {0,1}\n@data\n" + "1,0\n2,1\n3,0\n" * 5)
    model = id3sql.fit(path, "y", algorithm="cart")
    assert (model.n_leaves, model.classes) == (2, ("0", "1"))
    assert list(model.predict(path).prediction) == ["0", "1", "0"] * 5
    assert list(model.predict(save("x\n2\n", "later.csv")).prediction) == ["1"]


def test_arff_without_rows(save):
    assert read(save(ARFF.partition("04, 1.5")[0])).shape == (0, 8)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("04, 1.5", "3, 1.5", "Line 13 .*3 not found"),
        ("04, 1.5", "04, 5%", "Line 13 .*numerical"),
        ("04, 1.5,", "5%,", "Line 13 "),
        (r"it\'s", r"it\qs", "Line 13 .*escape"),
        ("note string", "note relational", "Line 8 .*relational"),
        ("{2, 4,", "{" + "'a b', " * 60 + "c d,", "Line 4 .*quotes"),
        ("01/02/2024", "01/13/2024", "'day'.*'01/13/2024'"),
        ("@data", "", "not valid ARFF"),
    ],
)
def test_faulty_arff_is_refused(save, old, new, message):
    with pytest.raises(Id3SqlError, match=message):
        read(save(ARFF.replace(old, new)))


LIBSVM = "# Made up\n+1 1:0.5 3:2\n-1 qid:7 2:1e-1 # A comment\n\n-1\r\n+1 3:-4 900000:1 \n"


@pytest.mark.parametrize("name", ["data.libsvm", "data", "data.csv", "data.gz"])
@pytest.mark.parametrize("piece_bytes", [1, 1 << 20])
def test_libsvm(save, monkeypatch, name, piece_bytes):
    pytest.importorskip("sklearn")
    monkeypatch.setattr(libsvm, "_PIECE_BYTES", piece_bytes)
    table = read(save(LIBSVM, name), label="label")
    assert table.to_pydict() == {
        "label": [1, -1, -1, 1],
        "feature1": [0.5, 0, 0, 0],
        "feature2": [0, 0.1, 0, 0],
        "feature3": [2, 0, 0, -4],
        "feature900000": [0, 0, 0, 1],
    }
    assert table["label"].type == pa.int64()


def test_a_later_libsvm_file_may_have_other_columns(save):
    pytest.importorskip("sklearn")
    model = id3sql.fit(save("0.5 0:1\n1.5 0:1 2:3\n" * 5), "label", task="regression")
    for text, wanted in [("0 0:1\n", [0.5]), ("0 2:3 9:1\n0 1:3\n", [1.5, 0.5]), ("0\n", [0.5])]:
        assert np.allclose(model.predict(save(text, "later.svm")).prediction, wanted)


def test_faulty_libsvm_and_a_missing_library_are_named(save, monkeypatch):
    pytest.importorskip("sklearn")
    with pytest.raises(Id3SqlError, match="as LIBSVM"):
        read(save("1 3:1 2:1\n"))
    monkeypatch.setitem(sys.modules, "sklearn.datasets", None)
    with pytest.raises(Id3SqlError, match=r"id3sql\[sklearn\]"):
        read(save(LIBSVM))


@pytest.mark.parametrize("text", ["when\n1 10:30\n", "1,10:30\n2,11:30\n", "1\n2\n", "@relation,y\n1,2\n"])
def test_csv_is_not_taken_for_either(save, text):
    table = open_file(File(save(text), header=False))
    assert sum(map(len, table.batches(["column1"]))) == 2
