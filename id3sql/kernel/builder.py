"""Growing trees as arrays of node records. Splits are held as bin codes until `finish` sets thresholds."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from id3sql.core.compiling import compilable
from id3sql.core.data.bins import Feature
from id3sql.core.data.thresholds import threshold_bits
from id3sql.core.model.nodes import LEAF, N_VALUES, NONE_SEEN, SIGNAL_SHARE, Nodes
from id3sql.core.model.split_params import SplitParams
from id3sql.kernel.subspace import next_key

# The columns of `TreeBuilder.records`. A numeric split lies between the codes LOW and HIGH, and MISSING is
# the branch of missing values. A POOLED node holds the categories too small for a branch each.
(FEATURE, FIRST_CHILD, N_CHILDREN, LOW, HIGH, MISSING, POOLED, CODE_START, CODE_COUNT) = range(9)
# KEY seeds the node's feature subsets, and ATTEMPT counts those tried. Only the kernel uses FIRST_ROW.
(TREE, DEPTH, KEY, ATTEMPT, N_UNWEIGHTED, FIRST_ROW) = range(9, 15)
(BUDGET, WEAK_PARENT_BRANCHES) = range(15, 17)  # See stopping.py.
# The feature that a node's parent split on, and that split's signal share in steps of SHARE_STEP.
(PARENT_FEATURE, PARENT_SHARE) = range(17, 19)
N_FIELDS = 19
SHARE_STEP = 2.0**-24
N_NODES, N_CODES = range(2)


class TreeBuilder(NamedTuple):
    records: np.ndarray
    gain: np.ndarray
    stats: np.ndarray
    split_stats: np.ndarray
    codes: np.ndarray
    used: np.ndarray  # N_NODES and N_CODES: how much of the arrays is filled.


def new_builder(roots: np.ndarray, params: SplitParams, capacity: int) -> TreeBuilder:
    """A builder that starts with the node records `roots`, and can take `capacity` more nodes and codes."""
    size = len(roots) + capacity
    records = np.empty((size, N_FIELDS), np.int32)
    records[: len(roots)] = roots
    records[: len(roots), :TREE] = 0
    records[: len(roots), FEATURE], records[: len(roots), MISSING] = LEAF, NONE_SEEN
    stats = np.zeros((size, params.n_classes or 3))
    used = np.array([len(roots), 0])
    return TreeBuilder(records, np.zeros(size), stats, np.zeros((size, 2)), np.empty(size, np.int32), used)


def with_capacity(builder: TreeBuilder, capacity: int) -> TreeBuilder:
    """The builder, enlarged if need be to take over `capacity` more nodes and codes."""

    def doubled(array: np.ndarray) -> np.ndarray:
        larger = np.zeros((2 * len(array), *array.shape[1:]), array.dtype)  # Unused pages take no memory.
        larger[: len(array)] = array
        return larger

    if builder.used[N_CODES] + capacity >= len(builder.codes):
        builder = builder._replace(codes=doubled(builder.codes))
    if builder.used[N_NODES] + capacity >= len(builder.records):
        by_node = ("records", "gain", "stats", "split_stats")
        builder = builder._replace(**{name: doubled(getattr(builder, name)) for name in by_node})
    return builder


@compilable
def record_split(
    builder: TreeBuilder,
    node: int,
    feature: int,
    categorical: bool,
    codes: np.ndarray,
    branches: np.ndarray,
    signal_share: float,
) -> int:
    """Give a node its children, from its ascending `codes` and the branch of each. Returns the first."""
    records, first = builder.records, builder.used[N_NODES]
    n_branches = 0
    for branch in branches:
        n_branches = max(n_branches, branch + 1)
    records[node, FEATURE], records[node, FIRST_CHILD], records[node, N_CHILDREN] = feature, first, n_branches
    share_steps = int(signal_share / SHARE_STEP + 0.5)  # Rounded, so summation order does not matter.
    builder.split_stats[node, N_VALUES] = len(codes)
    builder.split_stats[node, SIGNAL_SHARE] = share_steps * SHARE_STEP
    builder.used[N_NODES] += n_branches
    for branch in range(n_branches):
        child = records[first + branch]
        child[:] = 0
        child[FEATURE], child[MISSING] = LEAF, NONE_SEEN
        child[TREE], child[DEPTH] = records[node, TREE], records[node, DEPTH] + 1
        child[PARENT_FEATURE], child[PARENT_SHARE] = feature, share_steps
        child[KEY] = next_key(int(records[node, KEY]) + branch + 1)
    if categorical:
        for branch in branches:
            records[first + branch, CODE_COUNT] += 1
        for branch in range(n_branches):
            builder.used[N_CODES] += records[first + branch, CODE_COUNT]
            records[first + branch, CODE_START] = builder.used[N_CODES]
        for index in range(len(codes) - 1, -1, -1):
            records[first + branches[index], CODE_START] -= 1
            builder.codes[records[first + branches[index], CODE_START]] = codes[index]
        return first
    for index in range(len(codes)):
        if codes[index] == 0:
            records[node, MISSING] = branches[index]
        elif branches[index] == 0:
            records[node, LOW] = codes[index]
        elif records[node, HIGH] == 0:
            records[node, HIGH] = codes[index]
    return first


@compilable
def undo_split(builder: TreeBuilder, node: int) -> None:
    """Turn the most recently split node back into a leaf."""
    records, first = builder.records, builder.records[node, FIRST_CHILD]
    for child in range(first, builder.used[N_NODES]):
        builder.used[N_CODES] -= records[child, CODE_COUNT]
        builder.stats[child, :] = 0
    builder.used[N_NODES] = first
    records[node, :POOLED] = 0
    records[node, FEATURE], records[node, MISSING], records[node, BUDGET] = LEAF, NONE_SEEN, 1
    builder.gain[node] = 0
    builder.split_stats[node, :] = 0


def finish(builder: TreeBuilder, features: Sequence[Feature], params: SplitParams) -> Nodes:
    """The finished nodes, with thresholds in the features' own values."""
    size = builder.used[N_NODES]
    records = np.ascontiguousarray(builder.records[:size, :TREE].T)
    bits, numeric = np.zeros(size, np.int64), np.flatnonzero(records[LOW])
    bits[numeric] = threshold_bits(features, *records[[FEATURE, LOW, HIGH]].take(numeric, axis=1))
    return Nodes(
        feature=records[FEATURE].copy(),
        first_child=records[FIRST_CHILD].copy(),
        n_children=records[N_CHILDREN].copy(),
        threshold_bits=bits,
        missing_branch=records[MISSING].astype(np.int8),
        gain=builder.gain[:size].copy(),
        stats=builder.stats[:size].copy(),
        split_stats=builder.split_stats[:size].copy(),
        pooled=records[POOLED].astype(bool),
        code_start=records[CODE_START].copy(),
        code_count=records[CODE_COUNT].copy(),
        codes=builder.codes[: builder.used[N_CODES]].copy(),
        multiway=params.multiway,
        regression=params.n_classes == 0,
    )
