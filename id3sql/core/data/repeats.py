"""Telling rows that a join repeated from rows that are alike by chance.

A join's copies are one observation: they must stay together in folds and bootstraps, and prove no more than
one row does. Chance duplicates, as in a table of few values, are observations of their own. The evidence is
a sample of *cells*, each the rows that agree in every feature. With `group`, the groups are the cells.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from id3sql.core.data.bin_mapper import BinMapper
from id3sql.core.data.hashing import mix_bits
from id3sql.core.data.identifiers import USUAL_COPIES
from id3sql.core.data.profile import Profile

SAMPLED_CELLS = 8192
SAMPLED_COLUMNS = 100  # More would hardly change how likely a cell is.
_MIN_REPEATED = 0.02  # A smaller share of copies cannot move a score.
_MIN_CELLS, _MIN_CELLS_FOR_A_DIVISOR = 20, 50
_MAX_DIVISOR = 100
_FINE_FROM_VALUES = 100  # A number with more values than this is a measurement, which rows rarely share.


@dataclass(frozen=True)
class Repeats:
    copies: float = 1.0  # Of the average distinct row.
    design_effect: float = 1.0
    divisor: int = 1  # Every row is there a multiple of this many times.
    together_up_to: float = 0.0  # A row's copies are drawn as one, unless they are more than this.
    rows_a_label: float = 1.0  # How many distinct rows have the one label of their group.
    n_groups: int | None = None  # If they are few.
    are_distinct: bool = False  # Whether hardly any row equals another.


class CellSizes(NamedTuple):
    """How many cells have each size. A size may be listed more than once."""

    sizes: np.ndarray
    n_cells: np.ndarray

    @property
    def usual(self) -> float:
        """The size that nine cells in ten do not pass."""
        order = np.argsort(self.sizes)
        running = np.cumsum(self.n_cells[order])
        return float(self.sizes[order[np.searchsorted(running, 0.9 * running[-1])]])

    @property
    def design_effect(self) -> float:
        """Kish's, with the largest cells cut down so that a few of them do not silence all the rest."""
        sizes = np.minimum(self.sizes, 10 * self.usual)
        return round(float(np.square(sizes) @ self.n_cells / (sizes @ self.n_cells)), 3)


@dataclass(frozen=True)
class CellSample:
    sizes: np.ndarray
    labels: np.ndarray  # A small whole number for each label. It means nothing where `is_mixed`.
    is_mixed: np.ndarray
    codes: np.ndarray  # A row for each of the first columns.
    counts: np.ndarray  # Sums of the counts of each cell's labels, which share any divisor that those have.
    n_cells: float  # In the whole table.
    count_all: Callable[[], CellSizes]

    @property
    def is_complete(self) -> bool:
        return self.n_cells <= len(self.sizes)

    def all_sizes(self) -> CellSizes:
        """Of the whole table, so that figures from them do not depend on which cells a backend sampled."""
        return CellSizes(self.sizes, np.ones(len(self.sizes))) if self.is_complete else self.count_all()


def hardly_repeat(n_rows: float, n_distinct: float) -> bool:
    return n_distinct >= _MIN_CELLS and n_rows < (1 + _MIN_REPEATED) * n_distinct


def rows_are_distinct(profile: Profile, mapper: BinMapper) -> bool:
    """Whether one number alone shows that hardly any row is repeated, or the rows are too few to tell."""
    numbers = [profile.columns[index] for index in mapper.indices if len(profile.columns[index].values)]
    filled = [each for each in numbers if each.frequency_present >= profile.frequency / 2]
    is_tiny = profile.n_rows < _MIN_CELLS
    return is_tiny or any(hardly_repeat(each.frequency_present, each.n_distinct) for each in filled)


def with_groups(of_rows: Repeats, groups: CellSample) -> Repeats:
    """Where a group's rows share their label, the group is what was observed."""
    design_effect = groups.all_sizes().design_effect if _labels_agree(groups, n_collisions=0.0) else 1.0
    return Repeats(
        copies=of_rows.copies,
        design_effect=max(design_effect, of_rows.design_effect),
        together_up_to=np.inf,
        rows_a_label=max(design_effect / of_rows.copies, 1.0),
        n_groups=len(groups.sizes) if groups.is_complete else None,
    )


