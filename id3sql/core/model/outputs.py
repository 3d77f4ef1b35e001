"""From scores to classes, and the columns that `predict` adds."""

from __future__ import annotations

import itertools
import numbers
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from id3sql.core.data.columns import require_columns
from id3sql.core.errors import Id3SqlError, suggestion
from id3sql.core.model.conditions import show
from id3sql.core.model.nodes import splits_by_feature
from id3sql.core.options import check_choice

if TYPE_CHECKING:
    from id3sql.core.data.bins import Feature
    from id3sql.core.model.fitted import FittedModel

# Scores this close tie, so that the order in which a forest's are added never decides a class.
CLASS_TIE = 1e-12
_MAX_REASONS = 100


class Cutoff(NamedTuple):
    """Predict the class at `positive` where its probability is at least `threshold`."""

    positive: int
    threshold: float


def decide(scores: np.ndarray, class_weights: np.ndarray, cutoff: Cutoff | None = None) -> np.ndarray:
    """For each row of scores the index of its class, the first on a tie; for regression, its value."""
    if len(class_weights) == 0:
        return scores[:, 0]
    if cutoff is not None:
        is_positive = scores[:, cutoff.positive] >= cutoff.threshold - CLASS_TIE
        return np.where(is_positive, cutoff.positive, 1 - cutoff.positive)
    by_class = np.multiply(scores.T, class_weights[:, None], order="C")
    is_best = by_class >= by_class.max(axis=0) - CLASS_TIE
    chosen = np.zeros(len(scores), np.int64)
    for label in range(len(class_weights) - 1, -1, -1):
        chosen += (label - chosen) * is_best[label]
    return chosen


@dataclass(frozen=True)
class Outputs:
    """The names of the new columns, in the order of `names`, and how they are to be filled."""

    prediction: str
    probabilities: tuple[str, ...]
    explanation: tuple[str, ...]  # The node's id and its rule, or nothing.
    cutoff: Cutoff | None
    refuses_unseen: bool
    interval: float | None = None  # The share of new rows that should fall between the `bounds`.
    contributions: tuple[str, ...] = ()  # One for each of the model's features, and then the base.
    reasons: tuple[str, ...] = ()
    # The class that those two are about: 0 for regression, and None for each row's predicted class.
    explained: int | None = None

    @property
    def needs_shap(self) -> bool:
        return bool(self.contributions or self.reasons)

    @property
    def bounds(self) -> tuple[str, ...]:
        return () if self.interval is None else (f"{self.prediction}_low", f"{self.prediction}_high")

    @property
    def names(self) -> list[str]:
        scores = [self.prediction, *self.bounds, *self.probabilities]
        return [*scores, *self.explanation, *self.contributions, *self.reasons]

    def refuse_shap(self, remedy: str) -> None:
        """For the routes on which SQL computes the new columns."""
        asked = [name for name in ("contributions", "reasons") if getattr(self, name)]
        if asked:
            raise Id3SqlError(f"SQL cannot compute {' or '.join(asked)}. {remedy}")

    def features_read(self, model: FittedModel) -> list[Feature]:
        """The model's `used_features`, and after them any that only the interval's width depends on."""
        by_name = {feature.name: feature for feature in model.used_features}
        if self.interval is not None and model.intervals is not None:
            for index, _ in splits_by_feature(model.intervals.spread.feature):
                by_name.setdefault(model.features[index].name, model.features[index])
        return list(by_name.values())

    def require_columns(self, model: FittedModel, existing: Sequence[str]) -> None:
        require_columns(list(model.column_types), list(existing), "which the model splits on")
        names = [feature.name for feature in self.features_read(model)]
        require_columns(names, list(existing), "on which the width of the interval depends")

    def refuse_clashes(self, existing: Iterable[str], ignore_case: bool = False) -> None:
        taken = {name.casefold() if ignore_case else name for name in existing}
        for name in self.names:
            if (name.casefold() if ignore_case else name) in taken:
                can_be_named = name in (self.prediction, *self.bounds)
                remedy = "Name the new one with output='...', or drop" if can_be_named else "Drop"
                raise Id3SqlError(f"The table already has a column {name!r}. {remedy} or rename the old one.")


