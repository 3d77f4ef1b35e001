"""How the SQL dialects differ, and names and values written so that they stay names and values."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Dialect:
    name: str
    # Templates of the SQL step, for the two engines that run it.
    unnest_with_place: str = ""  # A FROM clause: a row for each element of an array, with its place from 0.
    element: str = ""
    each_integer: str = ""  # A select item: a row for each integer from `first` to `last`.
    partition_hint: str = ""


SPARK = Dialect(
    "spark",
    unnest_with_place="{table} LATERAL VIEW posexplode({array}) AS {place}, {value}",
    element="{array}[{place}]",
    each_integer="explode(sequence({first}, {last}))",
    partition_hint="/*+ REPARTITION({count}, node) */ ",
)
DUCKDB = Dialect(
    "duckdb",
    unnest_with_place="(SELECT *, unnest(range({length})) AS {place}, unnest({array}) AS {value} FROM {table})",
    element="{array}[{place} + 1]",
    each_integer="unnest(generate_series({first}, {last}))",
)


def double(value: float) -> str:
    """A literal that is a DOUBLE, not a DECIMAL, and reads back as the same float."""
    text = repr(float(value))
    return text if "e" in text else f"{text.removesuffix('.0')}e0"


@dataclass(frozen=True)
class Cte:
    name: str
    comment: str
    select: Sequence[str]
    source: str  # What follows FROM, with any WHERE, GROUP BY or WINDOW on lines of their own.
    hint: str = ""


def statement(ctes: Sequence[Cte], final: str) -> str:
    parts = []
    for cte in ctes:
        items = ", ".join(cte.select)
        if len(items) > 90:
            items = ",\n    ".join(item.replace("\n", "\n      ") for item in cte.select)
        source = cte.source.replace("\n", "\n  ")
        parts.append(f"-- {cte.comment}\n{cte.name} AS (\n  SELECT {cte.hint}{items}\n  FROM {source}\n)")
    return "WITH\n" + ",\n".join(parts) + "\n" + final
