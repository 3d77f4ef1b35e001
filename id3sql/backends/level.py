"""The growing trees and their open nodes, as a backend is given them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from id3sql.core.data.bins import Feature
from id3sql.core.data.sampling import Sample
from id3sql.core.model.nodes import MEAN, Nodes
from id3sql.core.model.split_params import SplitParams
from id3sql.kernel import builder as record
from id3sql.kernel.subspace import Subspaces


@dataclass(frozen=True)
class GrowerConfig:
    """How a batch of trees grows. Tree t learns from `samples[t]`, and its root is node t."""

    features: Sequence[Feature]  # As the split rule sees them.
    params: SplitParams
    class_weights: np.ndarray
    samples: Sequence[Sample]
    subspaces: Subspaces
    max_nodes: int  # In all the trees; see memory.py.
    target_mean: float


@dataclass(frozen=True)
class OpenNodes:
    """The nodes that are still to be split."""

    indices: np.ndarray  # In the growing `Nodes`.
    records: np.ndarray  # As in a `TreeBuilder`.

    def __len__(self) -> int:
        return len(self.indices)

    def where(self, kept: np.ndarray) -> OpenNodes:
        return OpenNodes(self.indices[kept], self.records[kept])

    def __add__(self, other: OpenNodes) -> OpenNodes:
        return OpenNodes(
            np.concatenate([self.indices, other.indices]), np.concatenate([self.records, other.records])
        )


@dataclass(frozen=True)
class Level:
    config: GrowerConfig
    nodes: Nodes  # All the trees so far.
    open: OpenNodes

    @property
    def trees(self) -> list[int]:
        """Those that have an open node."""
        return sorted(set(self.open.records[:, record.TREE].tolist()))

    @property
    def centres(self) -> np.ndarray:
        """For regression, each open node's mean. A root has not been counted yet, and takes the table's."""
        if not self.nodes.regression:
            return np.zeros(len(self.open))
        stats, is_counted = self.nodes.stats[self.open.indices], self.nodes.rows[self.open.indices] > 0
        return np.where(is_counted, stats[:, MEAN], self.config.target_mean)

    def parent_splits(self, numbers: Sequence[int]) -> dict[int, tuple[int, float]]:
        """As `ScoreSpec` takes them, given what a statement calls each open node."""
        parents = self.open.records[:, [record.PARENT_FEATURE, record.PARENT_SHARE]].tolist()
        pairs = zip(numbers, parents, strict=True)
        return {number: (feature, steps * record.SHARE_STEP) for number, (feature, steps) in pairs if steps}
