"""Boosting's passes over the rows of one shard. Indices are unsigned, which spares Numba a check for each."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from id3sql.core.compiling import add_pair, compilable, prefetch
from id3sql.kernel.boosting import tree as growing
from id3sql.kernel.boosting.losses import COUNT_BITS, Objective, fill_gradients
from id3sql.kernel.boosting.tree import COUNT, GRADIENT, HESSIAN, GrowingTree, is_leaf

_ROWS_AT_ONCE = 2**COUNT_BITS - 1
_FEATURES_AT_ONCE = 64  # Their cells stay in the processor's cache.
_PREFETCH_DISTANCE = 32
N_DRAWN, N_PARTITIONED, SQUARES = range(3)  # Of `ShardArrays.state`.


class ShardArrays(NamedTuple):
    codes: np.ndarray  # By row, for histograms.
    columns: np.ndarray  # The same by feature, for partitioning.
    targets: np.ndarray
    weights: np.ndarray
    keys: np.ndarray  # Empty unless rows are drawn.
    scores: np.ndarray  # The raw scores, a row for each.
    normalizers: np.ndarray
    gradients: np.ndarray  # A pair for each row.
    rows: np.ndarray  # Each node's are a slice of these. The rows that were not drawn come last.
    spare_rows: np.ndarray
    spans: np.ndarray  # The start and stop of each node's slice.
    cells: np.ndarray  # A histogram of pairs, which is zero between passes.
    state: np.ndarray


@compilable
def start_rows(shard: ShardArrays, objective: Objective, salt: int, subsample: float) -> None:
    """Compute the gradients, and put the rows that are drawn into the root."""
    squares = fill_gradients(
        objective, shard.targets, shard.weights, shard.scores, shard.normalizers, shard.gradients
    )
    _reset_rows(shard)
    rows, n_drawn, limit = shard.rows, 0, np.uint64(subsample * 2**32)
    for row in range(len(shard.keys)):
        mixed = (shard.keys[row] ^ np.uint64(salt)) * np.uint64(0xBF58476D1CE4E5B9)
        mixed = (mixed ^ (mixed >> np.uint64(29))) * np.uint64(0x94D049BB133111EB)
        rows[n_drawn] = rows[len(rows) - 1 - (row - n_drawn)] = row
        n_drawn += (mixed >> np.uint64(32)) < limit
    if len(shard.keys):
        shard.spans[0, 1] = shard.state[N_DRAWN] = n_drawn
    shard.state[SQUARES] = squares


@compilable
def _reset_rows(shard: ShardArrays) -> None:
    for row in range(len(shard.rows)):
        shard.rows[row] = row
    shard.spans[0, 0], shard.spans[0, 1] = 0, len(shard.rows)
    shard.state[N_DRAWN], shard.state[N_PARTITIONED] = len(shard.rows), 1


@compilable
def count_batch(shard: ShardArrays, tree: GrowingTree, first_bin: np.ndarray, partials: np.ndarray) -> None:
    """This shard's part of the histogram of each node of the batch."""
    _partition_new(shard, tree, False)
    for index in range(tree.counts[growing.N_BATCH]):
        start, stop = shard.spans[tree.batch[index], 0], shard.spans[tree.batch[index], 1]
        for part in range(start, max(stop, start + 1), _ROWS_AT_ONCE):
            rows = shard.rows[part : min(part + _ROWS_AT_ONCE, stop)]
            for feature in range(0, len(first_bin) - 1, _FEATURES_AT_ONCE):
                _add_rows(shard, rows, feature, first_bin[:-1][feature : feature + _FEATURES_AT_ONCE])
            _unpack(shard.cells, partials[index], part > start)


@compilable
def _add_rows(shard: ShardArrays, rows: np.ndarray, first_feature: int, first_bins: np.ndarray) -> None:
    """This loop is most of a fit's time. Four rows at once keep more additions in flight."""
    codes, cells = shard.codes[:, first_feature : first_feature + len(first_bins)], shard.cells
    for index in range(0, len(rows), 4):
        a, b = (
            _take_row(codes, shard.gradients, rows, index),
            _take_row(codes, shard.gradients, rows, index + 1),
        )
        c, d = (
            _take_row(codes, shard.gradients, rows, index + 2),
            _take_row(codes, shard.gradients, rows, index + 3),
        )
        for offset in range(np.uint64(len(first_bins))):
            first, feature = np.uint64(first_bins[offset]), np.uint64(first_feature) + offset
            bin_a, bin_b = first + shard.codes[a[0], feature], first + shard.codes[b[0], feature]
            bin_c, bin_d = first + shard.codes[c[0], feature], first + shard.codes[d[0], feature]
            add_pair(cells, bin_a, a[1], a[2])
            add_pair(cells, bin_b, b[1], b[2])
            add_pair(cells, bin_c, c[1], c[2])
            add_pair(cells, bin_d, d[1], d[2])


