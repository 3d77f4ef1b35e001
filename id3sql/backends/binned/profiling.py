"""Profiling a table's blocks in one pass. Partitions merge to the same result in any order."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from id3sql.core.data.columns import Categories, Cells, is_missing, select_rows, to_arrow
from id3sql.core.data.hashing import hash_cells
from id3sql.core.data.profile import MIN_SAMPLED_VALUES, ColumnProfile, Profile, sample_size
from id3sql.core.data.repeats import hardly_repeat
from id3sql.core.data.schema import Block, Schema
from id3sql.core.data.value_sample import ValueSample
from id3sql.core.limits import MAX_CATEGORIES, MAX_TEXT_MB

_SAMPLED_ROWS = 4096
_SCREENING_COLUMNS, _MAX_HASHED_COLUMNS = 4, 24
_NO_CELLS = np.empty(0)


class Distinct:
    """The distinct values of a column, until there are more than `most`, or they are too long to hold."""

    def __init__(self, most: int) -> None:
        self.most = most
        self.overflowed = False
        self.parts: list[pa.Array] = []

    def add(self, values: pa.Array) -> None:
        if not self.overflowed:
            self.parts.append(values)
            # Merging only when the new parts outweigh the old keeps the work linear.
            is_due = sum(map(len, self.parts)) >= min(2 * len(self.parts[0]), 2 * self.most)
            if is_due or sum(part.nbytes for part in self.parts) > 2 * MAX_TEXT_MB * 2**20:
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
            self.overflowed = len(self.parts[0]) > self.most or self.parts[0].nbytes > MAX_TEXT_MB * 2**20
        if self.overflowed:
            self.parts = []
            return None
        return self.parts[0]


@dataclass
class ColumnProfiler:
    """The fields are those of `ColumnProfile`."""

    distinct: Distinct  # Of categories.
    sample: ValueSample  # Of numbers.
    n_present: int = 0
    frequency_present: float = 0.0
    largest: float = 0.0

    def add(self, cells: Cells, block: Block) -> None:
        missing = is_missing(cells)
        n_present = block.n_rows - int(np.count_nonzero(missing))
        frequency = None if block.frequency is None else block.frequency[~missing, None]
        self.n_present += n_present
        self.frequency_present += n_present if frequency is None else frequency.sum()
        if isinstance(cells, Categories):
            self.distinct.add_categories(cells)
            return
        present = cells if n_present == block.n_rows else cells.take(np.flatnonzero(~missing))
        if cells.dtype.kind == "i":
            self.largest = max(self.largest, float(np.abs(present).max(initial=0)))
        else:
            present = present + 0.0  # This turns -0.0 into 0.0.
        self.sample.add(present, frequency)

    def merge(self, other: ColumnProfiler) -> None:
        self.distinct.merge(other.distinct)
        self.sample.merge(other.sample)
        self.n_present += other.n_present
        self.frequency_present += other.frequency_present
        self.largest = max(self.largest, other.largest)

    def profile(self) -> ColumnProfile:
        present = self.n_present, self.frequency_present
        if self.distinct.parts or self.distinct.overflowed:
            categories = self.distinct.values()
            return ColumnProfile(
                *present, math.inf if categories is None else len(categories), lambda: categories
            )
        (values, counts), is_complete = self.sample.settle(), self.sample.is_complete
        # The mean count gives the closer estimate, unless the sample lacks a frequent value.
        n_distinct = (
            len(values)
            if is_complete
            else min(self.frequency_present / counts.mean(), 1.05 * self.sample.n_distinct)
        )
        return ColumnProfile(
            *present,
            n_distinct,
            values=values,
            counts=counts[:, 0],
            is_complete=is_complete,
            largest=self.largest,
        )


class Profiler:
    def __init__(self, schema: Schema, max_bins: int) -> None:
        size = sample_size(len(schema.features), max_bins)
        self.columns = [ColumnProfiler(Distinct(MAX_CATEGORIES), ValueSample(size)) for _ in schema.features]
        self.classes = Distinct(MAX_CATEGORIES)
        self.times = ValueSample(MIN_SAMPLED_VALUES)
        # If these columns together tell the rows apart, no pass need look for repeated rows.
        # A column of floats nearly always shows that by itself.
        has_floats = any(each.type == "float" and not each.categorical for each in schema.features)
        categories = [index for index, each in enumerate(schema.features) if each.categorical]
        self.hashed = [] if has_floats else categories[:_MAX_HASHED_COLUMNS]
        self.row_hashes = ValueSample(_SAMPLED_ROWS)
        self.n_rows = self.n_unlabelled = 0
        self.frequency = self.weight = self.weight_norm = self.target_sum = 0.0

    @property
    def samples(self) -> list[ValueSample]:
        return [*(column.sample for column in self.columns), self.times, self.row_hashes]

    def add(self, block: Block) -> None:
        self.n_unlabelled += block.n_unlabelled
        if block.n_rows == 0:
            return
        frequency = np.ones(block.n_rows) if block.frequency is None else block.frequency
        weight = frequency if block.weight is None else block.weight * frequency
        self.n_rows += block.n_rows
        self.frequency += frequency.sum()
        self.weight += weight.sum()
        if block.weight is not None:
            top = block.weight.max()
            norm = top * np.sqrt((frequency * np.square(block.weight / top)).sum())
            self.weight_norm = np.hypot(self.weight_norm, norm)
        for column, cells in zip(self.columns, block.features, strict=True):
            column.add(cells, block)
        if isinstance(block.label, Categories):
            self.classes.add_categories(block.label)
        else:
            self.target_sum += (weight * block.label).sum()
        if block.time is not None:
            self.times.add(block.time, frequency[:, None])
        if self.hashed and not any(self.columns[index].distinct.overflowed for index in self.hashed):
            self._hash_rows(block)

    def _hash_rows(self, block: Block) -> None:
        first, rest = self.hashed[:_SCREENING_COLUMNS], self.hashed[_SCREENING_COLUMNS:]
        hashes = np.zeros(block.n_rows, np.uint64)
        for index in first:
            hashes += hash_cells(block.features[index], index)
        # Copies agree in the first columns too, so an eighth of those hashes is a fair sample for the rest.
        rows = np.flatnonzero(hashes <= np.uint64(2**61 if rest else 2**64 - 1))
        hashes = hashes.take(rows)
        for index in rest:
            hashes += hash_cells(select_rows(block.features[index], rows), index)
        self.row_hashes.add(
            hashes.view(np.int64), None if block.frequency is None else block.frequency[rows, None]
        )

    def merge(self, other: Profiler) -> Profiler:
        for name in ("n_rows", "n_unlabelled", "frequency", "weight", "target_sum"):
            setattr(self, name, getattr(self, name) + getattr(other, name))
        self.weight_norm = np.hypot(self.weight_norm, other.weight_norm)
        for mine, theirs in zip(self.columns, other.columns, strict=True):
            mine.merge(theirs)
        self.classes.merge(other.classes)
        self.times.merge(other.times)
        self.row_hashes.merge(other.row_hashes)
        return self

    def profile(self) -> Profile:
        times, counts = self.times.settle()
        return Profile(
            *(self.n_rows, self.n_unlabelled, self.frequency, self.weight, self.weight_norm, self.target_sum),
            columns=[column.profile() for column in self.columns],
            label=ColumnProfile(categories=self.classes.values),
            time=ColumnProfile(values=times, counts=counts[:, 0]),
        )

    def rows_differ_in(self, features: Sequence[int]) -> bool:
        """Whether the hashed columns are among these, and show that hardly any row is repeated."""
        counts = self.row_hashes.settle()[1]
        return set(self.hashed) <= set(features) and hardly_repeat(counts.sum(), len(counts))


def profile_blocks(schema: Schema, max_bins: int, blocks: Iterable[Block]) -> Iterator[Block | Profiler]:
    """The blocks, and then their profile."""
    profile = Profiler(schema, max_bins)
    for block in blocks:
        profile.add(block)
        # A column that has passed the limits will be left out, so its cells need not be kept.
        pairs = zip(profile.columns, block.features, strict=True)
        yield block._replace(
            features=[_NO_CELLS if seen.distinct.overflowed else cells for seen, cells in pairs]
        )
    for sample in profile.samples:  # Settled, they are smaller to send.
        sample.settle()
    yield profile
