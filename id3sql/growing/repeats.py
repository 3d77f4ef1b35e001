"""Telling rows that a join repeated from rows that are alike by chance.

A join's copies are one observation: they must stay together in folds and bootstraps, and prove no more than
one row does. Chance duplicates, as in a table of few values, are observations of their own. The evidence is
a sample of *cells*, each the rows that agree in every feature. With `group`, the groups are the cells.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from id3sql.tables.coding import Coding, Rows
from id3sql.tables.columns import to_arrow, to_numpy
from id3sql.tables.hashing import hash_codes, scramble
from id3sql.tables.profile import Profile
from id3sql.tables.sample import ValueSample

_SAMPLED_CELLS = 8192
_MOST_COLUMNS = 100  # More would hardly change how likely a cell is.
_ROWS, _LABELS, _SQUARED_LABELS, _FIRST_CODE = range(4)  # The sums that the sample has for each cell.
_LEAST_REPEATED = 0.02  # A smaller share of copies cannot move a score.
_LEAST_CELLS, _LEAST_CELLS_FOR_A_DIVISOR = 20, 50
_MOST_COPIES = 100  # Where no column measures finely, cells larger than this are only common values.


@dataclass(frozen=True)
class Repeats:
    copies: float = 1.0  # Of the average distinct row.
    design_effect: float = 1.0
    divisor: int = 1  # Every row is there a multiple of this many times.
    together_up_to: float = 0.0  # A row's copies are drawn as one, unless they are more than this.
    group_keys: np.ndarray | None = field(default=None, compare=False)  # All of them, if they are few.


def rows_are_distinct(profile: Profile, coding: Coding) -> bool:
    """Whether the profile alone shows that hardly any row is repeated."""
    samples = [profile.columns[place].sample for place in coding.places]
    present = [profile.columns[place].frequency_present for place in coding.places]
    if set(profile.hashed) <= set(coding.places):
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


def repeats_of_groups(sample: ValueSample) -> Repeats:
    """Where a group's rows share their label, the group is what was observed."""
    keys, sums = sample.settle()
    shares_label = _labels_agree(sums, leeway=0.0)
    return Repeats(
        design_effect=_design_effect(sums[:, _ROWS]) if shares_label else 1.0,
        group_keys=keys.view(np.uint64) if sample.is_complete else None,
    )


def repeats_of_rows(sample: ValueSample, coding: Coding) -> Repeats:
    _, sums = sample.settle()
    # With one column of categories, nothing can tell a repeated row from a common value.
    if len(sums) < _LEAST_CELLS or (len(coding.features) == 1 and coding.features[0].categorical):
        return Repeats()
    divisor = _common_divisor(sums)
    sizes, expected = sums[:, _ROWS] / divisor, _expected_sizes(sums, coding.total_weight) / divisor
    # A cell that holds much of the table, such as that of all zeros, says nothing of the others.
    largest = max(10 * _usual_size(sizes), coding.total_weight / divisor / 20)
    ordinary = sizes <= largest
    n_copies = (sizes - 1)[ordinary].sum()
    n_by_chance = (expected / -np.expm1(-expected) - 1)[ordinary].sum()
    mean_size = float(sizes[ordinary].mean())
    measures_finely = any(not each.categorical and each.n_codes > _MOST_COPIES for each in coding.features)
    if (
        n_copies >= max(_LEAST_REPEATED * sizes[ordinary].sum(), 3 * (n_by_chance + 1))
        and (measures_finely or mean_size * divisor <= _MOST_COPIES)
        and _labels_agree(sums[ordinary] / divisor, leeway=n_by_chance / n_copies)
    ):
        design_effect = divisor * _design_effect(sizes[ordinary])
        return Repeats(round(divisor * mean_size, 3), design_effect, divisor, divisor * largest)
    return Repeats(float(divisor), float(divisor), divisor)


def _common_divisor(sums: np.ndarray) -> int:
    """Chance never gives many cells, and each label in them, a multiple of the same number of rows."""
    if len(sums) < _LEAST_CELLS_FOR_A_DIVISOR or sums[:, :_FIRST_CODE].max() > 2**53:
        return 1
    divisor = int(np.gcd.reduce(sums[:, :_FIRST_CODE].astype(np.int64), axis=None))
    return divisor if divisor <= _MOST_COPIES else 1


def _expected_sizes(sums: np.ndarray, n_rows: float) -> np.ndarray:
    """The rows that each cell would have if the features were independent."""
    sizes, expected = sums[:, _ROWS], np.full(len(sums), n_rows)
    for codes in np.round(sums[:, _FIRST_CODE:] / sizes[:, None]).astype(np.int64).T:
        in_other_cells = np.bincount(codes, sizes)[codes] - sizes
        expected *= in_other_cells / sizes.sum() + sizes / n_rows
    return np.maximum(expected, 1e-9)


def _labels_agree(sums: np.ndarray, leeway: float) -> bool:
    """Whether hardly any cell has two labels, beside how many would if its rows were drawn apart."""
    sizes, labels = sums[:, _ROWS], sums[:, _LABELS] / sums[:, _ROWS]
    is_mixed = sums[:, _SQUARED_LABELS] / sizes > labels**2 * (1 + 1e-14)
    if is_mixed.all():
        return False
    shares = np.bincount(np.round(labels[~is_mixed]).astype(np.int64), sizes[~is_mixed])
    shares = np.sort(shares / shares.sum())[-20:]  # The rarer labels hardly ever fill a cell.
    mixed_if_apart = (1 - (shares ** sizes[sizes > 1, None]).sum(axis=1)).sum()
    return bool(is_mixed.sum() <= (0.05 + leeway) * mixed_if_apart)


def _usual_size(sizes: np.ndarray) -> float:
    return float(np.quantile(sizes, 0.9))


def _design_effect(sizes: np.ndarray) -> float:
    """Kish's, with the largest cells cut down so that a few of them do not silence all the rest."""
    sizes = np.minimum(sizes, 10 * _usual_size(sizes))
    return round(float(np.square(sizes).sum() / sizes.sum()), 3)
