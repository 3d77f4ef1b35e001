"""Folds and periods in SQL. It follows core/data/sampling.py, but a database has its own hash.

A row's key comes from its group; or else from its values and its number among the rows that share them. So no
row order changes a fold, and a frequency of k is drawn as k copies are.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from id3sql.core.data.columns import to_python
from id3sql.core.data.sampling import Fold, Sample
from id3sql.core.sql import literals
from id3sql.core.sql.functions import Functions
from id3sql.queries.statement import PREVIOUS, Cte, Select
from id3sql.queries.table import TableSpec

PRIME = 2**31 - 1
COPIES = "id3sql_copies"
# Up to here a row is known by its rank, which is the same in every database and version, but takes a sort.
_RANKED_UP_TO_ROWS = 100_000


def row_hash(functions: Functions, values: Sequence[str]) -> str:
    return functions.hash.format(", ".join(values), ", ".join(f"{each} IS NULL" for each in values))


def identity(table: TableSpec, values: Sequence[str]) -> str:
    """An integer that rows share if they agree in all these values."""
    if table.functions.hash and table.n_rows > _RANKED_UP_TO_ROWS:
        return row_hash(table.functions, values)
    return (
        f"CAST(dense_rank() OVER (ORDER BY {', '.join(f'{each} NULLS FIRST' for each in values)}) AS BIGINT)"
    )


def key_of(pattern: str, unit: str = "") -> str:
    return f"(abs({pattern} % {PRIME}) * 1103515245{f' + {unit} * 742938285' if unit else ''}) % {PRIME}"


def draw_of(key: str, salt: int) -> str:
    """From 0 to PRIME. A quadratic of random coefficients makes any three keys' draws independent."""
    return f"({key} + {salt % 2**29}) * ({key} + {(salt >> 29) % 2**29}) % {PRIME}"


@dataclass(frozen=True)
class FoldKeys:
    values: Sequence[str]  # What a row is known by; nothing, if only periods are held out.
    # What else tells the rows apart that share those values. If it is empty, they are drawn as one.
    others: Sequence[str] = ()
    per_draw: int = 1  # How many copies of a row are drawn together.
    max_cluster_size: float = 0.0  # As in `Repeats`.
    splits_counts: bool = False  # Whether a row with a frequency becomes a row for each draw.

    def ctes(self, table: TableSpec, n_trees: int) -> list[Cte]:
        """Ends with the labelled rows and their `id3sql_key`, once for each `id3sql_tree`."""
        pattern = [f"{identity(table, self.values)} AS id3sql_pattern"] if self.values else []
        select = Select(["*", *pattern], f"WHERE {table.is_labelled}")
        ctes, unit = [Cte("identified", "Rows that are alike get the same number", select)], ""
        frequency = f"CAST({table.role('frequency')} AS BIGINT)"
        if self.others:
            window = f"PARTITION BY id3sql_pattern ORDER BY {', '.join(self.others)} ROWS UNBOUNDED PRECEDING"
            items = ["*", f"CAST(sum({frequency}) OVER ({window}) AS BIGINT) - {frequency} AS id3sql_before"]
            unit = (
                f"CAST(floor(id3sql_before / {self.per_draw}) AS BIGINT)"
                if self.per_draw > 1
                else "id3sql_before"
            )
            items += [f"sum({frequency}) OVER (PARTITION BY id3sql_pattern) AS id3sql_alike"] * bool(
                self.max_cluster_size
            )
            ctes.append(Cte("numbered", "How many rows with the same values come before each", Select(items)))
        items = ["*"]
        if self.splits_counts:
            last = f"CAST(floor(({frequency} - 1) / {self.per_draw}) AS BIGINT)"
            ctes.append(
                _repeated(
                    table,
                    "draws",
                    "Expand a frequency into rows, which may fall into different folds",
                    last,
                    "id3sql_draw",
                )
            )
            unit = f"({unit} + id3sql_draw)"
            copies = f"{table.functions.least}({frequency} - id3sql_draw * {self.per_draw}, {self.per_draw})"
            items.append(f"{table.functions.as_double(copies)} AS {COPIES}")
        if unit and self.max_cluster_size:
            unit = f"CASE WHEN id3sql_alike > {int(self.max_cluster_size)} THEN {unit} ELSE 0 END"
        if self.values:
            items.append(f"{key_of('id3sql_pattern', unit)} AS id3sql_key")
            ctes.append(Cte("keyed", "The key that a row's fold is drawn from", Select(items)))
        if n_trees > 1:
            comment = "Trees for cross-validation share the statement. Their nodes are numbered apart"
            ctes.append(_repeated(table, "trees", comment, str(n_trees - 1), "id3sql_tree"))
        return ctes


def _repeated(table: TableSpec, name: str, comment: str, last: str, column: str) -> Cte:
    """Each row once for each integer from 0 to `last`."""
    item, joined = (part.format(last) for part in table.functions.series)
    if joined:  # The join would make the user's own columns, such as `value`, ambiguous.
        source = f"(SELECT *, {last} AS {column}_last FROM {PREVIOUS}) AS rows"
        source += table.functions.series[1].format(f"{column}_last")
        return Cte(name, comment, Select(["rows.*", f"{item} AS {column}"], source=source))
    return Cte(name, comment, Select(["*", f"{item} AS {column}"]))


class SampleTests:
    """The rows of a `Sample`, as tests of `id3sql_key` and of the time."""

    def __init__(self, table: TableSpec, period_ends: np.ndarray) -> None:
        self._is_before: list[str] = []  # For each period but the last: that a row is no later.
        if "time" in table.roles:
            time, dialect = table.columns[table.roles["time"]], table.functions.dialect
            ends = (literals.literal(dialect, to_python(end, time.type)) for end in period_ends.tolist())
            self._is_before = [f"{time.value} <= {end}" for end in ends]

    def drawn(self, sample: Sample) -> str:
        return self._outside(sample.without, sample)

    def held_out(self, sample: Sample) -> str:
        return " AND ".join(
            filter(None, [_holds(sample.without[-1]), self._outside(sample.without[:-1], sample)])
        )

    def tested(self, sample: Sample) -> str:
        if sample.period is None:
            return self.held_out(sample)
        tests = [
            f"NOT {self._is_before[sample.period - 1]}",
            *self._is_before[sample.period : sample.period + 1],
        ]
        return " AND ".join([*tests, *(map(_holds, sample.without) if sample.tests_other_groups else ())])

    def _outside(self, folds: Sequence[Fold], sample: Sample) -> str:
        early = [] if sample.period is None else [self._is_before[sample.period - 1]]
        return " AND ".join([*(f"NOT {_holds(fold)}" for fold in folds), *early])


def _holds(fold: Fold) -> str:
    first, last = round(fold.start * PRIME), round(fold.stop * PRIME) - 1
    return f"({draw_of('id3sql_key', fold.salt)} BETWEEN {first} AND {last})"
