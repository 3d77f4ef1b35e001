"""In place on tables that are hard on SQL: every type, awkward names, collations, changes and large sizes."""

import itertools
from contextlib import nullcontext

import numpy as np
import pyarrow as pa
import pytest
from generators import random_table
from in_place import (
    LOCAL,
    ON_SPARK,
    SLOW_ON_SPARK,
    assert_fits_as_the_kernel,
    assert_statements_name_the_splits,
    fit_in_place,
    on,
)
from sql_tables import AWKWARD, awkward_table, typed_table

import id3sql
from id3sql import Id3SqlError
from id3sql.backends.in_place.backend import InPlaceBackend

TYPED = {
    "id3": {"exclude": ["price"]},
    "categories": {
        "exclude": ["price"],
        "algorithm": "cart",
        "categorical": ["single", "double", "money", "large", "day", "moment", "zoned"],
    },
    "binned": {"exclude": ["price"], "algorithm": "c45", "max_bins": 4},
    "regression": {"exclude": ["y"], "task": "regression"},
}


@pytest.mark.slow
@on(*LOCAL, SLOW_ON_SPARK)
@pytest.mark.parametrize("name", TYPED)
def test_every_column_type(database, name):
    data, label = database.load(typed_table(1)), "price" if name == "regression" else "y"
    options = {**TYPED[name], "prune": "none", "max_depth": 2 if database.dialect == "spark" else 4}
    model = assert_fits_as_the_kernel(data, data.to_arrow(), label, **options)
    if database.dialect != "spark":
        assert_statements_name_the_splits(database, model, model.training_sql("t", database.dialect))


@pytest.mark.slow
@on(*LOCAL)
@pytest.mark.parametrize("column", typed_table(0, 1).column_names[1:-2])
def test_each_type_alone_and_as_the_label(database, column):
    data = database.load(typed_table(2).select([column, "y"]))
    table, options = data.to_arrow(), {"prune": "none", "max_depth": 2}
    assert assert_fits_as_the_kernel(data, table, algorithm="cart", max_bins=8, **options).n_leaves > 1
    model = assert_fits_as_the_kernel(data, table, column, categorical=[column], **options)
    assert model.evaluate(data).matrix == model.evaluate(table).matrix


# Three values of each type that Arrow lacks, or that a database spells in several ways.
NATIVE = {
    "duckdb": {
        "ENUM('z', 'a', 'B')": ["'z'", "'a'", "'B'"],
        "UUID": [f"'{str(digit) * 32}'" for digit in range(3)],
        "HUGEINT": ["-1", "2", "1e30"],
        "UBIGINT": ["0", "1", "9223372036854775807"],
        "DECIMAL(4, 1)": ["0.1", "0.2", "0.3"],
        "DATE": ["'-infinity'", "'2020-01-01'", "'infinity'"],
        "TIMESTAMP_NS": ["'1960-01-01'", "'2020-01-01 00:00:00.000001'", "'2020-01-01'"],
    },
    "postgres": {
        "mood": ["'z'", "'a'", "'B'"],
        "char(4)": ["'a'", "'a b'", "''"],
        "uuid": [f"'{str(digit) * 32}'" for digit in range(3)],
        "numeric(4, 1)": ["0.1", "0.2", "'NaN'"],
        "smallint": ["-32768", "0", "32767"],
        "date": ["'-infinity'", "'2020-01-01'", "'infinity'"],
        "timestamptz": ["'1960-01-01+05'", "'2020-01-01 00:00:00.000001+00'", "'infinity'"],
    },
    "sqlite": {
        "NUMERIC": ["1", "1.5", "2"],
        "DATETIME": ["'2020-01-01'", "'2020-01-01T10:00'", "'2020-01-01 10:00:00.5'"],
        "TEXT": ["'2020-01-01T10:00+02:00'", "'2020-01-01 09:00Z'", "'2020-01-01 08:30:00'"],
        "VARCHAR": ["'1'", "'01'", "'x'"],
    },
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("database", "kind"), [(each, kind) for each in NATIVE for kind in NATIVE[each]], indirect=["database"]
)
def test_a_databases_own_types(database, kind):
    cells = [*NATIVE[database.dialect][kind], "NULL"]
    rows = ", ".join(f"({cell}, {copy}, 'k{index}')" for index, cell in enumerate(cells) for copy in range(2))
    setup = ["CREATE TYPE mood AS ENUM ('z', 'a', 'B')"] if kind == "mood" else []
    setup += [
        "DROP TABLE IF EXISTS t",
        f"CREATE TABLE t (x {kind}, z INT, y TEXT)",
        f"INSERT INTO t VALUES {rows}",
    ]
    for statement in setup:
        database.owner.connection.execute(statement)
    data = database.table("t")
    model = assert_fits_as_the_kernel(data, data, algorithm="cart", prune="none")
    assert model.n_leaves >= 3 and model.evaluate(data).accuracy == model.training_score
    assert_statements_name_the_splits(database, model, model.queries)
    assert fit_in_place(data, group="x", cv=2).held_out.n_rows == 8


