"""A feature's best two-way split: its values are put in order, and each cut of that order is scored.

Each `_arrange` function sorts the values into `order`, so that the left side of a split is a prefix.
"""

from __future__ import annotations

import math

import numpy as np

from id3sql.core.compiling import compilable
from id3sql.core.model.split_params import ENTROPY, FEW_VALUES, MEAN_STEPS, TIE, VARIANCE, SplitParams
from id3sql.kernel.impurity import (
    ALL,
    CLASS_WEIGHT,
    LEFT,
    LOOK_UP_BELOW,
    RIGHT,
    ROWS,
    TOTAL,
    UNWEIGHTED,
    class_term,
    cost_from_terms,
    size_and_cost,
    variance_cost,
)
from id3sql.kernel.splitter import (
    GAIN,
    N_BRANCHES,
    ORDERING,
    SPLIT_INFO,
    STEP,
    NodeTotals,
    Scratch,
    Values,
    sort_by,
)


@compilable
def _tries_subsets(params: SplitParams, values: Values) -> bool:
    return not values.numeric and params.n_classes > 2 and len(values.sizes) <= FEW_VALUES


@compilable
def _arrange_numbers(order: np.ndarray, n_values: int, missing_last: bool) -> None:
    """Missing values go last in ordering 0, and first in ordering 1."""
    for index in range(n_values):
        order[index] = index + missing_last
    order[n_values - 1] = 0 if missing_last else n_values - 1


@compilable
def _arrange_subset(order: np.ndarray, n_values: int, members: int) -> int:
    """Put first the values whose bit is set in `members`, and say how many they are."""
    n_members = 0
    for value in range(n_values):
        is_member = (members >> value) & 1
        order[n_members if is_member else n_values - 1 - value + n_members] = value
        n_members += is_member
    return n_members


@compilable
def _arrange_categories(
    node: NodeTotals, work: Scratch, values: Values, column: int, regression: bool
) -> int:
    """By their mean, or by the rate of the class in this column of their cells.

    Returns the place of the last value that ties for the lowest, since no cut lies before it.
    """
    order, positions, n_values = work.order, work.positions, len(values.sizes)
    n_zero = 0
    for value in range(n_values):
        order[value] = value
        if regression:
            offset = values.cells[value, TOTAL] / values.sizes[value] - work.sums[ALL, TOTAL] / node.rows
            positions[value] = np.floor(offset / math.sqrt(node.impurity) * MEAN_STEPS + 0.5)
            continue
        positions[value] = values.cells[value, column] / values.sizes[value]
        if positions[value] == 0:  # With many classes most rates are 0, and need no sorting.
            positions[value], positions[n_zero] = positions[n_zero], 0.0
            order[value], order[n_zero] = order[n_zero], order[value]
            n_zero += 1
    sort_by(positions[n_zero:], order[n_zero:], n_values - n_zero)
    start = 0
    while start < n_values - 1 and positions[start + 1] == positions[0]:
        start += 1
    return start


@compilable
def cut_branches(
    params: SplitParams, node: NodeTotals, work: Scratch, values: Values, slot: int, branches: np.ndarray
) -> None:
    """Give each value its branch in the two-way split of `found[slot]`."""
    ordering, n_left = int(work.found[slot, ORDERING]), int(work.found[slot, STEP])
    if values.numeric:
        _arrange_numbers(work.order, len(branches), values.missing and ordering == 0)
        n_left += ordering
    elif _tries_subsets(params, values):
        _arrange_subset(work.order, len(branches), ordering + 1)
    else:
        _arrange_categories(node, work, values, ordering, params.criterion == VARIANCE)
    for index in range(len(branches)):
        branches[work.order[index]] = index >= n_left


@compilable
def _sum_prefix(
    node: NodeTotals, sums: np.ndarray, values: Values, order: np.ndarray, length: int, may_subtract: bool
) -> float:
    """Sum the first values into LEFT, and return their rows. If they are most, subtract the others."""
    subtracts = may_subtract and 2 * length >= len(values.sizes)
    summed, sign = (order[length : len(values.sizes)], -1.0) if subtracts else (order[:length], 1.0)
    rows = node.rows if subtracts else 0.0
    for each in range(node.n_sums):
        sums[LEFT, each] = sums[ALL, each] if subtracts else 0.0
    for value in summed:
        rows += sign * values.sizes[value]
        for each in range(node.n_sums):
            sums[LEFT, each] += sign * values.cells[value, each]
    return rows


