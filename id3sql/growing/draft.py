"""Nodes as the SQL step and the kernel write them down: in codes, with each split's gap still a gap."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from id3sql.compiling import compilable
from id3sql.growing.rules import Rules
from id3sql.growing.subspace import next_key
from id3sql.model.nodes import LEAF, N_VALUES, NONE_SEEN, SIGNAL_SHARE, Nodes
from id3sql.tables.bins import Feature
from id3sql.tables.thresholds import threshold_bits

# The columns of `Draft.links`. FIRST_ROW is the kernel's alone.
(FEATURE, FIRST_CHILD, N_CHILDREN, LOW, HIGH, MISSING, POOLED, CODE_START, CODE_COUNT) = range(9)
(TREE, DEPTH, KEY, ROUND, N_RECORDS, FIRST_ROW) = range(9, 15)
(BUDGET, UNPAID_BRANCHES) = range(15, 17)  # See stopping.py.
# The feature that a node's parent split on, and that split's signal share in steps of SHARE_STEP.
(PARENT_FEATURE, PARENT_SHARE) = range(17, 19)
N_LINKS = 19
SHARE_STEP = 2.0**-24
N_NODES, N_CODES = range(2)


class Draft(NamedTuple):
    links: np.ndarray
    gain: np.ndarray
    stats: np.ndarray
    split_facts: np.ndarray
    codes: np.ndarray
    used: np.ndarray  # N_NODES and N_CODES: how much of the arrays is filled.


def new_draft(roots: np.ndarray, rules: Rules, room: int) -> Draft:
    """A draft that starts with these rows of links, and has room for that many more nodes and codes."""
    size = len(roots) + room
    links = np.empty((size, N_LINKS), np.int32)
    links[: len(roots)] = roots
    links[: len(roots), :TREE] = 0
    links[: len(roots), FEATURE], links[: len(roots), MISSING] = LEAF, NONE_SEEN
    stats = np.zeros((size, rules.n_classes or 3))
    used = np.array([len(roots), 0])
    return Draft(links, np.zeros(size), stats, np.zeros((size, 2)), np.empty(size, np.int32), used)


def with_room(draft: Draft, room: int) -> Draft:
    """The draft, with space for over that many more nodes and codes."""

    def doubled(array: np.ndarray) -> np.ndarray:
        larger = np.zeros((2 * len(array), *array.shape[1:]), array.dtype)  # Unused pages take no memory.
        larger[: len(array)] = array
        return larger

    if draft.used[N_CODES] + room >= len(draft.codes):
        draft = draft._replace(codes=doubled(draft.codes))
    if draft.used[N_NODES] + room >= len(draft.links):
        links, gain, stats, facts = map(doubled, (draft.links, draft.gain, draft.stats, draft.split_facts))
        draft = Draft(links, gain, stats, facts, draft.codes, draft.used)
    return draft


@compilable
def record_split(
    draft: Draft,
    node: int,
    feature: int,
    categorical: bool,
    codes: np.ndarray,
    branches: np.ndarray,
    signal_share: float,
) -> int:
    """Give a node its children, from its ascending `codes` and the branch of each. Returns the first."""
    links, first = draft.links, draft.used[N_NODES]
    n_branches = 0
    for branch in branches:
        n_branches = max(n_branches, branch + 1)
    links[node, FEATURE], links[node, FIRST_CHILD], links[node, N_CHILDREN] = feature, first, n_branches
    share_steps = int(signal_share / SHARE_STEP + 0.5)  # Rounding hides the order of its sums.
    draft.split_facts[node, N_VALUES], draft.split_facts[node, SIGNAL_SHARE] = (
        len(codes),
        share_steps * SHARE_STEP,
    )
    draft.used[N_NODES] += n_branches
    for branch in range(n_branches):
        child = links[first + branch]
        child[:] = 0
        child[FEATURE], child[MISSING] = LEAF, NONE_SEEN
        child[TREE], child[DEPTH] = links[node, TREE], links[node, DEPTH] + 1
        child[PARENT_FEATURE], child[PARENT_SHARE] = feature, share_steps
        child[KEY] = next_key(int(links[node, KEY]) + branch + 1)
    if categorical:
        for branch in branches:
            links[first + branch, CODE_COUNT] += 1
        for branch in range(n_branches):
            draft.used[N_CODES] += links[first + branch, CODE_COUNT]
            links[first + branch, CODE_START] = draft.used[N_CODES]
        for place in range(len(codes) - 1, -1, -1):
            links[first + branches[place], CODE_START] -= 1
            draft.codes[links[first + branches[place], CODE_START]] = codes[place]
        return first
    for place in range(len(codes)):
        if codes[place] == 0:
            links[node, MISSING] = branches[place]
        elif branches[place] == 0:
            links[node, LOW] = codes[place]
        elif links[node, HIGH] == 0:
            links[node, HIGH] = codes[place]
    return first


@compilable
def undo_split(draft: Draft, node: int) -> None:
    """Make a leaf again of the node that was split last."""
    links, first = draft.links, draft.links[node, FIRST_CHILD]
    for child in range(first, draft.used[N_NODES]):
        draft.used[N_CODES] -= links[child, CODE_COUNT]
        draft.stats[child, :] = 0
    draft.used[N_NODES] = first
    links[node, :POOLED] = 0
    links[node, FEATURE], links[node, MISSING], links[node, BUDGET] = LEAF, NONE_SEEN, 1
    draft.gain[node] = 0
    draft.split_facts[node, :] = 0


def finish(draft: Draft, features: Sequence[Feature], rules: Rules) -> Nodes:
    size = draft.used[N_NODES]
    links = np.ascontiguousarray(draft.links[:size, :TREE].T)
    bits, numeric = np.zeros(size, np.int64), np.flatnonzero(links[LOW])
    bits[numeric] = threshold_bits(features, *links[[FEATURE, LOW, HIGH]].take(numeric, axis=1))
    return Nodes(
        feature=links[FEATURE].copy(),
        first_child=links[FIRST_CHILD].copy(),
        n_children=links[N_CHILDREN].copy(),
        threshold_bits=bits,
        missing_branch=links[MISSING].astype(np.int8),
        gain=draft.gain[:size].copy(),
        stats=draft.stats[:size].copy(),
        split_facts=draft.split_facts[:size].copy(),
        pooled=links[POOLED].astype(bool),
        code_start=links[CODE_START].copy(),
        code_count=links[CODE_COUNT].copy(),
        codes=draft.codes[: draft.used[N_CODES]].copy(),
        multiway=rules.multiway,
        regression=rules.n_classes == 0,
    )
