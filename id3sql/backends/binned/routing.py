"""How a block's rows find their open nodes. This runs on the executors."""

from __future__ import annotations

import numpy as np

from id3sql.backends.level import Level
from id3sql.core.data.bin_mapper import Rows
from id3sql.kernel.router import Router


class LevelRouter:
    """It numbers the open nodes from 0, and is far smaller to send than the level's trees."""

    def __init__(self, level: Level) -> None:
        self.config, self.open, self.trees = level.config, level.open, level.trees
        self._router = Router(level.config.features, level.nodes)
        self._number = np.full(len(level.nodes), -1, np.int32)
        self._number[level.open.indices] = np.arange(len(level.open))

    def locate(self, rows: Rows, tree: int) -> tuple[np.ndarray | None, np.ndarray, np.ndarray | None]:
        """The rows in a tree's open nodes (None for all), the node of each, and the weights of all rows."""
        drawn, weights = self.config.samples[tree].select(rows)
        if self._number[tree] >= 0:  # The root itself is open.
            return drawn, np.full(rows.size if drawn is None else len(drawn), self._number[tree]), weights
        codes = rows.codes if drawn is None else rows.codes.take(drawn, axis=0)
        numbers = self._number.take(self._router.walk(codes, tree, n_trees=len(self.trees)))
        if numbers.min(initial=0) >= 0:
            return drawn, numbers, weights
        kept = np.flatnonzero(numbers >= 0)
        return kept if drawn is None else drawn[kept], numbers[kept], weights
