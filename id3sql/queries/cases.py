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
    is_optional: bool = False  # Whether its rows get NULL if it is left out.


class CaseWriter:
    """Writes a tree once for each thing that is wanted from its nodes.

    With `stops_at_unseen`, a row gets the result of the first split that never saw its value.
    """

    def __init__(
        self,
        features: Sequence[Feature],
        tree: Nodes,
        columns: Columns,
        comments: bool,
        stops_at_unseen: bool = False,
    ) -> None:
        self._comments = comments
        self._branches = {
            split: _branches(features, tree, split, columns, stops_at_unseen)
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
        pending: list[_Arm | str] = ["END", *self._arms(0, (), 1, heights, results)]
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
            if not height and results[arm.node] == "NULL" and arm.is_optional:
                continue
            if not height:
                lines.append(f"{indent}{_opening(arm.tests)} {results[arm.node]}{remark}")
            elif arm.nesting + height <= MAX_NESTING or (arm.tests and arm.nesting < MAX_NESTING):
                lines.append(f"{indent}{_opening(arm.tests)} CASE{remark}")
                pending += [f"{indent}END", *self._arms(arm.node, (), arm.nesting + 1, heights, results)]
            else:
                lines += [indent + remark.lstrip()] if remark else []
                pending += self._arms(arm.node, arm.tests, arm.nesting, heights, results)
        return "\n".join(lines)

    def _arms(
        self, split: int, shared: tuple[Predicate, ...], nesting: int, heights: list[int], results: list[str]
    ) -> list[_Arm]:
        """Last first. The last needs no test of its own, since it gets whatever is left."""
        branches = self._branches[split]
        last = branches[-1]
        if nesting + heights[split] - 1 > MAX_NESTING:
            last = max(reversed(branches), key=lambda branch: 0 if branch.stops else heights[branch.node])
        tested = (branch for branch in reversed(branches) if branch is not last)
        # Where ELSE is NULL, so that a row may fall through to it, other arms of NULL need not be written.
        optional = not shared and results[last.node] == "NULL" and (last.stops or not heights[last.node])
        return [
            _Arm(shared, last.node, last.stops, nesting, last.words, optional),
            *(_Arm((*shared, each.test), each.node, each.stops, nesting, "", optional) for each in tested),
        ]


def _branches(
    features: Sequence[Feature], tree: Nodes, split: int, columns: Columns, stops_at_unseen: bool
) -> list[_Branch]:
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
    branches = branches[::-1] if feature.categorical and conditions[0].takes_unseen else branches
    if stops_at_unseen and any(each.takes_unseen for each in conditions):
        unseen = column.passes_none(conditions) if feature.categorical else column.missing()
        return [_Branch(unseen, split, True, ""), *branches]
    return branches


def _words(condition: Condition, none_missing: bool) -> str:
    words = condition.describe(max_values=6)
    if not condition.takes_unseen:
        return words
    return (
        words + ("" if condition.values is None else " or unseen") + (" or missing" if none_missing else "")
    )


def _opening(tests: tuple[Predicate, ...]) -> str:
    if not tests:
        return "ELSE"
    return f"WHEN {tests[0].sql if len(tests) == 1 else ' AND '.join(each.bracketed for each in tests)} THEN"
