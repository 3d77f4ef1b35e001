"""Which columns a fit reads and as what, and the blocks in which it holds their rows."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from id3sql.errors import Id3SqlError
from id3sql.limits import MAX_COLUMNS, MAX_TARGET
from id3sql.options import Options
from id3sql.tables.columns import (
    NUMBER_TYPES,
    Cells,
    Column,
    as_floats,
    is_missing,
    require_columns,
    select_rows,
)


class Layout(NamedTuple):
    features: tuple[Column, ...]
    label: Column
    weight: Column | None

    @property
    def columns(self) -> list[Column]:
        return [*self.features, self.label, *([self.weight] if self.weight else [])]


class Block(NamedTuple):
    """Some rows that have a label and a weight above 0, and the count of those that had no label."""

    features: list[Cells]
    label: Cells
    weight: np.ndarray | None
    n_rows: int
    n_unlabelled: int


def plan_layout(names: Sequence[str], type_of: Callable[[str], str], label: str, options: Options) -> Layout:
    require_columns([label], names, "the label")
    for option in ("features", "exclude", "categorical"):
        require_columns(getattr(options, option) or (), names, f"named in {option}")
    weight = weight_column(options.weight, names, type_of)
    if options.weight == label:
        raise Id3SqlError(f"Column {label!r} cannot be both the label and the weight.")
    for role, name in (("label", label), ("weight", options.weight)):
        if name in (options.features or ()):
            raise Id3SqlError(f"Column {name!r} is the {role}, so it cannot be in features too.")
    wanted = set(names if options.features is None else options.features)
    wanted -= {label, options.weight, *options.exclude}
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
    features = tuple(
        Column(name, kind, kind in ("text", "boolean") or name in options.categorical)
        for name, kind in zip(chosen, map(type_of, chosen), strict=True)
    )
    return Layout(features, Column(label, type_of(label), not options.regression), weight)


def weight_column(name: str | None, names: Sequence[str], type_of: Callable[[str], str]) -> Column | None:
    if name is None:
        return None
    require_columns([name], names, "the weight")
    if type_of(name) not in NUMBER_TYPES:
        raise Id3SqlError(f"The weight column {name!r} is {type_of(name)}. Weights must be numbers.")
    return Column(name, type_of(name), False)


def labelled_blocks(layout: Layout, scanned: Iterable[list[Cells]]) -> Iterator[Block]:
    n_features = len(layout.features)
    for columns in scanned:
        features, label, weight = columns[:n_features], columns[n_features], None
        unlabelled = is_missing(label)
        kept = ~unlabelled
        if layout.weight:
            weight = _checked_weights(columns[-1], layout.weight.name)
            unlabelled &= weight > 0
            kept &= weight > 0
        if isinstance(label, np.ndarray):
            label = as_floats(label)
            if np.abs(label[kept]).max(initial=0) > MAX_TARGET:
                raise Id3SqlError(
                    f"The label {layout.label.name!r} has an infinite value, or one beyond {MAX_TARGET:g}. "
                    "Remove those rows or rescale the column."
                )
        if not kept.all():
            features, label = [select_rows(cells, kept) for cells in features], select_rows(label, kept)
            weight = None if weight is None else weight[kept]
        yield Block(features, label, weight, int(np.count_nonzero(kept)), int(np.count_nonzero(unlabelled)))


def _checked_weights(cells: Cells, name: str) -> np.ndarray:
    assert isinstance(cells, np.ndarray)
    weights = as_floats(cells)
    faulty = weights[~(np.isfinite(weights) & (weights >= 0))]
    if len(faulty):
        fault = "a missing value" if np.isnan(faulty[0]) else f"the value {faulty[0]:g}"
        raise Id3SqlError(
            f"The weight column {name!r} has {fault}. Weights must be finite and at least 0; "
            "give 0 to a row that should not count."
        )
    return weights
