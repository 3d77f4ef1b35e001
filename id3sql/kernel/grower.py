"""The kernel: grows whole subtrees, depth first, over rows that fit in one task's memory.

A node fills one histogram for all its candidate features in one pass over its rows (histogram.py),
scores them (splitter.py), and partitions its slice of the row indices by branch. On large nodes the
first pass dominates the cost, so the larger of two siblings takes its histogram by subtraction.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from id3sql.core.compiling import call_compiled, compilable
from id3sql.core.data.bin_mapper import Rows
from id3sql.core.data.bins import Feature
from id3sql.core.model.split_params import (
    FEW_VALUES,
    UNLIMITED,
    VARIANCE,
    SplitParams,
    cardinality_penalty,
    may_split,
    worth_splitting,
)
from id3sql.kernel import builder as record
from id3sql.kernel import splitter as scores
from id3sql.kernel.builder import TreeBuilder, new_builder, record_split, with_capacity
from id3sql.kernel.histogram import (
    HistogramCache,
    TrainingArrays,
    Workspace,
    fill_histogram,
    gather,
    partition,
    subtract_histograms,
    summarise,
)
from id3sql.kernel.splitter import NodeTotals, Scratch
from id3sql.kernel.stopping import apply_stopping_rules
from id3sql.kernel.subspace import Subspaces, draw_candidates

_ROWS_BETWEEN_YIELDS = 20_000_000
CACHE_SHARE = 0.25  # Cached histograms of pending nodes take at most this share of the binned data's size.
_MAX_CACHED = 24


def histogram_bytes(features: Sequence[Feature], params: SplitParams) -> int:
    sizes = [feature.n_codes for feature in features]
    return 8 * _histogram_width(features, params) * (sum(sizes) + 5 * max(sizes))


def _histogram_width(features: Sequence[Feature], params: SplitParams) -> int:
    return params.n_classes or 1 + (scores.UNWEIGHTED if any(_full_sums(features, params)) else scores.TOTAL)


def _full_sums(features: Sequence[Feature], params: SplitParams) -> list[bool]:
    for_all = params.min_unweighted > 0 or params.leaf_budget != UNLIMITED
    return [not params.n_classes and (for_all or cardinality_penalty(feature) > 0) for feature in features]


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
    max_codes, width = int(sizes.max()), _histogram_width(features, params)
    weights = np.empty(0) if table.weight is None else table.weight
    arrays = TrainingArrays(
        table.codes,
        table.target if params.n_classes else np.empty(0, np.int16),
        np.empty(0) if params.n_classes else table.target,
        np.array(weights, copy=not weights.flags.writeable),
        class_weights.copy(),
        np.concatenate([[0], np.cumsum(sizes)]).astype(np.uint32),
        np.array([feature.categorical for feature in features]),
        np.array([cardinality_penalty(feature) for feature in features]),
        np.array(_full_sums(features, params)),
    )
    histogram = np.zeros((sizes.sum(), width))
    # Class counts subtract exactly, and a regression's sums do not. In a forest, siblings differ in features.
    subtracts = params.n_classes > 0 and not subspaces.shuffled and arrays.weights.sum() < 2**53
    n_cached = int(min(_MAX_CACHED, CACHE_SHARE * table.codes.nbytes / histogram.nbytes)) if subtracts else 0
    work = Workspace(
        rows.astype(np.uint32),
        np.empty(len(rows), np.uint32),
        histogram,
        histogram.reshape(-1),
        np.empty(sizes.sum(), np.uint32),
        np.empty(len(features), np.int64),
        np.zeros(max_codes, np.uint32),
        np.empty(max_codes, np.int32),
        np.empty(width, np.uint32),
        np.empty(2 * len(features), np.int32),
        np.empty((len(features), 2), np.uint64),
    )
    cache = HistogramCache(np.empty((n_cached, histogram.size)), np.full(n_cached + 1, -1, np.int32))
    scratch = Scratch(
        np.empty((4, width)),
        np.empty((max_codes, width)),
        np.empty(max_codes),
        np.empty(max_codes, np.uint32),
        np.empty(max_codes),
        np.empty((max_codes * max(width, 2) + 2**FEW_VALUES, 4)),
        np.empty((len(features), 7)),
    )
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
    records, rows_done = builder.records, 0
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
            if is_cached:
                for cell in range(len(work.flat_histogram)):
                    work.flat_histogram[cell] = cache.histograms[n_cached, cell]
            else:
                fill_histogram(table, work, rows, candidates, centre)
            _split_if_worthwhile(params, table, work, scratch, builder, node, totals, rows, candidates)
            if records[node, record.N_CHILDREN] == 2 and not _children_are_leaves(params, records, node):
                n_cached += subtract_histograms(
                    table, work, cache, records, records[node, record.FIRST_CHILD], candidates, n_cached
                )
            for feature in candidates:
                first_bin = table.first_bin[feature]
                for code in work.present[first_bin : first_bin + work.n_present[feature]]:
                    for each in work.present_classes[: totals.n_sums]:
                        work.histogram[first_bin + code, each] = 0
            attempt += 1
        for branch in range(records[node, record.N_CHILDREN]):
            pending[n_pending] = records[node, record.FIRST_CHILD] + branch
            n_pending += 1
        if n_cached > cached_before:  # Pop the children in the order of their cached histograms.
            for back in (1, 2):
                pending[n_pending - back] = cache.owners[n_cached - back]
    return n_pending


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
        n_values = gather(table, work, scratch, totals.n_sums, rows, feature)
        found[slot, scores.GAIN] = found[slot, scores.ADJUSTED_GAIN] = found[slot, scores.SIGNAL_SHARE] = 0
        if n_values < 2:
            continue
        if params.multiway and not numeric:
            scores.score_branch_per_value(params, totals, scratch, n_values, slot)
        else:
            missing, direction = work.present[first_bin] == 0, params.monotone[feature]
            scores.score_cuts(params, totals, scratch, n_values, numeric, missing, direction, slot)
        adjusted_gain = found[slot, scores.GAIN]
        if numeric and params.gain_ratio:
            adjusted_gain -= np.log2(n_values - 1) / totals.rows
        elif table.cardinality_penalties[feature] > 0:
            share = scores.signal_share(params, totals, scratch, n_values)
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
    n_values = gather(table, work, scratch, totals.n_sums, rows, feature)
    n_branches, budget = int(best[scores.N_BRANCHES]), builder.records[node, record.BUDGET]
    if not worth_splitting(params, best[scores.GAIN], totals.impurity, n_branches, budget):
        return
    codes, branches = work.present[first_bin : first_bin + n_values], work.branches[:n_values]
    pooled_branch = -1
    if params.multiway and not numeric:
        n_large = 0
        for value in range(n_values):
            small = scratch.sizes[value] < params.min_rows
            pooled_branch = n_branches - 1 if small else pooled_branch
            branches[value] = pooled_branch if small else n_large
            n_large += not small
    else:
        ordering = int(best[scores.ORDERING])
        scores.arrange(params, totals, scratch, n_values, numeric, codes[0] == 0, ordering)
        for index in range(n_values):
            branches[scratch.order[index]] = index >= best[scores.STEP] + (ordering if numeric else 0)
    first_child = record_split(
        builder, node, feature, not numeric, codes, branches, best[scores.SIGNAL_SHARE]
    )
    builder.gain[node] = best[scores.GAIN]
    if pooled_branch >= 0:
        builder.records[first_child + pooled_branch, record.POOLED] = 1
    if params.criterion != VARIANCE:
        for value in range(n_values):
            for each in range(totals.n_sums):
                builder.stats[first_child + branches[value], work.present_classes[each]] += scratch.cells[
                    value, each
                ]
    elif params.leaf_budget != UNLIMITED:
        _estimate_variances(scratch.cells, branches, builder.stats[first_child : first_child + n_branches])
    if not apply_stopping_rules(params, builder, node, not numeric):
        return
    if params.criterion != VARIANCE and _children_are_leaves(params, builder.records, node):
        return  # Leaves need only their class counts, so skip the partition.
    for value in range(n_values):
        work.by_code[codes[value]] = branches[value]
    partition(table.codes[:, feature], work, builder.records, node, rows)
    for code in codes:
        work.by_code[code] = 0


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
        for column in range(scores.SQUARES + 1):
            children[branches[value], column] += cells[value, column]
    for child in range(len(children)):
        rows, total, squares = children[child, 0], children[child, 1], children[child, 2]
        children[child, 2] = squares / rows - (total / rows) ** 2
