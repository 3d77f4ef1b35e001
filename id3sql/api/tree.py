"""A fitted tree, and the `TreeNode`s that are made from its arrays on demand."""

from __future__ import annotations

import operator
from dataclasses import InitVar, dataclass, field, fields
from typing import TYPE_CHECKING, Any

import numpy as np

from id3sql.api.evaluation import open_for_model
from id3sql.api.model import Model
from id3sql.backends.explanation import explain_splits
from id3sql.backends.in_place.prediction import filter_in_database
from id3sql.backends.opening import open_source
from id3sql.core.data.columns import require_columns
from id3sql.core.data.conversion import batch_cells
from id3sql.core.errors import Id3SqlError
from id3sql.core.model.conditions import Condition
from id3sql.core.model.fitted import FittedTree
from id3sql.core.model.nodes import LEAF
from id3sql.core.sql.query_log import Query
from id3sql.display.folding import checked_limit
from id3sql.io.database.opening import is_database
from id3sql.io.database.source import SqlSource
from id3sql.io.database.table import Table
from id3sql.io.sources import LocalSource, model_hints
from id3sql.kernel.router import Router
from id3sql.queries.export import where_clauses
from id3sql.queries.fitted_tree import gain_query, training_queries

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

    def where(self, dialect: str = "spark") -> str:
        """The SQL condition for those rows."""
        return where_clauses(self._model, [self.id], dialect)[0]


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
        """Labelled rows by the node where they stop, about the root's value; and their design effect."""
        with open_for_model(self, data) as rows:
            sums = rows.sums_by_node(self.nodes.values[0, 0])
        if not sums or not sums[0].any():
            raise Id3SqlError(f"The table has no rows with a value of {self.label.name!r} to count.")
        scale = self.summary.weight_scale
        if (
            scale is None or "weight" in rows.schema.roles
        ):  # Sampling weights have no unit, so take training's.
            return sums[0] * (scale or 1), self.summary.design_effect
        return sums[0], self.summary.copies

    def rows_reaching(self, node: int, data: Any) -> Any:
        tested = self.features_above(node)
        with open_source(data, **model_hints(tested, self.file_defaults)) as source:
            require_columns([each.name for each in tested], source.names, "which the path to the node tests")
            if isinstance(source, LocalSource):
                return self._local_rows_reaching(node, source)
            if isinstance(source, SqlSource):
                return filter_in_database(self, node, source)
            from id3sql.backends.in_place.spark_expressions import filter_on_spark

            return filter_on_spark(self, node, source)

    def _local_rows_reaching(self, node: int, source: LocalSource) -> Any:
        on_path = np.zeros(len(self.nodes), bool)
        on_path[self.path(node)[:-1]] = True
        router = Router.for_new_rows(self.features, self.nodes.subtree(splits=on_path))
        wanted = np.flatnonzero(self.nodes.reachable(splits=on_path) == node)[0]
        columns = [feature.column for feature in router.features]
        reached = source.map(
            lambda batch: router.walk(router.encode(batch_cells(batch, columns), batch.num_rows)) == wanted,
            [column.name for column in columns],
        )
        return source.where(np.concatenate([np.empty(0, bool), *reached]))

    def rules(self, data: Any = None, *, positive: Any = None, dialect: str | None = None) -> pd.DataFrame:
        """A row for each leaf. With `data`, counted on those rows; with `positive`, ranked by that class.

        `positive` is by default the one given to `fit`, if any was.
        The column `sql` is in `dialect`: by default that of the database that `data` is in, or else Spark's.
        """
        from id3sql.display.rules import rules_table

        rules = rules_table(self, None if data is None else self._sums_by_node(data), positive)
        dialect = dialect or (
            data.dialect.name if isinstance(data, Table) else "duckdb" if is_database(data) else "spark"
        )
        return rules.assign(sql=where_clauses(self, rules["node_id"].tolist(), dialect, stopping=True))

    def training_sql(self, table: str = "t", dialect: str = "spark") -> list[Query]:
        """For each level of the tree, the statement over the user's own table that finds its splits."""
        return training_queries(self, table, dialect)

    def gain_query(self, node: int | TreeNode = 0, table: str = "t", dialect: str = "spark") -> str:
        """A query over the user's own table that returns the node's gain table."""
        return gain_query(self, self.node(node).id, table, dialect)

    def show_work(self, data: Any, max_nodes: int = 7) -> WorkedSteps:
        """The arithmetic behind the upper nodes, from the training table."""
        from id3sql.display.work import worked_steps

        if self.in_forest:
            raise Id3SqlError(
                "A forest's tree grew on a bootstrap, which no table shows. Use show_work on a tree from fit."
            )
        splits = np.flatnonzero(self.nodes.feature != LEAF)[: checked_limit("max_nodes", max_nodes)]
        return worked_steps(self, *explain_splits(self, data, splits.tolist() or [0]))

    def to_svg(self, max_nodes: int | None = None) -> str:
        """A picture of the tree, or of its top `max_nodes` (by default, as many as are legible)."""
        from id3sql.display.svg import tree_svg

        return tree_svg(self, max_nodes)

    def to_dot(self, max_nodes: int | None = None) -> str:
        from id3sql.display.dot import tree_dot

        return tree_dot(self, max_nodes)


def _count(rows: np.floating) -> int | float:
    return int(rows) if rows == int(rows) else float(rows)