def plan_outputs(
    model: FittedModel,
    *,
    probabilities: bool = False,
    explain: bool = False,
    output: str = "prediction",
    positive: Any = None,
    threshold: float | None = None,
    on_unseen: str = "route",
    interval: float | None = None,
    contributions: bool = False,
    reasons: int | None = None,
    **unknown: Any,
) -> Outputs:
    for name in unknown:
        known = [*(plan_outputs.__kwdefaults__ or ()), "method"]
        raise Id3SqlError(f"There is no option {name!r} here. {suggestion(name, known)}")
    check_choice("on_unseen", on_unseen, ("route", "error"))
    if not isinstance(output, str) or not output:
        raise Id3SqlError(f"output must be the name for the new column, not {output!r}.")
    if probabilities and not model.classes:
        raise Id3SqlError("A regression model has no probabilities.")
    if explain and model.learner != "tree":
        raise Id3SqlError(
            "A forest or a boosted model has no single rule for a row. Ask for reasons=3, or fit a tree."
        )
    reason_names = _reason_names(reasons)
    # Beside contributions or reasons, `positive` alone says what to explain, and moves no prediction.
    only_explains = (contributions or reason_names) and model.classes and threshold is None
    outputs = Outputs(
        output,
        _probability_names(model.classes) if probabilities else (),
        ("node_id", "rule") if explain else (),
        None if only_explains else plan_cutoff(model, positive, threshold),
        on_unseen == "error",
        None if interval is None else checked_interval(model, interval),
        _contribution_names(model.features) if contributions else (),
        reason_names,
        _positive_class(model, positive) if model.classes else 0,
    )
    if output.casefold() in map(str.casefold, outputs.names[1:]):
        raise Id3SqlError(f"output={output!r} is the name of another new column. Choose a different one.")
    return outputs


def checked_interval(model: FittedModel, interval: Any) -> float:
    if model.classes:
        raise Id3SqlError("interval is for regression. For classes, ask for probabilities.")
    if not isinstance(interval, numbers.Real) or not 0 < float(interval) < 1:
        raise Id3SqlError(f"interval must be a share between 0 and 1, such as 0.9, not {interval!r}.")
    if model.intervals is None:
        raise Id3SqlError(
            "An interval comes from the errors on held-out rows, and this fit held no rows out. "
            "Fit with cv=5 or holdout=0.2."
        )
    return float(interval)


def _probability_names(classes: Sequence[Any]) -> tuple[str, ...]:
    return _distinct([f"probability_{label if isinstance(label, str) else show(label)}" for label in classes])


def _contribution_names(features: Sequence[Feature]) -> tuple[str, ...]:
    """The base always has its plain name, so a feature named `base` gets `contribution_base_2`."""
    base, *others = _distinct(["contribution_base", *(f"contribution_{each.name}" for each in features)])
    return (*others, base)


def _reason_names(count: Any) -> tuple[str, ...]:
    if count is None:
        return ()
    if (
        isinstance(count, bool)
        or not isinstance(count, numbers.Integral)
        or not 0 <= int(count) <= _MAX_REASONS
    ):
        raise Id3SqlError(
            f"reasons must be how many to give, such as 3, and at most {_MAX_REASONS}, not {count!r}."
        )
    return tuple(f"reason_{rank + 1}" for rank in range(count))


def _distinct(plain: Sequence[str]) -> tuple[str, ...]:
    """Spark and SQL ignore case in names, so after the class `Yes`, `yes` gets `probability_yes_2`."""
    reserved = set(map(str.casefold, plain))
    names: dict[str, str] = {}  # By their folded form.
    for name in plain:
        if name.casefold() in names:
            numbered = (f"{name}_{number}" for number in itertools.count(2))
            name = next(each for each in numbered if each.casefold() not in reserved)
            reserved.add(name.casefold())
        names[name.casefold()] = name
    return tuple(names.values())


def plan_cutoff(model: FittedModel, positive: Any, threshold: float | None) -> Cutoff | None:
    if positive is None and threshold is None:
        return None
    if len(model.classes) != 2:
        raise Id3SqlError(f"positive and threshold need two classes; this model has {len(model.classes)}.")
    threshold = 0.5 if threshold is None else threshold
    if not isinstance(threshold, numbers.Real) or not 0 <= float(threshold) <= 1:
        raise Id3SqlError(f"threshold must be a probability from 0 to 1, not {threshold!r}.")
    index = _positive_class(model, positive)
    assert index is not None
    return Cutoff(index, float(threshold))


def _positive_class(model: FittedModel, positive: Any) -> int | None:
    return model.positive_index if positive is None else model.label.index_of(positive, "positive")
