"""Scores that show themselves."""

from __future__ import annotations

from id3sql.core.model.metrics import Scores
from id3sql.display.evaluation import evaluation_html, evaluation_text


class Evaluation(Scores):
    __doc__ = Scores.__doc__

    @classmethod
    def of(cls, scores: Scores) -> Evaluation:
        return cls(**vars(scores))

    def __repr__(self) -> str:
        return evaluation_text(self)

    def _repr_html_(self) -> str:
        return evaluation_html(self)
