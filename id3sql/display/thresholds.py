"""The positive class's curves, as charts and as short tables."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from id3sql.core.model import curves
from id3sql.core.model.scores import Figures, Scores
from id3sql.display.document import Element, Lines, TextTable
from id3sql.display.plots import BLUE, GREEN, GREY, ORANGE, Axis, Line, Plot, Plots
from id3sql.display.wording import amount, class_names, count, percent, ratio

_SHARES_LISTED = np.array([0.001, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.75, 1])
_MAX_LISTED = 12
_MAX_DOTS = 30
_MIN_ROWS_DRAWN, _MIN_SHARE_DRAWN = 10, 0.02  # A point that flags less than both has a precision of noise.


def threshold_words(threshold: float) -> str:
    """In full, so that it flags the same rows when it is copied."""
    return np.format_float_positional(threshold, trim="-")


def best_threshold_words(scores: Scores) -> str:
    assert scores.costs is not None
    curve = np.array(scores.curve)
    best, figures = curves.cheapest_point(curve, scores.costs), scores.threshold_figures(curve)
    wrong, missed = map(amount, scores.costs)
    share, cost = percent(figures["share_flagged"][best]), amount(figures["cost"][best])
    prices = f"at {wrong} a false positive and {missed} a false negative"
    return f"{threshold_words(figures['threshold'][best])} (flags {share}; costs {cost}, {prices})"


def curve_elements(scores: Scores) -> list[Element]:
    curve, name = curves.thinned(np.array(scores.curve)), class_names([scores.positive])[0]
    figures, bins = scores.threshold_figures(curve), scores.calibration_figures()
    best = None if scores.costs is None else curves.cheapest_point(curve, scores.costs)
    is_drawn = figures["share_flagged"] >= min(_MIN_ROWS_DRAWN / scores.n_rows, _MIN_SHARE_DRAWN)
    drawn = {key: column[is_drawn] for key, column in figures.items()}
    plots = [_by_threshold(drawn, scores.threshold), _precision_by_recall(drawn), _calibration(bins)]
    plots += [] if best is None else [_cost_by_threshold(figures, best)]
    writers: dict[str, Callable[[Any], str]] = {
        "threshold": threshold_words,
        "flagged": count,
        "rows": count,
        "lift": ratio,
        "cost": amount,
    }

    def table(columns: Figures, rows: np.ndarray | slice) -> TextTable:
        cells = (map(writers.get(key, percent), column[rows].tolist()) for key, column in columns.items())
        return TextTable([key.replace("_", " ") for key in columns], list(zip(*cells, strict=True)), words=())

    listed = _listed_points(curve, best)
    more = " (.thresholds has more)" if len(listed) < len(scores.curve) - 1 else ""
    return [
        Plots(plots),
        Lines(f"Flagging the rows whose probability of {name} is at least a threshold{more}:"),
        table(figures, listed),
        Lines(
            f"Calibration: the mean probability of {name} and its true rate, by decile of the probability:"
        ),
        table(bins, slice(None)),
    ]


def _listed_points(curve: np.ndarray, best: int | None) -> np.ndarray:
    flagged = curve[:, curves.FLAGGED]
    listed = np.flatnonzero(flagged)
    if len(listed) > _MAX_LISTED:
        listed = np.searchsorted(flagged, _SHARES_LISTED * flagged[-1])
    return np.unique(listed if best is None else np.append(listed, best))


def _share(share: float) -> str:
    return f"{100 * share:.6g}%"


def _threshold_axis(figures: Figures, marked: float | None) -> Axis:
    """It ends where nothing more is flagged, which for a rare class may be far below 1."""
    highest = figures["threshold"][figures["flagged"] > 0][0]
    return Axis("threshold", max(highest, marked or 0), "{:.6g}".format)


def _by_threshold(figures: Figures, threshold: float | None) -> Plot:
    has_dots = len(figures["threshold"]) <= _MAX_DOTS
    lines = [
        Line(figures["threshold"], figures[key], name, colour, has_dots)
        for key, name, colour in (
            ("precision", "precision", BLUE),
            ("recall", "recall", ORANGE),
            ("share_flagged", "share flagged", GREEN),
        )
    ]
    lines += [] if threshold is None else [Line([threshold] * 2, [0, 1], colour=GREY)]
    return Plot("By threshold", _threshold_axis(figures, threshold), Axis("", 1, _share), lines)


def _precision_by_recall(figures: Figures) -> Plot:
    recall, precision = figures["recall"], figures["precision"]
    lines = [
        Line(recall, precision, "the model", has_dots=len(recall) <= _MAX_DOTS),
        Line([0, 1], [precision[-1]] * 2, "flagging at random", GREY),
    ]
    axes = Axis("recall", 1, _share), Axis("precision", precision.max(), _share)
    return Plot("Precision and recall", *axes, lines)


def _calibration(bins: Figures) -> Plot:
    most = max(bins["probability"].max(), bins["rate"].max())
    axes = Axis("mean probability", most, _share), Axis("true rate", most, _share)
    lines = [
        Line(bins["probability"], bins["rate"], "deciles of the rows", has_dots=True),
        Line([0, 1], [0, 1], "calibrated", GREY),
    ]
    return Plot("Calibration", *axes, lines)


def _cost_by_threshold(figures: Figures, best: int) -> Plot:
    thresholds, costs = figures["threshold"], figures["cost"]
    x = _threshold_axis(figures, thresholds[best])
    # One end may cost so much that the dip would not show.
    most = min(costs.max(), 2 * min(costs[0], costs[-1])) or costs.max()
    shown = (thresholds <= x.most) & (costs <= most)
    lines = [
        Line(thresholds[shown], costs[shown], "all errors", has_dots=shown.sum() <= _MAX_DOTS),
        Line(
            [thresholds[best]], [costs[best]], f"least, at {threshold_words(thresholds[best])}", ORANGE, True
        ),
    ]
    return Plot("Cost by threshold", x, Axis("cost", most, amount), lines)
