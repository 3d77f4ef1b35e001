"""Declared categories: unordered ones are sets, and ordered ones split in their order on every route."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from comparing import assert_same_trees, leaves_of, outline
from generators import random_table
from sparking import column, numbered, to_spark
from sql_engines import DuckDb

import id3sql
from id3sql.cli import run
from id3sql.cli.spark_tables import SparkTables
from id3sql.sklearn import DecisionTreeClassifier

SIZES = ["XS", "S", "M", "L", "XL", "XXL"]
SHIRTS = pd.DataFrame({"size": ["S", "M", "L", "XL"] * 5, "y": ["a", "a", "b", "b"] * 5})
EXPECTED = {"size in {XS, S, M}": "a", "size in {L, XL, XXL}": "b"}


def test_every_way_to_declare_an_order_gives_one_tree(tmp_path):
    declared = SHIRTS.astype({"size": pd.CategoricalDtype(SIZES, ordered=True)})
    declared.to_parquet(tmp_path / "t.parquet")
    SHIRTS.to_csv(tmp_path / "t.csv", index=False)
    command = ["fit", str(tmp_path / "t.csv"), "-l", "y", "-o", str(tmp_path / "m.json")]
    assert run([*command, "--ordered", "size=" + ",".join(SIZES)]) == 0
    enum = pl.DataFrame(SHIRTS.to_dict("list")).cast({"size": pl.Enum(SIZES)})
    models = [
        id3sql.fit(declared, "y"),
        id3sql.fit(tmp_path / "t.parquet", "y"),
        id3sql.fit(enum, "y"),
        id3sql.fit(SHIRTS, "y", ordered={"size": SIZES}),
        id3sql.load(tmp_path / "m.json"),
        DecisionTreeClassifier(ordered={0: SIZES}).fit(SHIRTS[["size"]], SHIRTS.y).model_,
    ]
    assert [outline(model) for model in models] == [EXPECTED] * len(models)
    assert id3sql.fit(declared, "y", categorical="size").n_leaves == 4


@pytest.mark.parametrize("form", ["arrow", "folder"])
def test_parts_with_different_levels_have_one_order_or_are_refused(form, tmp_path):
    def joined(*orders):
        rows = (SHIRTS[SHIRTS["size"].isin(order)] for order in orders)
        types = ({"size": pd.CategoricalDtype(order, ordered=True)} for order in orders)
        parts = list(map(pd.DataFrame.astype, rows, types))
        for number, part in enumerate(parts):
            part.to_parquet(tmp_path / f"{number}.parquet", index=False)
        tables = [pa.Table.from_pandas(part, preserve_index=False) for part in parts]
        return tmp_path if form == "folder" else pa.concat_tables(tables)

    assert outline(id3sql.fit(joined(["M", "XL"], SIZES), "y")) == EXPECTED
    for other in (["XL", "M"], ["M", "XXL"]):
        with pytest.raises(id3sql.Id3SqlError, match="do not agree on the order of 'size'"):
            id3sql.fit(joined(SIZES[:-1], other), "y")
    assert outline(id3sql.fit(joined(SIZES[:-1], other), "y", ordered={"size": SIZES})) == EXPECTED


def test_levels_may_mix_numbers_and_words():
    rooms = pd.Categorical([1, 2, "3+"], [0, 1, 2, "3+"], ordered=True)
    model = id3sql.fit(pd.DataFrame({"rooms": rooms, "y": list("aab")}), "y")
    assert outline(model) == {"rooms in {0, 1, 2}": "a", "rooms = 3+": "b"}


@pytest.mark.parametrize("cells, levels", [([" S", " L"], SIZES), (["FALSE", "TRUE"], [False, True])])
def test_sql_spells_the_levels_as_the_training_table_does(cells, levels):
    table = pa.table({"x": cells * 2, "y": list("abab")})
    model, engine = id3sql.fit(table, "y", ordered={"x": levels}), DuckDb()
    engine.load(table)
    assert [row[-1] for row in engine.run(model.to_sql(dialect="duckdb"))[1]] == list("abab")
    names, rows = engine.run(model.gain_query(dialect="duckdb"))
    assert rows[0][names.index("gain")] == pytest.approx(1)
    assert model.predict(pa.table({"x": [levels[0], levels[-1]]}))["prediction"].to_pylist() == ["a", "b"]


def test_a_level_with_two_spellings_is_refused():
    with pytest.raises(id3sql.Id3SqlError, match="several ways: ' S', 'S'"):
        id3sql.fit(pa.table({"x": ["S", " S", "L"], "y": list("aab")}), "y", ordered={"x": SIZES})


def as_levels(seed, n_classes):
    """A table whose `integer` is spelt as shuffled words, the same with ranks, and the words' order."""
    table = random_table(seed, 300, n_classes, kinds=["integer", "text", "boolean"], gaps=0.15).to_pandas()
    levels = [f"w{each}" for each in np.random.default_rng(seed).permutation(80)]
    ranks = table.integer + 15
    return table.assign(integer=ranks.map(dict(enumerate(levels)))), table.assign(integer=ranks), levels


