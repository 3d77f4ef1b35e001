"""A picture of a tree. Every word sits on a fill of its own, so the picture suits light and dark pages."""

from __future__ import annotations

import math
from dataclasses import dataclass

from id3sql.core.model.conditions import Condition
from id3sql.core.model.fitted import FittedTree
from id3sql.display.folding import FoldedTree, checked_limit
from id3sql.display.layout import centres, clipped, text_width, wrapped
from id3sql.display.palette import EDGE, INK, Palette, box_lines
from id3sql.display.summary import title
from id3sql.display.text import node_line
from id3sql.display.wording import MAX_VALUES, markup, printable

_MAX_LEAVES_SHOWN = 12
_FONT = "Helvetica, Arial, 'Liberation Sans', sans-serif"
_SIZE, _BOLD_SIZE, _BOLD_WIDTH = 11, 13, 14  # Bold text is as wide as plain text of _BOLD_WIDTH.
_LINE_HEIGHT, _PADDING, _MARGIN = 14, 6, 8
_WIDEST_TEXT = 132
_STRIP_HEIGHT, _EDGE_HEIGHT, _STEM_HEIGHT = 20, 34, 6
_LABEL, _SLATE = "#eef0f3", "#3b4450"


@dataclass(frozen=True)
class _Card:
    """The test that leads to a node, its box, and under the box a strip with the column it splits on."""

    test: list[str]
    lines: list[str]
    fill: str
    share: float
    tooltip: str
    strip: str = ""
    folded: bool = False

    @property
    def box_width(self) -> float:
        widths = [text_width(self.lines[0], _BOLD_WIDTH), text_width(self.strip, _SIZE + 1)]
        return max(*widths, *(text_width(line, _SIZE) for line in self.lines[1:])) + 2 * _PADDING

    @property
    def test_width(self) -> float:
        return max((text_width(line, _SIZE) for line in self.test), default=0) + 2 * _PADDING

    @property
    def test_height(self) -> float:
        return len(self.test) * _LINE_HEIGHT + 4 + _STEM_HEIGHT if self.test else 0

    @property
    def box_height(self) -> float:
        return len(self.lines) * _LINE_HEIGHT + 10

    @property
    def height(self) -> float:
        return self.box_height + (_STRIP_HEIGHT if self.strip else 0)


def tree_svg(model: FittedTree, max_nodes: int | None = None) -> str:
    return top_svg(picture_top(model, max_nodes))


def picture_top(model: FittedTree, max_nodes: int | None) -> FoldedTree:
    if max_nodes is None:
        return FoldedTree(model, max_ends=_MAX_LEAVES_SHOWN)
    return FoldedTree(model, checked_limit("max_nodes", max_nodes))


def top_svg(top: FoldedTree) -> str:
    palette = Palette(top)
    cards, children = _cards(top, palette)
    widths = {node: max(card.box_width, card.test_width) for node, card in cards.items()}
    xs, ys = centres(children, widths), _box_tops(cards, children)
    left = min(xs[node] - widths[node] / 2 for node in cards)
    tree_width = max(xs[node] + widths[node] / 2 for node in cards) - left
    bottom = max(ys[node] + card.height for node, card in cards.items()) + 16
    legend, legend_width, height = _legend(palette, top.note(), bottom, max(tree_width, 320))
    width = math.ceil(max(tree_width, legend_width) + 2 * _MARGIN)
    xs = {node: x - left + (width - tree_width) / 2 for node, x in xs.items()}
    parts = [f'<g data-node="0">{_card(cards[0], xs[0], ys[0])}</g>']
    edges = []
    for parent, below in children.items():
        start = xs[parent], ys[parent] + cards[parent].height
        for node in below:
            edges.append(f'<path data-parent="{parent}" {_edge(cards[node], start, xs[node], ys[node])}/>')
            drawn = _card(cards[node], xs[node], ys[node])
            parts.append(f'<g data-node="{node}" data-parent="{parent}">{drawn}</g>')
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height:.0f}" '
            f'viewBox="0 0 {width} {height:.0f}" role="img" aria-label="{markup(title(top.model))}" '
            f'font-family="{_FONT}" font-size="{_SIZE}" text-anchor="middle">',
            f'<g fill="none" stroke="{EDGE}">',
            *edges,
            "</g>",
            *parts,
            legend,
            "</svg>\n",
        ]
    )


def edge_width(share: float) -> float:
    return 1 + 9 * share


