"""A slice of the rows with its raw scores: what one thread, or one block on an executor, works on."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from id3sql.core.compiling import CompiledLoops
from id3sql.core.data.bin_mapper import Rows
from id3sql.core.data.hashing import hash_codes
from id3sql.kernel.boosting import passes
from id3sql.kernel.boosting.losses import SOFTMAX, Objective, fill_normalizers
from id3sql.kernel.boosting.passes import ShardArrays
from id3sql.kernel.boosting.tree import GrowingTree, GrowthParams

_ROWS_TO_TRANSPOSE = 4096  # At once, so that they stay in the processor's cache.


class ShardRows(NamedTuple):
    """The arrays of `ShardArrays` that never change."""

    codes: np.ndarray
    columns: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    keys: np.ndarray

    @classmethod
    def of(cls, rows: Rows, subsample: float = 1.0) -> ShardRows:
        codes = np.require(rows.codes, requirements=("C", "W"))
        columns = np.empty(codes.shape[::-1], codes.dtype)
        for start in range(0, len(codes), _ROWS_TO_TRANSPOSE):
            columns[:, start : start + _ROWS_TO_TRANSPOSE] = codes[start : start + _ROWS_TO_TRANSPOSE].T
        # The key alone would be the same for all the rows of a group.
        keys = np.empty(0, np.uint64) if subsample == 1 or rows.key is None else hash_codes(codes, rows.key)
        weights = np.ones(rows.size) if rows.weight is None else np.array(rows.weight, np.float64)
        return cls(codes, columns, np.array(rows.target, np.float64), weights, keys)


class TreeTask(NamedTuple):
    objective: Objective
    salt: int  # Seeds its rows and features.


def row_bytes(code_bytes: int, n_scores: int) -> int:
    return 2 * code_bytes + 8 * n_scores + 64


class Shard:
    def __init__(
        self, params: GrowthParams, rows: ShardRows, scores: np.ndarray, learns: bool = True
    ) -> None:
        n_rows = len(rows.targets)
        self.params, self.scores = params, scores
        self.arrays = ShardArrays(
            *rows,
            scores,
            normalizers=np.empty((2, n_rows if learns and len(scores) > 1 else 0)),
            gradients=np.empty(2 * n_rows if learns else 0, np.int64),
            rows=np.empty(n_rows, np.uint32),
            spare_rows=np.empty(n_rows, np.uint32),
            spans=np.zeros((4 * params.max_leaves, 2), np.int64),
            cells=np.zeros(2 * int(params.first_bin[-1]) if learns else 0, np.int64),
            state=np.zeros(3, np.int64),
        )
        self._task: TreeTask | None = None
        self._run = CompiledLoops()

    def count_batch(self, task: TreeTask, tree: GrowingTree, partials: np.ndarray) -> int:
        """Fill in this shard's histograms. Returns the sum of its gradients' squares."""
        self.start(task)
        self._run(passes.count_batch, self.arrays, tree, self.params.first_bin, partials)
        return int(self.arrays.state[passes.SQUARES])

    def count_residuals(
        self, task: TreeTask, tree: GrowingTree, leaves: np.ndarray, found: np.ndarray, shift: int
    ) -> np.ndarray:
        self.start(task)
        weights = np.zeros((len(leaves), 256))
        self._run(passes.count_residuals, self.arrays, tree, leaves, found, shift, weights)
        return weights

    def add_tree(self, task: TreeTask, tree: GrowingTree) -> None:
        self._run(passes.add_tree, self.arrays, tree, task.objective.column, task is self._task)

    def start(self, task: TreeTask) -> None:
        """Compute the gradients for a tree, unless that has been done."""
        if task is self._task:
            return
        # A round's trees all start from the scores that it began with.
        if task.objective.loss == SOFTMAX and (task.objective.column == 0 or self._task is None):
            self._run(fill_normalizers, self.scores, self.arrays.normalizers)
        self._run(passes.start_rows, self.arrays, task.objective, task.salt, self.params.subsample)
        self._task = task
