"""Path-dependent TreeSHAP by quadrature: one walk over a tree serves a whole block of rows.

A leaf's weight in a row's expected value is a product over the features on its path. A known feature gives
`s`, which is 1 if the row passes all the path's tests of it and else 0. An unknown one gives `z`, the product
of the shares of training rows that passed them. Feature i's Shapley value from that leaf is then

    value * (s_i - z_i) * the integral over t from 0 to 1 of the product, for j != i, of f_j(t),
    where f_j(t) = s_j * t + z_j * (1 - t).

For d features this is a polynomial that d / 2 Gauss-Legendre points integrate exactly. As in Linear TreeShap,
products of f at those points go down the tree, and their sums over leaves come back up. Each branch credits
its feature with that sum times the change that it makes to (s - z) / f. No branch multiplies by more than 1,
so depth costs no accuracy. The innermost loops run over rows, and compile to SIMD.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from id3sql.core.compiling import compilable

# What a row does at a branch, judged only by the tests of that branch's feature.
_FOLLOWS, _LEAVES_HERE, _LEFT_EARLIER = range(3)
_STOPS = -1  # The branch of the rows that no child of a multiway split takes. No training row took it.


class Routes(NamedTuple):
    """The tables of a `Router`."""

    steps: np.ndarray  # By node: its column, first child, offset in `decisions`, and decision for gaps.
    decisions: np.ndarray
    otherwise: np.ndarray
    keys: np.ndarray
    key_decisions: np.ndarray


class Trees(NamedTuple):
    """Arrays by node, and then by tree."""

    n_children: np.ndarray
    may_stop: np.ndarray
    shares: np.ndarray  # Of the parent's training rows.
    roots: np.ndarray
    n_points: np.ndarray
    points: np.ndarray  # Row n has the n points of that rule of quadrature.
    weights: np.ndarray


class Path(NamedTuple):
    """Scratch space by depth, for the node there and the branch into it."""

    nodes: np.ndarray
    next_branch: np.ndarray
    earlier: np.ndarray  # The depth of the previous branch on the same feature, or 0.
    covers: np.ndarray  # The feature's z.
    ratios: np.ndarray  # By point and state: the factor by which the feature's f changes.
    credits: np.ndarray  # Likewise the change in (s - z) / f, times the point's weight.
    branches: np.ndarray  # By row: the branch that it would take out of the node.
    states: np.ndarray  # By row.
    products: np.ndarray  # By point and row.
    sums: np.ndarray  # By point and row: products times values, over the leaves below.
    latest: np.ndarray  # By column: the depth of the last branch that tests it, or 0.

    @classmethod
    def for_block(cls, depth: int, n_points: int, n_columns: int, n_rows: int) -> Path:
        size = depth + 1
        return cls(
            nodes=np.zeros(size, np.int64),
            next_branch=np.zeros(size, np.int64),
            earlier=np.zeros(size, np.int64),
            covers=np.ones(size),
            ratios=np.empty((size, n_points, 3)),
            credits=np.empty((size, n_points, 3)),
            branches=np.empty((size, n_rows), np.int32),
            states=np.full((size, n_rows), _FOLLOWS, np.int32),
            products=np.ones((size, n_points, n_rows)),
            sums=np.zeros((size, n_points, n_rows)),
            latest=np.zeros(n_columns, np.int64),
        )


def add_contributions(
    codes: np.ndarray, routes: Routes, trees: Trees, values: np.ndarray, path: Path, totals: np.ndarray
) -> None:
    """Add each tree's Shapley values to `totals`. It and `codes` are by block, column and row."""
    for block in range(len(codes)):
        for tree in range(len(trees.roots)):
            _walk(codes[block], routes, trees, tree, values, path, totals[block])


@compilable
def _walk(
    codes: np.ndarray,
    routes: Routes,
    trees: Trees,
    tree: int,
    values: np.ndarray,
    path: Path,
    totals: np.ndarray,
) -> None:
    """Depth first, through every branch of one tree."""
    n_points = trees.n_points[tree]
    points, weights = trees.points[n_points], trees.weights[n_points]
    depth, is_new = 0, True
    path.nodes[0] = trees.roots[tree]
    while True:
        split, below = path.nodes[depth], depth + 1
        column = routes.steps[split, 0]
        if is_new:
            _choose_branches(codes[column], routes, split, path.branches[depth])
            path.next_branch[depth] = _STOPS if trees.may_stop[split] else 0
            is_new = False
        branch = path.next_branch[depth]
        if branch == trees.n_children[split]:
            if depth == 0:
                return
            column = routes.steps[path.nodes[depth - 1], 0]
            for point in range(n_points):
                sums, above = path.sums[depth, point], path.sums[depth - 1, point]
                _go_up(path.states[depth], path.credits[depth, point], sums, above, totals[column])
            path.latest[column] = path.earlier[depth]
            depth -= 1
            continue

        path.next_branch[depth] += 1
        child = split if branch == _STOPS else routes.steps[split, 1] + branch
        share = 0.0 if branch == _STOPS else trees.shares[child]
        earlier, states = path.latest[column], path.states[below]
        _set_states(path.states[earlier], path.branches[depth], branch, states)
        is_end = branch == _STOPS or trees.n_children[child] == 0
        for point in range(n_points):
            ratios, credits = path.ratios[below, point], path.credits[below, point]
            _set_factors(path.covers[earlier], share, points[point], weights[point], ratios, credits)
            products, sums = path.products[depth, point], path.sums[depth, point]
            if is_end:
                _add_leaf(states, ratios, credits, values[child], products, sums, totals[column])
            else:
                _go_down(states, ratios, products, path.products[below, point], path.sums[below, point])
        if not is_end:
            path.nodes[below], path.earlier[below], path.latest[column] = child, earlier, below
            path.covers[below] = path.covers[earlier] * share
            depth, is_new = below, True


