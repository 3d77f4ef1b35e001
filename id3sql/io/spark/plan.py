"""What a DataFrame's plan tells without running it: its likely size, and whether it draws rows at random."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from id3sql.io.spark.cancelling import is_connect

_UNITS = ("B", "KiB", "MiB", "GiB", "TiB", "PiB")  # Spark says 8 EiB for a size that it does not know.
_SIZE = re.compile(rf"Statistics\(sizeInBytes=([0-9]+(?:[.][0-9]+)?) ({'|'.join(_UNITS)})\b")
_READS_A_TABLE = re.compile(r"[ :+-]*\w*(Relation|Range|RDD)")
_DRAWS = re.compile(r"^[ :+-]*Sample |\b(rand|randn|random|uniform)\(")
_SHUFFLES = re.compile(r"^[ :+-]*(Join|Aggregate|Window|Repartition|Rebalance|Sort .*\], true)")
# So many bytes hold far more cells than a small table has, even with long text.
_LARGE_FROM_BYTES = 8 * 2**20


class PlanSummary(NamedTuple):
    input_bytes: float | None  # Of all the tables that are read; None if Spark does not know of one.
    is_large: bool
    may_draw_after_shuffle: bool  # As `randomSplit` does of a join.


def summarise_plan(frame: Any) -> PlanSummary:
    lines = _plan_with_sizes(frame)
    may_draw = not lines or all(any(map(step.search, lines)) for step in (_DRAWS, _SHUFFLES))
    sizes = [_bytes_in(line) for line in lines if _READS_A_TABLE.match(line)]
    known = [size for size in sizes if size is not None]
    if not known or len(known) < len(sizes):
        return PlanSummary(None, False, may_draw)
    # A join's estimate is the product of its sides, so the result's size says little by itself.
    result = _bytes_in(lines[0])
    is_large = max(known) >= _LARGE_FROM_BYTES and (result is None or result >= _LARGE_FROM_BYTES)
    return PlanSummary(sum(known), is_large, may_draw)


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
