"""Local subtree training: open nodes are assigned to tasks, and the kernel finishes them there."""

from __future__ import annotations

import functools
import heapq
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from id3sql.backends.binned.encoding import EncodedRows
from id3sql.backends.binned.engine import Step
from id3sql.backends.binned.routing import LevelRouter
from id3sql.backends.binned.row_keys import group_rows
from id3sql.backends.level import GrowerConfig, Level
from id3sql.backends.memory import too_many_nodes
from id3sql.core.data.bin_mapper import Rows, join_rows
from id3sql.core.errors import source_changed
from id3sql.core.model.nodes import Nodes, starts
from id3sql.core.model.split_params import MANY_CLASSES
from id3sql.kernel import builder as record
from id3sql.kernel.grower import CACHE_SHARE, grow_subtrees, histogram_bytes

# Indices in the growing nodes, and what they grew into. None is yielded so that the caller can cancel.
Grown = tuple[np.ndarray, Nodes] | None
# A call to the kernel has a fixed cost, so the trees of a small table grow together, from this many cells.
_CELLS_A_CALL = 1_000_000


def row_budget(rows: EncodedRows, config: GrowerConfig) -> int:
    """How many rows, with their working arrays and the nodes they may become, fit a task's memory."""
    params = config.params
    # The 36 bytes hold each row's node, and its index in several orders.
    row_bytes = rows.row_bytes * (1 + CACHE_SHARE) + 36
    if params.multiway or params.max_depth > 16:
        row_bytes += (100 + 16 * min(params.n_classes or 3, MANY_CLASSES)) / max(params.min_rows, 2)
    # With many classes SQL needs more memory than the kernel, so the kernel always gets a row budget.
    for_rows = rows.task_memory - histogram_bytes(config.features, params)
    return int(
        (max(for_rows, rows.task_memory / 2) if params.n_classes > MANY_CLASSES else for_rows) / row_bytes
    )


def grow_in_tasks(rows: EncodedRows, open_level: Level) -> list[tuple[np.ndarray, Nodes]]:
    """One scan and one shuffle. If the whole table fits a task, each task gets it, with some of the trees."""
    engine, level, capacity = rows.engine, LevelRouter(open_level), row_budget(rows, open_level.config)
    send: Step
    if len(level.trees) > 1 and rows.n_rows <= capacity:
        n_tasks = min(engine.slots, len(level.trees))
        send, work = (
            functools.partial(_send_all, n_tasks),
            functools.partial(_grow_trees, level, n_tasks, rows.n_rows),
        )
    else:
        tasks = _assign_to_tasks(level.open.records[:, record.N_UNWEIGHTED], capacity, engine.slots)
        n_tasks = int(tasks.max()) + 1
        send, work = (
            functools.partial(_send_own, level, tasks),
            functools.partial(_grow_nodes, level, tasks),
        )
    groups = engine.repartition(rows.blocks.map(send), n_tasks)
    grown = engine.collect(groups.map(work))
    engine.release(groups)
    return sorted((each for each in grown if each is not None), key=lambda each: each[0][0])


