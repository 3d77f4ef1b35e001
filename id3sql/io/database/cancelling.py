"""Ctrl-C for drivers that block: the statement runs on another thread, so that this one can cancel it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")
# Once Polars is imported, Ctrl-C no longer ends a wait, and is seen only after it. So every wait is short.
WAKE_SECONDS = 0.1


@contextmanager
def in_background(work: Callable[[], T], cancel: Callable[[], object]) -> Iterator[Future[T]]:
    """Work that is still running at the end of the block is cancelled, and waited for."""
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(work)
        try:
            yield running
        finally:
            while not running.done():  # A request to cancel is lost if the statement has not started.
                cancel()
                wait([running], timeout=0.05)


def cancellable(work: Callable[[], T], cancel: Callable[[], object]) -> T:
    with in_background(work, cancel) as running:
        while not running.done():
            wait([running], timeout=WAKE_SECONDS)
        return running.result()
