"""`evaluate`, and scores that show themselves."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from id3sql.backends.evaluation import LabelledTable, open_labelled
from id3sql.core.errors import Id3SqlError
from id3sql.core.model.metrics import Scores
from id3sql.display.evaluation import evaluation_html, evaluation_text

if TYPE_CHECKING:
    from id3sql.api.model import Model


class Evaluation(Scores):
    __doc__ = Scores.__doc__

    @classmethod
    def of(cls, scores: Scores) -> Evaluation:
        return cls(**vars(scores))

    def __repr__(self) -> str:
        return evaluation_text(self)

    def _repr_html_(self) -> str:
        return evaluation_html(self)


def evaluate(model: Model, data: Any, weight: str | None, frequency: str | None) -> Evaluation:
    roles = {"weight": weight, "frequency": frequency}
    with open_for_model(
        model, data, {role: name for role, name in roles.items() if name is not None}
    ) as rows:
        metrics = rows.metrics(model.predictor)
    if metrics.n_rows == 0:
        raise Id3SqlError(f"The table has no rows with a value of {model.label.name!r} to evaluate on.")
    return Evaluation.of(metrics.scores(model.classes, "given"))


def open_for_model(
    model: Model, data: Any, weights: Mapping[str, str] | None = None
) -> AbstractContextManager[LabelledTable]:
    described = (
        model.features,
        model.label,
        model.nodes_by_tree,
        model.predictor.router,
        model.file_defaults,
    )
    return open_labelled(data, *described, model.options, weights)
