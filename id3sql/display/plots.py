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
_LONGEST_BAND = 44


class Axis(NamedTuple):
    """Between round numbers that take in `least` and `most`. With `marks`, between those two themselves."""

    name: str
    most: float
    write: Callable[[float], str]
    least: float = 0.0
    marks: Sequence[tuple[float, str]] | None = None  # In place of the ticks: where, and with what words.

    @property
    def ticks(self) -> np.ndarray:
        span = self.most - self.least
        span = span if span > 1e-12 * abs(self.most) else abs(self.most) or 1.0
        unit = 10.0 ** math.floor(math.log10(span / 5))
        step = next(unit * each for each in (1, 2, 5, 10) if unit * each * 5 >= span * (1 - 1e-9))
        first, last = math.floor(self.least / step + 1e-9), math.ceil((self.least + span) / step - 1e-9)
        return step * np.arange(first, last + 1)

    @property
    def labels(self) -> Sequence[tuple[float, str]]:
        return [(tick, self.write(tick)) for tick in self.ticks] if self.marks is None else self.marks

    def scale(self, start: float, stop: float) -> Callable[[float], float]:
        """From a value to its place on the picture."""
        least, most = self.ticks[[0, -1]] if self.marks is None else (self.least, self.most)
        return lambda value: start + (stop - start) * min(max((value - least) / (most - least), 0), 1)


class Band(NamedTuple):
    """A grey bar that stands on a stretch of an axis. The largest sets the scale of the others."""

    start: float
    stop: float
    size: float


class Line(NamedTuple):
    """Points with a NaN are left out. A line without a name is not in the legend."""

    xs: np.ndarray | Sequence[float]
    ys: np.ndarray | Sequence[float]
    name: str = ""
    colour: str = BLUE
    has_dots: bool = False
    is_joined: bool = True


@dataclass(frozen=True)
class Plot:
    """Grey lines are for reference, and dashed. What lies beyond an axis is drawn at its end."""

    caption: str
    x: Axis
    y: Axis
    lines: Sequence[Line]
    x_bands: Sequence[Band] = ()
    y_bands: Sequence[Band] = ()

    def html(self) -> str:
        x_labels, y_labels = self.x.labels, self.y.labels
        left = (26 if self.y.name else 12) + max(text_width(words, _SIZE) for _, words in y_labels)
        x_at, y_at = self.x.scale(left, _RIGHT), self.y.scale(_BOTTOM, _TOP)
        grid = [f"M{left:.1f} {y_at(at):.1f}H{_RIGHT}" for at, _ in y_labels]
        grid += [f"M{x_at(at):.1f} {_TOP}V{_BOTTOM}" for at, _ in x_labels]
        bars = [
            f"M{x_at(start):.1f} {_BOTTOM}v{-size:.1f}H{x_at(stop):.1f}V{_BOTTOM}z"
            for start, stop, size in _scaled(self.x_bands)
        ]
        bars += [
            f"M{left:.1f} {y_at(start):.1f}h{size:.1f}V{y_at(stop):.1f}H{left:.1f}z"
            for start, stop, size in _scaled(self.y_bands)
        ]
        parts = [f'<path d="{"".join(grid)}" stroke="{GREY}" stroke-opacity="0.25"/>']
        parts += [f'<path d="{"".join(bars)}" fill="{GREY}" fill-opacity="0.25"/>'] if bars else []
        size = min(_SIZE, (_BOTTOM - _TOP) // len(y_labels))
        for at, words in y_labels:
            style = f' dy="{size // 3}" text-anchor="end" font-size="{size}"'
            parts.append(_text(f"{left - 6:.1f}", f"{y_at(at):.1f}", words, style))
        needed = max(text_width(words, _SIZE) + 4 for _, words in x_labels) * (len(x_labels) - 1)
        for at, words in x_labels[:: 1 if self.x.marks else math.ceil(needed / (_RIGHT - left)) or 1]:
            x = min(x_at(at), _WIDTH - text_width(words, _SIZE) / 2)
            parts.append(_text(f"{x:.1f}", _BOTTOM + 17, words))
        parts.append(_text(f"{(left + _RIGHT) / 2:.1f}", _HEIGHT - 7, self.x.name))
        parts.append(_text(-(_TOP + _BOTTOM) // 2, 12, self.y.name, ' transform="rotate(-90)"'))
        for line in self.lines:
            pairs = zip(line.xs, line.ys, strict=True)
            points = [(f"{x_at(x):.1f}", f"{y_at(y):.1f}") for x, y in pairs if not math.isnan(x + y)]
            if line.is_joined:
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
                is_dot = len(line.xs) == 1 or not line.is_joined
                parts.append(dot if is_dot else f'<path d="M{x:.0f} 12h14" {_stroke(line)}/>')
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


def _scaled(bands: Sequence[Band]) -> list[Band]:
    known = [band for band in bands if band.size > 0]
    largest = max((band.size for band in known), default=1)
    return [band._replace(size=_LONGEST_BAND * band.size / largest) for band in known]


def _stroke(line: Line) -> str:
    style = 'stroke-dasharray="4 3"' if line.colour == GREY else 'stroke-width="2" stroke-linejoin="round"'
    return f'fill="none" stroke="{line.colour}" {style}'


def _text(x: object, y: object, words: str, style: str = "") -> str:
    return f'<text x="{x}" y="{y}"{style}>{markup(words)}</text>'
