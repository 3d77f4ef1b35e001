"""A fit leaves the user's Spark session as it found it, and notices a source that changes."""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from comparing import assert_same_trees
from conftest import SPARK_KIND
from generators import random_table
from pyspark.sql import functions as F
from sparking import to_spark

import id3sql
from id3sql.backends.binned.spark import engine
from id3sql.backends.in_place.spark_table import DROPPING_THREAD


@pytest.fixture(autouse=True)
def distributed(monkeypatch):
    monkeypatch.setattr("id3sql.backends.choice.SMALL_CELLS", 0)


def views(spark):
    """Once those of collected models are dropped, which threads do."""
    gc.collect()
    for thread in threading.enumerate():
        if thread.name == DROPPING_THREAD:
            thread.join()
    return {row.viewName for row in spark.sql("SHOW VIEWS").collect()}


@pytest.fixture
def persisted(spark, monkeypatch):
    """The frames that get persisted."""
    kind, frames = type(spark.range(1)), []
    persist = kind.persist

    def recording(frame, *args):
        frames.append(persist(frame, *args))
        return frames[-1]

    monkeypatch.setattr(kind, "persist", recording)
    return frames


@pytest.mark.parametrize("failure", [None, RuntimeError, KeyboardInterrupt])
def test_views_caches_and_settings_are_as_before(spark, tmp_path, monkeypatch, persisted, failure):
    def state():
        return views(spark), spark.sql("SET").collect()

    def fail(frame):
        if "splits" in frame.columns:
            raise failure
        return download(frame)

    frame, download = to_spark(spark, random_table(1, 800), tmp_path), engine.download
    monkeypatch.setattr("id3sql.backends.binned.backend._MAX_COLLECTED_COUNTS", 0)  # So that it makes a view.
    before = state()
    if failure is None:
        id3sql.fit(frame, "y", max_depth=1)
    else:
        monkeypatch.setattr(engine, "download", fail)
        with pytest.raises(failure):
            id3sql.fit(frame, "y")
    assert state() == before
    assert persisted or "no-cache" in SPARK_KIND
    assert not any(each.storageLevel.useMemory for each in persisted)


def test_an_in_place_fits_view_lasts_only_as_long_as_its_statements(spark, tmp_path):
    frame, before = to_spark(spark, random_table(1, 50, kinds=["text"]), tmp_path), views(spark)
    with pytest.raises(id3sql.Id3SqlError, match="no rows"):
        id3sql.fit(frame.where("text = 'z'"), "y", strategy="sql")
    assert views(spark) == before
    query = id3sql.fit(frame, "y", strategy="sql", max_depth=1).queries[0]
    assert len(views(spark) - before) == 1 and spark.sql(query.sql).collect()
    del query
    assert views(spark) == before


@pytest.mark.skipif("no-cache" in SPARK_KIND, reason="there is no cache to keep")
def test_concurrent_fits_keep_apart_and_keep_the_callers_cache(spark, tmp_path):
    table = random_table(2, 800)
    frame = to_spark(spark, table, tmp_path).cache()
    depths = [1, 2, 2, 3]
    with ThreadPoolExecutor(len(depths)) as threads:
        models = list(threads.map(lambda depth: id3sql.fit(frame, "y", max_depth=depth), depths))
    for model, depth in zip(models, depths, strict=True):
        assert_same_trees(model, id3sql.fit(table, "y", max_depth=depth))
    assert frame.storageLevel.useMemory
    frame.unpersist()


@pytest.mark.parametrize("max_depth", [1, 3])
def test_a_changing_source_without_a_cache_is_an_error(spark, monkeypatch, max_depth):
    def refuse(frame):
        raise RuntimeError("no cache here")

    def coin(row):
        import random

        return random.choice("ht")

    monkeypatch.setattr(type(spark.range(1)), "persist", refuse)
    rows = spark.range(600).select(F.udf(coin).asNondeterministic()("id").alias("x"), "id")
    rows = rows.selectExpr("x", "id % 3 AS z", "x = 'h' AND id % 3 = 0 AS y")
    with pytest.raises(id3sql.Id3SqlError, match="changed between two scans"):
        id3sql.fit(rows, "y", max_depth=max_depth)


def test_each_group_gets_a_task_of_its_own(spark):
    addresses = spark.createDataFrame([(each,) for each in engine._partition_keys(7)], "address int")
    placed = addresses.repartition(7, "address").select("address", F.spark_partition_id()).collect()
    assert [partition for _, partition in sorted(placed, key=lambda row: row[1])] == list(range(7))
