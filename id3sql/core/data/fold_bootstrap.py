"""The samples of a cross-validated forest."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from id3sql.core.data.bin_mapper import Rows
from id3sql.core.data.sampling import Sample


@dataclass(frozen=True)
class FoldBootstrap(Sample):
    """A bootstrap of only those rows that `within` draws."""

    within: Sample = Sample()

    def draws(self, rows: Rows) -> np.ndarray:
        return super().draws(rows) * self.within.draws(rows)

    def held_out(self, rows: Rows) -> np.ndarray:
        """The rows out of the bag, on which a tree may be pruned. The fold's test rows are not among them."""
        return np.flatnonzero((super().draws(rows) == 0) & self.within.draws(rows))
