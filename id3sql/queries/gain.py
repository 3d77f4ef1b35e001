"""One node's gain table, as a query over the user's own table.

Only the melt and the last SELECT are its own. The counting and the arithmetic are those of training.
"""

from __future__ import annotations

import re
from dataclasses import replace

import numpy as np

from id3sql.core.data.bin_mapper import WEIGHT_STEP
from id3sql.core.data.bins import Feature
from id3sql.core.data.columns import to_python
from id3sql.core.errors import Id3SqlError
from id3sql.core.model.conditions import show
from id3sql.core.model.fitted import FittedTree
from id3sql.core.model.nodes import LEAF, MEAN
from id3sql.core.model.split_params import split_params
from id3sql.core.sql import literals
from id3sql.core.sql.dialects import Cte, Dialect, Statement, dialect_named, double
from id3sql.queries.columns import own_columns
from id3sql.queries.predicates import Columns, SqlColumn, path_predicates
from id3sql.queries.score import score_ctes
from id3sql.queries.score_spec import ScoreSpec
from id3sql.queries.step import counts_cte

# The score CTEs have columns of their own with these endings, such as n_rows and n_values.
_TAKEN_ENDINGS = ("rows", "values", "large", "total", "squares", "lowest", "highest")
_INFINITY = "CAST('inf' AS DOUBLE)"


def gain_query(model: FittedTree, node_id: int, table: str, dialect: str) -> str:
    spec = replace(scoring_for(model, dialect), parent_splits=[model.nodes.parent_split(node_id)])
    body = Statement(gain_ctes(model, spec, node_id, table), gain_table(model, spec)).text
    return literals.finished(f"{_heading(model, spec, node_id)}\n{body}")


def scoring_for(model: FittedTree, dialect: str) -> ScoreSpec:
    spoken = dialect_named(dialect)
    if not spoken.melt:
        raise Id3SqlError(
            f"A gain query is written for 'spark' or 'duckdb', the engines that train, not {dialect!r}."
        )
    if model.in_forest:
        raise Id3SqlError(
            "A forest's tree grew on a random sample of rows and features, which no query over the table "
            "repeats. Fit a single tree to check its gains."
        )
    return ScoreSpec(
        spoken,
        split_params(model.options, len(model.classes), len(model.features), model.summary.design_effect),
        [feature.as_split() for feature in model.features],
        feature_literals=[literals.text(spoken, feature.name) for feature in model.features],
        class_literals=[literals.literal(spoken, label) for label in model.label.values],
        class_names=_class_endings(model.label),
        class_weights=model.class_weights.tolist(),
        is_missing="value IS NULL",
        by_node=False,
    )


def gain_ctes(model: FittedTree, spec: ScoreSpec, node_id: int, table: str) -> list[Cte]:
    """Ends in `ranked`, where the `chosen` row of each feature has its gain and its `index_in_tie`."""
    weighted = bool(model.options.weight or model.options.frequency)
    counts = counts_cte(["label", "feature", "priority", "value"], "melted", not model.classes, weighted)
    ties = f"CASE WHEN merit >= max(merit) OVER () - {spec.tie} THEN priority END AS place_in_tie"
    columns = own_columns(spec.dialect, [*model.features, model.label], model.file_defaults)
    melted = _melted(model, spec, columns, node_id, table)
    ctes = [*_edges(spec, columns, table), melted, counts, *score_ctes(spec)]
    ctes.append(
        Cte(
            "ranked", "Of the features that tie for the best, the earliest column wins", ["*", ties], "scored"
        )
    )
    if spec.has_sets:
        listed = spec.dialect.joined.format("coalesce(value, 'missing')")
        source = "scored\nWHERE NOT goes_right\nGROUP BY feature"
        ctes.append(Cte("sets", "The categories that go left", ["feature", f"{listed} AS left_set"], source))
    return ctes


