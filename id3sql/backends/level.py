"""The open nodes of the growing trees, and how a block's rows find them. This runs on the executors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from id3sql.core.data.bin_mapper import Rows
from id3sql.core.data.bins import Feature
from id3sql.core.data.sampling import Sample
from id3sql.core.model.nodes import Nodes
from id3sql.core.model.split_params import SplitParams
from id3sql.kernel.builder import TREE
from id3sql.kernel.router import Router
from id3sql.kernel.subspace import Subspaces


@dataclass(frozen=True)
class GrowerConfig:
    """How a batch of trees grows. Tree t learns from `samples[t]`, and its root is node t."""

    features: Sequence[Feature]
    params: SplitParams
    class_weights: np.ndarray
    samples: Sequence[Sample]
    subspaces: Subspaces
    most_nodes: int  # In all the trees; see memory.py.


@dataclass(frozen=True)
class OpenNodes:
    indices: np.ndarray  # In the growing `Nodes`.
    records: np.ndarray  # As in a draft.

    def __len__(self) -> int:
        return len(self.indices)

    def where(self, kept: np.ndarray) -> OpenNodes:
        return OpenNodes(self.indices[kept], self.records[kept])

    def __add__(self, other: OpenNodes) -> OpenNodes:
        return OpenNodes(
            np.concatenate([self.indices, other.indices]), np.concatenate([self.records, other.records])
        )


class Level:
    """Numbers the open nodes from 0, in the order given. A finished tree needs its own `features`."""

    def __init__(
        self, config: GrowerConfig, nodes: Nodes, open_nodes: OpenNodes, features: Sequence[Feature] = ()
    ) -> None:
        self.config, self.open = config, open_nodes
        self.trees = sorted(set(open_nodes.records[:, TREE].tolist()))
        self._router = Router(features or config.features, nodes)
        self._number = np.full(len(nodes), -1, np.int32)
        self._number[open_nodes.indices] = np.arange(len(open_nodes))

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

    def open_rows(self, rows: Rows, tree: int) -> tuple[Rows, np.ndarray]:
        """A copy of those rows, with this tree's weights, and the node of each."""
        kept, numbers, weights = self.locate(rows, tree)
        weighted = Rows(rows.codes, rows.target, weights)
        return weighted if kept is None else weighted.take(kept), numbers
