"""Effects as pictures, as text and as rows of a table."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from id3sql.core.data.columns import TIME_TYPES, to_python
from id3sql.core.model.conditions import show
from id3sql.core.model.effects import Effect
from id3sql.core.model.fitted import FittedModel
from id3sql.display.document import Element, Heading, Lines, TextTable, as_text
from id3sql.display.plots import BLUE, GREEN, ORANGE, Axis, Band, Line, Plot, Plots
from id3sql.display.wording import amount, class_names, counted, percent, shortened

_COLOURS = (BLUE, ORANGE, GREEN)
_MISSING = "(missing)"
_BAR_CELLS, _MAX_TEXT_POINTS = 24, 12


@dataclass(frozen=True)
class _Figures:
    """Tables in text, and pictures on a page."""

    tables: Sequence[Element]
    plots: Plots

    def text(self) -> str:
        return as_text(self.tables)

    def html(self) -> str:
        return self.plots.html()


def effect_records(
    model: FittedModel, effects: Sequence[Effect], positive: int | None
) -> list[dict[str, Any]]:
    names = {positive or 0: "prediction"}
    if model.classes and positive is None:
        names = {index: f"probability_{name}" for index, name in enumerate(class_names(model.classes))}
    return [
        {"feature": effect.feature.name, "value": value, "share": share}
        | {name: scores[column] for column, name in names.items()}
        for effect in effects
        for value, share, scores in zip(
            _values(effect), effect.shares.tolist(), effect.scores.tolist(), strict=True
        )
    ]


def effects_elements(
    model: FittedModel, effects: Sequence[Effect], positive: int | None, n_rows: float | None
) -> list[Element]:
    by_class, names = bool(model.classes) and positive is None, class_names(model.classes)
    columns = [_moving_most(effect) if by_class else [positive or 0] for effect in effects]
    shown = np.concatenate([each.scores[:, own].ravel() for each, own in zip(effects, columns, strict=True)])
    low, high = 0.0 if model.classes else float(shown.min()), float(shown.max())
    write: Callable[[float], str]
    if model.classes:
        subject = "probability" if by_class else f"probability of {names[positive or 0]}"
        axis, write = Axis(shortened(subject, 32), high, lambda share: f"{100 * share:.6g}%"), percent
    else:
        subject, write = f"predicted {model.label.name}", lambda value: amount(value, high - low)
        axis = Axis(shortened(subject, 32), high, write, low)
    tables: list[Element] = []
    plots = []
    for effect, own in zip(effects, columns, strict=True):
        series = {names[column] if by_class else "": effect.scores[:, column] for column in own}
        tables += [Heading(effect.feature.name, minor=True), _table(effect, series, axis, write)]
        plots.append((_number_plot if _fits_an_axis(effect) else _category_plot)(effect, series, axis))
    return [Lines(_introduction(model, subject, by_class, n_rows)), _Figures(tables, Plots(plots))]


def _introduction(model: FittedModel, subject: str, by_class: bool, n_rows: float | None) -> str:
    if by_class:
        subject = "probability of the classes that move most"
    setting = "with one feature set to each value in turn"
    shares = "Shares of the rows, grey in a picture, are"
    if n_rows is not None:
        return f"The mean {subject} over {counted(n_rows, 'row')}, {setting}. {shares} of this table."
    what = f"mean {subject}" if model.ensemble.link == "identity" else f"{subject} at the mean raw score"
    rough = f" {shares} roughly those of training." if model.baseline else ""
    return f"The {what}, by the trees' own counts, {setting}.{rough}"


def _moving_most(effect: Effect) -> list[int]:
    return sorted(np.argsort(-np.ptp(effect.scores, axis=0), kind="stable")[: len(_COLOURS)].tolist())


def _values(effect: Effect) -> list[Any]:
    """None for the missing cells."""
    feature, codes = effect.feature, effect.codes.tolist()
    if feature.categorical:
        return [feature.values[code - 1] if code else None for code in codes]
    return [to_python(feature.edges[code - 1].item(), feature.type) if code else None for code in codes]


def _table(
    effect: Effect, series: dict[str, np.ndarray], axis: Axis, write: Callable[[float], str]
) -> TextTable:
    words = [_MISSING if value is None else show(value) for value in _values(effect)]
    n_values = int(np.count_nonzero(effect.codes))
    last = np.arange(n_values)  # The last point of each line of the table.
    if effect.is_stepped:
        last = np.append(np.flatnonzero(np.diff(effect.scores[:n_values], axis=0).any(axis=1)), n_values - 1)
        bounds = [words[point] for point in last[:-1]]
        for point, bound in zip(last, bounds, strict=False):
            words[point] = f"<= {bound}"
        words[n_values - 1] = f"> {bounds[-1]}" if bounds else "any value"
    elif not effect.feature.categorical and n_values > _MAX_TEXT_POINTS:
        last = np.round(np.linspace(0, n_values - 1, _MAX_TEXT_POINTS)).astype(np.int64)
    last = np.append(last, np.arange(n_values, len(words)))
    shares = np.add.reduceat(effect.shares, np.concatenate([[0], last[:-1] + 1]))
    rows = [
        [words[point], percent(share), *(write(scores[point]) for scores in series.values())]
        for point, share in zip(last, shares, strict=True)
    ]
    if "" not in series:
        return TextTable(("value", "share", *series), rows)
    for row, score in zip(rows, series[""][last], strict=True):
        row.append("#" * round(_BAR_CELLS * (score - axis.least) / (axis.most - axis.least or 1)))
    return TextTable(("value", "share", "prediction", ""), rows, words=(0, 3))


def _fits_an_axis(effect: Effect) -> bool:
    """Numbers do not if one is infinite, or if they differ only in digits that a float lacks."""
    if effect.feature.categorical:
        return False
    points = effect.feature.edges[effect.codes[effect.codes > 0] - 1]
    first, last = float(points[0]), float(points[-1])
    size = max(abs(first), abs(last))
    return size < 1e300 and last - first > 1e-10 * size


def _category_plot(effect: Effect, series: dict[str, np.ndarray], axis: Axis) -> Plot:
    """A row for each category: levels in their order, and others from the highest prediction down."""
    values, first = _values(effect), next(iter(series.values()))
    is_ordered = effect.feature.ordered or not effect.feature.categorical
    order = np.arange(len(values)) if is_ordered else np.argsort(-first, kind="stable")
    heights = len(values) - 0.5 - np.argsort(order)
    words = [_MISSING if value is None else shortened(show(value), 20) for value in values]
    rows = Axis("", len(values), str, marks=list(zip(heights.tolist(), words, strict=True)))
    lines = [
        Line(scores, heights, shortened(name, 12), colour, has_dots=True, is_joined=False)
        for (name, scores), colour in zip(series.items(), _COLOURS, strict=False)
    ]
    bands = [Band(at - 0.4, at + 0.4, share) for at, share in zip(heights, effect.shares, strict=True)]
    n_left_out = (effect.feature.n_codes - 1 - np.count_nonzero(effect.codes)) * effect.feature.categorical
    caption = shortened(effect.feature.name, 30) + (f" ({n_left_out:,} more values)" if n_left_out else "")
    return Plot(caption, axis, rows, lines, y_bands=bands)


def _number_plot(effect: Effect, series: dict[str, np.ndarray], axis: Axis) -> Plot:
    feature, present = effect.feature, effect.codes > 0
    xs = feature.edges[effect.codes[present] - 1].astype(np.float64)
    span = xs[-1] - xs[0]
    least, most = xs[0] - span / 30, xs[-1] + span / 30
    marks = _number_marks(feature.type, xs[0], xs[-1])
    if effect.is_stepped or len(xs) > _MAX_TEXT_POINTS:
        bounds = np.concatenate([[least], xs[:-1], [most]])
    else:  # Each of a few values has a bar of its own.
        bounds = np.concatenate([[least], (xs[1:] + xs[:-1]) / 2, [most]])
    bands = _even_bands(bounds, effect.shares[present])
    lines, gap_at = [], most + span * 0.16
    for (name, scores), colour in zip(series.items(), _COLOURS, strict=False):
        line = Line(xs, scores[present], shortened(name, 12), colour, len(xs) <= _MAX_TEXT_POINTS)
        if effect.is_stepped:
            line = line._replace(xs=np.repeat(bounds, 2)[1:-1], ys=np.repeat(line.ys, 2), has_dots=False)
        lines.append(line)
        lines += [] if present.all() else [Line([gap_at], scores[-1:], colour=colour, has_dots=True)]
    if not present.all():
        marks = [*(mark for mark in marks if mark[0] < most - span * 0.06), (gap_at, "missing")]
        bands.append(Band(gap_at - span * 0.04, gap_at + span * 0.04, effect.shares[-1]))
        most = gap_at + span * 0.08
    return Plot(shortened(feature.name, 44), Axis("", most, str, least, marks), axis, lines, x_bands=bands)


def _even_bands(bounds: np.ndarray, shares: np.ndarray) -> list[Band]:
    """A histogram of equal widths, from the shares between uneven bounds."""
    if len(shares) <= _MAX_TEXT_POINTS:
        middles, half = (bounds[1:] + bounds[:-1]) / 2, np.diff(bounds).min() * 0.45
        return [Band(at - half, at + half, share) for at, share in zip(middles, shares, strict=True)]
    even = np.linspace(bounds[0], bounds[-1], _MAX_TEXT_POINTS + 1)
    sizes = np.diff(np.interp(even, bounds, np.concatenate([[0], np.cumsum(shares)])))
    return list(map(Band, even[:-1], even[1:], sizes))


def _number_marks(kind: str, least: float, most: float) -> list[tuple[float, str]]:
    if kind not in TIME_TYPES:
        ticks = Axis("", most, str, least).ticks
        marks = [(tick, amount(tick, most - least)) for tick in ticks.tolist() if least <= tick <= most]
        marks = [mark for mark in marks if kind != "integer" or mark[0] == math.floor(mark[0])] or marks
        return marks[:: 2 if len(marks) * max(len(words) for _, words in marks) > 36 else 1]
    ticks = np.round(least + (most - least) * np.array([0.1, 0.47, 0.84])).tolist()
    times = [to_python(int(tick), kind) for tick in ticks]
    days = (times[-1] - times[0]).days
    form = "%Y-%m-%d" if kind == "date" or days >= 3 else "%m-%d %H:%M" if days else "%H:%M:%S"
    return [(tick, time.strftime(form)) for tick, time in zip(ticks, times, strict=True)]
