"""A tree in Graphviz's language, with the picture's words and colours."""

from __future__ import annotations

import math

from id3sql.core.model.fitted import FittedTree
from id3sql.display.folding import FoldedTree, checked_limit
from id3sql.display.palette import EDGE, Palette, box_lines
from id3sql.display.svg import edge_width
from id3sql.display.wording import MAX_VALUES, printable, shortened

_LONGEST_LINE = 200


def tree_dot(model: FittedTree, max_nodes: int | None = None) -> str:
    """The whole tree, unless `max_nodes` is given."""
    top = FoldedTree(model, math.inf if max_nodes is None else checked_limit("max_nodes", max_nodes))
    palette, rows = Palette(top), model.nodes.rows
    lines = [
        f'node [shape=box, style="rounded,filled", color="{EDGE}", fontname="Helvetica"]',
        f'edge [arrowhead=none, color="{EDGE}", fontname="Helvetica"]',
        "ordering=out",
        *([f"label={_quoted(top.note())}"] if top.note() else []),
    ]
    for node, _, closing in top.depth_first():
        if closing:
            if other := top.other_branches(node):
                lines += [f"more{node} [label={_quoted(*other)}, style=dashed]", f"{node} -> more{node}"]
            continue
        words = box_lines(top, node)
        if not top.is_leaf(node):
            words.append(top.folded_words(node) if top.is_folded(node) else f"{top.feature(node)}?")
        lines.append(f'{node} [label={_quoted(*words)}, fillcolor="{palette.fill(node)}"]')
        if node:
            test = _quoted(" " + top.condition(node).test(MAX_VALUES))
            width = edge_width(rows[node] / rows[0])
            lines.append(f"{model.parents[node]} -> {node} [label={test}, penwidth={width:.1f}]")
    return "digraph tree {\n" + "".join(f"  {line};\n" for line in lines) + "}\n"


def _quoted(*lines: str) -> str:
    """Graphviz reads HTML entities even in a plain label."""
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    escaped = (shortened(printable(line), _LONGEST_LINE).translate(escapes) for line in lines)
    return '"' + "\\n".join(escaped) + '"'
