"""The statements that a fit ran, and the key to the codes in them."""

from __future__ import annotations

import re

from id3sql.core.data.bins import Feature
from id3sql.core.data.columns import to_python
from id3sql.core.model.conditions import show
from id3sql.core.model.fitted import FittedModel
from id3sql.display.document import Code, Element, Heading, Lines, TextTable, as_text, facts
from id3sql.display.wording import class_names, counted, some_of

_MOST_CODES = 12
_MOST_CLASSES = 50


def queries_text(model: FittedModel) -> str:
    return as_text(queries_elements(model))


def queries_elements(model: FittedModel) -> list[Element]:
    if not model.queries:
        return [Lines(_why_none(model))]
    purposes: dict[str, list[str]] = {}
    for query in model.queries:
        purposes.setdefault(query.sql, []).append(query.purpose)
    elements = _key(model)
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
    return "This fit ran no SQL: the kernel made every split. strategy='sql' makes them all by SQL."


def _key(model: FittedModel) -> list[Element]:
    features = [(str(index), each.name, _codes(each)) for index, each in enumerate(model.features)]
    elements: list[Element] = [
        Heading("What the statements read"),
        Lines(
            "The table is encoded once. Each level then reads open_rows: "
            "the training rows that are in a node still to be split.",
            "All trees of a fit share the statements, those grown only to prune or to score included.",
        ),
        facts(_open_rows(model)),
        Lines("The melt makes a row of each code: `feature` is its place, `value` the code, 0 if missing."),
        TextTable(("feature", "column", "value"), features, words=(1, 2)),
    ]
    if model.classes:
        classes = [f"{index} = {name}" for index, name in enumerate(class_names(model.classes))]
        elements.append(
            Lines(
                f"Classes of {model.label.name}: {some_of(classes, _MOST_CLASSES)}.",
                "n_0 counts a value's rows of class 0, and all_0 the node's.",
            )
        )
    return elements


def _open_rows(model: FittedModel) -> list[tuple[str, str]]:
    """The columns that any statement's melt reads. They differ between the levels of a large table."""
    meanings = {
        "node": "the row's node, numbered from 0 among those that the statement splits",
        "label": "the number of its class",
        "target": f"its {model.label.name}",
        "centre": "its node's mean, which is subtracted to keep the sums precise",
        "weight": "how many rows it counts as",
        "features": "an array of the features that its node drew",
        "codes": "an array with the code of its value in each "
        + ("of those" if model.is_forest else "feature"),
        "cells": "on a large level: numbers that each pack a node, any class and a few features' codes",
    }
    melts = {query.sql.partition("melted AS (")[2].partition("\n)")[0] for query in model.queries}
    read = set(re.findall(r"\w+", " ".join(melts)))
    return [(name, meaning) for name, meaning in meanings.items() if name in read]


def _codes(feature: Feature) -> str:
    """The first codes and the last; the rest run in order between them."""
    if feature.n_omitted:
        return f"{counted(feature.n_omitted, 'value')}, which the model does not keep: no split uses them"
    last = feature.n_codes - 1
    listed = range(1, last + 1) if last <= _MOST_CODES else (1, 2, 3, None, last)
    return ", ".join("…" if code is None else f"{code} {_meaning(feature, code)}" for code in listed)


def _meaning(feature: Feature, code: int) -> str:
    if feature.categorical:
        return f"= {show(feature.values[code - 1], in_list=True)}"
    if len(feature.edges) == 0:
        return "= any value"
    edge = show(to_python(feature.edges[min(code, len(feature.edges)) - 1].item(), feature.type))
    return (
        f"= {edge}"
        if feature.exact
        else f"= up to {edge}"
        if code <= len(feature.edges)
        else f"= over {edge}"
    )
