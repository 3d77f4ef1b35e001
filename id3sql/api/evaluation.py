"""`evaluate`, and scores that show themselves."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from id3sql.backends.evaluation import LabelledTable, open_labelled
from id3sql.core.errors import Id3SqlError, suggestion
from id3sql.core.model.curves import checked_costs
from id3sql.core.model.metrics import MetricAccumulator
from id3sql.core.model.outputs import plan_cutoff
from id3sql.core.model.scores import RankedScores, Scores
from id3sql.display.evaluation import evaluation_html, evaluation_text

if TYPE_CHECKING:
    from id3sql.api.model import Model


class Evaluation(Scores):
    __doc__ = Scores.__doc__

    @classmethod
    def of(cls, scores: Scores, positive_index: int | None = None) -> Evaluation:
        """An accumulator's scores, with the curves of one class. Those that a model saves are thinned."""
        if isinstance(scores, RankedScores):
            scores = scores.for_class(positive_index, in_full=scores.scope == "given")
        return cls(**vars(scores))

    def __repr__(self) -> str:
        return evaluation_text(self)

    def _repr_html_(self) -> str:
        return evaluation_html(self)


def evaluate(
    model: Model,
    data: Any,
    weight: str | None,
    frequency: str | None,
    *,
    positive: Any = None,
    threshold: float | None = None,
    costs: Mapping[str, float] | None = None,
    by: str | None = None,
    **unknown: Any,
) -> Evaluation:
    for name in unknown:
        known = ["weight", "frequency", "positive", "threshold", "costs", "by"]
        raise Id3SqlError(f"There is no option {name!r} here. {suggestion(name, known)}")
    if by is not None and not isinstance(by, str):
        raise Id3SqlError(f"by must be the name of one column, not {by!r}.")
    if not model.classes and any(each is not None for each in (positive, threshold, costs)):
        raise Id3SqlError("positive, threshold and costs are for classes, but this is a regression model.")
    index = model.positive_index if positive is None else model.label.index_of(positive, "positive")
    if costs is not None and index is None:
        raise Id3SqlError(f"costs need a positive class. Name one of the {len(model.classes)} with positive.")
    if threshold is not None and len(model.classes) != 2:
        raise Id3SqlError(
            f"threshold needs two classes; this model has {len(model.classes)}. "
            "With positive alone, the table by threshold is of that class against the rest."
        )
    cutoff = plan_cutoff(model, positive, threshold) if len(model.classes) == 2 else None
    settings: dict[str, Any] = {
        "threshold": cutoff and cutoff.threshold,
        "costs": None if costs is None else checked_costs(costs),
    }
    roles = {role: name for role, name in (("weight", weight), ("frequency", frequency)) if name is not None}
    with open_for_model(model, data, roles, by) as rows:
        found = rows.metrics(model.predictor, cutoff)
    if found.overall.n_rows == 0:
        raise Id3SqlError(f"The table has no rows with a value of {model.label.name!r} to evaluate on.")

    def evaluation(metrics: MetricAccumulator) -> Evaluation:
        return replace(Evaluation.of(metrics.scores(model.classes, "given"), index), **settings)

    groups: dict[Any, Scores] = {value: evaluation(metrics) for value, metrics in found.sorted_groups()}
    return replace(evaluation(found.overall), by=by, groups=groups)


def open_for_model(
    model: Model, data: Any, weights: Mapping[str, str] | None = None, by: str | None = None
) -> AbstractContextManager[LabelledTable]:
    described = (
        model.features,
        model.label,
        model.nodes_by_tree,
        model.predictor.router,
        model.file_defaults,
    )
    return open_labelled(data, *described, model.options, weights, by=by)
