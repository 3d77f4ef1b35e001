"""Choosing where a table is boosted, and drawing the few rows that its learning curves are taken on."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import numpy as np

from id3sql.backends.binned.backend import BinnedBackend
from id3sql.backends.binned.boosting.in_memory import InMemoryStore, Workers
from id3sql.backends.binned.boosting.store import RowStore
from id3sql.backends.binned.boosting.streamed import StreamedStore
from id3sql.backends.binned.held_out_rows import sample_rows
from id3sql.core.data.bin_mapper import Rows
from id3sql.core.data.sampling import Sample
from id3sql.kernel.boosting.shard import row_bytes
from id3sql.kernel.boosting.tree import GrowthParams

Picker = Callable[[Rows], np.ndarray | None]  # The numbers of some rows; None for all.


class BoostingRows:
    """The encoded table. If it fits `memory_limit`, it is fetched once, and the engine has no more to do."""

    def __init__(self, backend: BinnedBackend, n_scores: int, n_stores: int) -> None:
        """`n_stores` is how many will be open at once."""
        self._backend, self._n_scores = backend, n_scores
        rows, mapper = backend.rows, backend.table.mapper
        self._blocks: list[Rows] | None = None
        needed = rows.n_rows * (rows.row_bytes + n_stores * row_bytes(mapper.code_bytes, n_scores))
        if needed <= backend.options.memory:
            backend.context.progress.show("gathering the binned rows")
            self._blocks = backend.engine.fetch(rows.blocks, rows.n_rows * (rows.row_bytes + 24))

    @property
    def are_in_memory(self) -> bool:
        return self._blocks is not None

    @contextmanager
    def store(
        self, sample: Sample, params: GrowthParams, histograms: np.ndarray, workers: Workers
    ) -> Iterator[RowStore]:
        drawn, backend = functools.partial(_picked, functools.partial(drawn_by, sample)), self._backend
        if self._blocks is not None:
            yield InMemoryStore(params, histograms, list(drawn(self._blocks)), self._n_scores, workers)
            return
        blocks, features = backend.rows.blocks.map(drawn), backend.table.mapper.features
        store = StreamedStore(params, histograms, backend.engine, blocks, features, self._n_scores)
        try:
            yield store
        finally:
            store.close()

    def sample(self, picker: Picker, count: int) -> Rows:
        """See `sample_rows`."""
        merge, pick = functools.partial(sample_rows, count), functools.partial(_picked, picker)
        if self._blocks is not None:
            return merge(*map(merge, pick(self._blocks)))
        blocks = self._backend.rows.blocks.map(pick).map(functools.partial(map, merge))
        return self._backend.engine.reduce(blocks, merge)


def drawn_by(sample: Sample, rows: Rows) -> np.ndarray | None:
    return sample.select(rows)[0]


def _picked(picker: Picker, blocks: Iterable[Rows]) -> Iterator[Rows]:
    for block in blocks:
        rows = picker(block)
        yield block if rows is None else block.take(rows)
