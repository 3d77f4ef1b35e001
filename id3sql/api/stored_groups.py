"""Large trees and ensembles, packed in groups for the model file and for pickle.

A group's trees are joined into one set of arrays. What can be derived exactly is left out: where children
and codes start, the counts of inner nodes, and the fields that a leaf does not use.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from id3sql.api.stored_arrays import (
    pack_floats,
    pack_integers,
    require_memory,
    unpack_floats,
    unpack_integers,
)
from id3sql.core.model.nodes import LEAF, NONE_SEEN, Nodes, join_nodes, ranges, starts
from id3sql.io.tasks import in_groups, in_threads

_PACKED_FROM_NODES = 2000  # A smaller single tree stays readable.
_NODES_A_GROUP = 2**17  # Enough to share thresholds and gains, and few enough to stay in the CPU's cache.
_BYTES_A_NODE = 38  # Without its stats, split stats and values.
# Counts are whole, or with weights whole multiples of 2**-20. Such numbers add up exactly, in any order.
_COUNT_SCALES = (1, 2**20)


def are_worth_packing(trees: Sequence[Nodes]) -> bool:
    return len(trees) > 1 or len(trees[0]) >= _PACKED_FROM_NODES


def pack_trees(trees: Sequence[Nodes]) -> list[dict[str, Any]]:
    """The groups, as JSON's types and bytes."""
    return in_threads(_pack_group, list(_groups(trees)))


def unpack_trees(groups: Sequence[dict[str, Any]]) -> list[Nodes]:
    require_memory(sum(map(_unpacked_bytes, groups)))
    return list(itertools.chain.from_iterable(in_threads(_unpack_group, groups)))


def _groups(trees: Sequence[Nodes]) -> Iterator[list[Nodes]]:
    """Runs of trees that have the same arrays. Under `monotone`, only some may have values."""
    for _, alike in itertools.groupby(trees, _widths):
        yield from in_groups(alike, len, _NODES_A_GROUP)


def _widths(tree: Nodes) -> dict[str, int]:
    optional = ("stats", "split_stats", "stored_values", "prior_counts")
    return {name: 0 if (array := getattr(tree, name)) is None else array.shape[-1] for name in optional}


def _unpacked_bytes(group: dict[str, Any]) -> int:
    if min(*group["n_nodes"], 1) < 1 or min(*group["widths"].values(), group["n_codes"]) < 0:
        raise ValueError("its trees have negative sizes")
    n_floats = sum(group["widths"][name] for name in ("stats", "split_stats", "stored_values"))
    return sum(group["n_nodes"]) * (_BYTES_A_NODE + 8 * n_floats) + 4 * group["n_codes"]


def _pack_group(trees: Sequence[Nodes]) -> dict[str, Any]:
    nodes, roots = join_nodes(trees)
    splits, widths = _splits_in_feature_order(nodes.feature), _widths(trees[0])
    n_counts = 1 if nodes.regression else widths["stats"]
    counts = _pack_counts(nodes.stats[:, :n_counts], nodes.n_children, nodes.first_child, roots)
    group = {
        "n_nodes": [len(tree) for tree in trees],
        "n_codes": len(nodes.codes),
        "widths": widths,
        "multiway": bool(nodes.multiway),
        "regression": bool(nodes.regression),
        "feature": pack_integers(nodes.feature - LEAF),
        "n_children": pack_integers(nodes.n_children[splits]),
        "missing_branch": pack_integers(nodes.missing_branch[splits] - NONE_SEEN),
        "threshold": pack_floats(nodes.threshold_bits[splits]),
        "gain": pack_floats(nodes.gain[splits]),
        "pooled": pack_integers(nodes.pooled.view(np.uint8)),
        "code_count": pack_integers(nodes.code_count[_children(nodes.first_child, nodes.n_children, splits)]),
        "codes": _pack_codes(nodes.codes, nodes.code_count),
        "leaf_counts": counts,
        "stats": pack_floats(nodes.stats[:, n_counts if counts else 0 :].T),
        "split_stats": pack_floats(nodes.split_stats.T),
    }
    if widths["stored_values"]:
        group["values"] = pack_floats(np.concatenate([tree.values for tree in trees]).T)
    if widths["prior_counts"]:
        group["prior_counts"] = pack_floats(np.array([tree.prior_counts for tree in trees]))
    return group


