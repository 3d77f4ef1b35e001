"""A tree as a CASE expression that stays within the engines' limits on nesting.

A low tree nests a CASE for each split. In a deep one the tallest branch of a split comes last and goes on
in the same CASE, like an "else if", so that nesting grows only with the logarithm of the number of leaves.
Where even that is too deep, the tests are joined by AND.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from id3sql.core.data.bins import Feature
from id3sql.core.model.conditions import Condition
from id3sql.core.model.nodes import LEAF, Nodes
from id3sql.core.sql.literals import comment
from id3sql.queries.predicates import Columns, Predicate, branch_conditions

MAX_NESTING = 7  # SQLite's parser has 100 places; a CASE takes up to six, and a forest's vote about forty.


class _Branch(NamedTuple):
    test: Predicate
    node: int
    stops: bool  # For the rows that no child takes: `node` is then the split itself.
    words: str


class _Arm(NamedTuple):
    """WHEN all of `tests` THEN the node's result; with no tests, ELSE."""

    tests: tuple[Predicate, ...]
    node: int
    stops: bool
    nesting: int
    words: str = ""


class CaseWriter:
    """Writes a tree once for each thing that is wanted from its nodes."""

    def __init__(self, features: Sequence[Feature], tree: Nodes, columns: Columns, comments: bool) -> None:
        self._comments = comments
        self._branches = {
            split: _branches(features, tree, split, columns)
            for split, feature in enumerate(tree.feature.tolist())
            if feature != LEAF
        }

    def case(self, results: Sequence[str]) -> str:
        """`results` has a literal for each node. A subtree that always gives the same one is folded."""
        results, heights = list(results), [0] * len(results)
        for split, branches in reversed(self._branches.items()):
            below = [branch.node for branch in branches]
            height = max(heights[node] for node in below)
            if height or len({results[node] for node in below}) > 1:
                heights[split] = height + 1
            else:
                results[split] = results[below[0]]
        if not heights[0]:
            return results[0]
        lines = ["CASE"]
        pending: list[_Arm | str] = ["END", *self._arms(0, (), 1, heights)]
        while pending:
            arm = pending.pop()
            if isinstance(arm, str):
                lines.append(arm)
                continue
            indent, remark = (
                "  " * arm.nesting,
                f"  {comment(arm.words)}" if self._comments and arm.words else "",
            )
            height = 0 if arm.stops else heights[arm.node]
            if not height:
                lines.append(f"{indent}{_opening(arm.tests)} {results[arm.node]}{remark}")
            elif arm.nesting + height <= MAX_NESTING or (arm.tests and arm.nesting < MAX_NESTING):
                lines.append(f"{indent}{_opening(arm.tests)} CASE{remark}")
                pending += [f"{indent}END", *self._arms(arm.node, (), arm.nesting + 1, heights)]
            else:
                lines += [indent + remark.lstrip()] if remark else []
                pending += self._arms(arm.node, arm.tests, arm.nesting, heights)
        return "\n".join(lines)

    def _arms(
        self, split: int, shared: tuple[Predicate, ...], nesting: int, heights: list[int]
    ) -> list[_Arm]:
        """Last first. The last needs no test of its own, since it gets whatever is left."""
        branches = self._branches[split]
        last = branches[-1]
        if nesting + heights[split] - 1 > MAX_NESTING:
            last = max(reversed(branches), key=lambda branch: 0 if branch.stops else heights[branch.node])
        tested = (branch for branch in reversed(branches) if branch is not last)
        return [
            _Arm(shared, last.node, last.stops, nesting, last.words),
            *(_Arm((*shared, each.test), each.node, each.stops, nesting) for each in tested),
        ]


def _branches(features: Sequence[Feature], tree: Nodes, split: int, columns: Columns) -> list[_Branch]:
    """The one that is best left to ELSE comes last."""
    feature, conditions = features[tree.feature[split]], branch_conditions(features, tree, split)
    column, none_missing = columns[feature.name], not any(each.missing for each in conditions)
    branches = [
        _Branch(
            column.passes(each, conditions, feature.categorical), child, False, _words(each, none_missing)
        )
        for each, child in zip(conditions, tree.children(split), strict=True)
    ]
    if feature.splits_by_value(tree.multiway):
        words = f"any other {feature.name}" + (", or missing" if none_missing else "")
        return [*branches, _Branch(column.passes_none(conditions), split, True, words)]
    return branches[::-1] if feature.categorical and conditions[0].takes_unseen else branches


def _words(condition: Condition, none_missing: bool) -> str:
    words = condition.describe(most_values=6)
    if not condition.takes_unseen:
        return words
    return (
        words + ("" if condition.values is None else " or unseen") + (" or missing" if none_missing else "")
    )


def _opening(tests: tuple[Predicate, ...]) -> str:
    if not tests:
        return "ELSE"
    return f"WHEN {tests[0].sql if len(tests) == 1 else ' AND '.join(each.bracketed for each in tests)} THEN"
