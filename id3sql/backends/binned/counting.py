"""A partition's counts for one level, as (node, feature, value, label, n) rows. Executors run this."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from id3sql.backends.binned.routing import LevelRouter
from id3sql.backends.level import Level
from id3sql.core.data.bin_mapper import Rows
from id3sql.core.data.columns import to_arrow
from id3sql.kernel import builder as record
from id3sql.kernel.level_histogram import FIELDS, NodeRows, add_rows, new_histograms
from id3sql.kernel.subspace import draw_candidates

_KEYS = ("node", "feature", "feature_order", "value", "label")
_COMPILE_FROM_CELLS = 400_000


class LevelCounter:
    def __init__(self, level: Level, task_memory: int) -> None:
        self.router, self.centres, self.candidates = LevelRouter(level), level.centres, _candidates(level)
        self.n_classes = level.config.params.n_classes
        self.first_bin = np.cumsum([0, *(each.n_codes for each in level.config.features)], dtype=np.uint32)
        fields = FIELDS[:2] if self.n_classes else FIELDS
        self.schema = pa.schema(
            [*((key, pa.int32()) for key in _KEYS), *((name, pa.float64()) for name in fields)]
        )
        n_cells = len(level.open) * int(self.first_bin[-1]) * max(self.n_classes, 1)
        n_values = level.open.records[:, record.N_UNWEIGHTED].sum(dtype=np.int64) * self.candidates.shape[1]
        # Histograms save nothing on few rows, or if they have more cells than the rows have values.
        self.is_dense = n_values >= max(n_cells, _COMPILE_FROM_CELLS) and 100 * n_cells <= task_memory
        self.n_counts = int(min(n_cells, n_values))  # Once they are summed.
        self._n_values = int(n_values)

    def max_rows(self, n_partitions: int) -> int:
        """How many rows it gives at most, before they are summed."""
        return min(self.n_counts * n_partitions, self._n_values) if self.is_dense else self._n_values

    def __call__(self, blocks: Iterable[Rows]) -> Iterator[pa.RecordBatch]:
        parts = (self._open_rows(block, tree) for block in blocks for tree in self.router.trees)
        if not self.is_dense:
            yield from (batch for rows in parts for batch in self._unaggregated(rows))
            return
        histograms = new_histograms(len(self.candidates), self.first_bin[-1], self.n_classes)
        for rows in parts:
            add_rows(histograms, rows, self.candidates, self.first_bin, self.centres)
        nodes, bins, labels = np.nonzero(histograms[..., 1])
        features = np.searchsorted(self.first_bin, bins, side="right") - 1
        feature_orders = np.zeros((len(self.candidates), len(self.first_bin)), np.int32)
        np.put_along_axis(feature_orders, self.candidates, np.arange(self.candidates.shape[1])[None], axis=1)
        keys = (nodes, features, feature_orders[nodes, features], bins - self.first_bin[features], labels)
        yield self._batch(keys, histograms[nodes, bins, labels].T)

    def _open_rows(self, block: Rows, tree: int) -> NodeRows:
        kept, nodes, weights = self.router.locate(block, tree)
        rows = Rows(block.codes, block.target, weights)
        codes, target, weights, *_ = rows if kept is None else rows.take(kept)
        classes, targets = (target, np.empty(0)) if self.n_classes else (np.empty(0, np.int16), target)
        return NodeRows(codes, nodes, classes, targets, np.empty(0) if weights is None else weights)

    def _unaggregated(self, rows: NodeRows) -> Iterator[pa.RecordBatch]:
        """A row for each cell."""
        weights = rows.weights if len(rows.weights) else np.ones(len(rows.nodes))
        sums = [weights, np.ones(len(weights))]
        if not self.n_classes:
            offsets = rows.targets - self.centres[rows.nodes]
            sums += [weights * offsets, weights * offsets * offsets, rows.targets, rows.targets]
        labels = rows.classes if self.n_classes else np.zeros(len(weights))
        most = max(_COMPILE_FROM_CELLS // self.candidates.shape[1], 1)
        for start in range(0, len(weights), most):
            candidates = self.candidates[rows.nodes[start : start + most]]
            own, feature_orders = np.nonzero(candidates >= 0)
            features, own = candidates[own, feature_orders], start + own
            keys = (rows.nodes[own], features, feature_orders, rows.codes[own, features], labels[own])
            yield self._batch(keys, [each[own] for each in sums])

    def _batch(self, keys: Iterable[np.ndarray], sums: Iterable[np.ndarray]) -> pa.RecordBatch:
        arrays = [*(key.astype(np.int32) for key in keys), *sums]
        return pa.RecordBatch.from_arrays(list(map(to_arrow, arrays)), schema=self.schema)


def _candidates(level: Level) -> np.ndarray:
    """The features that each open node tries, in the order drawn, filled up with -1."""
    subspaces = level.config.subspaces
    if not subspaces.shuffled:
        return np.tile(np.arange(subspaces.n_candidates, dtype=np.int32), (len(level.open), 1))
    candidates = np.full((len(level.open), subspaces.n_candidates), -1, np.int32)
    scratch = np.empty(2 * subspaces.pools.shape[1], np.int32)
    draws = level.open.records[:, [record.TREE, record.KEY, record.ATTEMPT]].tolist()
    for node, (tree, key, attempt) in enumerate(draws):
        count = draw_candidates(subspaces, tree, key, attempt, scratch)
        candidates[node, :count] = scratch[:count]
    return candidates
