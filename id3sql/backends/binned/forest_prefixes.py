"""Scoring the first trees of a forest, at several sizes, on rows that none of its trees has seen."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from id3sql.backends.binned.backend import BinnedBackend
from id3sql.core.data.bin_mapper import Rows
from id3sql.core.data.sampling import Sample
from id3sql.core.model.metrics import MetricAccumulator, merge_accumulators
from id3sql.core.model.nodes import Nodes
from id3sql.core.model.outputs import decide
from id3sql.kernel.predictor import Predictor


def prefix_metrics(
    backend: BinnedBackend, trees: Sequence[Nodes], fold: Sample, sizes: Sequence[int], with_auc: bool
) -> list[MetricAccumulator]:
    """For each of the ascending sizes, on the test rows of `fold`. Each tree is walked once."""
    parts = [backend.predictor(trees[start:stop]) for start, stop in itertools.pairwise([0, *sizes])]
    score = functools.partial(_score, parts, fold, sizes, with_auc)
    return backend.engine.reduce(backend.rows.blocks.map(score), merge_accumulators)


def _score(
    parts: Sequence[Predictor], fold: Sample, sizes: Sequence[int], with_auc: bool, blocks: Iterable[Rows]
) -> Iterator[list[MetricAccumulator]]:
    class_weights = parts[0].class_weights
    accumulators = [MetricAccumulator(len(class_weights), with_auc) for _ in sizes]
    for block in blocks:
        tested = block.take(fold.test_rows(block))
        for rows in map(tested.part, parts[0].slices(tested.size)):
            totals = np.zeros((rows.size, parts[0].n_outputs))
            for predictor, size, metrics in zip(parts, sizes, accumulators, strict=True):
                predictor.add_values(rows.codes, totals)
                scores = totals / size
                metrics.add(rows, scores, decide(scores, class_weights))
    yield accumulators
