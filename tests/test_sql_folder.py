"""The files in sql/ are up to date, run, and give the figures of the samples' trees."""

import runpy
from pathlib import Path

import pytest
from sql_engines import DuckDb, Spark

import id3sql

ROOT = Path(__file__).parents[1]
GENERATOR = runpy.run_path(str(ROOT / "sql" / "generate.py"))


def test_the_files_are_not_stale():
    saved = {path: path.read_text(encoding="utf-8") for path in (ROOT / "sql").rglob("*.sql")}
    assert saved == GENERATOR["files"](), "Run: python sql/generate.py"


def assert_steps_hold(engine, execute, sample):
    label = GENERATOR["LABELS"][sample]
    model = id3sql.fit(ROOT / "sample_data" / f"{sample}.csv", label=label)
    root = model.root
    first, *others = (
        path.read_text("utf-8") for path in sorted((ROOT / "sql" / engine.dialect / sample).iterdir())
    )
    execute(first)
    melt, entropy, conditional, gains, best, predicted = (
        [dict(zip(names, row, strict=True)) for row in rows] for names, rows in map(engine.run, others)
    )
    assert sum(row["n"] for row in melt) == root.n_rows * len(model.features)
    left = min(row["conditional_entropy"] for row in conditional)
    assert entropy[0]["entropy"] - left == pytest.approx(root.gain)
    assert (gains[0]["feature"], gains[0]["gain"]) == (root.feature, pytest.approx(root.gain))
    assert [row["feature"] for row in best] == [root.feature] * len(root.children)
    right = sum(row["prediction"] == row[label] for row in predicted)
    assert right / root.n_rows == pytest.approx(model.training_score)


@pytest.mark.parametrize("sample", GENERATOR["LABELS"])
def test_on_duckdb(sample):
    engine = DuckDb()
    assert_steps_hold(engine, engine.connection.execute, sample)


@pytest.mark.slow
@pytest.mark.parametrize("sample", ["loan", "weather-numeric"])
def test_on_spark(spark, tmp_path, sample):
    assert_steps_hold(Spark(spark, tmp_path), spark.sql, sample)
