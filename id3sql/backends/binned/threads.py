"""The in-process engine: threads map the blocks, which spill to disk when large, and DuckDB runs the SQL."""

from __future__ import annotations

import functools
import itertools
import pickle
import queue
import tempfile
import threading
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa

from id3sql.backends.binned.engine import Blocks, Engine, Step, run_steps
from id3sql.backends.private_duckdb import PrivateDuckDb, n_threads
from id3sql.core.data.columns import Column
from id3sql.core.data.conversion import batch_cells
from id3sql.core.sql.functions import DUCKDB_FUNCTIONS

_END = object()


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
    """`Blocks.stored` is one iterable, whose items go to any thread, or a list of stores, one a group."""

    functions = DUCKDB_FUNCTIONS

    def __init__(self, memory_limit: int) -> None:
        super().__init__()
        self.memory_limit = memory_limit
        self.allowance = self.memory_limit // 3
        self.max_task_memory = self.memory_limit // (3 * self.slots)
        self.lock = threading.Lock()
        self._stopping = False

    @property
    def slots(self) -> int:
        return n_threads(self.memory_limit)

    @functools.cached_property
    def spill_folder(self) -> str:
        return self.cleanup.enter_context(tempfile.TemporaryDirectory(prefix="id3sql-"))

    def scan(self, batches: Iterable[Any], columns: Sequence[Column]) -> Blocks:
        """From Arrow batches, blocks that are each a list of cells, one for each column."""
        return Blocks(batches).map(lambda part: (batch_cells(batch, columns) for batch in part))

    def persist_by_type(self, blocks: Blocks, kind: type) -> tuple[Blocks, Blocks]:
        stores = _Store(self), _Store(self)
        self._run(blocks, lambda item: stores[isinstance(item, kind)].add(item))
        return Blocks(stores[0]), Blocks(stores[1])

    def release(self, *blocks: Blocks) -> None:
        for each in blocks:
            for store in each.stored if isinstance(each.stored, list) else [each.stored]:
                store.clear()

    def repartition(self, blocks: Blocks, n_groups: int) -> Blocks:
        stores = [_Store(self) for _ in range(n_groups)]
        self._run(blocks, lambda pair: stores[pair[0]].add(pair))
        return Blocks(stores)

    def collect(self, blocks: Blocks) -> list[Any]:
        items: list[Any] = []
        self._run(blocks, items.append)
        return items

    def query(self, sql: str, batches: Blocks, schema: pa.Schema, n_tasks: int) -> pa.Table:
        counts = self.persist(batches)
        self._database.register(self.table_name, counts.stored, schema)
        result = self._database.run(sql)
        self.release(counts)
        return result

    @functools.cached_property
    def _database(self) -> PrivateDuckDb:
        return self.cleanup.enter_context(PrivateDuckDb(self.memory_limit))

    def _run(self, blocks: Blocks, take: Callable[[Any], None]) -> None:
        grouped, stored = isinstance(blocks.stored, list), iter(blocks.stored)
        first = deque(itertools.islice(stored, 2))
        if len(first) > 1:
            # Each is let go of as it is handed on.
            items = itertools.chain((first.popleft() for _ in range(2)), stored)
            self._run_on_threads(blocks.steps, items, grouped, take)
            return
        for partition in first if grouped else [first]:  # Starting threads would take longer than this.
            for item in run_steps(blocks.steps, partition):
                take(item)

    def _run_on_threads(
        self, steps: Sequence[Step], stored: Iterator[Any], grouped: bool, take: Callable[[Any], None]
    ) -> None:
        def work(partition: Iterable[Any]) -> None:
            try:
                for item in self._until_stopped(run_steps(steps, self._until_stopped(partition))):
                    take(item)
            except _Stopped:
                pass
            except BaseException:
                self._stopping = True
                raise

        waiting: queue.Queue[Any] = queue.Queue(1)
        partitions = stored if grouped else [self._taken(waiting) for _ in range(self.slots)]
        with ThreadPoolExecutor(self.slots) as pool:
            try:
                running = [pool.submit(work, partition) for partition in partitions]
                if not grouped:  # This thread reads, since a database's connection may be bound to it.
                    self._feed(waiting, itertools.chain(stored, [_END] * self.slots))
                for each in running:
                    each.result()
            except BaseException:
                self._stopping = True
                raise

    def _feed(self, waiting: queue.Queue[Any], items: Iterable[Any]) -> None:
        for item in items:
            while not self._stopping:
                with suppress(queue.Full):
                    waiting.put(item, timeout=0.05)
                    break
            if self._stopping:
                return

    def _taken(self, waiting: queue.Queue[Any]) -> Iterator[Any]:
        while not self._stopping:
            with suppress(queue.Empty):
                if (item := waiting.get(timeout=0.05)) is _END:
                    return
                yield item
        raise _Stopped

    def _until_stopped(self, items: Iterable[Any]) -> Iterator[Any]:
        for item in items:
            if self._stopping:
                raise _Stopped
            yield item


class _Stopped(Exception):
    """Another thread has failed, or the user has interrupted."""
