"""How the training rows were spread over a few bins of each column, and of the prediction."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from id3sql.core.data.bins import Feature
from id3sql.core.data.thresholds import tidy_middles
from id3sql.core.model.nodes import LEAF, Nodes

_NUMBER_BINS, _CATEGORY_BINS = 10, 20
_MIN_ROWS_A_BIN = 10  # Fewer would be mostly noise, and would tell of single rows.
_STEPS_A_DEVIATION = 4


@dataclass(frozen=True)
class ColumnBaseline:
    """A bin is a run of codes, so rare categories share one with their neighbours in sort order."""

    ends: tuple[int, ...]  # The last code of each bin but the last.
    counts: tuple[float, ...]  # Of missing cells, of each bin, and of the unseen values to be expected.


@dataclass(frozen=True)
class PredictionBaseline:
    """Of the figure that `leading_figure` gives."""

    cuts: tuple[float, ...]
    # The rows in each bin: as the model predicts them, as trees that had not seen them did, or both in turn.
    counts: tuple[tuple[float, ...], ...]


@dataclass(frozen=True)
class Baseline:
    columns: dict[str, ColumnBaseline]
    prediction: PredictionBaseline | None  # A single tree needs none, since its leaves have counts.


def column_baseline(feature: Feature, by_code: np.ndarray, copies: float) -> ColumnBaseline:
    """`copies` is how often the table repeats an observation."""
    seen = by_code[1:]
    # New rows bring about as many new categories as training had categories of one row (Good and Turing).
    is_lone = (seen < 1.5 * copies) & (feature.categorical and not feature.ordered)
    kept = np.where(is_lone, 0, seen)
    ends = bin_ends(kept, _CATEGORY_BINS if feature.categorical else _NUMBER_BINS, _MIN_ROWS_A_BIN * copies)
    return ColumnBaseline(tuple(ends), _rounded([by_code[0], *sum_bins(kept, ends), seen[is_lone].sum()]))


def prediction_baseline(
    samples: Sequence[tuple[np.ndarray, np.ndarray]], copies: float
) -> PredictionBaseline:
    """From pairs of figures and their weights. The last pair decides the bins."""
    figures, weights = samples[-1]
    deviation = deviation_of(figures, weights)
    # Finer differences, as between two tiny probabilities, vary with the trees and not with the rows.
    step = 2.0 ** round(math.log2(deviation / _STEPS_A_DEVIATION)) if deviation else 1.0
    steps, index = np.unique(np.floor(figures / step + 0.5), return_inverse=True)
    ends = np.array(bin_ends(np.bincount(index, weights), _NUMBER_BINS, _MIN_ROWS_A_BIN * copies), np.int64)
    cuts = (np.floor((steps[ends - 1] + steps[ends]) / 2) + 0.5) * step
    return PredictionBaseline(
        tuple(cuts.tolist()), tuple(_rounded(count_figures(cuts, *sample)) for sample in samples)
    )


def deviation_of(figures: np.ndarray, weights: np.ndarray) -> float:
    return math.sqrt(np.average((figures - np.average(figures, weights=weights)) ** 2, weights=weights))


def leaf_baseline(tree: Nodes, positive: int | None, copies: float) -> PredictionBaseline:
    leaves = np.flatnonzero(tree.feature == LEAF)
    figures, rows = leading_figure(tree.values, positive), tree.rows[leaves]
    if not tree.multiway or len(tree) == 1:
        return prediction_baseline([(figures[leaves], rows)], copies)
    # Had the only row of a branch been held out, it would have stopped at the split.
    held_out = np.where(rows < 1.5 * copies, tree.parents()[leaves], leaves)
    return prediction_baseline([(figures[leaves], rows), (figures[held_out], rows)], copies)


def leading_figure(scores: np.ndarray, positive: int | None) -> np.ndarray:
    """The value, or the positive class's probability; without such a class, the likeliest one's index."""
    if positive is None and scores.shape[1] > 1:
        return scores.argmax(axis=1).astype(np.float64)
    return scores[:, positive or 0]


def figure_bins(cuts: Sequence[float] | np.ndarray, figures: np.ndarray) -> np.ndarray:
    return np.searchsorted(cuts, figures, side="right")


def count_figures(
    cuts: Sequence[float] | np.ndarray, figures: np.ndarray, weights: np.ndarray | None
) -> np.ndarray:
    return np.bincount(figure_bins(cuts, figures), weights, len(cuts) + 1).astype(np.float64)


def bin_ends(counts: np.ndarray, n_bins: int, min_rows: float) -> list[int]:
    """Where runs of about equal rows end, counting from 1. A frequent value is a run of its own."""
    if counts.sum() < 2 * min_rows:
        return []
    is_frequent = counts >= max(counts.sum() / n_bins, min_rows)
    size = max(counts[~is_frequent].sum() / max(n_bins - is_frequent.sum(), 1), min_rows)
    running, frequent = np.cumsum(counts), np.flatnonzero(is_frequent)
    ends: list[int] = []
    while True:
        before = running[ends[-1] - 1] if ends else 0.0
        end = int(np.searchsorted(running, before + size * 0.95)) + 1
        for index in frequent[(frequent >= (ends[-1] if ends else 0)) & (frequent < end)][:1].tolist():
            end = index if running[index] - counts[index] - before >= min_rows else index + 1
        end = max(end, int(np.searchsorted(running, before + min_rows)) + 1)
        if end >= len(counts) or running[-1] - running[end - 1] < min_rows:
            return ends
        ends.append(end)


def sum_bins(counts: np.ndarray, ends: Sequence[int]) -> list[float]:
    return [float(part.sum()) for part in np.split(counts, list(ends))]


def cut_after(feature: Feature, ends: Sequence[int] | np.ndarray) -> Feature:
    """A number, with a bin for each run of its codes."""
    last = np.array(ends, np.int64) - 1
    edges = feature.edges[last]
    if feature.exact:
        edges = tidy_middles(edges, feature.edges[last + 1], feature.type)
    return replace(feature, edges=edges, exact=False)


def _rounded(counts: Sequence[float] | np.ndarray) -> tuple[float, ...]:
    """Without the digits that depend on the order of a sum."""
    return tuple(round(float(count), 2) for count in counts)
