"""Node colours. They are tints of Okabe and Ito's palette, which colour-blind readers can tell apart."""

from __future__ import annotations

import math

import numpy as np

from id3sql.display.folding import FoldedTree
from id3sql.display.wording import percent

INK = "#1b1f24"  # Legible on every fill.
EDGE = "#8a929c"  # Visible on light and on dark pages.

_NEUTRAL, _BLUE, _ORANGE, _GREY = "#f7f7f7", "#56b4e9", "#e69f00", "#bbbbbb"
_MORE_HUES = ("#a9d65c", "#b39ddb", "#c9a27e")  # Less distinct, but every box also names its class.
_BY_CLASS = (_BLUE, _ORANGE, "#2bb590", "#f0e442", "#cc79a7", "#e8793a", "#6f93d6", *_MORE_HUES)
_MIN_ROWS_FOR_SCALE, _MIN_SHARE_FOR_SCALE = 20, 0.01  # A node with either may set an end of the scale.


class Palette:
    """Nodes are coloured by the positive class's rate, or for regression by the mean: blue below the whole
    table's, and orange above. Without a positive class, each class gets a hue, stronger in purer nodes."""

    def __init__(self, top: FoldedTree) -> None:
        self.top, self.positive = top, top.model.positive_index
        shown = top.shown
        self.by_scale = not top.classes or self.positive is not None
        if self.by_scale:
            nodes = top.nodes
            self._values = nodes.values[:, 0] if nodes.regression else nodes.rates[:, self.positive]
            # The extreme rate of a few rows would leave every other node pale.
            enough = min(_MIN_ROWS_FOR_SCALE, _MIN_SHARE_FOR_SCALE * nodes.rows[0])
            settled = self._values[shown[nodes.rows[shown] >= enough]]
            self._low, self._middle, self._high = settled.min(), self._values[0], settled.max()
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
        return (
            f"{label} = {top.classes[self.positive]}" if self.positive is not None else f"mean {label}",
            swatches,
        )

    def _on_scale(self, value: float) -> str:
        if value == self._middle:
            return _NEUTRAL
        hue, end = (_BLUE, self._low) if value < self._middle else (_ORANGE, self._high)
        distance, longest = (
            abs(self._position(each) - self._position(self._middle)) for each in (value, end)
        )
        return _tint(hue, distance / longest if distance < longest else 1)

    def _position(self, value: float) -> float:
        """A leading rate goes by its ratio to the overall one, so that twice the risk always shows."""
        if self.top.leading is None:
            return value
        rare, overall = (value, self._middle) if self._middle <= 0.5 else (1 - value, 1 - self._middle)
        return math.log(rare + overall / 4 + 1e-300)


def box_lines(top: FoldedTree, node: int) -> list[str]:
    """The leading class's rate, or else the prediction with a rate or deviation; and the rows."""
    positive = top.model.positive_index
    if top.leading is not None:
        lines = [percent(top.rate(node, top.leading)), top.class_words(top.leading), top.rows(node)]
        return [*lines, f"predicts {top.prediction(node)}"] if top.predictions_differ else lines
    if positive is not None:
        detail = f"{percent(top.rate(node, positive))} are {top.classes[positive]}"
    else:
        detail = percent(top.rate(node)) if top.classes else top.deviation(node)
    return [top.prediction(node), detail, top.rows(node)]


def _tint(hue: str, opacity: float) -> str:
    pairs = zip(bytes.fromhex(_NEUTRAL[1:]), bytes.fromhex(hue[1:]), strict=True)
    return "#" + bytes(round(neutral + opacity * (full - neutral)) for neutral, full in pairs).hex()
