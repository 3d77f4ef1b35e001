"""Handing open nodes to the kernel: packing them into tasks, and sending each task its rows."""

from __future__ import annotations

import functools
import heapq
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from id3sql.engines.base import Step
from id3sql.errors import source_changed
from id3sql.growing import draft as link
from id3sql.growing.frontier import Frontier, Recipe
from id3sql.growing.kernel import KEPT_SHARE, grow_subtrees, histogram_bytes
from id3sql.growing.memory import check_histograms, too_many_nodes
from id3sql.growing.rules import MANY_CLASSES
from id3sql.growing.sampling import group_rows
from id3sql.growing.table import TrainingTable
from id3sql.model.nodes import Nodes, starts
from id3sql.tables.coding import Rows

# Places in the growing nodes, and what they grew into. None is yielded so that the caller can cancel.
Grown = tuple[np.ndarray, Nodes] | None


def rows_a_task(table: TrainingTable, recipe: Recipe) -> int:
    """How many rows, with their working arrays and the nodes they may become, fit a task's budget."""
    rules = recipe.rules
    stored = table.coding.code_bytes + (2 if rules.n_classes else 8) + 8 * (table.weighted or table.keyed)
    row_bytes = stored + 36.0  # Each row's node, and its place in several orders.
    row_bytes += KEPT_SHARE * table.coding.code_bytes
    if rules.multiway or rules.max_depth > 16:
        row_bytes += (100 + 16 * min(rules.n_classes or 3, MANY_CLASSES)) / max(rules.min_rows, 2)
    # With many classes the SQL step needs far more memory than the kernel, so it is no way to save any.
    for_rows = table.task_memory - histogram_bytes(recipe.features, rules)
    return int(
        (max(for_rows, table.task_memory / 2) if rules.n_classes > MANY_CLASSES else for_rows) / row_bytes
    )


def finish_by_kernel(table: TrainingTable, frontier: Frontier) -> list[tuple[np.ndarray, Nodes]]:
    engine, room = table.engine, rows_a_task(table, frontier.recipe)
    features, rules = frontier.recipe.features, frontier.recipe.rules
    check_histograms(features, rules, histogram_bytes(features, rules), table.memory_limit)
    send: Step
    if len(frontier.trees) > 1 and table.n_records <= room:
        n_tasks = min(engine.slots, len(frontier.trees))
        send, work = (
            functools.partial(_send_all, n_tasks),
            functools.partial(_grow_trees, frontier, n_tasks, table.n_records),
        )
    else:
        tasks = _pack(frontier.open.links[:, link.N_RECORDS], room, engine.slots)
        n_tasks = int(tasks.max()) + 1
        send, work = (
            functools.partial(_send_own, frontier, tasks),
            functools.partial(_grow_nodes, frontier, tasks),
        )
    groups = engine.regroup(table.rows.map(send), n_tasks)
    grown = engine.collect(groups.map(work))
    engine.release(groups)
    return sorted((each for each in grown if each is not None), key=lambda each: each[0][0])


def _pack(sizes: np.ndarray, room: int, slots: int) -> np.ndarray:
    """The task of each node: the largest nodes first, each to the task with the least so far."""
    rounds = -(-int(sizes.sum(dtype=np.int64)) // (room * slots))
    loads = [(0, task) for task in range(min(max(rounds, 1) * slots, len(sizes)))]
    tasks = np.empty(len(sizes), np.int32)
    for node in np.argsort(-sizes, kind="stable"):
        fits = loads[0][0] == 0 or loads[0][0] + sizes[node] <= room
        load, tasks[node] = heapq.heappop(loads) if fits else (0, len(loads))
        heapq.heappush(loads, (load + int(sizes[node]), int(tasks[node])))
    return tasks


def _send_all(n_tasks: int, blocks: Iterable[Rows]) -> Iterator[tuple[int, Rows]]:
    return ((task, rows) for rows in blocks for task in range(n_tasks))


def _grow_trees(frontier: Frontier, n_tasks: int, n_records: int, received: Iterable[Any]) -> Iterator[Grown]:
    """A task that has the whole table grows its share of the trees."""
    for task, arrays in _joined(received, lambda task: n_records):
        table = Rows(*arrays)
        for tree in frontier.trees[task::n_tasks]:
            kept, nodes, weights = frontier.locate(table, tree)
            yield from _grow(frontier, Rows(table.codes, table.target, weights), kept, nodes)


def _send_own(frontier: Frontier, tasks: np.ndarray, blocks: Iterable[Rows]) -> Iterator[tuple[int, tuple]]:
    n_tasks = int(tasks.max()) + 1
    for block in blocks:
        for tree in frontier.trees:
            kept, nodes, weights = frontier.locate(block, tree)
            weighted = Rows(block.codes, block.target, weights)
            for task, members in enumerate(group_rows(tasks.take(nodes), n_tasks)):
                if len(members):
                    yield task, (*weighted.take(members if kept is None else kept[members]), nodes[members])


def _grow_nodes(frontier: Frontier, tasks: np.ndarray, received: Iterable[Any]) -> Iterator[Grown]:
    """A task that has the rows of some nodes grows those."""
    sizes = np.bincount(tasks, frontier.open.links[:, link.N_RECORDS])
    for _, (*arrays, nodes) in _joined(received, lambda task: int(sizes[task])):
        yield from _grow(frontier, Rows(*arrays), None, nodes)


def _joined(received: Iterable[Any], most_rows: Callable[[int], int]) -> list[tuple[int, list[Any]]]:
    """The task's number and its arrays, filled as the parts arrive, so that it never holds its rows twice."""
    whole: list[Any] = []
    filled = 0
    for task, part in received:
        size = most_rows(task)
        whole = whole or [
            None if each is None else np.empty((size, *each.shape[1:]), each.dtype) for each in part
        ]
        if filled + len(part[0]) > size:
            raise source_changed()
        for array, piece in zip(whole, part, strict=True):
            if array is not None:
                array[filled : filled + len(piece)] = piece
        filled += len(part[0])
    return [(task, [None if array is None else array[:filled] for array in whole])] if whole else []


def _grow(frontier: Frontier, table: Rows, kept: np.ndarray | None, nodes: np.ndarray) -> Iterator[Grown]:
    if len(nodes) == 0:
        return
    recipe = frontier.recipe
    if nodes.min() == nodes.max():
        present, sizes = nodes[:1], np.array([len(nodes)])
        rows = np.arange(len(nodes), dtype=np.uint32) if kept is None else kept
    else:
        groups = group_rows(nodes, len(frontier.open))
        present = np.flatnonzero([len(group) for group in groups])
        sizes, rows = (
            np.array([len(groups[node]) for node in present]),
            np.concatenate(groups, dtype=np.uint32, casting="unsafe"),
        )
        rows = rows if kept is None else kept[rows]
        del groups
    roots = frontier.open.links[present]
    roots[:, link.FIRST_ROW], roots[:, link.N_RECORDS] = starts(sizes), sizes
    # Subtrees that take far more than their rows' share show early that the whole will be too large.
    share = len(rows) / frontier.open.links[:, link.N_RECORDS].sum(dtype=np.int64)
    most_nodes = recipe.most_nodes * min(2 * share + 0.002, 1)
    for draft, is_done in grow_subtrees(
        recipe.features, recipe.rules, recipe.class_weights, recipe.subspaces, table, rows, roots
    ):
        if draft.used[link.N_NODES] > most_nodes:
            raise too_many_nodes(recipe.most_nodes)
        yield (
            (frontier.open.places[present], link.finish(draft, recipe.features, recipe.rules))
            if is_done
            else None
        )
