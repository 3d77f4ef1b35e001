"""The DuckDB that runs the SQL for a table in this process."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from typing import Any, Self

import pyarrow as pa

from id3sql.core.errors import Id3SqlError
from id3sql.core.machine import connect_duckdb
from id3sql.io.database.cancelling import cancellable

_MIN_MEMORY = 256 * 2**20


def n_threads(memory_limit: int) -> int:
    return max(1, min(pa.cpu_count(), memory_limit // 2**27))


class PrivateDuckDb:
    """It takes a third of `memory_limit`, and spills the rest to a temporary folder."""

    def __init__(self, memory_limit: int) -> None:
        self._cleanup = ExitStack()
        self._failures: list[BaseException] = []
        database = connect_duckdb(
            threads=n_threads(memory_limit),
            memory_limit=f"{max(memory_limit // 3, _MIN_MEMORY)}B",
            temp_directory=self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="id3sql-")),
            preserve_insertion_order=False,
        )
        self._connection = self._cleanup.enter_context(database)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: Any) -> None:
        self._cleanup.__exit__(*failure)

    def register(self, name: str, batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> None:
        """Let the next statement read the batches, once."""

        def produce() -> Iterator[pa.RecordBatch]:
            try:
                yield from batches
            except BaseException as failure:  # DuckDB would pass on only its text.
                self._failures.append(failure)

        self._connection.register(name, _Stream(pa.RecordBatchReader.from_batches(schema, produce())))

    def load(self, name: str, batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> None:
        """Copy the batches into a table."""
        self.register("batches", batches, schema)
        self._run(lambda: self._connection.execute(f"CREATE TABLE {name} AS FROM batches"))

    def run(self, sql: str) -> pa.Table:
        return self._run(lambda: self._connection.sql(sql).to_arrow_table())  # pa.table would import pandas.

    def _run(self, work: Callable[[], Any]) -> Any:
        import duckdb

        try:
            result = cancellable(work, self._connection.interrupt)
        except duckdb.OutOfMemoryException as error:
            raise Id3SqlError("The counts of one level exceed memory_limit. Raise it.") from error
        if self._failures:
            raise self._failures[0]
        return result


class _Stream:
    """Offers only Arrow's C stream, so that DuckDB does not import pyarrow.dataset and pandas."""

    def __init__(self, reader: pa.RecordBatchReader) -> None:
        self.reader = reader

    def __arrow_c_schema__(self) -> Any:
        return self.reader.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        return self.reader.__arrow_c_stream__(requested_schema)
