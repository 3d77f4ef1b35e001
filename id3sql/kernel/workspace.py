"""The arrays that the kernel reads and works in. They are made here, since its loops allocate nothing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from id3sql.core.data.bin_mapper import Rows
from id3sql.core.data.bins import Feature
from id3sql.core.model.split_params import ENTROPY, FEW_VALUES, UNLIMITED, SplitParams, cardinality_penalty
from id3sql.kernel.impurity import TOTAL, UNWEIGHTED
from id3sql.kernel.splitter import Scratch


class TrainingArrays(NamedTuple):
    """`classes` is empty for regression, `targets` for classification, and `weights` if there are none."""

    codes: np.ndarray
    classes: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    class_weights: np.ndarray
    first_bin: np.ndarray  # Of each feature in the histogram, and then the end.
    categorical: np.ndarray
    cardinality_penalties: np.ndarray
    full_sums: np.ndarray  # By feature: whether a regression also sums squares and counts unweighted rows.
    whole_counts: bool  # For entropy: whether all weights and class weights are whole numbers.


class Workspace(NamedTuple):
    rows: np.ndarray
    spare_rows: np.ndarray
    histogram: np.ndarray  # By bin: the rows of each class, or a regression's sums.
    flat_histogram: np.ndarray
    present: np.ndarray  # From each feature's first bin on: its codes at the node, ascending.
    sizes: np.ndarray  # Likewise: the rows of each of those codes.
    n_present: np.ndarray
    seen: np.ndarray  # A bit for each code, set only within `gather`.
    by_code: np.ndarray  # By code: its branch, for `partition`.
    branches: np.ndarray
    present_classes: np.ndarray  # The classes present at the node.
    drawn: np.ndarray  # The candidate features.
    slots: np.ndarray  # For each candidate: its feature, and its first cell in the flat histogram.


class HistogramCache(NamedTuple):
    """A stack of cached histograms for pending nodes. Inside `Workspace`, it would slow every call."""

    histograms: np.ndarray
    owners: np.ndarray  # The node of each, then -1.


def histogram_width(features: Sequence[Feature], params: SplitParams) -> int:
    return params.n_classes or 1 + (UNWEIGHTED if any(_full_sums(features, params)) else TOTAL)


def _full_sums(features: Sequence[Feature], params: SplitParams) -> list[bool]:
    for_all = params.min_unweighted > 0 or params.leaf_budget != UNLIMITED
    return [not params.n_classes and (for_all or cardinality_penalty(feature) > 0) for feature in features]


def _are_whole(numbers: np.ndarray) -> bool:
    return np.array_equal(numbers, np.floor(numbers))


def training_arrays(
    features: Sequence[Feature], params: SplitParams, class_weights: np.ndarray, table: Rows
) -> TrainingArrays:
    weights = np.empty(0) if table.weight is None else table.weight
    return TrainingArrays(
        codes=table.codes,
        classes=table.target if params.n_classes else np.empty(0, np.int16),
        targets=np.empty(0) if params.n_classes else table.target,
        weights=np.array(weights, copy=not weights.flags.writeable),
        class_weights=class_weights.copy(),
        first_bin=np.cumsum([0, *(feature.n_codes for feature in features)]).astype(np.uint32),
        categorical=np.array([feature.categorical for feature in features]),
        cardinality_penalties=np.array([cardinality_penalty(feature) for feature in features]),
        full_sums=np.array(_full_sums(features, params)),
        whole_counts=params.criterion == ENTROPY and _are_whole(class_weights) and _are_whole(weights),
    )


def new_workspace(sizes: np.ndarray, width: int, rows: np.ndarray) -> Workspace:
    """`sizes` are the features' numbers of codes, and `width` is the histogram's."""
    histogram = np.zeros((sizes.sum(), width))
    return Workspace(
        rows=rows.astype(np.uint32),
        spare_rows=np.empty(len(rows), np.uint32),
        histogram=histogram,
        flat_histogram=histogram.reshape(-1),
        present=np.empty(sizes.sum(), np.uint32),
        sizes=np.empty(sizes.sum()),
        n_present=np.empty(len(sizes), np.int64),
        seen=np.zeros(sizes.max() // 64 + 1, np.uint64),
        by_code=np.empty(sizes.max(), np.uint32),
        branches=np.empty(sizes.max(), np.int32),
        present_classes=np.empty(width, np.uint32),
        drawn=np.empty(2 * len(sizes), np.int32),
        slots=np.empty((len(sizes), 2), np.uint64),
    )


def new_scratch(sizes: np.ndarray, width: int) -> Scratch:
    return Scratch(
        sums=np.ones((4, width)),  # A regression's class weights stay 1.
        order=np.empty(sizes.max(), np.uint32),
        positions=np.empty(sizes.max()),
        cuts=np.empty((sizes.max() * max(width, 2) + 2**FEW_VALUES, 4)),
        found=np.empty((len(sizes), 7)),
    )
