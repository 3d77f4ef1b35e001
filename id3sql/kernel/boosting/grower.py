"""Growing one boosted tree: count a batch of nodes, split them, plan the next batch. Then record the tree."""

from __future__ import annotations

import numpy as np

from id3sql.kernel.boosting import passes
from id3sql.kernel.boosting import tree as growing
from id3sql.kernel.boosting.losses import Objective
from id3sql.kernel.boosting.passes import ShardArrays
from id3sql.kernel.boosting.splitter import SplitScratch, gain_unit, split_batch
from id3sql.kernel.boosting.tree import GrowingTree, GrowthParams, plan_batch
from id3sql.kernel.builder import TreeBuilder, record_split


def grow_single_shard(
    params: GrowthParams,
    objective: Objective,
    tree: GrowingTree,
    shard: ShardArrays,
    histograms: np.ndarray,
    partials: np.ndarray,
    scratch: SplitScratch,
) -> None:
    """For rows all in one shard. On a small table, returning to Python would cost more than a batch."""
    while tree.counts[growing.N_BATCH]:
        passes.count_batch(shard, tree, params.first_bin, partials[0])
        split_batch(params, objective, tree, histograms, partials, scratch, shard.state[passes.SQUARES], 0, 1)
        plan_batch(params, tree, params.l2_regularization * objective.hessian_scale)


def record_tree(
    params: GrowthParams, objective: Objective, tree: GrowingTree, builder: TreeBuilder, scratch: np.ndarray
) -> None:
    """Copy the kept nodes under the builder's root, in the form of a regression tree.

    `scratch` has three rows, as long as the tree's nodes and as a feature's codes.
    """
    kept_as, codes, branches = scratch[0], scratch[1], scratch[2]
    kept_as[0] = 0
    for node in range(tree.counts[growing.N_NODES]):
        is_split = tree.records[node, growing.IS_KEPT]
        if not is_split and not growing.is_leaf(tree, node):
            continue
        own, n_rows = kept_as[node], max(tree.sums[node, growing.COUNT], 1)
        builder.stats[own, 0], builder.stats[own, 1] = n_rows, tree.floats[node, growing.VALUE]
        if not is_split:
            continue
        feature = tree.records[node, growing.FEATURE]
        n_codes, size = params.first_bin[feature + 1] - params.first_bin[feature], 0
        for code in range(n_codes):
            codes[size], branches[size] = code, tree.branches[node, code]
            size += tree.branches[node, code] < growing.UNSEEN
        first = record_split(
            builder, own, feature, params.categorical[feature], codes[:size], branches[:size], 0.0
        )
        builder.gain[own] = tree.floats[node, growing.GAIN] * gain_unit(objective) / n_rows
        left = tree.records[node, growing.FIRST_CHILD]
        kept_as[left], kept_as[left + 1] = first, first + 1