@compilable
def _take_row(codes: np.ndarray, gradients: np.ndarray, rows: np.ndarray, index: int) -> tuple[Any, Any, Any]:
    """A row's number, gradient and hessian; past the last row, zeros to add. A later row is prefetched."""
    last = len(rows) - 1
    ahead = np.int64(rows[np.uint64(min(index + _PREFETCH_DISTANCE, last))])
    prefetch(codes, ahead)
    prefetch(codes[:, -1:], ahead)
    prefetch(gradients, 2 * ahead)
    row, mask = np.uint64(rows[np.uint64(min(index, last))]), -np.int64(index <= last)
    return row, gradients[row + row] & mask, gradients[row + row + np.uint64(1)] & mask


@compilable
def _unpack(cells: np.ndarray, histogram: np.ndarray, accumulates: bool) -> None:
    """Move the pairs into a histogram before their counts overflow."""
    gradients, hessians, counts = histogram[GRADIENT], histogram[HESSIAN], histogram[COUNT]
    kept = -1 if accumulates else 0  # A mask, so that the loop vectorises.
    for code in range(len(counts)):
        gradients[code] = (gradients[code] & kept) + cells[2 * code]
        hessians[code] = (hessians[code] & kept) + (cells[2 * code + 1] >> COUNT_BITS)
        counts[code] = (counts[code] & kept) + (cells[2 * code + 1] & _ROWS_AT_ONCE)
    for cell in range(len(cells)):
        cells[cell] = 0


@compilable
def _partition_new(shard: ShardArrays, tree: GrowingTree, only_kept: bool) -> None:
    """Sort the rows of each node that was expanded since the last call into its children."""
    for left in range(shard.state[N_PARTITIONED], tree.counts[growing.N_NODES], 2):
        node = tree.records[left, growing.PARENT]
        if tree.records[node, growing.IS_KEPT] or not only_kept:
            start, stop = shard.spans[node, 0], shard.spans[node, 1]
            column = shard.columns[tree.records[node, growing.FEATURE]]
            middle = start + _partition(column, tree.branches[node], shard.rows[start:stop], shard.spare_rows)
            shard.spans[left, 0], shard.spans[left, 1] = start, middle
            shard.spans[left + 1, 0], shard.spans[left + 1, 1] = middle, stop
    shard.state[N_PARTITIONED] = tree.counts[growing.N_NODES]


@compilable
def _partition(column: np.ndarray, branches: np.ndarray, rows: np.ndarray, spare: np.ndarray) -> np.int64:
    n_left, one = np.uint64(0), np.uint64(1)
    for index in range(np.uint64(len(rows))):
        row = rows[index]
        rows[n_left] = spare[index - n_left] = row
        n_left += ~np.uint64(branches[column[row]]) & one
    for index in range(np.uint64(len(rows)) - n_left):
        rows[n_left + index] = spare[index]
    return np.int64(n_left)


@compilable
def add_tree(shard: ShardArrays, tree: GrowingTree, column: int, has_grown_it: bool) -> None:
    """Add a finished tree's values to a raw score."""
    if not has_grown_it:
        _reset_rows(shard)
    _add_values(shard, tree, shard.scores[column])
    if shard.state[N_DRAWN] < len(shard.rows):
        shard.spans[0, 0], shard.spans[0, 1] = shard.state[N_DRAWN], len(shard.rows)
        shard.state[N_PARTITIONED] = 1
        _add_values(shard, tree, shard.scores[column])


@compilable
def _add_values(shard: ShardArrays, tree: GrowingTree, scores: np.ndarray) -> None:
    _partition_new(shard, tree, True)
    for node in range(tree.counts[growing.N_NODES]):
        if is_leaf(tree, node):
            value = tree.floats[node, growing.VALUE]
            for row in shard.rows[shard.spans[node, 0] : shard.spans[node, 1]]:
                scores[row] += value


def count_residuals(
    shard: ShardArrays,
    tree: GrowingTree,
    leaves: np.ndarray,
    found: np.ndarray,
    shift: int,
    weights: np.ndarray,
) -> None:
    """One step of a radix selection: by leaf, the weight of each next byte after the bits `found` so far."""
    _partition_new(shard, tree, True)
    for index in range(len(leaves)):
        for row in shard.rows[shard.spans[leaves[index], 0] : shard.spans[leaves[index], 1]]:
            bits = np.float64(shard.targets[row] - shard.scores[0, row] + 0.0).view(np.int64)
            key = np.uint64(bits ^ (bits >> 63 | -(2**63))) >> np.uint64(
                shift
            )  # It sorts as the number does.
            if key >> np.uint64(8) == found[index]:
                weights[index, key & np.uint64(255)] += shard.weights[row]
