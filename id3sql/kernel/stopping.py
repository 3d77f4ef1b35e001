"""Early stopping and `max_leaves`, for splits found by SQL and by the kernel alike.

Each node has a leaf budget: the most leaves that its subtree may have. A budget of 1 makes it a leaf.
"""

from __future__ import annotations

import numpy as np

from id3sql.core.compiling import compilable
from id3sql.core.model.nodes import N_VALUES, ROWS, SIGNAL_SHARE, VARIANCE
from id3sql.core.model.split_params import UNLIMITED, SplitParams
from id3sql.kernel import builder as record
from id3sql.kernel.builder import TreeBuilder, undo_split
from id3sql.kernel.description_length import gain_over_chance, many_valued_saving, split_cost


@compilable
def apply_stopping_rules(params: SplitParams, builder: TreeBuilder, node: int, categorical: bool) -> bool:
    """Give the newest split's children their budgets, or undo it. Returns whether it stays.

    It needs the stats of the node and of its children, unless early stopping and `max_leaves` are both off.
    """
    records = builder.records
    children = records[records[node, record.FIRST_CHILD] :][: records[node, record.N_CHILDREN]]
    likely_saving = max_saving = np.inf
    if params.stops_early:
        likely_saving, max_saving = _savings(params, builder, node, categorical)
    # One weak split may uncover a strong one, as in an exclusive or. Two in a row rarely do. Under a weak
    # split of many branches some would look strong by chance, so a split there also pays for its branch.
    n_siblings = records[node, record.WEAK_PARENT_BRANCHES]
    is_weak = likely_saving <= np.log(max(n_siblings - 1, 1))
    stops = is_weak and n_siblings > 0
    if stops and max_saving <= 0:  # Pruning would remove it for certain.
        undo_split(builder, node)
        return False
    for child in range(len(children)):
        children[child, record.WEAK_PARENT_BRANCHES] = len(children) if is_weak else 0
        children[child, record.BUDGET] = 1 if stops else UNLIMITED
    if params.leaf_budget != UNLIMITED and not stops:
        _share_budget(params, builder, node)
    return True


@compilable
def _savings(params: SplitParams, builder: TreeBuilder, node: int, categorical: bool) -> tuple[float, float]:
    """The description length that the split saves: an estimate, at a nat a parameter, and an upper bound."""
    first, n_children = builder.records[node, record.FIRST_CHILD], builder.records[node, record.N_CHILDREN]
    gain, n_classes = _total_entropy(builder.stats[node]), 0
    for child in range(first, first + n_children):
        gain -= _total_entropy(builder.stats[child])
    gain /= params.design_effect
    for count in builder.stats[node]:
        n_classes += count > 0
    cost = split_cost(params, categorical, builder.split_stats[node, N_VALUES])
    as_random_effects = many_valued_saving(params, gain, builder.split_stats[node, SIGNAL_SHARE])
    likely = gain - (n_children - 1) * (n_classes - 1) - cost
    return max(likely, as_random_effects), max(gain_over_chance(gain, n_children) - cost, as_random_effects)


@compilable
def _share_budget(params: SplitParams, builder: TreeBuilder, node: int) -> None:
    """Each child gets one leaf, and the rest in proportion to its total impurity."""
    first, n_children = builder.records[node, record.FIRST_CHILD], builder.records[node, record.N_CHILDREN]
    total = 0.0
    for child in range(first, first + n_children):
        total += _total_impurity(params, builder.stats, node, child)
    spare, running, given = builder.records[node, record.BUDGET] - n_children, 0.0, 0
    for child in range(first, first + n_children):
        running += _total_impurity(params, builder.stats, node, child)
        # A little over a half, so that the order of a sum never decides how an even share rounds.
        due = int(spare * running / total + 0.500001) if total > 0 else 0
        builder.records[child, record.BUDGET] = 1 + due - given
        given = due


@compilable
def _total_impurity(params: SplitParams, stats: np.ndarray, parent: int, child: int) -> float:
    if params.n_classes:
        return _total_entropy(stats[child])
    is_rounding_noise = stats[child, VARIANCE] < 1e-9 * stats[parent, VARIANCE]
    return 0.0 if is_rounding_noise else stats[child, ROWS] * np.sqrt(stats[child, VARIANCE])


@compilable
def _total_entropy(counts: np.ndarray) -> float:
    """The rows times their entropy, in nats."""
    rows = total = 0.0
    for count in counts:
        rows += count
    for count in counts:
        if 0 < count < rows:
            total += count * np.log(rows / count)
    return total
