"""Telling rows that a join repeated from rows that are alike by chance.

A join's copies are one observation: they must stay together in folds and bootstraps, and prove no more than
one row does. Chance duplicates, as in a table of few values, are observations of their own. The evidence is
a sample of *cells*, each the rows that agree in every feature. With `group`, the groups are the cells.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from id3sql.core.data.bin_mapper import BinMapper, Rows
from id3sql.core.data.columns import to_arrow, to_numpy
from id3sql.core.data.hashing import hash_codes, scramble
from id3sql.core.data.identifiers import USUAL_COPIES
from id3sql.core.data.profile import Profile
from id3sql.core.data.value_sample import ValueSample

_SAMPLED_CELLS = 8192
_MOST_COLUMNS = 100  # More would hardly change how likely a cell is.
_ROWS, _LABELS, _SQUARED_LABELS, _FIRST_CODE = range(4)  # The sums that the sample has for each cell.
_LEAST_REPEATED = 0.02  # A smaller share of copies cannot move a score.
_LEAST_CELLS, _LEAST_CELLS_FOR_A_DIVISOR = 20, 50
_MOST_DIVISOR = 100
_FINE_FROM_VALUES = 100  # A number with more values than this is a measurement, which rows rarely share.


@dataclass(frozen=True)
class Repeats:
    copies: float = 1.0  # Of the average distinct row.
    design_effect: float = 1.0
    divisor: int = 1  # Every row is there a multiple of this many times.
    together_up_to: float = 0.0  # A row's copies are drawn as one, unless they are more than this.
    rows_a_label: float = 1.0  # How many distinct rows have the one label of their group.
    group_keys: np.ndarray | None = field(default=None, compare=False)  # All of them, if they are few.


def rows_are_distinct(profile: Profile, mapper: BinMapper) -> bool:
    """Whether the profile alone shows that hardly any row is repeated."""
    samples = [profile.columns[index].sample for index in mapper.indices]
    present = [profile.columns[index].frequency_present for index in mapper.indices]
    if set(profile.hashed) <= set(mapper.indices):
        samples, present = [*samples, profile.row_hashes], [*present, profile.frequency]
    for sample, rows in zip(samples, present, strict=True):
        counts = sample.settle()[1]
        is_telling = len(counts) >= _LEAST_CELLS and rows >= profile.frequency / 2
        if is_telling and counts.mean() < 1 + _LEAST_REPEATED:
            return True
    return False


def sample_cells(by_group: bool, blocks: Iterable[Rows]) -> Iterator[ValueSample]:
    sample = ValueSample(_SAMPLED_CELLS)
    # The first rows of a block fill the sample, which then admits few of the rest.
    for block in (whole.part(rows) for whole in blocks for rows in (slice(20_000), slice(20_000, None))):
        keys = (block.key if by_group and block.key is not None else hash_codes(block.codes)).view(np.int64)
        kept = sample.admits(keys)
        if len(kept) == 0:
            continue
        cells = to_arrow(keys.take(kept)).dictionary_encode()
        cell_of, n_cells = to_numpy(cells.indices), len(cells.dictionary)
        labels = block.target.take(kept)
        if labels.dtype.kind == "f":  # Small whole numbers have exact sums.
            labels = scramble(labels) >> np.uint64(54)
        copies = np.ones(len(kept)) if block.copies is None else block.copies.take(kept)
        sums = [
            np.bincount(cell_of, copies * labels.astype(np.float64) ** power, n_cells) for power in range(3)
        ]
        if not by_group:
            example = np.empty(n_cells, np.int64)
            example[cell_of] = kept
            sums += list(block.codes[example, :_MOST_COLUMNS].T * sums[_ROWS])
        sample.add(to_numpy(cells.dictionary), np.column_stack(sums))
        sample.settle()
    yield sample


def merge_samples(samples: Iterable[ValueSample]) -> ValueSample:
    return functools.reduce(ValueSample.merge, samples)


def with_groups(of_rows: Repeats, sample: ValueSample) -> Repeats:
    """Where a group's rows share their label, the group is what was observed."""
    keys, sums = sample.settle()
    design_effect = _design_effect(sums[:, _ROWS]) if _labels_agree(sums, n_collisions=0.0) else 1.0
    return Repeats(
        copies=of_rows.copies,
        design_effect=max(design_effect, of_rows.design_effect),
        together_up_to=np.inf,
        rows_a_label=max(design_effect / of_rows.copies, 1.0),
        group_keys=keys.view(np.uint64) if sample.is_complete else None,
    )


