"""Trees as the model file holds them: a small one as readable arrays, and others in packed groups."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from id3sql.api.stored_features import json_numbers
from id3sql.api.stored_groups import are_worth_packing, pack_trees, unpack_trees
from id3sql.core.data.bins import Feature, infinite_threshold
from id3sql.core.model.nodes import LEAF, Nodes, splits_by_feature, starts

_ARRAYS = {
    "feature": np.int32,
    "n_children": np.int32,
    "missing_branch": np.int8,
    "gain": np.float64,
    "pooled": bool,
    "code_count": np.int32,
    "codes": np.int32,
}


def trees_content(trees: Sequence[Nodes], features: list[Feature]) -> list[dict[str, Any]]:
    return pack_trees(trees) if are_worth_packing(trees) else [_tree_content(trees[0], features)]


def read_trees(
    content: list[dict[str, Any]], features: list[Feature], n_classes: int, multiway: bool
) -> list[Nodes]:
    if "n_nodes" in content[0]:
        trees = unpack_trees(content)
    else:
        trees = [_read_tree(each, features, n_classes, multiway) for each in content]
    two_way = np.array([not feature.splits_by_value(multiway) for feature in features])
    n_codes = np.array([feature.n_codes for feature in features])
    for tree in trees:
        if (tree.multiway, tree.regression) != (multiway, n_classes == 0):
            raise ValueError("its trees do not suit its options")
        _check_shape(tree, two_way, n_codes, n_classes)
    return trees


def _tree_content(tree: Nodes, features: list[Feature]) -> dict[str, Any]:
    thresholds = np.full(len(tree), None)
    for index, splits in splits_by_feature(tree.feature):
        if not features[index].categorical:
            values = tree.threshold_bits[splits].view(features[index].edges.dtype)
            real = values != infinite_threshold(values.dtype)
            thresholds[splits[real]] = np.array(json_numbers(values[real].tolist()), object)
    whole = np.all(tree.stats == np.floor(tree.stats)) and np.abs(tree.stats).max() < 2**53
    content = {name: getattr(tree, name).tolist() for name in _ARRAYS}
    content["pooled"] = np.flatnonzero(tree.pooled).tolist()
    stats = tree.stats.astype(np.int64) if whole else tree.stats
    if tree.stored_values is not None:
        content["values"] = tree.stored_values.T.tolist()
    if tree.split_stats.size:
        content["split_stats"] = tree.split_stats.T.tolist()
    if tree.prior_counts is not None:
        content["prior_counts"] = tree.prior_counts.tolist()
    return {**content, "threshold": thresholds.tolist(), "stats": stats.T.tolist()}


def _read_tree(content: dict[str, Any], features: list[Feature], n_classes: int, multiway: bool) -> Nodes:
    size = len(content["feature"])
    content = {**content, "pooled": np.isin(np.arange(size), content["pooled"])}
    arrays: dict[str, Any] = {name: np.array(content[name], dtype) for name, dtype in _ARRAYS.items()}
    tree = Nodes(
        **arrays,
        first_child=starts(arrays["n_children"]) + 1,
        code_start=starts(arrays["code_count"]),
        threshold_bits=np.zeros(size, np.int64),
        stats=_by_node(content["stats"]),
        split_stats=_by_node(content["split_stats"]) if "split_stats" in content else np.zeros((size, 0)),
        multiway=multiway,
        regression=n_classes == 0,
        stored_values=_by_node(content["values"]) if "values" in content else None,
        prior_counts=np.array(content["prior_counts"], np.float64) if "prior_counts" in content else None,
    )
    thresholds = np.array(content["threshold"], object)
    for index, splits in splits_by_feature(tree.feature):
        if not features[index].categorical:
            dtype, values = features[index].edges.dtype, thresholds[splits]
            values[np.equal(values, np.array(None))] = infinite_threshold(dtype)
            tree.threshold_bits[splits] = values.astype(dtype).view(np.int64)
    return tree


def _by_node(columns: list[list[float]]) -> np.ndarray:
    return np.ascontiguousarray(np.array(columns, np.float64).T)


def _check_shape(tree: Nodes, two_way: np.ndarray, n_codes: np.ndarray, n_classes: int) -> None:
    """The compiled walk checks no bounds, so a file must not be able to lead it astray."""
    size, splits = len(tree), tree.feature != LEAF
    sound = (
        all(len(getattr(tree, name)) == size for name in _ARRAYS if name != "codes")
        and tree.stats.shape == (size, n_classes or 3)
        and tree.split_stats.shape in ((size, 0), (size, 2))
        and (tree.stored_values is None or tree.stored_values.shape == (size, n_classes or 1))
        and (tree.prior_counts is None or tree.prior_counts.shape == (n_classes,))
        and tree.n_children.sum() == size - 1
        and np.all((tree.feature >= LEAF) & (tree.feature < len(n_codes)))
        and np.all(np.where(splits, tree.n_children >= 2, tree.n_children == 0))
        and np.all(tree.n_children[splits & two_way[tree.feature]] == 2)
        and np.all(tree.first_child[splits] > np.flatnonzero(splits))
        and np.all(np.abs(tree.missing_branch) <= 1)
        and np.all(tree.rows > 0)
        and tree.code_count.min() >= 0
        and tree.code_count.sum() == len(tree.codes)
        and np.all(
            (tree.codes >= 0)
            & (tree.codes < np.repeat(n_codes[tree.feature[tree.parents()]], tree.code_count))
        )
    )
    if not sound:
        raise ValueError("its nodes do not form a tree")
