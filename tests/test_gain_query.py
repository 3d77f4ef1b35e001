"""A node's gain query, run over the training table, returns the gain that the model stored."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest
from sql_engines import DuckDb, Spark
from sql_tables import AWKWARD, awkward_table, typed_table

import id3sql

SAMPLES = Path(__file__).parents[1] / "sample_data"
FITS = {
    "id3": {},
    "c45": {
        "algorithm": "c45",
        "min_samples_leaf": 9,
        "categorical": ["count", "single", "day"],
    },
    "cart": {"algorithm": "cart", "max_depth": 4, "categorical": ["money", "zoned"]},
    "binned": {"algorithm": "cart", "criterion": "entropy", "max_depth": 4, "max_bins": 6},
    "counts": {"algorithm": "c45", "frequency": "copies"},
    "counts and weights": {"frequency": "copies", "weight": "whole"},
    "fractional weights": {"weight": "whole", "class_weight": "balanced", "max_bins": 6},
    "regression": {"task": "regression", "max_depth": 4, "weight": "whole"},
    "few leaves": {"max_leaves": 5},
}


def gain_table(engine, model, node=0, table="t"):
    names, rows = engine.run(model.gain_query(node, table, engine.dialect))
    return [dict(zip(names, row, strict=True)) for row in rows]


def assert_gains_match(engine, model, table, most=4):
    engine.load(table)
    splits = np.flatnonzero(model.nodes.n_children)
    assert len(splits)
    for place in splits[np.unique(np.linspace(len(splits) - 1, 0, most).astype(int))]:
        node, found = model.node(place), gain_table(engine, model, place)
        assert sorted(row["feature"] for row in found) == sorted(each.name for each in model.features)
        assert (found[0]["feature"], found[0]["gain"]) == (node.feature, pytest.approx(node.gain, abs=1e-9))


def fitted(name, seed):
    table = typed_table(seed, n_classes=2 + seed % 2)
    table = table.append_column("copies", pa.array(np.arange(table.num_rows) % 3))
    label, other = ("price", "y") if name == "regression" else ("y", "price")
    return id3sql.fit(table, label=label, exclude=[other], prune="none", **FITS[name]), table


@pytest.mark.parametrize("name", FITS)
@pytest.mark.parametrize("seed", [pytest.param(0, marks=pytest.mark.slow), 1])
def test_every_option(name, seed):
    assert_gains_match(DuckDb(), *fitted(name, seed))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "seed"), [("c45", 0), ("cart", 1), ("fractional weights", 0), ("regression", 0)]
)
def test_on_spark(spark, tmp_path, name, seed):
    assert_gains_match(Spark(spark, tmp_path), *fitted(name, seed), most=1)


@pytest.mark.parametrize(
    "kind", ["duckdb", pytest.param("spark", marks=[pytest.mark.spark, pytest.mark.slow])]
)
def test_awkward_names_and_values(kind, request, tmp_path):
    engine = DuckDb() if kind == "duckdb" else Spark(request.getfixturevalue("spark"), tmp_path)
    table = awkward_table()
    assert_gains_match(engine, id3sql.fit(table, label=AWKWARD[0], prune="none"), table, most=1)


@pytest.mark.parametrize("column", ["single", "double", "money", "count", "large", "day", "moment", "zoned"])
@pytest.mark.parametrize("max_bins", [pytest.param(8, marks=pytest.mark.slow), 255])
def test_each_type_alone(column, max_bins):
    table = typed_table(2).select([column, "y"])
    model = id3sql.fit(table, label="y", algorithm="cart", prune="none", max_depth=3, max_bins=max_bins)
    assert_gains_match(DuckDb(), model, table, most=3)


@pytest.mark.parametrize("classes", [["rows", "values"], ["A", "a"], [True, False], [-1, 1], [0.5, 1.5]])
def test_any_classes(classes):
    table = pa.table({"x": ["a", "a", "b", "b"], "y": [*classes, classes[0], None]})
    assert_gains_match(DuckDb(), id3sql.fit(table, label="y"), table)


def test_a_column_of_many_values_does_not_win_by_chance():
    random = np.random.default_rng(0)
    signal = random.integers(2, size=600)
    labels = np.where(random.random(600) < 0.4, signal, random.integers(2, size=600))
    table = pa.table({"noise": random.integers(200, size=600).astype(str), "signal": signal, "y": labels})
    engine, model = DuckDb(), id3sql.fit(table, label="y")
    assert_gains_match(engine, model, table)
    winner, noise = gain_table(engine, model)
    assert noise["gain"] > winner["gain"]
    assert noise["merit"] is None


def test_a_column_of_many_values_keeps_its_signal_under_its_own_split(tmp_path):
    random = np.random.default_rng(0)
    shop, other = random.integers(300, size=3000), random.random(3000).round(1)
    table = pa.table({"shop": shop.astype(str), "other": other, "y": random.random(3000) < shop / 300})
    id3sql.fit(table, label="y", algorithm="cart", max_depth=2).save(tmp_path / "m.json")
    model = id3sql.load(tmp_path / "m.json")
    assert [node.feature for node in (model.root, *model.root.children)] == ["shop"] * 3
    assert_gains_match(DuckDb(), model, table)
    assert "Split on shop" in str(model.show_work(table))


@pytest.mark.parametrize(
    "kind", ["duckdb", pytest.param("spark", marks=[pytest.mark.spark, pytest.mark.slow])]
)
def test_columns_whose_values_the_model_omits_get_the_gains_that_training_saw(kind, request, tmp_path):
    engine = DuckDb() if kind == "duckdb" else Spark(request.getfixturevalue("spark"), tmp_path)
    table = typed_table(3).drop_columns(["price"])
    id3sql.fit(table, label="y", max_depth=0).save(tmp_path / "m.json")
    model = id3sql.load(tmp_path / "m.json")
    assert all(feature.n_omitted for feature in model.features)
    engine.load(table)
    ranked = id3sql.rank_features(table, "y").to_pydict()
    expected = dict(zip(ranked["feature"], ranked["gain"], strict=True))
    assert {row["feature"]: row["gain"] for row in gain_table(engine, model)} == pytest.approx(expected)


@pytest.mark.parametrize("name", ["t", "melted", "totals"])
def test_the_loan_table_gives_the_textbooks_gains(name):
    engine, table = DuckDb(), pyarrow.csv.read_csv(SAMPLES / "loan.csv")
    engine.load(table, name)
    found = gain_table(engine, id3sql.fit(table, label="label"), table=name)
    assert list(found[0]) == ["feature", "entropy", "conditional_entropy", "gain"]
    assert [(row["feature"], round(row["gain"], 3)) for row in found] == [
        ("isHouse", 0.42),
        ("credit", 0.363),
        ("isWork", 0.324),
        ("age", 0.083),
    ]


def test_splits_are_in_the_users_terms():
    table = pa.table(
        {
            "age": [1.5, 2.5, None, 7.0, 8.0],
            "day": pa.array([0, 1, 2, 30, 31], pa.date32()),
            "colour": ["red", None, "blue", "green", "green"],
            "score": [1, 1, 1, None, None],
            "same": [1] * 5,
            "y": ["b", "b", "b", "a", "a"],
        }
    )
    engine = DuckDb()
    engine.load(table)
    found = gain_table(engine, id3sql.fit(table, label="y", algorithm="cart", prune="none"))
    assert {row["feature"]: row["split"] for row in found} == {
        "age": "<= 2.5 or missing",
        "day": "<= 1970-01-03",
        "colour": "in {blue, missing, red}",
        "score": "is not missing",
        "same": None,
    }


def test_a_pure_leaf_has_no_gains():
    engine, table = DuckDb(), pa.table({"x": ["a", "b"], "y": ["no", "yes"]})
    engine.load(table)
    assert gain_table(engine, id3sql.fit(table, label="y"), node=1) == [
        {"feature": "x", "entropy": 0, "conditional_entropy": 0, "gain": 0}
    ]


def test_refusals():
    table = typed_table(0, n_rows=30)
    with pytest.raises(id3sql.Id3SqlError, match="For 'snowflake' there is to_sql"):
        id3sql.fit(table, label="y").gain_query(dialect="snowflake")
    with pytest.raises(id3sql.Id3SqlError, match="random sample"):
        id3sql.fit_forest(table, label="y", n_estimators=2).trees[0].gain_query()
