"""A Spark worker whose write is blocked goes on reading, and loses nothing by it."""

import threading

import pyarrow as pa
import pytest

from id3sql.backends.binned.spark import read_ahead

BATCHES = [pa.record_batch([pa.array([number])], names=["x"]) for number in range(5)]


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(read_ahead, "_BLOCKED_SECONDS", 0.01)


def blocked_until_read(failure=None):
    """The results after the first, whose write ends only once the whole input has been read."""
    was_read = threading.Event()

    def batches():
        yield from BATCHES
        was_read.set()
        if failure:
            raise failure

    results = read_ahead.run_reading_ahead(iter, batches())
    assert next(results) is BATCHES[0]
    assert was_read.wait(30)
    return results


def test_batches_that_were_read_ahead_keep_their_order():
    assert list(blocked_until_read()) == BATCHES[1:]


def test_a_failure_while_reading_ahead_is_not_taken_for_the_end():
    with pytest.raises(OSError, match="reset"):
        list(blocked_until_read(OSError("connection reset")))
