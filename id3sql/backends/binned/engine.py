"""Where the binned backend runs: an engine maps, persists, repartitions and collects blocks, and runs SQL."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any, Self

import pyarrow as pa

from id3sql.core.sql.functions import Functions

# A step turns the items of one partition into other items. On Spark it is pickled.
Step = Callable[[Iterable[Any]], Iterable[Any]]


@dataclass(frozen=True)
class Blocks:
    """Partitions of Python objects, held by an engine, with the steps still to be run on them."""

    stored: Any
    steps: tuple[Step, ...] = ()
    max_partitions: int = 1  # On Spark, it decides whether the driver can collect a result from each.

    def map(self, step: Step) -> Blocks:
        return replace(self, steps=(*self.steps, step))


def run_steps(steps: Sequence[Step], items: Iterable[Any]) -> Iterable[Any]:
    for step in steps:
        items = step(items)
    return items


class Engine(ABC):
    """Lives for one call, as a context manager, and releases all that it persisted however the call ends."""

    max_task_memory = 2**63
    caches_cheaply = True
    functions: Functions
    table_name = "histograms"  # What `query`'s statement reads.

    def __init__(self) -> None:
        self.cleanup = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: Any) -> None:
        self.cleanup.__exit__(*failure)

    @property
    @abstractmethod
    def slots(self) -> int:
        """How many tasks run at once."""

    @abstractmethod
    def persist_by_type(self, blocks: Blocks, kind: type) -> tuple[Blocks, Blocks]:
        """Cache the items in one pass. Returns those that are not of type `kind`, and those that are."""

    def persist(self, blocks: Blocks) -> Blocks:
        return self.persist_by_type(blocks, type(None))[0]

    @abstractmethod
    def repartition(self, blocks: Blocks, n_groups: int) -> Blocks:
        """From (group, item) pairs, a partition of those pairs for each group."""

    @abstractmethod
    def collect(self, blocks: Blocks) -> list[Any]: ...

    @abstractmethod
    def query(self, sql: str, batches: Blocks, schema: pa.Schema, n_tasks: int) -> pa.Table:
        """Run a statement over blocks that are Arrow batches with a column `node`."""

    @property
    def local(self) -> Engine:
        """An engine in this process, for blocks that were collected from this one."""
        return self

    def reduce(self, blocks: Blocks, merge: Callable[[Any, Any], Any]) -> Any:
        """Merge all items into one; None if there are none."""
        items = self.collect(blocks)
        return functools.reduce(merge, items) if items else None

    def fetch(self, blocks: Blocks, n_bytes: int) -> list[Any]:
        """`collect`, for items that may be large in all."""
        return self.collect(blocks)

    def coalesce(self, blocks: Blocks) -> Blocks:
        """The same blocks, in no more partitions than there are slots."""
        return blocks

    def release(self, *blocks: Blocks) -> None:  # noqa: B027
        """Say that persisted blocks will not be read again."""
