"""Opening whatever the user gave as `data`."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from id3sql.core.options import Options
from id3sql.io.database.opening import is_database, open_database, refuse_whole_database
from id3sql.io.database.table import Table
from id3sql.io.sources import library_of, local_source


def is_spark(data: Any) -> bool:
    return data.driver == "spark" if isinstance(data, Table) else library_of(data) == "pyspark"


@contextmanager
def open_source(data: Any, memory_limit: int | None = None, **file_hints: Any) -> Iterator[Any]:
    """A `SparkSource`, a `SqlSource` or a `LocalSource`. `file_hints` are those of `open_file`."""
    if is_spark(data):
        from id3sql.io.spark.source import SparkSource

        is_table = isinstance(data, Table)
        yield SparkSource(data.connection.sql(data.sql), data.table_sql) if is_table else SparkSource(data)
    elif is_database(data):
        with open_database(data) as source:
            yield source
    else:
        if isinstance(data, str | os.PathLike):
            refuse_whole_database(os.fspath(data))
        yield local_source(data, memory_limit=memory_limit and memory_limit // 3, **file_hints)


def training_hints(label: str, options: Options) -> dict[str, Any]:
    """What `open_file` needs to read a file to learn from."""
    used = None if options.features is None else [*options.features, *options.role_columns.values()]
    categorical = [*options.categorical, *(options.ordered or ())]
    return {"label": label, "categorical": categorical, "ignored": options.exclude, "used": used}
