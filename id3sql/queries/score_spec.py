"""What the score CTEs are built from: the rules, the features, and how `counts` spells them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from id3sql.core.data.bins import Feature
from id3sql.core.model.split_params import CRITERIA, TIE, SplitParams, has_many_valued
from id3sql.core.sql.dialects import Dialect, double


@dataclass(frozen=True)
class ScoreSpec:
    """What the score CTEs need to know. They read `counts`, as `counts_cte` in step.py makes it."""

    dialect: Dialect
    params: SplitParams
    features: Sequence[Feature]
    feature_literals: Sequence[str]  # How `counts` spells each feature, and each class.
    class_literals: Sequence[str]
    class_names: Sequence[str]  # The endings of the count columns: n_yes, all_yes.
    class_weights: Sequence[float]
    is_missing: str = "value = 0"
    by_node: bool = True  # Whether `counts` has a `node` column.
    counts_unweighted: bool = False  # Whether `counts` has `n_unweighted`, the rows without their weights.
    # For each node, the feature that its parent split on and the signal share that it had there.
    parent_splits: Sequence[tuple[int, float]] = ()
    partition_hint: str = ""
    all_measures: bool = False  # Add split_info, gini_gain and chi2, whatever the criterion.
    all_layouts: bool = False  # Keep the layouts that lost, to show their cuts.

    @property
    def impurity(self) -> str:
        return CRITERIA[self.params.criterion]

    @property
    def sums(self) -> list[str]:
        """The endings of the columns that add up: the rows, then the classes or the target's moments."""
        sums = ["rows", *(self.class_names if self.params.n_classes else ("total", "squares"))]
        return [*sums, "records"] if self.params.min_unweighted else sums

    @property
    def has_cuts(self) -> bool:
        return not self.params.multiway or not all(feature.categorical for feature in self.features)

    @property
    def has_branch_per_value(self) -> bool:
        return self.params.multiway and any(feature.categorical for feature in self.features)

    @property
    def pools(self) -> bool:
        return self.has_branch_per_value and self.params.min_rows > 0

    @property
    def has_sets(self) -> bool:
        return not self.params.multiway and any(feature.categorical for feature in self.features)

    @property
    def tries_all_sets(self) -> bool:
        return self.has_sets and self.params.n_classes > 2

    @property
    def has_numeric_gaps(self) -> bool:
        return any(feature.has_missing and not feature.categorical for feature in self.features)

    @property
    def has_many_valued(self) -> bool:
        return has_many_valued(self.features)

    @property
    def tie(self) -> str:
        return f"{double(TIE)} * {self.impurity}"

    def over(self, *keys: str, order: str = "") -> str:
        keys = ("node", *keys) if self.by_node else keys
        parts = [f"PARTITION BY {', '.join(keys)}"] if keys else []
        return "(" + " ".join([*parts, *([f"ORDER BY {order}"] if order else [])]) + ")"

    def among(self, matches: Callable[[Feature], bool]) -> str:
        chosen = [
            text for text, each in zip(self.feature_literals, self.features, strict=True) if matches(each)
        ]
        if len(chosen) in (0, len(self.features)):
            return "TRUE" if chosen else "FALSE"
        return f"feature IN ({', '.join(chosen)})"

    def by_kind(self, numeric: str, categorical: str) -> str:
        test = self.among(lambda feature: not feature.categorical)
        both = f"CASE WHEN is_number THEN {numeric}\nELSE {categorical} END"
        return {"TRUE": numeric, "FALSE": categorical}.get(test, both)

    def by_shape(self, cut: str, branch_per_value: str) -> str:
        return self.by_kind(cut, branch_per_value) if self.params.multiway else cut