@compilable
def score_cuts(
    params: SplitParams, node: NodeTotals, work: Scratch, values: Values, direction: int, slot: int
) -> None:
    """Put a feature's best two-way split in `found[slot]`, trying each cut of each ordering of its values.

    With a monotone `direction`, only the cuts at which the rate or mean moves that way are allowed.
    """
    sums, cuts, order, positions = work.sums, work.cuts, work.order, work.positions
    cells, sizes, numeric, missing = values
    n_values, regression = len(sizes), params.criterion == VARIANCE
    tries_subsets = _tries_subsets(params, values)
    if numeric:
        n_orderings = 2 if missing else 1
    elif tries_subsets:
        n_orderings = (1 << (n_values - 1)) - 1
    else:
        n_orderings = node.n_sums if params.n_classes > 2 else 1
    may_tie = not numeric and not tries_subsets
    looks_up = params.criterion == ENTROPY and node.whole_counts and node.size < LOOK_UP_BELOW
    tie, best, n_cuts = TIE * node.impurity, -1.0, np.uint64(0)
    for ordering in range(n_orderings):
        # A cut may follow each place in the order from `start` up to `stop`.
        if numeric:
            _arrange_numbers(order, n_values, missing and ordering == 0)
            start, stop = ordering, n_values - 1
        elif tries_subsets:
            stop = _arrange_subset(order, n_values, ordering + 1)
            start = stop - 1
        else:
            start, stop = _arrange_categories(node, work, values, ordering, regression), n_values - 1
        left_rows = _sum_prefix(node, sums, values, order, start, n_orderings > 2)
        for index in range(start, stop):
            value = order[index]
            left_rows += sizes[value]
            left_size = right_size = left_terms = right_terms = 0.0
            for each in range(node.n_sums):  # One pass moves the value left, and sums both sides' terms.
                left = sums[LEFT, each] + cells[value, each]
                right = sums[ALL, each] - left
                sums[LEFT, each], sums[RIGHT, each] = left, right
                left, right = left * sums[CLASS_WEIGHT, each], right * sums[CLASS_WEIGHT, each]
                left_size, right_size = left_size + left, right_size + right
                left_terms += class_term(left, looks_up)
                right_terms += class_term(right, looks_up)
            large = min(left_rows, node.rows - left_rows) >= params.min_rows
            if params.min_unweighted:
                large &= min(sums[LEFT, UNWEIGHTED], sums[RIGHT, UNWEIGHTED]) >= params.min_unweighted
            if not large or (may_tie and positions[index] == positions[index + 1]):
                continue
            splits_off_missing = missing and ordering == 0 and index == n_values - 2
            if direction and not splits_off_missing:
                last = TOTAL if regression else node.n_sums - 1
                rise = sums[RIGHT, last] * left_rows - sums[LEFT, last] * (node.rows - left_rows)
                if direction * rise < 0:
                    continue
            if regression:
                left_size = sums[LEFT, ROWS]
                left_cost = variance_cost(left_size, sums[LEFT, TOTAL])
                right_cost = variance_cost(sums[RIGHT, ROWS], sums[RIGHT, TOTAL])
            elif looks_up or params.criterion != ENTROPY:
                left_cost = cost_from_terms(left_size, left_terms, looks_up)
                right_cost = cost_from_terms(right_size, right_terms, looks_up)
            else:
                left_cost = size_and_cost(ENTROPY, node.whole_counts, sums, LEFT, node.n_sums)[1]
                right_cost = size_and_cost(ENTROPY, node.whole_counts, sums, RIGHT, node.n_sums)[1]
            gain = (node.cost - left_cost - right_cost) / node.size
            cuts[n_cuts, 0], cuts[n_cuts, 1] = gain, ordering
            cuts[n_cuts, 2], cuts[n_cuts, 3] = index + 1 - (ordering if numeric else 0), left_size
            n_cuts += np.uint64(1)
            best = max(best, gain)
    _choose_cut(cuts[:n_cuts], best - tie, node.size, params.gain_ratio, work.found[slot])


@compilable
def _choose_cut(cuts: np.ndarray, min_gain: float, size: float, gain_ratio: bool, found: np.ndarray) -> None:
    """Of the cuts that tie for the best, the first with the lowest step."""
    chosen = -1
    for cut in range(len(cuts)):
        if cuts[cut, 0] >= min_gain and (chosen < 0 or cuts[cut, 2] < cuts[chosen, 2]):
            chosen = cut
    if chosen >= 0:
        found[GAIN], found[ORDERING], found[STEP] = cuts[chosen, 0], cuts[chosen, 1], cuts[chosen, 2]
        found[N_BRANCHES] = 2
        if gain_ratio:
            share = cuts[chosen, 3] / size
            found[SPLIT_INFO] = -share * np.log2(share) - (1 - share) * np.log2(1 - share)
