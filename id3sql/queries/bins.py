"""A number's bin in SQL. A bin goes by its upper edge, so that the counts are in the column's own units."""

from __future__ import annotations

import math

import numpy as np

from id3sql.core.data.bins import infinite_threshold
from id3sql.core.sql import literals
from id3sql.queries.statement import search_case
from id3sql.queries.table import TableSpec

# DuckDB plans a long CASE slowly, and on this few rows it is quicker to go through a list of the edges.
_LIST_UP_TO_ROWS = 20_000


def bin_of(table: TableSpec, value: str, edges: np.ndarray) -> str:
    """For a value that is not missing, the first edge that it does not pass. Beyond them all, infinity."""
    dialect = table.functions.dialect
    uppers = [*edges.tolist(), infinite_threshold(edges.dtype)]
    if dialect.name == "duckdb" and table.n_rows <= _LIST_UP_TO_ROWS and len(edges) > 16:
        listed = f"'{uppers}'::{'DOUBLE' if edges.dtype.kind == 'f' else 'BIGINT'}[]"
        return f"list_filter({listed}, lambda id3sql_edge: id3sql_edge >= {value})[1]"
    bounds: list[str] = []
    results: list[str] = []
    for index, upper in enumerate(uppers):
        literal, step = literals.literal(dialect, upper), _even_step(uppers, index)
        result = literal
        if step:
            width = literals.number(dialect, step)
            result = f"ceil({value} / {width}) * {width}"
        if results and results[-1] == result:  # One arm serves a whole run of evenly spaced edges.
            bounds[-1] = literal
        else:
            bounds.append(literal)
            results.append(result)
    found = search_case(value, bounds[:-1], results)
    return found if edges.dtype.kind == "f" else f"CAST({found} AS BIGINT)"


def _even_step(uppers: list[float], index: int) -> float | None:
    """The bin's width, if a neighbour has the same and dividing by it finds the bin without rounding."""
    if index == 0 or not isinstance(uppers[index], float):
        return None
    step = uppers[index] - uppers[index - 1]
    is_exact = math.isfinite(step) and step > 0 and (math.frexp(step)[0] * 8).is_integer()
    if not is_exact or uppers[index] % step or uppers[index - 1] % step or abs(uppers[index]) > step * 2**40:
        return None
    neighbours = {uppers[index] + step, uppers[index - 1] - step}
    return step if neighbours & set(uppers[max(index - 2, 0) : index + 2]) else None
