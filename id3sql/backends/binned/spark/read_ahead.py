"""Reading a worker's input while its output is blocked, which frees it from a deadlock of the socket.

A worker talks to the JVM over one TCP connection. If its unread input overruns the receive buffer, recent
Linux kernels drop the JVM's acknowledgements too, and a large write then waits for ever.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Iterable, Iterator

import pyarrow as pa

from id3sql.backends.binned.engine import Step

_BLOCKED_SECONDS = 0.5
_BYTES_AT_ONCE, _MAX_BYTES = 16 * 2**20, 128 * 2**20


def run_reading_ahead(step: Step, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """The step's results. Spark writes each one while this generator is paused."""
    source, is_done = _Input(batches), threading.Event()
    being_written: int | None = None

    def watch() -> None:
        before = None
        while not is_done.wait(_BLOCKED_SECONDS):
            if being_written is not None and being_written == before:
                source.read_ahead()
            before = being_written

    threading.Thread(target=watch, daemon=True).start()
    try:
        for number, result in enumerate(step(source)):
            being_written = number
            yield result
            being_written = None
    finally:
        is_done.set()


class _Input:
    """Batches in their order, whichever thread read them."""

    def __init__(self, batches: Iterable[pa.RecordBatch]) -> None:
        self._batches, self._lock = iter(batches), threading.Lock()
        self._ahead: deque[pa.RecordBatch] = deque()
        self._failure: Exception | None = None

    def __iter__(self) -> _Input:
        return self

    def __next__(self) -> pa.RecordBatch:
        with self._lock:
            if self._failure:
                raise self._failure
            return self._ahead.popleft() if self._ahead else next(self._batches)

    def read_ahead(self) -> None:
        with self._lock:
            held = sum(batch.nbytes for batch in self._ahead)
            wanted = min(held + _BYTES_AT_ONCE, _MAX_BYTES)
            try:
                while held < wanted and (batch := next(self._batches, None)) is not None:
                    self._ahead.append(batch)
                    held += batch.nbytes
            except Exception as failure:  # The step would otherwise take it for the end of its rows.
                self._failure = failure
