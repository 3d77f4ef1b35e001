"""A model as a query that predicts. Each new column is one expression over the user's own columns."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import cast

import numpy as np
import pyarrow.compute as pc

from id3sql.core.errors import Id3SqlError
from id3sql.core.limits import MAX_SQL_BRANCHES
from id3sql.core.model.fitted import FittedModel, FittedTree
from id3sql.core.model.outputs import CLASS_TIE, Cutoff, Outputs, decide
from id3sql.core.sql import literals
from id3sql.core.sql.dialects import Dialect, dialect_named, double, long_sum
from id3sql.queries.cases import CaseWriter
from id3sql.queries.columns import own_columns
from id3sql.queries.explanations import rule_expression
from id3sql.queries.predicates import Columns, node_filters
from id3sql.queries.statement import LARGE_FROM_TESTS

_VALUES_PER_BRANCH = 10  # This many listed categories are about as long as a branch.


def export_sql(model: FittedModel, table: str, dialect: str, outputs: Outputs, expression: bool) -> str:
    """With `expression`, the prediction alone; or if there are further outputs, the list of select items."""
    target = dialect_named(dialect)
    features = outputs.features_read(model)
    outputs.refuse_clashes((each.name for each in features), ignore_case=not target.folds_case)
    columns = own_columns(target, features, model.file_defaults)
    source = target.from_table.format(literals.table_name(target, table))
    return prediction_query(model, target, source, columns, outputs, expression)


def prediction_query(
    model: FittedModel,
    target: Dialect,
    source: str,
    columns: Columns,
    outputs: Outputs,
    expression: bool = False,
) -> str:
    names = _output_names(target, [each.name for each in model.features], outputs.names)
    labels = [literals.literal(target, label) for label in model.classes]
    expressions = output_expressions(
        model, outputs, target, columns, labels, comments=model.learner == "tree"
    )
    if labels:
        expressions[0] = literals.cast_number(target, expressions[0], model.label_type)
    sql = expressions[0] if expression and len(names) == 1 else _select_items(target, expressions, names)
    sql = sql if expression else f"SELECT *,\n{_indented(sql)}\nFROM {source}"
    if target.max_query_length and len(sql) > target.max_query_length:
        raise Id3SqlError(
            f"As SQL this model has {len(sql):,} characters, and {target.name} takes at most "
            f"{target.max_query_length:,}. Ask for the prediction alone, or fit with a lower max_leaves or "
            "fewer trees."
        )
    return literals.finished(sql)


def where_clauses(model: FittedTree, nodes: Sequence[int], dialect: str, stopping: bool = False) -> list[str]:
    """`node_filters`, over the user's own columns."""
    columns = own_columns(dialect_named(dialect), model.used_features, model.file_defaults)
    return list(map(literals.finished, node_filters(model, nodes, columns, stopping)))


def output_expressions(
    model: FittedModel,
    outputs: Outputs,
    dialect: Dialect,
    columns: Columns,
    labels: Sequence[str],
    comments: bool,
) -> list[str]:
    """An expression for each of `outputs.names`. The prediction is one of `labels`, or else a double."""
    outputs.refuse_shap("Leave them out, or predict on a DataFrame or a file, with the default method.")
    if outputs.refuses_unseen:
        raise Id3SqlError(
            "on_unseen='error' is not available as SQL, where every row gets a prediction. "
            "Leave it out, or predict on a DataFrame or a file, with the default method."
        )
    _refuse_if_too_large(model, outputs)
    writers = [CaseWriter(model.features, tree, columns, comments) for tree in model.nodes_by_tree]
    values = [tree.values for tree in model.nodes_by_tree]
    ensemble, width = model.ensemble, values[0].shape[1]

    @functools.cache
    def raw_score(column: int) -> str:
        terms = (
            [literals.number(dialect, ensemble.base[column].item())] if model.learner == "boosting" else []
        )
        for tree, (writer, own) in enumerate(zip(writers, values, strict=True)):
            if 0 <= (index := column - ensemble.first_column(tree, width)) < width:
                terms.append(writer.case(_numbers(dialect, own[:, index])))
        total = terms[0] if len(terms) == 1 else "(\n" + _indented(long_sum(terms, "\n")) + "\n)"
        return total if ensemble.divisor == 1 else f"{total} / {ensemble.divisor}"

    def score(label: int) -> str:
        """The class's probability, or the value."""
        if ensemble.link == "identity":
            return raw_score(label)
        if ensemble.link == "logistic":
            return f"1 / (1 + {_exp(dialect, ('-' if label else '') + raw_score(0))})"
        powers = [_exp(dialect, raw_score(column)) for column in range(len(ensemble.base))]
        return powers[0] if ensemble.link == "exp" else f"{powers[label]} / ({long_sum(powers)})"

    if not labels:
        prediction = score(0)
    elif (len(writers) == 1 and ensemble.link == "identity") or len(labels) == 1:
        prediction = writers[0].case(
            [labels[each] for each in decide(values[0], model.class_weights, outputs.cutoff)]
        )
    elif len(labels) == 2:
        positive, threshold = outputs.cutoff or _even_odds(model.class_weights)
        least = literals.number(dialect, threshold)
        test = f"{score(positive)} >= {least} - {double(CLASS_TIE)}"
        prediction = f"CASE WHEN {test} THEN {labels[positive]} ELSE {labels[1 - positive]} END"
    else:
        # Softmax's classes share one divisor, so its raw scores decide.
        is_raw = ensemble.link == "softmax"
        prediction = _vote(
            dialect, labels, list(map(raw_score, range(len(labels)))), model.class_weights, is_raw
        )
    expressions = [prediction]
    if outputs.interval is not None and model.intervals is not None:
        spreads = model.intervals.spread
        writer = CaseWriter(model.features, spreads, columns, comments=False)
        spread = writer.case(_numbers(dialect, spreads.values[:, 0]))
        factors = model.intervals.factors(outputs.interval)
        expressions += [f"{prediction} + {literals.number(dialect, each)} * {spread}" for each in factors]
    expressions += map(score, range(len(outputs.probabilities)))
    if outputs.explanation:
        tree = cast("FittedTree", model)
        nodes = range(len(tree.nodes))
        expressions.append(writers[0].case([str(node) for node in nodes]))
        expressions.append(writers[0].case([rule_expression(tree, node, dialect, columns) for node in nodes]))
    if columns and sum(each.count("WHEN ") for each in expressions) >= LARGE_FROM_TESTS:  # In all together.
        column = next(iter(columns.values())).reference
        expressions = [
            dialect.large_expression.format(expression=each, column=column) for each in expressions
        ]
    return expressions


