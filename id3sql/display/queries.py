"""The statements that a fit ran, and what they read."""

from __future__ import annotations

from collections.abc import Sequence

from id3sql.core.model.fitted import FittedModel
from id3sql.core.sql.query_log import Query
from id3sql.display.document import Code, Element, Heading, Lines, TextTable, as_text
from id3sql.display.wording import class_names, counted, some_of

_MAX_CLASSES = 50


def queries_text(model: FittedModel) -> str:
    return as_text(queries_elements(model, model.queries))


def queries_elements(model: FittedModel, queries: Sequence[Query]) -> list[Element]:
    if not queries:
        return [Lines(_why_none(model))]
    purposes: dict[str, list[str]] = {}
    for query in queries:
        purposes.setdefault(query.sql, []).append(query.purpose)
    elements = _key(model) if "melted" not in queries[0].sql else []
    for number, (sql, served) in enumerate(purposes.items(), 1):
        times = "once" if len(served) == 1 else counted(len(served), "time")
        elements.append(Heading(f"Statement {number} of {len(purposes)}, run {times}"))
        elements.append(Code("".join(f"-- To {purpose}\n" for purpose in served) + sql + ";"))
    if model.summary.splits_by_kernel:
        splits = counted(model.summary.splits_by_kernel, "split")
        elements.append(Lines(f"The kernel made {splits} by the same rule. strategy='sql' makes all by SQL."))
    return elements


def _why_none(model: FittedModel) -> str:
    if getattr(model, "in_forest", False):
        return "The trees of a forest share their statements; the forest lists them."
    if model.learner == "boosting":
        return "Boosting runs no SQL: the kernel sums its gradients. to_sql gives the model as a query."
    return "This fit ran no SQL: the kernel made every split. strategy='sql' makes them all by SQL."


def _key(model: FittedModel) -> list[Element]:
    """For statements that read the kernel's histograms, which no analyst can rerun."""
    lines = ["They sum each partition's counts by node, feature, value and label, all given by number."]
    if model.classes:
        classes = [f"{index} = {name}" for index, name in enumerate(class_names(model.classes))]
        lines.append(f"Classes of {model.label.name}: {some_of(classes, _MAX_CLASSES)}.")
    if not model.is_forest:
        lines.append(
            "For the same steps over your own table, see model.training_sql(), or id3sql sql --training."
        )
    features = [(str(index), each.name) for index, each in enumerate(model.features)]
    return [
        Heading("What the statements read"),
        Lines(*lines),
        TextTable(("feature", "column"), features, words=(1,)),
    ]
