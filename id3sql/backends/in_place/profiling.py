"""A table's profile, by SELECTs that return totals and each column's values with their counts."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from id3sql.backends.in_place.even_cuts import even_cuts
from id3sql.backends.in_place.results import stored_values
from id3sql.backends.in_place.tables import SqlTable
from id3sql.backends.protocol import result_column
from id3sql.core.data.columns import STORAGE, Column, to_arrow, to_numpy
from id3sql.core.data.identifiers import may_number_rows
from id3sql.core.data.profile import ColumnProfile, Profile, sample_size
from id3sql.core.data.schema import Schema, check_target, checked_weights, missing_time
from id3sql.core.limits import MAX_CATEGORIES, MAX_TEXT_MB
from id3sql.core.sql.query_log import QueryLog
from id3sql.queries import profile as sql
from id3sql.queries.melt import Melt, raw_cell
from id3sql.queries.table import TableSpec

# From here a number's values come from a sample of the rows, and its cuts are evenly spaced in segments.
LARGE_FROM_ROWS = 100_000
# A column with more categories is listed by a statement of its own, once it is known to be no identifier.
_CATEGORIES_AT_FIRST = 1000
_SAMPLED_VALUES_A_BIN = 10  # With fewer in the sample of rows, all rows are counted.


def table_totals(table: SqlTable, spec: TableSpec, regression: bool, log: QueryLog) -> Profile:
    """A profile without its columns. Weights, times and labels that cannot be used are refused here."""
    checks = sql.extremes(spec, regression)
    found = table.aggregate(spec, checks, log, "check the weights, times and labels") if checks else {}
    for role in spec.roles.keys() & {"weight", "frequency"}:
        extremes = [found[f"{role}_{name}"] for name in ("min", "max", "fraction")]
        values = [*[math.nan] * bool(found[f"{role}_gaps"]), *(each for each in extremes if each is not None)]
        checked_weights(role, spec.roles[role], np.array(values, np.float64))
    if found.get("time_gaps"):
        raise missing_time(spec.roles["time"])
    check_target(spec.label, found.get("largest_target") or 0)
    largest = found.get("weight_max") or 1.0
    sums = table.aggregate(spec, sql.totals(spec, regression, largest), log, "count the rows")
    totals = {name: float(each or 0) for name, each in sums.items()}
    frequency = totals.get("frequency", totals["n_rows"])
    return Profile(
        n_rows=int(totals["n_rows"]),
        n_unlabelled=int(totals["n_with_weight"] - totals["n_rows"]),
        frequency=frequency,
        weight=totals.get("weight", frequency) * largest,
        weight_norm=math.sqrt(totals.get("weight_squares", 0)) * largest,
        target_sum=totals.get("target_sum", 0) * largest,
    )


def profile_table(table: SqlTable, spec: TableSpec, schema: Schema, max_bins: int, log: QueryLog) -> Profile:
    totals = table_totals(table, spec, not schema.label.categorical, log)
    if totals.n_rows == 0:
        return totals
    counter = _ValueCounter(table, spec, log, sample_size(len(schema.features), max_bins))
    is_large = totals.n_rows > max(LARGE_FROM_ROWS, counter.size)
    found = _sampled_numbers(counter, schema, totals, max_bins) if is_large and spec.functions.hash else {}
    others = [schema.label] if schema.label.categorical else []
    others += [schema.roles["time"]] if "time" in schema.roles else []
    rest = [column for column in (*schema.features, *others) if column.name not in found]
    found |= counter.count(rest) if rest else {}
    return replace(
        totals,
        columns=[found[column.name] for column in schema.features],
        label=found.get(schema.label.name, totals.label),
        time=found[schema.roles["time"].name] if "time" in schema.roles else totals.time,
        find_cuts=even_cuts if is_large else totals.find_cuts,
    )


@dataclass(frozen=True)
class _ValueCounter:
    table: SqlTable
    spec: TableSpec
    log: QueryLog
    size: int  # The most values to fetch of a number.

    def count(
        self, columns: Sequence[Column], where: str = "", most: int = _CATEGORIES_AT_FIRST
    ) -> dict[str, ColumnProfile]:
        melt = Melt(self.spec, (raw_cell(self.spec, column.name) for column in columns))
        limits = [most if column.categorical else self.size for column in columns]
        rows = self.table.run(
            sql.value_counts(self.spec, melt, limits, where), self.log, "count each column's values"
        )
        order = np.lexsort((result_column(rows, "running"), result_column(rows, "feature_order")))
        rows = rows.take(to_arrow(order))
        bounds = np.searchsorted(result_column(rows, "feature_order"), np.arange(len(columns) + 1))
        return {
            column.name: self._profile(column, cell.column, rows[start:stop])
            for column, cell, start, stop in zip(columns, melt.cells, bounds, bounds[1:], strict=False)
        }

    def _profile(self, column: Column, value_column: str, rows: pa.Table) -> ColumnProfile:
        values = stored_values(rows[value_column], column.type, STORAGE[column.type])
        if len(rows) == 0:
            return ColumnProfile(categories=lambda: values)
        n_present, frequency, n_distinct = (
            rows[name][0].as_py() for name in ("n_present", "all_n", "n_distinct")
        )
        found = ColumnProfile(
            int(n_present), float(frequency), n_distinct, is_complete=n_distinct == len(rows)
        )
        counts = np.diff(result_column(rows, "running"), prepend=0)
        if column.categorical:
            if n_distinct > MAX_CATEGORIES or values.nbytes / len(values) * n_distinct > MAX_TEXT_MB * 2**20:
                return replace(found, n_distinct=math.inf)
            if found.is_complete:
                return replace(found, categories=lambda: values, category_counts=lambda: counts)
            in_full = functools.cache(lambda: self.count([column], most=MAX_CATEGORIES)[column.name])
            return replace(
                found,
                categories=lambda: in_full().categories(),
                category_counts=lambda: in_full().category_counts(),
            )
        extremes = (
            rows[name][0].as_py() for name in ("lowest", "highest") if value_column == "integer_value"
        )
        return replace(
            found, values=to_numpy(values), counts=counts, largest=max(map(abs, extremes), default=0)
        )


def _sampled_numbers(
    counter: _ValueCounter, schema: Schema, totals: Profile, max_bins: int
) -> dict[str, ColumnProfile]:
    """The numbers that have many values in a sample of the rows. Grouping all rows by those would be slow."""
    spec, numbers = counter.spec, [column for column in schema.features if not column.categorical]
    if not numbers:
        return {}
    share = 0.95 * counter.size / totals.n_rows
    sampled = counter.count(numbers, sql.in_sample(spec, [spec.stored(each.name) for each in numbers], share))
    # Whether a column numbers the rows takes an exact count.
    numbers = [
        column
        for column in numbers
        if sampled[column.name].n_distinct > _SAMPLED_VALUES_A_BIN * max_bins
        and not may_number_rows(schema, column, sampled[column.name])
    ]
    if not numbers:
        return {}
    items = sql.presence(spec, [column.name for column in numbers])
    figures = list(counter.table.aggregate(spec, items, counter.log, "count the missing cells").values())
    found = {}
    for column, n_present, frequency in zip(numbers, figures[::2], figures[1::2], strict=True):
        seen, frequency = sampled[column.name], float(frequency)  # DuckDB sums integers as decimals.
        if not math.isclose(seen.frequency_present, share * frequency, rel_tol=0.05):
            continue  # Many rows agree in every number, so the sample has all of them or none.
        n_distinct = frequency * seen.n_distinct / seen.frequency_present
        found[column.name] = replace(
            seen, n_present=n_present, frequency_present=frequency, n_distinct=n_distinct, is_complete=False
        )
    return found
