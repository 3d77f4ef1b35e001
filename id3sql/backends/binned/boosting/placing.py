"""Choosing where a table is boosted, and drawing the few rows that its learning curves are taken on."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from id3sql.backends.binned.backend import BinnedBackend
from id3sql.backends.binned.boosting.in_memory import InMemoryStore, Workers
from id3sql.backends.binned.boosting.store import RowStore
from id3sql.backends.binned.boosting.streamed import StreamedStore
from id3sql.backends.binned.encoding import EncodedRows
from id3sql.backends.binned.engine import Blocks
from id3sql.backends.binned.held_out_rows import sample_rows
from id3sql.backends.protocol import FitContext
from id3sql.core.data.bin_mapper import BinMapper, Rows
from id3sql.core.data.sampling import Sample
from id3sql.core.model.ensemble import n_raw_scores
from id3sql.kernel.boosting.shard import row_bytes
from id3sql.kernel.boosting.tree import GrowthParams

Picker = Callable[[Rows], np.ndarray | None]  # The numbers of some rows; None for all.


def placed_for_boosting(rows: EncodedRows, mapper: BinMapper, context: FitContext) -> EncodedRows:
    """Rows that fit `memory_limit` are fetched once, and Spark has no more to do."""
    engine = rows.engine
    if engine.local is engine or _bytes_in_memory(rows, mapper, n_stores=1) > context.options.memory:
        return rows
    context.progress.show("gathering the binned rows")
    blocks = engine.fetch(rows.blocks, rows.n_rows * (rows.row_bytes + 24))
    return replace(rows, engine=engine.local, blocks=Blocks(tuple(blocks)))


def _bytes_in_memory(rows: EncodedRows, mapper: BinMapper, n_stores: int) -> int:
    in_a_store = row_bytes(mapper.code_bytes, n_raw_scores(mapper.n_classes))
    return rows.n_rows * (rows.row_bytes + n_stores * in_a_store)


class BoostingRows:
    """The encoded table: as arrays if its stores fit `memory_limit`, and else as the engine's blocks."""

    def __init__(self, backend: BinnedBackend, n_scores: int, n_stores: int) -> None:
        """`n_stores` is how many will be open at once."""
        self._backend, self._n_scores = backend, n_scores
        fits = _bytes_in_memory(backend.rows, backend.table.mapper, n_stores) <= backend.options.memory
        self._blocks: list[Rows] | None = backend.engine.collect(backend.rows.blocks) if fits else None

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
