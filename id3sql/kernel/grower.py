"""The kernel: grows whole subtrees, depth first, over rows that fit in one task's memory.

A node fills one histogram for all its candidate features in one pass over its rows (histogram.py),
scores them (splitter.py, cuts.py), and partitions its slice of the row indices by branch. On large nodes
the first pass dominates the cost, so the larger of two siblings takes its histogram by subtraction.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from id3sql.core.compiling import call_compiled, compilable
from id3sql.core.data.bin_mapper import Rows
from id3sql.core.data.bins import Feature
from id3sql.core.model.split_params import (
    UNLIMITED,
    VARIANCE,
    SplitParams,
    may_split,
    worth_splitting,
)
from id3sql.kernel import builder as record
from id3sql.kernel import splitter as scores
from id3sql.kernel.builder import TreeBuilder, new_builder, record_split, with_capacity
from id3sql.kernel.cuts import cut_branches, score_cuts
from id3sql.kernel.histogram import (
    fill_histogram,
    gather,
    gathered,
    partition,
    subtract_histograms,
    subtraction_pays,
    summarise,
)
from id3sql.kernel.impurity import SQUARES
from id3sql.kernel.splitter import NodeTotals, Scratch
from id3sql.kernel.stopping import apply_stopping_rules
from id3sql.kernel.subspace import Subspaces, draw_candidates
from id3sql.kernel.workspace import (
    HistogramCache,
    TrainingArrays,
    Workspace,
    histogram_width,
    new_scratch,
    new_workspace,
    training_arrays,
)

_ROWS_BETWEEN_YIELDS = 20_000_000
CACHE_SHARE = 0.25  # Cached histograms of pending nodes take at most this share of the binned data's size.
_MAX_CACHED = 24


def histogram_bytes(features: Sequence[Feature], params: SplitParams) -> int:
    sizes = [feature.n_codes for feature in features]
    return 8 * histogram_width(features, params) * (sum(sizes) + 5 * max(sizes))


def grow_subtrees(
    features: Sequence[Feature],
    params: SplitParams,
    class_weights: np.ndarray,
    subspaces: Subspaces,
    table: Rows,
    rows: np.ndarray,
    roots: np.ndarray,
) -> Iterator[tuple[TreeBuilder, bool]]:
    """Grow a subtree under each root. Yields the builder and whether it is done, so the caller can cancel.

    `roots` are node records, whose FIRST_ROW and N_UNWEIGHTED pick their slices of `rows`.
    """
    sizes = np.array([feature.n_codes for feature in features])
    max_codes, width = int(sizes.max()), histogram_width(features, params)
    arrays = training_arrays(features, params, class_weights, table)
    work, scratch = new_workspace(sizes, width, rows), new_scratch(sizes, width)
    # Class counts subtract exactly, and a regression's sums do not. In a forest, siblings differ in features.
    subtracts = params.n_classes > 0 and not subspaces.shuffled and arrays.weights.sum() < 2**53
    n_fitting = CACHE_SHARE * table.codes.nbytes / work.histogram.nbytes
    n_cached = int(min(_MAX_CACHED, n_fitting)) if subtracts else 0
    cache = HistogramCache(np.empty((n_cached, work.histogram.size)), np.full(n_cached + 1, -1, np.int32))
    builder = new_builder(roots, params, 2 * max_codes + min(2 * len(rows), 2**15, 2**20 // width))
    pending = np.arange(len(builder.records), dtype=np.int32)
    n_pending = len(roots)
    while n_pending := call_compiled(
        _grow, params, subspaces, arrays, work, cache, scratch, builder, pending, n_pending
    ):
        yield builder, False
        builder = with_capacity(builder, max_codes)
        pending = np.resize(pending, len(builder.records))
    yield builder, True


def _grow(
    params: SplitParams,
    subspaces: Subspaces,
    table: TrainingArrays,
    work: Workspace,
    cache: HistogramCache,
    scratch: Scratch,
    builder: TreeBuilder,
    pending: np.ndarray,
    n_pending: int,
) -> int:
    """Split nodes off the stack `pending` until it is empty, the builder is full or it is time to yield."""
    records, cells, rows_done = builder.records, work.flat_histogram, 0
    node_limit, code_limit, n_cached = (
        len(records) - len(work.by_code),
        len(builder.codes) - len(work.by_code),
        0,
    )
    while cache.owners[n_cached] >= 0:
        n_cached += 1
    while n_pending and rows_done < _ROWS_BETWEEN_YIELDS:
        if builder.used[record.N_NODES] >= node_limit or builder.used[record.N_CODES] >= code_limit:
            break
        n_pending -= 1
        node = pending[n_pending]
        first_row = records[node, record.FIRST_ROW]
        rows = work.rows[first_row : first_row + records[node, record.N_UNWEIGHTED]]
        rows_done += len(rows)
        is_cached = n_cached > 0 and cache.owners[n_cached - 1] == node
        n_cached -= is_cached
        cache.owners[n_cached] = -1
        totals, centre = summarise(params, table, work, scratch.sums, rows, builder.stats[node])
        pure = totals.half_range == 0 if params.criterion == VARIANCE else totals.n_sums < 2
        depth, budget = records[node, record.DEPTH], records[node, record.BUDGET]
        if records[node, record.POOLED] or not may_split(params, depth, budget, len(rows), totals.rows, pure):
            continue
        attempt, cached_before = records[node, record.ATTEMPT], n_cached
        while records[node, record.N_CHILDREN] == 0:
            tree, key = records[node, record.TREE], records[node, record.KEY]
            candidates = work.drawn[: draw_candidates(subspaces, tree, key, attempt, work.drawn)]
            if len(candidates) == 0:
                break
            may_subtract = subtraction_pays(cache, n_cached, len(rows) * len(candidates))
            if is_cached:
                _copy(cache.histograms[n_cached], cells)
            else:
                fill_histogram(table, work, rows, candidates, centre)
                if may_subtract:  # Keep the histogram, which `gather` is about to rearrange.
                    _copy(cells, cache.histograms[n_cached])
            gather(table, work, rows, candidates, totals.n_sums)
            _split_if_worthwhile(params, table, work, scratch, builder, node, totals, rows, candidates)
            for feature in candidates:  # Leave the histogram all zeros.
                bins = work.histogram[table.first_bin[feature] :]
                for each in range(totals.n_sums):
                    for value in range(work.n_present[feature]):
                        bins[value, each] = 0
            is_two_way = records[node, record.N_CHILDREN] == 2
            if may_subtract and is_two_way and not _children_are_leaves(params, records, node):
                left = records[node, record.FIRST_CHILD]
                n_cached += subtract_histograms(table, work, cache, records, left, candidates, n_cached)
            attempt += 1
        for branch in range(records[node, record.N_CHILDREN]):
            pending[n_pending] = records[node, record.FIRST_CHILD] + branch
            n_pending += 1
        if n_cached > cached_before:  # Pop the children in the order of their cached histograms.
            for back in (1, 2):
                pending[n_pending - back] = cache.owners[n_cached - back]
    return n_pending


@compilable
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    for index in range(len(source)):
        target[index] = source[index]


@compilable
def _split_if_worthwhile(
    params: SplitParams,
    table: TrainingArrays,
    work: Workspace,
    scratch: Scratch,
    builder: TreeBuilder,
    node: int,
    totals: NodeTotals,
    rows: np.ndarray,
    candidates: np.ndarray,
) -> None:
    """Find the node's best split among `candidates`. Unless a limit bars it, record it and partition rows."""
    found = scratch.found
    for slot in range(len(candidates)):
        feature = candidates[slot]
        numeric, first_bin = not table.categorical[feature], table.first_bin[feature]
        values, n_values = gathered(work, first_bin, feature, numeric), work.n_present[feature]
        found[slot, scores.GAIN] = found[slot, scores.ADJUSTED_GAIN] = found[slot, scores.SIGNAL_SHARE] = 0
        if n_values < 2:
            continue
        if params.multiway and not numeric:
            scores.score_branch_per_value(params, totals, scratch, values, slot)
        else:
            score_cuts(params, totals, scratch, values, params.monotone[feature], slot)
        adjusted_gain = found[slot, scores.GAIN]
        if numeric and params.gain_ratio:
            adjusted_gain -= np.log2(n_values - 1) / totals.rows
        elif table.cardinality_penalties[feature] > 0:
            share = scores.signal_share(params, totals, scratch.sums, values)
            if builder.records[node, record.PARENT_FEATURE] == feature:
                share = max(share, builder.records[node, record.PARENT_SHARE] * record.SHARE_STEP)
            found[slot, scores.SIGNAL_SHARE] = share
            adjusted_gain *= 1 - table.cardinality_penalties[feature] * (1 - share)
        found[slot, scores.ADJUSTED_GAIN] = adjusted_gain
    slot = scores.choose_candidate(params, totals, found, len(candidates))
    if slot < 0:
        return
    feature, best = candidates[slot], found[slot]
    numeric, first_bin = not table.categorical[feature], table.first_bin[feature]
    values, n_values = gathered(work, first_bin, feature, numeric), work.n_present[feature]
    n_branches, budget = int(best[scores.N_BRANCHES]), builder.records[node, record.BUDGET]
    if not worth_splitting(params, best[scores.GAIN], totals.impurity, n_branches, budget):
        return
    codes, branches = work.present[first_bin : first_bin + n_values], work.branches[:n_values]
    pooled_branch = -1
    if params.multiway and not numeric:
        n_large = 0
        for value in range(n_values):
            small = values.sizes[value] < params.min_rows
            pooled_branch = n_branches - 1 if small else pooled_branch
            branches[value] = pooled_branch if small else n_large
            n_large += not small
    else:
        cut_branches(params, totals, scratch, values, slot, branches)
    first_child = record_split(
        builder, node, feature, not numeric, codes, branches, best[scores.SIGNAL_SHARE]
    )
    builder.gain[node] = best[scores.GAIN]
    if pooled_branch >= 0:
        builder.records[first_child + pooled_branch, record.POOLED] = 1
    if params.criterion != VARIANCE:
        for value in range(n_values):
            for each in range(totals.n_sums):
                builder.stats[first_child + branches[value], work.present_classes[each]] += values.cells[
                    value, each
                ]
    elif params.leaf_budget != UNLIMITED:
        _estimate_variances(values.cells, branches, builder.stats[first_child : first_child + n_branches])
    if not apply_stopping_rules(params, builder, node, not numeric):
        return
    if params.criterion != VARIANCE and _children_are_leaves(params, builder.records, node):
        return  # Leaves need only their class counts, so skip the partition.
    for value in range(n_values):
        work.by_code[codes[value]] = branches[value]
    partition(table.codes[:, feature], work, builder.records, node, rows)


@compilable
def _children_are_leaves(params: SplitParams, records: np.ndarray, node: int) -> bool:
    first = records[node, record.FIRST_CHILD]
    if records[first, record.DEPTH] == params.max_depth:
        return True
    largest_budget = 1
    for child in range(first, first + records[node, record.N_CHILDREN]):
        largest_budget = max(largest_budget, records[child, record.BUDGET])
    return largest_budget == 1


@compilable
def _estimate_variances(cells: np.ndarray, branches: np.ndarray, children: np.ndarray) -> None:
    """Rough variances, to divide the leaf budget by. `summarise` later gives each child exact ones."""
    for value in range(len(branches)):
        for column in range(SQUARES + 1):
            children[branches[value], column] += cells[value, column]
    for child in range(len(children)):
        rows, total, squares = children[child, 0], children[child, 1], children[child, 2]
        children[child, 2] = squares / rows - (total / rows) ** 2
