"""The rules of core/model/explanations.py as SQL."""

from __future__ import annotations

from id3sql.core.model.explanations import Clause, clauses_of
from id3sql.core.model.fitted import FittedTree
from id3sql.core.sql import literals
from id3sql.core.sql.dialects import Dialect
from id3sql.queries.predicates import Columns, SqlColumn


def rule_expression(tree: FittedTree, node: int, dialect: Dialect, columns: Columns) -> str:
    """The rule of a row that stops at a node. It is a plain string if all such rows have the same one."""
    parts, words = [], ""
    for index, clause in enumerate(clauses_of(tree, node)):
        words += " and " if index else ""
        if clause.if_unseen_value or clause.if_unseen_gap:
            parts += [literals.text(dialect, words)] if words else []
            parts.append(_wording(clause, columns[clause.condition.feature]))
            words = ""
        else:
            words += clause.if_met
    if not parts:
        return literals.text(dialect, tree.rule(node))
    return " || ".join([*parts, literals.text(dialect, words)] if words else parts)


def _wording(clause: Clause, column: SqlColumn) -> str:
    arms = [(column.missing().sql, clause.if_unseen_gap)]
    if clause.if_unseen_value and clause.if_met:
        arms.append((column.passes_none([clause.condition]).sql, clause.if_unseen_value))
    tests = (f"WHEN {test} THEN {literals.text(column.dialect, words)}" for test, words in arms if words)
    otherwise = literals.text(column.dialect, clause.if_met or clause.if_unseen_value)
    return f"CASE {' '.join(tests)} ELSE {otherwise} END"
