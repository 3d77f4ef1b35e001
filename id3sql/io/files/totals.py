"""Recognising the row of sums that a spreadsheet puts under its data."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from id3sql.core.data.strings import NO_TEXT, matches
from id3sql.io.files.cells import by_distinct

_TOTAL = re.compile(r"(?i)((grand )?totals?|sum|summe|gesamt|合计|总计):?")


def is_named_total(row: Sequence[str]) -> bool:
    return bool(_TOTAL.fullmatch(next(filter(None, map(str.strip, row)), "")))


def sums_the_rest(row: Sequence[str], batches: Iterable[pa.RecordBatch]) -> bool:
    """Whether a cell of `row`, the last in `batches`, is the sum of those above it."""
    sums = {
        (position, mark): 0.0 for position, cell in enumerate(row) if re.search(r"\d", cell) for mark in ".,"
    }
    last = dict(sums)
    for batch in batches:
        for position, mark in sums:
            numbers = _numbers(batch.column(position), mark)
            sums[position, mark] += pc.sum(numbers).as_py() or 0
            last[position, mark] = numbers[-1].as_py() or 0
    # The cells may be rounded for show.
    return any(total and math.isclose(sums[key], 2 * total, rel_tol=1e-4) for key, total in last.items())


def _numbers(cells: pa.Array, decimal: str) -> pa.Array:
    def read(distinct: pa.Array) -> pa.Array:
        bare = pc.replace_substring(pc.replace_substring_regex(distinct, rf"[^\d{decimal}-]", ""), ",", ".")
        return pc.if_else(matches(bare, r"-?\d+(?:\.\d+)?"), bare, NO_TEXT).cast(pa.float64())

    return by_distinct(cells, read)
