"""What a regression model keeps in order to give prediction intervals."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from id3sql.core.model.nodes import Nodes


@dataclass(frozen=True, eq=False)
class Intervals:
    """An interval is the prediction plus two factors, each times the value that `spread` gives the row."""

    spread: Nodes  # A regression tree over the model's features, of the usual size of an error.
    quantiles: np.ndarray  # Of held-out errors over their spread, at evenly spaced shares from 0 to 1.

    def factors(self, level: float) -> tuple[float, float]:
        shares = np.linspace(0, 1, len(self.quantiles))
        low, high = np.interp([(1 - level) / 2, (1 + level) / 2], shares, self.quantiles).tolist()
        return low, high
