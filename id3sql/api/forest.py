"""A fitted forest."""

from __future__ import annotations

import functools
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from id3sql.api.model import Model
from id3sql.api.tree import TreeModel
from id3sql.core.errors import Id3SqlError

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class ForestFigures:
    """A score is the accuracy, or R², out of the bag."""

    curve: tuple[tuple[int, float], ...] = ()  # The number of trees, and the score.
    permutation: tuple[float, ...] = ()  # In the order of the features.
    search: tuple[tuple[float, ...], ...] = ()  # n_estimators, max_features, the score and `scoring`.


@dataclass(eq=False, repr=False)
class ForestModel(Model):
    is_forest = True

    figures: ForestFigures = field(default_factory=ForestFigures)

    @functools.cached_property
    def trees(self) -> tuple[TreeModel, ...]:
        shared = (self.features, self.label, self.label_type, self.class_weights)
        blank = replace(self.summary, splits_by_sql=0, splits_by_kernel=0, notes=(), seconds=None)
        return tuple(
            TreeModel(
                *shared,
                [nodes],
                self.options,
                replace(blank, leaves_grown=nodes.n_leaves),
                file_defaults=self.file_defaults,
                in_forest=True,
            )
            for nodes in self.nodes_by_tree
        )

    @property
    def oob_score(self) -> float | None:
        """The accuracy, or R², out of the bag. `held_out` has the other measures."""
        return self.held_out.score if self.held_out and self.held_out.scope == "out-of-bag" else None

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

    @property
    def search_results(self) -> pd.DataFrame:
        """What `search_forest` tried, best first."""
        import pandas as pd

        return pd.DataFrame(list(self.figures.search), columns=self.search_columns)

    @property
    def search_columns(self) -> list[str]:
        return ["n_estimators", "max_features", "oob_score", str(self.options.scoring)]

    def __getattr__(self, name: str) -> Any:
        if name in ("root", "rules", "gain_query", "show_work", "to_svg", "to_dot"):
            raise AttributeError(
                f"A forest has no {name}, but each of its trees does: forest.trees[0].{name}."
            )
        raise AttributeError(f"A forest has no attribute {name!r}.")
