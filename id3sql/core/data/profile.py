"""What a backend learns about a table before any split. Bins, classes and identifiers follow from it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from id3sql.core.data.thresholds import equal_frequency_cuts

_SAMPLED_VALUES_A_BIN = 100
_SAMPLED_VALUES_IN_ALL = 2_700_000  # Every partition sends its samples, so a wide table's are smaller.
MIN_SAMPLED_VALUES = 10_000


def sample_size(n_features: int, max_bins: int) -> int:
    """How many of a number's distinct values its cuts are chosen from."""
    size = min(_SAMPLED_VALUES_A_BIN * max_bins, _SAMPLED_VALUES_IN_ALL // n_features)
    return max(size, max_bins, MIN_SAMPLED_VALUES)


@dataclass(frozen=True)
class ColumnProfile:
    n_present: int = 0  # The table's rows that have a value.
    frequency_present: float = 0.0  # The rows that those stand for.
    n_distinct: float = 0.0  # An estimate unless `is_complete`. Of categories beyond the limits, infinite.
    # Of categories; None beyond the limits. It is a function, so that an identifier's are never fetched.
    categories: Callable[[], pa.Array | None] = lambda: None
    # Of numbers: the distinct values, ascending, or a sample of them; and the rows that have each.
    values: np.ndarray = field(default_factory=lambda: np.empty(0))
    counts: np.ndarray = field(default_factory=lambda: np.empty(0))
    is_complete: bool = True
    largest: float = 0.0  # The largest magnitude of an integer.
    category_counts: Callable[[], np.ndarray] = lambda: np.empty(0)  # In place: the rows of each category.


@dataclass(frozen=True)
class Profile:
    """Of the rows that have a label and weigh more than 0."""

    n_rows: int
    n_unlabelled: int
    frequency: float = 0.0
    weight: float = 0.0  # The sum of each row's weight times its frequency.
    weight_norm: float = 0.0  # The root of the sum of squares, which itself could underflow.
    target_sum: float = 0.0
    columns: Sequence[ColumnProfile] = ()
    label: ColumnProfile = ColumnProfile()
    time: ColumnProfile = ColumnProfile()
    find_cuts: Callable[..., np.ndarray] = equal_frequency_cuts
