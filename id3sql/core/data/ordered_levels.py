"""Which columns are categories whatever their type, and the levels of those that are ordered."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from id3sql.core.data.bins import Feature
from id3sql.core.data.columns import STORAGE, Categories, Column, is_missing, to_arrow, to_cells, to_numpy
from id3sql.core.data.conversion import as_fitted
from id3sql.core.errors import Id3SqlError, listing
from id3sql.core.options import Options


def plan_feature(source: Any, name: str, options: Options) -> tuple[Column, pa.Array | None]:
    """The column to read, and its levels if it is ordered. The options overrule what the table declares."""
    kind = source.type_of(name)
    categories = Column(name, kind, categorical=True)
    if name in (options.ordered or {}):
        return categories, _stored_levels(categories, _as_array((options.ordered or {})[name], categories))
    if name in options.categorical:
        return categories, None
    levels = source.levels_of(name)
    if levels is None:
        return Column(name, kind, kind in ("text", "boolean") or source.is_category(name)), None
    levels = _stored_levels(categories, levels)
    if kind not in ("text", "boolean") and levels.equals(levels.take(pc.sort_indices(levels))):
        # As numbers, values between the levels can be routed too.
        return Column(name, kind, categorical=False), None
    return categories, levels


def common_levels(name: str, by_part: Iterable[pa.Array]) -> pa.Array | None:
    """Of a table in several parts: the longest list of levels, if all the others follow it."""
    lists = sorted(by_part, key=len, reverse=True)
    for levels in lists[1:]:
        indices = to_numpy(pc.index_in(levels, value_set=lists[0].cast(levels.type)), missing=-1)
        if (np.diff(indices, prepend=-1) <= 0).any():
            raise Id3SqlError(
                f"The parts of the table do not agree on the order of {name!r}. Give all its levels in "
                f"ordered, or drop the order with categorical=[{name!r}]."
            )
    return lists[0] if lists else None


def in_order(found: Feature, levels: pa.Array) -> Feature:
    """The feature with these levels, spelt as in the training table, which exported SQL reads."""
    assert found.categories is not None
    ranks = replace(found, categories=levels).category_codes(found.categories)[1:] - 1
    remedy = f"Give all its levels in ordered, or drop the order with categorical=[{found.name!r}]."
    if unlisted := list(compress(found.values, ranks == len(levels))):
        raise Id3SqlError(
            f"Column {found.name!r} has {listing(unlisted, 5)}, which its order does not list. {remedy}"
        )
    if respelt := list(compress(found.values, np.bincount(ranks)[ranks] > 1)):
        raise Id3SqlError(
            f"Column {found.name!r} spells a level in several ways: {listing(respelt, 5)}. {remedy}"
        )
    indices = np.arange(len(levels))
    indices[ranks] = len(levels) + np.arange(len(ranks))
    spelt = pa.concat_arrays([levels, found.categories]).take(to_arrow(indices))
    return replace(found, categories=spelt, ordered=True)


def _as_array(levels: Sequence[Any], column: Column) -> pa.Array:
    """As on the command line, a level may be given by its text."""
    try:
        given = pa.array(levels, from_pandas=True) if column.type != "text" else _texts(levels)
        given = as_fitted(given, column)
        is_plain_number = pa.types.is_integer(given.type) or pa.types.is_floating(given.type)
        return given.cast(STORAGE[column.type]) if is_plain_number else given
    except (pa.ArrowException, Id3SqlError) as error:
        raise Id3SqlError(
            f"The levels that ordered gives for {column.name!r} are not all {column.type}, as that column is."
        ) from error


def _texts(levels: Sequence[Any]) -> pa.Array:
    return pa.array([None if each is None or each != each else str(each) for each in levels], pa.string())


def _stored_levels(column: Column, levels: pa.Array) -> pa.Array:
    cells = to_cells(levels, column)
    assert isinstance(cells, Categories)
    if is_missing(cells).any() or len(cells.values) < len(levels):
        raise Id3SqlError(f"The levels of {column.name!r} must each be listed once, and none may be missing.")
    return cells.values
