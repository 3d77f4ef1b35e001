"""The in-place backend: each level is one SELECT over the user's own table, and only counts are fetched."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from id3sql.backends.held_out_errors import HeldOutErrors
from id3sql.backends.in_place.code_counts import count_codes, counts_in_profile
from id3sql.backends.in_place.held_out_errors import ErrorsInPlace
from id3sql.backends.in_place.node_sums import NodeSums, numbered_routing
from id3sql.backends.in_place.patterns import pattern_values, sample_patterns
from id3sql.backends.in_place.profiling import LARGE_FROM_ROWS, profile_table
from id3sql.backends.in_place.results import level_result
from id3sql.backends.in_place.tables import SqlTable
from id3sql.backends.level import Level
from id3sql.backends.memory import check_statement
from id3sql.backends.protocol import Backend, FitContext, LevelResult, result_column
from id3sql.core.data.bin_mapper import BinMapper
from id3sql.core.data.profile import Profile
from id3sql.core.data.repeats import PatternSample
from id3sql.core.data.sampling import Sample, copies_per_draw
from id3sql.core.data.schema import Schema
from id3sql.core.data.training_table import TrainingTable, plan_table
from id3sql.core.errors import source_changed
from id3sql.core.model.metrics import MetricAccumulator
from id3sql.core.model.nodes import LEAF, Nodes, single_leaf
from id3sql.core.model.ordered_splits import thresholds_as_sets
from id3sql.kernel import builder as record
from id3sql.queries.folds import PRIME, FoldKeys, SampleTests, draw_of
from id3sql.queries.level import LevelStatement
from id3sql.queries.predicates import SqlColumn
from id3sql.queries.results import FinalSelect
from id3sql.queries.route import Route, Routing
from id3sql.queries.statement import Select, statement
from id3sql.queries.table import TableSpec


def table_spec(table: SqlTable, schema: Schema) -> TableSpec:
    dialect, functions = table.functions.dialect, table.functions
    columns = {
        each.name: SqlColumn(
            dialect, table.reference(each.name), each.type, table.may_be_collated and each.type == "text"
        )
        for each in schema.columns
    }
    roles = {role: column.name for role, column in schema.roles.items()}
    return TableSpec(functions, table.sql, columns, schema.label.name, roles)


@contextmanager
def open_in_place(
    table: SqlTable, source: Any, schema: Schema, context: FitContext
) -> Iterator[InPlaceBackend]:
    """Profile the table. `source` describes its columns."""
    options, log, raw = context.options, context.supporting_log, table_spec(table, schema)
    context.progress.show("profiling the table")
    with table.unchanged(raw, log):
        profile = profile_table(table, raw, schema, options.max_bins, log)
        group_has_missing = "group" in raw.roles and any(
            table.aggregate(
                raw, {"n": f"count(*) - count({raw.stored(raw.roles['group'])})"}, log, "count the groups"
            ).values()
        )

        def patterns(mapper: BinMapper, by_group: bool) -> PatternSample | None:
            spec = _profiled_spec(raw, mapper)
            return sample_patterns(
                table, spec, mapper, pattern_values(spec, mapper, by_group, group_has_missing), by_group, log
            )

        planned = plan_table(source, schema, profile, options, patterns)
        yield InPlaceBackend(
            planned, context, table, _profiled_spec(raw, planned.mapper), group_has_missing, profile
        )


def _profiled_spec(raw: TableSpec, mapper: BinMapper) -> TableSpec:
    """Adds the profile's figures, and drops COLLATE from the SQL unless two categories look alike."""
    columns = dict(raw.columns)
    if not any(each.has_lookalikes for each in (*mapper.features, mapper.label)):
        for each in (*mapper.features, mapper.label):
            columns[each.name] = replace(columns[each.name], may_be_collated=False)
    return replace(raw, columns=columns, weight_scale=mapper.weight_scale, n_rows=mapper.n_rows)


