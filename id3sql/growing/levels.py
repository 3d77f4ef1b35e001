"""The level loop: the SQL step splits open nodes until the kernel can finish those that are left.

The driver holds only the trees. Each level is one scan, shared by all open nodes of all trees; the
kernel's part is one more scan and a shuffle.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

import numpy as np

from id3sql.engines.base import SMALL_CELLS
from id3sql.errors import source_changed
from id3sql.growing import draft as link
from id3sql.growing.feeding import Answer
from id3sql.growing.frontier import Frontier, OpenNodes, Recipe
from id3sql.growing.handover import finish_by_kernel, rows_a_task
from id3sql.growing.memory import too_many_nodes
from id3sql.growing.ordered import thresholds_as_sets
from id3sql.growing.rules import MANY_CLASSES
from id3sql.growing.sql_step import rank_level, split_level
from id3sql.growing.subspace import next_key
from id3sql.growing.table import TrainingTable
from id3sql.model.nodes import LEAF, MEAN, VARIANCE, Nodes

_SMALL_CELLS_IN_ALL_TREES = 700_000
_SMALL_CLASSES = 100  # Beyond this, planning even a small table's queries takes longer than compiling.


def grow_trees(table: TrainingTable, recipe: Recipe, strategy: str) -> tuple[list[Nodes], list[Counter[str]]]:
    """The unpruned trees, and how many of each one's splits came from "sql" and from "kernel"."""
    cells = table.n_records * len(recipe.features)
    small = cells <= SMALL_CELLS and cells * len(recipe.samples) <= _SMALL_CELLS_IN_ALL_TREES
    small &= table.engine.holds_rows_here and recipe.rules.n_classes <= _SMALL_CLASSES
    room = 0 if strategy == "sql" or (strategy == "auto" and small) else rows_a_task(table, recipe)
    root_by_sql = strategy == "auto" and recipe.rules.n_classes <= MANY_CLASSES
    nodes, open_nodes = _roots(table, recipe)
    waiting = open_nodes.where(np.zeros(len(open_nodes), bool))
    by_sql = np.zeros(len(recipe.samples), np.int64)
    while len(open_nodes):
        fits = open_nodes.links[:, link.N_RECORDS] <= room
        if root_by_sql and recipe.samples[0].bootstrap is None:
            fits &= open_nodes.places != 0
        waiting, open_nodes = waiting + open_nodes.where(fits), open_nodes.where(~fits)
        if len(open_nodes) == 0:
            break
        table.progress.show(
            f"depth {open_nodes.links[:, link.DEPTH].max()}: splitting {len(open_nodes):,} by SQL"
        )
        draft, is_open = split_level(
            table, Frontier(recipe, nodes, open_nodes), _centres(table, nodes, open_nodes)
        )
        level = link.finish(draft, recipe.features, recipe.rules)
        np.add.at(by_sql, open_nodes.links[:, link.TREE], level.feature[: len(open_nodes)] != LEAF)
        places = np.concatenate([open_nodes.places, len(nodes) + np.arange(len(open_nodes), len(level))])
        nodes = _graft(recipe, nodes, [(open_nodes.places, level)], open_nodes)
        open_nodes = OpenNodes(places, draft.links[: len(level)]).where(is_open)
    if len(waiting):
        table.progress.show("finishing the subtrees in the kernel")
        nodes = _graft(recipe, nodes, finish_by_kernel(table, Frontier(recipe, nodes, waiting)), waiting)
    trees = [_settled(table, nodes.subtree(root)) for root in range(len(recipe.samples))]
    trees = [thresholds_as_sets(tree, table.coding.features) for tree in trees]
    n_splits = [len(tree) - tree.n_leaves for tree in trees]
    return trees, [
        Counter(sql=int(sql), kernel=total - int(sql)) for sql, total in zip(by_sql, n_splits, strict=True)
    ]


def rank_roots(table: TrainingTable, recipe: Recipe) -> Answer:
    nodes, roots = _roots(table, recipe)
    return rank_level(table, Frontier(recipe, nodes, roots), _centres(table, nodes, roots))


def _roots(table: TrainingTable, recipe: Recipe) -> tuple[Nodes, OpenNodes]:
    links = np.zeros((len(recipe.samples), link.N_LINKS), np.int32)
    links[:, link.TREE] = np.arange(len(links))
    links[:, link.KEY] = [next_key((sample.bootstrap or 0) % (2**31 - 1)) for sample in recipe.samples]
    links[:, link.N_RECORDS] = min(table.n_records, 2**31 - 1)
    links[:, link.BUDGET] = recipe.rules.leaf_budget
    nodes = link.finish(link.new_draft(links, recipe.rules, 0), recipe.features, recipe.rules)
    return nodes, OpenNodes(np.arange(len(links)), links)


def _centres(table: TrainingTable, nodes: Nodes, open_nodes: OpenNodes) -> np.ndarray:
    if not nodes.regression:
        return np.zeros(len(open_nodes))
    counted = nodes.rows[open_nodes.places] > 0
    return np.where(counted, nodes.stats[open_nodes.places, MEAN], table.coding.target_mean)


def _graft(recipe: Recipe, nodes: Nodes, grown: list[tuple[np.ndarray, Nodes]], opened: OpenNodes) -> Nodes:
    """Checks that each node still has the rows that its parent gave it."""
    if len(nodes) + sum(len(part) for _, part in grown) > recipe.most_nodes:
        raise too_many_nodes(recipe.most_nodes)
    width = 1 if nodes.regression else nodes.stats.shape[1]
    found = np.zeros((len(nodes), width))
    for places, part in grown:
        found[places] = part.stats[: len(places), :width]
    children = opened.places[opened.links[:, link.DEPTH] > 0]
    if not np.allclose(found[children], nodes.stats[children, :width], rtol=1e-12, atol=0):
        raise source_changed()
    return nodes.graft(grown)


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
