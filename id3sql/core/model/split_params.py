"""The settings of the split rule, and those parts of it that SQL and the kernel can share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from id3sql.core.compiling import compilable
from id3sql.core.data.bins import Feature
from id3sql.core.model.constraints import monotone_directions
from id3sql.core.options import CHOICES, Options

CRITERIA = CHOICES["criterion"]
ENTROPY, GINI, VARIANCE = range(3)
TIE = 1e-9  # Scores this close, relative to the node's impurity, are equal.
FEW_VALUES = 8  # Up to this many values, CART tries every pair of sets when there are many classes.
MEAN_STEPS = 1e9  # Category means are ordered in this many steps to the standard deviation.
# A statement has columns for each class, and beyond this many it takes longer to plan than to run.
MANY_CLASSES = 32
UNLIMITED = 2**31 - 1
# A column's gain is penalized for chance from the first number of categories on, and in full from the second.
_TEXTBOOK_VALUES, _MANY_VALUES = 10, 20
CHANCE_MARGIN = 2.0  # Chance is taken to explain its mean plus this many standard deviations.


class SplitParams(NamedTuple):
    criterion: int
    multiway: bool
    gain_ratio: bool
    min_gain: float
    min_rows: float
    max_depth: int
    max_branches: int
    n_classes: int  # 0 for regression.
    n_features: int
    monotone: np.ndarray  # By feature: 1 or -1 if the last class's rate, or the mean, must rise or fall.
    # How many times the variance of independent rows these rows have, through uneven weights or repeats.
    design_effect: float = 1.0
    stops_early: bool = False  # Whether a branch ends once its splits cease to pay; see stopping.py.
    leaf_budget: int = UNLIMITED  # The most leaves that a tree grows; see stopping.py.
    min_unweighted: int = 0  # For regression: the fewest distinct rows in a branch, whatever they weigh.


def split_params(
    options: Options,
    label: Feature,
    features: Sequence[Feature],
    design_effect: float,
    stops_early: bool = False,
) -> SplitParams:
    min_leaf = options.min_samples_leaf or (2 if options.algorithm == "c45" else 1)
    max_leaves = min(options.max_leaves or UNLIMITED, UNLIMITED)
    return SplitParams(
        criterion=CRITERIA.index(options.criterion),
        multiway=options.algorithm != "cart",
        gain_ratio=options.algorithm == "c45",
        min_gain=options.min_gain or 0.0,
        min_rows=float(min_leaf) if min_leaf > 1 else 0.0,  # Any row makes a leaf, however light.
        max_depth=min(UNLIMITED if options.max_depth is None else options.max_depth, max_leaves - 1),
        max_branches=max_leaves,
        n_classes=len(label.values),
        n_features=len(features),
        monotone=monotone_directions(options, label, features),
        design_effect=float(design_effect),
        stops_early=stops_early,
    )


def cardinality_penalty(feature: Feature) -> float:
    """How much of the gain that chance explains is taken off a column's: from 0, none, to 1, all."""
    n_categories = feature.n_codes - 1 if feature.categorical and not feature.ordered else 0
    return min(max((n_categories - _TEXTBOOK_VALUES) / (_MANY_VALUES - _TEXTBOOK_VALUES), 0.0), 1.0)


def has_many_valued(features: Sequence[Feature]) -> bool:
    return any(map(cardinality_penalty, features))


@compilable
def may_split(
    params: SplitParams, depth: int, budget: int, n_unweighted: int, rows: float, pure: bool
) -> bool:
    large_enough = rows >= 2 * params.min_rows and n_unweighted >= 2 * params.min_unweighted
    return not pure and depth < params.max_depth and budget >= 2 and large_enough


@compilable
def worth_splitting(params: SplitParams, gain: float, impurity: float, n_branches: int, budget: int) -> bool:
    return gain >= params.min_gain - TIE * impurity and n_branches <= budget