@compilable
def _choose_branches(codes: np.ndarray, routes: Routes, split: int, branches: np.ndarray) -> None:
    """The router's decisions at one split, for all rows, whether or not they get there."""
    offset, if_missing = routes.steps[split, 2], routes.steps[split, 3]
    if offset >= 0:
        decisions = routes.decisions[offset:]
        for row in range(len(branches)):
            branches[row] = decisions[codes[row]]
    else:
        for row in range(len(branches)):
            key, low, high = split * 2**32 + np.int64(codes[row]), 0, len(routes.keys) - 1
            while low < high:
                middle = (low + high) >> 1
                low, high = (middle + 1, high) if routes.keys[middle] < key else (low, middle)
            branches[row] = routes.key_decisions[low] if routes.keys[low] == key else routes.otherwise[split]
    for row in range(len(branches)):
        decision = branches[row]
        branches[row] = (decision if codes[row] else if_missing) >> 1


@compilable
def _set_states(earlier: np.ndarray, branches: np.ndarray, branch: int, states: np.ndarray) -> None:
    for row in range(len(states)):
        here = _FOLLOWS if branches[row] == np.int32(branch) else _LEAVES_HERE
        states[row] = here if earlier[row] == _FOLLOWS else _LEFT_EARLIER


@compilable
def _set_factors(
    cover: float, share: float, point: float, weight: float, ratios: np.ndarray, credits: np.ndarray
) -> None:
    """For a branch that takes its feature's z from `cover` to `cover * share`."""
    narrowed, rest = cover * share, 1 - point
    before, after = point + cover * rest, point + narrowed * rest
    ratios[_FOLLOWS] = after / before
    ratios[_LEAVES_HERE] = narrowed * rest / before
    ratios[_LEFT_EARLIER] = share
    # Where s is 0, (s - z) / f is -1 / (1 - t) whatever z is.
    credits[_FOLLOWS] = weight * (cover - narrowed) / (before * after)
    credits[_LEAVES_HERE] = -weight / (before * rest)
    credits[_LEFT_EARLIER] = 0.0


@compilable
def _by_state(state: int, if_follows: float, if_leaves_here: float, if_left_earlier: float) -> float:
    """A choice among numbers compiles to SIMD, where indexing an array would not."""
    otherwise = if_leaves_here if state == _LEAVES_HERE else if_left_earlier
    return if_follows if state == _FOLLOWS else otherwise


@compilable
def _go_down(
    states: np.ndarray, ratios: np.ndarray, above: np.ndarray, products: np.ndarray, sums: np.ndarray
) -> None:
    ratio = ratios[0], ratios[1], ratios[2]
    for row in range(len(states)):
        products[row] = above[row] * _by_state(states[row], *ratio)
        sums[row] = 0.0


@compilable
def _go_up(
    states: np.ndarray, credits: np.ndarray, sums: np.ndarray, above: np.ndarray, totals: np.ndarray
) -> None:
    credit = credits[0], credits[1], credits[2]
    for row in range(len(states)):
        amount, state = sums[row], states[row]
        above[row] += amount
        totals[row] += amount * _by_state(state, *credit)


@compilable
def _add_leaf(
    states: np.ndarray,
    ratios: np.ndarray,
    credits: np.ndarray,
    value: float,
    products: np.ndarray,
    sums: np.ndarray,
    totals: np.ndarray,
) -> None:
    """Down to a leaf and up again, in one pass."""
    ratio = ratios[0] * value, ratios[1] * value, ratios[2] * value
    credit = credits[0], credits[1], credits[2]
    for row in range(len(states)):
        state = states[row]
        amount = products[row] * _by_state(state, *ratio)
        sums[row] += amount
        totals[row] += amount * _by_state(state, *credit)
