"""Which class a display is about, and which parts of a tree tell the most."""

from __future__ import annotations

import numpy as np

from id3sql.core.model.fitted import FittedModel, FittedTree
from id3sql.core.model.nodes import MEAN, VARIANCE

_RARE_BELOW_SHARE = 1 / 3
_FEW_ROWS = 10  # A node of this many rows counts half as much as its figures say.
_SAFE_SIDE = 0.25  # What a branch counts for if it has less of the rare outcome than its parent.
_DECAY = 0.7  # For each level that has to be opened on the way to a split.


def has_rare_class(model: FittedModel) -> bool:
    return len(model.classes) == 2 and model.class_shares.min() < _RARE_BELOW_SHARE


def leading_class(model: FittedModel) -> int | None:
    """The positive class, if the user named it or one of two is rare, when most nodes predict the same."""
    if model.positive_index is None:
        return None
    leads = model.options.positive is not None or has_rare_class(model)
    return model.positive_index if leads else None


def salience(model: FittedTree) -> tuple[np.ndarray, np.ndarray]:
    """For each node, what is learnt from seeing it, and from opening it. Both include what lies below."""
    nodes, parents = model.nodes, np.maximum(model.parents, 0)
    own = _divergence(model, parents) * nodes.rows**2 / (nodes.rows + _FEW_ROWS)
    opening = np.bincount(parents, own, len(nodes))
    for _, below in nodes.levels_upwards():
        np.maximum.at(opening, parents[below], _DECAY * opening[below])
    return own + _DECAY * opening, opening


def _divergence(model: FittedTree, parents: np.ndarray) -> np.ndarray:
    """The log likelihood that a row gains from its node's rates, or mean, over those of the parent."""
    nodes, leading = model.nodes, leading_class(model)
    if nodes.regression:
        means = nodes.stats[:, MEAN]
        return (means - means[parents]) ** 2 / (2 * nodes.stats[0, VARIANCE] or 1)
    rates, sides = nodes.rates, np.ones(len(nodes))
    if leading is not None:
        rare = rates[:, leading] if rates[0, leading] <= 0.5 else 1 - rates[:, leading]
        rates, sides = np.column_stack([rare, 1 - rare]), np.where(rare < rare[parents], _SAFE_SIDE, 1.0)
    logs = np.log(np.maximum(rates, 1e-300))
    return sides * (rates * (logs - logs[parents])).sum(axis=1)
