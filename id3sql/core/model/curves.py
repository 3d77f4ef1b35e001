"""One class against the rest: what each threshold flags, which one costs least, and calibration."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from id3sql.core.errors import Id3SqlError
from id3sql.core.model.ranks import CERTAIN, STEPS, ClassRanks

# The columns of a curve: a threshold, the rows that it flags, and the positive ones among those. Thresholds
# descend to 0, which flags every row. The first flags none, unless some row has probability 1.
THRESHOLD, FLAGGED, HITS = range(3)
_THINNED_FROM_POINTS = 128
_CALIBRATION_BINS = 10


class Costs(NamedTuple):
    """Of flagging a row wrongly, and of missing a positive one."""

    false_positive: float = 1.0
    false_negative: float = 1.0


def checked_costs(costs: Any) -> Costs:
    if not isinstance(costs, Mapping) or not costs or not set(costs) <= set(Costs._fields):
        raise Id3SqlError(f"costs must be like {{'false_positive': 1, 'false_negative': 5}}, not {costs!r}.")
    for name, cost in costs.items():
        if not isinstance(cost, numbers.Real) or not 0 <= float(cost) < math.inf:
            raise Id3SqlError(f"The cost {name} must be a finite number of at least 0, not {cost!r}.")
    checked = Costs(**{name: float(cost) for name, cost in costs.items()})
    if not any(checked):
        raise Id3SqlError("Both costs are 0, so no threshold is better than another.")
    return checked


def curve_of(ranks: ClassRanks) -> np.ndarray:
    """A point for each set of rows that a threshold can flag, with the roundest threshold that does."""
    highest = np.concatenate([[CERTAIN], ranks.floors])
    unflagged = np.concatenate([ranks.keys, [-1]])
    thresholds = highest.copy()
    for step in STEPS:
        rounder = highest - highest % step
        thresholds = np.where(rounder > unflagged, rounder, thresholds)
    flagged, hits = (np.concatenate([[0], np.cumsum(each)]) for each in (ranks.rows, ranks.hits))
    return np.column_stack([thresholds / CERTAIN, flagged, hits])[highest > unflagged]


def thinned(curve: np.ndarray) -> np.ndarray:
    """Enough points to draw, those at round thresholds, and every one that some costs make the best."""
    if len(curve) <= _THINNED_FROM_POINTS:
        return curve
    shares = np.concatenate([[0.001, 0.002, 0.005, 0.01, 0.02], np.arange(1, 20) / 20])
    kept = [_convex_hull(curve), points_at(curve, shares)]
    kept += [np.searchsorted(curve[:, column], shares * curve[-1, column]) for column in (FLAGGED, HITS)]
    return curve[np.unique(np.concatenate(kept))]


def points_at(curve: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """For each of these thresholds, the index of the point with the nearest one at or below it."""
    return np.searchsorted(-curve[:, THRESHOLD], -thresholds)


def figures_by_threshold(curve: np.ndarray, costs: Costs | None) -> dict[str, np.ndarray]:
    """A figure is NaN where it would divide by no rows."""
    thresholds, flagged, hits = curve.T
    with np.errstate(divide="ignore", invalid="ignore"):
        figures = {
            "threshold": thresholds,
            "flagged": flagged,
            "share_flagged": flagged / flagged[-1],
            "precision": hits / flagged,
            "recall": hits / hits[-1],
            "lift": hits / flagged / (hits[-1] / flagged[-1]),
        }
    return figures if costs is None else figures | {"cost": total_costs(curve, costs)}


def total_costs(curve: np.ndarray, costs: Costs) -> np.ndarray:
    _, flagged, hits = curve.T
    return costs.false_positive * (flagged - hits) + costs.false_negative * (hits[-1] - hits)


def cheapest_point(curve: np.ndarray, costs: Costs) -> int:
    """Of those that cost the same but for rounding, the one that flags the fewest rows."""
    totals = total_costs(curve, costs)
    return int(np.argmax(totals <= totals.min() * (1 + 1e-12)))


def calibration_of(ranks: ClassRanks) -> np.ndarray:
    """For each tenth of the rows, from the lowest probability up: its rows, their mean one and their rate.

    Rows of one probability stay together, so there may be fewer bins.
    """
    keys, rows, hits = ranks.keys[::-1], ranks.rows[::-1], ranks.hits[::-1]
    so_far = np.cumsum(rows)
    # A bin ends with the row at a decile. Whole rows are counted from 0, as NumPy's percentiles do.
    span = so_far[-1] if np.any(rows % 1) else so_far[-1] - 1
    deciles = span * np.arange(1, _CALIBRATION_BINS) / _CALIBRATION_BINS
    firsts = np.unique(np.concatenate([[0], np.searchsorted(so_far, deciles, side="right") + 1]))
    sums = np.add.reduceat(np.column_stack([rows, rows * keys / CERTAIN, hits]), firsts[firsts < len(keys)])
    return np.column_stack([sums[:, 0], sums[:, 1:] / sums[:, :1]])


def _convex_hull(curve: np.ndarray) -> np.ndarray:
    """The indices of the corners of the upper hull of hits against flagged rows. A cost is linear in both."""
    corners = np.arange(len(curve))
    while True:
        flagged, hits = np.diff(curve[corners, FLAGGED:], axis=0).T
        is_corner = hits[:-1] * flagged[1:] > hits[1:] * flagged[:-1]
        if is_corner.all():
            return corners
        corners = corners[np.concatenate([[True], is_corner, [True]])]
