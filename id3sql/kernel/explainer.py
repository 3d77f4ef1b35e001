"""A model's SHAP values for binned rows. It is sent to Spark's workers."""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa

from id3sql.core.compiling import call_compiled, numba_is_loaded
from id3sql.core.model.fitted import FittedModel
from id3sql.core.model.nodes import ranges, starts
from id3sql.kernel.router import Router
from id3sql.kernel.shap import Path, Routes, Trees, add_contributions

_BLOCK_ROWS = 512
_MAX_SCRATCH_CELLS = 2**22  # A very deep tree gets smaller blocks.
# A step is one row at one node, for one point of quadrature.
_COMPILE_FROM_STEPS = 200_000
_TASK_STEPS = 100_000_000  # Few enough that an interrupt is soon obeyed.
_MAX_TASK_CELLS = 2**18
_ROUNDING = 1e-12


class Explainer:
    """Splits a class's probability, a value, or a boosted model's raw score among the router's columns."""

    def __init__(self, model: FittedModel, router: Router, explained: int | None) -> None:
        """`explained` is a class's index, 0 for regression, or None for whichever class each row gets."""
        trees, ensemble = model.nodes_by_tree, model.ensemble
        self.explained = explained
        self._routes = Routes(
            router.steps, router.decisions, router.otherwise, router.keys, router.key_decisions
        )
        self._trees, depths, leaf_shares = _joined(model, router)
        self._depth = int(depths.max())
        sizes = np.array([len(tree) for tree in trees])
        self._steps = sizes * self._trees.n_points

        # A boosted tree has one column of values, and others have one for each class.
        is_boosted = model.learner == "boosting"
        columns = slice(None) if is_boosted or explained is None else slice(explained, explained + 1)
        values = np.concatenate([tree.values[:, columns].T.copy() for tree in trees], axis=1)
        # The logistic link's raw score is that of the second class.
        sign = -1 if ensemble.link == "logistic" and explained == 0 else 1
        values *= sign / ensemble.divisor
        means = np.array([np.add.reduceat(each * leaf_shares, self._trees.roots) for each in values])
        for each, mean in zip(values, means, strict=True):
            each -= np.repeat(mean, sizes)  # This changes no contribution, and a large mean would blur them.
        self.rounding_error = _ROUNDING * float(max(values.max(), -values.min()))

        # By the class explained: the trees that add to its score, their nodes' values, and its base.
        self._scores: dict[int, tuple[np.ndarray, np.ndarray, float]] = {}
        for index, label in enumerate(range(len(model.classes)) if explained is None else [explained]):
            if is_boosted:
                score = label % len(ensemble.base)
                own = np.flatnonzero([ensemble.first_column(tree, 1) == score for tree in range(len(trees))])
                row, base = 0, sign * ensemble.base[score]
            else:
                own, row, base = np.arange(len(trees)), index, 0.0
            self._scores[label] = own[depths[own] > 0], values[row], base + means[row, own].sum()

    def contributions(self, codes: np.ndarray, predicted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """By column and row; and each row's base, to which they add."""
        labels = predicted if self.explained is None else np.full(len(codes), self.explained)
        found, bases = np.zeros(codes.shape[::-1]), np.empty(len(codes))
        tasks = list(self._tasks(labels, codes.shape[1]))
        # Whatever the rows, Python spends as long on a node as on a few more of them.
        n_steps = sum((len(rows) + 4) * self._steps_for(label) for label, rows in tasks)
        compiles = n_steps >= _COMPILE_FROM_STEPS or numba_is_loaded()

        def run(task: tuple[int, np.ndarray]) -> None:
            label, rows = task
            bases[rows] = self._scores[label][2]
            if self._steps_for(label):
                found[:, rows] = self._explain(codes[rows], label, compiles)

        if compiles and len(tasks) > 1:
            with ThreadPoolExecutor(pa.cpu_count()) as threads:
                list(threads.map(run, tasks))
        else:
            list(map(run, tasks))
        return found, bases

    def _steps_for(self, label: int) -> int:
        return int(self._steps[self._scores[label][0]].sum())

    def _tasks(self, labels: np.ndarray, n_columns: int) -> Iterator[tuple[int, np.ndarray]]:
        """Each is a class, and some of the rows for which it is explained."""
        for label in np.flatnonzero(np.bincount(labels)).tolist():
            rows = np.flatnonzero(labels == label)
            most = min(_TASK_STEPS // max(self._steps_for(label), 1), _MAX_TASK_CELLS // max(n_columns, 1))
            size = max(most // _BLOCK_ROWS, 1) * _BLOCK_ROWS
            yield from ((label, rows[start : start + size]) for start in range(0, len(rows), size))

    def _explain(self, codes: np.ndarray, label: int, compiles: bool) -> np.ndarray:
        own, values, _ = self._scores[label]
        trees = self._trees._replace(roots=self._trees.roots[own], n_points=self._trees.n_points[own])
        (n_rows, n_columns), n_points = codes.shape, int(trees.n_points.max())
        size = min(n_rows, _BLOCK_ROWS, max(_MAX_SCRATCH_CELLS // (2 * self._depth * n_points), 1))
        padded = np.pad(codes, ((0, -n_rows % size), (0, 0)))
        blocks = padded.reshape(-1, size, n_columns).transpose(0, 2, 1).astype(np.uint32, order="C")
        path, totals = Path.for_block(self._depth, n_points, n_columns, size), np.zeros(blocks.shape)
        arguments = (blocks, self._routes, trees, values, path, totals)
        if compiles:
            call_compiled(add_contributions, *arguments)
        else:
            add_contributions(*arguments)
        return totals.transpose(1, 0, 2).reshape(n_columns, -1)[:, :n_rows]


def _joined(model: FittedModel, router: Router) -> tuple[Trees, np.ndarray, np.ndarray]:
    """The trees, numbered as in the router; their depths; and each leaf's share of its tree's rows."""
    trees = model.nodes_by_tree
    sizes = np.array([len(tree) for tree in trees])
    roots, tree_of = starts(sizes), np.repeat(np.arange(len(trees)), sizes)
    n_children = np.concatenate([tree.n_children for tree in trees]).astype(np.int32)
    first_child = np.concatenate([tree.first_child for tree in trees]) + roots[tree_of]
    rows = np.concatenate([tree.rows for tree in trees])

    shares, reach, depths = np.ones(len(rows)), np.ones(len(rows)), np.zeros(len(trees), np.int64)
    splits = roots[n_children[roots] > 0]
    while len(splits):
        counts = n_children[splits]
        children = ranges(first_child[splits], counts)
        totals = np.repeat(np.add.reduceat(rows[children], starts(counts)), counts)
        even = np.repeat(1 / counts, counts)  # For a split whose rows all weigh nothing.
        shares[children] = np.divide(rows[children], totals, out=even, where=totals > 0)
        reach[children] = np.repeat(reach[splits], counts) * shares[children]
        depths[np.unique(tree_of[splits])] += 1
        splits = children[n_children[children] > 0]

    by_value = [feature.splits_by_value(trees[0].multiway) for feature in router.features]
    may_stop = np.array([*by_value, False])[router.columns]  # A leaf's column is -1.
    n_features = [np.count_nonzero(np.bincount(tree.feature + 1)[1:]) for tree in trees]
    n_points = (np.minimum(depths, n_features) + 1) // 2
    joined = Trees(n_children, may_stop, shares, roots, n_points, *_quadrature(n_points))
    return joined, depths, reach * (n_children == 0)


def _quadrature(n_points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Gauss-Legendre's points and weights from 0 to 1, in a row for each number of points that is needed."""
    points, weights = np.zeros((2, n_points.max() + 1, n_points.max()))
    for count in set(n_points.tolist()) - {0}:
        centred, doubled = np.polynomial.legendre.leggauss(count)
        points[count, :count], weights[count, :count] = (centred + 1) / 2, doubled / 2
    return points, weights
