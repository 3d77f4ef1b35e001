"""Telling rows that a join repeated from rows that are alike by chance.

A join's copies are one observation: they must stay together in folds and bootstraps, and prove no more than
one row does. Chance duplicates, as in a table of few values, are observations of their own. The evidence is
a sample of covariate patterns: sets of rows that agree in every feature, or with `group` the groups.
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

SAMPLED_PATTERNS = 8192
SAMPLED_COLUMNS = 100  # More would hardly change how likely a pattern is.
_MIN_REPEATED = 0.02  # A smaller share of copies cannot move a score.
_MIN_PATTERNS, _MIN_PATTERNS_FOR_A_DIVISOR = 20, 50
_MAX_DIVISOR = 100
_FINE_FROM_VALUES = 100  # A number with more values than this is a measurement, which rows rarely share.


@dataclass(frozen=True)
class Repeats:
    copies: float = 1.0  # Of the average distinct row.
    design_effect: float = 1.0
    divisor: int = 1  # Every row is there a multiple of this many times.
    max_cluster_size: float = 0.0  # A row's copies are drawn as one, unless they are more than this.
    rows_per_label: float = 1.0  # How many distinct rows have the one label of their group.
    n_groups: int | None = None  # If they are few.
    are_distinct: bool = False  # Whether hardly any row equals another.


class PatternSizes(NamedTuple):
    """How many patterns have each size. A size may be listed more than once."""

    sizes: np.ndarray
    n_patterns: np.ndarray

    @property
    def percentile_90(self) -> float:
        """The size that nine patterns in ten do not pass."""
        order = np.argsort(self.sizes)
        running = np.cumsum(self.n_patterns[order])
        return float(self.sizes[order[np.searchsorted(running, 0.9 * running[-1])]])

    @property
    def design_effect(self) -> float:
        """Kish's, with the largest patterns cut down so that a few of them do not silence all the rest."""
        sizes = np.minimum(self.sizes, 10 * self.percentile_90)
        return round(float(np.square(sizes) @ self.n_patterns / (sizes @ self.n_patterns)), 3)


@dataclass(frozen=True)
class PatternSample:
    sizes: np.ndarray
    labels: np.ndarray  # A small whole number for each label. It means nothing where `is_mixed`.
    is_mixed: np.ndarray
    codes: np.ndarray  # A row for each of the first columns.
    counts: (
        np.ndarray
    )  # Sums of the counts of each pattern's labels, which share any divisor that those have.
    n_patterns: float  # In the whole table.
    count_all: Callable[[], PatternSizes]

    @property
    def is_complete(self) -> bool:
        return self.n_patterns <= len(self.sizes)

    def all_sizes(self) -> PatternSizes:
        """Of the whole table, so that figures from them do not depend on which patterns a backend sampled."""
        return PatternSizes(self.sizes, np.ones(len(self.sizes))) if self.is_complete else self.count_all()


def hardly_repeat(n_rows: float, n_distinct: float) -> bool:
    return n_distinct >= _MIN_PATTERNS and n_rows < (1 + _MIN_REPEATED) * n_distinct


def rows_are_distinct(profile: Profile, mapper: BinMapper) -> bool:
    """Whether one number alone shows that hardly any row is repeated, or the rows are too few to tell."""
    numbers = [profile.columns[index] for index in mapper.indices if len(profile.columns[index].values)]
    filled = [each for each in numbers if each.frequency_present >= profile.frequency / 2]
    is_tiny = profile.n_rows < _MIN_PATTERNS
    return is_tiny or any(hardly_repeat(each.frequency_present, each.n_distinct) for each in filled)


def with_groups(of_rows: Repeats, groups: PatternSample) -> Repeats:
    """Where a group's rows share their label, the group is what was observed."""
    design_effect = groups.all_sizes().design_effect if _labels_agree(groups, n_collisions=0.0) else 1.0
    return Repeats(
        copies=of_rows.copies,
        design_effect=max(design_effect, of_rows.design_effect),
        max_cluster_size=np.inf,
        rows_per_label=max(design_effect / of_rows.copies, 1.0),
        n_groups=len(groups.sizes) if groups.is_complete else None,
    )