def _unpack_group(group: dict[str, Any]) -> list[Nodes]:
    sizes, widths = np.array(group["n_nodes"], np.int64), group["widths"]
    roots, size = starts(sizes), int(sizes.sum())
    feature = unpack_integers(group["feature"], size) + LEAF
    splits = _splits_in_feature_order(feature)

    def by_node(at_splits: np.ndarray, at_leaves: int = 0) -> np.ndarray:
        array = np.full(size, at_leaves, at_splits.dtype)
        array[splits] = at_splits
        return array

    def columns(name: str, width: int) -> np.ndarray:
        return np.ascontiguousarray(unpack_floats(group[name], width * size).reshape(width, size).T)

    n_children = by_node(unpack_integers(group["n_children"], len(splits)))
    if n_children.min() < 0 or np.any(np.add.reduceat(n_children, roots, dtype=np.int64) != sizes - 1):
        raise ValueError("its nodes do not form a tree")
    # Each tree so far has one node, its root, that is no node's child.
    first_child = starts(n_children) + np.repeat(np.arange(1, len(sizes) + 1, dtype=np.int32), sizes)
    code_count = np.zeros(size, np.int32)
    code_count[_children(first_child, n_children, splits)] = unpack_integers(
        group["code_count"], size - len(sizes)
    )
    if code_count.min() < 0 or code_count.sum() != group["n_codes"]:
        raise ValueError("its nodes do not form a tree")
    codes = _unpack_codes(group["codes"], code_count)
    n_counts = 0 if group["leaf_counts"] is None else 1 if group["regression"] else widths["stats"]
    stats = columns("stats", widths["stats"] - n_counts)
    if n_counts:
        counts = _unpack_counts(group["leaf_counts"], n_counts, n_children, first_child, roots)
        stats = np.hstack([counts, stats]) if stats.size else counts
    missing_branch = unpack_integers(group["missing_branch"], len(splits), np.int8) + NONE_SEEN
    arrays = {
        "feature": feature,
        "n_children": n_children,
        "threshold_bits": by_node(unpack_floats(group["threshold"], len(splits)).view(np.int64)),
        "missing_branch": by_node(missing_branch, NONE_SEEN),
        "gain": by_node(unpack_floats(group["gain"], len(splits))),
        "stats": stats,
        "split_stats": columns("split_stats", widths["split_stats"]),
        "pooled": unpack_integers(group["pooled"], size, np.uint8) > 0,
        "code_count": code_count,
    }
    if widths["stored_values"]:
        arrays["stored_values"] = columns("values", widths["stored_values"])
    priors: Any = [None] * len(sizes)
    if n_classes := widths["prior_counts"]:
        priors = unpack_floats(group["prior_counts"], len(sizes) * n_classes).reshape(-1, n_classes)
    code_start, trees = starts(code_count), []
    for root, end, prior in zip(roots.tolist(), (roots + sizes).tolist(), priors, strict=True):
        own: dict[str, Any] = {name: array[root:end] for name, array in arrays.items()}
        own["first_child"] = first_child[root:end] - root
        own["code_start"] = code_start[root:end] - code_start[root]
        own["codes"] = codes[code_start[root] : code_start[end - 1] + code_count[end - 1]]
        trees.append(
            Nodes(**own, multiway=group["multiway"], regression=group["regression"], prior_counts=prior)
        )
    return trees


def _splits_in_feature_order(feature: np.ndarray) -> np.ndarray:
    """The splits of one feature are alike, so they compress better side by side."""
    splits = np.flatnonzero(feature != LEAF)
    return splits[np.argsort(feature[splits].astype(np.int16), kind="stable")]