def gain_table(model: FittedTree, spec: ScoreSpec) -> str:
    """The last SELECT: a row for each feature, the winner first."""
    impurity = spec.impurity
    columns = ["feature", *([f"{_split(model, spec)} AS split"] if spec.has_cuts else []), impurity]
    columns += [f"{impurity} - coalesce(gain, 0) AS conditional_{impurity}", "coalesce(gain, 0) AS gain"]
    columns += ["coalesce(gain / nullif(split_info, 0), 0) AS gain_ratio"] if spec.params.gain_ratio else []
    columns += ["merit"] if spec.params.gain_ratio or spec.has_many_valued else []
    source = "ranked" + (" LEFT JOIN sets USING (feature)" if spec.has_sets else "")
    source += " CROSS JOIN id3sql_bins" if _binned(spec) else ""
    select = ",\n  ".join(column.replace("\n", "\n  ") for column in columns)
    order = "place_in_tie NULLS LAST, merit DESC NULLS LAST, priority"
    return f"SELECT {select}\nFROM {source}\nWHERE chosen\nORDER BY {order}"


def _heading(model: FittedTree, spec: ScoreSpec, node_id: int) -> str:
    feature, gain = model.nodes.feature[node_id], model.nodes.gain[node_id]
    outcome = f"It splits on {model.features[feature].name}, with a gain of {gain:.4g}."
    outcome = "It is a leaf." if feature == LEAF else outcome
    lines = [f"The gain of each feature at node {node_id} ({model.rule(node_id)}), best first.", outcome]
    if spec.has_cuts and not all(feature.categorical for feature in spec.features):
        lines.append("`split` ends at the last value or bin on the left; the tree cuts in the gap after it.")
    return "\n".join(map(literals.comment, [*lines, *class_legend(model, spec)]))


def class_legend(model: FittedTree, spec: ScoreSpec) -> list[str]:
    """What the count columns mean, unless their names say so."""
    pairs = zip(spec.class_names, map(show, model.classes), strict=True)
    return [f"n_{ending} counts {model.label.name} = {shown}" for ending, shown in pairs if ending != shown]


def _class_endings(label: Feature) -> list[str]:
    """The classes' own names if all are fit for a column's name, and else class1, class2 and so on."""
    endings = [show(value).lower() for value in label.values]
    fit = all(re.fullmatch(r"[a-z0-9_]{1,30}", each) and each not in _TAKEN_ENDINGS for each in endings)
    if fit and len(set(endings)) == len(endings):
        return endings
    return [f"class{index + 1}" for index in range(len(endings))]


def _binned(spec: ScoreSpec) -> dict[int, Feature]:
    """The features that melt to the number of their bin, by place. A plain number stands for itself."""
    return {
        index: each
        for index, each in enumerate(spec.features)
        if not each.categorical and not _stands_for_itself(each)
    }


def _stands_for_itself(feature: Feature) -> bool:
    if feature.n_omitted:  # Floats may include an infinity, which would be taken for a missing cell.
        return feature.type != "float" and feature.edges.dtype.kind == "f"
    is_plain = feature.exact and feature.edges.dtype.kind == "f" and np.isfinite(feature.edges).all()
    return len(feature.edges) == 0 or bool(is_plain)


def _edges(spec: ScoreSpec, columns: Columns, table: str) -> list[Cte]:
    dialect, select, source = spec.dialect, [], "(SELECT 1) AS one_row"
    for index, feature in _binned(spec).items():
        if feature.n_omitted:  # The model does not keep them, so they are read from the table.
            column = columns[feature.name]
            array = f"array_sort(array_agg(DISTINCT {column.value}) FILTER (WHERE {column.present().sql}))"
            source = literals.table_name(dialect, table)
        else:
            edges = [
                literals.literal(dialect, to_python(edge, feature.type)) for edge in feature.edges.tolist()
            ]
            array = dialect.array.format(
                ",\n".join(", ".join(edges[start : start + 8]) for start in range(0, len(edges), 8))
            )
        select.append(f"{literals.comment(feature.name)}\n{array} AS id3sql_edges{index}")
    comment = "The upper edges of the bins that training put these columns in"
    return [Cte("id3sql_bins", comment, select, source)] if select else []


