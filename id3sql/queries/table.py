"""The user's table as a statement reads it: its labelled rows, their weights and each column's values."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import pyarrow as pa

from id3sql.core.data.bin_mapper import WEIGHT_STEP
from id3sql.core.data.columns import STORAGE
from id3sql.core.sql import literals
from id3sql.core.sql.functions import Functions
from id3sql.queries.predicates import Columns, SqlColumn


@dataclass(frozen=True)
class TableSpec:
    functions: Functions
    sql: str  # What follows FROM.
    columns: Columns  # By the user's names.
    label: str
    roles: Mapping[str, str] = field(default_factory=dict)  # The weight, frequency, group and time columns.
    weight_scale: float | None = None  # As in `BinMapper`. Without it, weights are taken as they are.
    n_rows: int = 0

    @property
    def has_weight(self) -> list[str]:
        """The tests that a row counts at all."""
        return [f"{self.role(role)} > 0" for role in ("weight", "frequency") if role in self.roles]

    @property
    def is_labelled(self) -> str:
        return " AND ".join([self.columns[self.label].present().sql, *self.has_weight])

    def role(self, role: str) -> str:
        """The weight or the frequency as a double; 1 if there is none."""
        return self.functions.as_double(self.columns[self.roles[role]].value) if role in self.roles else "1"

    def weight(self, frequency: str = "") -> str:
        """How many rows a row counts as; empty if that is always 1. `frequency` replaces the table's own."""
        factors = [frequency or self.role("frequency")] if "frequency" in self.roles else []
        if "weight" in self.roles and self.weight_scale is None:
            factors.append(self.role("weight"))
        elif self.weight_scale is not None:
            scale, steps = (
                literals.number(self.functions.dialect, each) for each in (self.weight_scale, 1 / WEIGHT_STEP)
            )
            rounded = f"floor({self.role('weight')} * {scale} * {steps} + 0.5)"
            factors.append(f"{self.functions.greatest}({rounded}, 1) / {steps}")
        return " * ".join(factors)

    @property
    def exact_label(self) -> str:
        """The class in its own type, such that no collation takes one for another."""
        label = self.columns[self.label]
        return self.exact_text(label) if label.may_be_collated else label.value

    def target(self) -> str:
        """A regression's label as a double."""
        label = self.columns[self.label]
        return self.functions.as_double(
            f"CAST({label.value} AS INT)" if label.type == "boolean" else label.value
        )

    def stored(self, name: str, has_missing: bool = True) -> str:
        """A column as text, a double or a 64-bit integer, as `STORAGE` has it; a boolean as text."""
        column, functions = self.columns[name], self.functions
        if column.type == "text":
            return (
                self.exact_text(column)
                if column.may_be_collated
                else functions.plain_text.format(column.value)
            )
        if column.type == "boolean":
            return functions.as_text(column.value)
        if STORAGE[column.type] == pa.int64():
            return f"CAST({functions.to_integer.get(column.type, '{0}').format(column.value)} AS BIGINT)"
        number, nan = functions.as_double(column.value), functions.as_double("'NaN'")
        return f"nullif({number}, {nan})" if has_missing and column.is_nan else number

    def exact_text(self, column: SqlColumn) -> str:
        return self.functions.by_bytes.format(column.reference)
