"""How large Spark expects a DataFrame to be, from its plan and without running it."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from id3sql.io.spark.cancelling import is_connect

_UNITS = ("B", "KiB", "MiB", "GiB", "TiB", "PiB")  # Spark says 8 EiB for a size that it does not know.
_SIZE = re.compile(rf"Statistics\(sizeInBytes=([0-9]+(?:[.][0-9]+)?) ({'|'.join(_UNITS)})\b")
_READS_A_TABLE = re.compile(r"[ :+-]*\w*(Relation|Range|RDD)")
# So many bytes hold far more cells than a small table has, even with long text.
_LARGE_FROM_BYTES = 8 * 2**20


class SizeEstimate(NamedTuple):
    """It steers only where the work is done: the time, and with the backend, which rows share a fold."""

    input_bytes: float | None  # Of all the tables that are read; None if Spark does not know of one.
    is_large: bool


def estimate_size(frame: Any) -> SizeEstimate:
    lines = _plan_with_sizes(frame)
    sizes = [_bytes_in(line) for line in lines if _READS_A_TABLE.match(line)]
    known = [size for size in sizes if size is not None]
    if not known or len(known) < len(sizes):
        return SizeEstimate(None, is_large=False)
    # A join's estimate is the product of its sides, so the result's size says little by itself.
    result = _bytes_in(lines[0])
    return SizeEstimate(
        sum(known), max(known) >= _LARGE_FROM_BYTES and (result is None or result >= _LARGE_FROM_BYTES)
    )


def _plan_with_sizes(frame: Any) -> list[str]:
    """A line for each step, from the result down to the tables."""
    try:  # `explain` only prints this text.
        if is_connect(frame.sparkSession):
            plan = frame._explain_string(mode="cost")
        else:
            plan = frame._jdf.queryExecution().stringWithStats()
    except Exception:  # Managed Spark may refuse, with errors of no one type.
        return []
    return [line for line in plan.splitlines() if "Statistics(" in line]


def _bytes_in(line: str) -> float | None:
    size = _SIZE.match(line, line.rfind("Statistics("))  # Any earlier one is in the user's names or literals.
    return None if size is None else float(size[1]) * 1024 ** _UNITS.index(size[2])