def _output_names(dialect: Dialect, features: list[str], names: list[str]) -> list[str]:
    """With _ for each character that the dialect forbids. No two columns may end up with one name."""
    allowed = names
    if dialect.not_in_alias:
        allowed = pc.replace_substring_regex(names, dialect.not_in_alias, "_").to_pylist()
    seen: dict[str, str] = {}
    for name, written in zip(features + names, features + allowed, strict=True):
        key = written.casefold() if dialect.not_in_alias else literals.column_name(dialect, written)
        if seen.setdefault(key, name) != name:
            raise Id3SqlError(
                f"In {dialect.name}, {seen[key]!r} and {name!r} would be the same column. "
                "Rename one of these columns or classes."
            )
    return allowed


def _refuse_if_too_large(model: FittedModel, outputs: Outputs) -> None:
    """Counted from the trees' sizes, before any text is written."""
    trees, n_classes = model.nodes_by_tree, len(model.classes)
    n_branches = sum(len(tree) - 1 + int(tree.code_count.sum()) // _VALUES_PER_BRANCH for tree in trees)
    n_for_prediction = n_classes if model.is_forest and len(trees) > 1 and n_classes > 2 else 1
    n_copies = (
        n_for_prediction
        + len(outputs.probabilities)
        + (model.ensemble.link == "softmax") * bool(outputs.probabilities)
    )
    n_copies += len(outputs.explanation) + len(outputs.bounds)
    if n_branches * n_copies <= MAX_SQL_BRANCHES:
        return
    if n_branches * n_for_prediction <= MAX_SQL_BRANCHES:
        remedy = "Ask for the prediction alone, without probabilities, interval or explain"
    else:
        # A tree has fewer than two branches for each leaf.
        n_leaves = max(MAX_SQL_BRANCHES // (2 * n_copies * len(trees)), 2)
        remedy = f"Fit with max_leaves={n_leaves} or less" + (", or fewer trees" if len(trees) > 1 else "")
    raise Id3SqlError(
        f"As SQL this model would have {n_branches * n_copies:,} branches, and the limit is "
        f"{MAX_SQL_BRANCHES:,}, since databases cannot plan a query so large. {remedy}. "
        "Or use predict with its default method, which has no such limit."
    )


def _even_odds(class_weights: np.ndarray) -> Cutoff:
    """Two probabilities add up to 1, so one of them decides, and the trees are written only once."""
    first, second = class_weights.tolist()
    return Cutoff(0, second / (first + second))


def _exp(dialect: Dialect, power: str) -> str:
    """PostgreSQL raises an error if a double overflows or underflows, so there the power is bounded."""
    return f"exp(least(greatest({power}, -300), 300))" if dialect.name == "postgres" else f"exp({power})"


def _vote(
    dialect: Dialect, labels: Sequence[str], scores: list[str], class_weights: np.ndarray, are_logs: bool
) -> str:
    operator, weights = ("+", np.log(class_weights)) if are_logs else ("*", class_weights)
    class_weighted = [
        score if plain == 1 else f"{score} {operator} {literals.number(dialect, weight)}"
        for score, plain, weight in zip(scores, class_weights, weights.tolist(), strict=True)
    ]
    tie = double(CLASS_TIE)
    classes = [
        {"index": index, "label": label, "score": score, "tie": tie}
        for index, (label, score) in enumerate(zip(labels, class_weighted, strict=True))
    ]
    lists = (_indented(",\n".join(map(item.format_map, classes))) for item in dialect.class_lists)
    return dialect.first_best.format(
        *lists, labels=", ".join(labels), scores=_indented(",\n".join(class_weighted)), tie=tie
    )


def _select_items(dialect: Dialect, expressions: list[str], names: list[str]) -> str:
    pairs = list(zip(expressions, names, strict=True))
    if any(literals.is_substituted(dialect, name) for name in names):  # Only a string can hold such a name.
        fields = ",\n".join(f"{literals.text(dialect, name)}, {each}" for each, name in pairs)
        return f"inline(array(named_struct(\n{_indented(fields)}\n)))"
    return ",\n".join(f"{each} AS {literals.alias(dialect, name)}" for each, name in pairs)


def _numbers(dialect: Dialect, values: np.ndarray) -> list[str]:
    distinct, indices = np.unique(values, return_inverse=True)
    written = [literals.number(dialect, value) for value in distinct.tolist()]
    return [written[index] for index in indices.tolist()]


def _indented(sql: str) -> str:
    return "  " + sql.replace("\n", "\n  ")
