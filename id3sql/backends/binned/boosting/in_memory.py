"""Rows that fit this process's memory. Each thread keeps a shard of them through all the rounds."""

from __future__ import annotations

import functools
import queue
import threading
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from id3sql.backends.binned.boosting.store import RowStore
from id3sql.core.data.bin_mapper import Rows, join_rows
from id3sql.kernel.boosting.grower import grow_single_shard
from id3sql.kernel.boosting.shard import Shard, ShardRows, TreeTask
from id3sql.kernel.boosting.splitter import new_scratch, split_batch
from id3sql.kernel.boosting.tree import GrowthParams

# With less, waiting for a thread takes longer than its work.
_MIN_ROWS_A_SHARD, _MIN_CELLS_A_SHARD = 10_000, 400_000


class Workers:
    """Threads that each take one call at a time. A pool of futures costs several times as much a call."""

    def __init__(self, n_threads: int) -> None:
        self.n_threads = n_threads
        self._calls: list[queue.SimpleQueue[Any]] = [queue.SimpleQueue() for _ in range(n_threads - 1)]
        self._results: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._threads = [threading.Thread(target=self._serve, args=(calls,)) for calls in self._calls]
        self.is_stopping = False

    def __enter__(self) -> Self:
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *failure: Any) -> None:
        self.is_stopping = True
        for calls in self._calls:
            calls.put(None)
        for thread in self._threads:
            thread.join()

    def map(self, function: Callable[[int], Any], count: int) -> list[Any]:
        """The function's results for 0, 1 and so on, up to `n_threads`. This thread takes 0."""
        for index in range(1, count):
            self._calls[index - 1].put((function, index))
        results = [function(0)] * count
        for _ in range(1, count):
            index, results[index], failure = self._results.get()
            if failure is not None:
                raise failure
        return results

    def _serve(self, calls: queue.SimpleQueue[Any]) -> None:
        for function, index in iter(calls.get, None):
            try:
                self._results.put((index, function(index), None))
            except BaseException as failure:
                self._results.put((index, None, failure))


def n_shards(n_rows: int, n_features: int, n_threads: int) -> int:
    return max(min(n_threads, n_rows // _MIN_ROWS_A_SHARD, n_rows * n_features // _MIN_CELLS_A_SHARD), 1)


class InMemoryStore(RowStore):
    def __init__(
        self,
        params: GrowthParams,
        histograms: np.ndarray,
        blocks: Sequence[Rows],
        n_scores: int,
        workers: Workers,
    ) -> None:
        count = n_shards(sum(block.size for block in blocks), len(params.categorical), workers.n_threads)
        super().__init__(params, histograms, max_batch=1 if count == 1 else params.max_leaves)

        def make_shard(index: int) -> Shard:
            # Some of each block, so that the shards share every node even if the table is sorted.
            parts = [
                block.part(slice(block.size * index // count, block.size * (index + 1) // count))
                for block in blocks
            ]
            rows = ShardRows.of(join_rows(parts), params.subsample)
            return Shard(params, rows, np.zeros((n_scores, len(rows.targets))))

        self._workers, self._shards = workers, workers.map(make_shard, count)
        self._partials = np.empty((count, len(self.tree.batch), *self.histograms.shape[1:]), np.int64)
        self._scratches = [new_scratch(params) for _ in self._shards]

    def reduce(self, function: Callable[[Shard], Any], merge: Callable[[Any, Any], Any]) -> Any:
        return functools.reduce(merge, self._map(lambda index: function(self._shards[index])))

    def set_base(self, base: np.ndarray) -> None:
        for shard in self._shards:
            shard.scores[:] = base[:, None]

    def grow(self, task: TreeTask) -> None:
        if len(self._shards) > 1:
            super().grow(task)
            return
        self._shards[0].start(task)
        arrays = (self._shards[0].arrays, self.histograms, self._partials, self.scratch)
        self.call_compiled(grow_single_shard, self.params, task.objective, self.tree, *arrays)

    def count_batch(self, task: TreeTask) -> tuple[np.ndarray, int]:
        squares = self._map(
            lambda index: self._shards[index].count_batch(task, self.tree, self._partials[index])
        )
        return self._partials, sum(squares)

    def split_batch(self, task: TreeTask, partials: np.ndarray, squares: int) -> None:
        shared, count = (self.params, task.objective, self.tree, self.histograms, partials), len(self._shards)
        self._map(
            lambda index: self.call_compiled(
                split_batch, *shared, self._scratches[index], squares, index, count
            )
        )

    def add_tree(self, task: TreeTask) -> None:
        self._map(lambda index: self._shards[index].add_tree(task, self.tree))

    def _map(self, function: Callable[[int], Any]) -> list[Any]:
        return self._workers.map(function, len(self._shards))
