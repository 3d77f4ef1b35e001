"""A fitted tree, and the `TreeNode`s that are made from its arrays on demand."""

from __future__ import annotations

import functools
import operator
from dataclasses import InitVar, dataclass, field, fields
from typing import TYPE_CHECKING, Any

import numpy as np

from id3sql.api.model import Model
from id3sql.backends.binned.opening import is_spark
from id3sql.backends.binned.scanning import model_hints, rows_only, sum_by_node
from id3sql.core.data.columns import require_columns
from id3sql.core.data.conversion import batch_cells
from id3sql.core.errors import Id3SqlError
from id3sql.core.model.conditions import Condition
from id3sql.core.model.fitted import FittedTree
from id3sql.core.model.nodes import LEAF
from id3sql.io.sources import local_source
from id3sql.kernel.router import Router

if TYPE_CHECKING:
    import pandas as pd

    from id3sql.display.work import WorkedSteps


@dataclass(frozen=True)
class TreeNode:
    """`feature` is None on a leaf, and `condition`, the test that leads here, is None on the root.

    `counts` has the training rows of each class, and is empty for regression. Ids are breadth first.
    """

    id: int
    feature: str | None
    gain: float
    n_rows: int | float
    counts: dict[Any, int | float] = field(hash=False)
    prediction: Any
    condition: Condition | None
    children: tuple[TreeNode, ...] = field(init=False, repr=False, hash=False)
    model: InitVar[TreeModel]

    def __post_init__(self, model: TreeModel) -> None:
        object.__setattr__(self, "_model", model)

    def __getattr__(self, name: str) -> Any:
        if name != "children":
            raise AttributeError(name)
        object.__setattr__(self, name, tuple(map(self._model.node, self._model.nodes.children(self.id))))
        return self.children

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, TreeNode):
            return NotImplemented
        own = operator.attrgetter(*(each.name for each in fields(self) if each.name != "children"))
        pairs = [(self, other)]
        for mine, theirs in pairs:
            if own(mine) != own(theirs) or len(mine.children) != len(theirs.children):
                return False
            pairs.extend(zip(mine.children, theirs.children, strict=True))
        return True

    @property
    def is_leaf(self) -> bool:
        return self.feature is None

    def filter(self, data: Any) -> Any:
        """The rows of a table that reach this node."""
        return self._model.rows_reaching(self.id, data)


class TreeModel(Model, FittedTree):
    @property
    def root(self) -> TreeNode:
        return self.node(0)

    def node(self, node: int | TreeNode) -> TreeNode:
        index, nodes = node.id if isinstance(node, TreeNode) else node, self.nodes
        if not isinstance(index, int | np.integer) or not 0 <= index < len(nodes):
            raise Id3SqlError(f"There is no node {index!r}: this tree's ids run from 0 to {len(nodes) - 1}.")
        feature, predicted = nodes.feature[index], self.node_predictions[index].item()
        return TreeNode(
            id=int(index),
            feature=None if feature == LEAF else self.features[feature].name,
            gain=float(nodes.gain[index]),
            n_rows=_count(nodes.rows[index]),
            counts=dict(zip(self.classes, map(_count, nodes.stats[index]), strict=False)),
            prediction=self.classes[predicted] if self.classes else predicted,
            condition=self.condition(index),
            model=self,
        )

    def _sums_by_node(self, data: Any) -> tuple[np.ndarray, float]:
        """`sum_by_node` of a labelled table's rows, about the root's value; and their design effect."""
        router, centre = self.predictor.router, self.nodes.values[0, 0]
        with self.open_labelled(data) as (engine, rows, weights):
            count = functools.partial(sum_by_node, router, [0], len(self.classes), centre, None)
            sums = engine.reduce(rows.map(rows_only).map(count), sum)
        if sums is None or not sums.any():
            raise Id3SqlError(f"The table has no rows with a value of {self.label.name!r} to count.")
        scale = self.summary.weight_scale
        if scale is None or "weight" in weights:  # Sampling weights have no unit, so they take training's.
            return sums * (scale or 1), self.summary.design_effect
        return sums, self.summary.copies

    def rows_reaching(self, node: int, data: Any) -> Any:
        if is_spark(data):
            from id3sql.backends.in_place.spark_expressions import filter_on_spark

            return filter_on_spark(self, node, data)
        on_path = np.zeros(len(self.nodes), bool)
        on_path[self.path(node)[:-1]] = True
        router = Router.for_new_rows(self.features, self.nodes.subtree(splits=on_path))
        wanted = np.flatnonzero(self.nodes.reachable(splits=on_path) == node)[0]
        columns = [feature.column for feature in router.features]
        source = local_source(data, **model_hints(router.features, self.file_defaults))
        require_columns([column.name for column in columns], source.names, "which the path to the node tests")
        reached = source.map(
            lambda batch: router.walk(router.encode(batch_cells(batch, columns), batch.num_rows)) == wanted,
            [column.name for column in columns],
        )
        return source.where(np.concatenate([np.empty(0, bool), *reached]))

    def rules(self, data: Any = None, *, positive: Any = None) -> pd.DataFrame:
        """A row for each leaf. With `data`, counted on those rows; with `positive`, ranked by that class."""
        from id3sql.display.rules import rules_table

        return rules_table(self, None if data is None else self._sums_by_node(data), positive)

    def gain_query(self, node: int | TreeNode = 0, table: str = "t", dialect: str = "spark") -> str:
        """A query over the user's own table that returns the node's gain table."""
        from id3sql.queries.gain import gain_query

        return gain_query(self, self.node(node).id, table, dialect)

    def show_work(self, data: Any, max_nodes: int = 7) -> WorkedSteps:
        """The arithmetic behind the upper nodes, from the training table."""
        from id3sql.display.work import worked_steps

        return worked_steps(self, data, max_nodes)

    def to_svg(self, max_nodes: int | None = None) -> str:
        """A picture of the tree, or of its top `max_nodes` (by default, as many as are legible)."""
        from id3sql.display.svg import tree_svg

        return tree_svg(self, max_nodes)

    def to_dot(self, max_nodes: int | None = None) -> str:
        from id3sql.display.dot import tree_dot

        return tree_dot(self, max_nodes)


def _count(rows: np.floating) -> int | float:
    return int(rows) if rows == int(rows) else float(rows)
