"""Filtering a table's rows into nodes: each tree so far as one CASE over the user's own columns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from id3sql.core.data.bins import Feature
from id3sql.core.model.nodes import LEAF, Nodes
from id3sql.core.sql import literals
from id3sql.queries.cases import CaseWriter
from id3sql.queries.folds import COPIES, FoldKeys
from id3sql.queries.statement import LARGE_FROM_TESTS, Cte, Select, search_case, spark_sized
from id3sql.queries.table import TableSpec

_FEW_COLUMNS = 6


class Route(NamedTuple):
    tree: Nodes
    numbers: Mapping[int, int]  # By the id of each node that is wanted, what the statement calls it.
    rows: str = ""  # A test for the rows that this tree takes, if not all.


class Routing(NamedTuple):
    """Several trees share a statement when some are grown on folds. `keys` then says how rows are drawn."""

    table: TableSpec
    features: Sequence[Feature]
    routes: Sequence[Route]
    keys: FoldKeys | None = None
    centres: Mapping[int, float] | None = None  # For regression: each node's mean, by its number.

    @property
    def weight(self) -> str:
        return self.table.weight(self.frequency)

    @property
    def frequency(self) -> str:
        return COPIES if self.keys and self.keys.splits_counts else self.table.role("frequency")

    @property
    def sums(self) -> list[str]:
        """The select items that sum the rows of a group."""
        weight = "weight * " if self.weight else ""
        count = "sum(weight)" if weight else self.table.functions.as_double("count(*)")
        if self.centres is None:
            return [f"{count} AS n"]
        offset = "(target - centre)"
        return [
            f"{count} AS n",
            f"sum({weight}{offset}) AS total",
            f"sum({weight}{offset} * {offset}) AS squares",
        ]

    @property
    def group_by(self) -> list[str]:
        return ["node", "label"] if self.centres is None else ["node"]

    def ctes(self, columns: Sequence[str], hint: str = "") -> list[Cte]:
        """Ends with labelled rows: `node`, `label` or `target` and `centre`, any `weight`, and `columns`."""
        table, dialect = self.table, self.table.functions.dialect
        node = self.case()
        before = self.keys.ctes(table, len(self.routes)) if self.keys else []
        where = "" if before else f"WHERE {table.is_labelled}"
        if dialect.name == "spark" and (node.count("WHEN ") >= LARGE_FROM_TESTS or self._reads_many_columns):
            sized = spark_sized(dialect, node, table.columns[table.label].reference)
            before.append(Cte("placed", "Find each row's node", Select(["*", f"{sized} AS id3sql_node"])))
            # This drops the rows of no node, for which a filter would repeat the CASE.
            node = "explode(array_compact(array(id3sql_node)))"
        items = [f"{node} AS node"]
        items.append(
            f"{table.exact_label} AS label" if self.centres is None else f"{table.target()} AS target"
        )
        items += [f"{self.weight} AS weight"] if self.weight else []
        select = Select([*items, *columns], where, hint=hint)
        materialized = table.functions.materializes
        ctes = [*before, Cte("routed", "Filter each row into its node", select, materialized)]
        if self.centres is not None:
            nodes, means = zip(*sorted(self.centres.items()), strict=True)
            mean = search_case(
                "node", list(map(str, nodes[:-1])), [literals.number(dialect, each) for each in means]
            )
            select = Select(["*", f"{spark_sized(dialect, mean, 'node')} AS centre"])
            ctes.append(
                Cte("centred", "Sums of squares about the node's mean lose no digits", select, materialized)
            )
        return ctes

    @property
    def _reads_many_columns(self) -> bool:
        """Spark's planning time doubles with each column that a CASE reads and a later item renames.

        It derives a constraint for every mix of old and new names. A generator between the two stops that.
        """
        tested = {feature for route in self.routes for feature in route.tree.feature.tolist()} - {LEAF}
        return len(tested) > _FEW_COLUMNS or bool(self.keys and self.keys.values)

    def case(self, stops_at_unseen: bool = False) -> str:
        cases = []
        for route in self.routes:
            writer = CaseWriter(self.features, route.tree, self.table.columns, False, stops_at_unseen)
            case = writer.case([str(route.numbers.get(node, "NULL")) for node in range(len(route.tree))])
            cases.append(f"CASE WHEN {route.rows} THEN {case} END" if route.rows else case)
        if len(cases) == 1:
            return cases[0]
        arms = "".join(f"\nWHEN {tree} THEN {case}" for tree, case in enumerate(cases))
        return "CASE id3sql_tree" + arms.replace("\n", "\n  ") + "\nEND"
