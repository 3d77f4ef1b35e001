"""The kernel's two-way regression split, for a caller that has a node's histograms and not its rows."""

from __future__ import annotations

import numpy as np

from id3sql.core.compiling import CompiledLoops, numba_is_loaded
from id3sql.core.model.split_params import UNLIMITED, VARIANCE, SplitParams
from id3sql.kernel.cuts import cut_branches, score_cuts
from id3sql.kernel.impurity import ALL, ROWS, SQUARES, TOTAL, variance_cost
from id3sql.kernel.splitter import GAIN, NodeTotals, Scratch, Values
from id3sql.kernel.workspace import new_scratch


class HistogramSplitter:
    """Sums are a weight, a sum and a sum of squares. `totals` are the node's, whose variance is above 0."""

    def __init__(self, totals: np.ndarray, min_rows: float, max_codes: int) -> None:
        rows, total, squares = map(float, totals)
        variance = squares / rows - (total / rows) ** 2
        self._node = NodeTotals(rows, rows, variance_cost(rows, total), variance, 0.0, SQUARES, False)
        self._params = SplitParams(
            criterion=VARIANCE,
            multiway=False,
            gain_ratio=False,
            min_gain=0.0,
            min_rows=float(min_rows),
            max_depth=UNLIMITED,
            max_branches=2,
            n_classes=0,
            n_features=1,
            monotone=np.zeros(1, np.int64),
        )
        self._scratch = new_scratch(np.array([max_codes]), SQUARES)
        self._scratch.sums[ALL, [ROWS, TOTAL]] = rows, total
        self._run = CompiledLoops() if numba_is_loaded() else lambda loop, *arguments: loop(*arguments)

    def best_split(self, by_code: np.ndarray, numeric: bool) -> tuple[np.ndarray, np.ndarray] | None:
        """The codes of each branch, of those that have rows; None if no split gains."""
        codes = np.flatnonzero(by_code[:, ROWS])
        cells, branches = by_code.take(codes, axis=0), np.zeros(len(codes), np.int32)
        values = Values(cells, cells[:, ROWS].copy(), numeric, bool(codes[0] == 0))
        if len(codes) < 2 or not self._run(_split, self._params, self._node, self._scratch, values, branches):
            return None
        return codes[branches == 0], codes[branches == 1]


def _split(
    params: SplitParams, node: NodeTotals, work: Scratch, values: Values, branches: np.ndarray
) -> bool:
    work.found[0, GAIN] = 0
    score_cuts(params, node, work, values, 0, 0)
    if work.found[0, GAIN] <= 0:
        return False
    cut_branches(params, node, work, values, 0, branches)
    return True
