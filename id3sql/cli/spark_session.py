"""Starting a quiet local Spark, or joining a given one."""

from __future__ import annotations

import contextlib
import os
import shutil
import socket
import sys
import tempfile
import urllib.parse
import urllib.request
import warnings
from collections.abc import Iterator
from typing import IO, TYPE_CHECKING

from id3sql.core.errors import Id3SqlError
from id3sql.core.machine import usable_memory

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_CONNECT_PORT = 15002


@contextlib.contextmanager
def spark_session(master: str | None, remote: str | None) -> Iterator[SparkSession]:
    try:
        from pyspark.sql import SparkSession
    except ImportError:
        raise Id3SqlError(
            "--engine spark needs PySpark: pip install 'id3sql[spark]'. Without the flag, no Spark is needed."
        ) from None
    running = None if master or remote else SparkSession.getActiveSession()
    if running is not None:
        yield running
        return
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="pyspark")
        spark = _connect(remote) if remote else _launch(master or "local[*]")
        try:
            yield spark
        finally:
            with contextlib.suppress(Exception):  # A Spark that has died must not hide why.
                spark.stop()


@contextlib.contextmanager
def spark_faults() -> Iterator[None]:
    """Shorten Spark's failures, whose text is a JVM's stack trace, to their cause."""
    try:
        yield
    except Exception as error:
        if type(error).__module__.split(".")[0] not in ("pyspark", "py4j", "grpc"):
            raise
        raise Id3SqlError(f"Spark failed: {_cause(str(error))}") from error


def _cause(report: str) -> str:
    lines = [line.strip(" :") for line in report.splitlines() if line.strip()]
    telling = [line for line in lines if not line.startswith(("An error occurred while calling", "at "))]
    return (telling[0] if telling else "it gave no reason.")[:500]


def _connect(remote: str) -> SparkSession:
    from pyspark.sql import SparkSession

    _require_listener(remote)
    try:
        return SparkSession.builder.remote(remote).getOrCreate()
    except ImportError as error:
        raise Id3SqlError(f"--remote needs pip install 'pyspark[connect]': {_cause(str(error))}") from error


def _require_listener(remote: str) -> None:
    """Spark Connect retries a wrong address in silence for ten minutes."""
    try:
        # What follows the host may be a token, which no message should repeat.
        address = urllib.parse.urlsplit(remote.split(";")[0])
        host, port = address.hostname, address.port or _CONNECT_PORT
    except ValueError:
        host = None
    if host is None or address.scheme != "sc":
        raise Id3SqlError("--remote takes a Spark Connect address, such as sc://host:15002.")
    if {"grpc", "http", "https"} & urllib.request.getproxies().keys() and not urllib.request.proxy_bypass(
        host
    ):
        return
    try:
        socket.create_connection((host, port), timeout=15).close()
    except OSError as error:
        raise Id3SqlError(
            f"No Spark Connect server answers at {host}:{port}: {error.strerror or error}."
        ) from error


def _launch(master: str) -> SparkSession:
    from pyspark.sql import SparkSession

    java_home = os.environ.get("JAVA_HOME")
    if not shutil.which("java", path=os.path.join(java_home, "bin") if java_home else None):
        where = f" JAVA_HOME is {java_home}, which has no bin/java." if java_home else ""
        raise Id3SqlError(
            f"--engine spark needs Java 17 or later, such as Debian's openjdk-17-jre-headless.{where} "
            "Without the flag, no Java is needed."
        )
    builder = (
        SparkSession.builder.master(master).appName("id3sql").config("spark.ui.showConsoleProgress", "false")
    )
    if master.startswith("local"):
        os.environ["PYSPARK_PYTHON"] = sys.executable
        builder = (
            builder.config("spark.ui.enabled", "false")
            .config("spark.driver.host", "127.0.0.1")
            .config("spark.driver.bindAddress", "127.0.0.1")
            .config("spark.driver.memory", os.environ.get("SPARK_DRIVER_MEMORY") or _local_memory())
            .config("spark.driver.maxResultSize", "0")
            .config("spark.sql.shuffle.partitions", str(2 * (os.cpu_count() or 1)))
        )
    with tempfile.TemporaryFile() as log:
        try:
            with _output_to(log):
                return builder.getOrCreate()
        except Exception as error:
            log.seek(0)
            said = log.read().decode(errors="replace")
            if "UnsupportedClassVersionError" in said:
                raise Id3SqlError("This Java is too old for Spark. Install Java 17 or later.") from error
            reason = said if "JAVA_GATEWAY_EXITED" in str(error) and said.strip() else str(error)
            raise Id3SqlError(f"Spark did not start on {master}: {_cause(reason)}") from error


def _local_memory() -> str:
    """A third of the machine's, which leaves room for the Python workers."""
    return f"{min(max(usable_memory() // 3 >> 20, 1024), 24 * 1024)}m"


@contextlib.contextmanager
def _output_to(log: IO[bytes]) -> Iterator[None]:
    """A JVM that starts meanwhile keeps writing to `log`, and so stays out of the results."""
    sys.stdout.flush()
    saved = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    try:
        for descriptor in saved:
            os.dup2(log.fileno(), descriptor)
        yield
    finally:
        for descriptor, original in saved.items():
            os.dup2(original, descriptor)
            os.close(original)
