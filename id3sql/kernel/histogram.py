"""The kernel's passes over the rows of a node. Indices are unsigned, which spares Numba a check for each."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from id3sql.core.compiling import compilable, prefetch
from id3sql.core.model.split_params import VARIANCE, SplitParams
from id3sql.kernel import builder as record
from id3sql.kernel.splitter import (
    ALL,
    CLASS_WEIGHT,
    ROWS,
    SQUARES,
    TOTAL,
    UNWEIGHTED,
    NodeTotals,
    Scratch,
    size_and_cost,
    sort_by,
)

# A deep node's rows are scattered, so each is prefetched this many iterations before its use.
_PREFETCH_DISTANCE = 12


class TrainingArrays(NamedTuple):
    """`classes` is empty for regression, `targets` for classification, and `weights` if there are none."""

    codes: np.ndarray
    classes: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    class_weights: np.ndarray
    first_bin: np.ndarray  # Of each feature in the histogram, and then the end.
    categorical: np.ndarray
    cardinality_penalties: np.ndarray
    full_sums: np.ndarray  # By feature: whether a regression also sums squares and counts unweighted rows.


class Workspace(NamedTuple):
    rows: np.ndarray
    spare_rows: np.ndarray
    histogram: np.ndarray  # By bin: the rows of each class, or a regression's sums.
    flat_histogram: np.ndarray
    present: np.ndarray  # From each feature's first bin on: its codes at the node, ascending.
    n_present: np.ndarray
    by_code: np.ndarray  # By code: a flag in `gather`, the branch in `partition`. Otherwise 0.
    branches: np.ndarray
    present_classes: np.ndarray  # The classes present at the node.
    drawn: np.ndarray  # The candidate features.
    slots: np.ndarray  # For each candidate: its feature, and its first cell in the flat histogram.


class HistogramCache(NamedTuple):
    """A stack of cached histograms for pending nodes. Inside `Workspace`, it would slow every call."""

    histograms: np.ndarray
    owners: np.ndarray  # The node of each, then -1.


@compilable
def summarise(
    params: SplitParams,
    table: TrainingArrays,
    work: Workspace,
    sums: np.ndarray,
    rows: np.ndarray,
    stats: np.ndarray,
) -> tuple[NodeTotals, float]:
    """Fill in a node's sums, and its stats unless its parent has. Also returns a regression's mean."""
    weights, weighted = table.weights, len(table.weights) > 0
    n_rows = centre = half_range = 0.0
    n_sums = 0
    if params.criterion == VARIANCE:
        lowest, highest, total, squares = np.inf, -np.inf, 0.0, 0.0
        for row in rows:
            weight, target = weights[row] if weighted else 1.0, table.targets[row]
            n_rows += weight
            centre += weight * target
            lowest, highest = min(lowest, target), max(highest, target)
        centre, half_range = min(max(centre / n_rows, lowest), highest), (highest - lowest) / 2
        for row in rows:
            weight, offset = weights[row] if weighted else 1.0, table.targets[row] - centre
            total += weight * offset
            squares += weight * offset * offset
        shift = total / n_rows
        stats[0], stats[1], stats[2] = n_rows, centre + shift, squares / n_rows - shift * shift
        sums[ALL, ROWS], sums[ALL, TOTAL], n_sums = n_rows, total, len(work.present_classes)
        if n_sums > SQUARES:
            sums[ALL, SQUARES], sums[ALL, UNWEIGHTED] = squares, len(rows)
        for each in range(n_sums):
            work.present_classes[each] = each
    else:
        counted = False
        for count in stats:
            counted |= count > 0
        for row in rows[: 0 if counted else len(rows)]:
            stats[np.uint16(table.classes[row])] += weights[row] if weighted else 1.0
        for label in range(len(stats)):
            if stats[label] > 0:
                work.present_classes[n_sums] = label
                sums[ALL, n_sums], sums[CLASS_WEIGHT, n_sums] = stats[label], table.class_weights[label]
                n_rows += stats[label]
                n_sums += 1
    size, cost = size_and_cost(params.criterion, sums, ALL, n_sums)
    impurity = stats[2] if params.criterion == VARIANCE else cost / size
    return NodeTotals(n_rows, size, cost, impurity, half_range, n_sums), centre


@compilable
def fill_histogram(
    table: TrainingArrays, work: Workspace, rows: np.ndarray, candidates: np.ndarray, centre: float
) -> None:
    """Add `rows` to each candidate feature's bins. Regression targets are summed relative to `centre`."""
    codes, classes, targets, weights = table.codes, table.classes, table.targets, table.weights
    cells, slots, width = work.flat_histogram, work.slots, np.uint64(work.histogram.shape[1])
    n_full, n_plain = 0, 0
    for feature in candidates:  # Those with full sums come first.
        slot = n_full if table.full_sums[feature] else len(candidates) - 1 - n_plain
        slots[slot, 0], slots[slot, 1] = feature, table.first_bin[feature] * width
        n_full += table.full_sums[feature]
        n_plain += not table.full_sums[feature]
    for index in range(len(rows)):
        row, ahead = rows[index], rows[min(index + _PREFETCH_DISTANCE, len(rows) - 1)]
        prefetch(codes, ahead)
        weight, row_codes = 1.0, codes[row]
        if len(weights):
            prefetch(weights, ahead)
            weight = weights[row]
        if len(classes):
            prefetch(classes, ahead)
            label = np.uint64(classes[row])
            for slot in range(len(candidates)):
                cells[slots[slot, 1] + row_codes[slots[slot, 0]] * width + label] += weight
        else:
            prefetch(targets, ahead)
            offset = weight * (targets[row] - centre)
            for slot in range(len(candidates)):
                cell = slots[slot, 1] + row_codes[slots[slot, 0]] * width
                cells[cell] += weight
                cells[cell + np.uint64(TOTAL)] += offset
            for slot in range(n_full):
                cell = slots[slot, 1] + row_codes[slots[slot, 0]] * width
                cells[cell + np.uint64(SQUARES)] += offset * (targets[row] - centre)
                cells[cell + np.uint64(UNWEIGHTED)] += 1


