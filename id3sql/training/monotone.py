"""Holding a finished CART tree to `monotone`.

The split rule allows only cuts that move the right way, but a leaf on one side may still pass a leaf on the
other. So last of all, after pruning and smoothing, such leaves are pooled.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from id3sql.core.compiling import call_compiled, numba_is_loaded
from id3sql.core.data.bins import Feature
from id3sql.core.model.nodes import LEAF, Nodes, splits_by_feature
from id3sql.kernel.isotonic import Splits, list_borders, pool_leaves
from id3sql.kernel.router import Router

_COMPILE_FROM_NODES = 300
_PAIRS_A_NODE = 200  # A first guess.


def with_monotone_values(tree: Nodes, features: Sequence[Feature], directions: np.ndarray) -> Nodes:
    """`directions` are those of `SplitParams.monotone`."""
    is_split = tree.feature != LEAF
    if not directions[tree.feature[is_split]].any():
        return tree
    run = (
        call_compiled
        if len(tree) >= _COMPILE_FROM_NODES or numba_is_loaded()
        else lambda loop, *rest: loop(*rest)
    )
    splits = _as_bits(tree, features, directions)
    leaves = _lowest_first(tree, is_split & (directions[tree.feature] < 0))
    scratch = np.empty(2 * splits.first_word[-1], np.uint64), np.empty(len(tree) + 1, np.int32)
    pairs = np.empty((_PAIRS_A_NODE * len(tree), 2), np.uint32)
    while (n_pairs := run(list_borders, splits, leaves, *scratch, pairs)) > len(pairs):
        pairs = np.empty((n_pairs, 2), np.uint32)
    last = np.array(tree.values[:, -1])
    run(pool_leaves, pairs[:n_pairs], np.array(tree.rows), last, np.zeros(n_pairs), np.empty(len(tree)))
    last = np.clip(last, tree.values[:, -1].min(), tree.values[:, -1].max())
    return replace(
        tree, stored_values=last[:, None] if tree.regression else np.column_stack([1 - last, last])
    )


def _as_bits(tree: Nodes, features: Sequence[Feature], directions: np.ndarray) -> Splits:
    """The splits as `predict` takes them, with gaps and unseen values."""
    router = Router.for_new_rows(features, tree)
    by_name = {feature.name: direction for feature, direction in zip(features, directions, strict=True)}
    n_words = [feature.n_codes // 64 + 1 for feature in router.features]
    right_start, words = np.zeros(len(tree), np.int64), list[np.ndarray]()
    for column, splits in splits_by_feature(router.columns):
        # The bits that fill up a word repeat the last code, so that they lead nowhere new.
        codes = np.minimum(np.arange(64 * n_words[column]), router.features[column].n_codes)
        right_start[splits] = sum(map(len, words)) + np.arange(len(splits)) * n_words[column]
        for part in np.array_split(splits, len(splits) * len(codes) // 2**22 + 1):
            bits = np.packbits(router.branches(part, codes), axis=1, bitorder="little")
            words.append(bits.reshape(-1).view("<u8"))
    return Splits(
        np.array(router.columns),
        np.array(tree.first_child),
        tree.parents(),
        right_start,
        np.concatenate(words),
        np.cumsum([0, *n_words]),
        np.array([feature.n_codes - 1 for feature in router.features]),
        np.array([by_name[feature.name] for feature in router.features], np.int64),
    )


def _lowest_first(tree: Nodes, is_falling: np.ndarray) -> np.ndarray:
    """The leaves, depth first, with the branch that must have the lower values before the other."""
    n_leaves, rank = tree.sum_upwards((tree.feature == LEAF).astype(np.int64)), np.zeros(len(tree), np.int64)
    for level in tree.levels():
        splits = level.start + np.flatnonzero(tree.n_children[level])
        first, second = (
            tree.first_child[splits] + is_falling[splits],
            tree.first_child[splits] + ~is_falling[splits],
        )
        rank[first], rank[second] = rank[splits], rank[splits] + n_leaves[first]
    leaves = np.flatnonzero(tree.feature == LEAF)
    return leaves[np.argsort(rank[leaves])]
