"""The level loop: the SQL step splits open nodes until the kernel can finish those that are left.

The driver holds only the trees. Each level is one scan, shared by all open nodes of all trees; the
kernel's part is one more scan and a shuffle.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

import numpy as np

from id3sql.backends.binned.backend import TrainingTable
from id3sql.backends.binned.counting import LevelResult
from id3sql.backends.binned.engine import SMALL_CELLS
from id3sql.backends.binned.subtrees import finish_by_kernel, row_budget_of
from id3sql.backends.level import GrowerConfig, Level, OpenNodes
from id3sql.backends.memory import too_many_nodes
from id3sql.core.errors import source_changed
from id3sql.core.model.nodes import LEAF, MEAN, VARIANCE, Nodes
from id3sql.core.model.ordered_splits import thresholds_as_sets
from id3sql.core.model.split_params import MANY_CLASSES
from id3sql.kernel import builder as record
from id3sql.kernel.subspace import next_key
from id3sql.training.level_splits import rank_level, split_level

_SMALL_CELLS_IN_ALL_TREES = 700_000
_SMALL_CLASSES = 100  # Beyond this, planning even a small table's queries takes longer than compiling.


def grow_trees(
    table: TrainingTable, config: GrowerConfig, strategy: str
) -> tuple[list[Nodes], list[Counter[str]]]:
    """The unpruned trees, and how many of each one's splits came from "sql" and from "kernel"."""
    cells = table.n_unweighted * len(config.features)
    small = cells <= SMALL_CELLS and cells * len(config.samples) <= _SMALL_CELLS_IN_ALL_TREES
    small &= table.engine.holds_rows_here and config.params.n_classes <= _SMALL_CLASSES
    row_budget = 0 if strategy == "sql" or (strategy == "auto" and small) else row_budget_of(table, config)
    root_by_sql = strategy == "auto" and config.params.n_classes <= MANY_CLASSES
    nodes, open_nodes = _roots(table, config)
    waiting = open_nodes.where(np.zeros(len(open_nodes), bool))
    by_sql = np.zeros(len(config.samples), np.int64)
    while len(open_nodes):
        fits = open_nodes.records[:, record.N_UNWEIGHTED] <= row_budget
        if root_by_sql and config.samples[0].bootstrap is None:
            fits &= open_nodes.indices != 0
        waiting, open_nodes = waiting + open_nodes.where(fits), open_nodes.where(~fits)
        if len(open_nodes) == 0:
            break
        table.progress.show(
            f"depth {open_nodes.records[:, record.DEPTH].max()}: splitting {len(open_nodes):,} by SQL"
        )
        builder, is_open = split_level(
            table, Level(config, nodes, open_nodes), _centres(table, nodes, open_nodes)
        )
        grown = record.finish(builder, config.features, config.params)
        np.add.at(by_sql, open_nodes.records[:, record.TREE], grown.feature[: len(open_nodes)] != LEAF)
        indices = np.concatenate([open_nodes.indices, len(nodes) + np.arange(len(open_nodes), len(grown))])
        nodes = _attach(config, nodes, [(open_nodes.indices, grown)], open_nodes)
        open_nodes = OpenNodes(indices, builder.records[: len(grown)]).where(is_open)
    if len(waiting):
        table.progress.show("finishing the subtrees in the kernel")
        nodes = _attach(config, nodes, finish_by_kernel(table, Level(config, nodes, waiting)), waiting)
    trees = [_settled(table, nodes.subtree(root)) for root in range(len(config.samples))]
    trees = [thresholds_as_sets(tree, table.mapper.features) for tree in trees]
    n_splits = [len(tree) - tree.n_leaves for tree in trees]
    return trees, [
        Counter(sql=int(sql), kernel=total - int(sql)) for sql, total in zip(by_sql, n_splits, strict=True)
    ]


def rank_roots(table: TrainingTable, config: GrowerConfig) -> LevelResult:
    nodes, roots = _roots(table, config)
    return rank_level(table, Level(config, nodes, roots), _centres(table, nodes, roots))


def _roots(table: TrainingTable, config: GrowerConfig) -> tuple[Nodes, OpenNodes]:
    records = np.zeros((len(config.samples), record.N_FIELDS), np.int32)
    records[:, record.TREE] = np.arange(len(records))
    records[:, record.KEY] = [next_key((sample.bootstrap or 0) % (2**31 - 1)) for sample in config.samples]
    records[:, record.N_UNWEIGHTED] = min(table.n_unweighted, 2**31 - 1)
    records[:, record.BUDGET] = config.params.leaf_budget
    nodes = record.finish(record.new_builder(records, config.params, 0), config.features, config.params)
    return nodes, OpenNodes(np.arange(len(records)), records)


def _centres(table: TrainingTable, nodes: Nodes, open_nodes: OpenNodes) -> np.ndarray:
    if not nodes.regression:
        return np.zeros(len(open_nodes))
    counted = nodes.rows[open_nodes.indices] > 0
    return np.where(counted, nodes.stats[open_nodes.indices, MEAN], table.mapper.target_mean)


def _attach(
    config: GrowerConfig, nodes: Nodes, grown: list[tuple[np.ndarray, Nodes]], opened: OpenNodes
) -> Nodes:
    """Checks that each node still has the rows that its parent gave it."""
    if len(nodes) + sum(len(part) for _, part in grown) > config.most_nodes:
        raise too_many_nodes(config.most_nodes)
    width = 1 if nodes.regression else nodes.stats.shape[1]
    found = np.zeros((len(nodes), width))
    for indices, part in grown:
        found[indices] = part.stats[: len(indices), :width]
    children = opened.indices[opened.records[:, record.DEPTH] > 0]
    if not np.allclose(found[children], nodes.stats[children, :width], rtol=1e-12, atol=0):
        raise source_changed()
    return nodes.attach(grown)


def _settled(table: TrainingTable, tree: Nodes) -> Nodes:
    """Drop the last bits of the sums that depend on their order, so that equal trees are identical."""
    if tree.rows[0] == 0:  # A fold or bootstrap of a tiny table can be empty.
        return replace(tree, stats=table.totals[None, :].copy())
    if not tree.regression:
        return replace(tree, gain=_rounded(tree.gain, np.ones(1), 38))
    stats = tree.stats.copy()
    variance = stats[:, VARIANCE] = _rounded(stats[:, VARIANCE], stats[:, VARIANCE], 28)
    stats[:, MEAN] = np.where(variance > 0, _rounded(stats[:, MEAN], np.sqrt(variance), 36), stats[:, MEAN])
    return replace(tree, stats=stats, gain=_rounded(tree.gain, variance, 35))


def _rounded(values: np.ndarray, scale: np.ndarray, bits: int) -> np.ndarray:
    exponent = np.frexp(scale)[1] - bits
    return np.ldexp(np.round(np.ldexp(values, -exponent)), exponent)
