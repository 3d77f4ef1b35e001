"""A fitted tree's training, as queries over the user's table: a statement a level, or one node's gains."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from id3sql.core.data.bins import Feature
from id3sql.core.errors import Id3SqlError
from id3sql.core.model.fitted import FittedTree
from id3sql.core.model.nodes import LEAF, MEAN
from id3sql.core.model.split_params import split_params
from id3sql.core.sql import literals
from id3sql.core.sql.functions import functions_of
from id3sql.core.sql.query_log import Query, level_purpose
from id3sql.queries.columns import own_columns
from id3sql.queries.level import LevelStatement
from id3sql.queries.predicates import SqlColumn
from id3sql.queries.results import best_splits, of_split
from id3sql.queries.route import Route, Routing
from id3sql.queries.statement import PREVIOUS, Select
from id3sql.queries.table import TableSpec


def training_queries(model: FittedTree, table: str, dialect: str) -> list[Query]:
    """For each depth, the statement that finds its splits. A tree of one leaf gets its root's."""
    spec, queries = users_table(model, table, dialect), []
    for depth, level in enumerate(model.nodes.levels()[:-1] or [slice(0, 1)]):
        splits = (level.start + np.flatnonzero(model.nodes.feature[level] != LEAF)).tolist() or [0]
        sql = statement_at(model, splits, spec, model.features).sql(best_splits)
        queries.append(Query(sql, level_purpose(len(splits), [depth])))
    return queries


def gain_query(model: FittedTree, node: int, table: str, dialect: str) -> str:
    level = statement_at(model, [node], users_table(model, table, dialect), model.features)
    feature, gain = model.nodes.feature[node], model.nodes.gain[node]
    outcome = f"It splits on {model.features[feature].name}, with a gain of {gain:.4g}."
    lines = [f"The gain of each feature at node {node} ({model.rule(node)}), best first."]
    lines.append("It is a leaf." if feature == LEAF else outcome)
    if not all(each.categorical for each in level.spec.features):
        lines.append("`split` ends at the last value or bin on the left; the tree cuts in the gap after it.")
    return "\n".join([*map(literals.comment, lines), level.ending_in(level.ctes(), gain_table(level))])


def users_table(model: FittedTree, table: str, dialect: str) -> TableSpec:
    functions = functions_of(dialect)
    if model.in_forest:
        raise Id3SqlError(
            "A forest's tree grew on a random sample of rows and features, which no query over the table "
            "repeats. Fit a single tree to check its gains."
        )
    spoken, options, summary = functions.dialect, model.options, model.summary
    roles = {role: name for role, name in options.role_columns.items() if role in ("weight", "frequency")}
    columns = {
        name: SqlColumn(spoken, literals.column_name(spoken, name), "integer") for name in roles.values()
    }
    columns |= own_columns(spoken, [*model.features, model.label], model.file_defaults)
    if any(feature.has_lookalikes for feature in model.features):  # The melt gives all text one collation.
        columns = {name: replace(each, may_be_collated=each.type == "text") for name, each in columns.items()}
    source = literals.table_name(spoken, table)
    return TableSpec(
        functions, source, columns, model.label.name, roles, summary.weight_scale, summary.n_rows
    )


def statement_at(
    model: FittedTree, nodes: Sequence[int], table: TableSpec, features: Sequence[Feature], **measures: bool
) -> LevelStatement:
    """The statement that training would run for these nodes of one depth, which keep their ids."""
    # Ids are breadth first, so cutting the tree off at the first of the nodes keeps them.
    above = model.nodes.subtree(splits=np.arange(len(model.nodes)) < nodes[0])
    centres = None if model.classes else {node: float(model.nodes.stats[node, MEAN]) for node in nodes}
    routing = Routing(table, features, [Route(above, {node: node for node in nodes})], centres=centres)
    params = split_params(model.options, model.label, features, model.summary.design_effect)
    parents = dict(zip(nodes, model.nodes.parent_splits(nodes), strict=True))
    parents = {node: split for node, split in parents.items() if split[1]}
    return LevelStatement(routing, model.label, params, model.class_weights.tolist(), parents, **measures)


def gain_table(level: LevelStatement) -> Select:
    """A row for each feature, the winner first."""
    spec = level.spec
    impurity, gain = spec.impurity, f"coalesce({of_split(spec, 'gain')}, 0)"
    items = ["feature", *([f"{_split(level)} AS split"] if spec.has_cuts else [])]
    items += [f"max({impurity}) AS {impurity}", f"max({impurity}) - {gain} AS conditional_{impurity}"]
    items.append(f"{gain} AS gain")
    if spec.params.gain_ratio:
        items.append(f"coalesce({of_split(spec, 'gain / nullif(split_info, 0)')}, 0) AS gain_ratio")
    items += [f"max({spec.score}) AS merit"] if spec.params.gain_ratio or spec.has_many_valued else []
    rank = f"max(CASE WHEN feature_order = winner THEN best_gain + 1 ELSE winners.{spec.score} END)"
    # Under its own name the column would mean the result's, so the step is given one that cannot change.
    source = f"{PREVIOUS} AS winners"
    return Select(
        items, f"GROUP BY feature, feature_order\nORDER BY {rank} DESC NULLS LAST, feature_order", source
    )


def _split(level: LevelStatement) -> str:
    """The test that leads to the left branch of each feature's best split."""
    spec, functions = level.spec, level.spec.functions
    value = functions.as_text(level.melt.shown_value(level.routing.features))
    number = f"'<= ' || {value}"
    if spec.has_missing_numbers:
        number += " || CASE WHEN ordering = 1 THEN ' or missing' ELSE '' END"
        number = f"CASE WHEN {spec.splits_off_missing} THEN 'is not missing'\nELSE {number} END"
    category = "'a branch per value'"
    if spec.has_sets:
        left = functions.joined.format(f"CASE WHEN NOT goes_right THEN coalesce({value}, 'missing') END")
        category = f"'in {{' || {left} || '}}'"
    is_number = spec.among(lambda feature: not feature.categorical)
    arms = [f"WHEN {of_split(spec, 'gain')} IS NULL THEN NULL"]
    arms += [f"WHEN {is_number} THEN {of_split(spec, number)}"] if is_number != "FALSE" else []
    return "\n".join(["CASE", *arms, f"ELSE {category} END"])
