"""One level of a tree as one statement over the user's table: route, melt, count, score."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from id3sql.core.data.bins import Feature
from id3sql.core.model.conditions import show
from id3sql.core.model.split_params import SplitParams
from id3sql.core.sql import literals
from id3sql.queries.melt import Melt, feature_cell
from id3sql.queries.results import FinalSelect, best_splits
from id3sql.queries.route import Routing
from id3sql.queries.score import score_ctes
from id3sql.queries.score_spec import ScoreSpec
from id3sql.queries.statement import Cte, Select, statement

# The score steps have columns of their own with these suffixes, such as n_rows and n_values.
_TAKEN_SUFFIXES = ("rows", "values", "large", "total", "squares", "lowest", "highest", "unweighted")
# Spark's hash table of counts is several times slower once it has outgrown the processor's cache.
_COUNTS_IN_CACHE = 15_000
COUNTS_A_TASK = 200_000  # To score.
_ONE_TASK_UP_TO_ROWS = 1000


class LevelStatement:
    def __init__(
        self,
        routing: Routing,
        label: Feature,
        params: SplitParams,
        class_weights: Sequence[float],
        parent_splits: Mapping[int, tuple[int, float]],
        **measures: Any,
    ) -> None:
        """`measures` are `ScoreSpec`'s `all_measures` and `all_orderings`."""
        table = routing.table
        self.routing, self.label = routing, label
        self.melt = Melt(table, (feature_cell(table, feature) for feature in routing.features))
        self.spec = ScoreSpec(
            table.functions,
            params,
            [feature.as_split() for feature in routing.features],
            self.melt.feature_literals,
            [literals.literal(table.functions.dialect, each) for each in label.values],
            _class_suffixes(label),
            class_weights,
            self.melt.values,
            parent_splits=parent_splits,
            **measures,
        )

    def ctes(self) -> list[Cte]:
        routing = self.routing
        before_melt, after_melt = self._spark_hints()
        sums = routing.sums
        sums += [] if routing.centres is None else ["min(target) AS lowest", "max(target) AS highest"]
        takes_all = all(len(route.tree) == 1 and not route.rows for route in routing.routes)
        melted = self.melt.cte(
            routing.group_by, sums, "" if takes_all else "WHERE node IS NOT NULL", after_melt
        )
        return [*routing.ctes(self.melt.columns, before_melt), melted, *score_ctes(self.spec)]

    def sql(self, final: FinalSelect) -> str:
        shown = self.melt.shown_value(self.routing.features)
        value = ["value" if shown == "value" else f"{shown} AS value"]
        value += [name for name in self.melt.values if name != "value"]
        select = final(self.spec, value)
        # Spark would run the last steps twice in order to sort their rows.
        if final is best_splits and not any("REPARTITION" in hint for hint in self._spark_hints()):
            order = ", ".join(["node", *reversed(self.melt.values)])
            select = replace(select, clauses=f"{select.clauses} ORDER BY {order}")
        return self.ending_in(self.ctes(), select)

    def ending_in(self, ctes: Sequence[Cte], final: Select) -> str:
        """With a first line that says what the count columns mean, unless their names do."""
        pairs = zip(self.spec.class_names, map(show, self.label.values), strict=True)
        counted = [f"n_{ending} counts {shown}" for ending, shown in pairs if ending != shown]
        legend = literals.comment(f"Of {self.label.name}: {', '.join(counted)}") + "\n" if counted else ""
        return legend + statement(self.routing.table.sql, ctes, final)

    def _spark_hints(self) -> tuple[str, str]:
        """One shuffle by node serves every window: of the counts, or of the rows if the counts are many."""
        routing = self.routing
        if routing.table.functions.dialect.name != "spark":
            return "", ""
        if routing.table.n_rows <= _ONE_TASK_UP_TO_ROWS:
            return "/*+ COALESCE(1) */ ", ""
        n_nodes = sum(len(route.numbers) for route in routing.routes)
        per_node = sum(feature.n_codes for feature in routing.features) * max(self.spec.params.n_classes, 1)
        n_counts = min(n_nodes * per_node, routing.table.n_rows * len(routing.features))
        if n_counts > 4 * _COUNTS_IN_CACHE and n_nodes >= 32:
            return f"/*+ REPARTITION({min(n_counts // _COUNTS_IN_CACHE, n_nodes)}, node) */ ", ""
        return "", f"/*+ REPARTITION({min(math.ceil(n_counts / COUNTS_A_TASK), n_nodes)}, node) */ "


def _class_suffixes(label: Feature) -> list[str]:
    """The classes' own names if all are fit for a column's name, and else class1, class2 and so on."""
    suffixes = [show(value).lower() for value in label.values]
    fit = all(re.fullmatch(r"[a-z0-9_]{1,30}", each) and each not in _TAKEN_SUFFIXES for each in suffixes)
    if fit and len(set(suffixes)) == len(suffixes):
        return suffixes
    return [f"class{index + 1}" for index in range(len(suffixes))]
