"""An evaluation, with the rows that it was made on and the baseline that it has to beat."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from id3sql.core.model.conditions import show
from id3sql.core.model.scores import Scores
from id3sql.display.document import Element, Lines, TextTable, as_html, as_text, facts, fragment
from id3sql.display.thresholds import best_threshold_words, curve_elements, threshold_words
from id3sql.display.wording import amount, class_names, count, counted, decimals, percent, some_of

_MAX_CLASSES_IN_MATRIX = 20
_MAX_GROUPS = 60
# The heading and the form of each figure by which groups are compared.
_HEADLINE: dict[str, tuple[str, Callable[[Any], str]]] = {
    "n_rows": ("rows", count),
    "positive_rate": ("rate", percent),
    "accuracy": ("accuracy", percent),
    "auc": ("AUC", decimals),
    "average_precision": ("av. precision", decimals),
    "share_flagged": ("flagged", percent),
    "precision": ("precision", percent),
    "recall": ("recall", percent),
    "log_loss": ("log loss", decimals),
    "mean_actual": ("mean", amount),
    "rmse": ("RMSE", amount),
    "mae": ("MAE", amount),
    "r2": ("R²", decimals),
}


def evaluation_text(evaluation: Scores) -> str:
    return as_text(evaluation_elements(evaluation))


def evaluation_html(evaluation: Scores) -> str:
    return fragment(as_html(evaluation_elements(evaluation)))


def evaluation_elements(evaluation: Scores) -> list[Element]:
    elements: list[Element] = [
        facts([*_rows_scored(evaluation), *_positive(evaluation), *_measures(evaluation)])
    ]
    if evaluation.labels:
        elements += _by_class(evaluation)
    if evaluation.curve:
        elements += curve_elements(evaluation)
    if evaluation.by is not None:
        elements += _by_group(evaluation)
    if evaluation.unseen:
        shares = sorted(evaluation.unseen.items(), key=lambda pair: -pair[1])
        elements.append(Lines("Rows that met a value which their node had not seen in training:"))
        elements.append(TextTable(("column", "rows"), [(name, percent(share)) for name, share in shares]))
    return elements


def scope_words(evaluation: Scores) -> str:
    rows = counted(evaluation.n_rows, "row")
    return {
        "given": rows,
        "validation": f"a validation table of {rows}",
        "holdout": f"a holdout of {rows}",
        "cross-validation": f"{len(evaluation.fold_scores)}-fold cross-validation of {rows}",
        "out-of-bag": f"{rows}, out of the bag",
    }[evaluation.scope]


def score_words(score: float, classification: bool) -> str:
    return percent(score) if classification else decimals(score)


def _rows_scored(evaluation: Scores) -> list[tuple[str, str]]:
    words = scope_words(evaluation)
    if evaluation.n_left_out:
        reason = "never out of the bag" if evaluation.scope == "out-of-bag" else "without a label"
        words += f"; {count(evaluation.n_left_out)} more {reason}"
    return [("Scored on", words)]


def _positive(evaluation: Scores) -> list[tuple[str, str]]:
    if not evaluation.curve:
        return []
    name, rate = class_names([evaluation.positive])[0], percent(evaluation.positive_rate)
    pairs = [
        (
            "Positive class",
            f"{name}: {rate} of the rows (mean probability {percent(evaluation.mean_predicted)})",
        )
    ]
    if evaluation.average_precision is not None:
        baseline = f"baseline {decimals(evaluation.positive_rate)}: flagging at random"
        pairs.append(("Average precision", f"{decimals(evaluation.average_precision)} ({baseline})"))
    if evaluation.costs is not None:
        pairs.append(("Best threshold", best_threshold_words(evaluation)))
    if evaluation.threshold is not None:
        pairs.append(("Predicted", f"{name} from a probability of {threshold_words(evaluation.threshold)}"))
    return pairs


def _measures(evaluation: Scores) -> list[tuple[str, str]]:
    if evaluation.labels:
        baseline = f"baseline {percent(evaluation.baseline)}: always the most frequent class"
        measures = [("Accuracy", f"{percent(evaluation.accuracy)} ({baseline})")]
        measures.append(("Log loss", decimals(evaluation.log_loss)))
        if evaluation.auc is not None:
            mean = " (mean of each class against the rest)" if len(evaluation.labels) > 2 else ""
            measures.append(("AUC", decimals(evaluation.auc) + mean))
    else:
        measures = [
            ("RMSE", f"{amount(evaluation.rmse)} (baseline {amount(evaluation.baseline)}: always the mean)"),
            ("MAE", amount(evaluation.mae)),
            ("R²", decimals(evaluation.r2)),
        ]
    if evaluation.fold_scores:
        scores = [score_words(score, bool(evaluation.labels)) for score in evaluation.fold_scores]
        measures.append(("Accuracy by fold" if evaluation.labels else "R² by fold", some_of(scores, 10)))
    return measures


def _by_group(evaluation: Scores) -> list[Element]:
    forms = {**_HEADLINE, "mean_predicted": ("predicted", percent if evaluation.labels else amount)}
    # With a positive class, its own figures leave no room for these two.
    names = [
        each for each in evaluation.headline() if not (evaluation.curve and each in ("accuracy", "log_loss"))
    ]
    largest = set(sorted(evaluation.groups, key=lambda value: -evaluation.groups[value].n_rows)[:_MAX_GROUPS])
    rows = []
    for value, group in evaluation.groups.items():
        if value in largest:
            figures: dict[str, Any] = group.headline()
            rows.append(
                (
                    "(missing)" if value is None else show(value),
                    *(forms[each][1](figures[each]) for each in names),
                )
            )
    caption = f"By {evaluation.by}"
    if len(rows) < len(evaluation.groups):
        caption += f", the {len(rows)} largest of {len(evaluation.groups)} groups (.breakdown has all)"
    return [Lines(f"{caption}:"), TextTable((str(evaluation.by), *(forms[each][0] for each in names)), rows)]


def _by_class(evaluation: Scores) -> list[Element]:
    names = class_names(evaluation.labels)
    rates = zip(evaluation.precision.values(), evaluation.recall.values(), strict=True)
    by_class = [
        (name, count(sum(row)), *map(percent, pair))
        for name, row, pair in zip(names, evaluation.matrix, rates, strict=True)
    ]
    confusion: Element = Lines(f"The confusion matrix of {len(names):,} classes is in `.confusion`.")
    if len(names) <= _MAX_CLASSES_IN_MATRIX:
        cells = [(name, *map(count, row)) for name, row in zip(names, evaluation.matrix, strict=True)]
        confusion = TextTable(("actual \\ predicted", *names), cells)
    return [confusion, TextTable(("class", "rows", "precision", "recall"), by_class)]
