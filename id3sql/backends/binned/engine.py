"""What growing asks of an engine: blocks of rows to map, keep, regroup and collect, and SQL over them."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self

import pyarrow as pa

from id3sql.core.data.columns import Column
from id3sql.core.sql.dialects import Dialect, Statement
from id3sql.core.sql.query_log import Query

# Up to this size, SQL alone grows a tree sooner than a compiler would start.
SMALL_CELLS = 110_000
# A step turns the items of one partition into other items. On Spark it is pickled.
Step = Callable[[Iterable[Any]], Iterable[Any]]
# Builds a statement, given the dialect, the name of the table to read and the partitions worth having.
Build = Callable[[Dialect, str, int], Statement]


@dataclass(frozen=True)
class Blocks:
    """Partitions of Python objects, held by an engine, with the steps still to be run on them."""

    stored: Any
    steps: tuple[Step, ...] = ()

    def map(self, step: Step) -> Blocks:
        return replace(self, steps=(*self.steps, step))


def run_steps(steps: Sequence[Step], items: Iterable[Any]) -> Iterable[Any]:
    for step in steps:
        items = step(items)
    return items


class Engine(ABC):
    """Lives for one call, as a context manager, and releases all that it kept however the call ends."""

    most_task_memory = 2**63
    hands_over = True  # Whether small work may go where it is faster.

    def __init__(self) -> None:
        self.queries: list[Query] = []
        self.notes: list[str] = []
        self.cleanup = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: Any) -> None:
        self.cleanup.__exit__(*failure)

    @property
    @abstractmethod
    def slots(self) -> int:
        """How many tasks run at once."""

    @property
    def holds_rows_here(self) -> bool:
        """Whether the blocks are in this process, where a query over a few of them is cheap."""
        return True

    @abstractmethod
    def scan(self, source: Any, columns: Sequence[Column]) -> Blocks:
        """Blocks that are each a list of cells, one for each column."""

    @abstractmethod
    def keep_apart(self, blocks: Blocks, kind: type) -> tuple[Blocks, Blocks]:
        """For reading more than once: the items that are not of a kind, and those that are."""

    def keep(self, blocks: Blocks) -> Blocks:
        return self.keep_apart(blocks, type(None))[0]

    @abstractmethod
    def regroup(self, blocks: Blocks, n_groups: int) -> Blocks:
        """From (group, item) pairs, a partition of those pairs for each group."""

    @abstractmethod
    def collect(self, blocks: Blocks) -> list[Any]: ...

    @abstractmethod
    def query(self, batches: Blocks, schema: pa.Schema, build: Build, purpose: str) -> pa.Table:
        """Run a statement over blocks that are Arrow batches."""

    def reduce(self, blocks: Blocks, merge: Callable[[Iterable[Any]], Any]) -> Any:
        """Merge all items into one; None if there are none."""
        items = self.collect(blocks)
        return merge(items) if items else None

    def release(self, blocks: Blocks) -> None:  # noqa: B027
        """Say that kept blocks will not be read again."""

    def check_source(self) -> None:  # noqa: B027
        """Raise if the table was read more than once and has changed meanwhile."""

    @contextmanager
    def logged(self, sql: str, purpose: str) -> Iterator[None]:
        started = time.perf_counter()
        try:
            yield
        except Exception as error:
            error.add_note(f"While running the query for {purpose}:\n{sql}")
            raise
        self.queries.append(Query(sql, purpose, time.perf_counter() - started))