def _cards(top: FoldedTree, palette: Palette) -> tuple[dict[int, _Card], dict[int, list[int]]]:
    """The placeholder for a node's hidden branches is a card too, with the id -1 - node."""
    cards, children = {}, {node: list(shown) for node, shown in top.children.items()}
    for node, _, closing in top.depth_first():
        if closing:
            if other := top.other_branches(node):
                cards[-1 - node] = _Card([], ["…", *other], _LABEL, 0, ", ".join(other), folded=True)
                children[node].append(-1 - node)
            continue
        prediction, *figures = box_lines(top, node)
        lines = [clipped(prediction, _BOLD_WIDTH, _WIDEST_TEXT)]
        lines += [clipped(line, _SIZE, _WIDEST_TEXT) for line in figures]
        strip = (
            clipped(printable(top.feature(node)), _SIZE + 1, 1.3 * _WIDEST_TEXT) if node in children else ""
        )
        cards[node] = _Card(
            test=_test_lines(top.condition(node)) if node else [],
            lines=lines,
            fill=palette.fill(node),
            share=top.nodes.rows[node] / top.nodes.rows[0],
            tooltip=node_line(top, node, 5 * MAX_VALUES),
            strip=f"+ {top.leaves_under(node):,} leaves" if top.is_folded(node) else strip,
            folded=top.is_folded(node),
        )
    return cards, children


def _test_lines(condition: Condition) -> list[str]:
    """As many of a set's values as leave room to say how many more there are."""
    for max_values in range(MAX_VALUES, 0, -1):
        test = printable(condition.test(max_values))
        lines = wrapped("≤" + test[2:] if test.startswith("<=") else test, _SIZE, _WIDEST_TEXT, 4)
        if not lines[-1].endswith("…"):
            break
    return lines


def _box_tops(cards: dict[int, _Card], children: dict[int, list[int]]) -> dict[int, float]:
    tops, level = {0: float(_MARGIN)}, [0]
    while below := [child for node in level for child in children.get(node, ())]:
        tallest_test = max(cards[node].test_height for node in below)
        y = tops[level[0]] + cards[0].box_height + _STRIP_HEIGHT + _EDGE_HEIGHT + tallest_test
        tops.update(dict.fromkeys(below, y))
        level = below
    return tops


def _edge(card: _Card, start: tuple[float, float], x: float, y: float) -> str:
    (from_x, from_y), bend = start, start[1] + _EDGE_HEIGHT / 2
    curve = f"C{from_x:.1f} {bend:.1f} {x:.1f} {bend - 8:.1f} {x:.1f} {from_y + _EDGE_HEIGHT:.1f}"
    return f'd="M{from_x:.1f} {from_y - 2:.1f}{curve}V{y:.1f}" stroke-width="{edge_width(card.share):.1f}"'


def _card(card: _Card, x: float, y: float) -> str:
    parts, width = [f"<title>{markup(card.tooltip)}</title>"], card.box_width
    if card.test:
        test_top = y - card.test_height
        parts.append(_rect(x, test_top, card.test_width, card.test_height - _STEM_HEIGHT, _LABEL))
        parts += [_text(x, test_top + 13 + row * _LINE_HEIGHT, line) for row, line in enumerate(card.test)]
    if card.strip:
        behind, ink = (_LABEL, INK) if card.folded else (_SLATE, "#fff")
        dashes = ' stroke-dasharray="3 2"' if card.folded else ""
        parts.append(_rect(x, y, width, card.height, behind, dashes))
        parts.append(
            _text(x, y + card.box_height + 14, card.strip, ink, "" if card.folded else ' font-weight="bold"')
        )
    parts.append(_rect(x, y, width, card.box_height, card.fill))
    parts.append(_text(x, y + 17, card.lines[0], style=f' font-size="{_BOLD_SIZE}" font-weight="bold"'))
    parts += [_text(x, y + 32 + row * _LINE_HEIGHT, line) for row, line in enumerate(card.lines[1:])]
    return "".join(parts)


def _legend(palette: Palette, note: str, y: float, max_width: float) -> tuple[str, float, float]:
    """The drawing, its width, and the y at which the picture ends."""
    caption, swatches = palette.legend()
    chips = [(clipped(printable(caption), _SIZE, 240), _SLATE)]
    chips += [(clipped(words, _SIZE, _WIDEST_TEXT), fill) for words, fill in swatches]
    parts, x, widest = [], 0.0, 0.0
    for words, fill in chips + ([(note, _LABEL)] if note else []):
        width = text_width(words, _SIZE) + 2 * _PADDING
        if x and x + width > max_width:
            x, y = 0, y + 22
        middle = _MARGIN + x + width / 2
        parts += [
            _rect(middle, y, width, 18, fill),
            _text(middle, y + 13, words, "#fff" if fill == _SLATE else INK),
        ]
        x, widest = x + width + 4, max(widest, x + width)
    return f"<g>{''.join(parts)}</g>", widest, y + 18 + _MARGIN


def _rect(middle: float, y: float, width: float, height: float, fill: str, style: str = "") -> str:
    bounds = f'x="{middle - width / 2:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.0f}"'
    return f'<rect {bounds} rx="5" fill="{fill}" stroke="{EDGE}"{style}/>'


def _text(x: float, y: float, words: str, ink: str = INK, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" fill="{ink}"{style}>{markup(words)}</text>'