def repeats_of_rows(sample: CellSample, mapper: BinMapper) -> Repeats:
    # With one column of categories, nothing can tell a repeated row from a common value.
    if len(sample.sizes) < _MIN_CELLS or (len(mapper.features) == 1 and mapper.features[0].categorical):
        return Repeats()
    divisor = _common_divisor(sample)
    evenly_repeated = Repeats(float(divisor), float(divisor), divisor)
    kept = sample.sizes <= _largest_telling(CellSizes(sample.sizes, np.ones(len(sample.sizes))), mapper)
    sizes = sample.sizes[kept] / divisor
    cells = replace(
        sample,
        sizes=sizes,
        labels=sample.labels[kept],
        is_mixed=sample.is_mixed[kept],
        codes=sample.codes[:, kept],
    )
    n_copies = (sizes - 1).sum()
    if n_copies < _MIN_REPEATED * sizes.sum():
        return evenly_repeated
    expected = _expected_sizes(cells, sampled_share=len(sample.sizes) / sample.n_cells)
    n_collisions = _extra_rows(expected / sizes.mean())  # Of distinct rows, if each was repeated.
    if n_copies < 2 * (_extra_rows(expected) + 2) or not _labels_agree(cells, n_collisions):
        return evenly_repeated
    whole = sample.all_sizes()
    largest = _largest_telling(whole, mapper)
    whole = CellSizes(whole.sizes[whole.sizes <= largest] / divisor, whole.n_cells[whole.sizes <= largest])
    mean_size = float(np.average(whole.sizes, weights=whole.n_cells))
    measures_finely = any(
        not each.categorical and each.n_codes > _FINE_FROM_VALUES for each in mapper.features
    )
    if measures_finely or mean_size <= USUAL_COPIES:
        return Repeats(round(divisor * mean_size, 3), divisor * whole.design_effect, divisor, largest)
    # The cells may be categories: one column's values, as cities with their state, or one-hot flags.
    if mapper.n_codes > 0.95 * sample.n_cells or _each_has_a_flag(cells.codes):
        return evenly_repeated
    # Large cells of few values may be either. Keeping them together only errs toward a low score.
    return replace(evenly_repeated, together_up_to=largest)


def _largest_telling(sizes: CellSizes, mapper: BinMapper) -> float:
    """A cell that holds much of the table, such as that of all zeros, says nothing of the others."""
    return max(10 * sizes.usual, mapper.total_weight / 20)


def _common_divisor(sample: CellSample) -> int:
    """Chance never gives many cells, and each label in them, a multiple of the same number of rows."""
    if len(sample.sizes) < _MIN_CELLS_FOR_A_DIVISOR or sample.counts.max() > 2**53:
        return 1
    divisor = int(np.gcd.reduce(sample.counts.astype(np.int64), axis=None))
    return divisor if divisor <= _MAX_DIVISOR else 1


def _each_has_a_flag(codes: np.ndarray) -> bool:
    """Whether nearly every cell has a column in which it alone differs from all the others."""
    differs = codes != np.median(codes, axis=1, keepdims=True)
    return bool(differs[differs.sum(axis=1) == 1].any(axis=0).mean() >= 0.9)


def _expected_sizes(cells: CellSample, sampled_share: float) -> np.ndarray:
    """The rows that chance would give each cell, to judge by the cells that agree with it in some columns.

    The columns are parted in two in several ways, since they may depend on each other, as one-hot columns do.
    Taking the two parts to be independent, the way that expects the most rows is used.
    """
    sizes = cells.sizes
    columns = np.array([mix_bits(column, salt) for salt, column in enumerate(cells.codes)])
    whole, n_rows = columns.sum(axis=0), sizes.sum() / sampled_share

    def rows_sharing(part: np.ndarray) -> np.ndarray:
        """For each cell, the rows of the table's other cells that agree with it in that part."""
        _, kinds = np.unique(part, return_inverse=True)
        return (np.bincount(kinds, sizes)[kinds] - sizes) / sampled_share

    def expected_by(part: np.ndarray) -> np.ndarray:
        first, second = rows_sharing(part), rows_sharing(whole - part)
        return first * second / np.maximum(n_rows - first - second - sizes, 1.0)

    if len(columns) == 1:
        return sizes
    return max(map(expected_by, [*columns, *np.cumsum(columns, axis=0)[1:-2]]), key=_extra_rows)


def _extra_rows(expected: np.ndarray) -> float:
    """The rows beyond the first in cells of these Poisson means, given that none is empty."""
    expected = np.maximum(expected, 1e-9)
    return float((expected / -np.expm1(-expected) - 1).sum())


def _labels_agree(cells: CellSample, n_collisions: float) -> bool:
    """Whether hardly any cell has two labels, but for those where distinct rows met by chance."""
    sizes, is_mixed = cells.sizes, cells.is_mixed
    if is_mixed.all():
        return False
    shares = np.bincount(cells.labels[~is_mixed], sizes[~is_mixed])
    shares = np.sort(shares / shares.sum())[-20:]  # The rarer labels hardly ever fill a cell.
    mixed_if_apart = (1 - (shares ** sizes[sizes > 1, None]).sum(axis=1)).sum()
    return bool(is_mixed.sum() <= 0.05 * mixed_if_apart + 1.5 * n_collisions * (1 - np.square(shares).sum()))