def _melted(model: FittedTree, spec: ScoreSpec, columns: Columns, node_id: int, table: str) -> Cte:
    dialect, label, binned = spec.dialect, columns[model.label.name], _binned(spec)
    tests = [label.present().sql, *path_predicates(model, node_id, columns)]
    select = [f"{label.value} AS label"]
    if not model.classes:  # Sums of squares about the node's mean lose no digits.
        centre = double(model.nodes.stats[node_id, MEAN])
        select = [f"CAST({label.value} AS DOUBLE) AS target", f"{centre} AS centre"]
    factors = []
    for name, scale in ((model.options.weight, model.summary.weight_scale), (model.options.frequency, None)):
        if name is not None:
            factors.append(_weight(dialect, literals.column_name(dialect, name), scale))
            tests.append(f"{literals.column_name(dialect, name)} > 0")
    select += [f"{' * '.join(factors)} AS weight"] if factors else []
    if any(feature.has_lookalikes for feature in model.features):  # The melt gives all text one collation.
        columns = {name: replace(each, may_be_collated=each.type == "text") for name, each in columns.items()}
    values = [
        _value(columns[feature.name], feature, f"id3sql_edges{index}" if index in binned else None)
        for index, feature in enumerate(model.features)
    ]
    names = spec.feature_literals
    rows = (
        f"{index}, {name}, {value}" for index, (name, value) in enumerate(zip(names, values, strict=True))
    )
    parts = {"rows": ",\n".join(rows), "names": ", ".join(names), "values": ",\n".join(values)}
    select += [item.format(count=len(values), **parts) for item in dialect.melt]
    source = literals.table_name(dialect, table) + (" CROSS JOIN id3sql_bins" if binned else "")
    where = "\n  AND ".join(tests)
    return Cte("melted", "Melt: a row for each cell of the node's rows", select, f"{source}\nWHERE {where}")


def _weight(dialect: Dialect, column: str, scale: float | None) -> str:
    """Sampling weights are rescaled and rounded as in `BinMapper`."""
    weight = f"CAST({column} AS DOUBLE)"
    if scale is None:
        return weight
    steps = double(1 / WEIGHT_STEP)
    return f"greatest({dialect.round_to_even.format(f'{weight} * {double(scale)} * {steps}')}, 1) / {steps}"


def _value(column: SqlColumn, feature: Feature, edges: str | None) -> str:
    """A cell as text, so that all features share one column; NULL if it is missing."""
    cell, may_be_nan = column.value, bool(column.is_nan)
    if feature.ordered:
        arms = (f"WHEN {column.among([level])} THEN '{rank}'" for rank, level in enumerate(feature.values, 1))
        return "\n  ".join(["CASE", *arms]) + "\nEND"
    if edges:
        cell = column.dialect.count_below.format(array=edges, value=cell)
    elif not feature.categorical and not len(feature.edges) + feature.n_omitted:
        cell = "0"  # Training saw at most one value, so all share a bin.
    elif may_be_nan:
        cell = f"CAST({cell} AS DOUBLE) + 0"  # Adding 0 turns -0.0 into 0.0.
    is_text = column.may_be_collated and cell != column.reference
    as_text = cell if is_text else f"CAST({cell} AS STRING)"
    needs_test = feature.has_missing and (may_be_nan or cell != column.value)
    return f"CASE WHEN {column.present().sql} THEN {as_text} END" if needs_test else as_text


def _split(model: FittedTree, spec: ScoreSpec) -> str:
    """The test that leads to the left branch of each feature's best split."""
    arms = ["WHEN gain IS NULL THEN NULL"]
    categories = spec.among(lambda feature: feature.categorical)
    in_words = "'in {' || left_set || '}'" if spec.has_sets else "'a branch per value'"
    if categories == "TRUE":
        return f"CASE WHEN gain IS NOT NULL THEN {in_words} END"
    if categories != "FALSE":
        arms.append(f"WHEN NOT is_number THEN {in_words}")
    ending = ""
    if spec.has_numeric_gaps:
        arms.append(f"WHEN next_pos = {_INFINITY} THEN 'is not missing'")
        ending = " || CASE WHEN layout = 1 THEN ' or missing' ELSE '' END"
    for index in _binned(spec):
        edge = spec.dialect.element.format(array=f"id3sql_edges{index}", index="CAST(value AS INT)")
        arms.append(
            f"WHEN feature = {spec.feature_literals[index]} THEN '<= ' || CAST({edge} AS STRING){ending}"
        )
    for name, feature in zip(spec.feature_literals, model.features, strict=True):
        if feature.ordered:
            levels = ", ".join(literals.text(spec.dialect, show(level)) for level in feature.values)
            level = spec.dialect.element.format(
                array=spec.dialect.array.format(levels), index="CAST(value AS INT) - 1"
            )
            arms.append(f"WHEN feature = {name} THEN '<= ' || {level}{ending}")
    return "\n  ".join(["CASE", *arms, f"ELSE '<= ' || value{ending}"]) + "\nEND"
