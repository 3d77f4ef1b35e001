"""A statement's rows for one feature at one node, read back as branches and cuts. Nothing is scored here."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from id3sql.backends.protocol import LevelResult
from id3sql.core.data.bins import Feature
from id3sql.core.data.columns import to_python
from id3sql.core.data.thresholds import threshold_bits
from id3sql.core.model.conditions import Condition
from id3sql.core.model.fitted import FittedTree
from id3sql.display.wording import MAX_VALUES


class Branch(NamedTuple):
    test: str
    rows: float
    counts: list[float]  # By class; empty for regression.
    size: float  # The rows, times their class weights.
    mean: float  # For regression.
    impurity: float


class Candidate:
    """A feature that competes at a node. `best` is the row of its best split."""

    def __init__(self, model: FittedTree, node: int, rows: LevelResult, features: Sequence[Feature]) -> None:
        self.model, self.node, self.rows = model, node, rows
        self.feature = features[rows["feature"][0]]
        self.best = int(rows["chosen"].argmax())
        self.has_cuts = not self.feature.splits_by_value(model.nodes.multiway)

    def __getitem__(self, column: str) -> float:
        return float(self.rows[column][self.best])

    @property
    def cuts(self) -> np.ndarray:
        """The rows of the splits into two that were allowed."""
        return np.flatnonzero(self.rows["allowed"] & self.has_cuts)

    def parent(self) -> Branch:
        return self._branch("", "all", self.best, self["node_impurity"])

    def branches(self) -> list[Branch]:
        if self.has_cuts:
            return list(self.sides(self.best))
        pooled = self.rows.get("pooled", np.zeros(len(self.rows["value"]), bool))
        groups = [[row] for row in np.flatnonzero(~pooled).tolist()] + (
            [np.flatnonzero(pooled).tolist()] if pooled.any() else []
        )
        return [
            self._branch(
                self._set(self.rows["value"][rows]), "branch", rows[0], self.rows["branch_impurity"][rows[0]]
            )
            for rows in groups
        ]

    def sides(self, cut: int) -> Iterator[Branch]:
        ordering = np.flatnonzero(self.rows["ordering"] == self.rows["ordering"][cut])
        left, right = (
            self.rows["value"][ordering[ordering <= cut]],
            self.rows["value"][ordering[ordering > cut]],
        )
        tests = (self._set(left), self._set(right)) if self.feature.categorical else self._ranges(left, right)
        for side, test in zip(("branch", "right"), tests, strict=True):
            yield self._branch(test, side, cut, self.rows[f"{side}_impurity"][cut])

    def _branch(self, test: str, side: str, row: int, impurity: float) -> Branch:
        rows = float(self.rows[f"{side}_rows"][row])
        if not self.model.classes:
            mean = self.model.nodes.values[self.node, 0] + self.rows[f"{side}_total"][row] / rows
            return Branch(test, rows, [], rows, mean, impurity)
        counts = [float(self.rows[f"{side}_{label}"][row]) for label in range(len(self.model.classes))]
        return Branch(test, rows, counts, float(self.model.class_weights @ counts), np.nan, impurity)

    def _set(self, codes: np.ndarray) -> str:
        values = tuple(self.feature.values[code - 1] for code in sorted(codes) if code)
        return Condition(self.feature.name, values, missing=0 in codes).test(MAX_VALUES)

    def _ranges(self, left: np.ndarray, right: np.ndarray) -> tuple[str, str]:
        name = self.feature.name
        if right[0] == 0:
            return Condition(name).test(), Condition(name, ()).test()
        bits = threshold_bits([self.feature], np.zeros(1, int), left[-1:], right[:1])
        threshold = to_python(bits.view(self.feature.edges.dtype).item(), self.feature.type)
        return (
            Condition(name, at_most=threshold, missing=0 in left).test(),
            Condition(name, above=threshold, missing=0 in right).test(),
        )


def candidates_at(
    model: FittedTree, node: int, result: LevelResult, features: Sequence[Feature]
) -> list[Candidate]:
    """In the order of the features."""
    starts = np.flatnonzero(np.diff(result["feature"], prepend=-1, append=-1))
    return [
        Candidate(model, node, {name: column[start:stop] for name, column in result.items()}, features)
        for start, stop in zip(starts[:-1], starts[1:], strict=True)
    ]