def repeats_of_rows(sample: PatternSample, mapper: BinMapper) -> Repeats:
    # With one column of categories, nothing can tell a repeated row from a common value.
    if len(sample.sizes) < _MIN_PATTERNS or (len(mapper.features) == 1 and mapper.features[0].categorical):
        return Repeats()
    divisor = _common_divisor(sample)
    evenly_repeated = Repeats(float(divisor), float(divisor), divisor)
    kept = sample.sizes <= _outlier_cutoff(PatternSizes(sample.sizes, np.ones(len(sample.sizes))), mapper)
    sizes = sample.sizes[kept] / divisor
    patterns = replace(
        sample,
        sizes=sizes,
        labels=sample.labels[kept],
        is_mixed=sample.is_mixed[kept],
        codes=sample.codes[:, kept],
    )
    n_copies = (sizes - 1).sum()
    if n_copies < _MIN_REPEATED * sizes.sum():
        return evenly_repeated
    expected = _expected_sizes(patterns, sampled_share=len(sample.sizes) / sample.n_patterns)
    n_collisions = _extra_rows(expected / sizes.mean())  # Of distinct rows, if each was repeated.
    if n_copies < 2 * (_extra_rows(expected) + 2) or not _labels_agree(patterns, n_collisions):
        return evenly_repeated
    in_table = sample.all_sizes()
    largest = _outlier_cutoff(in_table, mapper)
    in_table = PatternSizes(
        in_table.sizes[in_table.sizes <= largest] / divisor, in_table.n_patterns[in_table.sizes <= largest]
    )
    mean_size = float(np.average(in_table.sizes, weights=in_table.n_patterns))
    has_continuous_feature = any(
        not each.categorical and each.n_codes > _FINE_FROM_VALUES for each in mapper.features
    )
    if has_continuous_feature or mean_size <= USUAL_COPIES:
        return Repeats(round(divisor * mean_size, 3), divisor * in_table.design_effect, divisor, largest)
    # The patterns may be categories: one column's values, as cities with their state, or one-hot flags.
    if mapper.n_codes > 0.95 * sample.n_patterns or _each_has_a_flag(patterns.codes):
        return evenly_repeated
    # Large patterns of few values may be either. Keeping them together only errs toward a low score.
    return replace(evenly_repeated, max_cluster_size=largest)


def _outlier_cutoff(sizes: PatternSizes, mapper: BinMapper) -> float:
    """A pattern that holds much of the table, such as that of all zeros, says nothing of the others."""
    return max(10 * sizes.percentile_90, mapper.total_weight / 20)


def _common_divisor(sample: PatternSample) -> int:
    """Chance never gives many patterns, and each label in them, a multiple of the same number of rows."""
    if len(sample.sizes) < _MIN_PATTERNS_FOR_A_DIVISOR or sample.counts.max() > 2**53:
        return 1
    divisor = int(np.gcd.reduce(sample.counts.astype(np.int64), axis=None))
    return divisor if divisor <= _MAX_DIVISOR else 1


def _each_has_a_flag(codes: np.ndarray) -> bool:
    """Whether nearly every pattern has a column in which it alone differs from all the others."""
    differs = codes != np.median(codes, axis=1, keepdims=True)
    return bool(differs[differs.sum(axis=1) == 1].any(axis=0).mean() >= 0.9)


def _expected_sizes(patterns: PatternSample, sampled_share: float) -> np.ndarray:
    """The rows that chance would give each pattern, judged by those that agree with it in some columns.

    The columns are parted in two in several ways, since they may depend on each other, as one-hot columns do.
    Taking the two parts to be independent, the way that expects the most rows is used.
    """
    sizes = patterns.sizes
    columns = np.array([mix_bits(column, salt) for salt, column in enumerate(patterns.codes)])
    all_columns, n_rows = columns.sum(axis=0), sizes.sum() / sampled_share

    def rows_sharing(part: np.ndarray) -> np.ndarray:
        """For each pattern, the rows of the table's other patterns that agree with it in that part."""
        _, kinds = np.unique(part, return_inverse=True)
        return (np.bincount(kinds, sizes)[kinds] - sizes) / sampled_share

    def expected_by(part: np.ndarray) -> np.ndarray:
        first, second = rows_sharing(part), rows_sharing(all_columns - part)
        return first * second / np.maximum(n_rows - first - second - sizes, 1.0)

    if len(columns) == 1:
        return sizes
    return max(map(expected_by, [*columns, *np.cumsum(columns, axis=0)[1:-2]]), key=_extra_rows)


def _extra_rows(expected: np.ndarray) -> float:
    """The rows beyond the first in patterns of these Poisson means, given that none is empty."""
    expected = np.maximum(expected, 1e-9)
    return float((expected / -np.expm1(-expected) - 1).sum())


def _labels_agree(patterns: PatternSample, n_collisions: float) -> bool:
    """Whether hardly any pattern has two labels, but for those where distinct rows met by chance."""
    sizes, is_mixed = patterns.sizes, patterns.is_mixed
    if is_mixed.all():
        return False
    shares = np.bincount(patterns.labels[~is_mixed], sizes[~is_mixed])
    shares = np.sort(shares / shares.sum())[-20:]  # The rarer labels hardly ever fill a pattern.
    mixed_if_apart = (1 - (shares ** sizes[sizes > 1, None]).sum(axis=1)).sum()
    return bool(is_mixed.sum() <= 0.05 * mixed_if_apart + 1.5 * n_collisions * (1 - np.square(shares).sum()))
