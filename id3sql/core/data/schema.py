"""Which columns a fit reads and as what, and the blocks in which it holds their rows."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from id3sql.core.data.columns import (
    NUMBER_TYPES,
    TIME_TYPES,
    Cells,
    Column,
    as_floats,
    is_missing,
    require_columns,
    select_rows,
)
from id3sql.core.data.hashing import hash_cells
from id3sql.core.data.ordered_levels import plan_feature
from id3sql.core.errors import Id3SqlError
from id3sql.core.limits import MAX_COLUMNS, MAX_TARGET
from id3sql.core.options import Options


class Schema(NamedTuple):
    features: tuple[Column, ...]
    label: Column
    roles: Mapping[str, Column]  # The weight, frequency, group and time, where they are given.
    first_column: str | None = None  # Of the whole table.
    levels: Mapping[str, pa.Array] = {}  # Of the ordered features.

    @property
    def columns(self) -> list[Column]:
        return [*self.features, self.label, *self.roles.values()]


class Block(NamedTuple):
    """Some rows that have a label and weigh more than 0, and the count of those that had no label."""

    features: list[Cells]
    label: Cells
    n_rows: int
    n_unlabelled: int
    weight: np.ndarray | None = None
    frequency: np.ndarray | None = None
    group: np.ndarray | None = None  # A hash of it, or 0 where it is missing.
    time: np.ndarray | None = None

    @property
    def total_weight(self) -> np.ndarray | None:
        if self.weight is None or self.frequency is None:
            return self.frequency if self.weight is None else self.weight
        return self.weight * self.frequency


def plan_schema(source: Any, label: str, options: Options) -> Schema:
    names, type_of = source.names, source.type_of
    require_columns([label], names, "the label")
    for option in ("features", "exclude", "categorical", "ordered"):
        require_columns(list(getattr(options, option) or ()), names, f"named in {option}")
    roles = role_columns(options.role_columns, names, type_of)
    role_of = {label: "label"}
    for role, name in options.role_columns.items():
        # Rows of one day, say, may be both a group and a time.
        if role_of.setdefault(name, role) != role and (role_of[name], role) != ("group", "time"):
            raise Id3SqlError(f"Column {name!r} cannot be both the {role_of[name]} and the {role}.")
    for name in role_of.keys() & set(options.features or ()):
        raise Id3SqlError(f"Column {name!r} is the {role_of[name]}, so it cannot be in features too.")
    wanted = set(names if options.features is None else options.features) - {*role_of, *options.exclude}
    chosen = [name for name in names if name in wanted]
    require_columns(chosen, names, "a feature")
    if not chosen:
        raise Id3SqlError(f"There are no features: the fit needs a column besides the label {label!r}.")
    if len(chosen) > MAX_COLUMNS:
        raise Id3SqlError(
            f"The table has {len(chosen):,} features; the limit is {MAX_COLUMNS:,}. Choose with features."
        )
    if options.regression and type_of(label) not in (*NUMBER_TYPES, "boolean"):
        raise Id3SqlError(f"Regression needs a numeric label, but {label!r} is {type_of(label)}.")
    if label in (options.ordered or ()):
        raise Id3SqlError(f"ordered is for features, and {label!r} is the label.")
    flags = [name for name in chosen if name in (options.monotone or ()) and type_of(name) == "boolean"]
    options = replace(options, ordered={**dict.fromkeys(flags, (False, True)), **(options.ordered or {})})
    planned = [plan_feature(source, name, options) for name in chosen]
    levels = {column.name: each for column, each in planned if each is not None}
    features = tuple(column for column, _ in planned)
    return Schema(features, Column(label, type_of(label), not options.regression), roles, names[0], levels)


def role_columns(
    names_by_role: Mapping[str, str], names: Sequence[str], type_of: Callable[[str], str]
) -> dict[str, Column]:
    columns = {}
    for role, name in names_by_role.items():
        require_columns([name], names, f"the {role}")
        kind = type_of(name)
        if role in ("weight", "frequency") and kind not in NUMBER_TYPES:
            raise Id3SqlError(f"The {role} column {name!r} is {kind}. Its values must be numbers.")
        if role == "time" and kind not in (*TIME_TYPES, *NUMBER_TYPES):
            raise Id3SqlError(
                f"The time column {name!r} is {kind}, whose order is not known. "
                "Convert it to dates, timestamps or numbers."
            )
        columns[role] = Column(name, kind, kind in ("text", "boolean"))
    return columns


def labelled_blocks(schema: Schema, scanned: Iterable[list[Cells]]) -> Iterator[Block]:
    n_features = len(schema.features)
    for columns in scanned:
        features, label = columns[:n_features], columns[n_features]
        roles = {
            role: _role_values(role, column.name, cells)
            for (role, column), cells in zip(schema.roles.items(), columns[n_features + 1 :], strict=True)
        }
        unlabelled = is_missing(label)
        kept = ~unlabelled
        for role in roles.keys() & {"weight", "frequency"}:
            unlabelled &= roles[role] > 0
            kept &= roles[role] > 0
        if isinstance(label, np.ndarray):
            label = as_floats(label)
            check_target(schema.label.name, np.abs(label[kept]).max(initial=0))
        if not kept.all():
            features, label = [select_rows(cells, kept) for cells in features], select_rows(label, kept)
            roles = {role: values[kept] for role, values in roles.items()}
        if "time" in roles and is_missing(roles["time"]).any():
            raise missing_time(schema.roles["time"].name)
        yield Block(features, label, int(np.count_nonzero(kept)), int(np.count_nonzero(unlabelled)), **roles)


def check_target(name: str, largest: float) -> None:
    if largest > MAX_TARGET:
        raise Id3SqlError(
            f"The label {name!r} has an infinite value, or one beyond {MAX_TARGET:g}. "
            "Remove those rows or rescale the column."
        )


def missing_time(name: str) -> Id3SqlError:
    return Id3SqlError(
        f"The time column {name!r} has a missing value, so its row is neither early nor late. "
        "Fill in or remove such rows."
    )


def _role_values(role: str, name: str, cells: Cells) -> np.ndarray:
    if role == "group":
        return hash_cells(cells) * ~is_missing(cells)
    assert isinstance(cells, np.ndarray)
    return cells + 0 if role == "time" else checked_weights(role, name, as_floats(cells).astype(np.float64))


def checked_weights(role: str, name: str, weights: np.ndarray) -> np.ndarray:
    faulty = weights[~(np.isfinite(weights) & (weights >= 0))]
    if len(faulty):
        fault = "a missing value" if np.isnan(faulty[0]) else f"the value {faulty[0]:g}"
        raise Id3SqlError(
            f"The {role} column {name!r} has {fault}. Its values must be finite and at least 0; "
            "give 0 to a row that should not count."
        )
    # Every float beyond 2**53 is whole, but none is a count.
    if role == "frequency" and len(faulty := weights[(weights != np.floor(weights)) | (weights > 2**53)]):
        raise Id3SqlError(
            f"The frequency column {name!r} has the value {faulty[0]:g}, which is no count of rows. "
            f"For a sampling weight, say weight={name!r}."
        )
    return weights
