"""The level loop: one statement splits all the open nodes of all the trees, until none is left.

This process holds only the trees. A backend with the kernel takes over the nodes that fit a task, and
finishes them all after the last level.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from id3sql.backends.level import GrowerConfig, Level, OpenNodes
from id3sql.backends.memory import too_many_nodes
from id3sql.backends.protocol import Backend, LevelResult
from id3sql.core.errors import source_changed
from id3sql.core.model.nodes import LEAF, MEAN, VARIANCE, Nodes
from id3sql.core.model.ordered_splits import thresholds_as_sets
from id3sql.core.sql.query_log import level_purpose
from id3sql.kernel import builder as record
from id3sql.kernel.subspace import next_key
from id3sql.queries.results import best_splits, feature_measures
from id3sql.training.level_splits import add_children


def grow_trees(backend: Backend, config: GrowerConfig) -> tuple[list[Nodes], list[np.ndarray]]:
    """The unpruned trees, and for each the depths of the splits that SQL chose."""
    progress = backend.context.progress
    nodes, open_nodes = _roots(backend, config)
    for_kernel = open_nodes.where(np.zeros(len(open_nodes), bool))
    by_sql = [np.empty((0, 2), np.int32)]  # The tree and the depth of each such split.
    while True:
        fits = backend.fits_kernel(config, open_nodes)
        for_kernel, open_nodes = for_kernel + open_nodes.where(fits), open_nodes.where(~fits)
        if len(open_nodes) == 0:
            break
        depths = np.unique(open_nodes.records[:, record.DEPTH]).tolist()
        progress.show(f"depth {depths[-1]}: splitting {len(open_nodes):,} by SQL")
        level = Level(config, nodes, open_nodes)
        builder, is_open = add_children(
            level, backend.score_level(level, best_splits, level_purpose(len(open_nodes), depths))
        )
        grown = record.finish(builder, config.features, config.params)
        is_split = grown.feature[: len(open_nodes)] != LEAF
        by_sql.append(open_nodes.records[is_split][:, [record.TREE, record.DEPTH]])
        indices = np.concatenate([open_nodes.indices, len(nodes) + np.arange(len(open_nodes), len(grown))])
        nodes = _attach(level, [(open_nodes.indices, grown)])
        open_nodes = OpenNodes(indices, builder.records[: len(grown)]).where(is_open)
    if len(for_kernel):
        progress.show("finishing the subtrees in the kernel")
        level = Level(config, nodes, for_kernel)
        nodes = _attach(level, backend.grow_subtrees(level))
    trees = [_rounded_tree(backend, nodes.subtree(root)) for root in range(len(config.samples))]
    tree_of, depth_of = np.concatenate(by_sql).T
    return (
        [thresholds_as_sets(tree, backend.table.mapper.features) for tree in trees],
        [depth_of[tree_of == index] for index in range(len(trees))],
    )


def rank_roots(backend: Backend, config: GrowerConfig) -> LevelResult:
    """Every feature's measures at every root."""
    level = Level(config, *_roots(backend, config))
    return backend.score_level(level, feature_measures, "rank the features", all_measures=True)


def _roots(backend: Backend, config: GrowerConfig) -> tuple[Nodes, OpenNodes]:
    records = np.zeros((len(config.samples), record.N_FIELDS), np.int32)
    records[:, record.TREE] = np.arange(len(records))
    records[:, record.KEY] = [next_key((sample.bootstrap or 0) % (2**31 - 1)) for sample in config.samples]
    records[:, record.N_UNWEIGHTED] = min(backend.n_unweighted, 2**31 - 1)
    records[:, record.BUDGET] = config.params.leaf_budget
    nodes = record.finish(record.new_builder(records, config.params, 0), config.features, config.params)
    return nodes, OpenNodes(np.arange(len(records)), records)


def _attach(level: Level, grown: list[tuple[np.ndarray, Nodes]]) -> Nodes:
    """The trees with what their open nodes grew into. Each must still have the rows its parent gave it."""
    config, nodes, opened = level.config, level.nodes, level.open
    if len(nodes) + sum(len(part) for _, part in grown) > config.max_nodes:
        raise too_many_nodes(config.max_nodes)
    width = 1 if nodes.regression else nodes.stats.shape[1]
    found = np.zeros((len(nodes), width))
    for indices, part in grown:
        found[indices] = part.stats[: len(indices), :width]
    children = opened.indices[opened.records[:, record.DEPTH] > 0]
    if not np.allclose(found[children], nodes.stats[children, :width], rtol=1e-12, atol=0):
        raise source_changed()
    return nodes.attach(grown)


def _rounded_tree(backend: Backend, tree: Nodes) -> Nodes:
    """Drop the last bits of the sums that depend on their order, so that equal trees are identical."""
    if tree.rows[0] == 0:  # A fold or bootstrap of a tiny table can be empty.
        return replace(tree, stats=backend.totals[None, :].copy())
    if not tree.regression:
        return replace(tree, gain=_rounded(tree.gain, np.ones(1), 38))
    stats = tree.stats.copy()
    variance = stats[:, VARIANCE] = _rounded(stats[:, VARIANCE], stats[:, VARIANCE], 28)
    stats[:, MEAN] = np.where(variance > 0, _rounded(stats[:, MEAN], np.sqrt(variance), 36), stats[:, MEAN])
    return replace(tree, stats=stats, gain=_rounded(tree.gain, variance, 35))


def _rounded(values: np.ndarray, scale: np.ndarray, bits: int) -> np.ndarray:
    exponent = np.frexp(scale)[1] - bits
    return np.ldexp(np.round(np.ldexp(values, -exponent)), exponent)
