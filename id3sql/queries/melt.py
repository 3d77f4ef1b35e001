"""The melt: from a table's own columns to a row for each cell, counted by GROUP BY.

A column of a query has one type, so a cell's value goes in one of three: `value` for text, `number` for
doubles, and `integer_value` for what a double would round or obscure, such as dates.
Most tables need one or two.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import pyarrow as pa

from id3sql.core.data.bins import Feature
from id3sql.core.data.columns import STORAGE
from id3sql.core.model.conditions import show
from id3sql.core.sql import literals
from id3sql.queries.bins import bin_of
from id3sql.queries.statement import PREVIOUS, Cte, Select, spark_sized
from id3sql.queries.table import TableSpec

_VALUE_COLUMNS = ("value", "number", "integer_value")
# The columns that the steps up to the melt have of their own.
_OWN_NAMES = (*_VALUE_COLUMNS, "node", "label", "target", "centre", "weight", "feature_order", "column1")
# On a large table, DuckDB groups by each column far sooner than it unpivots them.
_GROUPING_SETS_FROM_ROWS, _MAX_GROUPING_SETS = 100_000, 60
# The days and microseconds since 1970 that every engine can write as a date.
_WRITABLE = {"date": (-719_162, 2_932_896), "timestamp": (-62_135_596_800 * 10**6, 253_402_300_800 * 10**6)}


class Cell(NamedTuple):
    feature: str
    sql: str  # Over the user's table. It is NULL where the value is missing.
    column: str  # The one of `_VALUE_COLUMNS` that takes it.


def raw_cell(table: TableSpec, name: str, has_missing: bool = True) -> Cell:
    storage = STORAGE[table.columns[name].type]
    column = {pa.float64(): "number", pa.int64(): "integer_value"}.get(storage, "value")
    return Cell(name, table.stored(name, has_missing), column)


def feature_cell(table: TableSpec, feature: Feature) -> Cell:
    """The value that the split rule counts by: a category, a level's rank, a number or its bin."""
    column, cell = table.columns[feature.name], raw_cell(table, feature.name, feature.has_missing)
    if feature.ordered:
        arms = (f"WHEN {column.among([level])} THEN {rank}" for rank, level in enumerate(feature.values, 1))
        return Cell(feature.name, f"CAST(CASE {' '.join(arms)} END AS BIGINT)", "integer_value")
    if feature.categorical:
        return cell
    if feature.type == "integer" and feature.edges.dtype.kind == "f":
        cell = Cell(feature.name, table.functions.as_double(column.value), "number")
    if feature.exact:
        return cell
    compared = column.value if cell.column == "number" else cell.sql
    binned = bin_of(table, compared, feature.edges)
    if feature.has_missing:
        binned = f"CASE WHEN {column.present().sql} THEN {binned} END"
    return cell._replace(sql=spark_sized(table.functions.dialect, binned, column.reference))


