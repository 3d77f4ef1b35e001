"""Blocks as DataFrames of parcels, mapped by Python workers; and the SQL step, run by Spark.

The source is scanned once, into the cache. A table small enough to arrive with the first look at its
rows stays on the driver, which spares the workers. Spark splits its root; below that, planning a statement
takes Spark ten times as long as DuckDB takes to run it, so those are handed over.
"""

from __future__ import annotations

import contextlib
import functools
import math
import time
import uuid
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa

from id3sql.backends.binned.engine import SMALL_CELLS, Blocks, Build, Engine, Step, run_steps
from id3sql.backends.binned.spark import serialized_blocks as serialized_blocks
from id3sql.backends.binned.spark.code_distribution import distribute, faults_unwrapped, is_connect
from id3sql.backends.binned.spark.row_encoding import RowEncoding
from id3sql.backends.binned.threads import ThreadEngine
from id3sql.core.data.columns import STORAGE, Column, to_cells
from id3sql.core.errors import Id3SqlError, source_changed
from id3sql.core.sql.dialects import SPARK
from id3sql.io.spark.source import SparkSource, download, rows_to_arrow, schema_text, upload

_HANDED_OVER = (
    "The table is small, so after the root the SQL ran on the driver, in DuckDB. "
    "strategy='sql' keeps it all on Spark."
)
_RECOUNT_SECONDS = 60  # A cluster may scale between fits.
_slots_of: weakref.WeakKeyDictionary[Any, tuple[float, int]] = weakref.WeakKeyDictionary()


