"""What one pass learns about a table. Profiles merge to the same result in any order."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from id3sql.limits import MAX_CATEGORIES
from id3sql.tables.columns import Categories, Cells, Column, is_missing, to_arrow
from id3sql.tables.hashing import hash_rows
from id3sql.tables.layout import Block, Layout
from id3sql.tables.sample import ThresholdSample

_ROW_NUMBER_NAME = re.compile(
    r"(?i:^(|#|no\.?|key|idx|index|_c0|column0|unnamed: ?0|row[ _.-]?(id|no|num|number)?)$"
    r"|(^|[ _.-])id$|^id[ _.-])"
    r"|[a-z](Id|ID)$|编号|序号"
)
_SAMPLE_CELLS = 2_700_000  # Every partition sends a sample, so a wide table's has fewer rows.


class Distinct:
    """The distinct values of a column, until there are more than `most`."""

    def __init__(self, most: int) -> None:
        self.most = most
        self.overflowed = False
        self.parts: list[pa.Array] = []

    def add(self, values: pa.Array) -> None:
        if not self.overflowed:
            self.parts.append(values)
            # Merging only when the new parts outweigh the old keeps the work linear.
            if sum(map(len, self.parts)) >= min(2 * len(self.parts[0]), 2 * self.most):
                self.values()

    def add_categories(self, cells: Categories) -> None:
        few = self.parts and len(self.parts[0]) < 1000
        if self.overflowed or (few and pc.all(pc.is_in(cells.values, value_set=self.parts[0])).as_py()):
            return
        used = np.flatnonzero(np.bincount(cells.indices, minlength=1)[1:])
        self.add(cells.values.take(to_arrow(used)))

    def merge(self, other: Distinct) -> None:
        self.overflowed |= other.overflowed
        for part in other.parts:
            self.add(part)

    def values(self) -> pa.Array | None:
        """None if there are too many."""
        if not self.overflowed:
            self.parts = [pc.unique(pa.chunked_array(self.parts))]
            self.overflowed = len(self.parts[0]) > self.most
        if self.overflowed:
            self.parts = []
            return None
        return self.parts[0]


@dataclass
class ColumnProfile:
    distinct: Distinct
    n_present: int = 0
    weight_present: float = 0.0
    largest: float = 0.0

    def add(self, cells: Cells, block: Block) -> None:
        missing = is_missing(cells)
        n_present = block.n_rows - int(np.count_nonzero(missing))
        self.n_present += n_present
        self.weight_present += n_present if block.weight is None else block.weight[~missing].sum()
        if isinstance(cells, Categories):
            self.distinct.add_categories(cells)
            return
        whole = cells.dtype.kind == "i"
        if self.distinct.overflowed and not whole:
            return
        present = cells if n_present == block.n_rows else cells[~missing]
        if whole:
            self.largest = max(self.largest, float(np.abs(present).max(initial=0)))
        for part in (present[:2000], present[2000:]):  # The first part spares most columns the second.
            if not self.distinct.overflowed:
                self.distinct.add(pc.unique(to_arrow(part + 0)))

    def merge(self, other: ColumnProfile) -> None:
        self.distinct.merge(other.distinct)
        self.n_present += other.n_present
        self.weight_present += other.weight_present
        self.largest = max(self.largest, other.largest)


class Profile:
    def __init__(self, layout: Layout, max_bins: int) -> None:
        self.numeric = [place for place, column in enumerate(layout.features) if not column.categorical]
        self.columns = [
            ColumnProfile(Distinct(MAX_CATEGORIES if each.categorical or is_row_number(each) else max_bins))
            for each in layout.features
        ]
        self.classes = Distinct(MAX_CATEGORIES)
        self.sample = ThresholdSample(
            max(10_000, min(max_bins**2, _SAMPLE_CELLS // max(len(self.numeric), 1)))
        )
        self.n_rows = self.n_unlabelled = self.n_fractional = 0
        self.weight = 0.0
        self.weight_norm = 0.0  # The root of the sum of squares, which itself could underflow.
        self.target_sum = 0.0

    def add(self, block: Block) -> None:
        self.n_unlabelled += block.n_unlabelled
        if block.n_rows == 0:
            return
        weight = np.ones(block.n_rows) if block.weight is None else block.weight
        self.n_rows += block.n_rows
        self.weight += weight.sum()
        if block.weight is not None:
            top = weight.max()
            self.weight_norm = np.hypot(self.weight_norm, top * np.sqrt(np.square(weight / top).sum()))
            # Every float beyond 2**53 is whole, but none is a count.
            self.n_fractional += int(np.count_nonzero((weight != np.floor(weight)) | (weight > 2**53)))
        for column, cells in zip(self.columns, block.features, strict=True):
            column.add(cells, block)
        if isinstance(block.label, Categories):
            self.classes.add_categories(block.label)
        else:
            self.target_sum += (weight * block.label).sum()
        if self.numeric:
            numbers = [np.asarray(block.features[place]) for place in self.numeric]
            self.sample.add([hash_rows(numbers), weight, *numbers])

    def merge(self, other: Profile) -> Profile:
        for name in ("n_rows", "n_unlabelled", "n_fractional", "weight", "target_sum"):
            setattr(self, name, getattr(self, name) + getattr(other, name))
        self.weight_norm = np.hypot(self.weight_norm, other.weight_norm)
        for mine, theirs in zip(self.columns, other.columns, strict=True):
            mine.merge(theirs)
        self.classes.merge(other.classes)
        for part in other.sample.parts:
            self.sample.add(part)
        return self


def is_row_number(column: Column) -> bool:
    """Whether a column's type and name are those of a row number."""
    return column.type == "integer" and _ROW_NUMBER_NAME.search(column.name.strip()) is not None


def profile_blocks(layout: Layout, max_bins: int, blocks: Iterable[Block]) -> Iterator[Block | Profile]:
    """The blocks, and then their profile."""
    profile = Profile(layout, max_bins)
    for block in blocks:
        profile.add(block)
        yield block
    if profile.sample.parts and profile.n_rows > profile.sample.size:
        profile.sample.settled()
    yield profile


def merge_profiles(profiles: Iterable[Profile]) -> Profile:
    return functools.reduce(Profile.merge, profiles)
