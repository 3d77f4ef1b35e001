"""The population stability index (PSI), and when it is too large to be chance."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_NOTABLE_PSI = 0.1  # The usual bound of a stable population.
_Z = 3.72  # Chance passes this many standard deviations once in 10,000 times.
_MIXES = np.linspace(0, 1, 11)


class ColumnDrift(NamedTuple):
    """A figure that is not known is NaN. `drifted` says whether `psi` is above `limit`."""

    column: str
    psi: float = math.nan
    limit: float = math.nan
    drifted: bool = False
    missing: float = math.nan
    training_missing: float = math.nan
    unseen: float = math.nan
    training_unseen: float = math.nan


def compare(
    column: str, references: Sequence[Sequence[float]], found: np.ndarray, design_effect: float
) -> ColumnDrift:
    """Rows by bin, against the nearest mix of the first and the last of the `references`."""
    first, last = (np.array(references[index]) for index in (0, -1))
    n_training = min(first.sum(), last.sum())
    mixes = [(share * first / first.sum() + (1 - share) * last / last.sum()) * n_training for share in _MIXES]
    psi = min(stability_index(mix, found) for mix in mixes)
    # Between two samples of one population, the PSI is this scale times a chi-squared variable.
    scale = design_effect * (1 / n_training + 1 / found.sum())
    limit = _NOTABLE_PSI + scale * _chi_squared_bound(int(np.count_nonzero(first + last + found)) - 1)
    return ColumnDrift(column, psi, float(limit), bool(psi > limit))


def stability_index(expected: np.ndarray, found: np.ndarray) -> float:
    """A bin that is empty on one side has half a row there, but never a larger share than the other's."""
    is_used = expected + found > 0
    old, new = expected[is_used] / expected.sum(), found[is_used] / found.sum()
    old, new = (
        np.where(old > 0, old, np.minimum(0.5 / expected.sum(), new)),
        np.where(new > 0, new, np.minimum(0.5 / found.sum(), old)),
    )
    return float(((new - old) * np.log(new / old)).sum())


def _chi_squared_bound(degrees: int) -> float:
    """By Wilson and Hilferty's approximation."""
    if degrees < 1:
        return 0.0
    variance = 2 / (9 * degrees)
    return degrees * (1 - variance + _Z * math.sqrt(variance)) ** 3
