"""The rows that have each code of each feature, for a fit whose root SQL did not count."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from id3sql.core.compiling import compiled
from id3sql.core.data.bin_mapper import Rows

_COMPILE_FROM_CELLS = 400_000


def count_codes(first_bin: np.ndarray, blocks: Iterable[Rows]) -> Iterator[np.ndarray]:
    """The features' codes one after another, each from its entry in `first_bin`."""
    counts = np.zeros(first_bin[-1])
    for block in blocks:
        if block.codes.size < _COMPILE_FROM_CELLS:
            weights = None if block.weight is None else np.repeat(block.weight, block.codes.shape[1])
            counts += np.bincount((block.codes + first_bin[:-1]).ravel(), weights, len(counts))
        else:
            weights = np.empty(0) if block.weight is None else block.weight
            compiled(_add_codes)(counts, block.codes, weights, first_bin)
    yield counts


def _add_codes(counts: np.ndarray, codes: np.ndarray, weights: np.ndarray, first_bin: np.ndarray) -> None:
    for row in range(len(codes)):
        weight = weights[row] if len(weights) else 1.0
        for feature in range(codes.shape[1]):
            counts[first_bin[feature] + codes[row, feature]] += weight
