"""The impurity of a node or branch, from its sums. Its *cost* is its size times its impurity."""

from __future__ import annotations

import numpy as np

from id3sql.core.compiling import compilable
from id3sql.core.model.split_params import ENTROPY, VARIANCE

# The rows of a node's `sums`. They hold the classes present at the node, or else a regression's sums.
ALL, LEFT, RIGHT, CLASS_WEIGHT = range(4)
# A regression's sums, about the node's mean. The last two are kept only where they are needed.
ROWS, TOTAL, SQUARES, UNWEIGHTED = range(4)
# Most cuts are in small nodes, where looking up n log n is far quicker than taking logarithms.
LOOK_UP_BELOW = 4096
_N_LOG_N = np.arange(LOOK_UP_BELOW) * np.log2(np.maximum(np.arange(LOOK_UP_BELOW), 1))


@compilable
def class_term(count: float, looks_up: bool) -> float:
    """A class's part in the Gini impurity; or, with `looks_up`, in the entropy of small whole counts."""
    return _N_LOG_N[np.uint32(count)] if looks_up else count * count


@compilable
def cost_from_terms(size: float, terms: float, looks_up: bool) -> float:
    return _N_LOG_N[np.uint32(size)] - terms if looks_up else size - terms / size


@compilable
def variance_cost(rows: float, total: float) -> float:
    """It omits the sum of squares, which cancels in a gain."""
    return -total * total / rows


@compilable
def size_and_cost(
    criterion: int, whole_counts: bool, sums: np.ndarray, side: int, n_sums: int
) -> tuple[float, float]:
    """Of one row of `sums`. The size is the class-weighted rows."""
    if criterion == VARIANCE:
        return sums[side, ROWS], variance_cost(sums[side, ROWS], sums[side, TOTAL])
    size = total = 0.0
    for each in range(n_sums):
        size += sums[side, each] * sums[CLASS_WEIGHT, each]
    looks_up = criterion == ENTROPY and whole_counts and size < LOOK_UP_BELOW
    has_terms = looks_up or criterion != ENTROPY
    for each in range(n_sums):
        count = sums[side, each] * sums[CLASS_WEIGHT, each]
        if has_terms:
            total += class_term(count, looks_up)
        elif 0 < count < size:
            total += count * np.log2(size / count)
    return size, cost_from_terms(size, total, looks_up) if has_terms else total
