"""What `tune` tried, as plain data that a model's file can hold."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple


class SearchResult(NamedTuple):
    """One setting. Its figures are None if no held-out row could give them."""

    values: tuple[Any, ...]  # Of the options that were searched.
    measure: float | None  # The search's `scoring`, over all held-out rows.
    spread: float | None  # Its standard deviation over the folds, if there are several.
    score: float | None  # The accuracy, or R².


@dataclass(frozen=True)
class Search:
    names: tuple[str, ...]  # The options that were searched.
    scoring: str
    scope: str  # "cross-validation", "holdout" or "out-of-bag".
    results: tuple[SearchResult, ...]  # Best first.

    @property
    def best_params(self) -> dict[str, Any]:
        return dict(zip(self.names, self.results[0].values, strict=True))

    def records(self, classification: bool) -> list[dict[str, Any]]:
        """The rows of `search_results`."""
        score_name = "oob_score" if self.scope == "out-of-bag" else "accuracy" if classification else "r2"
        records = []
        for result in self.results:
            record = dict(zip(self.names, result.values, strict=True))
            record |= {score_name: result.score, self.scoring: result.measure}
            if self.scope == "cross-validation":
                record[f"{self.scoring}_std"] = result.spread
            records.append(record)
        return records
