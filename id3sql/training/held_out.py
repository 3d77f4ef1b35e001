"""Scoring a tree on rows that it did not see. Trees grown the same way without them stand in for it."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from id3sql.backends.binned.backend import TrainingTable
from id3sql.core.data.bin_mapper import Rows
from id3sql.core.data.sampling import Sample, even_bounds, salt_for
from id3sql.core.errors import Id3SqlError
from id3sql.core.model.metrics import MetricAccumulator, Scores, merge_accumulators
from id3sql.core.model.nodes import Nodes
from id3sql.core.options import DEFAULT_HOLDOUT, Options
from id3sql.kernel.predictor import Predictor

_AUTO_HOLDOUT_ROWS = range(100, 100_001)
# A fifth of fewer rows than this is too few to score on, so all rows take a turn.
_AUTO_FOLDS_BELOW_ROWS = 2000
_DEFAULT_FOLDS = 5


def plan_tests(table: TrainingTable, options: Options) -> list[list[Sample]]:
    """For each fold, or for the holdout, the samples whose trees score its rows."""
    salt, n_rows = salt_for("testing", options.random_state), round(table.mapper.total_weight)
    default_folds = even_bounds(min(_DEFAULT_FOLDS, table.n_groups or _DEFAULT_FOLDS))
    if options.time is not None:
        periods = range(1, len(table.mapper.period_ends) + 1)
        if not table.grouped:
            return [[Sample(period=period)] for period in periods]
        # Each later row is scored by a tree that saw neither its time nor its group.
        folds = table.folds(default_folds, salt)
        return [
            [Sample((fold,), period=period, tests_other_groups=True) for fold in folds] for period in periods
        ]
    if options.cv is not None:
        if options.cv > (table.n_groups or n_rows):
            unit, count = ("groups", table.n_groups) if table.n_groups else ("rows", n_rows)
            raise Id3SqlError(f"cv={options.cv} needs at least as many {unit}, but the table has {count}.")
        bounds = even_bounds(options.cv)
    elif options.holdout != "auto":
        bounds = [] if options.holdout is None else [0, float(options.holdout)]
    elif table.mapper.n_rows in _AUTO_HOLDOUT_ROWS or n_rows in _AUTO_HOLDOUT_ROWS:
        is_small = min(table.n_observations, table.n_groups or n_rows) < _AUTO_FOLDS_BELOW_ROWS
        bounds = default_folds if is_small else [0, DEFAULT_HOLDOUT]
    else:
        bounds = []
    return [[Sample((fold,))] for fold in table.folds(bounds, salt)] if bounds else []


def accumulator_tests(
    table: TrainingTable, tests: list[list[Sample]], trees: Sequence[Nodes]
) -> list[MetricAccumulator]:
    """A tally for each test. `trees` has one for each of their samples, in turn."""
    features = table.mapper.features
    predictors = [Predictor(features, [tree], table.class_weights, on_codes=True) for tree in trees]
    return table.engine.reduce(
        table.rows.map(functools.partial(_accumulator, predictors, tests)), merge_accumulators
    )


def held_out_evaluation(accumulators: list[MetricAccumulator], classes: Sequence[Any]) -> Scores:
    if not any(accumulator.n_rows for accumulator in accumulators):
        raise Id3SqlError("No row fell into the holdout. Raise holdout, or use cv.")
    if len(accumulators) == 1:
        return accumulators[0].scores(classes, "holdout")
    scores = [accumulator.score for accumulator in accumulators if accumulator.n_rows]
    return functools.reduce(MetricAccumulator.merge, accumulators).scores(classes, "cross-validation", scores)


def _accumulator(
    predictors: Sequence[Predictor], tests: list[list[Sample]], blocks: Iterable[Rows]
) -> Iterator[list[MetricAccumulator]]:
    accumulators = [MetricAccumulator(len(predictors[0].class_weights)) for _ in tests]
    pairs = [
        (sample, accumulator)
        for samples, accumulator in zip(tests, accumulators, strict=True)
        for sample in samples
    ]
    for block in blocks:
        for predictor, (sample, accumulator) in zip(predictors, pairs, strict=True):
            predictor.accumulate(block.take(sample.test_rows(block)), accumulator)
    yield accumulators