def repeats_of_rows(sample: ValueSample, mapper: BinMapper) -> Repeats:
    _, sums = sample.settle()
    # With one column of categories, nothing can tell a repeated row from a common value.
    if len(sums) < _LEAST_CELLS or (len(mapper.features) == 1 and mapper.features[0].categorical):
        return Repeats()
    divisor = _common_divisor(sums)
    evenly_repeated = Repeats(float(divisor), float(divisor), divisor)
    # A cell that holds much of the table, such as that of all zeros, says nothing of the others.
    largest = max(10 * _usual_size(sums[:, _ROWS]), mapper.total_weight / 20)
    cells = sums[sums[:, _ROWS] <= largest] / divisor
    sizes = cells[:, _ROWS]
    n_copies, mean_size = (sizes - 1).sum(), float(sizes.mean())
    if n_copies < _LEAST_REPEATED * sizes.sum():
        return evenly_repeated
    expected = _expected_sizes(cells, sampled_share=len(sums) / sample.n_distinct)
    n_collisions = _extra_rows(expected / mean_size)  # Of distinct rows, if each was repeated.
    if n_copies < 2 * (_extra_rows(expected) + 2) or not _labels_agree(cells, n_collisions):
        return evenly_repeated
    measures_finely = any(
        not each.categorical and each.n_codes > _FINE_FROM_VALUES for each in mapper.features
    )
    if measures_finely or mean_size <= USUAL_COPIES:
        return Repeats(round(divisor * mean_size, 3), divisor * _design_effect(sizes), divisor, largest)
    # The cells may be categories: one column's values, as cities with their state, or one-hot flags.
    if mapper.n_codes > 0.95 * sample.n_distinct or _each_has_a_flag(cells):
        return evenly_repeated
    # Large cells of few values may be either. Keeping them together only errs toward a low score.
    return replace(evenly_repeated, together_up_to=largest)


def _common_divisor(sums: np.ndarray) -> int:
    """Chance never gives many cells, and each label in them, a multiple of the same number of rows."""
    if len(sums) < _LEAST_CELLS_FOR_A_DIVISOR or sums[:, :_FIRST_CODE].max() > 2**53:
        return 1
    divisor = int(np.gcd.reduce(sums[:, :_FIRST_CODE].astype(np.int64), axis=None))
    return divisor if divisor <= _MOST_DIVISOR else 1


def _codes_by_column(cells: np.ndarray) -> np.ndarray:
    return np.round(cells[:, _FIRST_CODE:] / cells[:, [_ROWS]]).astype(np.int64).T


def _each_has_a_flag(cells: np.ndarray) -> bool:
    """Whether nearly every cell has a column in which it alone differs from all the others."""
    codes = _codes_by_column(cells)
    differs = codes != np.median(codes, axis=1, keepdims=True)
    return bool(differs[differs.sum(axis=1) == 1].any(axis=0).mean() >= 0.9)


def _expected_sizes(cells: np.ndarray, sampled_share: float) -> np.ndarray:
    """The rows that chance would give each cell, to judge by the cells that agree with it in some columns.

    The columns are parted in two in several ways, since they may depend on each other, as one-hot columns do.
    Taking the two parts to be independent, the way that expects the most rows is used.
    """
    sizes = cells[:, _ROWS]
    columns = np.array([scramble(column, salt) for salt, column in enumerate(_codes_by_column(cells))])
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


def _labels_agree(sums: np.ndarray, n_collisions: float) -> bool:
    """Whether hardly any cell has two labels, but for those where distinct rows met by chance."""
    sizes, labels = sums[:, _ROWS], sums[:, _LABELS] / sums[:, _ROWS]
    is_mixed = sums[:, _SQUARED_LABELS] / sizes > labels**2 * (1 + 1e-14)
    if is_mixed.all():
        return False
    shares = np.bincount(np.round(labels[~is_mixed]).astype(np.int64), sizes[~is_mixed])
    shares = np.sort(shares / shares.sum())[-20:]  # The rarer labels hardly ever fill a cell.
    mixed_if_apart = (1 - (shares ** sizes[sizes > 1, None]).sum(axis=1)).sum()
    return bool(is_mixed.sum() <= 0.05 * mixed_if_apart + 1.5 * n_collisions * (1 - np.square(shares).sum()))


def _usual_size(sizes: np.ndarray) -> float:
    return float(np.quantile(sizes, 0.9))


def _design_effect(sizes: np.ndarray) -> float:
    """Kish's, with the largest cells cut down so that a few of them do not silence all the rest."""
    sizes = np.minimum(sizes, 10 * _usual_size(sizes))
    return round(float(np.square(sizes).sum() / sizes.sum()), 3)
