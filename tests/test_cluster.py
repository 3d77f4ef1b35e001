"""Fits in a Spark application of their own: on executors that lack id3sql or die, and under Ctrl-C."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import sysconfig
import textwrap
from pathlib import Path

import numpy as np
import pytest

pytestmark = pytest.mark.slow

PRELUDE = """
import contextlib, faulthandler, os, signal, sys, threading
import psutil, pytest
from pyspark.sql import SparkSession
from comparing import assert_same_trees
import id3sql

builder = SparkSession.builder.config("spark.ui.enabled", "false").config("spark.sql.shuffle.partitions", "4")
ROWS = ["id % 7 AS a", "string(hash(id) % 5) AS b", "hash(id, 1) % 50 AS c"]
ROWS.append("id % 7 + hash(id) % 5 > hash(id, 2) % 3 + 3 AS y")
"""


def run(script, tmp_path, **environment):
    environment = {
        **os.environ,
        "SPARK_LOCAL_IP": "127.0.0.1",
        "PYSPARK_PYTHON": sys.executable,
        **environment,
    }
    for inherited in ("SPARK_REMOTE", "SPARK_CONNECT_MODE_ENABLED", "SPARK_LOCAL_REMOTE", "SPARK_API_MODE"):
        environment.pop(inherited, None)
    # The tests' folder is on the driver's path alone.
    program = (
        f"import sys; sys.path.append({str(Path(__file__).parent)!r})" + PRELUDE + textwrap.dedent(script)
    )
    with (tmp_path / "log").open("w") as log:
        driver = subprocess.Popen(
            [sys.executable, "-c", program],
            cwd=tmp_path,
            env=environment,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        try:
            status = driver.wait(400)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(driver.pid, signal.SIGKILL)
    without_logging = re.sub(r"\n(\s+at |\d\d/\d\d/).*", "", (tmp_path / "log").read_text())
    assert status == 0, without_logging[-4000:]


def python_without(tmp_path, *packages):
    """An interpreter with the installed packages, but for those whose names hold one of these."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    site = next((tmp_path / "bare").glob("lib/*/site-packages"))
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if not any(name in entry.name for name in packages):
            (site / entry.name).symlink_to(entry)
    python = str(tmp_path / "bare" / "bin" / "python")
    assert subprocess.run([python, "-c", "import id3sql"], cwd=tmp_path, capture_output=True).returncode
    return python


def test_executors_without_id3sql_fit_and_predict_though_one_is_killed(tmp_path):
    script = """
        from id3sql.backends.binned.backend import BinnedBackend

        spark = builder.master("local-cluster[2,1,1024]").getOrCreate()
        rows = spark.range(100_000, numPartitions=4).selectExpr(*ROWS)
        finish, killed = BinnedBackend.grow_subtrees, []

        def kill_an_executor():
            for process in psutil.Process().children(recursive=True):
                with contextlib.suppress(psutil.Error):  # Some child has just ended.
                    if "org.apache.spark.executor.CoarseGrainedExecutorBackend" in process.cmdline():
                        process.kill()
                        return killed.append(process)

        def finish_with_a_loss(*arguments):
            killer = threading.Timer(0.3, kill_an_executor)
            killer.start()
            grown = finish(*arguments)
            killer.join()
            return grown

        BinnedBackend.grow_subtrees = finish_with_a_loss
        model = id3sql.fit(rows, "y", algorithm="cart", max_depth=6)
        BinnedBackend.grow_subtrees = finish
        local = rows.toPandas()
        assert killed
        assert_same_trees(model, id3sql.fit(local, "y", algorithm="cart", max_depth=6))
        assert model.predict(rows).toPandas()["prediction"].equals(model.predict(local)["prediction"])
    """
    run(script, tmp_path, PYSPARK_PYTHON=python_without(tmp_path, "id3sql", "duckdb"))


def test_executors_without_numba_are_told_what_to_install(tmp_path):
    script = """
        rows = builder.master("local[1]").getOrCreate().range(100_000).selectExpr(*ROWS)
        with pytest.raises(id3sql.Id3SqlError, match="pip install numba"):
            id3sql.fit(rows, "y")
    """
    run(script, tmp_path, PYSPARK_PYTHON=python_without(tmp_path, "id3sql", "numba"))


@pytest.mark.skipif(np.__version__ < "2", reason="the driver needs NumPy 2")
def test_a_driver_on_numpy_2_works_with_executors_on_numpy_1(tmp_path):
    uv, python = [sys.executable, "-m", "uv", "--quiet"], str(tmp_path / "old" / "bin" / "python")
    subprocess.run([*uv, "venv", "--python", sys.executable, tmp_path / "old"], check=True)
    packages = ["numpy==1.24.*", "pandas==2.2.*", "pyarrow==18.*", "numba", "xxhash"]
    subprocess.run([*uv, "pip", "install", "--python", python, *packages], check=True)
    script = """
        rows = builder.master("local[1]").getOrCreate().range(100_000).selectExpr(*ROWS)
        local = rows.toPandas()
        for fit, options in ((id3sql.fit, {"algorithm": "cart"}), (id3sql.fit_forest, {"n_estimators": 3})):
            model = fit(rows, "y", max_depth=4, **options)
            assert_same_trees(model, fit(local, "y", max_depth=4, **options))
            assert model.predict(rows).toPandas()["prediction"].equals(model.predict(local)["prediction"])
            assert model.evaluate(rows).accuracy == model.evaluate(local).accuracy
    """
    run(script, tmp_path, PYSPARK_PYTHON=python)


@pytest.mark.parametrize("session", ["master('local[1]')", "remote('local[1]')"])
def test_ctrl_c_stops_the_jobs(tmp_path, session):
    script = f"""
        signal.signal(signal.SIGINT, signal.default_int_handler)
        spark = builder.{session}.getOrCreate()
        # Many rows and then none, so the scan runs for hours and stores little.
        endless = spark.range(10**13, numPartitions=1).where("id < 100000 OR xxhash64(id) = 0")
        from id3sql.backends.binned.spark.engine import SparkEngine

        reduce = SparkEngine.reduce
        faulthandler.dump_traceback_later(120, exit=True)

        def reduce_until_interrupted(*arguments):
            threading.Timer(3, os.kill, (os.getpid(), signal.SIGINT)).start()
            return reduce(*arguments)

        SparkEngine.reduce = reduce_until_interrupted
        with pytest.raises(KeyboardInterrupt):
            id3sql.fit(endless.selectExpr(*ROWS), "y")
        assert spark.range(5).count() == 5  # It needs the only slot.
    """
    run(script, tmp_path)
