"""A boosted node's best split, from its histogram of gradients. All floats are in fixed-point units."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from id3sql.core.compiling import compilable
from id3sql.core.model.split_params import CHANCE_MARGIN, TIE
from id3sql.kernel.boosting import tree as growing
from id3sql.kernel.boosting.losses import Objective
from id3sql.kernel.boosting.tree import COUNT, GRADIENT, HESSIAN, GrowingTree, GrowthParams, best_value
from id3sql.kernel.splitter import sort_by
from id3sql.kernel.subspace import next_key

_PRIOR_ROWS = 10  # A category is ordered as if it also had this many of the node's average rows.


class SplitScratch(NamedTuple):
    features: np.ndarray
    order: np.ndarray  # Codes, such that the left side of each candidate split is a prefix.
    sort_keys: np.ndarray


class _Node(NamedTuple):
    gradient: int
    hessian: int
    n_rows: int
    l2: float
    min_hessian: float
    lower: float
    upper: float
    score: float  # Unsplit; see `_score`.


def new_scratch(params: GrowthParams) -> SplitScratch:
    n_codes = int(np.diff(params.first_bin).max())
    return SplitScratch(
        np.empty(len(params.categorical), np.uint32), np.empty(n_codes, np.uint32), np.empty(n_codes)
    )


@compilable
def split_batch(
    params: GrowthParams,
    objective: Objective,
    tree: GrowingTree,
    histograms: np.ndarray,
    partials: np.ndarray,
    scratch: SplitScratch,
    squares: int,
    first: int,
    stride: int,
) -> None:
    """For every `stride`-th node of the batch: sum the shards' `partials`, and split it and its sibling."""
    records = tree.records
    for index in range(first, tree.counts[growing.N_BATCH], stride):
        node = tree.batch[index]
        own = histograms[records[node, growing.SLOT]]
        for field in range(3):
            for code in range(own.shape[1]):
                own[field, code] = partials[0, index, field, code]
            for shard in range(1, len(partials)):
                for code in range(own.shape[1]):
                    own[field, code] += partials[shard, index, field, code]
        if node == 0:
            _total_root(params, objective, tree, own)
        else:
            sibling = node + 1 if node % 2 else node - 1
            rest = histograms[records[sibling, growing.SLOT]]  # Until now, the parent's.
            for field in range(3):
                for code in range(own.shape[1]):
                    rest[field, code] -= own[field, code]
            _split_node(params, objective, tree, rest, scratch, squares, sibling)
        _split_node(params, objective, tree, own, scratch, squares, node)


@compilable
def _total_root(params: GrowthParams, objective: Objective, tree: GrowingTree, histogram: np.ndarray) -> None:
    for field in range(3):
        tree.sums[0, field] = 0
        for code in range(params.first_bin[1]):
            tree.sums[0, field] += histogram[field, code]
    hessian = max(tree.sums[0, HESSIAN] + params.l2_regularization * objective.hessian_scale, 1.0)
    tree.floats[0, growing.VALUE] = -tree.sums[0, GRADIENT] / hessian


@compilable
def _split_node(
    params: GrowthParams,
    objective: Objective,
    tree: GrowingTree,
    histogram: np.ndarray,
    scratch: SplitScratch,
    squares: int,
    index: int,
) -> None:
    """Write the node's best split into the tree. Its gain stays 0 if it has none."""
    if not growing.may_split(params, tree, index):
        return
    sums, floats, l2 = (
        tree.sums[index],
        tree.floats[index],
        params.l2_regularization * objective.hessian_scale,
    )
    lower, upper = floats[growing.LOWER], floats[growing.UPPER]
    score = _score(sums[GRADIENT], sums[HESSIAN] + l2, lower, upper)
    min_hessian = params.min_hessian * objective.hessian_scale
    node = _Node(sums[GRADIENT], sums[HESSIAN], sums[COUNT], l2, min_hessian, lower, upper, score)
    # What a category gains by chance alone: the gradients' variance over their hessians.
    noise = params.subsample * squares / objective.square_scale / tree.sums[0, HESSIAN]
    best_gain = params.min_gain / gain_unit(objective) if params.min_gain else 0.0
    best_feature, best_cut, best_missing_left = -1, 0, False
    _draw_features(params, tree.records[index, growing.KEY], scratch.features)
    for feature in scratch.features[: params.n_candidates]:
        bins = histogram[:, params.first_bin[feature] : params.first_bin[feature + 1]]
        share = 1.0
        if params.cardinality_penalties[feature] > 0:
            share, most = _signal_share(node, bins, noise, params.cardinality_penalties[feature])
            if share * most <= best_gain:
                continue
        has_gaps = not params.categorical[feature] and bins[COUNT, 0] > 0
        for missing_left in (False, True):
            if missing_left and not has_gaps:
                break
            order = scratch.order[: _arrange(node, bins, params.categorical[feature], missing_left, scratch)]
            first = int(missing_left)  # The gaps alone on the left are the same split as on the right.
            direction = params.monotone[feature]
            gain, cut = _best_cut(node, bins, order, first, params.min_rows, direction, best_gain / share)
            if cut:
                best_gain, best_feature, best_cut, best_missing_left = (
                    gain * share,
                    feature,
                    cut,
                    missing_left,
                )
    if best_feature >= 0:
        floats[growing.GAIN], tree.records[index, growing.FEATURE] = best_gain, best_feature
        bins = histogram[:, params.first_bin[best_feature] : params.first_bin[best_feature + 1]]
        order = scratch.order[
            : _arrange(node, bins, params.categorical[best_feature], best_missing_left, scratch)
        ]
        _write_split(tree, index, bins, order, best_cut, params.categorical[best_feature])
        if params.has_unseen_code[best_feature]:
            tree.branches[index, bins.shape[1]] = growing.UNSEEN + _larger_branch(tree, index)


