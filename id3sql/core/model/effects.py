"""How a prediction moves with one feature, and the values at which that is measured."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from id3sql.core.data.bins import Feature, infinite_threshold
from id3sql.core.model.baseline import ColumnBaseline

_NUMBER_POINTS, _MAX_STEPS = 20, 12
_MAX_CATEGORIES, _MAX_LEVELS = 12, 24


@dataclass(frozen=True, eq=False)
class Effect:
    """A point for each of some `codes`, the last of which is 0 if there are missing cells.

    A number's point is at the upper edge of its code, and its share is of the rows since the point before.
    """

    feature: Feature
    codes: np.ndarray
    scores: np.ndarray  # By point: the mean class probabilities, or one column of values.
    shares: np.ndarray  # NaN if they are not known.
    is_stepped: bool  # Whether every threshold is a point, so that nothing changes between two.


def with_thresholds(feature: Feature, thresholds: np.ndarray) -> Feature:
    """A number with the training bins, cut again at the model's thresholds, and with an edge beyond those."""
    thresholds = _finite(thresholds)
    edges = np.union1d(feature.edges, thresholds)
    if len(edges) == 0:
        edges = np.zeros(1, feature.edges.dtype)
    elif len(thresholds) and edges[-1] == thresholds[-1]:
        edges = np.append(
            edges, edges[-1] + (edges[-1] - edges[-2] if len(edges) > 1 else max(abs(edges[0]), 1))
        )
    return replace(feature, edges=edges, exact=False)


def number_points(feature: Feature, fine: Feature, thresholds: np.ndarray) -> tuple[np.ndarray, bool]:
    """Codes of `fine`, which `with_thresholds` gave, and whether they make steps."""
    thresholds, known = _finite(thresholds), feature.edges
    if feature.exact and 0 < len(known) <= _NUMBER_POINTS + _MAX_STEPS:
        return np.searchsorted(fine.edges, known) + 1, False
    # The edges are about equally many rows apart. The far tails would squeeze the rest of the picture.
    ranks = np.round(np.linspace(0.03, 0.97, _NUMBER_POINTS) * (len(fine.edges) - 1)).astype(np.int64)
    is_stepped = len(thresholds) <= _MAX_STEPS
    if is_stepped and len(thresholds):
        at = np.searchsorted(fine.edges, thresholds)
        ranks = np.concatenate([ranks, at, [max(min(at[0] - 1, ranks[0]), 0), max(at[-1] + 1, ranks[-1])]])
    return np.unique(ranks) + 1, is_stepped


def category_points(feature: Feature, by_code: np.ndarray) -> np.ndarray:
    """The codes of the most frequent categories, in their own order."""
    most = _MAX_LEVELS if feature.ordered else _MAX_CATEGORIES
    return np.sort(np.argsort(-by_code[1 : feature.n_codes], kind="stable")[:most]) + 1


def baseline_counts(feature: Feature, fine: Feature, baseline: ColumnBaseline) -> np.ndarray:
    """The training rows by code of `fine`, as if those of a bin were spread evenly over its values."""
    sizes = np.diff([0, *baseline.ends, feature.n_codes - 1])
    by_code = np.repeat(np.array(baseline.counts[1:-1]) / sizes, sizes)
    if not feature.categorical:
        uppers = np.append(feature.edges, infinite_threshold(feature.edges.dtype))[: len(by_code)]
        by_code = np.bincount(np.searchsorted(fine.edges, uppers), by_code, fine.n_codes - 1)
    return np.array([baseline.counts[0], *by_code, baseline.counts[-1]])


def point_shares(feature: Feature, codes: np.ndarray, by_code: np.ndarray) -> np.ndarray:
    counts = by_code[codes]
    if not feature.categorical:  # The last point also takes the rows beyond it.
        present = codes[codes > 0]
        counts[codes > 0] = np.add.reduceat(by_code[1:], np.concatenate([[0], present[:-1]]))
    return counts / by_code.sum()


def _finite(thresholds: np.ndarray) -> np.ndarray:
    """Without the one that sets missing cells against the rest."""
    return thresholds[thresholds != infinite_threshold(thresholds.dtype)]
