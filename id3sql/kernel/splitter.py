"""Each feature's best split at a node, from its histogram. It must agree with the split search in SQL.

Two-way splits are in cuts.py.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from id3sql.core.compiling import compilable
from id3sql.core.model.split_params import (
    CHANCE_MARGIN,
    TIE,
    VARIANCE,
    SplitParams,
)
from id3sql.kernel.impurity import (
    ALL,
    LEFT,
    RIGHT,
    SQUARES,
    TOTAL,
    size_and_cost,
)

# The columns of `Scratch.found`.
GAIN, ADJUSTED_GAIN, SPLIT_INFO, ORDERING, STEP, N_BRANCHES, SIGNAL_SHARE = range(7)


class NodeTotals(NamedTuple):
    rows: float
    size: float  # The class-weighted rows.
    cost: float  # See impurity.py.
    impurity: float
    half_range: float  # Of a regression's targets.
    n_sums: int  # How many classes are present, or how many sums a regression has.
    whole_counts: bool  # For entropy: whether every class-weighted count is a whole number.


class Values(NamedTuple):
    """The values that a feature has at a node, in the order of their codes."""

    cells: np.ndarray  # For each: what `Scratch.sums` holds for the node.
    sizes: np.ndarray  # The rows of each.
    numeric: bool
    missing: bool  # Whether the first is the missing value.


class Scratch(NamedTuple):
    sums: np.ndarray
    order: np.ndarray
    positions: np.ndarray  # The sort key of each value in `order`.
    cuts: np.ndarray  # The gain, ordering, step and left size of each cut that is allowed.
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
def score_branch_per_value(
    params: SplitParams, node: NodeTotals, work: Scratch, values: Values, slot: int
) -> None:
    """Score a multiway split into `found[slot]`. Values with too few rows are pooled in one branch."""
    sums, n_values = work.sums, len(values.sizes)
    sums[RIGHT, : node.n_sums] = 0
    cost = split_info = pooled_rows = 0.0
    n_large = 0
    for value in range(n_values + 1):
        side = LEFT if value < n_values and values.sizes[value] >= params.min_rows else RIGHT
        if value < n_values:
            for each in range(node.n_sums):
                sums[side, each] = values.cells[value, each] + (sums[RIGHT, each] if side == RIGHT else 0.0)
            n_large += side == LEFT
            pooled_rows += values.sizes[value] if side == RIGHT else 0.0
        if side == LEFT or (value == n_values and pooled_rows > 0):
            size, branch_cost = size_and_cost(params.criterion, node.whole_counts, sums, side, node.n_sums)
            cost += branch_cost
            split_info += size / node.size * np.log2(node.size / size) if params.gain_ratio else 0.0
    n_branches = n_large + (pooled_rows > 0)
    n_large += pooled_rows > 0 and pooled_rows >= params.min_rows
    if n_large >= 2 and n_branches <= params.max_branches:
        found = work.found[slot]
        found[GAIN] = (node.cost - cost) / node.size
        found[SPLIT_INFO], found[N_BRANCHES] = split_info, n_branches


@compilable
def signal_share(params: SplitParams, node: NodeTotals, sums: np.ndarray, values: Values) -> float:
    """The share of the differences between a column's values that is not due to chance, from 0 to 1."""
    regression, n_values = params.criterion == VARIANCE, len(values.sizes)
    whole = by_value = own = 0.0
    for each in range(TOTAL if regression else 0, TOTAL + 1 if regression else node.n_sums):
        mean = sums[ALL, each] / node.rows
        whole += mean * sums[ALL, each]
        for value in range(n_values):
            value_mean = values.cells[value, each] / values.sizes[value]
            by_value += value_mean * values.cells[value, each]
            own += mean * (mean - 2 * value_mean)
    for value in range(n_values):
        own += values.cells[value, SQUARES] / values.sizes[value] if regression else 1.0
    explained = by_value - whole
    spread = max((sums[ALL, SQUARES] if regression else node.rows) - whole, 0.0)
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
