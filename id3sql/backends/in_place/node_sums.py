"""Labelled rows summed by the node where they stop: for pruning, held-out scores, `evaluate` and `rules`."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from id3sql.backends.in_place.results import stored_values
from id3sql.backends.in_place.tables import SqlTable
from id3sql.backends.protocol import result_column
from id3sql.core.data.bin_mapper import Rows
from id3sql.core.data.bins import Feature
from id3sql.core.data.columns import STORAGE, Categories, Column, to_arrow, to_cells, to_numpy
from id3sql.core.model.breakdown import Breakdown
from id3sql.core.model.metrics import MetricAccumulator
from id3sql.core.model.nodes import Nodes, starts
from id3sql.core.model.outputs import Cutoff, decide
from id3sql.core.sql.query_log import QueryLog
from id3sql.queries.folds import FoldKeys
from id3sql.queries.node_sums import node_sums_statement
from id3sql.queries.route import Route, Routing
from id3sql.queries.table import TableSpec


def numbered_routing(
    spec: TableSpec,
    features: Sequence[Feature],
    label: Feature,
    trees: Sequence[Nodes],
    rows: Sequence[str],
    keys: FoldKeys | None,
) -> Routing:
    """To where rows stop, with the trees' nodes numbered one after another."""
    firsts = starts(np.array([len(tree) for tree in trees])).tolist()
    routes = [
        Route(tree, {node: first + node for node in range(len(tree))}, test)
        for tree, first, test in zip(trees, firsts, rows, strict=True)
    ]
    means = np.concatenate([tree.values[:, 0] for tree in trees])
    return Routing(
        spec, features, routes, keys, None if label.categorical else dict(enumerate(means.tolist()))
    )


class NodeSums:
    """One statement's sums for some trees. `rows` has, for each tree, a test for the rows that it takes.

    `by` is the expression for the column of a `breakdown`.
    """

    def __init__(
        self,
        table: SqlTable,
        spec: TableSpec,
        features: Sequence[Feature],
        label: Feature,
        trees: Sequence[Nodes],
        rows: Sequence[str],
        keys: FoldKeys | None,
        log: QueryLog,
        by: str = "",
    ) -> None:
        self._features, self._label, self._trees = features, label, trees
        self._firsts = starts(np.array([len(tree) for tree in trees])).tolist()
        self._values = [tree.values for tree in trees]
        routing = numbered_routing(spec, features, label, trees, rows, keys)
        self._rows = table.run(node_sums_statement(routing, by), log, "count the rows that reach each node")

    def sums_by_node(self, centre: float) -> list[np.ndarray]:
        """As `Backend.sums_by_node`, about `centre`."""
        found, n_classes = [], len(self._label.values)
        for index, tree in enumerate(self._trees):
            rows, nodes = self._rows_of(index)
            weights, sums = result_column(rows, "n"), np.zeros((len(tree), n_classes + 1 if n_classes else 3))
            if n_classes:
                np.add.at(sums, (nodes, np.minimum(self._classes(rows)[0], n_classes)), weights)
            else:
                np.add.at(
                    sums, nodes, np.column_stack([weights, *_moments(rows, tree.values[nodes, 0] - centre)])
                )
            found.append(sums)
        return found

    def metrics(self, class_weights: np.ndarray) -> list[MetricAccumulator]:
        found = [MetricAccumulator(len(class_weights)) for _ in self._trees]
        for index, metrics in enumerate(found):
            self._add(metrics, index, self._rows_of(index)[0], class_weights, None)
        return found

    def breakdown(self, class_weights: np.ndarray, cutoff: Cutoff | None, by: Column | None) -> Breakdown:
        """Of the first tree."""
        breakdown, rows, cells = Breakdown(len(class_weights), by), self._rows_of(0)[0], None
        if by is not None:
            values = stored_values(rows["segment"], by.type, later_storage(rows["segment"].type, by.type))
            cells = to_cells(values, by)
        assert cells is None or isinstance(cells, Categories)
        for metrics, own in breakdown.split(cells):
            self._add(metrics, 0, rows if own is None else rows.take(to_arrow(own)), class_weights, cutoff)
        return breakdown

    def _add(
        self,
        metrics: MetricAccumulator,
        index: int,
        rows: pa.Table,
        class_weights: np.ndarray,
        cutoff: Cutoff | None,
    ) -> None:
        """Fill a new accumulator with some of the statement's rows, all of the tree at `index`."""
        tree, first = self._trees[index], self._firsts[index]
        weights, copies = result_column(rows, "n"), result_column(rows, "n_rows")
        scores = self._values[index][result_column(rows, "node").astype(np.int64) - first]
        if len(class_weights):
            classes, unseen_labels = self._classes(rows)
            grouped = Rows(np.empty((len(rows), 0)), classes, weights, copies=copies)
            metrics.add(grouped, scores, decide(scores, class_weights, cutoff), unseen_labels)
        else:
            centre = float(scores[0, 0]) if len(rows) else 0.0
            absolute, squares, total = (
                result_column(rows, name) for name in ("absolute", "squares", "total")
            )
            sums = [weights, absolute, squares, *_moments(rows, scores[:, 0] - centre), total]
            metrics.add_sums(np.sum(sums, axis=1), centre, int(copies.sum()))
        unseen = rows.filter(rows["unseen_at"].is_valid())
        splits = result_column(unseen, "unseen_at").astype(np.int64) - first
        for feature, n_rows in zip(tree.feature[splits], result_column(unseen, "n_rows"), strict=True):
            metrics.unseen[self._features[feature].name] += int(n_rows)

    def _rows_of(self, tree: int) -> tuple[pa.Table, np.ndarray]:
        nodes = result_column(self._rows, "node").astype(np.int64) - self._firsts[tree]
        own = np.flatnonzero((nodes >= 0) & (nodes < len(self._trees[tree])))
        return self._rows.take(to_arrow(own)), nodes[own]

    def _classes(self, rows: pa.Table) -> tuple[np.ndarray, list]:
        label = self._label
        stored = stored_values(
            rows["label"], label.type, later_storage(rows["label"].type, label.type)
        ).dictionary_encode()
        classes, unseen_labels = label.classes_of(stored.dictionary)
        return classes[1:].take(to_numpy(stored.indices)), unseen_labels


def later_storage(found: pa.DataType, kind: str) -> pa.DataType:
    """A later table may have floats where training had integers."""
    return pa.float64() if pa.types.is_floating(found) else STORAGE[kind]


def _moments(rows: pa.Table, shift: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sum and the sum of squares about a centre that lies `shift` below each node's mean."""
    weights, total, squares = (result_column(rows, name) for name in ("n", "total", "squares"))
    return total + weights * shift, squares + (2 * total + weights * shift) * shift
