"""What work in this process draws on: the machine's memory, and DuckDB."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import Any


def physical_memory() -> int:
    with suppress(AttributeError):  # Windows has no sysconf.
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return 8 * 2**30


def connect_duckdb(**settings: Any) -> Any:
    """A database that prints nothing and downloads nothing."""
    import duckdb

    database = duckdb.connect(config={"autoinstall_known_extensions": False, **settings})
    with suppress(duckdb.InvalidInputException):  # In Jupyter without ipywidgets; it is off there.
        database.execute("SET enable_progress_bar = false")
    return database
