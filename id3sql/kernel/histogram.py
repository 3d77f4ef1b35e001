"""The kernel's passes over the rows of a node. Indices are unsigned, which spares Numba a check for each."""

from __future__ import annotations

import numpy as np

from id3sql.core.compiling import compilable, prefetch
from id3sql.core.model.split_params import VARIANCE, SplitParams
from id3sql.kernel import builder as record
from id3sql.kernel.impurity import ALL, CLASS_WEIGHT, ROWS, SQUARES, TOTAL, UNWEIGHTED, size_and_cost
from id3sql.kernel.splitter import NodeTotals, Values
from id3sql.kernel.workspace import HistogramCache, TrainingArrays, Workspace

# A deep node's rows are scattered, so each is prefetched this many iterations before its use.
_PREFETCH_DISTANCE = 40
# Multiplied by a power of two, this De Bruijn sequence has top six bits that tell which power it was.
_DE_BRUIJN = 0x03F79D71B4CB0A89
_BIT_NUMBERS = np.argsort([(_DE_BRUIJN << bit) % 2**64 >> 58 for bit in range(64)]).astype(np.uint8)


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
    size, cost = size_and_cost(params.criterion, table.whole_counts, sums, ALL, n_sums)
    impurity = stats[2] if params.criterion == VARIANCE else cost / size
    return NodeTotals(n_rows, size, cost, impurity, half_range, n_sums, table.whole_counts), centre


@compilable
def fill_histogram(
    table: TrainingArrays, work: Workspace, rows: np.ndarray, candidates: np.ndarray, centre: float
) -> None:
    """Add `rows` to each candidate feature's bins. Regression targets are summed relative to `centre`."""
    codes, classes, targets, weights = table.codes, table.classes, table.targets, table.weights
    cells, slots, width = work.flat_histogram, work.slots, np.uint64(work.histogram.shape[1])
    n_full, n_plain, lowest, highest = 0, 0, candidates[0], candidates[0]
    for feature in candidates:  # Those with full sums come first.
        slot = n_full if table.full_sums[feature] else len(candidates) - 1 - n_plain
        slots[slot, 0], slots[slot, 1] = feature, table.first_bin[feature] * width
        n_full += table.full_sums[feature]
        n_plain += not table.full_sums[feature]
        lowest, highest = min(lowest, feature), max(highest, feature)
    first_column, last_column = codes[:, lowest], codes[:, highest]  # A row may span two cache lines.
    for index in range(len(rows)):
        row, ahead = rows[index], rows[min(index + _PREFETCH_DISTANCE, len(rows) - 1)]
        prefetch(first_column, ahead)
        prefetch(last_column, ahead)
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
def subtraction_pays(cache: HistogramCache, n_cached: int, n_codes: int) -> bool:
    """Whether two more histograms fit the cache, and not counting so many codes repays copying them."""
    return n_cached + 2 <= len(cache.histograms) and n_codes >= 4 * cache.histograms.shape[1]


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
    """Cache two siblings' histograms: count the smaller, and subtract for the larger. Returns 2, or 0.

    Their parent's histogram lies just above the top of the stack.
    """
    left_is_smaller = records[left, record.N_UNWEIGHTED] < records[left + 1, record.N_UNWEIGHTED]
    smaller, larger = (left, left + 1) if left_is_smaller else (left + 1, left)
    if not subtraction_pays(stack, n_cached, records[larger, record.N_UNWEIGHTED] * len(candidates)):
        return 0
    cells, cache = work.flat_histogram, stack.histograms
    rows = work.rows[records[smaller, record.FIRST_ROW] :][: records[smaller, record.N_UNWEIGHTED]]
    fill_histogram(table, work, rows, candidates, 0.0)
    for cell in range(len(cells)):
        cache[n_cached, cell] -= cells[cell]
        cache[n_cached + 1, cell], cells[cell] = cells[cell], 0
    stack.owners[n_cached], stack.owners[n_cached + 1] = larger, smaller
    return 2


@compilable
def gather(
    table: TrainingArrays, work: Workspace, rows: np.ndarray, candidates: np.ndarray, n_sums: int
) -> None:
    """Pack each candidate's histogram in place: the filled bins first, and in each the classes present."""
    classes, regression = work.present_classes, len(table.classes) == 0
    for feature in candidates:
        first_bin = table.first_bin[feature]
        n_listed = table.first_bin[feature + 1] - first_bin
        bins, present, sizes = work.histogram[first_bin:], work.present[first_bin:], work.sizes[first_bin:]
        if 2 * len(rows) < n_listed * n_sums:  # Then the rows are quicker to go through than the bins.
            n_listed = _list_codes(table.codes[:, feature], rows, work.seen[: n_listed // 64 + 1], present)
        else:
            for index in range(n_listed):
                present[index] = index
        n_values = np.uint64(0)
        for code in present[:n_listed]:
            size = 0.0
            for each in range(n_sums):
                label = classes[each]
                amount = bins[code, label]
                bins[code, label] = 0
                bins[n_values, each] = amount
                size += amount
            size = bins[n_values, ROWS] if regression else size
            if size > 0:
                present[n_values], sizes[n_values] = code, size
                n_values += np.uint64(1)
        work.n_present[feature] = n_values


@compilable
def _list_codes(column: np.ndarray, rows: np.ndarray, seen: np.ndarray, codes: np.ndarray) -> np.uint64:
    """Put the rows' distinct codes in `codes`, ascending, and say how many. Setting bits spares a sort."""
    one, n_codes = np.uint64(1), np.uint64(0)
    for row in rows:
        seen[np.uint64(column[row] >> 6)] |= one << np.uint64(column[row] & 63)
    for word in range(len(seen)):
        bits, seen[word] = seen[word], 0
        while bits:
            lowest = bits & ~(bits - one)  # The lowest bit that is set.
            codes[n_codes] = 64 * word + _BIT_NUMBERS[lowest * np.uint64(_DE_BRUIJN) >> np.uint64(58)]
            n_codes += one
            bits &= bits - one
    return n_codes


@compilable
def gathered(work: Workspace, first_bin: int, feature: int, numeric: bool) -> Values:
    """A candidate's values, after `gather`."""
    bins = slice(first_bin, first_bin + work.n_present[feature])
    return Values(work.histogram[bins], work.sizes[bins], numeric, work.present[first_bin] == 0)


@compilable
def partition(column: np.ndarray, work: Workspace, records: np.ndarray, node: int, rows: np.ndarray) -> None:
    """Sort a node's rows by the branch that `work.by_code` gives each code, keeping their order."""
    spare, branch_of = work.spare_rows, work.by_code
    children = records[records[node, record.FIRST_CHILD] :][: records[node, record.N_CHILDREN]]
    if len(children) == 2:  # Branchless, since an `if` would be mispredicted half the time.
        n_left = n_right = np.uint64(0)
        for index in range(len(rows)):
            prefetch(column, rows[min(index + 2 * _PREFETCH_DISTANCE, len(rows) - 1)])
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
