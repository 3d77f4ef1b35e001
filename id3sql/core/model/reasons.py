"""The columns of `predict(reasons=k)`: the features that push a row up the most, each with its cell."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from id3sql.core.data.bins import Feature
from id3sql.core.data.columns import Categories, Cells, to_python
from id3sql.core.model.conditions import show

_NO_REASON = -1


def leading_columns(contributions: np.ndarray, count: int, rounding_error: float) -> np.ndarray:
    """By rank and row: the column with that rank among those that push up. The first wins a tie."""
    n_columns, n_rows = contributions.shape
    leading, rows = np.full((count, n_rows), _NO_REASON, np.int32), np.arange(n_rows)
    remaining = contributions.T.copy()
    for rank in range(min(count, n_columns)):
        largest = remaining.max(axis=1)
        best = (remaining >= (largest - rounding_error / 2)[:, None]).argmax(axis=1)
        leading[rank] = np.where(largest > rounding_error, best, _NO_REASON)
        remaining[rows, best] = 0
    return leading


def reason_texts(
    features: Sequence[Feature], columns: Sequence[Cells], codes: np.ndarray, leading: np.ndarray
) -> list[pa.Array]:
    """For each rank of `leading`, texts such as `income = 1200`, with nulls where the reasons run out."""
    texts: list[str | None] = [None]
    indices = np.zeros(leading.shape, np.int64)
    for column, feature in enumerate(features):
        ranks, rows = np.nonzero(leading == column)
        is_present = codes[rows, column] != 0
        values, which = _distinct_values(feature, columns[column], rows[is_present])
        indices[ranks, rows] = len(texts)
        indices[ranks[is_present], rows[is_present]] += 1 + which
        texts.append(f"{feature.name} is missing")
        texts += (f"{feature.name} = {show(_as_written(value, feature))}" for value in values)
    distinct = pa.array(texts, pa.string())
    return [distinct.take(each) for each in indices]


def _distinct_values(feature: Feature, cells: Cells, rows: np.ndarray) -> tuple[list[Any], np.ndarray]:
    """Those of some rows, and the index of each row's among them."""
    if not isinstance(cells, Categories):
        numbers, which = np.unique(cells[rows], return_inverse=True)
        return numbers.tolist(), which
    cells = feature.with_gaps_settled(cells)
    indices, which = np.unique(cells.indices[rows], return_inverse=True)
    return cells.values.take(indices - 1).to_pylist(), which


def _as_written(stored: Any, feature: Feature) -> Any:
    """A 32-bit 0.1 arrives as 0.10000000149011612. Few other numbers so long fit in 32 bits."""
    if isinstance(stored, float) and not stored.is_integer() and abs(stored) < 2**24:
        narrow = np.float32(stored)
        if float(narrow) == stored and len(repr(stored)) > 14:
            return float(str(narrow))
    return to_python(stored, feature.type)