class InPlaceBackend(Backend):
    def __init__(
        self,
        table: TrainingTable,
        context: FitContext,
        sql_table: SqlTable,
        spec: TableSpec,
        group_has_missing: bool,
        profile: Profile,
    ) -> None:
        super().__init__(table, context)
        self._profile = profile
        self.sql_table, self.spec, self._group_has_missing = sql_table, spec, group_has_missing
        self._tests = SampleTests(spec, table.mapper.period_ends)

    def score_level(self, level: Level, final: FinalSelect, purpose: str, **measures: bool) -> LevelResult:
        config, mapper = level.config, self.table.mapper
        check_statement(config.features, config.params, self.context.options.memory)
        routes, numbers = self._routes(level)
        centres = (
            None if mapper.n_classes else dict(zip(numbers.tolist(), level.centres.tolist(), strict=True))
        )
        keys = self._keys([config.samples[tree] for tree in level.trees])
        scored = LevelStatement(
            Routing(self.spec, mapper.features, routes, keys, centres),
            mapper.label,
            config.params,
            config.class_weights.tolist(),
            level.parent_splits(numbers.tolist()),
            **measures,
        )
        split_features = {
            mapper.features[each].name for route in routes for each in route.tree.feature if each != LEAF
        }
        rows = self.sql_table.run(scored.sql(final), self.context.log, purpose, split_features)
        if len(rows) == 0 and not all(route.rows for route in routes):  # Only a fold can be empty.
            raise source_changed()
        result = level_result(scored, rows)
        order = np.argsort(numbers)
        return result | {"node": order[np.searchsorted(numbers, result["node"], sorter=order)]}

    def sums_by_node(self, trees: Sequence[Nodes], samples: Sequence[Sample]) -> list[np.ndarray]:
        node_sums = self._node_sums(trees, samples, list(map(self._tests.held_out, samples)))
        return node_sums.sums_by_node(self.table.mapper.target_mean)

    def test_metrics(self, trees: Sequence[Nodes], samples: Sequence[Sample]) -> list[MetricAccumulator]:
        return self._node_sums(trees, samples, list(map(self._tests.tested, samples))).metrics(
            self.class_weights
        )

    def held_out_errors(self, trees: Sequence[Nodes], samples: Sequence[Sample]) -> HeldOutErrors:
        mapper, rows = self.table.mapper, list(map(self._tests.tested, samples))
        routing = numbered_routing(self.spec, mapper.features, mapper.label, trees, rows, self._keys(samples))
        return ErrorsInPlace(self.sql_table, routing, self.context.supporting_log)

    def code_counts(self, features: Sequence[int]) -> list[np.ndarray]:
        mapper, spec, profile = self.table.mapper, self.spec, self._profile
        if "weight" in spec.roles:  # The profile counts rows without their sampling weights.
            wanted, log = [mapper.features[index] for index in features], self.context.supporting_log
            return [each[:-1] for each in count_codes(self.sql_table, spec, wanted, spec.is_labelled, log)]
        return [
            counts_in_profile(
                mapper.features[index], profile.columns[mapper.indices[index]], profile.frequency
            )
            for index in features
        ]

    def class_totals(self) -> np.ndarray:
        leaf = single_leaf(np.ones(self.table.mapper.n_classes))
        return self._node_sums([leaf], [Sample()], [""]).sums_by_node(0.0)[0][0, :-1]

    def group_draws(self, salt: int) -> np.ndarray:
        draws = Select([f"{draw_of('id3sql_key', salt)} AS draw"], "GROUP BY id3sql_pattern, id3sql_key")
        sql = statement(self.spec.sql, self._fold_keys.ctes(self.spec, 1), draws)
        return (
            result_column(self.sql_table.run(sql, self.context.supporting_log, "draw the groups"), "draw")
            / PRIME
        )

    def _routes(self, level: Level) -> tuple[list[Route], np.ndarray]:
        """A route for each tree, and what the statement calls each open node.

        That is its id in its tree so far. The trees after the first add a multiple of a power of ten.
        """
        routes, numbers = [], np.zeros(len(level.open), np.int64)
        for root in level.trees:
            own = np.flatnonzero(level.open.records[:, record.TREE] == root)
            id_of, reached = np.zeros(len(level.nodes), np.int64), level.nodes.reachable(root)
            id_of[reached] = np.arange(len(reached))
            ids = id_of[level.open.indices[own]]
            numbers[own] = ids + root * 10 ** len(str(len(level.nodes)))
            tree = thresholds_as_sets(level.nodes.subtree(root), self.table.mapper.features)
            wanted = dict(zip(ids.tolist(), numbers[own].tolist(), strict=True))
            routes.append(Route(tree, wanted, self._tests.drawn(level.config.samples[root])))
        return routes, numbers

    def _node_sums(self, trees: Sequence[Nodes], samples: Sequence[Sample], rows: Sequence[str]) -> NodeSums:
        mapper, keys, log = self.table.mapper, self._keys(samples), self.context.supporting_log
        return NodeSums(self.sql_table, self.spec, mapper.features, mapper.label, trees, rows, keys, log)

    def _keys(self, samples: Sequence[Sample]) -> FoldKeys | None:
        if any(sample.without for sample in samples):
            return self._fold_keys
        return FoldKeys(values=()) if len(samples) > 1 else None

    @functools.cached_property
    def _fold_keys(self) -> FoldKeys:
        spec, mapper, repeats = self.spec, self.table.mapper, self.table.repeats
        if self.table.grouped:
            return FoldKeys(pattern_values(spec, mapper, True, self._group_has_missing))
        # Copies are found by their bins, so they are kept together by those. Plain values are quicker.
        plain = [spec.stored(feature.name, feature.has_missing) for feature in mapper.features]
        values = pattern_values(spec, mapper, False, False) if repeats.max_cluster_size else plain
        others = [spec.stored(name) for name in (spec.label, *spec.roles.values())]
        has_counts = "frequency" in spec.roles
        if repeats.are_distinct and not has_counts and mapper.n_rows > LARGE_FROM_ROWS:
            return FoldKeys([*values, *others])
        return FoldKeys(
            values, others, copies_per_draw(mapper, repeats), repeats.max_cluster_size, has_counts
        )
