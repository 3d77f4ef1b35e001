"""Cross-validation and holdout scores: each from a tree grown the same way without the scored rows."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any

from id3sql.backends.protocol import Backend
from id3sql.core.data.sampling import Sample, even_bounds, salt_for
from id3sql.core.data.training_table import TrainingTable
from id3sql.core.errors import Id3SqlError
from id3sql.core.model.metrics import MetricAccumulator, Scores
from id3sql.core.model.nodes import Nodes
from id3sql.core.options import DEFAULT_HOLDOUT, Options
from id3sql.training.learning import pruning_method

_AUTO_HOLDOUT_ROWS = range(100, 100_001)
# A fifth of fewer rows than this is too few to score on, so all rows take a turn.
_AUTO_FOLDS_BELOW_ROWS = 2000
_DEFAULT_FOLDS = 5


def plan_cv_splits(backend: Backend, options: Options) -> list[list[Sample]]:
    """For each fold, or for the holdout, the samples whose trees score its rows."""
    bounds = _fold_bounds(backend.table, options)
    folds = backend.folds(bounds, salt_for("testing", options.random_state)) if bounds else []
    if options.time is None:
        return [[Sample((fold,))] for fold in folds]
    # With groups, each later row is scored by a tree that saw neither its time nor its group.
    return [
        [Sample((fold,), period=period, tests_other_groups=True) for fold in folds] or [Sample(period=period)]
        for period in range(1, len(backend.table.mapper.period_ends) + 1)
    ]


def held_out_scores(backend: Backend, cv_splits: list[list[Sample]], trees: Sequence[Nodes]) -> Scores:
    """`trees` has one for each of the splits' samples, in turn."""
    by_sample = iter(backend.test_metrics(trees, [sample for cv_split in cv_splits for sample in cv_split]))
    by_test = merged_by_test([list(itertools.islice(by_sample, len(cv_split))) for cv_split in cv_splits])
    return pooled_scores(by_test, backend.table.classes)


def merged_by_test(by_sample: Sequence[Sequence[MetricAccumulator]]) -> list[MetricAccumulator]:
    """From the metrics of each test's samples. A test is a fold, a period or the holdout."""
    return [functools.reduce(MetricAccumulator.merge, test) for test in by_sample if test]


def pooled_scores(by_test: Sequence[MetricAccumulator], classes: Sequence[Any]) -> Scores:
    """Of all the tests' rows. The first accumulator takes in the others."""
    if not any(metrics.n_rows for metrics in by_test):
        raise Id3SqlError("No row fell into the holdout. Raise holdout, or use cv.")
    if len(by_test) == 1:
        return by_test[0].scores(classes, "holdout")
    scores = [metrics.score for metrics in by_test if metrics.n_rows]
    return functools.reduce(MetricAccumulator.merge, by_test).scores(classes, "cross-validation", scores)


def draws_folds(table: TrainingTable, options: Options) -> bool:
    """Whether a single tree's fit draws any, to score the tree or to prune it."""
    prunes_on_folds = pruning_method(table, options) == "cost-complexity" and options.validation is None
    return prunes_on_folds or bool(_fold_bounds(table, options))


def _fold_bounds(table: TrainingTable, options: Options) -> list[float]:
    """The shares of the rows at which the test folds start and end."""
    n_rows = round(table.mapper.total_weight)
    default_folds = even_bounds(min(_DEFAULT_FOLDS, table.n_groups or _DEFAULT_FOLDS))
    if options.time is not None:
        return default_folds if table.grouped else []
    if options.cv is not None:
        if options.cv > (table.n_groups or n_rows):
            unit, count = ("groups", table.n_groups) if table.n_groups else ("rows", n_rows)
            raise Id3SqlError(f"cv={options.cv} needs at least as many {unit}, but the table has {count}.")
        return even_bounds(options.cv)
    if options.holdout != "auto":
        return [] if options.holdout is None else [0, float(options.holdout)]
    if table.mapper.n_rows not in _AUTO_HOLDOUT_ROWS and n_rows not in _AUTO_HOLDOUT_ROWS:
        return []
    is_small = min(table.n_observations, table.n_groups or n_rows) < _AUTO_FOLDS_BELOW_ROWS
    return default_folds if is_small else [0, DEFAULT_HOLDOUT]
