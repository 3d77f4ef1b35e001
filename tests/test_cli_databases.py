"""The command line on a database's file or URL."""

import csv
import io
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.csv
import pytest
from sql_engines import DuckDb, Sqlite

import id3sql
from id3sql.cli import run

LOAN = Path(__file__).parent.parent / "sample_data" / "loan.csv"
LOANS = pa.csv.read_csv(LOAN)


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs a command in a folder that holds loan.csv and its model m.json. Gives stdout, or else stderr."""
    shutil.copy(LOAN, tmp_path)
    monkeypatch.chdir(tmp_path)
    id3sql.fit("loan.csv", "label").save("m.json")

    def cli(line, *more, status=0):
        found, (out, err) = run([*line.split(), *more]), capsys.readouterr()
        assert found == status, err
        return err if status else out

    return cli


@pytest.fixture
def database(request, cli):
    """The file or URL of a database with the tables loans and later."""
    kind = getattr(request, "param", "sqlite")
    if kind == "postgres":
        engine = request.getfixturevalue("postgres")
    else:
        engine = Sqlite() if kind == "sqlite" else DuckDb()
        engine.connection = (sqlite3 if kind == "sqlite" else duckdb).connect("bank.db")
    engine.load(LOANS, "loans")
    engine.load(LOANS.slice(5), "later")
    if kind == "postgres":
        return engine.reader_url
    with closing(engine.connection):
        engine.connection.commit()
    return "bank.db"


on_each = pytest.mark.parametrize("database", ["sqlite", "duckdb", "postgres"], indirect=True)


@on_each
def test_predict_writes_what_it_writes_for_the_file(cli, database):
    expected = cli("predict m.json loan.csv --probabilities --explain")
    assert cli(f"predict m.json {database} --table loans --probabilities --explain") == expected
    empty = cli(f"predict m.json {database} --query", "SELECT * FROM loans WHERE 1 = 0;")
    assert empty == ",".join([*LOANS.column_names, "prediction"]) + "\n"


def test_predict_passes_on_columns_that_a_tree_cannot_use(cli, postgres):
    postgres.load(LOANS, "loans")
    line = f"predict m.json {postgres.reader_url} --query"
    query = "SELECT *, ARRAY[1, 2] AS list, DATE 'infinity' AS due, 1.50::numeric(4, 2) AS fee FROM loans"
    row = next(csv.DictReader(io.StringIO(cli(line, query))))
    assert (row["list"], row["due"], row["fee"]) == ("{1,2}", "9999-12-31", "1.50")
    assert "integer[]" in cli(line, 'SELECT ARRAY[1] AS "isHouse", "isWork" FROM loans', status=1)


@on_each
def test_fit_rank_and_evaluate_agree_with_the_file(cli, database):
    cli(f"fit {database} --table loans --label label -o db.json")
    assert id3sql.load("db.json").to_sql() == id3sql.load("m.json").to_sql()
    assert "postgresql:" not in Path("db.json").read_text()
    for line in ("rank {} --label label", "evaluate m.json {}"):
        assert cli(line.format(database), "--query", "SELECT * FROM loans") == cli(line.format("loan.csv"))


def test_forest_agrees_with_the_file(cli, database):
    cli(f"forest {database} --table loans --label label -n 3 -o db.json")
    assert id3sql.load("db.json").to_sql() == id3sql.fit_forest("loan.csv", "label", n_estimators=3).to_sql()


def test_validation_is_another_table_or_a_file(cli, database):
    pa.csv.write_csv(LOANS.slice(5), "later.csv")
    line = f"fit {database} --table loans --label label --prune cost-complexity --json --validation"
    assert json.loads(cli(line, "later"))["rules"] == json.loads(cli(line, "later.csv"))["rules"]
    assert "absent" in cli(line, "absent", status=1)


@on_each
def test_a_database_without_a_table_lists_its_tables(cli, database):
    error = cli(f"fit {database} --label label", status=1)
    assert "--table NAME or --query SQL. Its tables: 'later', 'loans'." in error
    assert "reader:" not in error


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("rank bank.db -l label --table loans --query x", 2, "not both"),
        ("rank bank.db -l label --table loans --engine spark", 2, "On Spark"),
        ("rank bank.db -l label --table loans --missing NA", 2, "reading a file"),
        ("fit bank.db -l label --table loans --validation bank.db", 2, "name of a table"),
        ("rank loan.csv -l label --table loans", 1, "neither a SQLite nor a DuckDB"),
        ("predict m.json bank.db --table lones", 1, "no such table: lones"),
        ("predict m.json sqlite:///bank.db --table loans -o bank.db", 1, "also an input"),
    ],
)
def test_mistakes_are_explained(cli, database, line, status, message):
    assert message in cli(line, status=status)


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("predict m.json {} --table loans", 1),
        ("fit {} --label y", 1),
        ("predict {} loan.csv", 1),
        ("predict m.json loan.csv -o {}", 1),
        ("fit loan.csv {} --label y", 2),
        ("fit loan.csv --label y --max-depth={}", 2),
        ("{}", 2),
    ],
)
def test_no_message_shows_a_password(cli, postgres, line, status):
    address = postgres.reader_url.partition("@")[2]
    for url in (
        f"postgresql://reader:hunter2@{address}",
        f"postgresql://reader:hunter/2@{address}",
        f"postgresql://reader@{address}?password=hunter2",
        f"postgersql://reader:hunter2@{address}",
    ):
        assert "hunter" not in cli(line.format(url), status=status)
