"""The rows that have each code of each feature, for a fit whose root SQL did not count."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from id3sql.core.data.bin_mapper import Rows
from id3sql.kernel.level_histogram import NodeRows, add_rows, new_histograms

_COMPILE_FROM_CELLS = 400_000


def count_codes(first_bin: np.ndarray, blocks: Iterable[Rows]) -> Iterator[np.ndarray]:
    """The features' codes one after another, each from its entry in `first_bin`."""
    histogram, none = new_histograms(1, first_bin[-1], 1), np.empty(0)
    features = np.arange(len(first_bin) - 1, dtype=np.int32)[None]
    for block in blocks:
        if block.codes.size < _COMPILE_FROM_CELLS:
            weights = None if block.weight is None else np.repeat(block.weight, features.size)
            histogram[0, :, 0, 0] += np.bincount(
                (block.codes + first_bin[:-1]).ravel(), weights, first_bin[-1]
            )
            continue
        nodes, weights = np.zeros(block.size, np.int32), none if block.weight is None else block.weight
        rows = NodeRows(block.codes, nodes, np.empty(0, np.int16), none, weights)
        add_rows(histogram, rows, features, first_bin, none)
    yield histogram[0, :, 0, 0]
