"""The rows that have each code of each feature: from a table's profile, or by one statement."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from id3sql.backends.in_place.node_sums import later_storage
from id3sql.backends.in_place.results import stored_values
from id3sql.backends.in_place.tables import SqlTable
from id3sql.backends.protocol import result_column
from id3sql.core.data.bins import Feature
from id3sql.core.data.columns import to_arrow, to_cells
from id3sql.core.data.profile import ColumnProfile
from id3sql.core.sql.query_log import QueryLog
from id3sql.queries.melt import Cell, Melt, feature_cell, raw_cell
from id3sql.queries.statement import Cte, Select, statement
from id3sql.queries.table import TableSpec


def counts_in_profile(feature: Feature, seen: ColumnProfile, total: float) -> np.ndarray:
    """`total` is what all the table's rows stand for."""
    if (categories := seen.categories()) is not None and feature.categorical:
        codes, counts = feature.category_codes(categories)[1:], seen.category_counts()
    else:
        codes, counts = np.searchsorted(feature.edges, seen.values) + 1, seen.counts
    # A large table's values come from a sample of its rows.
    by_code = np.bincount(codes, counts * (seen.frequency_present / counts.sum()), feature.n_codes)
    by_code[0] = total - seen.frequency_present
    return by_code


def count_codes(
    table: SqlTable, spec: TableSpec, features: Sequence[Feature], where: str, log: QueryLog, case: str = ""
) -> list[np.ndarray]:
    """The rows' weight by code, an unseen category's included; then by any integer that `case` gives."""
    cells = [_cell(spec, feature) for feature in features]
    melt = Melt(
        spec, [*cells, *([Cell("prediction", f"CAST({case} AS BIGINT)", "integer_value")] if case else [])]
    )
    weighted = Select([*melt.columns, f"{spec.weight() or 1} AS weight"], f"WHERE {where}" if where else "")
    ctes = [
        Cte("binned", "Each row's categories and bins", weighted, spec.functions.materializes),
        melt.cte([], [f"{spec.functions.as_double('sum(weight)')} AS n"]),
    ]
    rows = table.run(statement(spec.sql, ctes, Select(["*"])), log, "count the rows of each bin")
    feature_orders, found = result_column(rows, "feature_order"), []
    for index, cell in enumerate(melt.cells):
        own = rows.take(to_arrow(np.flatnonzero(feature_orders == index)))
        if index < len(features):
            codes, size = _codes(features[index], own[cell.column]), features[index].n_codes + 1
        else:
            codes, size = result_column(own, cell.column).astype(np.int64), 0
        found.append(np.bincount(codes, result_column(own, "n"), size))
    return found


def _cell(spec: TableSpec, feature: Feature) -> Cell:
    if feature.categorical:
        return raw_cell(spec, feature.name)
    return feature_cell(spec, replace(feature, type=spec.columns[feature.name].type, has_missing=True))


def _codes(feature: Feature, column: pa.ChunkedArray) -> np.ndarray:
    """Unlike `codes_of`, it takes values that training lacked."""
    if feature.categorical:
        storage = later_storage(column.type, feature.type)
    else:
        storage = pa.from_numpy_dtype(feature.edges.dtype)
    codes = np.zeros(len(column), np.int64)
    feature.encode(to_cells(stored_values(column, feature.type, storage), feature.column), codes, large=False)
    return codes
