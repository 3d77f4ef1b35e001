"""Running a fitted tree's statements again on its training table, this time keeping all the arithmetic."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from id3sql.backends.choice import local_batches, open_sql_table
from id3sql.backends.in_place.backend import open_in_place
from id3sql.backends.in_place.results import level_result
from id3sql.backends.opening import open_source, training_hints
from id3sql.backends.protocol import FitContext, LevelResult
from id3sql.core.data.bin_mapper import BinMapper
from id3sql.core.data.bins import Feature
from id3sql.core.data.schema import plan_schema
from id3sql.core.errors import Id3SqlError
from id3sql.core.model.fitted import FittedTree
from id3sql.core.model.nodes import LEAF, MEAN, ROWS, VARIANCE
from id3sql.core.progress import Progress
from id3sql.core.sql.query_log import QueryLog
from id3sql.queries.fitted_tree import statement_at
from id3sql.queries.results import arithmetic


def explain_splits(
    model: FittedTree, data: Any, nodes: Sequence[int]
) -> tuple[dict[int, LevelResult], list[Feature]]:
    """By node, a row for each value of each feature in each ordering; queries/score.py has the terms.

    `nodes` ascend. The rows are in the order of feature, ordering and step. With them come the features,
    including the values that the model omits.
    """
    kinds: dict[str, Any] = {
        "features": tuple(each.name for each in model.features),
        "categorical": (model.label.name, *(each.name for each in model.features if each.categorical)),
        "ordered": {each.name: each.values for each in model.features if each.ordered},
    }
    options = replace(model.options, **kinds, class_weight=None, group=None, time=None, strategy="sql")
    hints, results = training_hints(model.label.name, options), {}
    with (
        Progress(options.progress) as progress,
        open_source(data, None, defaults=model.file_defaults, **hints) as source,
    ):
        schema, context = plan_schema(source, model.label.name, options), FitContext(options, progress)
        batches = local_batches(source, schema.columns)
        opened = open_sql_table(source, batches, schema.columns, options.memory, QueryLog())
        with opened as table, open_in_place(table, source, schema, context) as backend:
            features = _models_features(model, backend.table.mapper)
            spec = replace(backend.spec, weight_scale=model.summary.weight_scale)
            for _, at_depth in itertools.groupby(nodes, lambda node: len(model.path(node))):
                level = statement_at(
                    model, shown := list(at_depth), spec, features, all_measures=True, all_orderings=True
                )
                result = level_result(level, table.run(level.sql(arithmetic), context.log, "show the work"))
                order = np.lexsort([result[name] for name in ("value", "step", "ordering", "feature")])
                for node in shown:
                    rows = order[result["node"][order] == node]
                    results[node] = {name: column[rows] for name, column in result.items()}
                    _check_node(model, node, results[node])
    return results, features


def _models_features(model: FittedTree, mapper: BinMapper) -> list[Feature]:
    """With the model's own bins and column order, since this table may list its columns differently."""
    if mapper.n_rows != model.summary.n_rows:
        raise _other_table(f"it has {mapper.n_rows:,} labelled rows, not {model.summary.n_rows:,}")
    here = {each.name: each for each in mapper.features}
    here[model.label.name] = replace(mapper.label, has_missing=model.label.has_missing)
    for known in (model.label, *model.features):
        if known.has_missing != here[known.name].has_missing or not _same_values(known, here[known.name]):
            raise _other_table(f"column {known.name!r} has other values")
    return [here[each.name] if each.n_omitted else each for each in model.features]


def _same_values(known: Feature, found: Feature) -> bool:
    if known.n_omitted:
        found = found.without_values()
    if (known.values, known.exact, known.n_omitted) != (found.values, found.exact, found.n_omitted):
        return False
    return known.categorical or not known.exact or np.array_equal(known.edges, found.edges)


def _check_node(model: FittedTree, node: int, result: LevelResult) -> None:
    nodes, stats = model.nodes, model.nodes.stats[node]
    if len(result["node"]) == 0:
        raise _other_table(f"no row reaches node {node}")
    if model.classes:
        same = np.allclose([result[f"all_{label}"][0] for label in range(len(stats))], stats, rtol=1e-9)
    else:
        rows, total = result["all_rows"][0], result["all_total"][0]
        leeway = 1e-6 * np.sqrt(stats[VARIANCE]) + 1e-12 * abs(stats[MEAN])
        same = np.isclose(rows, stats[ROWS], rtol=1e-9) and abs(total / rows) <= leeway
    if not same:
        raise _other_table(f"node {node} gets other rows")
    if nodes.feature[node] != LEAF:
        won = result["wins"] & result["chosen"] & (result["feature"] == nodes.feature[node])
        if (
            not won.any()
            or abs(result["gain"][won][0] - nodes.gain[node]) > 1e-6 * result["node_impurity"][0]
        ):
            raise _other_table(f"node {node} would split otherwise")


def _other_table(difference: str) -> Id3SqlError:
    return Id3SqlError(
        f"This is not the table that the tree was grown on: {difference}. Give show_work the training table."
    )