def _assign_to_tasks(sizes: np.ndarray, capacity: int, slots: int) -> np.ndarray:
    """The task of each node: the largest nodes first, each to the task with the least so far."""
    rounds = -(-int(sizes.sum(dtype=np.int64)) // (capacity * slots))
    loads = [(0, task) for task in range(min(max(rounds, 1) * slots, len(sizes)))]
    tasks = np.empty(len(sizes), np.int32)
    for node in np.argsort(-sizes, kind="stable"):
        fits = loads[0][0] == 0 or loads[0][0] + sizes[node] <= capacity
        load, tasks[node] = heapq.heappop(loads) if fits else (0, len(loads))
        heapq.heappush(loads, (load + int(sizes[node]), int(tasks[node])))
    return tasks


def _send_all(n_tasks: int, blocks: Iterable[Rows]) -> Iterator[tuple[int, Rows]]:
    return ((task, rows) for rows in blocks for task in range(n_tasks))


def _grow_trees(
    level: LevelRouter, n_tasks: int, n_unweighted: int, received: Iterable[Any]
) -> Iterator[Grown]:
    """A task that has the whole table grows its share of the trees."""
    for task, arrays in _joined(received, lambda task: n_unweighted):
        table = Rows(*arrays)
        trees, together = level.trees[task::n_tasks], _CELLS_A_CALL // max(table.codes.size, 1)
        if together > 1:
            for start in range(0, len(trees), together):
                yield from _grow_together(level, table, trees[start : start + together])
            continue
        for tree in trees:
            kept, nodes, weights = level.locate(table, tree)
            yield from _grow(level, Rows(table.codes, table.target, weights), kept, nodes)


def _grow_together(level: LevelRouter, table: Rows, trees: Iterable[int]) -> Iterator[Grown]:
    """Each tree gets a copy of its rows, since their weights differ."""
    copies, nodes_by_tree = [], []
    for tree in trees:
        kept, nodes, weights = level.locate(table, tree)
        weighted = Rows(table.codes, table.target, weights)
        copies.append(weighted if kept is None else weighted.take(kept))
        nodes_by_tree.append(nodes)
    return _grow(level, join_rows(copies), None, np.concatenate(nodes_by_tree))


def _send_own(level: LevelRouter, tasks: np.ndarray, blocks: Iterable[Rows]) -> Iterator[tuple[int, tuple]]:
    n_tasks = int(tasks.max()) + 1
    for block in blocks:
        for tree in level.trees:
            kept, nodes, weights = level.locate(block, tree)
            weighted = Rows(block.codes, block.target, weights)
            for task, members in enumerate(group_rows(tasks.take(nodes), n_tasks)):
                if len(members):
                    yield task, (*weighted.take(members if kept is None else kept[members]), nodes[members])


def _grow_nodes(level: LevelRouter, tasks: np.ndarray, received: Iterable[Any]) -> Iterator[Grown]:
    """A task that has the rows of some nodes grows those."""
    sizes = np.bincount(tasks, level.open.records[:, record.N_UNWEIGHTED])
    for _, (*arrays, nodes) in _joined(received, lambda task: int(sizes[task])):
        yield from _grow(level, Rows(*arrays), None, nodes)


def _joined(received: Iterable[Any], max_rows: Callable[[int], int]) -> list[tuple[int, list[Any]]]:
    """The task's number and its arrays, filled as the parts arrive, so that it never holds its rows twice."""
    joined: list[Any] = []
    filled = 0
    for task, part in received:
        size = max_rows(task)
        joined = joined or [
            None if each is None else np.empty((size, *each.shape[1:]), each.dtype) for each in part
        ]
        if filled + len(part[0]) > size:
            raise source_changed()
        for array, piece in zip(joined, part, strict=True):
            if array is not None:
                array[filled : filled + len(piece)] = piece
        filled += len(part[0])
    return [(task, [None if array is None else array[:filled] for array in joined])] if joined else []


def _grow(level: LevelRouter, table: Rows, kept: np.ndarray | None, nodes: np.ndarray) -> Iterator[Grown]:
    if len(nodes) == 0:
        return
    config = level.config
    if nodes.min() == nodes.max():
        present, sizes = nodes[:1], np.array([len(nodes)])
        rows = np.arange(len(nodes), dtype=np.uint32) if kept is None else kept
    else:
        groups = group_rows(nodes, len(level.open))
        present = np.flatnonzero([len(group) for group in groups])
        sizes, rows = (
            np.array([len(groups[node]) for node in present]),
            np.concatenate(groups, dtype=np.uint32, casting="unsafe"),
        )
        rows = rows if kept is None else kept[rows]
        del groups
    roots = level.open.records[present]
    roots[:, record.FIRST_ROW], roots[:, record.N_UNWEIGHTED] = starts(sizes), sizes
    # Subtrees that take far more than their rows' share show early that the whole will be too large.
    share = len(rows) / level.open.records[:, record.N_UNWEIGHTED].sum(dtype=np.int64)
    max_nodes = config.max_nodes * min(2 * share + 0.002, 1)
    for builder, is_done in grow_subtrees(
        config.features, config.params, config.class_weights, config.subspaces, table, rows, roots
    ):
        if builder.used[record.N_NODES] > max_nodes:
            raise too_many_nodes(config.max_nodes)
        yield (
            (level.open.indices[present], record.finish(builder, config.features, config.params))
            if is_done
            else None
        )