def _children(first_child: np.ndarray, n_children: np.ndarray, splits: np.ndarray) -> np.ndarray:
    return ranges(first_child[splits], n_children[splits])


def _pack_codes(codes: np.ndarray, code_count: np.ndarray) -> dict[str, Any]:
    """A node's codes ascend, so all but its first are stored as small steps."""
    is_first = _first_codes(code_count)
    steps = np.diff(codes, prepend=np.int32(0))[~is_first].view(np.uint32)
    return {"firsts": pack_integers(codes[is_first]), "steps": pack_integers(steps)}


def _unpack_codes(content: dict[str, Any], code_count: np.ndarray) -> np.ndarray:
    is_first, counts = _first_codes(code_count), code_count[code_count > 0]
    steps = np.zeros(len(is_first), np.int32)
    steps[~is_first] = unpack_integers(content["steps"], len(steps) - len(counts))
    running = np.cumsum(steps, dtype=np.int32)
    return running + np.repeat(unpack_integers(content["firsts"], len(counts)) - running[is_first], counts)


def _first_codes(code_count: np.ndarray) -> np.ndarray:
    is_first = np.zeros(code_count.sum(), bool)
    is_first[starts(code_count[code_count > 0])] = True
    return is_first


def _pack_counts(
    counts: np.ndarray, n_children: np.ndarray, first_child: np.ndarray, roots: np.ndarray
) -> dict[str, Any] | None:
    """The classes that each leaf has, and their counts. None if these would not give all counts exactly."""
    at_leaves = counts.take(np.flatnonzero(n_children == 0), axis=0)
    cells = np.flatnonzero(at_leaves.reshape(-1) != 0)
    present = at_leaves.take(cells)
    scale = next((each for each in _COUNT_SCALES if np.all(present * each == np.floor(present * each))), None)
    if scale is None or np.signbit(counts).any() or counts.max() * scale >= 2**53:
        return None
    if not np.array_equal(_summed_upwards(at_leaves, n_children, first_child, roots), counts):
        return None
    leaves, classes = np.divmod(cells, counts.shape[1])
    return {
        "scale": scale,
        "n_classes": pack_integers(np.bincount(leaves, minlength=len(at_leaves))),
        "classes": pack_integers(classes),
        "counts": pack_integers((present * scale).astype(np.int64)),
    }


def _unpack_counts(
    content: dict[str, Any], width: int, n_children: np.ndarray, first_child: np.ndarray, roots: np.ndarray
) -> np.ndarray:
    at_leaves = np.zeros((np.count_nonzero(n_children == 0), width))
    n_classes = unpack_integers(content["n_classes"], len(at_leaves))
    if n_classes.max() > width or content["scale"] not in _COUNT_SCALES:
        raise ValueError("its counts do not suit its classes")
    leaves = np.repeat(np.arange(len(at_leaves)), n_classes)
    counts = unpack_integers(content["counts"], len(leaves), np.int64) / content["scale"]
    at_leaves[leaves, unpack_integers(content["classes"], len(leaves))] = counts
    return _summed_upwards(at_leaves, n_children, first_child, roots)


def _summed_upwards(
    at_leaves: np.ndarray, n_children: np.ndarray, first_child: np.ndarray, roots: np.ndarray
) -> np.ndarray:
    """Every node's counts, a level of all the trees at a time."""
    counts = np.zeros((len(n_children), at_leaves.shape[1]))
    counts[n_children == 0] = at_leaves
    levels, level = [], roots
    while len(splits := level[n_children[level] > 0]):
        level = _children(first_child, n_children, splits)
        levels.append((splits, level))
    for splits, children in reversed(levels):
        below = counts.take(children, axis=0)
        if len(children) == 2 * len(splits):  # The usual case, which is several times quicker.
            counts[splits] = below[::2] + below[1::2]
        else:
            counts[splits] = np.add.reduceat(below, starts(n_children[splits]), axis=0)
    return counts
