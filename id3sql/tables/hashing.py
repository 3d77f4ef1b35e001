"""Hashes of rows. Whatever is drawn at random is drawn from these, so row order never matters."""

from __future__ import annotations

import numpy as np

_ODD = np.uint64(0x9E3779B97F4A7C15)


def scramble(values: np.ndarray, salt: int = 0) -> np.ndarray:
    """The SplitMix64 finaliser of 64-bit values, as an independent stream for each salt."""
    mixed = values.view(np.uint64) + np.uint64((salt + 1) * int(_ODD) % 2**64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed ^= mixed >> np.uint64(shift)
        mixed *= np.uint64(factor)
    mixed ^= mixed >> np.uint64(31)
    return mixed


def hash_rows(columns: list[np.ndarray]) -> np.ndarray:
    """One hash a row, from columns of 64-bit values."""
    state = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        state ^= column.view(np.uint64)
        state *= _ODD
        state ^= state >> np.uint64(32)
    return scramble(state)