@on(*LOCAL, SLOW_ON_SPARK)
def test_awkward_names_and_values_stay_text(database):
    table, options = awkward_table(), {"prune": "none", "max_depth": 2 if database.dialect == "spark" else 5}
    model = assert_fits_as_the_kernel(database.load(table, "it's t"), table, AWKWARD[0], **options)
    assert_statements_name_the_splits(database, model, model.queries)
    assert_statements_name_the_splits(database, model, model.training_sql("it's t", database.dialect))


OWN_WORDS = [
    "node",
    "label",
    "value",
    "number",
    "integer_value",
    "weight",
    "feature_order",
    "feature",
    "n",
    "target",
    "centre",
    "column1",
    "class",
    "copies",
    "key",
    "c0",
    "unseen_at",
    "rows",
    "series",
    "source",
    "t",
]


@pytest.mark.slow
@on(*LOCAL)
@pytest.mark.parametrize("name", ["melted", "routed", "counts", "rows", "series", "trees"])
def test_tables_and_columns_may_be_named_like_the_statements_own(database, name):
    table = random_table(1, 120, 3, kinds=["text", "float", "integer"] * 7, weights="whole")
    table = table.rename_columns([*OWN_WORDS, "y", "size"])
    data, options = database.load(table, name), {"algorithm": "cart", "max_depth": 2, "prune": "none"}
    model = assert_fits_as_the_kernel(data, table, frequency="size", cv=2, **options)
    assert model.evaluate(data).matrix == model.evaluate(table).matrix


# One that ignores case, and another.
COLLATIONS = {
    "duckdb": ("NOCASE", "NOACCENT"),
    "sqlite": ("NOCASE", "RTRIM"),
    "postgres": ("case_blind", '"POSIX"'),
    "spark": ("UTF8_LCASE", "UNICODE"),
}


@on(*LOCAL, *ON_SPARK)
@pytest.mark.parametrize("values", [["a", "A", "b", "B", "Z"], ["a", "B", "c", "D", "_"]])
def test_a_collation_neither_merges_nor_reorders_values(database, values):
    if database.dialect == "spark" and database.owner.session.version < "4":
        pytest.skip("collations came with Spark 4")
    if database.dialect == "postgres":
        database.owner.connection.execute(
            "CREATE COLLATION IF NOT EXISTS case_blind"
            " (provider = icu, locale = 'und-u-ks-level2', deterministic = false)"
        )
    table = pa.table({"x": values * 2, "z": ["p"] * 5 + ["q"] * 5, "y": [*values[:3], *values[:2]] * 2})
    database.load(table)
    blind, other = COLLATIONS[database.dialect]
    columns = f"x COLLATE {blind} AS x, z COLLATE {other} AS z, y COLLATE {blind} AS y"
    data = database.table(query=f"SELECT {columns} FROM t")
    model = assert_fits_as_the_kernel(data, table, algorithm="cart", prune="none")
    assert model.evaluate(data).accuracy == 1


@on("duckdb", "postgres", "sqlite")
@pytest.mark.parametrize(
    "change",
    [
        "DELETE FROM t WHERE x = 'a'",
        "UPDATE t SET x = 'new' WHERE x = 'a'",
        "UPDATE t SET y = 'new' WHERE x = 'a'",
        "UPDATE t SET z = 1 - z",  # It changes no count.
        "UPDATE t SET z = NULL WHERE x = 'a'",
        "DELETE FROM t",
    ],
)
@pytest.mark.parametrize("level", [0, 1])
def test_a_table_that_changes_gives_the_right_tree_or_an_error(database, monkeypatch, change, level):
    rows = list(itertools.product("ab", (0, 1))) * 5
    table = pa.table(
        {"x": [x for x, _ in rows], "z": [z for _, z in rows], "y": [f"{x}{z}" for x, z in rows]}
    )
    data, score_level, levels = database.load(table), InPlaceBackend.score_level, itertools.count()

    def changing(*arguments):
        if next(levels) == level:
            database.owner.connection.execute(change)
        return score_level(*arguments)

    monkeypatch.setattr(InPlaceBackend, "score_level", changing)
    if database.dialect == "postgres":  # Its snapshot hides another connection's writes.
        assert_fits_as_the_kernel(data, table)
        assert next(levels) == 2
    else:
        with pytest.raises(Id3SqlError, match="changed between two scans"):
            fit_in_place(data)


