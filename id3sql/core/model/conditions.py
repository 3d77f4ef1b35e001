"""The tests on a tree's edges, in the user's own names and values."""

from __future__ import annotations

import datetime
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from id3sql.core.data.bins import Feature, infinite_threshold
from id3sql.core.data.columns import to_python
from id3sql.core.model.nodes import NONE_SEEN, Nodes

_LONG_SET = 5  # From this many values, a set is written by the other side's if they are fewer.


class Others(NamedTuple):
    """What does not pass a test of categories: some values, and perhaps gaps and values never seen there."""

    values: tuple[Any, ...]
    missing: bool
    unseen: bool

    def joined(self, other: Others) -> Others:
        return Others(self.values + other.values, self.missing or other.missing, self.unseen or other.unseen)

    def test(self, max_values: int | None) -> str:
        if not self.values:
            return "has a value seen here" if self.unseen else "is not missing"
        also = [word for word, is_out in (("missing", self.missing), ("unseen", self.unseen)) if is_out]
        return f"not in {_set_words(self.values, max_values)}" + (
            f" (nor {' or '.join(also)})" if also else ""
        )


@dataclass(frozen=True)
class Condition:
    """A test of one column: that it is one of `values`, or a number with `above` < x <= `at_most`.

    For a number, `values` is None and an absent bound is None; if no number passes, `values` is empty.
    `missing` says whether training rows with a missing cell came this way. `takes_unseen` marks the branch
    for whatever the split did not see: categories on neither side, and missing cells if it saw none.
    A long set of `values` has the `others` too, if those are fewer, and is then written by them.
    """

    feature: str
    values: tuple[Any, ...] | None = None
    above: Any = None
    at_most: Any = None
    missing: bool = False
    takes_unseen: bool = False
    others: Others | None = field(default=None, compare=False, repr=False)

    def __str__(self) -> str:
        return self.describe()

    def describe(self, max_values: int | None = None) -> str:
        if self.above is not None and self.at_most is not None:
            between = f"{show(self.above)} < {self.feature} <= {show(self.at_most)}"
            return between + (" or missing" if self.missing else "")
        return f"{self.feature} {self.test(max_values)}"

    def test(self, max_values: int | None = None) -> str:
        """The words after the column's name."""
        if self.values == ():
            return "is missing"
        if self.values is None:
            bounds = [(">", self.above), ("<=", self.at_most)]
            text = " and ".join(f"{sign} {show(bound)}" for sign, bound in bounds if bound is not None)
            if not text:
                return "is not missing"
        elif len(self.values) == 1:
            text = f"= {show(self.values[0])}"
        elif self.others is not None and len(self.others.values) < len(self.values):
            text = self.others.test(max_values)
        else:
            text = f"in {_set_words(self.values, max_values)}"
        return text + (" or missing" if self.missing else "")


def _set_words(values: Sequence[Any], max_values: int | None) -> str:
    shown = [show(value, in_list=True) for value in values[:max_values]]
    more = len(values) - len(shown)
    return "{" + ", ".join(shown) + (f", and {more:,} more" if more else "") + "}"


def show(value: Any, in_list: bool = False) -> str:
    """A value as text, in quotes only where it would otherwise be misread."""
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ")
    if isinstance(value, str):
        unclear = not value or value != value.strip() or not value.isprintable() or (in_list and "," in value)
        return repr(value) if unclear else value
    return str(value)


def threshold_of(feature: Feature, tree: Nodes, split: int) -> Any:
    """As a Python value; None if the split sets the missing cells against the rest."""
    threshold = tree.threshold_bits[split].view(feature.edges.dtype)
    return (
        None
        if threshold == infinite_threshold(feature.edges.dtype)
        else to_python(threshold.item(), feature.type)
    )


def condition_into(features: Sequence[Feature], tree: Nodes, parent: int, child: int) -> Condition:
    feature, branch = features[tree.feature[parent]], child - int(tree.first_child[parent])
    two_way = not feature.splits_by_value(tree.multiway)
    heavier = two_way and int(tree.heavier_branch(parent)) == branch
    if feature.categorical:
        codes = tree.codes_into(child).tolist()
        values = tuple(feature.values[code - 1] for code in codes if code)
        others = _others(feature, tree, parent, child, heavier) if len(values) >= _LONG_SET else None
        return Condition(feature.name, values, missing=0 in codes, takes_unseen=heavier, others=others)
    threshold, missing_branch = threshold_of(feature, tree, parent), int(tree.missing_branch[parent])
    return Condition(
        feature.name,
        values=() if threshold is None and branch == 1 else None,
        above=threshold if branch == 1 else None,
        at_most=threshold if branch == 0 else None,
        missing=missing_branch == branch,
        takes_unseen=heavier and missing_branch == NONE_SEEN,
    )


def _others(feature: Feature, tree: Nodes, parent: int, child: int, takes_unseen: bool) -> Others | None:
    """Those of a child's siblings; None if they are more than its own."""
    if tree.code_count[tree.children(parent)].sum() > 2 * tree.code_count[child] + 1:
        return None
    codes = sorted(
        code for each in tree.children(parent) if each != child for code in tree.codes_into(each).tolist()
    )
    return Others(tuple(feature.values[code - 1] for code in codes if code), 0 in codes, not takes_unseen)


def merged(path: Iterable[Condition]) -> list[Condition]:
    """One condition for each column on a path. A later test of a column only ever narrows an earlier one."""
    by_feature: dict[str, Condition] = {}
    for condition in path:
        earlier = by_feature.get(condition.feature)
        if earlier is not None and condition.values is None:
            bounds = {
                name: getattr(earlier, name)
                for name in ("above", "at_most")
                if getattr(condition, name) is None
            }
            condition = replace(condition, **bounds)
        elif earlier is not None and condition.others is not None:
            # What an earlier test turned away never came to this one, and must still be ruled out.
            condition = replace(condition, others=earlier.others and earlier.others.joined(condition.others))
        by_feature[condition.feature] = condition
    return list(by_feature.values())


def clause_words(condition: Condition, is_alone: bool, max_values: int | None = None) -> str:
    """Brackets keep a condition's "or missing" apart from its neighbours."""
    words = condition.describe(max_values)
    return f"({words})" if not is_alone and condition.missing and condition.values != () else words


def rule_words(path: Iterable[Condition], max_values: int | None = None) -> str:
    tests = merged(path)
    return " and ".join(clause_words(test, len(tests) == 1, max_values) for test in tests) or "all rows"
