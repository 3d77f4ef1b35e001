"""Exported SQL reads the training file as a database holds it: with its padding and its words for gaps."""

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest
from test_export import ON_SPARK, assert_agrees, on_all_engines
from test_gain_query import assert_gains_match

import id3sql
from id3sql import File

CLASSES = {"Private": "a", "State": "b", "": "c"}


def loaded(path):
    """As a database loads it: spaces are kept, and only an empty cell is NULL."""
    options = pa.csv.ConvertOptions(null_values=[""], strings_can_be_null=True)
    ragged = pa.csv.ParseOptions(invalid_row_handler=lambda row: "skip")
    return pa.csv.read_csv(path, parse_options=ragged, convert_options=options)


def predictions(engine, model, table):
    engine.load(table.append_column("row", pa.array(range(table.num_rows))))
    _, rows = engine.run(model.to_sql(dialect=engine.dialect))
    return [row[-1] for row in sorted(rows, key=lambda row: row[-2])]


@on_all_engines
@pytest.mark.parametrize(
    ("cell", "ending"), [(" {}", ""), ("{:<9}", ""), ("\t{}\u00a0", ""), (" {}", "   \n")], ids=ascii
)
def test_padded_text(engine, tmp_path, cell, ending):
    path, jobs = tmp_path / "t.csv", [*CLASSES, "Private"] * 5
    path.write_text("job,y\n" + "".join(f"{cell.format(job)},{CLASSES[job]}\n" for job in jobs) + ending)
    id3sql.fit(path, "y").save(tmp_path / "m.json")
    model, expected = id3sql.load(tmp_path / "m.json"), [CLASSES[job] for job in jobs]
    assert predictions(engine, model, loaded(path)) == expected
    assert predictions(engine, model, pa.table({"job": [job or None for job in jobs]})) == expected
    assert_agrees(engine, model, loaded(path), explain=True)


@on_all_engines
@pytest.mark.parametrize(
    ("low", "high", "gap"),
    [
        ("1", "2", "-999"),
        ("1.5", "2.5", "-999.0"),
        ("2024-01-01", "2024-06-01", "1900-01-01"),
        ("p", "q", "x"),
    ],
)
def test_cells_that_missing_names(engine, tmp_path, low, high, gap):
    path, rows = tmp_path / "t.csv", [(low, "a"), (low, "a"), (high, "b"), (gap, "c")] * 5
    if low != "p":  # So that only a gap, and no low number, takes the side of the high ones.
        rows = [(cell, y.replace("c", "b")) for cell, y in rows]
    path.write_text("x,y\n" + "".join(f"{cell},{y}\n" for cell, y in rows))
    model = id3sql.fit(File(path, missing=[gap, "absent"]), "y")
    assert predictions(engine, model, loaded(path)) == [y for _, y in rows]
    assert "absent" not in model.to_sql()


@on_all_engines
def test_a_category_that_was_loaded_as_null(engine):
    model = id3sql.fit(pa.table({"region": ["EU", "EU", "NA"] * 5, "y": ["a", "a", "b"] * 5}), "y")
    assert predictions(engine, model, pa.table({"region": ["EU", None, "NA"]})) == ["a", "b", "b"]


@pytest.mark.parametrize("engine", ["duckdb", ON_SPARK], indirect=True)
@pytest.mark.parametrize("algorithm", ["id3", "cart"])
def test_gains_of_a_padded_file_with_unlabelled_rows(engine, tmp_path, algorithm):
    random, path = np.random.default_rng(0), tmp_path / "t.csv"
    cells = ([" u", "u ", " v", " w", " "], ["-1", "3", "4", "5"], [" k", " m", "m", " ?", " "])
    rows = zip(*(random.choice(each, 90) for each in cells), strict=True)
    path.write_text("job,n,y\n" + "".join(",".join(row) + "\n" for row in rows))
    assert_gains_match(engine, id3sql.fit(File(path, missing=["-1"]), "y", algorithm=algorithm), loaded(path))


@pytest.mark.parametrize("memory_limit", [None, "1MB"])
def test_only_the_padded_column_is_trimmed_however_late_it_shows(tmp_path, memory_limit):
    path = tmp_path / "t.csv"
    rows = "p,s,a\np,t,b\nq,s,c\nq,t,d\n" * 30_000
    path.write_text(f"one,two,y\n{rows}q, t,d\n")
    sql = id3sql.fit(path, "y", memory_limit=memory_limit).to_sql(dialect="duckdb")
    assert """trim("two") = 't'""" in sql
    assert """WHEN "one" = 'p'""" in sql