@compilable
def subtract_histograms(
    table: TrainingArrays,
    work: Workspace,
    stack: HistogramCache,
    records: np.ndarray,
    left: int,
    candidates: np.ndarray,
    n_cached: int,
) -> int:
    """Cache two siblings' histograms: count the smaller, and subtract for the larger. Returns 2, or 0."""
    left_is_smaller = records[left, record.N_UNWEIGHTED] < records[left + 1, record.N_UNWEIGHTED]
    smaller, larger = (left, left + 1) if left_is_smaller else (left + 1, left)
    cells, cache = work.flat_histogram, stack.histograms
    cells_saved = np.int64(records[larger, record.N_UNWEIGHTED]) * len(candidates)
    if n_cached + 2 > len(cache) or cells_saved < 4 * len(cells):
        return 0
    for cell in range(len(cells)):
        cache[n_cached, cell], cells[cell] = cells[cell], 0
    rows = work.rows[records[smaller, record.FIRST_ROW] :][: records[smaller, record.N_UNWEIGHTED]]
    fill_histogram(table, work, rows, candidates, 0.0)
    for cell in range(len(cells)):
        cache[n_cached, cell] -= cells[cell]
        cache[n_cached + 1, cell], cells[cell] = cells[cell], 0
    stack.owners[n_cached], stack.owners[n_cached + 1] = larger, smaller
    return 2


@compilable
def gather(
    table: TrainingArrays, work: Workspace, scratch: Scratch, n_sums: int, rows: np.ndarray, feature: int
) -> int:
    """List a feature's codes at the node and copy their cells to the scratch. Returns how many there are."""
    first_bin, histogram, classes = table.first_bin[feature], work.histogram, work.present_classes
    present = work.present[first_bin : table.first_bin[feature + 1]]
    n_listed = len(present)
    if len(rows) * 16 < n_listed * n_sums:  # Then the rows are quicker to go through than the bins.
        n_listed = 0
        for row in rows:
            code = table.codes[row, feature]
            if not work.by_code[code]:
                work.by_code[code], present[n_listed], scratch.positions[n_listed] = 1, code, code
                n_listed += 1
        for code in present[:n_listed]:
            work.by_code[code] = 0
        sort_by(scratch.positions, present, n_listed)
    else:
        for index in range(n_listed):
            present[index] = index
    n_values = 0
    for index in range(n_listed):
        code, size = present[index], 0.0
        for each in range(n_sums):
            scratch.cells[n_values, each] = histogram[first_bin + code, classes[each]]
            size += histogram[first_bin + code, classes[each]]
        size = size if len(table.classes) else histogram[first_bin + code, 0]
        present[n_values], scratch.sizes[n_values] = code, size
        n_values += size > 0
    work.n_present[feature] = n_values
    return n_values


@compilable
def partition(column: np.ndarray, work: Workspace, records: np.ndarray, node: int, rows: np.ndarray) -> None:
    """Sort a node's rows by the branch that `work.by_code` gives each code, keeping their order."""
    spare, branch_of = work.spare_rows, work.by_code
    children = records[records[node, record.FIRST_CHILD] :][: records[node, record.N_CHILDREN]]
    if len(children) == 2:  # Branchless, since an `if` would be mispredicted half the time.
        n_left = n_right = np.uint64(0)
        for index in range(len(rows)):
            prefetch(column, rows[min(index + 4 * _PREFETCH_DISTANCE, len(rows) - 1)])
            row = rows[index]
            right = np.uint64(branch_of[column[row]])
            rows[n_left] = spare[n_right] = row
            n_left += np.uint64(1) - right
            n_right += right
        for index in range(n_right):
            rows[n_left + np.uint64(index)] = spare[index]
        children[0, record.N_UNWEIGHTED], children[1, record.N_UNWEIGHTED] = n_left, n_right
    else:
        for index in range(len(rows)):
            spare[index] = rows[index]
            children[branch_of[column[rows[index]]], record.N_UNWEIGHTED] += 1
        for branch in range(1, len(children)):
            before = children[branch - 1]
            children[branch, record.FIRST_ROW] = before[record.FIRST_ROW] + before[record.N_UNWEIGHTED]
        for row in spare[: len(rows)]:
            child = children[branch_of[column[row]]]
            rows[child[record.FIRST_ROW]] = row
            child[record.FIRST_ROW] += 1
    first_row = np.int64(records[node, record.FIRST_ROW])
    for branch in range(len(children)):
        children[branch, record.FIRST_ROW] = first_row
        first_row += children[branch, record.N_UNWEIGHTED]
