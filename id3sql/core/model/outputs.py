"""From scores to classes, and the columns that `predict` adds."""

from __future__ import annotations

import itertools
import numbers
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from id3sql.core.errors import Id3SqlError, suggestion
from id3sql.core.model.conditions import show
from id3sql.core.options import check_choice

if TYPE_CHECKING:
    from id3sql.core.model.fitted import FittedModel

# Scores this close tie, so that the order in which a forest's are added never decides a class.
CLASS_TIE = 1e-12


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
    """The names of the new columns, in order: `prediction`, `probabilities`, then `explanation`."""

    prediction: str
    probabilities: tuple[str, ...]
    explanation: tuple[str, ...]  # The node's id and its rule, or nothing.
    cutoff: Cutoff | None
    refuses_unseen: bool

    @property
    def names(self) -> list[str]:
        return [self.prediction, *self.probabilities, *self.explanation]

    def refuse_clashes(self, existing: Iterable[str], ignore_case: bool = False) -> None:
        taken = {name.casefold() if ignore_case else name for name in existing}
        for name in self.names:
            if (name.casefold() if ignore_case else name) in taken:
                remedy = "Name the new one with output='...', or drop" if name == self.prediction else "Drop"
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
    **unknown: Any,
) -> Outputs:
    for name in unknown:
        known = ["probabilities", "explain", "output", "positive", "threshold", "on_unseen", "method"]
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
    outputs = Outputs(
        output,
        _probability_names(model.classes) if probabilities else (),
        ("node_id", "rule") if explain else (),
        plan_cutoff(model, positive, threshold),
        on_unseen == "error",
    )
    if output.casefold() in map(str.casefold, outputs.names[1:]):
        raise Id3SqlError(f"output={output!r} is the name of another new column. Choose a different one.")
    return outputs


def _probability_names(classes: Sequence[Any]) -> tuple[str, ...]:
    """Spark and SQL ignore case in names, so after the class `Yes`, `yes` gets `probability_yes_2`."""
    plain = [f"probability_{label if isinstance(label, str) else show(label)}" for label in classes]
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
    index = model.positive_index if positive is None else model.label.index_of(positive, "positive")
    assert index is not None
    return Cutoff(index, float(threshold))
