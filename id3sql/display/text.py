"""A model as text for a terminal."""

from __future__ import annotations

import math
from collections.abc import Iterator

from id3sql.core.model.fitted import FittedModel, FittedTree
from id3sql.display.document import as_text
from id3sql.display.folding import FoldedTree, checked_limit
from id3sql.display.summary import summary_elements, title
from id3sql.display.wording import MAX_VALUES, printable

SEE_ALL = "To see all: print(model.to_text()), or id3sql show MODEL.json."


def model_text(model: FittedModel, max_lines: int | None = None) -> str:
    """`max_lines` bounds the tree's lines; without it, every node and every category is listed."""
    parts = [printable(title(model))]
    if isinstance(model, FittedTree):
        top = FoldedTree(model, math.inf if max_lines is None else checked_limit("max_lines", max_lines))
        parts.append("\n".join(_tree_lines(top, None if max_lines is None else MAX_VALUES)))
        parts += [f"{top.note()} {SEE_ALL}"] if top.note() else []
    return "\n\n".join([*parts, as_text(summary_elements(model))])


def node_line(top: FoldedTree, node: int, max_values: int | None = MAX_VALUES) -> str:
    """A leaf has an arrow before its outcome, and a node that splits has a colon."""
    test = top.condition(node).describe(max_values) if node else "all rows"
    line = f"[{node}] {test}{' →' if top.is_leaf(node) else ':'} {top.outcome(node)}"
    return printable(line + (f" … {top.folded_words(node)}" if top.is_folded(node) else ""))


def other_branches_line(top: FoldedTree, node: int) -> str:
    other = top.other_branches(node)
    return "" if other is None else f"… {other[0]} ({other[1]})"


def _tree_lines(top: FoldedTree, max_values: int | None) -> Iterator[str]:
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
            yield margins[depth - 1] + connector + node_line(top, node, max_values)
