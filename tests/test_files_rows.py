"""No row of a file is lost, joined to another, or taken for a header."""

import contextlib
import io
import random

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import id3sql
from id3sql import File, Id3SqlError
from id3sql.cli import run
from id3sql.io.files.table import open_file

TWO_COLUMNS = pd.DataFrame({"a": ["p", "p", "q", "q"] * 3, "b": [1, 2, 1, 2] * 3, "y": list("uvww") * 3})
PART_NAMES = ["a.parquet", "b.parquet.gzip", "c.snappy", "part-0.c000", "e.parq", "000000_0", "F.PARQUET"]


def read(file, **hints):
    table = open_file(file if isinstance(file, File) else File(file), **hints)
    return pa.Table.from_batches(table.batches(table.schema.names), table.schema).to_pydict()


@pytest.fixture
def save(tmp_path):
    def save(text, name="data.csv"):
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return save


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "table").mkdir()
    for number, name in enumerate([*PART_NAMES, "_metadata", ".hidden.parquet"]):
        pq.write_table(pa.table({"part": [number], "y": ["a"]}), tmp_path / "table" / name)
    return tmp_path / "table"


def test_a_folders_parts_are_known_by_their_bytes(folder, caplog):
    (folder / "README").write_text("About these files")
    assert sorted(read(folder)["part"]) == list(range(len(PART_NAMES)))
    assert "'README'" in caplog.text


@pytest.mark.parametrize(
    ("name", "content"), [("part-1.csv", b"a,b"), ("g.parquet", b""), ("h.snappy", b"PAR1\x15")]
)
def test_a_damaged_part_is_not_skipped(folder, name, content):
    (folder / name).write_bytes(content)
    with pytest.raises(Id3SqlError):
        read(folder)


@pytest.mark.parametrize("ending", ["csv", "parquet", "jsonl"])
def test_long_text_comes_in_batches_of_bounded_bytes(tmp_path, ending):
    cells = [f"{row}{'x' * 10_000}" for row in range(2000)]
    write(pd.DataFrame({"text": cells, "y": "a"}), tmp_path / f"d.{ending}")
    batches = list(
        open_file(File(tmp_path / f"d.{ending}"), label="y", memory_limit=16 << 20).batches(["text"])
    )
    assert max(batch.nbytes for batch in batches) < 1 << 20
    assert [cell for batch in batches for cell in batch["text"].to_pylist()] == cells


def test_a_late_row_may_be_longer_than_a_small_block(save):
    cells = ["short"] * 1000 + ["x" * 10**6]
    assert read(save("text,y\n" + "".join(f"{cell},a\n" for cell in cells)), memory_limit=1)["text"] == cells


@pytest.mark.parametrize("seed", range(60))
def test_two_stray_quotes_never_swallow_rows(save, seed):
    draw = random.Random(seed)
    n_rows, width = draw.choice([12, 40, 1200]), draw.randint(2, 5)
    makers = [lambda: draw.choice("abc"), lambda: str(draw.random()), lambda: f"name {draw.random()}"]
    columns = [draw.choice(makers) for _ in range(width)]
    rows = [[make() for make in columns] for _ in range(n_rows)]
    first, last = sorted(draw.sample(range(n_rows), 2))
    last = draw.choice([last, first + 1])
    opening = draw.randrange(width)
    closing = draw.choice([opening, opening, draw.randrange(width)])
    rows[first][opening] = '"' + rows[first][opening]
    rows[last][closing] = draw.choice(['"{}', '{}"']).format(rows[last][closing])
    lines = [",".join(row) + draw.choice(["\n", "\r\n"]) for row in [list("vwxyz"[:width]), *rows]]
    file = File(save("".join(lines)), ragged=draw.choice([None, "skip", "pad"]))
    with pytest.raises(Id3SqlError, match=f"line {first + 2:,} .* line {last + 2:,} "):
        read(file, label="v", memory_limit=draw.choice([None, 1]))


@pytest.mark.parametrize("text", ['x,y\n"red,a\n"blue,b\n', 'x\n"red\n"blue\ngreen\n', 'x\n"1\n2"\n3\n'])
def test_stray_quotes_in_a_tiny_file(save, text):
    with pytest.raises(Id3SqlError, match="line 2 .* line 3 "):
        read(save(text))


@pytest.mark.parametrize("names", [["text", "y"], ["y", "text"], ["n", "text", "y"], ["text"]])
def test_cells_of_several_lines_are_kept(save, names):
    texts = [
        "Hello, world\nbye",
        "12 Main St\nSpringfield, IL",
        "Dear Ann,\n\nthanks, and so long,\nBo",
        'a "b"\nc',
    ]
    frame = pd.DataFrame({"text": texts, "y": list("pqpq"), "n": range(4)})[names]
    assert read(save(frame.to_csv(index=False))) == frame.to_dict("list")


def write(frame, path):
    writers = {
        ".csv": lambda: frame.to_csv(path, index=False),
        ".tsv": lambda: frame.to_csv(path, index=False, sep="\t"),
        ".parquet": lambda: frame.to_parquet(path),
        ".jsonl": lambda: frame.to_json(path, orient="records", lines=True),
        ".xlsx": lambda: frame.to_excel(path, index=False),
    }
    writers[path.suffix]()


