"""Ordered levels are split as numbers are, and stored as the two sets of levels that a threshold gives."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from id3sql.core.data.bins import Feature
from id3sql.core.model.nodes import NONE_SEEN, Nodes, ranges, starts


def thresholds_as_sets(tree: Nodes, features: Sequence[Feature]) -> Nodes:
    """Each branch lists all the levels that can reach it, whether or not a training row there had them."""
    parents = tree.parents()
    for index, feature in enumerate(features):
        is_split = tree.feature == index if feature.ordered else None
        if is_split is None or not is_split.any():
            continue
        lowest, highest = _reachable_codes(tree, is_split, feature.n_codes - 1)
        children = np.flatnonzero(is_split[parents] & (parents >= 0))
        splits = parents[children]
        takes_missing = tree.missing_branch[splits] == children - tree.first_child[splits]
        # A branch's codes are a run of levels, after a 0 if missing cells go there.
        counts = highest[children] - lowest[children] + 1 + takes_missing
        codes = ranges(lowest[children] - takes_missing, counts)
        codes[starts(counts)[takes_missing]] = 0
        code_start, code_count = tree.code_start.copy(), tree.code_count.copy()
        code_start[children], code_count[children] = len(tree.codes) + starts(counts), counts
        tree = replace(
            tree,
            threshold_bits=np.where(is_split, 0, tree.threshold_bits),
            missing_branch=np.where(is_split, NONE_SEEN, tree.missing_branch).astype(np.int8),
            code_start=code_start,
            code_count=code_count,
            codes=np.concatenate([tree.codes, codes], dtype=np.int32),
        ).subtree()
    return tree


def _reachable_codes(tree: Nodes, is_split: np.ndarray, n_levels: int) -> tuple[np.ndarray, np.ndarray]:
    """The first and the last level that reach each node. Where none does, the first is one past the last."""
    lowest, highest = np.ones(len(tree), np.int64), np.full(len(tree), n_levels)
    thresholds, parents = tree.threshold_bits.view(np.float64), tree.parents()
    for level in tree.levels()[1:]:
        lowest[level], highest[level] = lowest[parents[level]], highest[parents[level]]
        splits = np.unique(parents[level][is_split[parents[level]]])
        last_left = np.minimum(thresholds[splits], highest[splits]).astype(np.int64)
        highest[tree.first_child[splits]], lowest[tree.first_child[splits] + 1] = last_left, last_left + 1
    return lowest, highest
