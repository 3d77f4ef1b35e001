"""Averaging trees when each row is predicted by only some of them, as out of the bag."""

from __future__ import annotations

import numpy as np

from id3sql.core.compiling import compiled, numba_is_loaded


class Votes:
    def __init__(self, n_rows: int, n_outputs: int) -> None:
        self._totals, self._counts = np.zeros((n_rows, n_outputs)), np.zeros(n_rows)

    def add(self, rows: np.ndarray, values: np.ndarray) -> None:
        """One tree's values for these distinct rows."""
        if numba_is_loaded():
            compiled(_add_votes)(self._totals, self._counts, rows, values)
        else:
            self._totals[rows] += values
            self._counts[rows] += 1

    def means(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows that have a vote, and the mean of each one's."""
        voted = np.flatnonzero(self._counts > 0)
        if not numba_is_loaded():
            return voted, self._totals[voted] / self._counts[voted, None]
        means = np.empty((len(voted), self._totals.shape[1]))
        compiled(_divide_votes)(self._totals, self._counts, voted, means)
        return voted, means


def _add_votes(totals: np.ndarray, counts: np.ndarray, rows: np.ndarray, values: np.ndarray) -> None:
    for index in range(len(rows)):
        row = np.uint64(rows[index])
        counts[row] += 1
        for column in range(totals.shape[1]):
            totals[row, column] += values[index, column]


def _divide_votes(totals: np.ndarray, counts: np.ndarray, rows: np.ndarray, means: np.ndarray) -> None:
    for index in range(len(rows)):
        row = np.uint64(rows[index])
        for column in range(totals.shape[1]):
            means[index, column] = totals[row, column] / counts[row]
