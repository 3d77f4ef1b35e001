"""A bounded sample of a later table's rows, drawn by their hashes, so that their order changes nothing.

Identical rows share a hash, and would all be drawn or all be missed. So a first pass finds the rows that
may be frequent, and the second keeps those for certain.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from id3sql.backends.unlabelled import UnlabelledTable, WeightedCells, add_each, codes_of_cells, no_rows
from id3sql.core.data.bins import Feature
from id3sql.core.data.hashing import hash_codes

SAMPLED_ROWS = 1000
_BUCKETS = 2**16


class RowSample(NamedTuple):
    codes: np.ndarray  # Distinct rows.
    weights: np.ndarray
    hashes: np.ndarray


def sample_table(table: UnlabelledTable, features: Sequence[Feature]) -> tuple[RowSample, list[np.ndarray]]:
    """The sample, weighted to stand for the table; and for each of the used `features`, all rows by code."""
    with table.scanned() as (engine, blocks):
        encoded = engine.persist(blocks.map(functools.partial(_encode, features)))
        counts = engine.reduce(encoded.map(functools.partial(_count, features)), add_each)
        if not counts or not counts[0].any():
            raise no_rows()
        total = counts[0].sum()
        is_heavy = counts[-1] > total / SAMPLED_ROWS * (1 + 1e-9)
        merge = functools.partial(_merge, is_heavy)
        sample = engine.reduce(encoded.map(functools.partial(_fold, merge)), merge)
    is_sure, weights = _may_be_frequent(is_heavy, sample.hashes), sample.weights.copy()
    if not is_sure.all():
        weights[~is_sure] *= (total - weights[is_sure].sum()) / weights[~is_sure].sum()
    return sample._replace(weights=weights), counts[:-1]


def _encode(features: Sequence[Feature], blocks: Iterable[WeightedCells]) -> Iterator[RowSample]:
    for block in blocks:
        counted = np.flatnonzero(block.weights)
        codes = np.ascontiguousarray(codes_of_cells(features, block).T.take(counted, axis=0))
        if len(codes):
            yield RowSample(codes, block.weights[counted], hash_codes(codes))


def _buckets(hashes: np.ndarray) -> list[np.ndarray]:
    """Two for each row. A rare row seldom shares both with frequent ones."""
    return [(hashes >> np.uint64(shift)).astype(np.uint16) for shift in (0, 16)]


def _count(features: Sequence[Feature], blocks: Iterable[RowSample]) -> Iterator[list[np.ndarray]]:
    totals = [*(np.zeros(feature.n_codes + 1) for feature in features), np.zeros((2, _BUCKETS))]
    for codes, weights, hashes in blocks:
        for total, cells in zip([*totals[:-1], *totals[-1]], [*codes.T, *_buckets(hashes)], strict=True):
            total += np.bincount(cells, weights, len(total))
    yield totals


def _may_be_frequent(is_heavy: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    first, second = _buckets(hashes)
    return is_heavy[0, first] & is_heavy[1, second]


def _merge(is_heavy: np.ndarray, *parts: RowSample) -> RowSample:
    codes, weights, hashes = map(np.concatenate, zip(*parts, strict=True))
    hashes, examples, index = np.unique(hashes, return_index=True, return_inverse=True)
    is_sure = _may_be_frequent(is_heavy, hashes)
    kept = is_sure | (np.cumsum(~is_sure) <= SAMPLED_ROWS)
    return RowSample(codes[examples[kept]], np.bincount(index, weights)[kept], hashes[kept])


def _fold(merge: functools.partial[RowSample], blocks: Iterable[RowSample]) -> Iterator[RowSample]:
    so_far: list[RowSample] = []
    for block in blocks:
        so_far = [merge(*so_far, block)]
    yield from so_far