@on(*LOCAL)
def test_a_query_that_gives_other_rows_each_time_is_an_error(database):
    database.load(random_table(0, 2000, 5, kinds=["text", "integer"]))
    is_heads = "random() > 0" if database.dialect == "sqlite" else "random() > 0.5"
    data = database.table(query=f"SELECT * FROM t WHERE {is_heads}")
    with pytest.raises(Id3SqlError, match="changed between two scans"):
        fit_in_place(data, prune="none")


@on(*LOCAL)
def test_faults_are_named(database):
    table = pa.table({"x": [1, 2, 3], "w": [1.0, -1.0, 0.5], "gap": [1, None, 2], "y": ["a", "b", "a"]})
    data = database.load(table)
    faults = {
        "no rows": (database.table(query="SELECT * FROM t WHERE x > 5"), {}),
        "'w' has the value -1": (data, {"weight": "w"}),
        "'gap'": (data, {"frequency": "gap"}),
        "no features": (database.table(query="SELECT y FROM t"), {}),
        "nowhere": (database.table("nowhere"), {}),
    }
    for message, (rows, options) in faults.items():
        with pytest.raises(Id3SqlError, match=message):
            fit_in_place(rows, **options)


@on(*LOCAL)
def test_columns_that_are_empty_or_constant(database):
    empty = {"text": pa.nulls(4, pa.string()), "number": pa.nulls(4, pa.float64()), "same": [1] * 4}
    table = pa.table({**empty, "x": [1.5, 2.5, 3.5, None], "y": ["a", "b", "b", None]})
    assert assert_fits_as_the_kernel(database.load(table), table).n_leaves == 2


@pytest.mark.parametrize("change", ["UPDATE t SET z = 1 - z", "SELECT 1"])
def test_postgres_without_a_snapshot_notices_a_change(postgres, monkeypatch, change):
    """The user's own transaction is READ COMMITTED."""
    table, score_level = pa.table({"z": [0, 0, 1, 1], "y": list("aabb")}), InPlaceBackend.score_level
    postgres.load(table)

    def changing(*arguments):
        postgres.connection.execute(change)
        return score_level(*arguments)

    monkeypatch.setattr(InPlaceBackend, "score_level", changing)
    with postgres.reader() as connection:
        connection.execute("SELECT 1")
        with nullcontext() if change == "SELECT 1" else pytest.raises(Id3SqlError, match="changed between"):
            assert_fits_as_the_kernel(id3sql.Table(connection, "t"), table)


@pytest.mark.slow
@on(*LOCAL, SLOW_ON_SPARK)
def test_a_level_of_5000_open_nodes(database):
    shop, till = np.divmod(np.arange(20_000), 4)
    table = pa.table(
        {
            "shop": np.char.add("s", shop.astype(str)),
            "till": till,
            "y": shop % 4 * 2 + (till // 2 ^ shop // 4 % 2),
        }
    )
    model = assert_fits_as_the_kernel(database.load(table), table, features=["shop", "till"], prune="none")
    assert model.queries[1].purpose == "split 5,000 nodes at depth 1"


@pytest.mark.slow
@on(*LOCAL)
def test_a_deep_regression_level_of_8192_open_nodes(database):
    rows = np.arange(2**14)
    table = pa.table({**{f"bit{place}": rows >> place & 1 for place in range(14)}, "y": rows / 8})
    model = id3sql.fit(table, "y", task="regression", prune="none", strategy="kernel")
    database.load(table)
    found = database.records(model.training_sql("t", database.dialect)[-1].sql)
    assert len({row["node"] for row in found}) == 8192
    assert {(row["feature"], round(row["gain"], 9)) for row in found} == {("bit0", round(1 / 16**2, 9))}


@pytest.mark.slow
@on(*LOCAL, SLOW_ON_SPARK)
def test_500_columns(database):
    table = random_table(3, 100, kinds=["text", "float", "integer", "dozen", "date"] * 100)
    options = {"algorithm": "cart", "prune": "none", "max_depth": 1, "max_bins": 8, "holdout": 0.3}
    model = assert_fits_as_the_kernel(database.load(table), table, **options)
    assert len(model.features) == 500 and model.n_leaves == 2
