"""The in-process engine: threads map the blocks, which spill to disk when large, and DuckDB runs the SQL."""

from __future__ import annotations

import functools
import pickle
import tempfile
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pyarrow as pa

from id3sql.backends.binned.engine import Blocks, Build, Engine, run_steps
from id3sql.core.data.columns import Column
from id3sql.core.data.conversion import batch_cells
from id3sql.core.errors import Id3SqlError
from id3sql.core.machine import connect_duckdb, default_memory_limit
from id3sql.core.sql.dialects import DUCKDB
from id3sql.io.database.duckdb_source import run_on_duckdb
from id3sql.io.sources import LocalSource

_LEAST_FOR_DUCKDB = 256 * 2**20


class _Shared:
    """An iterator that several threads draw from."""

    def __init__(self, items: Iterable[Any]) -> None:
        self.items = iter(items)
        self.lock = threading.Lock()

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        with self.lock:
            return next(self.items)


class _Store:
    """Items in memory, or in one file once the engine has used its allowance."""

    def __init__(self, engine: ThreadEngine) -> None:
        self.engine = engine
        self.items: list[Any] = []
        self.size = 0
        self.file: Path | None = None
        self.writing = threading.Lock()

    def add(self, item: Any) -> None:
        buffers: list[pickle.PickleBuffer] = []  # Pickling out of band measures the arrays without a copy.
        size = len(pickle.dumps(item, 5, buffer_callback=buffers.append))
        size += sum(memoryview(buffer).nbytes for buffer in buffers)
        with self.engine.lock:
            if size <= self.engine.allowance:
                self.engine.allowance -= size
                self.size += size
                self.items.append(item)
                return
            self.file = self.file or Path(self.engine.spill_folder, uuid.uuid4().hex)
        with self.writing, self.file.open("ab") as file:
            pickle.dump(item, file, 5)

    def __iter__(self) -> Iterator[Any]:
        yield from self.items
        if self.file:
            with self.file.open("rb") as file:
                while file.peek(1):
                    yield pickle.load(file)

    def clear(self) -> None:
        if self.file:
            self.file.unlink()
        with self.engine.lock:
            self.engine.allowance += self.size
        self.items, self.size, self.file = [], 0, None


class ThreadEngine(Engine):
    """`Blocks.stored` is one iterable that all threads share, or a list with a store for each group."""

    def __init__(self, memory_limit: int | None = None) -> None:
        super().__init__()
        self.memory_limit = memory_limit or default_memory_limit()
        self.allowance = self.memory_limit // 3
        self.most_task_memory = self.memory_limit // (3 * self.slots)
        self.lock = threading.Lock()
        self._stopping = False

    @property
    def slots(self) -> int:
        return max(1, min(pa.cpu_count(), self.memory_limit // 2**27))

    @functools.cached_property
    def spill_folder(self) -> str:
        return self.cleanup.enter_context(tempfile.TemporaryDirectory(prefix="id3sql-"))

    def scan(self, source: LocalSource, columns: Sequence[Column]) -> Blocks:
        batches = source.read(list(dict.fromkeys(column.name for column in columns)))
        return Blocks(batches).map(lambda part: (batch_cells(batch, columns) for batch in part))

    def keep_apart(self, blocks: Blocks, kind: type) -> tuple[Blocks, Blocks]:
        stores = _Store(self), _Store(self)
        self._run(blocks, lambda item: stores[isinstance(item, kind)].add(item))
        return Blocks(stores[0]), Blocks(stores[1])

    def release(self, blocks: Blocks) -> None:
        for store in blocks.stored if isinstance(blocks.stored, list) else [blocks.stored]:
            store.clear()

    def regroup(self, blocks: Blocks, n_groups: int) -> Blocks:
        stores = [_Store(self) for _ in range(n_groups)]
        self._run(blocks, lambda pair: stores[pair[0]].add(pair))
        return Blocks(stores)

    def collect(self, blocks: Blocks) -> list[Any]:
        items: list[Any] = []
        self._run(blocks, items.append)
        return items

    def query(self, batches: Blocks, schema: pa.Schema, build: Build, purpose: str) -> pa.Table:
        import duckdb

        sql = build(DUCKDB, "open_rows", 1).text
        failures: list[BaseException] = []

        def produce() -> Iterator[pa.RecordBatch]:
            try:
                yield from run_steps(batches.steps, batches.stored)
            except BaseException as failure:  # DuckDB would pass on only its text.
                failures.append(failure)

        self._database.register("open_rows", _Stream(pa.RecordBatchReader.from_batches(schema, produce())))
        with self.logged(sql, purpose):
            try:
                result = run_on_duckdb(self._database, sql)
            except duckdb.OutOfMemoryException as error:
                raise Id3SqlError("The counts of one level exceed memory_limit. Raise it.") from error
        if failures:
            raise failures[0]
        return result

    @functools.cached_property
    def _database(self) -> Any:
        database = connect_duckdb(
            threads=self.slots,
            memory_limit=f"{max(self.memory_limit // 3, _LEAST_FOR_DUCKDB)}B",
            temp_directory=self.spill_folder,
            preserve_insertion_order=False,
        )
        return self.cleanup.enter_context(database)

    def _run(self, blocks: Blocks, take: Callable[[Any], None]) -> None:
        def work(partition: Iterable[Any]) -> None:
            for item in run_steps(blocks.steps, self._until_stopped(partition)):
                take(item)
                if self._stopping:
                    return

        def watched(partition: Iterable[Any]) -> None:
            try:
                work(partition)
            except _Stopped:
                pass
            except BaseException:
                self._stopping = True
                raise

        grouped = isinstance(blocks.stored, list)
        with ThreadPoolExecutor(self.slots) as pool:
            try:
                list(pool.map(watched, blocks.stored if grouped else [_Shared(blocks.stored)] * self.slots))
            except BaseException:
                self._stopping = True
                raise

    def _until_stopped(self, items: Iterable[Any]) -> Iterator[Any]:
        for item in items:
            if self._stopping:
                raise _Stopped
            yield item


class _Stopped(Exception):
    """Another thread has failed, or the user has interrupted."""


class _Stream:
    """Offers only Arrow's C stream, so that DuckDB does not import pyarrow.dataset and pandas."""

    def __init__(self, reader: pa.RecordBatchReader) -> None:
        self.reader = reader

    def __arrow_c_schema__(self) -> Any:
        return self.reader.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        return self.reader.__arrow_c_stream__(requested_schema)
