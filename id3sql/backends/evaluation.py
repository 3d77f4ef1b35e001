"""Passing a labelled table through fitted trees, where the table lives."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from id3sql.backends.binned.engine import Blocks
from id3sql.backends.binned.scanning import accumulate_metrics, labelled_rows, rows_only, sum_by_node
from id3sql.backends.choice import local_batches, open_engine, open_sql_table
from id3sql.backends.in_place.backend import table_spec
from id3sql.backends.in_place.node_sums import NodeSums
from id3sql.backends.in_place.prediction import compares_as_fitted, database_columns
from id3sql.backends.in_place.profiling import table_totals
from id3sql.backends.opening import open_source
from id3sql.core.data.bins import Feature
from id3sql.core.data.columns import require_columns
from id3sql.core.data.file_options import FileDefaults
from id3sql.core.data.schema import Schema, role_columns
from id3sql.core.model.metrics import MetricAccumulator, merge_accumulators
from id3sql.core.model.nodes import Nodes
from id3sql.core.options import Options
from id3sql.core.sql.query_log import QueryLog
from id3sql.io.database.source import SqlSource
from id3sql.io.sources import LocalSource, model_hints
from id3sql.kernel.predictor import Predictor
from id3sql.kernel.router import Router
from id3sql.queries.folds import FoldKeys


@dataclass(frozen=True)
class LabelledTable:
    """A table other than the one that a backend holds, with the trees that it is passed through."""

    source: Any
    schema: Schema
    features: Sequence[Feature]
    label: Feature
    trees: Sequence[Nodes]
    router: Router
    file_defaults: FileDefaults
    memory: int
    in_place: bool

    def metrics(self, predictor: Predictor) -> MetricAccumulator:
        if self.in_place and predictor.is_single_tree:
            stops, n_unlabelled = self._node_sums()
            metrics = stops.metrics(predictor.class_weights)[0]
            metrics.n_left_out += n_unlabelled
            return metrics
        found = self._reduce([functools.partial(accumulate_metrics, predictor)], merge_accumulators)
        return found[0] if found else MetricAccumulator(len(predictor.class_weights))

    def sums_by_node(self, centre: float) -> list[np.ndarray]:
        """As `Backend.sums_by_node`, of all rows; nothing if there are none."""
        if self.in_place:
            return self._node_sums()[0].sums_by_node(centre)
        roots = np.cumsum([0, *map(len, self.trees[:-1])])
        count = functools.partial(sum_by_node, self.router, roots, len(self.label.values), centre, None)
        sums = self._reduce([rows_only, count], np.add)
        return [] if sums is None else np.split(sums, roots[1:])

    def _reduce(self, steps: Sequence[Any], merge: Any) -> Any:
        source, columns = self.source, self.schema.columns
        is_database = isinstance(source, SqlSource)
        batches = (
            source.read([each.name for each in columns]) if is_database else local_batches(source, columns)
        )
        with open_engine(source, batches, columns, self.memory, []) as (engine, scanned):
            blocks = labelled_rows(scanned, self.schema, self.router, self.label)
            return engine.reduce(functools.reduce(Blocks.map, steps, blocks), merge)

    def _node_sums(self) -> tuple[NodeSums, int]:
        log = QueryLog()
        with open_sql_table(self.source, None, self.schema.columns, self.memory, QueryLog()) as table:
            spec = table_spec(table, self.schema)
            if isinstance(self.source, SqlSource):
                used = [*self.router.features, self.label]
                spec = replace(
                    spec, columns={**spec.columns, **database_columns(self.source, used, self.file_defaults)}
                )
            n_unlabelled = table_totals(table, spec, not self.label.categorical, log).n_unlabelled
            every_row = [""] * len(self.trees)
            keys = FoldKeys(values=()) if len(self.trees) > 1 else None
            return NodeSums(
                table, spec, self.features, self.label, self.trees, every_row, keys, log
            ), n_unlabelled


@contextmanager
def open_labelled(
    data: Any,
    features: Sequence[Feature],
    label: Feature,
    trees: Sequence[Nodes],
    router: Router,
    file_defaults: FileDefaults,
    options: Options,
    weights: Mapping[str, str] | None = None,
    spark_in_place: bool = False,
) -> Iterator[LabelledTable]:
    """Rows weigh by the `weights` columns, by role; or else as in the fit, if the table has those columns."""
    fits = {role: name for role, name in options.role_columns.items() if role in ("weight", "frequency")}
    hints = model_hints(router.features, file_defaults, label, [*(weights or {}).values(), *fits.values()])
    with open_source(data, **hints) as source:
        require_columns([each.name for each in router.features], source.names, "which the model splits on")
        require_columns([label.name], source.names, "the label")
        weights = weights or {role: name for role, name in fits.items() if name in source.names}
        columns = tuple(feature.column for feature in router.features)
        schema = Schema(columns, label.column, role_columns(weights, source.names, source.type_of))
        # A table whose types have changed is read into this process, where they can be converted.
        if isinstance(source, SqlSource):
            in_place = all(compares_as_fitted(source, each) for each in (*router.features, label))
        else:
            in_place = spark_in_place and not isinstance(source, LocalSource)
            in_place = in_place and all(
                source.type_of(each.name) == each.type for each in (*columns, label.column)
            )
        yield LabelledTable(
            source, schema, features, label, trees, router, file_defaults, options.memory, in_place
        )
