"""What prediction intervals ask of a regression's held-out rows, and the answer for rows in this process."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from id3sql.core.data.bin_mapper import Rows
from id3sql.core.data.bins import Feature
from id3sql.core.model.baseline import cut_after
from id3sql.core.model.nodes import Nodes
from id3sql.kernel.router import Router

RATIO_STEPS = 256  # An error over its spread is rounded to this many steps a unit.
_NUMBER_BINS = 16
_MAX_CATEGORIES = 256


class HeldOutErrors(ABC):
    """An error is the label less the prediction. `features` have few bins, for a spread tree to split."""

    def __init__(self, features: Sequence[Feature]) -> None:
        self.features = [each if each.categorical else cut_after(each, _even_ends(each)) for each in features]
        sizes = [feature.n_codes for feature in self.features]
        most = max(_MAX_CATEGORIES, min(sizes))  # One histogram is needed in any case, for its totals.
        self.candidates = [index for index, size in enumerate(sizes) if size <= most]

    @abstractmethod
    def histograms(self, spread: Nodes) -> list[np.ndarray]:
        """For each candidate, by the node where rows stop and by code: their weight, |error| and error²."""

    @abstractmethod
    def ratios(self, spread: Nodes) -> tuple[np.ndarray, np.ndarray]:
        """The errors over their rows' spread, in whole steps; and the weight of each."""


class ErrorsInMemory(HeldOutErrors):
    def __init__(self, features: Sequence[Feature], rows: Rows, scores: np.ndarray) -> None:
        super().__init__(features)
        self._errors = rows.target - scores[:, 0]
        self._weights = np.ones(rows.size) if rows.weight is None else rows.weight
        self._codes = rows.codes.copy()
        for index, feature in enumerate(features):
            if not feature.categorical:
                coarse = np.searchsorted([0, *_even_ends(feature)], np.arange(feature.n_codes))
                self._codes[:, index] = coarse.take(rows.codes[:, index])

    def histograms(self, spread: Nodes) -> list[np.ndarray]:
        stops, found = self._stops(spread), []
        amounts = [self._weights * np.abs(self._errors) ** power for power in range(3)]
        for index in self.candidates:
            width = self.features[index].n_codes + 1  # A validation table may have unseen categories.
            cells = stops * width + self._codes[:, index]
            sums = np.column_stack([np.bincount(cells, each, len(spread) * width) for each in amounts])
            found.append(sums.reshape(len(spread), width, 3)[:, :-1])
        return found

    def ratios(self, spread: Nodes) -> tuple[np.ndarray, np.ndarray]:
        return np.floor(
            self._errors / spread.values[self._stops(spread), 0] * RATIO_STEPS + 0.5
        ), self._weights

    def _stops(self, spread: Nodes) -> np.ndarray:
        return Router(self.features, spread).walk(self._codes).astype(np.int64)


def _even_ends(feature: Feature) -> np.ndarray:
    n_values = feature.n_codes - 1
    ends = np.unique(np.arange(1, _NUMBER_BINS) * n_values // _NUMBER_BINS)
    return ends[ends > 0]
