"""How the values of a model's trees become its prediction: a sum from a base, a scale, and a link."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np


def n_raw_scores(n_classes: int) -> int:
    """Of a boosted model."""
    return n_classes if n_classes > 2 else 1


class Ensemble(NamedTuple):
    """The raw scores are `base` plus the trees' values over `divisor`. A forest divides by its size.

    A boosted tree has one column of values. With several raw scores, the trees take turns at them.
    """

    base: np.ndarray
    divisor: int = 1
    link: str = "identity"  # Or "logistic", "softmax" or "exp".

    @classmethod
    def mean_of(cls, n_trees: int, n_classes: int) -> Ensemble:
        return cls(np.zeros(n_classes or 1), n_trees)

    def first_column(self, tree: int, width: int) -> int:
        """The first of the raw scores that a tree with `width` columns of values adds to."""
        return tree * width % len(self.base)

    def scores(self, raw: np.ndarray) -> np.ndarray:
        """From raw scores, the class probabilities or one column of values."""
        if self.link == "identity":
            return raw
        if self.link == "softmax":
            odds = np.exp(raw - raw.max(axis=1, keepdims=True))
            return odds / odds.sum(axis=1, keepdims=True)
        with np.errstate(over="ignore"):
            return np.exp(raw) if self.link == "exp" else 1 / (1 + np.exp(raw * [1, -1]))
