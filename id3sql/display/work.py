"""Worked steps: the arithmetic of a tree's upper splits, with the numbers filled in.

Every impurity, gain and winner comes from the statements that backends/explanation.py runs.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from id3sql.backends.protocol import LevelResult
from id3sql.core.data.bins import Feature
from id3sql.core.model.fitted import FittedTree
from id3sql.core.model.nodes import LEAF, VARIANCE
from id3sql.core.model.split_params import cardinality_penalty
from id3sql.display.candidates import Branch, Candidate, candidates_at
from id3sql.display.document import Element, Heading, Lines, TextTable, as_html, as_text, fragment
from id3sql.display.wording import MAX_VALUES, amount, class_names, count, counted, decimals, some_of

_MAX_IN_FULL = 25  # Features at a node, and branches or cuts of a feature.
_MAX_CLASS_COLUMNS = 10


@dataclass(frozen=True, repr=False)
class WorkedSteps:
    """Shows itself as text, and as HTML in a notebook."""

    elements: Sequence[Element]

    def __repr__(self) -> str:
        return as_text(self.elements)

    def _repr_html_(self) -> str:
        return fragment(as_html(self.elements))


def worked_steps(
    model: FittedTree, results: Mapping[int, LevelResult], features: Sequence[Feature]
) -> WorkedSteps:
    """From what `explain_splits` found at the first splits; of a tree that is one leaf, at its root."""
    n_splits = len(model.nodes) - model.n_leaves
    elements: list[Element] = []
    for node, result in results.items():
        elements += _NodeWork(model, node, candidates_at(model, node, result, features)).elements()
    if n_splits > len(results):
        more = counted(n_splits - len(results), "more split")
        elements.append(Lines(f"The tree has {more}; show_work(data, max_nodes={n_splits}) shows all."))
    return WorkedSteps(elements)


class _NodeWork:
    def __init__(self, model: FittedTree, node: int, candidates: list[Candidate]) -> None:
        self.model, self.node, self.candidates = model, node, candidates
        self.criterion, self.by_ratio = model.options.criterion, model.options.algorithm == "c45"
        self.classes, self.parent = class_names(model.classes), candidates[0].parent()
        self.class_columns = self.classes if len(self.classes) <= _MAX_CLASS_COLUMNS else []
        self.able = [each for each in candidates if each["allowed"]]
        self.ranking = sorted(
            self.able, key=lambda each: (-each["ties"], -each["adjusted_gain"] * (not each["ties"]))
        )

    def elements(self) -> list[Element]:
        elements: list[Element] = [Heading(f"Node {self.node}: {self.model.rule(self.node, MAX_VALUES)}")]
        elements += self._classes() if self.classes else self._spread()
        in_full = self.ranking[:_MAX_IN_FULL]
        for candidate in self.able:
            elements += self._feature(candidate) if candidate in in_full else []
        return [*elements, Heading(f"The choice at node {self.node}", minor=True), *self._choice()]

    def _classes(self) -> list[Element]:
        parent, weights = self.parent, self.model.class_weights
        class_weighted, entropy = bool(np.any(weights != 1)), self.criterion == "entropy"
        rows, terms = [], []
        for name, n_rows, weight in zip(self.classes, parent.counts, weights, strict=True):
            if n_rows:
                share, fraction = n_rows * weight / parent.size, self._fraction(n_rows * weight)
                term = decimals(-math.log2(share) if entropy else share**2)
                weighted = [amount(weight), count(n_rows * weight)] if class_weighted else []
                rows.append((name, count(n_rows), *weighted, f"{fraction} = {decimals(share)}", term))
                terms.append(f"{fraction} × {term}" if entropy else term)
        header = ["class", "rows", *(["class weight", "weighted"] if class_weighted else []), "p"]
        formula = _sum(terms) if entropy else f"1 - ({_sum(terms)})"
        return [
            TextTable((*header, "information -log2(p)" if entropy else "p²"), rows),
            Lines(f"{self.criterion} = {formula} = {decimals(parent.impurity)}"),
        ]

    def _spread(self) -> list[Element]:
        parent = self.parent
        squares = f"{decimals(parent.impurity * parent.rows)}/{count(parent.rows)}"
        return [
            Lines(
                f"mean {self.model.label.name} = {self._amount(parent.mean)}, "
                f"of {counted(parent.rows, 'row')}",
                f"variance = squared deviations/rows = {squares} = {decimals(parent.impurity)}",
            )
        ]

    def _feature(self, candidate: Candidate) -> list[Element]:
        branches, name = candidate.branches(), self.criterion
        header = ("branch", "rows", *(self.class_columns if self.classes else ["mean"]), name)
        rows = [
            (each.test, count(each.rows), *self._contents(each), decimals(each.impurity))
            for each in branches[:_MAX_IN_FULL]
        ]
        terms = [f"{self._fraction(each.size)} × {decimals(each.impurity)}" for each in branches]
        conditional, gain = decimals(candidate["conditional_impurity"]), decimals(candidate["gain"])
        lines = [f"… and {len(branches) - len(rows):,} more branches"] if len(rows) < len(branches) else []
        lines.append(f"conditional {name} = {_sum(terms)} = {conditional}")
        lines.append(f"gain = {decimals(self.parent.impurity)} - {conditional} = {gain}")
        lines += self._penalties(candidate, branches)
        return [
            Heading(candidate.feature.name, minor=True),
            *self._cuts(candidate),
            TextTable(header, rows),
            Lines(*lines),
        ]

    def _cuts(self, candidate: Candidate) -> list[Element]:
        cuts, rows = candidate.cuts, candidate.rows
        if len(cuts) < 2:
            return []
        by_gain = cuts[np.lexsort((-rows["gain"][cuts], ~rows["chosen"][cuts]))]
        shown, lines = np.sort(by_gain[:_MAX_IN_FULL]), []
        for cut in shown.tolist():
            left, right = candidate.sides(cut)
            mark = (
                "best" if rows["chosen"][cut] else "ties; the first is taken" if rows["cut_ties"][cut] else ""
            )
            figures = (decimals(rows[name][cut]) for name in ("conditional_impurity", "gain"))
            lines.append((left.test, count(left.rows), count(right.rows), *figures, mark))
        which = f"The best {len(shown)} of {len(cuts):,} cuts" if len(shown) < len(cuts) else "The cuts"
        header = ("left branch", "rows left", "rows right", f"conditional {self.criterion}", "gain", "")
        return [Lines(f"{which} tried:"), TextTable(header, lines, words=(0, 5))]

    def _penalties(self, candidate: Candidate, branches: list[Branch]) -> list[str]:
        """From the gain to the figure that the feature competes with."""
        lines, penalized = [], candidate["penalized_gain" if self.by_ratio else "adjusted_gain"]
        left = decimals(penalized) if penalized else "nothing"
        if cardinality_penalty(candidate.feature):
            lines.append(
                f"penalized for what {count(candidate['n_values'])} values explain by chance: {left} left"
            )
        elif self.by_ratio and candidate.has_cuts:
            penalty = f"log2({count(candidate['n_values'] - 1)})/{count(self.parent.rows)}"
            lines.append(f"penalized for its cuts: {decimals(candidate['gain'])} - {penalty} leaves {left}")
        if self.by_ratio and penalized:
            information = decimals(candidate["split_info"])
            terms = [
                f"{self._fraction(each.size)} × {decimals(math.log2(self.parent.size / each.size))}"
                for each in branches
            ]
            lines.append(f"split information = {_sum(terms)} = {information}")
            lines.append(
                f"gain ratio = {left}/{information} = {decimals(penalized / candidate['split_info'])}"
            )
        return lines

    def _choice(self) -> list[Element]:
        elements: list[Element] = [self._standings()] if self.able else []
        lines = []
        if len(self.able) > _MAX_IN_FULL:
            lines.append(f"The arithmetic above is that of the best {_MAX_IN_FULL} features.")
        if unable := [each.feature.name for each in self.candidates if not each["allowed"]]:
            lines.append(f"No split is possible here on {some_of(unable, _MAX_IN_FULL)}.")
        if self.by_ratio and any(each["penalized_gain"] for each in self.able):
            lines.append(
                f"Features below the average gain, {decimals(self.able[0]['average_gain'])}, do not compete."
            )
        if self.model.nodes.feature[self.node] == LEAF:
            return [*elements, Lines(*lines, f"The tree is one leaf: {self.model.summary.one_leaf_reason}.")]
        tied = [each.feature.name for each in self.able if each["ties"]]
        if len(tied) > 1:
            lines.append(f"A tie between {some_of(tied, _MAX_IN_FULL)}: the earliest column wins.")
        winner, measure = self.ranking[0], "gain ratio" if self.by_ratio else "gain"
        lines.append(
            f"Split on {winner.feature.name}, with a {measure} of {decimals(winner['adjusted_gain'])}."
        )
        return [*elements, Lines(*lines), self._children()]

    def _standings(self) -> TextTable:
        columns = {f"conditional {self.criterion}": "conditional_impurity", "gain": "gain"}
        penalized = "penalized_gain" if self.by_ratio else "adjusted_gain"
        if any(abs(each[penalized] - each["gain"]) > 1e-6 * self.parent.impurity for each in self.able):
            columns["penalized gain"] = penalized
        rows = []
        for each in self.ranking:
            figures = [decimals(each[name]) for name in columns.values()]
            mark = "best" if each["wins"] else "ties" if each["ties"] else ""
            if self.by_ratio:
                figures.append(decimals(each["penalized_gain"] / each["split_info"]))
                mark = (
                    mark
                    if each["adjusted_gain"]
                    else "below average"
                    if each["penalized_gain"]
                    else "no gain"
                )
            rows.append((each.feature.name, *figures, mark))
        header = ("feature", *columns, *(["gain ratio"] if self.by_ratio else []), "")
        return TextTable(header, rows, words=(0, len(header) - 1))

    def _children(self) -> TextTable:
        model, rows = self.model, []
        children = model.nodes.children(self.node)
        for child in children[:_MAX_IN_FULL]:
            feature, predicted = model.nodes.feature[child], model.node_predictions[child]
            prediction = self.classes[predicted] if self.classes else self._amount(predicted)
            outcome = (
                f"a leaf: {prediction}" if feature == LEAF else f"splits on {model.features[feature].name}"
            )
            test = model.conditions(child)[-1].describe(MAX_VALUES)
            rows.append((str(child), test, count(model.nodes.rows[child]), outcome))
        if len(rows) < len(children):
            rows.append(("", f"… and {len(children) - len(rows):,} more branches", "", ""))
        return TextTable(("node", "branch", "rows", "then"), rows, words=(1, 3))

    def _contents(self, branch: Branch) -> list[str]:
        return (
            list(map(count, branch.counts[: len(self.class_columns)]))
            if self.classes
            else [self._amount(branch.mean)]
        )

    def _amount(self, value: float) -> str:
        return amount(value, math.sqrt(self.model.nodes.stats[0, VARIANCE]))

    def _fraction(self, size: float) -> str:
        return f"{count(size)}/{count(self.parent.size)}"


def _sum(terms: list[str]) -> str:
    return " + ".join([*terms[:_MAX_IN_FULL], *(["…"] if len(terms) > _MAX_IN_FULL else [])])
