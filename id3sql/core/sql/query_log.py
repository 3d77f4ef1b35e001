"""The statements that a fit runs. Every backend records them here."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Query:
    """A statement, and what it is for. `seconds` is None if it was not run in this process."""

    sql: str
    purpose: str
    seconds: float | None = None
    # The columns whose values the text lists. A model keeps none for a column that no split uses.
    lists_values_of: frozenset[str] = field(default=frozenset(), repr=False, compare=False)


def level_purpose(n_nodes: int, depths: Iterable[int]) -> str:
    return f"split {n_nodes:,} {'node' if n_nodes == 1 else 'nodes'} at depth {', '.join(map(str, depths))}"


class QueryLog:
    def __init__(self) -> None:
        self.queries: list[Query] = []

    @contextmanager
    def running(self, sql: str, purpose: str, lists_values_of: Iterable[str] = ()) -> Iterator[None]:
        """Time a statement, or attach it to the error that it raises."""
        started = time.perf_counter()
        try:
            yield
        except Exception as error:
            error.add_note(f"While running the query to {purpose}:\n{sql}")
            raise
        self.queries.append(Query(sql, purpose, time.perf_counter() - started, frozenset(lists_values_of)))
