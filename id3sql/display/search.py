"""The settings that a search tried, as a table."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from id3sql.core.model.fitted import FittedModel
from id3sql.display.document import Element, Lines, TextTable
from id3sql.display.evaluation import score_words
from id3sql.display.wording import amount, counted

SCORING_WORDS = {
    "log_loss": "log loss",
    "accuracy": "accuracy",
    "auc": "AUC",
    "mse": "MSE",
    "mae": "MAE",
    "r2": "R²",
    "objective": "boosting loss",
}
_MAX_SETTINGS = 20


def search_elements(model: FittedModel) -> list[Element]:
    search = model.search
    if search is None:
        return []
    shown, score_name = search.results[:_MAX_SETTINGS], "accuracy" if model.classes else "r2"
    scope = "out-of-bag" if search.scope == "out-of-bag" else "held-out"

    def figure(value: float | None, name: str) -> str:
        if value is None or name != score_name:
            return amount(value)
        return score_words(value, bool(model.classes))

    columns = {
        name: [_value(each.values[index]) for each in shown] for index, name in enumerate(search.names)
    }
    columns[f"{scope} {SCORING_WORDS[score_name]}"] = [figure(each.score, score_name) for each in shown]
    if search.scoring != score_name:
        columns[SCORING_WORDS[search.scoring]] = [figure(each.measure, search.scoring) for each in shown]
    if search.scope == "cross-validation":
        columns["its SD by fold"] = [figure(each.spread, search.scoring) for each in shown]
    elements: list[Element] = [
        Lines("The search, best first. The winner's score is a little too good, since it was picked for it."),
        TextTable(list(columns), list(zip(*columns.values(), strict=True)), words=()),
    ]
    if n_more := len(search.results) - len(shown):
        elements.append(Lines(f"The model's search_results has {counted(n_more, 'more setting')}."))
    return elements


def _value(value: Any) -> str:
    if isinstance(value, Mapping):
        return ",".join(sorted(f"{label}={weight}".removesuffix(".0") for label, weight in value.items()))
    return "default" if value is None else str(value)
