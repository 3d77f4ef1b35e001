"""Node colours. They are tints of Okabe and Ito's palette, which colour-blind readers can tell apart."""

from __future__ import annotations

import numpy as np

from id3sql.display.folding import FoldedTree
from id3sql.display.wording import percent

INK = "#1b1f24"  # Legible on every fill.
EDGE = "#8a929c"  # Visible on light and on dark pages.

_NEUTRAL, _BLUE, _ORANGE, _GREY = "#f7f7f7", "#56b4e9", "#e69f00", "#bbbbbb"
_BY_CLASS = (_BLUE, _ORANGE, "#2bb590", "#f0e442", "#cc79a7", "#e8793a", "#6f93d6")


class Palette:
    """Two classes are coloured by the second one's rate and regression by the mean: blue below the whole
    table's, and orange above. More classes get a hue each, stronger in purer nodes."""

    def __init__(self, top: FoldedTree) -> None:
        self.top = top
        shown = [0, *(child for children in top.children.values() for child in children)]
        self.by_scale = len(top.classes) in (0, 2)
        if self.by_scale:
            self._values = (top.nodes.values if top.nodes.regression else top.nodes.rates)[:, -1]
            self._low, self._middle = self._values[shown].min(), self._values[0]
            self._high = self._values[shown].max()
        else:
            predicted = top.model.node_predictions[shown]
            frequent = np.argsort(-np.bincount(predicted), kind="stable")[: len(set(predicted))]
            self._hues = dict(zip(sorted(frequent[: len(_BY_CLASS)].tolist()), _BY_CLASS, strict=False))
            self._has_others = len(frequent) > len(_BY_CLASS)

    def fill(self, node: int) -> str:
        if self.by_scale:
            return self._on_scale(self._values[node])
        hue = self._hues.get(int(self.top.model.node_predictions[node]), _GREY)
        return _tint(hue, 0.1 + 0.9 * self.top.rate(node) ** 2)

    def legend(self) -> tuple[str, list[tuple[str, str]]]:
        """A caption, and the words and fill of each swatch."""
        top, label = self.top, self.top.model.label.name
        if not self.by_scale:
            swatches = [(top.classes[index], hue) for index, hue in self._hues.items()]
            return label, swatches + ([("other", _GREY)] if self._has_others else [])
        write = percent if top.classes else top.amount
        swatches = [
            (write(value) + (" overall" if value == self._middle else ""), self._on_scale(value))
            for value in sorted({self._low, self._middle, self._high})
        ]
        return f"{label} = {top.classes[1]}" if top.classes else f"mean {label}", swatches

    def _on_scale(self, value: float) -> str:
        if value == self._middle:
            return _NEUTRAL
        hue, end = (_BLUE, self._low) if value < self._middle else (_ORANGE, self._high)
        return _tint(hue, (value - self._middle) / (end - self._middle))


def box_lines(top: FoldedTree, node: int) -> list[str]:
    """A node's prediction, its class share or standard deviation, and its rows."""
    if len(top.classes) == 2:
        detail = f"{percent(top.rate(node, 1))} are {top.classes[1]}"
    else:
        detail = percent(top.rate(node)) if top.classes else top.deviation(node)
    return [top.prediction(node), detail, top.rows(node)]


def _tint(hue: str, opacity: float) -> str:
    pairs = zip(bytes.fromhex(_NEUTRAL[1:]), bytes.fromhex(hue[1:]), strict=True)
    return "#" + bytes(round(neutral + opacity * (full - neutral)) for neutral, full in pairs).hex()
