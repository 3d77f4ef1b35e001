"""From a table's profile to its features and classes, and from its blocks to rows of codes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from id3sql.core.data.bins import Feature, code_type, encode_columns
from id3sql.core.data.columns import NUMBER_TYPES, Categories, Column, to_numpy
from id3sql.core.data.hashing import hash_codes
from id3sql.core.data.ordered_levels import in_order
from id3sql.core.data.profile import ColumnProfile, Profile
from id3sql.core.data.schema import Block, Schema
from id3sql.core.data.thresholds import edge_values
from id3sql.core.errors import Id3SqlError, source_changed
from id3sql.core.limits import MAX_CATEGORIES, MAX_CLASSES, MAX_TEXT_MB
from id3sql.core.options import DEFAULT_HOLDOUT, Options

# Weights are multiples of this, so that their sums are exact in any order.
WEIGHT_STEP = 2.0**-20


class Rows(NamedTuple):
    """Encoded rows. `target` is a class's index or a regression label; `key` seeds a row's draws.

    `weight` includes `copies`, the number of the table's rows that a row stands for. `period` numbers the
    spans of time that are held out in turn.
    """

    codes: np.ndarray
    target: np.ndarray
    weight: np.ndarray | None = None
    key: np.ndarray | None = None
    copies: np.ndarray | None = None
    period: np.ndarray | None = None

    @property
    def size(self) -> int:
        return len(self.target)

    @property
    def n_table_rows(self) -> int:
        return self.size if self.copies is None else int(self.copies.sum())

    def part(self, rows: slice) -> Rows:
        return Rows(*(None if array is None else array[rows] for array in self))  # type: ignore[arg-type]

    def take(self, rows: np.ndarray) -> Rows:
        return Rows(*(None if array is None else array.take(rows, axis=0) for array in self))  # type: ignore


def join_rows(parts: list[Rows]) -> Rows:
    if len(parts) == 1:
        return parts[0]
    joined = (None if each[0] is None else np.concatenate(each) for each in zip(*parts, strict=True))
    return Rows(*joined)  # type: ignore[arg-type]


@dataclass(frozen=True, eq=False)
class BinMapper:
    """The features and classes of a table, and the way from its values to their codes."""

    features: list[Feature]
    label: Feature
    indices: list[int]  # Of the features among the columns that were read.
    left_out: dict[str, str]
    n_rows: int
    n_unlabelled: int
    total_weight: float  # The rows that the table stands for, since sampling weights have mean 1.
    weight_scale: float | None  # What sampling weights are multiplied by; None if there are none.
    design_effect: float  # Kish's, of the sampling weights.
    period_ends: np.ndarray  # The last time of each period but the latest.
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
                columns = [block.features[index] for index in self.indices]
                codes = encode_columns(self.features, columns, block.n_rows, self.n_codes)
                target = self._target(block)
                unknown_class = self.n_classes and target.max() >= self.n_classes
                if unknown_class or np.any(codes.max(axis=1) >= [each.n_codes for each in self.features]):
                    raise source_changed()
                codes = np.ascontiguousarray(codes.T)
                # A row without a group is kept together only with its own copies.
                key = None if block.group is None else np.where(block.group, block.group, hash_codes(codes))
                period = None if block.time is None else np.searchsorted(self.period_ends, block.time)
                yield Rows(codes, target, self._weight(block), key, block.frequency, period)

    def _target(self, block: Block) -> np.ndarray:
        if isinstance(block.label, Categories):
            classes = self.label.category_codes(block.label.values) - 1
            return classes.astype(np.int16).take(block.label.indices)
        return block.label + 0.0

    def _weight(self, block: Block) -> np.ndarray | None:
        if block.weight is not None:
            steps = np.maximum(np.floor(block.weight * self.weight_scale / WEIGHT_STEP + 0.5), 1)
            block = block._replace(weight=steps * WEIGHT_STEP)
        return block.total_weight


def plan_mapper(
    source: Any, schema: Schema, profile: Profile, options: Options, left_out: dict[str, str]
) -> BinMapper:
    indices = [index for index, column in enumerate(schema.features) if column.name not in left_out]
    features = [
        _feature(schema.features[index], profile.columns[index], profile, options.max_bins)
        for index in indices
    ]
    features = [
        (in_order(each, schema.levels[each.name]) if each.name in schema.levels else each).with_zone(source)
        for each in features
    ]
    if not features:
        raise Id3SqlError(
            f"There are no features: all but the label are identifiers ({', '.join(left_out)}). "
            "List a column in features to use it all the same."
        )
    mean_weight = float(f"{profile.weight / profile.frequency:.9g}")  # The last digits depend on row order.
    design_effect = (profile.weight_norm / mean_weight) ** 2 / profile.frequency if options.weight else 1.0
    return BinMapper(
        features=features,
        label=replace(_label(schema.label, profile, options), has_missing=profile.n_unlabelled > 0).with_zone(
            source
        ),
        indices=indices,
        left_out=left_out,
        n_rows=profile.n_rows,
        n_unlabelled=profile.n_unlabelled,
        total_weight=float(profile.frequency),
        weight_scale=1 / mean_weight if options.weight else None,
        design_effect=round(float(design_effect), 3),
        period_ends=_period_ends(profile, options),
        target_mean=float(profile.target_sum / profile.weight),
    )


def _feature(column: Column, seen: ColumnProfile, profile: Profile, max_bins: int) -> Feature:
    has_missing = seen.n_present < profile.n_rows
    if column.categorical:
        categories = seen.categories()
        if categories is None:
            raise Id3SqlError(
                f"Column {column.name!r} has over {MAX_CATEGORIES:,} categories or {MAX_TEXT_MB} MB of them, "
                "which is the limit. "
                "Group its values, or leave it out with exclude."
            )
        return Feature(column.name, column.type, _sorted(categories), has_missing=has_missing)
    edges = edge_values(seen.values, column.type, seen.largest)
    exact = len(edges) <= max_bins and seen.is_complete
    if not exact:
        edges = profile.find_cuts(edges, seen.counts, max_bins, column.type, not seen.is_complete)
    return Feature(column.name, column.type, edges=edges, exact=exact, has_missing=has_missing)


def _period_ends(profile: Profile, options: Options) -> np.ndarray:
    """Rows of one time stay in one period, so the periods are only as near their shares as ties allow."""
    if options.time is None:
        return np.empty(0)
    times, counts = profile.time.values, profile.time.counts
    if options.cv is not None:
        shares = np.arange(1, options.cv + 1) / (options.cv + 1)
    else:
        holdout = DEFAULT_HOLDOUT if options.holdout is None or options.holdout == "auto" else options.holdout
        shares = np.array([1 - float(holdout)])
    if len(times) <= len(shares):
        raise Id3SqlError(
            f"The time column {options.time!r} has {len(times)} distinct "
            f"{'value' if len(times) == 1 else 'values'}, and holding out later rows needs {len(shares) + 1}."
            + (" Lower cv." if len(times) > 1 else "")
        )
    ends: list[int] = []
    running = np.cumsum(counts) / counts.sum()
    for number, share in enumerate(shares):
        first, stop = ends[-1] + 1 if ends else 0, len(times) - len(shares) + number
        ends.append(first + int(np.abs(running[first:stop] - share).argmin()))
    return times[ends]


def _label(column: Column, profile: Profile, options: Options) -> Feature:
    if not column.categorical:
        return Feature(column.name, column.type, edges=np.empty(0))
    classes = profile.label.categories()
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
    rows_a_class = profile.frequency / len(classes)
    if np.any(classes != np.floor(classes)):
        return len(classes) > 20 or (rows_a_class < 2 and len(classes) > 5)
    # Classes are numbered from about 0, with few gaps. Amounts are spread out, and often in even steps.
    are_class_numbers = -1 <= classes.min() <= max(len(classes) / 10, 1) and classes.max() < 2 * len(classes)
    if len(classes) <= 20:
        return (
            rows_a_class < 1.5
            and len(classes) > 5
            and float(classes.max()) - float(classes.min()) > 10 * len(classes)
        )
    in_steps = not np.any((classes - classes[0]) % 10)
    are_amounts = len(classes) > 100 or rows_a_class < 10 or in_steps
    return rows_a_class < 2 or (are_amounts and not are_class_numbers)


def _sorted(values: pa.Array) -> pa.Array:
    return values.take(pc.sort_indices(values))
