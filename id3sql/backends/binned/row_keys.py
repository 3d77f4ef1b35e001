"""The key from which a row's folds and bootstraps are drawn; see core/data/sampling.py."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from id3sql.core.data.bin_mapper import BinMapper, Rows, join_rows
from id3sql.core.data.columns import block_rows
from id3sql.core.data.hashing import hash_codes, mix_bits


def count_copies(mapper: BinMapper, n_groups: int, blocks: Iterable[Rows]) -> Iterator[tuple[int, Rows]]:
    """Each block's distinct rows, grouped so that identical rows meet. Their `weight` is that of one copy."""
    for rows in blocks:
        copies = np.ones(rows.size) if rows.copies is None else rows.copies
        weight = None if mapper.weight_scale is None or rows.weight is None else rows.weight / copies
        distinct, identities = _distinct(rows._replace(weight=weight, copies=copies))
        groups = (identities % np.uint64(n_groups)).astype(np.uint16)
        for group, members in enumerate(group_rows(groups, n_groups)):
            if len(members):
                yield group, distinct.take(members)


def number_copies(
    per_draw: int, max_cluster_size: float, groups: Iterable[tuple[int, Rows]]
) -> Iterator[Rows]:
    """From one group of `count_copies`, a row for each draw of copies, with its key."""
    parts = [part for _, part in groups]
    if not parts:
        return
    rows, identities = _distinct(join_rows(parts))
    del parts
    assert rows.copies is not None
    is_one_draw = rows.copies <= max_cluster_size
    sizes = np.where(is_one_draw, rows.copies, per_draw)
    ends = np.cumsum(np.ceil(rows.copies / sizes).astype(np.int64))
    firsts = np.concatenate([[0], ends[:-1]])
    size = block_rows(rows.codes.shape[1])
    for start in range(0, ends[-1], size):
        stop = min(start + size, ends[-1])
        low, high = np.searchsorted(ends, [start, stop - 1], side="right") + [0, 1]
        source = np.repeat(
            np.arange(low, high), np.minimum(ends[low:high], stop) - np.maximum(firsts[low:high], start)
        )
        number = np.arange(start, stop) - firsts[source]
        block = rows._replace(copies=None).take(source)
        key = identities.take(source) + mix_bits(number)
        if block.key is not None:  # That of its group.
            key = block.key
        elif max_cluster_size:
            key = np.where(is_one_draw[source], hash_codes(block.codes), key)
        elif per_draw == 1:
            yield block._replace(key=key)
            continue
        copies = np.minimum(rows.copies[source] - number * sizes[source], sizes[source])
        yield block._replace(
            weight=copies if block.weight is None else block.weight * copies, key=key, copies=copies
        )


def group_rows(groups: np.ndarray, n_groups: int) -> list[np.ndarray]:
    """The row numbers of each group, ascending."""
    if n_groups <= 4:  # Then a pass for each is quicker than a sort.
        return [np.flatnonzero(groups == group) for group in range(n_groups)]
    order = np.argsort(groups.astype(np.min_scalar_type(n_groups)), kind="stable")
    return np.split(order, np.cumsum(np.bincount(groups, minlength=n_groups))[:-1])


def _distinct(rows: Rows) -> tuple[Rows, np.ndarray]:
    """One of each set of identical rows, with the copies of them all; and a hash that tells them apart."""
    assert rows.copies is not None
    label = rows.target.astype(np.float64).view(np.uint64)
    if rows.weight is not None:  # A weight of 1 leaves the hash as it is.
        label = label ^ mix_bits(rows.weight) ^ mix_bits(np.ones(1))
    hashes = hash_codes(rows.codes, label, *(each for each in (rows.period, rows.key) if each is not None))
    ordered = np.sort(hashes)  # Several times faster than argsort, and often enough.
    firsts = np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1]]))
    if len(firsts) == rows.size:
        return rows, hashes
    order = np.argsort(hashes)
    distinct = rows.take(order[firsts])._replace(copies=np.add.reduceat(rows.copies[order], firsts))
    return distinct, ordered[firsts]
