"""A tree as a table of rules, counted on the training rows or on others."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from id3sql.core.errors import Id3SqlError
from id3sql.core.model.fitted import FittedTree
from id3sql.core.model.nodes import LEAF, MEAN, VARIANCE
from id3sql.display.document import TextTable
from id3sql.display.salience import leading_class
from id3sql.display.wording import MAX_VALUES, amount, class_names, count, percent, ratio

if TYPE_CHECKING:
    import pandas as pd

Columns = dict[str, np.ndarray]
# The sums of some labelled rows, by the node where they stop; and their design effect.
NewRows = tuple[np.ndarray, float]

_Z = 1.959964  # Intervals cover 95%.
# Student's t at that level for 1 to 4 degrees of freedom; a series serves beyond.
_T_OF_FEW = np.array([np.nan, 12.706205, 4.302653, 3.182446, 2.776445])


def rules_table(model: FittedTree, new_rows: NewRows | None, positive: Any) -> pd.DataFrame:
    import pandas as pd

    return pd.DataFrame(_columns(model, new_rows, positive))


def rule_records(model: FittedTree) -> list[dict[str, Any]]:
    columns = _columns(model, None, None)
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def rules_text(model: FittedTree) -> str:
    leaves = np.flatnonzero(model.nodes.feature == LEAF)
    return rules_element(
        model, leaves if leading_class(model) is None else ranked_leaves(model)[0], None
    ).text()


def ranked_leaves(model: FittedTree) -> tuple[np.ndarray, str]:
    """All leaves, those first that a reader wants first; and the words for that order."""
    nodes, leading = model.nodes, leading_class(model)
    leaves = np.flatnonzero(nodes.feature == LEAF)
    if leading is None:
        return leaves[np.argsort(-nodes.rows[leaves], kind="stable")], "largest first"
    # By the bound of the rate's interval, so that a leaf of one row does not come first.
    rates, is_rare = nodes.rates[leaves, leading], model.class_shares[leading] <= 0.5
    low, high = _wilson(rates, nodes.rows[leaves] / model.summary.design_effect)
    order = np.lexsort((-nodes.rows[leaves], -low if is_rare else high))
    name = class_names(model.classes)[leading]
    return leaves[order], f"the most surely {'high' if is_rare else 'low'} rate of {name} first"


def rules_element(model: FittedTree, leaves: np.ndarray, max_values: int | None = MAX_VALUES) -> TextTable:
    """The rule comes last, where its length disturbs no other column."""
    leading = leading_class(model)
    figures, predicted = _figures(model, leaves, None, leading), model.node_predictions[leaves].tolist()
    shown: dict[str, Callable[[Any], str]] = {"rows": count, "share": percent}
    if model.classes:
        predictions = list(map(class_names(model.classes).__getitem__, predicted))
        shown["rate"] = percent
    else:
        predictions = [amount(mean, np.sqrt(model.nodes.stats[0, VARIANCE])) for mean in predicted]
        shown["sd"] = amount
    shown["lift"] = ratio
    rules = [model.rule(leaf, max_values) for leaf in leaves]
    cells = [map(write, figures[name].tolist()) for name, write in shown.items()]
    columns = {"node": map(str, leaves), "prediction": predictions, **dict(zip(shown, cells, strict=True))}
    header = [*columns, "rule"]
    if leading is not None:
        columns = {name: columns[name] for name in ("node", "rate", "lift", "rows", "share", "prediction")}
        header = ["node", f"rate of {class_names(model.classes)[leading]}", *list(columns)[2:], "rule"]
    rows = list(zip(*columns.values(), rules, strict=True))
    return TextTable(header, rows, words=(header.index("prediction"), len(columns)))


def _columns(model: FittedTree, new_rows: NewRows | None, positive: Any) -> dict[str, list[Any]]:
    if positive is not None and not model.classes:
        raise Id3SqlError("positive names a class, but this is a regression tree. Leave it out.")
    positive = model.options.positive if positive is None else positive
    label = None if positive is None else model.label.index_of(positive, "positive")
    nodes, (sums, design_effect) = model.nodes, new_rows or (None, 1.0)
    is_leaf = nodes.feature == LEAF
    ends = np.flatnonzero(is_leaf if sums is None else is_leaf | sums.any(axis=1))
    if label is not None:
        # Ranking by the new rows' own rates would make noise look like a good order.
        ends = ends[np.lexsort((-nodes.rows[ends], -nodes.rates[ends, label]))]
    predicted = model.node_predictions[ends].tolist()
    columns: dict[str, list[Any]] = {
        "node_id": ends.tolist(),
        "rule": [
            model.rule(node) if is_leaf[node] else _stopping_rule(model, node) for node in ends.tolist()
        ],
        "prediction": [model.classes[each] for each in predicted] if model.classes else predicted,
    }
    figures = _figures(model, ends, sums, label, design_effect)
    return columns | {name: each.tolist() for name, each in figures.items()}


def _stopping_rule(model: FittedTree, node: int) -> str:
    unseen = f"{model.features[model.nodes.feature[node]].name} has a value not seen here"
    return f"{model.rule(node)} and {unseen}" if node else unseen


def _figures(
    model: FittedTree,
    ends: np.ndarray,
    sums: np.ndarray | None,
    label: int | None,
    design_effect: float = 1.0,
) -> Columns:
    """`sums` are those of new rows; without them the training rows are counted."""
    if sums is None:
        rows, total = model.nodes.rows[ends], model.nodes.rows[0]
    else:
        weights = sums.sum(axis=1) if model.classes else sums[:, 0]
        rows, total = weights[ends], weights.sum()
    figures = {"rows": rows if np.any(rows % 1) else rows.astype(np.int64), "share": rows / total}
    with np.errstate(divide="ignore", invalid="ignore"):  # A rule that no row meets has no rate.
        if model.classes:
            return figures | _rates(model, ends, sums, label, rows / design_effect)
        return figures | _means(model, ends, sums, rows / design_effect)


def _rates(
    model: FittedTree, ends: np.ndarray, sums: np.ndarray | None, label: int | None, evidence: np.ndarray
) -> Columns:
    counts = (model.nodes.stats if sums is None else sums)[ends]
    classes = model.node_predictions[ends] if label is None else np.full(len(ends), label)
    hits, rows = counts[np.arange(len(ends)), classes], counts.sum(axis=1)
    totals = model.nodes.stats[0] if sums is None else sums.sum(axis=0)
    rate = hits / rows
    figures = {"rate": rate}
    if sums is not None:
        figures["rate_low"], figures["rate_high"] = _wilson(rate, evidence)
        figures["training_rate"] = model.nodes.rates[ends, classes]
    figures["lift"] = rate / (totals[classes] / totals.sum())
    if label is not None:
        figures["cumulative_share"] = np.cumsum(rows) / rows.sum()
        figures["cumulative_positives"] = np.cumsum(hits) / hits.sum()
    return figures


def _wilson(rate: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    pull = _Z**2 / rows
    middle, reach = rate + pull / 2, np.sqrt(pull * rate * (1 - rate) + pull**2 / 4)
    return np.clip((middle - reach) / (1 + pull), 0, rate), np.clip((middle + reach) / (1 + pull), rate, 1)


def _means(model: FittedTree, ends: np.ndarray, sums: np.ndarray | None, evidence: np.ndarray) -> Columns:
    stats = model.nodes.stats
    overall = centre = stats[0, MEAN]
    if sums is None:
        figures = {"mean": stats[ends, MEAN], "sd": np.sqrt(stats[ends, VARIANCE])}
    else:
        rows, total, squares = sums[ends].T
        mean, sd = centre + total / rows, np.sqrt(np.maximum(squares / rows - (total / rows) ** 2, 0))
        reach = _student(evidence - 1) * sd / np.sqrt(evidence - 1)
        figures = {"mean": mean, "mean_low": mean - reach, "mean_high": mean + reach, "sd": sd}
        overall = centre + total.sum() / rows.sum()
    return figures | {"lift": figures["mean"] / (overall if overall > 0 else np.nan)}


def _student(freedom: np.ndarray) -> np.ndarray:
    series = _Z + 2.372271 / freedom + 2.822499 / freedom**2 + 2.555850 / freedom**3 + 1.589534 / freedom**4
    return np.where(freedom < 5, _T_OF_FEW[np.clip(freedom, 0, 4).astype(int)], series)
