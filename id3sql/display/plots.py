"""Small line charts. They take their text's colour from the page, and have no form as text."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from id3sql.display.layout import text_width
from id3sql.display.wording import markup

# Okabe and Ito's colours, in shades that show on light and on dark pages.
BLUE, ORANGE, GREEN, GREY = "#3d93cc", "#d98a00", "#1fa37f", "#888888"
_WIDTH, _HEIGHT, _RIGHT, _TOP, _BOTTOM = 350, 270, 332, 30, 226
_SIZE = 12


class Axis(NamedTuple):
    """From 0 to a round number at or above `most`."""

    name: str
    most: float
    write: Callable[[float], str]

    @property
    def ticks(self) -> np.ndarray:
        most = self.most or 1.0
        unit = 10.0 ** math.floor(math.log10(most / 5))
        step = next(unit * each for each in (1, 2, 5, 10) if unit * each * 5 >= most * (1 - 1e-9))
        return step * np.arange(math.ceil(most / step - 1e-9) + 1)


class Line(NamedTuple):
    """Points with a NaN are left out. A line without a name is not in the legend."""

    xs: np.ndarray | Sequence[float]
    ys: np.ndarray | Sequence[float]
    name: str = ""
    colour: str = BLUE
    has_dots: bool = False


@dataclass(frozen=True)
class Plot:
    """Grey lines are for reference, and dashed. What lies beyond an axis is drawn at its end."""

    caption: str
    x: Axis
    y: Axis
    lines: Sequence[Line]

    def html(self) -> str:
        x_ticks, y_ticks = self.x.ticks, self.y.ticks
        left = 26 + max(text_width(self.y.write(tick), _SIZE) for tick in y_ticks)

        def x_at(x: float) -> str:
            return f"{left + (_RIGHT - left) * min(x / x_ticks[-1], 1):.1f}"

        def y_at(y: float) -> str:
            return f"{_BOTTOM - (_BOTTOM - _TOP) * min(y / y_ticks[-1], 1):.1f}"

        grid = [f"M{x_at(0)} {y_at(tick)}H{_RIGHT}" for tick in y_ticks]
        grid += [f"M{x_at(tick)} {_TOP}V{_BOTTOM}" for tick in x_ticks]
        parts = [f'<path d="{"".join(grid)}" stroke="{GREY}" stroke-opacity="0.25"/>']
        parts += [
            _text(f"{left - 6:.1f}", y_at(at), self.y.write(at), ' dy="4" text-anchor="end"')
            for at in y_ticks
        ]
        parts += [_text(x_at(at), _BOTTOM + 17, self.x.write(at)) for at in x_ticks]
        parts.append(_text(x_at(x_ticks[-1] / 2), _HEIGHT - 7, self.x.name))
        parts.append(_text(-(_TOP + _BOTTOM) // 2, 12, self.y.name, ' transform="rotate(-90)"'))
        for line in self.lines:
            points = [
                (x_at(x), y_at(y)) for x, y in zip(line.xs, line.ys, strict=True) if not math.isnan(x + y)
            ]
            parts.append(f'<polyline points="{" ".join(map(",".join, points))}" {_stroke(line)}/>')
            if line.has_dots:
                parts += [f'<circle cx="{x}" cy="{y}" r="3.5" fill="{line.colour}"/>' for x, y in points]
        return (
            f'<figure><figcaption>{markup(self.caption)}</figcaption><svg viewBox="0 0 {_WIDTH} {_HEIGHT}" '
            f'width="{_WIDTH}" role="img" aria-label="{markup(self.caption)}" font-size="{_SIZE}" '
            f'fill="currentColor" text-anchor="middle">{"".join(parts)}{self._legend()}</svg></figure>'
        )

    def _legend(self) -> str:
        parts, x = [], 4.0
        for line in self.lines:
            if line.name:
                dot = f'<circle cx="{x + 10:.0f}" cy="12" r="3.5" fill="{line.colour}"/>'
                parts.append(dot if len(line.xs) == 1 else f'<path d="M{x:.0f} 12h14" {_stroke(line)}/>')
                parts.append(_text(f"{x + 18:.0f}", 16, line.name, ' text-anchor="start"'))
                x += 24 + text_width(line.name, _SIZE)
        return "".join(parts)


@dataclass(frozen=True)
class Plots:
    """Side by side, as far as the page is wide."""

    plots: Sequence[Plot]

    def text(self) -> str:
        return ""

    def html(self) -> str:
        return f'<div class="plots">{"".join(plot.html() for plot in self.plots)}</div>'


def _stroke(line: Line) -> str:
    style = 'stroke-dasharray="4 3"' if line.colour == GREY else 'stroke-width="2" stroke-linejoin="round"'
    return f'fill="none" stroke="{line.colour}" {style}'


def _text(x: object, y: object, words: str, style: str = "") -> str:
    return f'<text x="{x}" y="{y}"{style}>{markup(words)}</text>'
