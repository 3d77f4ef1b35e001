"""Binning the numbers of new rows, straight into the rows of codes that `router.py` walks.

An even grid over a column's edges says nearly where a number belongs, and a short binary search settles it.
The codes are those of `Feature.encode`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from id3sql.core.compiling import compiled
from id3sql.core.data.bins import Feature
from id3sql.core.data.columns import MISSING_INTEGER

_CELLS_AN_EDGE = 8  # Then few cells of the grid hold two edges, unless the column is very skewed.
_ROWS_AT_ONCE = 256  # Of a matrix: they stay in the CPU's cache while its columns take turns.
_COLUMN, _FIRST_EDGE, _FIRST_CELL, _FIRST_STRIDE = range(4)
_LOWEST, _SCALE, _LAST_CELL = range(3)


class Grids:
    """For the features whose edges are floats."""

    def __init__(self, features: Sequence[Feature], code_type: np.dtype) -> None:
        self.columns = [
            column
            for column, feature in enumerate(features)
            if not feature.categorical and feature.edges.dtype.kind == "f"
        ]
        layouts = np.zeros((len(self.columns), 4), np.uint64)
        scales = np.zeros((len(self.columns), 3))
        edges, edges_before, n_edges, n_cells = [np.empty(0)], [np.empty(0, code_type)], 0, 0
        for index, column in enumerate(self.columns):
            own = features[column].edges
            scales[index], counts = _grid(own)
            reach = 1 << max(int(counts.max()).bit_length(), 1)
            layouts[index] = column, n_edges, n_cells, reach // 2
            edges += [own, np.full(reach, np.inf)]  # The search may look past the last edge.
            edges_before.append((np.cumsum(counts) - counts).astype(code_type))
            n_edges, n_cells = n_edges + len(own) + reach, n_cells + len(counts)
        self._tables = layouts, scales, np.concatenate(edges), np.concatenate(edges_before)

    def bin_columns(self, columns: Sequence[Any], codes: np.ndarray) -> None:
        """Fill in `self.columns` of `codes`, from those of `columns`."""
        loop, at_start = compiled(_bin_numbers), np.zeros(len(self.columns), np.uint64)
        for index, column in enumerate(self.columns):
            cells = _read_only(np.ascontiguousarray(columns[column]))
            missing = np.nan if cells.dtype.kind == "f" else MISSING_INTEGER
            loop(cells, 1, at_start, missing, index, index + 1, *self._tables, codes)

    def bin_matrix(self, matrix: np.ndarray, positions: np.ndarray, rows: slice, codes: np.ndarray) -> None:
        """The same, from some rows of a matrix that has them at these unsigned `positions`."""
        if matrix.dtype not in (np.float32, np.float64) or not matrix.flags.forc:
            matrix, rows = matrix[rows].astype(np.float64, order="C"), slice(0, len(codes))
        row_step, column_step = (matrix.shape[1], 1) if matrix.flags.c_contiguous else (1, len(matrix))
        starts = positions if column_step == 1 else positions * np.uint64(column_step)
        cells = _read_only(matrix.ravel("K")[rows.start * row_step :])
        compiled(_bin_numbers)(cells, row_step, starts, np.nan, 0, len(starts), *self._tables, codes)


def _read_only(cells: np.ndarray) -> np.ndarray:
    """Numba would compile once for each kind of array."""
    view = cells.view()
    view.setflags(write=False)
    return view


def _grid(edges: np.ndarray) -> tuple[tuple[float, float, int], np.ndarray]:
    """The grid's start, its cells to a unit and its last cell; and how many edges each cell holds."""
    finite, last_cell = edges[np.isfinite(edges)], _CELLS_AN_EDGE * len(edges)
    with np.errstate(all="ignore"):
        lowest, scale = (finite[0], last_cell / (finite[-1] - finite[0])) if len(finite) else (0.0, 1.0)
        scale = scale if 0 < scale < np.inf else 1.0
        # As in `_bin_numbers`. Rounding keeps the order, so the edges of other cells need no comparing.
        cells = np.clip((edges - lowest) * scale, 0, last_cell).astype(np.int64)
    return (lowest, scale, last_cell), np.bincount(cells, minlength=last_cell + 1)


def _bin_numbers(
    cells: np.ndarray,
    row_step: int,
    starts: np.ndarray,
    missing: Any,
    first: int,
    stop: int,
    layouts: np.ndarray,
    scales: np.ndarray,
    all_edges: np.ndarray,
    all_edges_before: np.ndarray,
    codes: np.ndarray,
) -> None:
    """Grid g's number in row r is `cells[starts[g] + r * row_step]`. Unsigned indices need no check."""
    one, step = np.uint64(1), np.uint64(row_step)
    for first_row in range(0, len(codes), _ROWS_AT_ONCE):
        part = codes[first_row : first_row + _ROWS_AT_ONCE]
        for grid in range(first, stop):
            numbers, out = (
                cells[starts[grid] + np.uint64(first_row) * step :],
                part[:, layouts[grid, _COLUMN]],
            )
            edges = all_edges[layouts[grid, _FIRST_EDGE] :]
            edges_before = all_edges_before[layouts[grid, _FIRST_CELL] :]
            lowest, scale, last_cell = scales[grid, _LOWEST], scales[grid, _SCALE], scales[grid, _LAST_CELL]
            first_stride = layouts[grid, _FIRST_STRIDE]
            for row in range(len(out)):
                given = numbers[np.uint64(row) * step]
                number = np.float64(given)
                place = (number - lowest) * scale
                place = place if place > 0 else 0.0  # NaN too.
                place = place if place < last_cell else last_cell
                below, stride = np.uint64(edges_before[np.uint64(np.int64(place))]), first_stride
                while stride > one:
                    below += stride * np.uint64(edges[below + stride - one] < number)
                    stride >>= one
                below += np.uint64(edges[below] < number)
                out[row] = (below + one) * np.uint64((given == given) & (given != missing))
