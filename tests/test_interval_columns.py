"""`predict(interval=...)` on every route, with intervals that are made by hand."""

from dataclasses import replace

import duckdb
import numpy as np
import pandas as pd
import pytest
from sql_engines import Sqlite

import id3sql
from id3sql import Id3SqlError
from id3sql.core.model.intervals import Intervals

RANDOM = np.random.default_rng(0)
ROWS = pd.DataFrame({"shop": RANDOM.choice(["a", "b"], 300), "size": RANDOM.integers(0, 4, 300)})
PRICES = 10.0 * ROWS["size"]
SPREADS = np.where(ROWS.shop == "a", 1.0, 5.0) + (ROWS["size"] > 2)


@pytest.fixture(scope="module")
def model():
    """Only the spread depends on the shop. Errors over their spread are even from -1 to 3."""
    prices, spreads = (
        id3sql.fit(ROWS.assign(y=y), "y", task="regression", prune="none") for y in (PRICES, SPREADS)
    )
    assert list(prices.column_types) == ["size"]
    return replace(prices, features=spreads.features, intervals=Intervals(spreads.nodes, np.array([-1.0, 3])))


def assert_half_interval(scored, name="prediction"):
    assert list(scored.columns[-3:]) == [name, f"{name}_low", f"{name}_high"]
    np.testing.assert_allclose(scored[f"{name}_low"], PRICES, atol=1e-9)
    np.testing.assert_allclose(scored[f"{name}_high"], PRICES + 2 * SPREADS, atol=1e-9)


def test_tables_files_and_sql_give_the_bounds(model, tmp_path):
    ROWS.to_csv(tmp_path / "rows.csv", index=False)
    assert_half_interval(model.predict(ROWS, interval=0.5, output="price"), "price")
    assert_half_interval(model.predict(tmp_path / "rows.csv", interval=0.5))
    assert_half_interval(pd.read_sql(model.to_sql("t", "sqlite", interval=0.5), sqlite_with_rows()))
    connection = duckdb.connect()
    connection.from_df(ROWS).create("t")
    lazy = model.predict(id3sql.Table(connection, "t"), interval=0.5)
    assert_half_interval(connection.sql(lazy.sql).df())


def sqlite_with_rows():
    connection = Sqlite().connection
    ROWS.to_sql("t", connection, index=False)
    return connection


@pytest.mark.slow
@pytest.mark.parametrize("method", ["udf", "sql"])
def test_spark_gives_the_bounds(spark, model, method):
    assert_half_interval(model.predict(spark.createDataFrame(ROWS), interval=0.5, method=method).toPandas())


def test_only_the_interval_needs_the_columns_of_its_width(model):
    np.testing.assert_allclose(model.predict(ROWS[["size"]]).prediction, PRICES, atol=1e-9)
    with pytest.raises(Id3SqlError, match=r"no column 'shop'.*width of the interval"):
        model.predict(ROWS[["size"]], interval=0.9)


def test_refusals(model):
    for share in (0, 1, 90, True, "0.9", float("nan")):
        with pytest.raises(Id3SqlError, match="between 0 and 1"):
            model.predict(ROWS, interval=share)
    with pytest.raises(Id3SqlError, match=r"held no rows out.*cv=5"):
        replace(model, intervals=None).predict(ROWS, interval=0.9)
    with pytest.raises(Id3SqlError, match="for regression"):
        id3sql.fit(ROWS, "shop").predict(ROWS, interval=0.9)
    with pytest.raises(Id3SqlError, match="already has a column 'prediction_low'"):
        model.predict(ROWS.assign(prediction_low=0), interval=0.9)