@pytest.mark.parametrize("strategy", ["sql", "kernel"])
@pytest.mark.parametrize(
    "seed, options",
    list(
        enumerate([{"algorithm": "id3"}, {"algorithm": "c45"}, {"algorithm": "cart"}, {"task": "regression"}])
    ),
)
def test_levels_split_and_predict_as_their_ranks_do(seed, options, strategy, tmp_path):
    words, ranks, levels = as_levels(seed, 0 if "task" in options else 3)
    options = {**options, "prune": "none", "max_depth": 5, "strategy": strategy}
    by_rank = id3sql.fit(ranks, "y", **options)
    id3sql.fit(words, "y", ordered={"integer": levels}, **options).save(tmp_path / "m.json")
    model = id3sql.load(tmp_path / "m.json")
    assert "integer" in model.column_types
    new = words.sample(81 * 6, replace=True, random_state=0).assign(integer=[*levels, None] * 6)
    expected = by_rank.predict(new.assign(integer=[*range(80), np.nan] * 6), explain=True)
    predicted = model.predict(new, explain=True)
    assert predicted[["prediction", "node_id"]].equals(expected[["prediction", "node_id"]])
    engine = DuckDb()
    engine.load(pa.Table.from_pandas(new, preserve_index=False))
    assert [row[-1] for row in engine.run(model.to_sql(dialect="duckdb"))[1]] == list(predicted.prediction)
    for leaf in leaves_of(model):
        assert len(leaf.filter(words)) == leaf.n_rows
    engine = DuckDb()
    engine.load(pa.Table.from_pandas(words, preserve_index=False))
    for place in np.flatnonzero(model.nodes.n_children)[[0, -1]]:
        names, rows = engine.run(model.gain_query(place, dialect="duckdb"))
        assert rows[0][names.index("gain")] == pytest.approx(model.node(place).gain)
    assert "Split on" in str(model.show_work(words))


def test_a_forest_with_folds_of_its_own_takes_levels():
    words, ranks, levels = as_levels(0, 2)
    forest = id3sql.fit_forest(
        words, "y", ordered={"integer": levels}, n_estimators=20, prune="cost-complexity"
    )
    assert forest.oob_score == pytest.approx(
        id3sql.fit_forest(ranks, "y", n_estimators=20).oob_score, abs=0.08
    )


def test_spark_follows_the_order(spark, tmp_path):
    model = id3sql.fit(to_spark(spark, SHIRTS, tmp_path), "y", ordered={"size": SIZES})
    assert_same_trees(model, id3sql.fit(SHIRTS, "y", ordered={"size": SIZES}))
    new = to_spark(spark, numbered(pa.table({"size": SIZES})), tmp_path)
    for method in ("udf", "sql"):
        assert column(model.predict(new, method=method), "prediction") == list("aaabbb")
    to_spark(spark, SHIRTS, tmp_path).createOrReplaceTempView("shirts")
    assert spark.sql(model.gain_query(table="shirts")).first().split == "<= M"


@pytest.mark.parametrize("dtype", [int, float])
def test_numbers_take_the_order_that_is_given(dtype):
    table = pd.DataFrame({"month": np.array([11, 12, 1, 2], dtype), "y": list("aabb")})
    for levels in ([10, 11, 12, 1, 2, 3], ["10", "11", "12", "1", "2", "3"]):
        model = id3sql.fit(table, "y", ordered={"month": levels})
        assert outline(model) == {"month in {10, 11, 12}": "a", "month in {1, 2, 3}": "b"}


def test_a_category_of_numbers_is_a_set_unless_it_is_ordered():
    table = pd.DataFrame({"store": [1, 2, 3, 4] * 2, "y": list("abab") * 2})
    model = id3sql.fit(table.astype({"store": "category"}), "y", algorithm="cart")
    assert outline(model) == {"store in {2, 4}": "b", "store in {1, 3}": "a"}
    assert list(model.predict(table).prediction) == list(table.y)
    ordered = table.astype({"store": pd.CategoricalDtype(ordered=True)})
    assert_same_trees(id3sql.fit(ordered, "y"), id3sql.fit(table, "y"))


@pytest.mark.parametrize(
    "ordered, message",
    [
        ({"size": ["S", "M", "L"]}, "has 'XL', which its order does not list"),
        ({"size": [*SIZES, "S"]}, "listed once"),
        ({"size": [*SIZES, None]}, "none may be missing"),
        ({"size": set(SIZES)}, "lowest first"),
        (["size"], "lowest first"),
        ({"sizes": SIZES}, "Did you mean 'size'"),
        ({"y": ["a", "b"]}, "is the label"),
        ({"n": ["one"]}, "not all integer"),
        ({"n": [1, 1.5]}, "not all integer"),
    ],
)
def test_a_faulty_order_is_refused(ordered, message):
    with pytest.raises(id3sql.Id3SqlError, match=message):
        id3sql.fit(SHIRTS.assign(n=1), "y", ordered=ordered)


def test_the_spark_engine_keeps_a_parquet_files_order(spark, tmp_path, monkeypatch):
    monkeypatch.setattr(SparkTables, "session", spark)
    declared = SHIRTS.astype({"size": pd.CategoricalDtype(SIZES, ordered=True)})
    declared.astype({"y": pd.CategoricalDtype(ordered=True)}).to_parquet(tmp_path / "t.parquet")
    command = ["fit", str(tmp_path / "t.parquet"), "-l", "y", "-o", str(tmp_path / "m.json")]
    assert run([*command, "--engine", "spark"]) == 0
    assert outline(id3sql.load(tmp_path / "m.json")) == EXPECTED
