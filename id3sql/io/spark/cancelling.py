"""Ctrl-C on Spark: the jobs stop, and the caller gets a KeyboardInterrupt."""

from __future__ import annotations

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from id3sql.core.errors import interrupt_behind


def is_connect(session: Any) -> bool:
    return "connect" in type(session).__module__


@contextmanager
def cancellable(session: Any) -> Iterator[None]:
    """Classic PySpark cancels its jobs by itself, but reports that in place of the Ctrl-C."""
    tag = f"id3sql_{uuid.uuid4().hex[:12]}" if is_connect(session) else None
    if tag:
        session.addTag(tag)
    try:
        yield
    except BaseException as error:
        if (interrupt := interrupt_behind(error)) is None:
            raise
        if tag:
            session.interruptTag(tag)
        raise interrupt from None
    finally:
        if tag:
            session.removeTag(tag)
