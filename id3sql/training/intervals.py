"""Prediction intervals from held-out errors: a small tree for their size, and the quantiles of the rest.

The same rows serve for both. That would narrow the intervals if the tree could fit their noise, so its
leaves are large, a split must be far beyond chance, and the quantiles move outward for each leaf.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from id3sql.backends.held_out_errors import RATIO_STEPS, HeldOutErrors
from id3sql.core.data.bins import Feature, infinite_threshold
from id3sql.core.model.intervals import Intervals
from id3sql.core.model.nodes import LEAF, NONE_SEEN, Nodes, starts
from id3sql.kernel.histogram_cuts import HistogramSplitter

_MIN_ROWS, _MIN_ROWS_A_LEAF = 20, 80
_DEPTH, _DEPTH_WITH_MANY_ROWS, _MANY_ROWS = 4, 5, 4000
_MARGIN = 8.0  # In chi-squared, beyond what the best of all the cuts gets by chance.
_PROVEN_MARGIN = 4.0  # In all, for a column that an earlier level split.
_PRIOR_ROWS = 1.0  # Of the root's spread, in each node, so that none is 0.
_N_QUANTILES = 401


class _Split(NamedTuple):
    gain: float
    feature: int
    codes: tuple[np.ndarray, np.ndarray]  # Of each branch.
    sums: tuple[np.ndarray, np.ndarray]


def fit_intervals(errors: HeldOutErrors, design_effect: float) -> Intervals | None:
    """None if too few rows were held out."""
    histograms = errors.histograms(_as_tree(errors.features, [np.ones(3)], {}))
    sums, splits = [histograms[0][0].sum(axis=0)], dict[int, _Split]()
    n_rows = sums[0][0] / design_effect
    if n_rows < _MIN_ROWS:
        return None
    level = range(1)
    for depth in range(_DEPTH if n_rows < _MANY_ROWS else _DEPTH_WITH_MANY_ROWS):
        if all(sums[node][0] < 2 * _MIN_ROWS_A_LEAF * design_effect for node in level):
            break
        histograms = errors.histograms(_as_tree(errors.features, sums, splits)) if depth else histograms
        proven = {split.feature for split in splits.values()}
        for node in level:
            if split := _best_split(errors, [each[node] for each in histograms], proven, design_effect):
                splits[node] = split
                sums += split.sums
        level = range(level.stop, len(sums))
    spread = _as_tree(errors.features, sums, splits)
    # As in conformal prediction, n errors cut the line into n + 1 equally likely parts.
    shares = 0.5 + np.linspace(-0.5, 0.5, _N_QUANTILES) * (1 + (1 + spread.n_leaves) / n_rows)
    ratios, weights = errors.ratios(spread)
    order = np.argsort(ratios, kind="stable")
    running = np.cumsum(weights[order])
    quantiles = ratios[order].take(np.searchsorted(running, shares * running[-1]), mode="clip")
    return Intervals(spread, quantiles / RATIO_STEPS)


def _best_split(
    errors: HeldOutErrors, histograms: list[np.ndarray], proven: set[int], design_effect: float
) -> _Split | None:
    """Of the kernel's best split of each feature's absolute errors, the one furthest beyond chance."""
    total = histograms[0].sum(axis=0)
    if _dispersion(total) < 1e-9:
        return None
    splitter = HistogramSplitter(total, _MIN_ROWS_A_LEAF * design_effect, max(map(len, histograms)))
    best = None
    for index, by_code in zip(errors.candidates, histograms, strict=True):
        is_set = errors.features[index].categorical and not errors.features[index].ordered
        if (codes := splitter.best_split(by_code, numeric=not is_set)) is None:
            continue
        sums, n_cuts = (
            (by_code[codes[0]].sum(axis=0), by_code[codes[1]].sum(axis=0)),
            sum(map(len, codes)) - 1,
        )
        if index in proven and not is_set:  # Noise that grows along a column usually goes on growing.
            penalty = _PROVEN_MARGIN
        else:
            penalty = 2 * (math.log(len(histograms) * n_cuts) + (n_cuts - 1) * math.log(2) * is_set) + _MARGIN
        gain = round(_chi_squared(total, sums, design_effect) - penalty, 6)
        if gain > (best.gain if best else 0):
            best = _Split(gain, index, codes if is_set else _with_codes_between(*codes, len(by_code)), sums)
    return best


def _dispersion(sums: np.ndarray) -> float:
    """The variance of the absolute errors, over their squared mean."""
    rows, absolute, squares = sums
    return squares * rows / absolute**2 - 1 if absolute else 0.0


def _chi_squared(total: np.ndarray, branches: tuple[np.ndarray, ...], design_effect: float) -> float:
    """The likelihood ratio for a change of scale, which one huge error cannot make large."""
    mean, prior, cost = total[1] / total[0], _PRIOR_ROWS * design_effect, 0.0
    for rows, absolute, _ in branches:
        own_mean = (absolute + prior * mean) / (rows + prior)
        cost += rows * math.log(own_mean / mean) + absolute / own_mean
    return float(2 * (total[0] - cost) / (_dispersion(total) * design_effect))


def _with_codes_between(left: np.ndarray, right: np.ndarray, n_codes: int) -> tuple[np.ndarray, np.ndarray]:
    """A cut in an order also places the codes that no held-out row had. Code 0, a missing cell, stays."""
    first_right = left.max() + 1 if right.max() > 0 else n_codes
    return (
        np.append(left[left == 0], np.arange(1, first_right)),
        np.append(right[right == 0], np.arange(first_right, n_codes)),
    )


def _as_tree(features: list[Feature], sums: list[np.ndarray], splits: dict[int, _Split]) -> Nodes:
    """From each node's sums, in breadth-first order."""
    rows, absolute, _ = np.array(sums).T
    means = (absolute + _PRIOR_ROWS * (absolute[0] / rows[0] or 1)) / (rows + _PRIOR_ROWS)
    means = np.array([float(f"{mean:.6g}") for mean in means])  # Further digits depend on row order.
    feature, n_children = np.full(len(sums), LEAF, np.int32), np.zeros(len(sums), np.int32)
    thresholds, missing_branch = np.zeros(len(sums), np.int64), np.full(len(sums), NONE_SEEN, np.int8)
    codes = [np.empty(0, np.int32)]
    for node, split in splits.items():
        feature[node], n_children[node], column = split.feature, 2, features[split.feature]
        codes += [np.sort(each) if column.categorical else codes[0] for each in split.codes]
        if column.categorical:
            continue
        left, right = split.codes
        edges = np.append(column.edges, infinite_threshold(column.edges.dtype))
        thresholds[node] = edges.view(np.int64)[left.max() - 1]
        missing_branch[node] = 0 if 0 in left else 1 if 0 in right else NONE_SEEN
    code_count = np.array(list(map(len, codes)), np.int32)
    return Nodes(
        feature=feature,
        first_child=starts(n_children) + 1,
        n_children=n_children,
        threshold_bits=thresholds,
        missing_branch=missing_branch,
        gain=np.zeros(len(sums)),
        stats=np.column_stack([np.round(rows, 2), means, np.zeros(len(sums))]),
        split_stats=np.empty((len(sums), 0)),
        pooled=np.zeros(len(sums), bool),
        code_start=starts(code_count),
        code_count=code_count,
        codes=np.concatenate(codes).astype(np.int32),
        multiway=False,
        regression=True,
    )
