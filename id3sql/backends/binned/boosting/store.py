"""What boosting asks of the place that keeps its rows and their raw scores."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from id3sql.core.compiling import CompiledLoops
from id3sql.core.model.nodes import Nodes
from id3sql.kernel.boosting.shard import Shard, TreeTask
from id3sql.kernel.boosting.splitter import new_scratch, split_batch
from id3sql.kernel.boosting.tree import GrowingTree, GrowthParams, new_tree, plan_batch

_PARTIALS_BYTES = 64 * 2**20  # For one shard's histograms of a batch.


def histogram_bytes(params: GrowthParams) -> int:
    return 24 * int(params.first_bin[-1])


def new_histograms(params: GrowthParams) -> np.ndarray:
    """For one tree's nodes. Only the pages that are used take memory."""
    return np.empty((2 * params.max_leaves, 3, params.first_bin[-1]), np.int64)


class RowStore(ABC):
    """Its methods run on one thread at a time."""

    needs_trees = False  # Whether `end_round` must be given them.

    def __init__(self, params: GrowthParams, histograms: np.ndarray, max_batch: int) -> None:
        """Stores that never grow a tree at the same time may share `histograms`."""
        self.params, self.histograms = params, histograms
        self.tree: GrowingTree = new_tree(
            params, max(min(max_batch, _PARTIALS_BYTES // histogram_bytes(params)), 1)
        )
        self.scratch, self.call_compiled = new_scratch(params), CompiledLoops()

    @abstractmethod
    def reduce(self, function: Callable[[Shard], Any], merge: Callable[[Any, Any], Any]) -> Any:
        """A function's results for all the shards, merged."""

    @abstractmethod
    def set_base(self, base: np.ndarray) -> None:
        """Give every row these raw scores. Until then they are 0."""

    @abstractmethod
    def count_batch(self, task: TreeTask) -> tuple[np.ndarray, int]:
        """Histograms that add up to those of the batch's nodes, and the sum of the gradients' squares."""

    def grow(self, task: TreeTask) -> None:
        """Grow `tree`, which has been started."""
        l2 = self.params.l2_regularization * task.objective.hessian_scale
        while True:
            self.split_batch(task, *self.count_batch(task))
            if not self.call_compiled(plan_batch, self.params, self.tree, l2):
                return

    def split_batch(self, task: TreeTask, partials: np.ndarray, squares: int) -> None:
        arrays = (self.tree, self.histograms, partials, self.scratch)
        self.call_compiled(split_batch, self.params, task.objective, *arrays, squares, 0, 1)

    def add_tree(self, task: TreeTask) -> None:  # noqa: B027
        """`tree` is finished. A store adds it to the raw scores now, or in `end_round`."""

    def end_round(self, trees: Sequence[Nodes]) -> None:  # noqa: B027
        """`trees` are all of them so far."""
