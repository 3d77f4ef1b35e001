"""Each feature's best split at a node, from its histogram. It must agree with the split search in SQL."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from id3sql.core.compiling import compilable
from id3sql.core.model.split_params import (
    CHANCE_MARGIN,
    ENTROPY,
    FEW_VALUES,
    MEAN_STEPS,
    TIE,
    VARIANCE,
    SplitParams,
)

# The rows of `Scratch.sums`. They hold the classes present at the node, or else a regression's sums.
ALL, LEFT, RIGHT, CLASS_WEIGHT = range(4)
# A regression's sums, about the node's mean. The last two are kept only where they are needed.
ROWS, TOTAL, SQUARES, UNWEIGHTED = range(4)
# The columns of `Scratch.found`.
GAIN, ADJUSTED_GAIN, SPLIT_INFO, ORDERING, STEP, N_BRANCHES, SIGNAL_SHARE = range(7)
_N_LOG_N = np.arange(4096) * np.log2(np.maximum(np.arange(4096), 1))


class NodeTotals(NamedTuple):
    rows: float
    size: float  # The class-weighted rows.
    cost: float  # See `size_and_cost`.
    impurity: float
    half_range: float  # Of a regression's targets.
    n_sums: int  # How many classes are present, or how many sums a regression has.


class Scratch(NamedTuple):
    sums: np.ndarray
    cells: np.ndarray  # For each value present: what `sums` holds for the node.
    sizes: np.ndarray  # The rows of each value present.
    order: np.ndarray
    positions: np.ndarray  # The sort key of each value in `order`.
    cuts: np.ndarray  # The gain, ordering, step and left size of each cut that was, or tied, the best.
    found: np.ndarray  # The best split of each candidate feature.


@compilable
def sort_by(keys: np.ndarray, items: np.ndarray, count: int) -> None:
    """Shell sort, since NumPy's sorts allocate."""
    gap = count
    while gap > 1:
        gap = 1 if gap < 14 else gap * 2 // 5 | 1
        for index in range(gap, count):
            key, item, hole = keys[index], items[index], index
            while hole >= gap and keys[hole - gap] > key:
                keys[hole], items[hole] = keys[hole - gap], items[hole - gap]
                hole -= gap
            keys[hole], items[hole] = key, item


@compilable
def size_and_cost(criterion: int, sums: np.ndarray, side: int, n_sums: int) -> tuple[float, float]:
    """A branch's size, and its size times its impurity. The variance omits a term that cancels."""
    if criterion == VARIANCE:
        return sums[side, ROWS], -sums[side, TOTAL] * sums[side, TOTAL] / sums[side, ROWS]
    size = cost = 0.0
    for each in range(n_sums):
        count = sums[side, each] * sums[CLASS_WEIGHT, each]
        size += count
        cost += count * count
    if criterion != ENTROPY:
        return size, size - cost / size
    cost = 0.0
    if size < len(_N_LOG_N):  # Most cuts are in small nodes, where a table is far quicker than logarithms.
        whole = True
        for each in range(n_sums):
            count = sums[side, each] * sums[CLASS_WEIGHT, each]
            whole &= count == np.uint32(count)
            cost += _N_LOG_N[np.uint32(count)]
        if whole:
            return size, _N_LOG_N[np.uint32(size)] - cost
        cost = 0.0
    for each in range(n_sums):
        count = sums[side, each] * sums[CLASS_WEIGHT, each]
        if 0 < count < size:
            cost += count * np.log2(size / count)
    return size, cost


@compilable
def score_branch_per_value(
    params: SplitParams, node: NodeTotals, work: Scratch, n_values: int, slot: int
) -> None:
    """Score a multiway split into `found[slot]`. Values with too few rows are pooled in one branch."""
    sums = work.sums
    sums[RIGHT, : node.n_sums] = 0
    cost = split_info = pooled_rows = 0.0
    n_large = 0
    for value in range(n_values + 1):
        side = LEFT if value < n_values and work.sizes[value] >= params.min_rows else RIGHT
        if value < n_values:
            for each in range(node.n_sums):
                sums[side, each] = work.cells[value, each] + (sums[RIGHT, each] if side == RIGHT else 0.0)
            n_large += side == LEFT
            pooled_rows += work.sizes[value] if side == RIGHT else 0.0
        if side == LEFT or (value == n_values and pooled_rows > 0):
            size, branch_cost = size_and_cost(params.criterion, sums, side, node.n_sums)
            cost += branch_cost
            split_info += size / node.size * np.log2(node.size / size) if params.gain_ratio else 0.0
    n_branches = n_large + (pooled_rows > 0)
    n_large += pooled_rows > 0 and pooled_rows >= params.min_rows
    if n_large >= 2 and n_branches <= params.max_branches:
        found = work.found[slot]
        found[GAIN] = (node.cost - cost) / node.size
        found[SPLIT_INFO], found[N_BRANCHES] = split_info, n_branches


