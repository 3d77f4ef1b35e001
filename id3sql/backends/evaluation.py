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
from id3sql.core.data.columns import NUMBER_TYPES, Column, require_columns
from id3sql.core.data.file_options import FileDefaults
from id3sql.core.data.schema import Schema, role_columns
from id3sql.core.errors import Id3SqlError
from id3sql.core.model.breakdown import MAX_GROUPS, Breakdown, check_group_count
from id3sql.core.model.nodes import Nodes
from id3sql.core.model.outputs import Cutoff
from id3sql.core.options import Options
from id3sql.core.sql.query_log import QueryLog
from id3sql.io.database.source import SqlSource
from id3sql.io.sources import LocalSource, model_hints
from id3sql.kernel.predictor import Predictor
from id3sql.kernel.router import Router
from id3sql.queries.folds import FoldKeys
from id3sql.queries.node_sums import group_count_statement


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
    by: Column | None = None  # For a breakdown. It is the last of the schema's features.

    def metrics(self, predictor: Predictor, cutoff: Cutoff | None = None) -> Breakdown:
        if self.in_place and predictor.is_single_tree:
            stops, n_unlabelled = self._node_sums()
            breakdown = stops.breakdown(predictor.class_weights, cutoff, self.by)
            breakdown.overall.n_left_out += n_unlabelled
            return breakdown
        found = self.reduce(
            [functools.partial(accumulate_metrics, predictor, cutoff, self.by)], Breakdown.merge
        )
        return found or Breakdown(len(predictor.class_weights), self.by)

    def sums_by_node(self, centre: float) -> list[np.ndarray]:
        """As `Backend.sums_by_node`, of all rows; nothing if there are none."""
        if self.in_place:
            return self._node_sums()[0].sums_by_node(centre)
        roots = np.cumsum([0, *map(len, self.trees[:-1])])
        count = functools.partial(sum_by_node, self.router, roots, len(self.label.values), centre, None)
        sums = self.reduce([rows_only, count], np.add)
        return [] if sums is None else np.split(sums, roots[1:])

    def reduce(self, steps: Sequence[Any], merge: Any) -> Any:
        """Pass the labelled blocks through `steps` where they live, and merge what comes out."""
        source, columns = self.source, self.schema.columns
        names = list(dict.fromkeys(each.name for each in columns))
        batches = source.read(names) if isinstance(source, SqlSource) else local_batches(source, columns)
        with open_engine(source, batches, columns, self.memory, []) as (engine, scanned):
            blocks = labelled_rows(scanned, self.schema, self.router, self.label)
            return engine.reduce(functools.reduce(Blocks.map, steps, blocks), merge)

    def _node_sums(self) -> tuple[NodeSums, int]:
        log = QueryLog()
        with open_sql_table(self.source, None, self.schema.columns, self.memory, QueryLog()) as table:
            spec, by = table_spec(table, self.schema), ""
            if self.by is not None:
                by = spec.stored(self.by.name)
            if isinstance(self.source, SqlSource):
                used = [*self.router.features, self.label]
                spec = replace(
                    spec, columns={**spec.columns, **database_columns(self.source, used, self.file_defaults)}
                )
            n_unlabelled = table_totals(table, spec, not self.label.categorical, log).n_unlabelled
            if self.by is not None:  # Before a statement whose result would grow with them.
                n_groups = table.run(group_count_statement(spec, by, MAX_GROUPS + 1), log, "count the groups")
                check_group_count(self.by.name, n_groups[0][0].as_py())
            every_row = [""] * len(self.trees)
            keys = FoldKeys(values=()) if len(self.trees) > 1 else None
            return NodeSums(
                table, spec, self.features, self.label, self.trees, every_row, keys, log, by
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
    by: str | None = None,
) -> Iterator[LabelledTable]:
    """Rows weigh by the `weights` columns, by role; or else as in the fit, if the table has those columns."""
    fits = {role: name for role, name in options.role_columns.items() if role in ("weight", "frequency")}
    hints = model_hints(
        router.features, file_defaults, label, [*(weights or {}).values(), *fits.values(), by]
    )
    with open_source(data, **hints) as source:
        require_columns([each.name for each in router.features], source.names, "which the model splits on")
        require_columns([label.name], source.names, "the label")
        weights = weights or {role: name for role, name in fits.items() if name in source.names}
        columns = tuple(feature.column for feature in router.features)
        by_column = None if by is None else _by_column(source, by, [*columns, label.column])
        read = columns if by_column is None else (*columns, by_column)
        schema = Schema(read, label.column, role_columns(weights, source.names, source.type_of))
        # A table whose types have changed is read into this process, where they can be converted.
        if isinstance(source, SqlSource):
            in_place = all(compares_as_fitted(source, each) for each in (*router.features, label))
        else:
            in_place = spark_in_place and not isinstance(source, LocalSource)
            in_place = in_place and all(
                source.type_of(each.name) == each.type for each in (*columns, label.column)
            )
        yield LabelledTable(
            source, schema, features, label, trees, router, file_defaults, options.memory, in_place, by_column
        )


def _by_column(source: Any, name: str, known: Sequence[Column]) -> Column:
    """As categories. One that the model knows is read as the model reads it, but keeps its kind of number."""
    require_columns([name], source.names, "named in by")
    try:
        kind = source.type_of(name)
    except Id3SqlError as error:
        raise Id3SqlError(
            f"by needs a column of text, numbers, booleans or times, and {name!r} is none."
        ) from error
    for column in known:
        if column.name == name and not {column.type, kind} <= {*NUMBER_TYPES}:
            return column._replace(categorical=True, edges=None)
    return Column(name, kind, True)