@pytest.mark.parametrize("ending", ["csv", "tsv", "parquet", "jsonl", "xlsx"])
@pytest.mark.parametrize("features", [["a", "b"], ["a"], ["b"]], ids=str)
@pytest.mark.parametrize("rows", [[99, 0, 99, 99, 3, 99], [99]], ids=["some", "only"])
def test_predict_keeps_rows_whose_cells_are_all_missing(tmp_path, capfd, ending, features, rows):
    model = id3sql.fit(TWO_COLUMNS, "y", features=features)
    later, path = TWO_COLUMNS[features].reindex(rows).reset_index(drop=True), tmp_path / f"later.{ending}"
    write(later, path)
    if ending == "xlsx":  # A sheet ends at its last filled row.
        later = later[: len(pd.read_excel(path))]
    wanted = list(model.predict(later).prediction)
    assert list(model.predict(path).prediction) == wanted
    model.save(tmp_path / "m.json")
    assert run(["predict", str(tmp_path / "m.json"), str(path)]) == 0
    assert list(pd.read_csv(io.StringIO(capfd.readouterr().out)).prediction) == wanted


@pytest.mark.parametrize("memory_limit", [None, 1])
@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("b\n1\n\n2\n", [1, None, 2]),
        ("b\r\n\r\n1\r\n \r\n\r\n", [None, 1, None, None]),
        ("a,b\np,1\n\n,\n\n", [1, None]),
        ("a,b\np,1\n  \n , \n", [1, None]),
    ],
)
def test_an_empty_line_is_a_row_only_in_a_file_of_one_column(save, text, values, memory_limit):
    assert read(save(text), types={"b": "integer"}, memory_limit=memory_limit)["b"] == values


def test_empty_json_objects_are_rows(save):
    assert read(save('{}\n{"b": 1}\n{}\n', "d.jsonl"), types={"b": "integer"}) == {"b": [None, 1, None]}


def test_the_spark_engine_loses_no_part_and_no_row(spark, folder, save):

    from id3sql.cli import predictions
    from id3sql.cli.spark_tables import SparkTables

    with contextlib.ExitStack() as cleanup:
        tables = SparkTables(cleanup, None, None)
        tables.session = spark
        assert tables.table(File(folder), label="y").count() == len(PART_NAMES)
        model, later = id3sql.fit(TWO_COLUMNS, "y"), File(save("a,b\n,\np,2\n,\n"))
        schema, batches = predictions.on_spark(model, tables, later, {})
        found = pa.Table.from_batches(batches, schema)["prediction"].to_pylist()
    assert (len(found), found) == (3, list(model.predict(later).prediction))


def test_the_spark_engine_reads_a_validation_file_like_the_training_file(spark, save):

    from id3sql.cli.spark_tables import SparkTables

    with contextlib.ExitStack() as cleanup:
        tables = SparkTables(cleanup, None, None)
        tables.session = spark
        hints = {"label": "y", "categorical": ["code"]}
        tables.table(File(save("day,code,y\n30/08/2023,1.10,a\n", "train.csv")), **hints)
        [row] = tables.table(File(save("day,code,y\n01/02/2023,1.1,a\n")), **hints).collect()
    assert (str(row.day), row.code) == ("2023-02-01", "1.1")


@pytest.mark.parametrize("order", [["a", "b", "y"], ["y", "a", "b"], ["a", "y", "b"]], ids=str)
@pytest.mark.parametrize("as_text", [False, True])
def test_a_file_without_a_header_needs_only_its_labels_number(save, tmp_path, order, as_text):
    frame = TWO_COLUMNS[order].replace({1: "one", 2: "two"} if as_text else {})
    bare = {"header": False, "index": False}
    id3sql.fit(save(frame.to_csv(**bare)), f"column{order.index('y') + 1}").save(tmp_path / "m.json")
    model = id3sql.load(tmp_path / "m.json")
    assert model.summary.n_rows == model.evaluate(tmp_path / "data.csv").n_rows == 12
    for later in (frame, frame.drop(columns="y"), frame[1:2], frame[1:2].drop(columns="y")):
        assert list(model.predict(save(later.to_csv(**bare))).prediction) == list(frame.y[later.index])
    with pytest.raises(Id3SqlError, match="no header and 4 columns.*--names"):
        model.predict(save(frame.assign(extra=0).to_csv(**bare)))


def test_names_given_for_the_training_file_serve_later_files(save):
    path = save(TWO_COLUMNS.to_csv(header=False, index=False))
    model = id3sql.fit(File(path, names=["a", "b", "y"]), "y")
    for text in ("p,2\n", "b,a\n2,p\n"):
        assert list(model.predict(save(text)).prediction) == ["v"]


@pytest.mark.parametrize("as_text", [False, True])
def test_a_header_is_not_taken_for_data(save, as_text):
    frame = TWO_COLUMNS.replace({1: "one", 2: "two"} if as_text else {})
    with pytest.raises(Id3SqlError, match="no column 'column3'"):
        id3sql.fit(save(frame.to_csv(index=False)), "column3")
    named = frame.set_axis(["column1", "column2", "column3"], axis=1)
    assert id3sql.fit(save(named.to_csv(index=False)), "column3").summary.n_rows == 12


@pytest.mark.parametrize(
    ("name", "label", "n_rows"),
    [("crx.data", "column16", 690), ("watermelon-3.0.no-header.txt", "column9", 17)],
)
def test_published_files_without_a_header(shared, name, label, n_rows):
    assert len(read(shared / "data" / "as-saved" / name, label=label)[label]) == n_rows
