"""Spark as the binned backend's engine: DataFrames of serialized blocks, mapped by Python workers.

The source is scanned once, into the cache.
"""

from __future__ import annotations

import functools
import math
import time
import uuid
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pyarrow as pa
from pyspark.sql import functions as F

from id3sql.backends.binned.engine import Blocks, Engine, Step, run_steps
from id3sql.backends.binned.spark import serialized_blocks
from id3sql.backends.binned.spark.code_distribution import distribute, worker_errors
from id3sql.backends.binned.spark.read_ahead import run_reading_ahead
from id3sql.backends.binned.spark.row_encoding import RowEncoding
from id3sql.backends.binned.threads import ThreadEngine
from id3sql.core.data.columns import Column
from id3sql.core.errors import source_changed
from id3sql.core.sql.functions import SPARK_FUNCTIONS
from id3sql.io.spark.cancelling import cancellable
from id3sql.io.spark.source import SparkSource
from id3sql.io.spark.transfer import download, download_batches, schema_text
from id3sql.queries.profile import checksum

_MAX_COLLECTED_BYTES = 200 * 2**20  # Spark's driver has a heap of 1 GB by default.
# The driver merges this many partitions' results; fewer of a wide table, whose profiles are large.
_MAX_COLLECTED_PARTITIONS, _MAX_COLLECTED_COLUMNS = 16, 1000
_INPUT_BYTES_A_TASK = 32 * 2**20
_DESERIALIZE = (serialized_blocks.deserialize,)
_RECOUNT_SECONDS = 60  # A cluster may scale between fits.
_slots_of: weakref.WeakKeyDictionary[Any, tuple[float, int]] = weakref.WeakKeyDictionary()


