"""Dividing work into parts of a good size, and running them on threads."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pyarrow as pa

_MAX_ROWS = 2**16  # Their codes and scores stay in the CPU's cache from one step to the next.


def row_slices(n_rows: int, min_rows: int, max_rows: int = _MAX_ROWS) -> list[slice]:
    """Even slices: one for each thread, if each then has the `min_rows` that repay starting it."""
    count = max(-(-n_rows // min(max_rows, _MAX_ROWS)), min(pa.cpu_count(), n_rows // min_rows))
    return [slice(n_rows * part // count, n_rows * (part + 1) // count) for part in range(count)]


def in_groups(items: Iterable[Any], size_of: Callable[[Any], int], size: int) -> Iterator[list[Any]]:
    """Consecutive items, in groups of at least `size`. The last may be smaller."""
    group, total = [], 0
    for item in items:
        group.append(item)
        total += size_of(item)
        if total >= size:
            yield group
            group, total = [], 0
    if total:
        yield group


def in_threads(function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    """The function's result for each item, in order. Work starts while later items are still being read."""
    rest = iter(items)
    first = list(itertools.islice(rest, 2))
    if len(first) < 2:
        return list(map(function, first))
    with ThreadPoolExecutor(pa.cpu_count()) as threads:
        return list(threads.map(function, itertools.chain(first, rest)))
