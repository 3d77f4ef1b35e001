"""A fitted forest."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from id3sql.api.model import Model
from id3sql.api.tree import TreeModel
from id3sql.core.errors import Id3SqlError
from id3sql.core.model.fitted import FittedForest

if TYPE_CHECKING:
    import pandas as pd


class ForestModel(Model, FittedForest):
    tree_class = TreeModel

    @property
    def oob_curve(self) -> pd.Series:
        """The out-of-bag score by the number of trees."""
        import pandas as pd

        return pd.Series(dict(self.figures.curve), name="oob_score", dtype=float).rename_axis("n_estimators")

    @property
    def permutation_importances(self) -> pd.Series:
        """By how much the out-of-bag `scoring` worsens when a feature is shuffled."""
        if not self.figures.permutation:
            raise Id3SqlError(
                "This forest has no permutation importances. Fit with permutation_importance=True."
            )
        return self._ranked(np.array(self.figures.permutation), "permutation_importance")

    def __getattr__(self, name: str) -> Any:
        if name in ("root", "rules", "gain_query", "training_sql", "show_work", "to_svg", "to_dot"):
            raise AttributeError(
                f"A forest has no {name}, but each of its trees does: forest.trees[0].{name}."
            )
        raise AttributeError(f"A forest has no attribute {name!r}.")