class SparkEngine(Engine):
    """`Blocks.stored` is a DataFrame, whose Arrow batches the first step reads."""

    caches_cheaply = False
    functions = SPARK_FUNCTIONS

    def __init__(
        self, source: SparkSource, columns: Sequence[Column], memory_limit: int, notes: list[str]
    ) -> None:
        super().__init__()
        source.require_batch()
        self.session, self._source, self._columns, self._notes = source.session, source, columns, notes
        self._memory_limit = memory_limit
        self.table_name = f"id3sql_histograms_{uuid.uuid4().hex[:8]}"
        self._checksum: Any = None  # Taken if Spark refuses to cache.
        self.cleanup.enter_context(worker_errors())
        self.cleanup.enter_context(cancellable(self.session))
        self.cleanup.push(self._check_source)

    @property
    def slots(self) -> int:
        counted_at, slots = _slots_of.get(self.session, (-math.inf, 1))
        if time.monotonic() - counted_at > _RECOUNT_SECONDS:
            # A range has as many partitions as the cluster has cores.
            last = self.session.range(2**16).selectExpr("spark_partition_id()").tail(1)
            slots = last[0][0] + 1
            _slots_of[self.session] = time.monotonic(), slots
        return slots

    def scan(self) -> Blocks:
        """Blocks that are each a list of cells, one for each column."""
        source = self._source
        encoding = RowEncoding([source.read_as(column) for column in self._columns])
        expressions = encoding.expressions([source.stored(column) for column in self._columns])
        frame = source.numbered().selectExpr(
            *(f"{each} AS x{index}" for index, each in enumerate(expressions))
        )
        # Each Python task has a fixed cost, and a join leaves 200 partitions however few its rows are.
        input_bytes = source.plan.input_bytes
        wanted = 8 * self.slots if input_bytes is None else math.ceil(input_bytes / _INPUT_BYTES_A_TASK)
        n_partitions = max(wanted, 2 * self.slots)
        return Blocks(frame.coalesce(n_partitions), (encoding.blocks,), n_partitions)

    def persist_by_type(self, blocks: Blocks, kind: type) -> tuple[Blocks, Blocks]:
        if self._checksum is None:
            serialize = functools.partial(
                serialized_blocks.serialize, key_of=lambda item: isinstance(item, kind)
            )
            frame = self._mapped(blocks, serialize, serialized_blocks.SCHEMA)
            if blocks.steps[0] not in _DESERIALIZE and self._source.plan.may_draw_after_shuffle:
                frame = _behind_a_shuffle(frame, blocks.max_partitions)
            try:
                frame.persist()
            except Exception:  # Serverless compute may refuse, with errors of no one type.
                self._notes.append("This Spark refuses to cache, so each pass read the table again.")
                self._checksum = self._source_checksum()
            else:
                self.cleanup.callback(frame.unpersist)
                others, those = (
                    Blocks(frame.where(f"partition_key = {each}"), _DESERIALIZE, blocks.max_partitions)
                    for each in (0, 1)
                )
                return others, those
        return (
            blocks.map(functools.partial(filter, lambda item: not isinstance(item, kind))),
            blocks.map(functools.partial(filter, lambda item: isinstance(item, kind))),
        )

    def repartition(self, blocks: Blocks, n_groups: int) -> Blocks:
        keys = _partition_keys(n_groups)
        serialize = functools.partial(serialized_blocks.serialize, key_of=lambda pair: keys[pair[0]])
        frame = self._mapped(blocks, serialize, serialized_blocks.SCHEMA)
        return Blocks(frame.repartition(n_groups, "partition_key"), _DESERIALIZE, n_groups)

    def collect(self, blocks: Blocks) -> list[Any]:
        return list(serialized_blocks.deserialize(download(self._serialized(blocks)).to_batches()))

    def fetch(self, blocks: Blocks, n_bytes: int) -> list[Any]:
        if n_bytes <= _MAX_COLLECTED_BYTES:
            return self.collect(blocks)
        frame = self._serialized(blocks)
        if self._checksum is None and frame is blocks.stored:
            frame.count()  # Fetching takes one partition at a time, so all are computed first.
        return list(serialized_blocks.deserialize(download_batches(frame)[1]))

    def coalesce(self, blocks: Blocks) -> Blocks:
        return Blocks(blocks.stored.coalesce(self.slots), blocks.steps, self.slots)

    def reduce(self, blocks: Blocks, merge: Callable[[Any, Any], Any]) -> Any:
        """One executor merges many partitions' items, so that the driver's memory does not grow with them."""
        merge_all = functools.partial(serialized_blocks.merge_any, functools.partial(functools.reduce, merge))
        if blocks.steps != _DESERIALIZE:
            blocks = blocks.map(merge_all)
        most = min(_MAX_COLLECTED_PARTITIONS, _MAX_COLLECTED_COLUMNS / len(self._columns))
        if blocks.max_partitions > most:
            blocks = Blocks(self._serialized(blocks).repartition(1), (*_DESERIALIZE, merge_all))
        return super().reduce(blocks, merge)

    @functools.cached_property
    def local(self) -> Engine:
        return self.cleanup.enter_context(ThreadEngine(self._memory_limit))

    def query(self, sql: str, batches: Blocks, schema: pa.Schema, n_tasks: int) -> pa.Table:
        # After this one shuffle, every GROUP BY and window finds a node's rows together.
        frame = self._mapped(batches, iter, schema_text(schema)).repartition(max(n_tasks, 1), "node")
        frame.createTempView(self.table_name)
        try:
            return download(self.session.sql(sql))
        finally:
            self.session.catalog.dropTempView(self.table_name)

    def _check_source(self, failure: Any, *_: Any) -> None:
        if failure is None and self._checksum is not None and self._checksum != self._source_checksum():
            raise source_changed()

    def _source_checksum(self) -> Any:
        frame = self._source.stored_frame(self._columns)
        return frame.selectExpr(*checksum(self.functions, frame.columns).values()).first()

    def _serialized(self, blocks: Blocks) -> Any:
        if blocks.steps == _DESERIALIZE:
            return blocks.stored
        return self._mapped(blocks, serialized_blocks.serialize, serialized_blocks.SCHEMA)

    def _mapped(self, blocks: Blocks, last: Step, schema: str) -> Any:
        steps = functools.partial(run_steps, (*blocks.steps, last))
        unpack = distribute(self.session, functools.partial(run_reading_ahead, steps))

        def run(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            yield from unpack()(batches)

        return blocks.stored.mapInArrow(run, schema)


def _behind_a_shuffle(frame: Any, n_partitions: int) -> Any:
    """The same partitions, after one more shuffle.

    Spark merges a shuffle's small partitions, but not in the last stage of a plan that is cached. Random
    draws go by partition, so a cached training split would hold some rows of its test split.
    """
    keys = ", ".join(map(str, _partition_keys(n_partitions)))
    return frame.repartition(n_partitions, F.expr(f"array({keys})[spark_partition_id()]"))


def _partition_keys(n_groups: int) -> list[int]:
    """For each partition a number that `repartition` sends there, so that no two groups share a task."""
    found: dict[int, int] = {}
    partition_key = 0
    while len(found) < n_groups:
        found.setdefault(_murmur3(partition_key) % n_groups, partition_key)
        partition_key += 1
    return [found[group] for group in range(n_groups)]


def _murmur3(number: int) -> int:
    """Spark's `hash` of an INT."""

    def turn(bits: int, by: int) -> int:
        return (bits << by | bits >> 32 - by) % 2**32

    state = 42 ^ turn(number * 0xCC9E2D51 % 2**32, 15) * 0x1B873593 % 2**32
    state = (turn(state, 13) * 5 + 0xE6546B64) % 2**32 ^ 4
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        state = (state ^ state >> shift) * factor % 2**32
    return state - 2**32 if state >> 31 else state
