"""Minimum description length, in nats: the cost of encoding a split, and what it saves on the labels."""

from __future__ import annotations

from typing import Any

import numpy as np

from id3sql.core.compiling import compilable
from id3sql.core.model.split_params import SplitParams


@compilable
def split_cost(params: SplitParams, categorical: Any, n_values: Any) -> Any:
    """The cost of encoding the feature, then its threshold or category subset. Takes numbers or arrays."""
    subset_cost = categorical * (n_values - 2) * (0.0 if params.multiway else np.log(2.0))
    return np.log(params.n_features) + subset_cost + (1 - categorical) * np.log(n_values - 1)


@compilable
def gain_over_chance(likelihood_gain: Any, n_branches: Any) -> Any:
    """The most that a split is taken to save on the labels. Chance gains half a nat for each new branch.

    A node's class probabilities are its children's prior at no cost, so without this bound one row of a rare
    class would justify any split.
    """
    return likelihood_gain - (n_branches - 1) / 2


@compilable
def many_valued_saving(params: SplitParams, likelihood_gain: Any, signal_share: Any) -> Any:
    """What a split saves if its values' rates are random effects, which costs far less than listing them.

    With a share s of the variance between the values real, the log Bayes factor is s + (1 - s) ln(1 - s)
    of the gain in log likelihood.
    """
    noise_share = np.maximum(1 - signal_share, 1e-300)
    return likelihood_gain * (signal_share + noise_share * np.log(noise_share)) - np.log(params.n_features)


def leaf_costs(counts: np.ndarray, prior_counts: np.ndarray) -> np.ndarray:
    """For each row of class counts, its negative log marginal likelihood under a Dirichlet prior."""
    prior_rows = prior_counts.sum(axis=1)
    costs = _log_gamma(prior_rows + counts.sum(axis=1)) - _log_gamma(prior_rows)
    nodes, classes = np.nonzero(counts)
    prior = prior_counts[nodes, classes]
    return costs - np.bincount(
        nodes, _log_gamma(prior + counts[nodes, classes]) - _log_gamma(prior), len(costs)
    )


def _log_gamma(x: np.ndarray) -> np.ndarray:
    """NumPy has none. Stirling's series, taken at x + 4, is right to 1e-7."""
    z = x + 4
    leading = (z - 0.5) * np.log(z) - z + np.log(2 * np.pi) / 2
    series = leading + 1 / (12 * z) - 1 / (360 * z**3) + 1 / (1260 * z**5)
    return series - np.log(x * (x + 1) * (x + 2) * (x + 3))
