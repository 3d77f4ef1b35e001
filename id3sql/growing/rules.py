"""The settings of the split rule, and those parts of it that the SQL step and the kernel can share."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from id3sql.compiling import compilable
from id3sql.options import CHOICES, Options

CRITERIA = CHOICES["criterion"]
ENTROPY, GINI, VARIANCE = range(3)
TIE = 1e-9  # Scores this close, relative to the node's impurity, are equal.
MANY_VALUES = 64  # A column with more categories is charged for what chance would explain.
SURPRISE = 5.0  # Chance is taken to be what is exceeded with probability exp(-SURPRISE), at most.
FEW_VALUES = 8  # Up to this many values, CART tries every pair of sets when there are many classes.
MEAN_STEPS = 1e9  # Category means are ordered in this many steps to the standard deviation.
_UNLIMITED = 2**31 - 1


class Rules(NamedTuple):
    criterion: int
    multiway: bool
    gain_ratio: bool
    chance_floor: bool  # ID3's stop when no min_gain is given.
    min_gain: float
    min_rows: float
    max_depth: int
    max_branches: int
    n_classes: int  # 0 for regression.
    # By how much uneven weights raise what chance explains: row weights, then class weights as well.
    clumping: float = 1.0
    steered_clumping: float = 1.0


def rules_for(options: Options, n_classes: int, clumping: float = 1.0, class_clumping: float = 1.0) -> Rules:
    min_leaf = options.min_samples_leaf or (2 if options.algorithm == "c45" else 1)
    max_leaves = min(options.max_leaves or _UNLIMITED, _UNLIMITED)
    return Rules(
        criterion=CRITERIA.index(options.criterion),
        multiway=options.algorithm != "cart",
        gain_ratio=options.algorithm == "c45",
        chance_floor=options.algorithm == "id3" and options.min_gain is None,
        min_gain=options.min_gain or 0.0,
        min_rows=float(min_leaf) if min_leaf > 1 else 0.0,  # Any row makes a leaf, however light.
        max_depth=min(_UNLIMITED if options.max_depth is None else options.max_depth, max_leaves - 1),
        max_branches=max_leaves,
        n_classes=n_classes,
        clumping=clumping,
        steered_clumping=clumping * class_clumping,
    )


@compilable
def may_split(rules: Rules, depth: int, rows: float, pure: bool) -> bool:
    return not pure and depth < rules.max_depth and rows >= 2 * rules.min_rows


@compilable
def worth_splitting(
    rules: Rules, gain: float, impurity: float, rows: float, freedom: int, tries: int
) -> bool:
    """Whether a node takes its best split, which has `freedom` degrees of freedom and was one of `tries`."""
    if gain < rules.min_gain - TIE * impurity:
        return False
    if not rules.chance_floor or gain >= (0.01 - TIE) * impurity:
        return True
    return 2 * math.log(2.0) * rows * gain > rules.steered_clumping * chance_chi_square(freedom, tries)


@compilable
def chance_chi_square(freedom: Any, tries: Any) -> Any:
    """What the best of `tries` splits on noise rarely exceeds, by the Laurent-Massart bound.

    On noise, twice a split's gain in nats times its rows follows the chi-square distribution.
    """
    surprise = SURPRISE + np.log(tries)
    return freedom + 2 * np.sqrt(freedom * surprise) + 2 * surprise