class Melt:
    def __init__(self, table: TableSpec, cells: Iterable[Cell]) -> None:
        self.functions, self.cells = table.functions, list(cells)
        if all(cell.column == "number" for cell in self.cells):
            self.cells = [cell._replace(column="value") for cell in self.cells]
            self.values = {"value": "value"}
        else:
            # Text must sort as its codes do, which is by its bytes.
            order = {"value": self.functions.by_bytes.format("value")}
            used = {cell.column for cell in self.cells}
            self.values = {name: order.get(name, name) for name in _VALUE_COLUMNS if name in used}
        self.feature_literals = [literals.text(self.functions.dialect, cell.feature) for cell in self.cells]
        dialect = self.functions.dialect
        is_large = table.n_rows >= _GROUPING_SETS_FROM_ROWS and len(self.cells) <= _MAX_GROUPING_SETS
        self._by_grouping_sets = dialect.name == "duckdb" and is_large
        names = literals.distinct_names(dialect, [cell.feature for cell in self.cells], taken=_OWN_NAMES)
        self._aliases = [literals.column_name(dialect, name) for name in names]

    @property
    def columns(self) -> list[str]:
        """The select items of the step before the melt."""
        pairs = zip(self.cells, self._aliases, strict=True)
        return [alias if cell.sql == alias else f"{cell.sql} AS {alias}" for cell, alias in pairs]

    def cte(self, keys: Sequence[str], sums: Sequence[str], where: str = "", hint: str = "") -> Cte:
        """A row for each value of each feature and each of `keys`. `feature_order` counts from 0."""
        feature = f"{self.functions.look_up(self.feature_literals, 'feature_order')} AS feature"
        if self._by_grouping_sets:
            select = Select([feature, "*"], source=self._grouping_sets(keys, sums, where))
        else:
            group_by = f"GROUP BY {', '.join([*keys, 'feature_order', *self.values])}"
            items = [*keys, feature, *self.values, *sums, "feature_order"]
            select = Select(items, f"{where}\n{group_by}".lstrip(), self._source(), hint)
        return Cte("melted", "Melt: count the rows of each label, feature and value", select)

    def _grouping_sets(self, keys: Sequence[str], sums: Sequence[str], where: str) -> str:
        """A set for each feature, in which the other features are NULL."""
        arms = (f"WHEN grouping({alias}) = 0 THEN {index}" for index, alias in enumerate(self._aliases))
        items = [*keys, f"CASE {_wrapped(arms, ' ')} END AS feature_order"]
        for name in self.values:
            items.append(
                f"coalesce({_wrapped(each for each in self._listed(name) if each != 'NULL')}) AS {name}"
            )
        sets = f"GROUPING SETS ({_wrapped(f'({alias})' for alias in self._aliases)})"
        clauses = f"{where}\nGROUP BY {', '.join([*keys, sets])}".lstrip()
        return f"({Select([*items, *sums], clauses).text(PREVIOUS)})"

    def spark_generator(self) -> str:
        return f"stack({len(self.cells)}, {_wrapped(self._rows())})"

    def _rows(self) -> list[str]:
        by_column = [self._listed(name) for name in self.values]
        return [", ".join([str(index), *row]) for index, row in enumerate(zip(*by_column, strict=True))]

    def _listed(self, name: str) -> list[str]:
        pairs = zip(self.cells, self._aliases, strict=True)
        return [alias if cell.column == name else "NULL" for cell, alias in pairs]

    def _source(self) -> str:
        dialect, names = self.functions.dialect.name, ", ".join(["feature_order", *self.values])
        if dialect == "spark":
            return f"{PREVIOUS}\nLATERAL VIEW {self.spark_generator()} AS {names}"
        if dialect == "postgres":
            rows = _wrapped(f"({row})" for row in self._rows())
            return f"{PREVIOUS}\nCROSS JOIN LATERAL (VALUES {rows}) AS cells({names})"
        if dialect == "duckdb":
            lists = "".join(f",\nunnest([{_wrapped(self._listed(name))}]) AS {name}" for name in self.values)
            return f"(SELECT *, unnest(range({len(self.cells)})) AS feature_order{lists} FROM {PREVIOUS})"
        items = ["*", "column1 AS feature_order"]
        for name in self.values:
            arms = (
                f"WHEN {index} THEN {each}" for index, each in enumerate(self._listed(name)) if each != "NULL"
            )
            items.append(f"\nCASE column1 {_wrapped(arms, ' ')} END AS {name}")
        features = _wrapped(f"({index})" for index in range(len(self.cells)))
        return f"(SELECT {', '.join(items)}\nFROM {PREVIOUS} CROSS JOIN (VALUES {features}))"

    def shown_value(self, features: Sequence[Feature]) -> str:
        """The value as its user would write it. It is text if the features differ in type."""
        functions, arms = self.functions, []
        for literal, feature in zip(self.feature_literals, features, strict=True):
            kind = feature.type.removesuffix("tz")
            if feature.ordered:
                levels = [literals.text(functions.dialect, show(level)) for level in feature.values]
                level = functions.look_up(levels, "(integer_value - 1)")  # Spark fails on an index of NULL.
                arms.append(f"WHEN feature = {literal} AND integer_value IS NOT NULL THEN {level}")
            elif kind in _WRITABLE:
                time = functions.as_text(functions.from_integer[kind].format("integer_value"))
                writable = "integer_value BETWEEN {} AND {}".format(*_WRITABLE[kind])
                arms.append(f"WHEN feature = {literal} AND {writable} THEN {time}")
        if list(self.values) == ["value"]:
            return "value"
        texts = [name if name == "value" else functions.as_text(name) for name in self.values]
        plain = texts[0] if len(texts) == 1 else f"coalesce({', '.join(texts)})"
        return "\n".join(["CASE", *arms, f"ELSE {plain} END"]) if arms else plain


def _wrapped(items: Iterable[str], separator: str = ", ") -> str:
    lines = [""]
    for item in items:
        if lines[-1] and len(lines[-1]) + len(item) > 80:
            lines.append("")
        lines[-1] += item + separator
    return "\n  ".join(line.rstrip(" ") for line in lines).removesuffix(separator.strip())
