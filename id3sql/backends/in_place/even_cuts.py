"""Cuts that are evenly spaced in a few segments, so that SQL finds a value's bin by arithmetic.

A search among 255 arbitrary cuts costs a database several times as much as all else in a level.
"""

from __future__ import annotations

import math

import numpy as np

from id3sql.core.data.thresholds import equal_frequency_cuts

_MIN_CUTS = 8  # In a segment.
_MAX_BINS_WORTH = 4  # No bin gets more rows than this many bins of equal frequency have.


def even_cuts(
    values: np.ndarray, counts: np.ndarray, max_bins: int, kind: str, is_sample: bool
) -> np.ndarray:
    """As `equal_frequency_cuts`, which stay where no even spacing comes close, as around a frequent value."""
    cuts = equal_frequency_cuts(values, counts, max_bins, kind, is_sample)
    if cuts.dtype.kind != "f":
        return cuts
    min_step = 1.0 if np.all(values == np.floor(values)) else 0.0
    segments, found = [cuts], []
    while segments:
        segment = segments.pop()
        grid = _grid(segment, min_step) if len(segment) >= _MIN_CUTS else segment
        if grid is not segment:
            inside = (values > segment[0]) & (values <= segment[-1])
            fullest = np.bincount(np.searchsorted(grid, values[inside]), counts[inside]).max(initial=0)
            if len(grid) < 2 or fullest > _MAX_BINS_WORTH * counts.sum() / max_bins:
                segments += np.array_split(segment, 2)
                continue
        found.append(grid)
    return np.unique(np.concatenate(found))


def _grid(cuts: np.ndarray, min_step: float) -> np.ndarray:
    """No more cuts than were given. A step of three significant bits has exact multiples."""
    low, high = float(cuts[0]), float(cuts[-1])
    step = max((high - low) / (len(cuts) - 1), min_step)
    if not 1e-100 < step < 1e100 or max(-low, high) > step * 2**39:
        return np.empty(0)
    fraction, exponent = math.frexp(step)
    step = math.ldexp(math.ceil(fraction * 8) / 8, exponent)
    return np.arange(math.ceil(low / step), math.floor(high / step) + 1) * step
