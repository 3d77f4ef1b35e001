"""Where numbers are cut: the edges of a feature's bins, and the threshold of a split between two bins."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from id3sql.core.data.bins import Feature, infinite_threshold
from id3sql.core.data.columns import TIME_TYPES

_TAIL_CUTS = 4


def threshold_bits(
    features: Sequence[Feature], chosen: np.ndarray, low: np.ndarray, high: np.ndarray
) -> np.ndarray:
    """For numeric features, the middle of each gap between two codes, viewed as int64.

    A high code of 0 sets the missing against the rest. All features are done at once, since a forest of
    wide tables would otherwise spend longer here than growing.
    """
    if len(chosen) == 0:
        return np.empty(0, np.int64)
    used = np.flatnonzero(np.bincount(chosen))
    features, chosen = [features[index] for index in used.tolist()], np.searchsorted(used, chosen)
    edges = [np.zeros(0) if feature.categorical else feature.edges for feature in features]
    bits = np.concatenate([*(each.view(np.int64) for each in edges), np.zeros(1, np.int64)])
    first = np.cumsum([0, *map(len, edges)])[chosen]
    exact = np.array([feature.exact for feature in features])[chosen]
    kinds = np.array(
        [each.type if row.dtype.kind == "i" else "float" for each, row in zip(features, edges, strict=True)]
    )
    # Sampled bins have no values to go between, so they take the edge nearest the middle.
    middles = bits.take(first + (low + high - 3) // 2, mode="clip")
    for kind in set(kinds.tolist()):
        dtype, own = np.dtype(np.float64 if kind == "float" else np.int64), (kinds == kind)[chosen]
        between = np.flatnonzero(own & exact & (high > 0))
        below, above = (bits[first[between] + code[between] - 1].view(dtype) for code in (low, high))
        middles[between] = tidy_middles(below, above, kind).view(np.int64)
        middles.view(dtype)[own & (high == 0)] = infinite_threshold(dtype)
    return middles


def tidy_middles(low: np.ndarray, high: np.ndarray, kind: str) -> np.ndarray:
    """For each gap a value t with low <= t < high: its middle, less the digits that are only noise."""
    if low.dtype.kind == "i":
        middle = (low >> 1) + (high >> 1) + (low & high & 1)
        on_the_second = middle - middle % 1_000_000
        return np.where((on_the_second >= low) & kind.startswith("timestamp"), on_the_second, middle)
    with np.errstate(all="ignore"):
        middle = low / 2 + high / 2
        digits = 4 - np.floor(np.log10(high - low))
        scale = 10.0 ** np.abs(digits)
        tidy = np.where(digits >= 0, np.round(middle * scale) / scale, np.round(middle / scale) * scale)
        chosen = np.where(np.isfinite(low), low, np.where(np.isfinite(high), np.nextafter(high, low), 0.0))
    for better in (middle, tidy):
        chosen = np.where(np.isfinite(better) & (low <= better) & (better < high), better, chosen)
    return chosen + 0.0


def edge_values(values: np.ndarray, kind: str, largest: float) -> np.ndarray:
    """Sorted values in the type of their feature's edges; `largest` is the column's largest magnitude."""
    return values if kind in TIME_TYPES or largest >= 2**52 else values.astype(np.float64)


def equal_frequency_cuts(
    values: np.ndarray, counts: np.ndarray, max_bins: int, kind: str, is_sample: bool
) -> np.ndarray:
    """At most `max_bins - 1` cuts between sorted distinct values, a few of them in the far tails."""
    if len(values) <= max_bins:
        return tidy_middles(values[:-1], values[1:], kind)
    n_tail = _TAIL_CUTS if max_bins >= 64 else 0
    # A frequent value gets a bin of its own, and leaves the other bins to the other values.
    heavy = np.flatnonzero(counts >= 4 * counts.sum() / max_bins)
    rest = counts.astype(np.float64)
    rest[heavy] = 0
    running = np.cumsum(rest)
    n_bins = max_bins - 2 * n_tail - 2 * len(heavy)
    tails = 3.0 ** -np.arange(1, n_tail + 1) / n_bins
    shares = np.concatenate([np.arange(1, n_bins) / n_bins, tails, 1 - tails])
    after = np.concatenate([np.searchsorted(running, shares * running[-1]), heavy - 1, heavy])
    after = np.unique(np.clip(after, 0, len(values) - 2))
    cuts = tidy_middles(values[after], values[after + 1], kind)
    # Values that the sample lacks may lie just above a frequent one, such as a sparse column's 0.
    return np.where(is_sample & np.isin(after, heavy), values[after], cuts)
