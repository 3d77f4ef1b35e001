"""From the user's values in a statement's rows back to codes."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from id3sql.backends.protocol import LevelResult, result_column
from id3sql.core.data.bins import Feature
from id3sql.core.data.columns import to_arrow, to_numpy
from id3sql.core.data.strings import texts
from id3sql.core.errors import not_utf8, source_changed
from id3sql.queries.level import LevelStatement

# SQLite gives these as integers.
_TRUTH_VALUES = ("splits", "goes_right", "chosen", "allowed", "wins", "ties", "cut_ties", "pooled")


def stored_values(column: pa.ChunkedArray, kind: str, storage: pa.DataType) -> pa.Array:
    """Values as `TableSpec.stored` wrote them, in a type of `STORAGE`."""
    values = column.combine_chunks() if len(column) else pa.nulls(0)
    if kind == "boolean":
        is_true = pc.is_in(values.cast(pa.string()), value_set=texts(["true", "1"]))
        return pc.if_else(values.is_valid(), is_true, pa.nulls(len(values), pa.bool_()))
    values = values.cast(storage)
    try:
        values.validate(full=True)
    except pa.ArrowInvalid:
        raise not_utf8() from None
    # Adding 0 turns -0.0 into 0.0.
    return pc.add(values, to_arrow(np.zeros(len(values)))) if storage == pa.float64() else values


def codes_of(feature: Feature, column: pa.ChunkedArray) -> np.ndarray:
    """The codes of values that `feature_cell` gave. One that the profile did not see is an error."""
    if feature.ordered:
        codes = to_numpy(stored_values(column, "integer", pa.int64()))
    elif feature.categories is not None:
        values = stored_values(column, feature.type, feature.categories.type)
        codes = to_numpy(pc.index_in(values, value_set=feature.categories), missing=-1) + 1
        if np.count_nonzero(codes) < len(values) - values.null_count:
            raise source_changed()
    else:
        values = stored_values(column, feature.type, pa.from_numpy_dtype(feature.edges.dtype))
        numbers, is_present = to_numpy(values), to_numpy(values.is_valid().cast(pa.uint8())).view(bool)
        codes = (np.searchsorted(feature.edges, numbers) + 1) * is_present
        if feature.exact and not np.isin(numbers[is_present], feature.edges).all():
            raise source_changed()
    if not feature.has_missing and not codes.all():
        raise source_changed()
    return codes


def level_result(level: LevelStatement, rows: pa.Table) -> LevelResult:
    """All but `node`, which stays as the statement numbered it."""
    skipped = {"feature", "value", *level.melt.values}
    result = {name: result_column(rows, name) for name in rows.column_names if name not in skipped}
    result |= {name: result[name].astype(bool) for name in _TRUTH_VALUES if name in result}
    by_index = {ending: index for index, ending in enumerate(level.spec.class_names)}
    for name, column in list(result.items()):
        side, _, ending = name.partition("_")
        if side in ("n", "all", "branch", "right") and ending in by_index:
            result[f"{side}_{by_index[ending]}"] = column
    if by_index and "all_0" in result:
        of_known_classes = sum(result[f"all_{index}"] for index in by_index.values())
        if not np.allclose(of_known_classes, result["all_rows"], rtol=1e-12, atol=0):
            raise source_changed()
    result["feature"] = result["feature_order"]
    if "value" in rows.column_names:
        result["value"] = np.zeros(len(rows), np.int64)
        for index in np.unique(result["feature"]).tolist():
            own = np.flatnonzero(result["feature"] == index)
            values = rows[level.melt.cells[index].column].take(to_arrow(own))
            result["value"][own] = codes_of(level.routing.features[index], values)
    return result
