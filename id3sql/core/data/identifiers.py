"""Columns that name the rows rather than describe them. A tree would learn them by heart."""

from __future__ import annotations

import math
import re
from collections.abc import Collection

import numpy as np

from id3sql.core.data.columns import NUMBER_TYPES, Column, to_numpy
from id3sql.core.data.profile import ColumnProfile, Profile
from id3sql.core.data.schema import Schema
from id3sql.core.limits import MAX_CATEGORIES, MAX_TEXT_MB

_ROW_NUMBER_NAME = re.compile(
    r"(?i:^(|#|no\.?|key|idx|index|_c0|column0|unnamed: ?0|row[ _.-]?(id|no|num|number|names?)?)$"
    r"|(^|[ _.-])id$|^id[ _.-])"
    r"|[a-z](Id|ID)$|编号|序号"
)
USUAL_COPIES = 10  # A join rarely repeats the average row more often. Beyond this it may be a common one.
_NEARLY_ALL = 0.95
_NUMBERS_THE_ROWS = "an identifier: it numbers the rows"
_TOO_MANY = f"an identifier: over {MAX_CATEGORIES:,} distinct values"


def find_identifiers(
    schema: Schema, profile: Profile, kept: Collection[str], copies: float
) -> dict[str, str]:
    """The reason, by column. `copies` is how often a join or the like repeated the average row."""
    found, counter = {}, {}
    for column, seen in zip(schema.features, profile.columns, strict=True):
        if column.name in kept or seen.n_present == 0:
            continue
        is_named = _is_named(column)
        # A row is one row whatever its weight, and however often a join or a small frequency repeats it.
        n_rows = seen.frequency_present / copies
        if is_named or seen.frequency_present <= USUAL_COPIES * seen.n_present:
            n_rows = min(n_rows, seen.n_present)
        if column.type == "text":
            found[column.name] = _text_reason(seen, n_rows)
        elif column.type in NUMBER_TYPES and is_named:
            found[column.name] = _named_number_reason(column, seen, n_rows)
        elif column.type in NUMBER_TYPES and column.name == schema.first_column and not column.categorical:
            counter[column.name] = _NUMBERS_THE_ROWS if _counts_rows(column, seen, n_rows) else ""
    found = {name: reason for name, reason in found.items() if reason}
    if any(counter.values()) and len(found) + 1 < len(schema.features):
        return counter | found
    # The one feature of a table of counts has each value once, and is not to be left out for it.
    is_table_of_counts = len(schema.features) == 1 and profile.frequency > profile.n_rows
    return {} if is_table_of_counts else found


def may_number_rows(schema: Schema, column: Column, sampled: ColumnProfile) -> bool:
    """Whether a number could be an identifier, to judge by a sample of its values."""
    is_suspect = _is_named(column) or column.name == schema.first_column
    return is_suspect and bool(np.all(sampled.values == np.floor(sampled.values)))


def _is_named(column: Column) -> bool:
    return _ROW_NUMBER_NAME.search(column.name.strip()) is not None


def _text_reason(seen: ColumnProfile, n_rows: float) -> str:
    if seen.n_distinct > MAX_CATEGORIES:
        return f"an identifier or free text: over {MAX_CATEGORIES:,} values, or {MAX_TEXT_MB} MB of them"
    return (
        "an identifier: nearly all values differ" if seen.n_distinct >= max(11, _NEARLY_ALL * n_rows) else ""
    )


def _named_number_reason(column: Column, seen: ColumnProfile, n_rows: float) -> str:
    values, n_distinct = _numbers(column, seen)
    if np.any(values != np.floor(values)):
        return ""
    if n_distinct >= max(2, _NEARLY_ALL * n_rows):
        return _NUMBERS_THE_ROWS
    return _TOO_MANY if n_distinct > MAX_CATEGORIES else ""


def _counts_rows(column: Column, seen: ColumnProfile, n_rows: float) -> bool:
    """Whether whole numbers differ from row to row more than measurements in so narrow a range would."""
    values, n_distinct = _numbers(column, seen)
    if n_distinct < 4 or np.any(values != np.floor(values)) or not np.isfinite(values).all():
        return False
    span = float(values.max()) - float(values.min()) + 1
    ties_by_chance = n_rows + span * math.expm1(-n_rows / span)
    # Chance gives no tie where it should give six once in 400 times.
    allowed_ties = (ties_by_chance - (0 if n_distinct >= 2 / 3 * span else 6)) / 5
    return n_rows - n_distinct <= min((1 - _NEARLY_ALL) * n_rows, allowed_ties)


def _numbers(column: Column, seen: ColumnProfile) -> tuple[np.ndarray, float]:
    """Some of the column's distinct values, and how many it has."""
    if not column.categorical:
        return seen.values, seen.n_distinct
    listed = seen.categories()
    return np.empty(0) if listed is None else to_numpy(listed), seen.n_distinct