@compilable
def arrange(
    params: SplitParams,
    node: NodeTotals,
    work: Scratch,
    n_values: int,
    numeric: bool,
    missing: bool,
    ordering: int,
) -> None:
    """Sort the values into `work.order`, so that the left side of each candidate split is a prefix."""
    order, positions = work.order, work.positions
    if numeric:
        shift = 1 if missing and ordering == 0 else 0  # Missing values go last, or in ordering 1 first.
        for index in range(n_values):
            order[index], positions[index] = index + shift, index
        order[n_values - 1] = 0 if shift else n_values - 1
        return
    for value in range(n_values):
        order[value] = value
        if params.criterion == VARIANCE:
            offset = work.cells[value, TOTAL] / work.sizes[value] - work.sums[ALL, TOTAL] / node.rows
            positions[value] = np.floor(offset / math.sqrt(node.impurity) * MEAN_STEPS + 0.5)
        elif params.n_classes > 2 and n_values <= FEW_VALUES:
            positions[value] = 1 - (((ordering + 1) >> value) & 1)
        else:
            positions[value] = work.cells[value, ordering] / work.sizes[value]
    n_zero = 0
    if params.criterion != VARIANCE:  # With many classes most rates are 0, and need no sorting.
        for index in range(n_values):
            if positions[index] == 0:
                positions[index], positions[n_zero] = positions[n_zero], 0.0
                order[index], order[n_zero] = order[n_zero], order[index]
                n_zero += 1
    sort_by(positions[n_zero:], order[n_zero:], n_values - n_zero)


@compilable
def _skip_ties(node: NodeTotals, work: Scratch, n_values: int) -> tuple[int, float]:
    """No cut separates values that tie for the lowest key. If they are most, sum them by subtraction.

    Returns the index to go on from, and the rows before it, whose sums are then in LEFT.
    """
    start, rows = 0, node.rows
    while start < n_values - 1 and work.positions[start + 1] == work.positions[0]:
        start += 1
    if 2 * start < n_values:
        return 0, 0.0
    for each in range(node.n_sums):
        work.sums[LEFT, each] = work.sums[ALL, each]
    for value in work.order[start:n_values]:
        rows -= work.sizes[value]
        for each in range(node.n_sums):
            work.sums[LEFT, each] -= work.cells[value, each]
    return start, rows