@compilable
def gain_unit(objective: Objective) -> float:
    """From a gain in fixed point to the usual G²/H."""
    return objective.hessian_scale / objective.gradient_scale / objective.gradient_scale


@compilable
def _draw_features(params: GrowthParams, key: int, features: np.ndarray) -> None:
    """Put the node's candidates first: `max_features` drawn by its key, or all in column order."""
    for feature in range(len(features)):
        features[feature] = feature
    for index in range(params.n_candidates if params.n_candidates < len(features) else 0):
        key = next_key(key ^ 0x5BD1E995)
        pick = index + (key * (len(features) - index) >> 31)
        features[index], features[pick] = features[pick], features[index]


@compilable
def _score(gradient: float, hessian: float, lower: float, upper: float) -> float:
    """Twice the drop in loss when these rows get their best value. Without bounds it is G²/H."""
    value = best_value(gradient, hessian, lower, upper)
    return -value * (2.0 * gradient + hessian * value)


@compilable
def _signal_share(node: _Node, bins: np.ndarray, noise: float, penalty: float) -> tuple[float, float]:
    """The share of a many-valued column's gain that is trusted, and the most that any split of it gains."""
    explained, n_values, mean = 0.0, 0, node.gradient / node.hessian
    for code in range(bins.shape[1]):
        explained += (bins[GRADIENT, code] - mean * bins[HESSIAN, code]) ** 2 / max(bins[HESSIAN, code], 1)
        n_values += bins[COUNT, code] > 0
    chance = noise * (n_values - 1 + CHANCE_MARGIN * math.sqrt(2.0 * (n_values - 1)))
    return 1 - penalty * (chance / explained if explained > chance else 1.0), explained


@compilable
def _arrange(
    node: _Node, bins: np.ndarray, categorical: bool, missing_left: bool, scratch: SplitScratch
) -> int:
    """Order and count the node's codes: a number's with its gaps at one end, categories by their step."""
    order, n_values = scratch.order, 0
    for code in range(0 if categorical or missing_left else 1, bins.shape[1]):
        order[n_values] = code
        n_values += bins[COUNT, code] > 0
    if categorical:
        mean, prior = node.gradient / node.hessian, _PRIOR_ROWS * node.hessian / node.n_rows
        for index in range(n_values):
            gradient, hessian = bins[GRADIENT, order[index]], bins[HESSIAN, order[index]]
            scratch.sort_keys[index] = (gradient - mean * hessian) / (hessian + prior)
        sort_by(scratch.sort_keys, order, n_values)
    elif not missing_left and bins[COUNT, 0] > 0:
        order[n_values] = 0
        n_values += 1
    return n_values


@compilable
def _best_cut(
    node: _Node,
    bins: np.ndarray,
    order: np.ndarray,
    first: int,
    min_rows: int,
    direction: int,
    to_beat: float,
) -> tuple[float, int]:
    """The best gain above `to_beat`, and how many of the codes go left: over `first`, or else 0."""
    gradient = hessian = n_rows = cut = 0
    for index in range(len(order) - 1):
        code = order[index]
        gradient += bins[GRADIENT, code]
        hessian += bins[HESSIAN, code]
        n_rows += bins[COUNT, code]
        left, right = float(gradient), float(node.gradient - gradient)
        left_hessian, right_hessian = hessian + node.l2, node.hessian - hessian + node.l2
        # Bounds only lower a gain, so most cuts are dismissed here, without a division.
        unbounded = left * left * right_hessian + right * right * left_hessian
        if unbounded <= (to_beat + node.score) * left_hessian * right_hessian:
            continue
        if (
            min(n_rows, node.n_rows - n_rows) < min_rows
            or min(hessian, node.hessian - hessian) < node.min_hessian
        ):
            continue
        splits_off_missing = order[index + 1] == 0
        if direction * (left * right_hessian - right * left_hessian) < 0 and not splits_off_missing:
            continue
        gain = _score(left, left_hessian, node.lower, node.upper) - node.score
        gain += _score(right, right_hessian, node.lower, node.upper)
        if gain > to_beat * (1 + TIE) + TIE * abs(node.score) and index >= first:
            to_beat, cut = gain, index + 1
    return to_beat, cut


@compilable
def _larger_branch(tree: GrowingTree, node: int) -> int:
    return int(2 * tree.left_sums[node, COUNT] < tree.sums[node, COUNT])


@compilable
def _write_split(
    tree: GrowingTree, node: int, bins: np.ndarray, order: np.ndarray, cut: int, categorical: bool
) -> None:
    """Codes that the node lacks go as `predict` will send them: by the threshold, or to the larger side."""
    for field in range(3):
        tree.left_sums[node, field] = 0
        for code in order[:cut]:
            tree.left_sums[node, field] += bins[field, code]
    larger = _larger_branch(tree, node)
    branches = tree.branches[node, : bins.shape[1] + 1]
    last_left = 0 if categorical or order[cut] == 0 else order[cut - 1]
    tree.records[node, growing.LAST_LEFT] = last_left
    for code in range(len(branches)):
        branches[code] = growing.UNSEEN + larger if categorical or code == 0 else 0 < last_left < code
    for index in range(len(order)):
        branches[order[index]] = index >= cut
