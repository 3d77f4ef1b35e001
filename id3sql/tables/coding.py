"""From a table's profile to its features and classes, and from its blocks to rows of codes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from id3sql.errors import Id3SqlError, source_changed
from id3sql.limits import MAX_CATEGORIES, MAX_CLASSES
from id3sql.options import Options
from id3sql.tables.bins import Feature, code_type, encode_columns
from id3sql.tables.columns import NUMBER_TYPES, Categories, Column, is_missing, to_numpy
from id3sql.tables.layout import Block, Layout
from id3sql.tables.profile import ColumnProfile, Profile, is_row_number
from id3sql.tables.thresholds import edge_values, equal_frequency_cuts

_NEARLY_ALL = 0.95
# Weights are multiples of this, so that their sums are exact in any order.
WEIGHT_STEP = 2.0**-20


class Rows(NamedTuple):
    """Encoded rows. `target` is a class's index or a regression label; `key` seeds a row's draws."""

    codes: np.ndarray
    target: np.ndarray
    weight: np.ndarray | None = None
    key: np.ndarray | None = None

    @property
    def size(self) -> int:
        return len(self.target)

    def take(self, rows: np.ndarray) -> Rows:
        return Rows(*(None if array is None else array.take(rows, axis=0) for array in self))  # type: ignore


def join_rows(parts: list[Rows]) -> Rows:
    if len(parts) == 1:
        return parts[0]
    joined = (None if each[0] is None else np.concatenate(each) for each in zip(*parts, strict=True))
    return Rows(*joined)  # type: ignore[arg-type]


@dataclass(frozen=True)
class Coding:
    features: list[Feature]
    label: Feature
    places: list[int]  # Of the features among the columns that were read.
    left_out: dict[str, str]
    n_rows: int
    n_unlabelled: int
    total_weight: float
    weight_scale: float | None  # None when the weights are whole, and so count as rows.
    clumping: float  # How much more than unit weights these let chance explain.
    target_mean: float

    @property
    def n_classes(self) -> int:
        """0 for regression."""
        return len(self.label.values)

    @property
    def n_codes(self) -> int:
        return max((feature.n_codes for feature in self.features), default=1)

    @property
    def code_bytes(self) -> int:
        return len(self.features) * code_type(self.n_codes).itemsize

    def encode(self, blocks: Iterable[Block]) -> Iterator[Rows]:
        for block in blocks:
            if block.n_rows:
                columns = [block.features[place] for place in self.places]
                codes = encode_columns(self.features, columns, block.n_rows, self.n_codes)
                target = self._target(block)
                unknown_class = self.n_classes and target.max() >= self.n_classes
                if unknown_class or np.any(codes.max(axis=1) >= [each.n_codes for each in self.features]):
                    raise source_changed()
                yield Rows(np.ascontiguousarray(codes.T), target, self._weight(block.weight))

    def _target(self, block: Block) -> np.ndarray:
        if isinstance(block.label, Categories):
            classes = self.label.category_codes(block.label.values) - 1
            return classes.astype(np.int16).take(block.label.indices)
        return block.label + 0.0

    def _weight(self, weight: np.ndarray | None) -> np.ndarray | None:
        if weight is None or self.weight_scale is None:
            return weight
        return np.maximum(np.round(weight * self.weight_scale / WEIGHT_STEP), 1) * WEIGHT_STEP


def plan_coding(layout: Layout, profile: Profile, options: Options) -> Coding:
    if profile.n_rows == 0:
        needs = [f"a value of {layout.label.name!r}"] if profile.n_unlabelled else []
        needs += ["a weight above 0"] if layout.weight else []
        reason = f" with {' and '.join(needs)}" if needs else ""
        raise Id3SqlError(f"The table has no rows{reason} to learn from.")
    whole = profile.n_fractional == 0
    mean_weight = float(f"{profile.weight / profile.n_rows:.9g}")  # The last digits depend on row order.
    features, places, left_out = [], [], {}
    for place, (column, seen) in enumerate(zip(layout.features, profile.columns, strict=True)):
        reason = _identifier(column, seen, whole) if column.name not in (options.features or ()) else ""
        if reason:
            left_out[column.name] = reason
        else:
            features.append(_feature(column, place, profile, options.max_bins))
            places.append(place)
    if not features:
        raise Id3SqlError(
            f"There are no features: all but the label are identifiers ({', '.join(left_out)}). "
            "List a column in features to use it all the same."
        )
    return Coding(
        features=features,
        label=_label(layout.label, profile, options),
        places=places,
        left_out=left_out,
        n_rows=profile.n_rows,
        n_unlabelled=profile.n_unlabelled,
        total_weight=float(profile.weight if whole else profile.n_rows),
        weight_scale=None if whole else 1 / mean_weight,
        clumping=1.0 if whole else round((profile.weight_norm / mean_weight) ** 2 / profile.n_rows, 3),
        target_mean=float(profile.target_sum / profile.weight),
    )


def _identifier(column: Column, seen: ColumnProfile, whole_weights: bool) -> str:
    """Why a column is an identifier, or nothing."""
    if column.type != "text" and not is_row_number(column):
        return ""
    values = seen.distinct.values()
    if values is None:
        return f"an identifier: over {MAX_CATEGORIES:,} distinct values"
    if column.type == "text":
        rows = seen.weight_present if whole_weights else seen.n_present
        return "an identifier: nearly all values differ" if len(values) >= max(11, _NEARLY_ALL * rows) else ""
    return "an identifier: it numbers the rows" if len(values) >= max(2, _NEARLY_ALL * seen.n_present) else ""


def _feature(column: Column, place: int, profile: Profile, max_bins: int) -> Feature:
    seen = profile.columns[place]
    values = seen.distinct.values()
    has_missing = seen.n_present < profile.n_rows
    if column.categorical:
        if values is None:
            raise Id3SqlError(
                f"Column {column.name!r} has over {MAX_CATEGORIES:,} categories, which is the limit. "
                "Group its values, or leave it out with exclude."
            )
        return Feature(column.name, column.type, _sorted(values), has_missing=has_missing)
    if values is not None and len(values) <= max_bins:
        edges = edge_values(np.sort(to_numpy(values)), column.type, seen.largest)
        return Feature(column.name, column.type, edges=edges, has_missing=has_missing)
    _, weights, *sampled = profile.sample.settled()
    cells = sampled[profile.numeric.index(place)]
    present = ~is_missing(cells)
    if np.all(weights == 1):  # A plain sort is several times faster.
        distinct, counts = np.unique(cells[present] + 0, return_counts=True)
    else:
        distinct, inverse = np.unique(cells[present] + 0, return_inverse=True)
        counts = np.bincount(inverse, weights[present])
    counts = counts.astype(np.float32)  # Drops the noise of summing order.
    edges = equal_frequency_cuts(
        edge_values(distinct, column.type, seen.largest), counts, max_bins, column.type
    )
    return Feature(column.name, column.type, edges=edges, exact=False, has_missing=has_missing)


def _label(column: Column, profile: Profile, options: Options) -> Feature:
    if not column.categorical:
        return Feature(column.name, column.type, edges=np.empty(0))
    classes = profile.classes.values()
    count = f"over {MAX_CATEGORIES:,}" if classes is None else f"{len(classes):,}"
    numeric = column.type in NUMBER_TYPES
    if classes is None or len(classes) > MAX_CLASSES:
        remedy = "To predict a number, fit with task='regression'." if numeric else "Group the rare ones."
        raise Id3SqlError(
            f"The label {column.name!r} has {count} classes; the limit is {MAX_CLASSES:,}. {remedy}"
        )
    if numeric and column.name not in options.categorical and _is_continuous(to_numpy(classes), profile):
        raise Id3SqlError(
            f"The label {column.name!r} looks continuous: {count} distinct numbers. To predict a number, "
            f"fit with task='regression'; if they are classes, say categorical=[{column.name!r}]."
        )
    return Feature(column.name, column.type, _sorted(classes))


def _is_continuous(classes: np.ndarray, profile: Profile) -> bool:
    mostly_distinct = len(classes) > max(profile.n_rows, profile.weight) / 2
    if np.any(classes != np.floor(classes)):
        return len(classes) > 20 or (mostly_distinct and len(classes) > 5)
    return mostly_distinct and len(classes) > 20


def _sorted(values: pa.Array) -> pa.Array:
    return values.take(pc.sort_indices(values))
