"""A sample of the patterns that core/data/repeats.py judges by, from blocks of codes."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator

import numpy as np

from id3sql.backends.binned.engine import Blocks, Engine
from id3sql.core.data.bin_mapper import Rows
from id3sql.core.data.columns import to_arrow, to_numpy
from id3sql.core.data.hashing import hash_codes, mix_bits
from id3sql.core.data.repeats import SAMPLED_COLUMNS, SAMPLED_PATTERNS, PatternSample, PatternSizes
from id3sql.core.data.value_sample import ValueSample, sum_by_value

_ROWS, _LABELS, _SQUARED_LABELS, _FIRST_CODE = range(4)  # The sums that the sample has for each pattern.


def sample_patterns(engine: Engine, rows: Blocks, by_group: bool) -> tuple[PatternSample, np.ndarray]:
    """The sample, and the keys of its patterns."""
    sample = engine.reduce(rows.map(functools.partial(_sample, by_group)), ValueSample.merge)
    keys, sums = sample.settle()
    sizes, labels = sums[:, _ROWS], sums[:, _LABELS] / sums[:, _ROWS]

    def all_sizes() -> PatternSizes:
        parts = engine.repartition(rows.map(functools.partial(_count, by_group, engine.slots)), engine.slots)
        found = np.concatenate(engine.collect(parts.map(_count_sizes)), axis=1)
        engine.release(parts)
        return PatternSizes(*found)

    return PatternSample(
        sizes=sizes,
        labels=np.round(labels).astype(np.int64),
        is_mixed=sums[:, _SQUARED_LABELS] / sizes > labels**2 * (1 + 1e-14),
        codes=np.round(sums[:, _FIRST_CODE:] / sizes[:, None]).astype(np.int64).T,
        counts=sums[:, :_FIRST_CODE],
        n_patterns=sample.n_distinct,
        count_all=all_sizes,
    ), keys.view(np.uint64)


def _keys(block: Rows, by_group: bool) -> np.ndarray:
    return (block.key if by_group and block.key is not None else hash_codes(block.codes)).view(np.int64)


def _sample(by_group: bool, blocks: Iterable[Rows]) -> Iterator[ValueSample]:
    sample = ValueSample(SAMPLED_PATTERNS)
    for block in _in_growing_parts(blocks):
        keys = _keys(block, by_group)
        kept = sample.admits(keys)
        if len(kept) == 0:
            continue
        patterns = to_arrow(keys.take(kept)).dictionary_encode()
        pattern_of, n_patterns = to_numpy(patterns.indices), len(patterns.dictionary)
        labels = block.target.take(kept)
        if labels.dtype.kind == "f":  # Small whole numbers have exact sums.
            labels = mix_bits(labels) >> np.uint64(54)
        copies = np.ones(len(kept)) if block.copies is None else block.copies.take(kept)
        sums = np.column_stack(
            [
                np.bincount(pattern_of, copies * labels.astype(np.float64) ** power, n_patterns)
                for power in range(3)
            ]
        )
        if not by_group:
            example = np.empty(n_patterns, np.int64)
            example[pattern_of] = kept
            codes = block.codes.take(example, axis=0)[:, :SAMPLED_COLUMNS]
            sums = np.hstack([sums, codes * sums[:, _ROWS, None]])
        sample.add(to_numpy(patterns.dictionary), sums)
        sample.settle()
    yield sample


def _in_growing_parts(blocks: Iterable[Rows]) -> Iterator[Rows]:
    """The more rows a sample has seen, the smaller the share of the next ones that it admits."""
    n_seen = 0
    for block in blocks:
        while block.size:
            size = min(max(2 * n_seen, 2 * SAMPLED_PATTERNS), block.size)
            yield block.part(slice(size))
            block, n_seen = block.part(slice(size, None)), n_seen + size


def _count(by_group: bool, n_parts: int, blocks: Iterable[Rows]) -> Iterator[tuple[int, tuple]]:
    for block in blocks:
        keys, sizes = sum_by_value(
            _keys(block, by_group), None if block.copies is None else block.copies[:, None]
        )
        yield from (
            (part, (keys[own], sizes[own])) for part in range(n_parts) for own in [keys % n_parts == part]
        )


def _count_sizes(received: Iterable[tuple[int, tuple]]) -> Iterator[np.ndarray]:
    if parts := [part for _, part in received]:
        sizes = sum_by_value(*map(np.concatenate, zip(*parts, strict=True)))[1]
        yield np.array(np.unique(sizes, return_counts=True))
