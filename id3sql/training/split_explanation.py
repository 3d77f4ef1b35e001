"""Running the SQL step again at a fitted tree's nodes, this time keeping all of its arithmetic."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from id3sql.api.fit import open_training_table
from id3sql.backends.binned.backend import TrainingTable
from id3sql.backends.binned.counting import LevelResult, run_statement
from id3sql.backends.level import GrowerConfig, Level, OpenNodes
from id3sql.core.data.bin_mapper import BinMapper
from id3sql.core.data.bins import Feature
from id3sql.core.data.sampling import Sample
from id3sql.core.errors import Id3SqlError
from id3sql.core.model.fitted import FittedTree
from id3sql.core.model.nodes import LEAF, MEAN, ROWS, VARIANCE
from id3sql.core.sql.dialects import Cte, Statement
from id3sql.kernel.builder import N_FIELDS, PARENT_FEATURE, PARENT_SHARE, SHARE_STEP
from id3sql.queries.score_spec import ScoreSpec
from id3sql.queries.step import winner_ctes
from id3sql.training.learning import grower_config


def retrace(
    model: FittedTree, data: Any, indices: Sequence[int]
) -> tuple[dict[int, LevelResult], list[Feature]]:
    """By node, the step's row for each value of each feature in each layout; queries/score.py has the terms.

    `indices` ascend. The rows are in the order of feature, layout and step, and a NULL has become 0.
    With them come the features, including the values that the model omits.
    """
    names = tuple(each.name for each in model.features)
    kinds: dict[str, Any] = {
        "categorical": (model.label.name, *(each.name for each in model.features if each.categorical)),
        "ordered": {each.name: each.values for each in model.features if each.ordered},
    }
    options = replace(model.options, **kinds, features=names, class_weight=None, group=None, time=None)
    results: dict[int, LevelResult] = {}
    recode = functools.partial(_models_coding, model)
    with open_training_table(
        data, model.label.name, options, defaults=model.file_defaults, recode=recode
    ) as table:
        table.encode(keyed=False)
        config = replace(grower_config(table, options, [Sample()]), class_weights=model.class_weights)
        depths = np.array([len(model.path(index)) for index in indices])
        for depth in np.unique(depths):  # A row is in one open node at a time.
            results |= _level(table, config, model, np.array(indices)[depths == depth])
    return results, table.mapper.features


def _level(
    table: TrainingTable, config: GrowerConfig, model: FittedTree, indices: np.ndarray
) -> dict[int, LevelResult]:
    # Ids are breadth first, so cutting the tree off at the first open node keeps them.
    above = model.nodes.subtree(splits=np.arange(len(model.nodes)) < indices[0])
    records = np.zeros((len(indices), N_FIELDS), np.int32)
    features, shares = zip(*map(model.nodes.parent_split, indices), strict=True)
    records[:, PARENT_FEATURE], records[:, PARENT_SHARE] = features, np.array(shares) / SHARE_STEP
    level = Level(config, above, OpenNodes(indices, records), table.mapper.features)
    centres = model.nodes.values[indices, 0]
    result = run_statement(table, level, centres, _statement, "show the work")
    order = np.lexsort([result[name] for name in ("step", "layout", "feature")])
    found = {}
    for number, index in enumerate(indices.tolist()):
        rows = order[result["node"][order] == number]
        found[index] = {name: column[rows] for name, column in result.items()}
        _check_node(model, index, found[index])
    return found


def _statement(spec: ScoreSpec, melt: list[Cte]) -> Statement:
    spec = replace(spec, all_layouts=True)
    impurity = spec.impurity
    columns = ["node", "feature", "value", "step", "layout" if spec.has_cuts else "0 AS layout"]
    columns += ["n_values", "n_rows", "chosen", "gain", "merit", "gain IS NOT NULL AS allowed"]
    columns += [f"{role}{impurity} AS {role or 'node_'}impurity" for role in ("", "branch_", "conditional_")]
    columns.append("coalesce(priority = winner, FALSE) AS wins")
    columns.append(f"coalesce(merit >= best_merit - {spec.tie}, FALSE) AS ties")
    own = "in" if spec.has_cuts or spec.pools else "n"
    for name in spec.sums:
        columns += [f"all_{name}", f"{own}_{name} AS branch_{name}"]
        columns += [f"out_{name} AS right_{name}"] if spec.has_cuts else []
    if spec.has_cuts:
        columns.append(f"right_{impurity} AS right_impurity")
        columns.append(f"coalesce(gain >= top_gain - {spec.tie}, FALSE) AS cut_ties")
    if spec.params.gain_ratio:
        columns += ["split_info", "charged", f"avg(charged) OVER {spec.over()} AS average_gain"]
    if spec.pools:
        columns.append(f"n_rows < {spec.params.min_rows:.0f} AS pooled")
    return Statement(winner_ctes(spec, melt), f"SELECT {', '.join(columns)}\nFROM winners")


def _models_coding(model: FittedTree, mapper: BinMapper) -> BinMapper:
    """Encode by the model's own bins and column order, since this table may list its columns differently."""
    if mapper.n_rows != model.summary.n_rows:
        raise _other_table(f"it has {mapper.n_rows:,} labelled rows, not {model.summary.n_rows:,}")
    here = {each.name: (each, index) for each, index in zip(mapper.features, mapper.indices, strict=True)}
    for known, found in [
        (model.label, replace(mapper.label, has_missing=model.label.has_missing)),
        *((each, here[each.name][0]) for each in model.features),
    ]:
        if known.has_missing != found.has_missing or not _same_values(known, found):
            raise _other_table(f"column {known.name!r} has other values")
    indices = [here[each.name][1] for each in model.features]
    features = [here[each.name][0] if each.n_omitted else each for each in model.features]
    return replace(mapper, features=features, indices=indices, design_effect=model.summary.design_effect)


def _same_values(known: Feature, found: Feature) -> bool:
    if known.n_omitted:
        found = found.without_values()
    if (known.values, known.exact, known.n_omitted) != (found.values, found.exact, found.n_omitted):
        return False
    return known.categorical or not known.exact or np.array_equal(known.edges, found.edges)


def _check_node(model: FittedTree, index: int, result: LevelResult) -> None:
    nodes, stats = model.nodes, model.nodes.stats[index]
    if len(result["node"]) == 0:
        raise _other_table(f"no row reaches node {index}")
    if model.classes:
        same = np.allclose([result[f"all_{label}"][0] for label in range(len(stats))], stats, rtol=1e-9)
    else:
        rows, total = result["all_rows"][0], result["all_total"][0]
        leeway = 1e-6 * np.sqrt(stats[VARIANCE]) + 1e-12 * abs(stats[MEAN])
        same = np.isclose(rows, stats[ROWS], rtol=1e-9) and abs(total / rows) <= leeway
    if not same:
        raise _other_table(f"node {index} gets other rows")
    if nodes.feature[index] != LEAF:
        won = result["wins"] & result["chosen"] & (result["feature"] == nodes.feature[index])
        if (
            not won.any()
            or abs(result["gain"][won][0] - nodes.gain[index]) > 1e-6 * result["node_impurity"][0]
        ):
            raise _other_table(f"node {index} would split otherwise")


def _other_table(difference: str) -> Id3SqlError:
    return Id3SqlError(
        f"This is not the table that the tree was grown on: {difference}. Give show_work the training table."
    )
