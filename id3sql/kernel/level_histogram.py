"""The histograms of a level's open nodes, for SQL to sum and score."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from id3sql.core.compiling import compiled

# A regression's cell has these sums, about its node's mean. A class's cell has the first two.
FIELDS = ("n", "unweighted", "total", "squares", "lowest", "highest")


class NodeRows(NamedTuple):
    """Rows of open nodes. Arrays that do not apply are empty."""

    codes: np.ndarray
    nodes: np.ndarray
    classes: np.ndarray
    targets: np.ndarray
    weights: np.ndarray


def new_histograms(n_nodes: int, n_bins: int, n_classes: int) -> np.ndarray:
    """By node, bin, class and field."""
    if n_classes:
        return np.zeros((n_nodes, n_bins, n_classes, 2))
    return np.tile([0, 0, 0, 0, np.inf, -np.inf], (n_nodes, n_bins, 1, 1))


def add_rows(
    histograms: np.ndarray, rows: NodeRows, candidates: np.ndarray, first_bin: np.ndarray, centres: np.ndarray
) -> None:
    """`candidates` has the features of each node, filled up with -1."""
    compiled(_add_rows)(histograms, *rows, candidates, first_bin, centres)


def _add_rows(
    histograms: np.ndarray,
    codes: np.ndarray,
    nodes: np.ndarray,
    classes: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    candidates: np.ndarray,
    first_bin: np.ndarray,
    centres: np.ndarray,
) -> None:
    for row in range(len(nodes)):
        node, weight = np.uint32(nodes[row]), weights[row] if len(weights) else 1.0
        label = np.uint32(classes[row] if len(classes) else 0)
        for feature in candidates[node]:
            if feature < 0:
                break
            cell = histograms[node, first_bin[np.uint32(feature)] + codes[row, np.uint32(feature)], label]
            cell[0] += weight
            cell[1] += 1
            if len(targets):
                offset = targets[row] - centres[node]
                cell[2] += weight * offset
                cell[3] += weight * offset * offset
                cell[4], cell[5] = min(cell[4], targets[row]), max(cell[5], targets[row])
