"""Whether held-out scores beat their baseline by more than luck would, in words."""

from __future__ import annotations

import math

import numpy as np

from id3sql.core.model.metrics import Scores
from id3sql.display.wording import class_names

_Z = 2.0  # Standard errors.
_NO_BETTER = "the model does not beat its baseline"


def baseline_warning(found: Scores, design_effect: float, by_ranking: bool = False) -> str:
    """The warning, or an empty string if the model clearly beats its baseline; `by_ranking`, in AUC."""
    if not found.labels:
        # A correlation's standard error is one over the root of the rows.
        is_better = found.score > _Z**2 * design_effect / found.n_rows
        return "" if is_better else f"{_NO_BETTER}: always giving the mean does as well"
    matrix = np.array(found.matrix) / design_effect
    totals = matrix.sum(axis=1)
    top = int(totals.argmax())
    # McNemar's test, on the rows where just one of the two is right.
    wins, losses = np.trace(matrix) - matrix[top, top], totals[top] - matrix[top, top]
    if wins - losses > _Z * math.sqrt(wins + losses):
        return ""
    always = f"always saying {class_names([found.labels[top]])[0]}"
    if found.auc is not None and found.auc > 0.5 + _Z * _auc_error(totals):
        return (
            "" if by_ranking else f"{_NO_BETTER}, {always}, in accuracy; its probabilities do rank the rows"
        )
    return f"{_NO_BETTER}: {always} does as well"


def _auc_error(totals: np.ndarray) -> float:
    """The standard error of the mean AUC of each class against the rest, when the scores are noise."""
    own = totals[totals > 0]
    errors = np.sqrt((1 / own + 1 / (own.sum() - own)) / 12)
    return float(errors.mean() / math.sqrt(len(own) - 1))
