"""A statement as a chain of named steps, each of which reads the one before."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from id3sql.core.sql import literals
from id3sql.core.sql.dialects import Dialect

PREVIOUS = "\udc01"  # Stands for the step before. No user's text can hold a lone surrogate.
LARGE_FROM_TESTS = 45  # A test is up to 150 bytes of JVM code; see `Dialect.large_expression`.
_LINE, _SHORT = 100, 45


@dataclass(frozen=True)
class Select:
    items: Sequence[str]
    clauses: str = ""  # WHERE, GROUP BY, WINDOW and ORDER BY, each on a line of its own.
    source: str = PREVIOUS
    hint: str = ""

    def text(self, previous: str) -> str:
        """Short items share a line, and each long expression gets its own."""
        lines = [f"SELECT {self.hint}"]
        for item in self.items:
            is_short = len(item) <= _SHORT and "\n" not in item
            fits = is_short and len(lines[-1]) + len(item) < _LINE and not lines[-1].endswith("\n")
            if fits or lines[-1] == f"SELECT {self.hint}":
                lines[-1] += f"{item}, " if is_short else f"{item},\n"
            else:
                lines.append(f"{item}, " if is_short else f"{item},\n")
        items = "\n".join(line.rstrip() for line in lines).removesuffix(",").replace("\n", "\n  ")
        source = self.source.replace(PREVIOUS, previous).replace("\n", "\n  ")
        return "\n".join(filter(None, [items.replace(PREVIOUS, previous), f"FROM {source}", self.clauses]))


@dataclass(frozen=True)
class Cte:
    name: str
    comment: str
    select: Select
    materialized: bool = False


def statement(table: str, ctes: Sequence[Cte], final: Select) -> str:
    """`table` is what the first step reads."""
    parts, previous = [], table
    for cte in ctes:
        name = cte.name
        while re.search(rf"\b{name}\b", table, re.IGNORECASE):  # It would hide the user's table in SQLite.
            name += "_"
        body = cte.select.text(previous).replace("\n", "\n  ")
        parts.append(f"{name} AS {'MATERIALIZED ' * cte.materialized}(  -- {cte.comment}\n  {body}\n)")
        previous = name
    return literals.finished((f"WITH {', '.join(parts)}\n" if parts else "") + final.text(previous))


def search_case(subject: str, bounds: Sequence[str], results: Sequence[str]) -> str:
    """The result of the first of the ascending `bounds` that `subject` does not pass; the last, beyond all.

    Each CASE has four arms, so a row meets few tests and the nesting stays within every engine's limit.
    """
    if not bounds:
        return results[0]
    size = -(-len(results) // 4)
    arms = []
    for start in range(0, len(results), size):
        last = min(start + size, len(results)) - 1
        result = search_case(subject, bounds[start:last], results[start : last + 1])
        arms.append(
            f"WHEN {subject} <= {bounds[last]} THEN {result}" if last < len(bounds) else f"ELSE {result}"
        )
    return f"CASE {' '.join(arms)} END"


def spark_sized(dialect: Dialect, expression: str, column: str) -> str:
    """A CASE, in the form that Spark still compiles if it is large. `column` is any column in scope."""
    is_large = expression.count("WHEN ") >= LARGE_FROM_TESTS
    return dialect.large_expression.format(expression=expression, column=column) if is_large else expression
