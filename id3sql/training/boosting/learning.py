"""A boosted fit: hold out some rows, boost until their loss stops falling, and grow that many rounds."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

import numpy as np

from id3sql.backends.binned.backend import BinnedBackend
from id3sql.backends.binned.boosting.in_memory import Workers, n_shards
from id3sql.backends.binned.boosting.placing import BoostingRows, drawn_by
from id3sql.backends.binned.boosting.store import new_histograms
from id3sql.backends.binned.boosting.validation import validation_rows
from id3sql.backends.private_duckdb import n_threads
from id3sql.core.data.bin_mapper import Rows
from id3sql.core.data.sampling import Sample
from id3sql.core.data.training_table import TrainingTable
from id3sql.core.errors import Id3SqlError
from id3sql.core.model.fitted import BoostingFigures
from id3sql.core.model.metrics import Scores
from id3sql.core.model.nodes import Nodes
from id3sql.core.options import DEFAULT_HOLDOUT, Options
from id3sql.training.boosting.curves import Run, has_converged, mean_losses, n_raw_scores
from id3sql.training.boosting.defaults import growth_params, with_defaults
from id3sql.training.held_out import merged_scores, plan_cv_splits

_FOLDS_BELOW_ROWS = 5000  # A fifth of fewer rows is too few to stop by, so all rows take a turn.
_REFIT_BELOW_ROWS = 200_000  # A larger table does not miss its holdout.
_MAX_HELD_OUT_ROWS, _MAX_TRAINING_SAMPLE = 100_000, 10_000
_ROUNDS_AT_ONCE = 5  # For a small table's folds, between the threads' meetings.
_REFIT_ROUNDS = 1.1  # With all the rows, a few more rounds pay.


@dataclass(frozen=True)
class Boosted:
    trees: Sequence[Nodes]
    figures: BoostingFigures
    held_out: Scores | None
    scored_rows: Sequence[tuple[Rows, np.ndarray]]  # Each run's held-out rows, with their scores.


def needs_keys(table: TrainingTable, options: Options) -> bool:
    """Whether rows are drawn. A table of counts is expanded too, to be boosted as its rows would be."""
    draws_folds = _holds_out(options) and (options.time is None or table.grouped)
    return draws_folds or with_defaults(options, table).subsample != 1 or options.frequency is not None


def boost(backend: BinnedBackend, options: Options) -> Boosted:
    """`options` have their defaults."""
    cv_splits, skips_refit = _plan_cv_splits(backend, options)
    with Workers(n_threads(options.memory)) as workers:
        fit = _Fit(backend, options, workers, n_stores=max(sum(map(len, cv_splits)), 1))
        held_out = {sample: fit.held_out_rows(sample) for cv_split in cv_splits for sample in cv_split}
        # A fold of a tiny table may have none of the rows, or all.
        held_out = {
            sample: rows
            for sample, rows in held_out.items()
            if rows.size and fit.training_sample(sample).size
        }
        if not held_out and (options.time or options.holdout not in (None, "auto")):
            raise Id3SqlError("No row fell into the holdout. Raise holdout, or use cv.")
        runs, n_rounds = (
            fit.boost_in_step(held_out, options.n_estimators, skips_refit) if held_out else ({}, 0)
        )
        scores = None
        if runs and options.validation is None:
            by_test = [
                [runs[each].metrics(n_rounds, backend.class_weights) for each in cv_split if each in runs]
                for cv_split in cv_splits
            ]
            scores = merged_scores(by_test, backend.table.classes)
        shown = list(runs.values())
        scored_rows = [(run.held_out.rows, run.held_out_scores(n_rounds)) for run in shown]
        if skips_refit and runs:
            model = shown[0]
        else:
            n_rounds = _rounds_for_all_rows(options, n_rounds)
            no_rows = fit.training_sample(Sample()).part(slice(0))
            model = fit.boost_in_step({Sample(): no_rows}, n_rounds, keeps_trees=True)[0][Sample()]
    figures = BoostingFigures(
        tuple(model.ensemble.base.tolist()),
        model.ensemble.link,
        held_out_losses=tuple(mean_losses([run.held_out for run in shown]).tolist()),
        training_losses=tuple(mean_losses([run.training for run in shown or [model]]).tolist()),
        is_refitted=bool(runs) and not skips_refit,
    )
    return Boosted(model.booster.trees[: n_rounds * len(figures.base)], figures, scores, scored_rows)


class _Fit:
    """What the boosting of the folds and of the final model share."""

    def __init__(self, backend: BinnedBackend, options: Options, workers: Workers, n_stores: int) -> None:
        self._backend, self._options, self._workers = backend, options, workers
        self._mapper = backend.table.mapper
        self._params = growth_params(options, backend.table)
        self._rows = BoostingRows(backend, n_raw_scores(self._mapper.n_classes), n_stores)
        self._training_samples: dict[Sample, Rows] = {}

    def training_sample(self, sample: Sample) -> Rows:
        if sample not in self._training_samples:
            self._training_samples[sample] = self._rows.sample(
                functools.partial(drawn_by, sample), _MAX_TRAINING_SAMPLE
            )
        return self._training_samples[sample]

    def held_out_rows(self, sample: Sample) -> Rows:
        if self._options.validation is not None:
            return validation_rows(self._backend.table, self._options, _MAX_HELD_OUT_ROWS)
        return self._rows.sample(sample.test_rows, _MAX_HELD_OUT_ROWS)

    def boost_in_step(
        self, held_out: dict[Sample, Rows], max_rounds: int, keeps_trees: bool
    ) -> tuple[dict[Sample, Run], int]:
        """Boost the samples in step. Also returns the round of least held-out loss, or else the last."""
        options, workers, mapper = self._options, self._workers, self._mapper
        # The threads share the rows of a large table, and the folds of a small one.
        is_small = self._rows.are_in_memory and n_shards(mapper.n_rows, len(mapper.features), 2) == 1
        n_parallel = min(workers.n_threads, len(held_out)) if is_small else 1
        with ExitStack() as stores:
            runs, histograms = {}, [new_histograms(self._params) for _ in range(n_parallel)]
            for index, (sample, rows) in enumerate(held_out.items()):
                opened = self._rows.store(
                    sample, self._params, histograms[index % n_parallel], Workers(1) if is_small else workers
                )
                store = stores.enter_context(opened)
                runs[sample] = Run(store, mapper, options, self.training_sample(sample), rows, keeps_trees)
            return runs, self._add_rounds(list(runs.values()), max_rounds, n_parallel)

    def _add_rounds(self, runs: list[Run], max_rounds: int, n_parallel: int) -> int:
        options, progress = self._options, self._backend.context.progress

        def add_rounds(thread: int, count: int) -> None:
            for run in runs[thread::n_parallel]:
                run.add_rounds(count, self._workers)

        # The rule is applied round by round, so how many rounds are added at once changes nothing.
        at_once, best = _ROUNDS_AT_ONCE if n_parallel > 1 else 1, 1
        for done in range(0, max_rounds, at_once):
            self._workers.map(
                functools.partial(add_rounds, count=min(at_once, max_rounds - done)), n_parallel
            )
            held_out, stops = mean_losses([run.held_out for run in runs]), False
            for last in range(done + 1, runs[0].n_rounds + 1):
                may_stop = options.early_stopping and len(held_out) > 0
                best = best if may_stop and held_out[best] <= held_out[last] else last
                if stops := may_stop and has_converged(held_out[: last + 1], options.learning_rate or 1.0):
                    break
            for run in runs:
                run.forget_all_but(best, last)
            detail = f", held-out loss {held_out[last]:.4g}" if len(held_out) else f" of {max_rounds:,}"
            progress.show(f"round {last:,}{detail}")
            if stops:
                break
        return best


def _rounds_for_all_rows(options: Options, best_round: int) -> int:
    if not options.early_stopping:
        return options.n_estimators
    return min(round(best_round * _REFIT_ROUNDS) or Options.n_estimators, options.n_estimators)


def _holds_out(options: Options) -> bool:
    asked = options.cv is not None or options.holdout is not None or options.time is not None
    return options.validation is None and (options.early_stopping or asked)


def _plan_cv_splits(backend: BinnedBackend, options: Options) -> tuple[list[list[Sample]], bool]:
    """The samples that are boosted to choose the rounds, and whether the one of them is the model itself."""
    table, skips_refit = backend.table, False
    if not _holds_out(options):
        return [] if options.validation is None else [[Sample()]], True
    if options.time is None and options.cv is None and options.holdout in (None, "auto"):
        n_rows = table.n_observations
        if n_rows < _FOLDS_BELOW_ROWS:
            options = replace(options, cv=min(5, table.n_groups or round(table.mapper.total_weight)))
        elif n_rows < _REFIT_BELOW_ROWS or table.n_groups:
            options = replace(options, holdout=DEFAULT_HOLDOUT)
        else:
            options, skips_refit = replace(options, holdout=min(0.1, _MAX_HELD_OUT_ROWS / n_rows)), True
    return plan_cv_splits(backend, options), skips_refit
