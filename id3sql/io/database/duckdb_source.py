"""A table in DuckDB."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import pyarrow as pa


def run_on_duckdb(connection: Any, sql: str) -> pa.Table:
    """On another thread, since the thread that runs a statement may not see Ctrl-C until it ends."""
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(lambda: connection.sql(sql).to_arrow_table())  # pa.table would import pandas.
        try:
            return running.result()
        finally:
            while not running.done():  # An interrupt is lost if the statement has not started.
                connection.interrupt()
                wait([running], timeout=0.05)