class SparkEngine(Engine):
    """`Blocks.stored` is a DataFrame, whose Arrow batches the first step reads."""

    def __init__(self, session: Any, gather_small: bool) -> None:
        super().__init__()
        self.session, self._gather_small = session, gather_small
        self._name = f"id3sql_{uuid.uuid4().hex[:12]}"
        self._on_driver: ThreadEngine | None = None
        self._scanned: Any = None
        self._checksum: Any = None
        self.cleanup.enter_context(faults_unwrapped())
        if is_connect(session):  # Classic PySpark cancels its jobs on Ctrl-C by itself.
            self.cleanup.enter_context(self._interruptible())

    @property
    def slots(self) -> int:
        if self._on_driver:
            return 1
        counted_at, slots = _slots_of.get(self.session, (-math.inf, 1))
        if time.monotonic() - counted_at > _RECOUNT_SECONDS:
            # A range has as many partitions as the cluster has cores.
            last = self.session.range(2**16).selectExpr("spark_partition_id()").tail(1)
            slots = last[0][0] + 1
            _slots_of[self.session] = time.monotonic(), slots
        return slots

    @property
    def holds_rows_here(self) -> bool:
        return self._on_driver is not None

    def scan(self, source: SparkSource, columns: Sequence[Column]) -> Blocks:
        if source.frame.isStreaming:
            raise Id3SqlError("A streaming DataFrame has no end to fit or evaluate on. Read it as a batch.")
        cells, numbered = [source.stored(column) for column in columns], source.numbered()
        self._scanned = _select(numbered, cells)
        columns = [source.read_as(column) for column in columns]
        if self._gather_small and (whole := self._whole_if_small(columns)) is not None:
            self._on_driver = self.cleanup.enter_context(ThreadEngine())
            self._on_driver.queries = self.queries
            return Blocks((list(map(to_cells, whole.columns, columns)),))
        encoding = RowEncoding(columns)
        return Blocks(_select(numbered, encoding.expressions(cells)), (encoding.blocks,))

    def keep_apart(self, blocks: Blocks, kind: type) -> tuple[Blocks, Blocks]:
        if self._on_driver:
            return self._on_driver.keep_apart(blocks, kind)
        if self._checksum is None:
            wrap = functools.partial(serialized_blocks.wrap, address_of=lambda item: isinstance(item, kind))
            frame = self._mapped(blocks, wrap, serialized_blocks.SCHEMA)
            try:
                frame.persist()
            except Exception:  # Serverless compute may refuse, with errors of no one type.
                self.notes.append("This Spark refuses to cache, so each pass read the table again.")
                self._checksum = self._source_checksum()
            else:
                self.cleanup.callback(frame.unpersist)
                others, those = (
                    Blocks(frame.where(f"address = {each}"), (serialized_blocks.unwrap,)) for each in (0, 1)
                )
                return others, those
        return (
            blocks.map(functools.partial(filter, lambda item: not isinstance(item, kind))),
            blocks.map(functools.partial(filter, lambda item: isinstance(item, kind))),
        )

    def regroup(self, blocks: Blocks, n_groups: int) -> Blocks:
        if self._on_driver:
            return self._on_driver.regroup(blocks, n_groups)
        addresses = _addresses(n_groups)
        wrap = functools.partial(serialized_blocks.wrap, address_of=lambda pair: addresses[pair[0]])
        return Blocks(
            self._mapped(blocks, wrap, serialized_blocks.SCHEMA).repartition(n_groups, "address"),
            (serialized_blocks.unwrap,),
        )

    def collect(self, blocks: Blocks) -> list[Any]:
        if self._on_driver:
            return self._on_driver.collect(blocks)
        return list(
            serialized_blocks.unwrap(
                download(self._mapped(blocks, serialized_blocks.wrap, serialized_blocks.SCHEMA)).to_batches()
            )
        )

    def reduce(self, blocks: Blocks, merge: Callable[[Iterable[Any]], Any]) -> Any:
        """Merged by one executor, so that the driver's memory does not grow with the partitions."""
        if self._on_driver:
            return self._on_driver.reduce(blocks, merge)
        is_wrapped = blocks.steps == (serialized_blocks.unwrap,)
        gathered = (
            blocks.stored
            if is_wrapped
            else self._mapped(blocks, serialized_blocks.wrap, serialized_blocks.SCHEMA)
        ).repartition(1)
        merged = self.collect(
            Blocks(
                gathered, (serialized_blocks.unwrap, functools.partial(serialized_blocks.merge_any, merge))
            )
        )
        return merged[0] if merged else None

    def query(self, batches: Blocks, schema: pa.Schema, build: Build, purpose: str) -> pa.Table:
        if self._on_driver and self.queries and self.hands_over:
            self.notes[:] = [_HANDED_OVER]
            return self._on_driver.query(batches, schema, build, purpose)
        if self._on_driver:
            table = pa.Table.from_batches(run_steps(batches.steps, batches.stored), schema)
            # One partition needs no shuffle.
            frame, n_partitions = upload(self.session, table).coalesce(1), 0
        else:
            frame, n_partitions = self._mapped(batches, iter, schema_text(schema)), self.slots
        statement = build(SPARK, self._name, n_partitions)
        frame.createOrReplaceTempView(self._name)
        try:
            with self.logged(statement.text.replace(self._name, "open_rows"), purpose):
                return download(self.session.sql(statement.nested))
        finally:
            self.session.catalog.dropTempView(self._name)

    def check_source(self) -> None:
        if self._checksum is not None and self._checksum != self._source_checksum():
            raise source_changed()

    def _whole_if_small(self, columns: Sequence[Column]) -> pa.Table | None:
        limit = SMALL_CELLS // max(len(columns) - 1, 1) + 1
        # Bytes that are not UTF-8 raise on Connect, and elsewhere become U+FFFD. The workers can tell them.
        try:
            rows = self._scanned.limit(limit).collect()
        except UnicodeDecodeError:
            return None
        texts = [index for index, column in enumerate(columns) if column.type == "text"]
        if len(rows) == limit or any("\ufffd" in (row[index] or "") for row in rows for index in texts):
            return None
        schema = pa.schema((f"x{index}", STORAGE[column.type]) for index, column in enumerate(columns))
        return rows_to_arrow(rows, schema)

    def _source_checksum(self) -> Any:
        nulls = ", ".join(f"isnull({name})" for name in self._scanned.columns)
        return self._scanned.selectExpr("count(*)", f"sum(CAST(xxhash64(*, {nulls}) AS DECIMAL(30)))").first()

    def _mapped(self, blocks: Blocks, last: Step, schema: str) -> Any:
        unpack = distribute(self.session, functools.partial(run_steps, (*blocks.steps, last)))

        def run(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            yield from unpack()(batches)

        return blocks.stored.mapInArrow(run, schema)

    @contextlib.contextmanager
    def _interruptible(self) -> Iterator[None]:
        self.session.addTag(self._name)
        try:
            yield
        except KeyboardInterrupt:
            self.session.interruptTag(self._name)
            raise
        finally:
            self.session.removeTag(self._name)


def _select(frame: Any, expressions: Sequence[str]) -> Any:
    return frame.selectExpr(*(f"{expression} AS x{index}" for index, expression in enumerate(expressions)))


def _addresses(n_groups: int) -> list[int]:
    """For each partition a number that `repartition` sends there, so that no two groups share a task."""
    found: dict[int, int] = {}
    address = 0
    while len(found) < n_groups:
        found.setdefault(_murmur3(address) % n_groups, address)
        address += 1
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
