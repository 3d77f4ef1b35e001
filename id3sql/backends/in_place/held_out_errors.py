"""A regression's held-out errors, summed by SQL."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from id3sql.backends.held_out_errors import RATIO_STEPS, HeldOutErrors
from id3sql.backends.in_place.results import codes_of
from id3sql.backends.in_place.tables import SqlTable
from id3sql.backends.protocol import result_column
from id3sql.core.data.columns import to_arrow
from id3sql.core.model.nodes import Nodes
from id3sql.core.sql import literals
from id3sql.core.sql.query_log import QueryLog
from id3sql.queries.cases import CaseWriter
from id3sql.queries.melt import Melt, feature_cell
from id3sql.queries.route import Routing
from id3sql.queries.statement import Select, spark_sized, statement

_SUMS = {"n": "1", "absolute": "abs(target - centre)", "squares": "(target - centre) * (target - centre)"}


class ErrorsInPlace(HeldOutErrors):
    """`routing` takes each held-out row to its prediction, the `centre`."""

    def __init__(self, table: SqlTable, routing: Routing, log: QueryLog) -> None:
        super().__init__(routing.features)
        self._table, self._routing, self._spec, self._log = table, routing, routing.table, log

    def histograms(self, spread: Nodes) -> list[np.ndarray]:
        features = [self.features[index] for index in self.candidates]
        melt = Melt(self._spec, (feature_cell(self._spec, feature) for feature in features))
        # A regression's rows have no label, so the melt's name for one is free.
        node = f"{self._case(spread, list(map(str, range(len(spread)))))} AS label"
        sums = [f"{self._sum(amount)} AS {name}" for name, amount in _SUMS.items()]
        ctes = [
            *self._routing.ctes([node, *melt.columns]),
            melt.cte(["label"], sums, "WHERE node IS NOT NULL"),
        ]
        sql = statement(self._spec.sql, ctes, Select(["*"]))
        rows, found = self._table.run(sql, self._log, "sum the held-out errors by each feature"), []
        feature_orders = result_column(rows, "feature_order")
        for index, (feature, cell) in enumerate(zip(features, melt.cells, strict=True)):
            own = rows.take(to_arrow(np.flatnonzero(feature_orders == index)))
            cells = result_column(own, "label").astype(np.int64), codes_of(feature, own[cell.column])
            found.append(np.zeros((len(spread), feature.n_codes, 3)))
            np.add.at(found[-1], cells, np.column_stack([result_column(own, name) for name in _SUMS]))
        return found

    def ratios(self, spread: Nodes) -> tuple[np.ndarray, np.ndarray]:
        dialect = self._spec.functions.dialect
        sizes = [literals.number(dialect, value) for value in spread.values[:, 0].tolist()]
        ratio = f"floor((target - centre) / spread * {RATIO_STEPS} + 0.5)"
        final = Select([f"{ratio} AS ratio", f"{self._sum('1')} AS n"], "WHERE node IS NOT NULL\nGROUP BY 1")
        sql = statement(self._spec.sql, self._routing.ctes([f"{self._case(spread, sizes)} AS spread"]), final)
        rows = self._table.run(sql, self._log, "count the held-out errors by their size")
        return result_column(rows, "ratio").astype(np.float64), result_column(rows, "n")

    def _case(self, spread: Nodes, results: Sequence[str]) -> str:
        spec = self._spec
        case = CaseWriter(self.features, spread, spec.columns, False, False).case(results)
        return spark_sized(spec.functions.dialect, case, spec.columns[spec.label].reference)

    def _sum(self, amount: str) -> str:
        return self._spec.functions.as_double(f"sum({'weight * ' * bool(self._routing.weight)}{amount})")
