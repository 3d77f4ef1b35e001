"""The tests on a tree's edges as SQL. Each is true for exactly the rows that take its branch.

For the others it is false or NULL, so none may be negated.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from id3sql.core.data.bins import Feature
from id3sql.core.model.conditions import Condition, condition_into
from id3sql.core.model.fitted import FittedTree
from id3sql.core.model.nodes import Nodes
from id3sql.core.sql.dialects import Dialect
from id3sql.core.sql.literals import literal


@dataclass(frozen=True)
class Predicate:
    sql: str
    has_or: bool = False

    @property
    def bracketed(self) -> str:
        """Fit to stand beside AND."""
        return f"({self.sql})" if self.has_or else self.sql


@dataclass(frozen=True)
class SqlColumn:
    """A column as a query reads it: how to refer to it, and the type that it has there."""

    dialect: Dialect
    reference: str
    type: str
    may_be_collated: bool = False

    @property
    def value(self) -> str:
        """What is compared with literals."""
        if self.may_be_collated:
            return self.dialect.exact_column.format(self.reference)
        return self.dialect.comparable.get(self.type, "{0}").format(self.reference)

    @property
    def is_nan(self) -> list[str]:
        return [self.dialect.is_nan.format(self.reference)] if self.type in self.dialect.nan_types else []

    def missing(self) -> Predicate:
        return _any([f"{self.reference} IS NULL", *self.is_nan])

    def present(self) -> Predicate:
        return self._or_missing_if(False, f"{self.reference} IS NOT NULL")

    def passes(self, condition: Condition, siblings: Sequence[Condition], categorical: bool) -> Predicate:
        """`siblings` are the conditions of all the split's branches."""
        if categorical and condition.takes_unseen:
            return self.passes_none([each for each in siblings if each is not condition])
        takes_missing = condition.missing or condition.takes_unseen
        if condition.values == ():
            return self.missing()
        if condition.above is not None:
            return self._or_missing_if(
                takes_missing, f"{self.value} > {literal(self.dialect, condition.above)}"
            )
        if condition.values is not None:
            test = self.among(condition.values)
        elif condition.at_most is not None:
            test = f"{self.value} <= {literal(self.dialect, condition.at_most)}"
        else:
            return self.present()
        return _any([test, self.missing().sql] if takes_missing else [test])

    def passes_none(self, conditions: Sequence[Condition]) -> Predicate:
        """For categories: that the cell is in none of these branches."""
        listed = [value for each in conditions for value in each.values or ()]
        if not listed:
            return self.present()
        return self._or_missing_if(
            not any(each.missing for each in conditions), self.among(listed, "<>", "NOT IN")
        )

    def among(self, values: Sequence[Any], for_one: str = "=", for_many: str = "IN") -> str:
        # Adding 0 turns -0.0 into 0.0, which a long IN list would tell apart.
        cell = f"{self.value} + 0" if self.type == "float" and 0 in values else self.value
        first, *others = (literal(self.dialect, value) for value in values)
        first = self.dialect.exact_value.format(first) if self.may_be_collated else first
        listed = ", ".join([first, *others])
        return f"{cell} {for_one} {listed}" if len(values) == 1 else f"{cell} {for_many} ({listed})"

    def _or_missing_if(self, takes_missing: bool, test: str) -> Predicate:
        """For a test that NULL fails, and that NaN passes where it sorts above every number."""
        if takes_missing:
            is_null = f"{self.reference} IS NULL"
            return _any([test, is_null if self.dialect.nan_is_largest else self.missing().sql])
        return Predicate(" AND NOT ".join([test, *self.is_nan]))


Columns = Mapping[str, SqlColumn]


def branch_conditions(features: Sequence[Feature], tree: Nodes, split: int) -> list[Condition]:
    return [condition_into(features, tree, split, child) for child in tree.children(split)]


def _any(tests: list[str]) -> Predicate:
    return Predicate(" OR ".join(tests), len(tests) > 1)


def node_filters(
    model: FittedTree, nodes: Sequence[int], columns: Columns, stopping: bool = False
) -> list[str]:
    """For each node, the test for the rows that reach it. With `stopping`, for those that go no further."""
    tree = model.nodes

    @functools.cache
    def tests_below(split: int) -> list[str]:
        """A test for each branch, and then one for the rows that none takes."""
        feature, siblings = (
            model.features[tree.feature[split]],
            branch_conditions(model.features, tree, split),
        )
        column = columns[feature.name]
        tests = [column.passes(each, siblings, feature.categorical) for each in siblings]
        return [each.bracketed for each in (*tests, column.passes_none(siblings))]

    filters = []
    for node in nodes:
        steps = itertools.pairwise(model.path(node))
        tests = [tests_below(split)[child - tree.first_child[split]] for split, child in steps]
        tests += tests_below(node)[-1:] if stopping and tree.n_children[node] else []
        filters.append(" AND ".join(tests) or "TRUE")
    return filters