@compilable
def score_cuts(
    params: SplitParams,
    node: NodeTotals,
    work: Scratch,
    n_values: int,
    numeric: bool,
    missing: bool,
    direction: int,
    slot: int,
) -> None:
    """Put a feature's best two-way split in `found[slot]`, trying each cut of each ordering of its values.

    With a monotone `direction`, only the cuts at which the rate or mean moves that way are allowed.
    """
    sums, cuts, cells = work.sums, work.cuts, work.cells
    sizes, order, positions = work.sizes, work.order, work.positions
    if numeric:
        n_orderings = 2 if missing else 1
    elif params.n_classes <= 2:
        n_orderings = 1
    else:
        n_orderings = (1 << (n_values - 1)) - 1 if n_values <= FEW_VALUES else node.n_sums
    tie, best, n_cuts = TIE * node.impurity, -1.0, 0
    for ordering in range(n_orderings):
        arrange(params, node, work, n_values, numeric, missing, ordering)
        sums[LEFT, : node.n_sums] = 0
        start, left_rows = _skip_ties(node, work, n_values) if n_orderings > 2 else (0, 0.0)
        for index in range(start, n_values - 1):
            value = order[index]
            left_rows += sizes[value]
            for each in range(node.n_sums):
                sums[LEFT, each] += cells[value, each]
                sums[RIGHT, each] = sums[ALL, each] - sums[LEFT, each]
            step = index + 1 - (ordering if numeric else 0)
            large = min(left_rows, node.rows - left_rows) >= params.min_rows
            if params.min_unweighted:
                large &= min(sums[LEFT, UNWEIGHTED], sums[RIGHT, UNWEIGHTED]) >= params.min_unweighted
            if step < 1 or positions[index] == positions[index + 1] or not large:
                continue
            splits_off_missing = missing and ordering == 0 and index == n_values - 2
            if direction and not splits_off_missing:
                last = TOTAL if params.criterion == VARIANCE else node.n_sums - 1
                rise = sums[RIGHT, last] * left_rows - sums[LEFT, last] * (node.rows - left_rows)
                if direction * rise < 0:
                    continue
            left_size, left_cost = size_and_cost(params.criterion, sums, LEFT, node.n_sums)
            right_cost = size_and_cost(params.criterion, sums, RIGHT, node.n_sums)[1]
            gain = (node.cost - left_cost - right_cost) / node.size
            if gain >= best - tie:
                best = max(best, gain)
                cuts[n_cuts, 0], cuts[n_cuts, 1] = gain, ordering
                cuts[n_cuts, 2], cuts[n_cuts, 3] = step, left_size
                n_cuts += 1
    chosen = -1
    for cut in range(n_cuts):
        if cuts[cut, 0] >= best - tie and (chosen < 0 or cuts[cut, 2] < cuts[chosen, 2]):
            chosen = cut
    if chosen >= 0:
        found = work.found[slot]
        found[GAIN], found[ORDERING], found[STEP] = cuts[chosen, 0], cuts[chosen, 1], cuts[chosen, 2]
        found[N_BRANCHES] = 2
        if params.gain_ratio:
            share = cuts[chosen, 3] / node.size
            found[SPLIT_INFO] = -share * np.log2(share) - (1 - share) * np.log2(1 - share)


@compilable
def signal_share(params: SplitParams, node: NodeTotals, work: Scratch, n_values: int) -> float:
    """The share of the differences between a column's values that is not due to chance, from 0 to 1."""
    regression = params.criterion == VARIANCE
    whole = by_value = own = 0.0
    for each in range(TOTAL if regression else 0, TOTAL + 1 if regression else node.n_sums):
        mean = work.sums[ALL, each] / node.rows
        whole += mean * work.sums[ALL, each]
        for value in range(n_values):
            value_mean = work.cells[value, each] / work.sizes[value]
            by_value += value_mean * work.cells[value, each]
            own += mean * (mean - 2 * value_mean)
    for value in range(n_values):
        own += work.cells[value, SQUARES] / work.sizes[value] if regression else 1.0
    explained = by_value - whole
    spread = max((work.sums[ALL, SQUARES] if regression else node.rows) - whole, 0.0)
    df_ratio = min(params.design_effect * (n_values - 1) / max(node.rows - 1, 1.0), 1.0)
    deviation = params.design_effect * math.sqrt(2 * (n_values - 1) * (1 - df_ratio)) * spread / node.rows
    chance = df_ratio * own / n_values * node.rows + CHANCE_MARGIN * deviation
    if df_ratio >= 1 or explained <= max(chance, 0.0):
        return 0.0
    return 1 - max(chance, 0.0) / explained


@compilable
def choose_candidate(params: SplitParams, node: NodeTotals, found: np.ndarray, n_candidates: int) -> int:
    """The slot of the best feature, or -1. For C4.5: the best gain ratio among gains of at least average."""
    tie, total, n_eligible = TIE * abs(node.impurity), 0.0, 0  # Below 0, even the best would not tie.
    for slot in range(n_candidates):
        if found[slot, ADJUSTED_GAIN] > tie:
            total += found[slot, ADJUSTED_GAIN]
            n_eligible += 1
        else:
            found[slot, ADJUSTED_GAIN] = -np.inf
    if n_eligible == 0:
        return -1
    best = -np.inf
    for slot in range(n_candidates):
        if params.gain_ratio:
            gain = found[slot, ADJUSTED_GAIN]
            above_average = gain >= total / n_eligible - tie
            found[slot, ADJUSTED_GAIN] = gain / found[slot, SPLIT_INFO] if above_average else -np.inf
        best = max(best, found[slot, ADJUSTED_GAIN])
    chosen = 0
    while found[chosen, ADJUSTED_GAIN] < best - tie:
        chosen += 1
    return chosen
