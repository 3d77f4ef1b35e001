"""A model as text for a terminal, and as a dictionary for JSON."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from id3sql.core.model.fitted import FittedForest, FittedModel, FittedTree
from id3sql.display.document import as_text
from id3sql.display.folding import Top, checked_limit
from id3sql.display.rules import rule_records
from id3sql.display.summary import ranked, summary_elements, title
from id3sql.display.wording import MOST_VALUES, printable

SEE_ALL = "To see all: print(model.to_text()), or id3sql show MODEL.json."


def model_text(model: FittedModel, max_lines: int | None = None) -> str:
    """`max_lines` bounds the tree's lines; without it, every node and every category is listed."""
    parts = [printable(title(model))]
    if isinstance(model, FittedTree):
        top = Top(model, math.inf if max_lines is None else checked_limit("max_lines", max_lines))
        parts.append("\n".join(_tree_lines(top, None if max_lines is None else MOST_VALUES)))
        parts += [f"{top.note()} {SEE_ALL}"] if top.note() else []
    return "\n\n".join([*parts, as_text(summary_elements(model))])


def describe(model: FittedModel) -> dict[str, Any]:
    from id3sql.io.writing import json_ready

    described: dict[str, Any] = {
        "kind": "forest" if model.is_forest else "tree",
        "label": model.label.name,
        "classes": list(model.classes),
        "features": [feature.name for feature in model.features],
        "options": model.options.to_save(model.is_forest),
        **{name: value for name, value in vars(model.summary).items() if name not in ("notes", "seconds")},
        "held_out": model.held_out and model.held_out.to_dict(),
        "feature_importances": dict(ranked(model, model.importances)),
    }
    if isinstance(model, FittedTree):
        described.update(n_leaves=model.n_leaves, depth=model.depth)
        described["training_accuracy" if model.classes else "training_r2"] = model.training_score
        described["rules"] = rule_records(model)
    elif isinstance(model, FittedForest):
        figures = model.figures
        described.update(
            oob_score=model.oob_score,
            oob_curve=[{"n_estimators": size, "oob_score": score} for size, score in figures.curve],
            permutation_importances=dict(ranked(model, figures.permutation)) if figures.permutation else None,
            search_results=[dict(zip(model.search_columns, each, strict=True)) for each in figures.search],
        )
    return json_ready(described)  # type: ignore[return-value]


def node_line(top: Top, node: int, most_values: int | None = MOST_VALUES) -> str:
    """An arrow marks a leaf's prediction; a node that splits shows what it would predict after a colon."""
    test = top.condition(node).describe(most_values) if node else "all rows"
    line = f"[{node}] {test}{' →' if top.is_leaf(node) else ':'} {top.prediction(node)} ({top.support(node)})"
    return printable(line + (f" … {top.folded_words(node)}" if top.is_folded(node) else ""))


def other_branches_line(top: Top, node: int) -> str:
    other = top.other_branches(node)
    return "" if other is None else f"… {other[0]} ({other[1]})"


def _tree_lines(top: Top, most_values: int | None) -> Iterator[str]:
    last_children = {shown[-1] for node, shown in top.children.items() if not top.other_branches(node)}
    margins = [""]  # What precedes the connector at each depth.
    for node, depth, closing in top.depth_first():
        if closing:
            if other := other_branches_line(top, node):
                yield f"{margins[depth]}└─ {other}"
        elif node == 0:
            yield node_line(top, node)
        else:
            connector, stem = ("└─ ", "   ") if node in last_children else ("├─ ", "│  ")
            margins[depth:] = [margins[depth - 1] + stem]
            yield margins[depth - 1] + connector + node_line(top, node, most_values)
