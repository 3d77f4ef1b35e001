"""From the content of an older model file to today's, for a model that predicts as it did."""

from __future__ import annotations

from typing import Any


def from_format_1(content: dict[str, Any]) -> dict[str, Any]:
    """Its trees have neither values nor a prior, and so go on predicting their plain rates."""
    options, summary, figures = dict(content["options"]), dict(content["summary"]), content["figures"]
    summary["design_effect"] = summary.pop("clumping")
    if options["weight"] is not None and summary["weight_scale"] is None:  # Whole weights were counts.
        options["frequency"], options["weight"] = options["weight"], None
    if figures is not None:  # A forest was searched and shuffled by its errors.
        regression = options["task"] == "regression"
        options["scoring"] = "mse" if regression else "accuracy"
        variance = content["held_out"]["baseline"] ** 2 if regression and figures["search"] else None
        search = [
            [*result, result[-1] if variance is None else (1 - result[-1]) * variance]
            for result in figures["search"]
        ]
        figures = {**figures, "search": search}
    return {**content, "options": options, "summary": summary, "figures": figures}


def with_search_apart(content: dict[str, Any]) -> dict[str, Any]:
    """When only forests could be searched, their figures held the results."""
    figures = dict(content["figures"] or {})
    results = [
        [[size, count], measure, None, score] for size, count, score, measure in figures.pop("search", ())
    ]
    if not results:
        return {**content, "figures": figures}
    search = {
        "names": ["n_estimators", "max_features"],
        "scoring": content["options"]["scoring"],
        "scope": content["held_out"]["scope"],
        "results": results,
    }
    return {**content, "figures": figures, "search": search}
