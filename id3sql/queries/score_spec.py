"""What the score steps are built from: the split parameters, the features, and how the counts spell them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from id3sql.core.data.bins import Feature
from id3sql.core.model.split_params import CRITERIA, TIE, SplitParams, has_many_valued
from id3sql.core.sql.dialects import double
from id3sql.core.sql.functions import Functions

OF_NODE = "(PARTITION BY node)"
OF_FEATURE = "(PARTITION BY node, feature)"


@dataclass(frozen=True)
class ScoreSpec:
    """The counts have `node`, `feature`, its `feature_order` in a tie, the `values`, and `n`.

    They also have `label`; or for regression `lowest`, `highest`, and `total` and `squares` about the mean.
    """

    functions: Functions
    params: SplitParams
    features: Sequence[Feature]  # As the split rule sees them.
    feature_literals: Sequence[str]
    class_literals: Sequence[str]
    class_names: Sequence[str]  # The suffixes of the count columns: n_yes, all_yes.
    class_weights: Sequence[float]
    # The columns that hold a feature's value, each with the expression that sorts it.
    values: Mapping[str, str]
    missing: str = "NULL"  # What all of them hold for a missing cell.
    # By node: the feature that its parent split on, and that split's signal share, if it is above 0.
    parent_splits: Mapping[int, tuple[int, float]] = field(default_factory=dict)
    counts_unweighted: bool = False  # Whether the counts have `unweighted`, the rows without their weights.
    all_measures: bool = False  # Add each branch's impurity, split_info, gini_gain and chi2.
    all_orderings: bool = False  # Keep the orderings that lost, to show their cuts.

    @property
    def impurity(self) -> str:
        return CRITERIA[self.params.criterion]

    @property
    def sums(self) -> list[str]:
        """The suffixes of the columns that add up: the rows, then the classes or the target's moments."""
        sums = ["rows", *(self.class_names if self.params.n_classes else ("total", "squares"))]
        return [*sums, "unweighted"] if self.counts_unweighted else sums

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
    def limits_branches(self) -> bool:
        most = self.params.max_branches
        return self.params.multiway and any(
            each.categorical and each.n_codes > most for each in self.features
        )

    @property
    def has_sets(self) -> bool:
        return not self.params.multiway and any(feature.categorical for feature in self.features)

    @property
    def tries_all_sets(self) -> bool:
        return self.has_sets and self.params.n_classes > 2

    @property
    def has_missing_numbers(self) -> bool:
        return any(feature.has_missing and not feature.categorical for feature in self.features)

    @property
    def has_orderings(self) -> bool:
        return self.has_missing_numbers or self.tries_all_sets

    @property
    def has_many_valued(self) -> bool:
        return has_many_valued(self.features)

    @property
    def score(self) -> str:
        """The column that features compete by."""
        is_adjusted = self.has_cuts or self.has_many_valued or self.params.gain_ratio
        return "adjusted_gain" if is_adjusted else "gain"

    @property
    def branch(self) -> str:
        """The prefix of the columns that count a row's own branch, which at a cut is the left one."""
        return "in" if self.has_cuts or self.pools else "n"

    @property
    def tie(self) -> str:
        return f"{double(TIE)} * {self.impurity}"

    @property
    def is_missing(self) -> str:
        return " AND ".join(
            f"{name} {'IS' if self.missing == 'NULL' else '='} {self.missing}" for name in self.values
        )

    @property
    def splits_off_missing(self) -> str:
        """Whether a number's cut sets its missing cells against all the rest."""
        return "step = n_values - 1 AND has_missing = 1 AND ordering = 0"

    def among(self, matches: Callable[[Feature], bool]) -> str:
        pairs = zip(self.feature_literals, self.features, strict=True)
        chosen = [literal for literal, feature in pairs if matches(feature)]
        if len(chosen) in (0, len(self.features)):
            return "TRUE" if chosen else "FALSE"
        return f"feature IN ({', '.join(chosen)})"

    def by_feature_type(self, numeric: str, categorical: str) -> str:
        test = self.among(lambda feature: not feature.categorical)
        both = f"CASE WHEN is_number THEN {numeric}\nELSE {categorical} END"
        return {"TRUE": numeric, "FALSE": categorical}.get(test, both)

    def by_split_type(self, cut: str, branch_per_value: str) -> str:
        return self.by_feature_type(cut, branch_per_value) if self.params.multiway else cut
