"""Choosing the engine for a table."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from id3sql.backends.binned.engine import Engine
from id3sql.backends.binned.threads import ThreadEngine
from id3sql.io.sources import library_of, local_source


def is_spark(data: Any) -> bool:
    return library_of(data) == "pyspark"


@contextmanager
def open_table(
    data: Any, *, gather_small: bool = True, memory_limit: int | None = None, **file_hints: Any
) -> Iterator[tuple[Engine, Any]]:
    """A table's engine and source. With `gather_small`, the driver holds a small Spark table."""
    if is_spark(data):
        from id3sql.backends.binned.spark.engine import SparkEngine
        from id3sql.io.spark.source import SparkSource

        source = SparkSource(data)
        with SparkEngine(source.session, gather_small) as engine:
            yield engine, source
    else:
        local = local_source(data, memory_limit=memory_limit and memory_limit // 3, **file_hints)
        with ThreadEngine(memory_limit) as embedded:
            yield embedded, local
