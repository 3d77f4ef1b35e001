"""A boosted fit: hold out some rows, boost until their loss stops falling, and grow that many rounds."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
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
from id3sql.core.model.ensemble import n_raw_scores
from id3sql.core.model.fitted import BoostingFigures
from id3sql.core.model.metrics import Scores
from id3sql.core.model.nodes import Nodes
from id3sql.core.options import DEFAULT_HOLDOUT, Options
from id3sql.training.boosting.curves import Run, mean_losses
from id3sql.training.boosting.defaults import growth_params, with_defaults
from id3sql.training.boosting.in_step import RunsInStep
from id3sql.training.held_out import merged_by_test, plan_cv_splits, pooled_scores

_FOLDS_BELOW_ROWS = 5000  # A fifth of fewer rows is too few to stop by, so all rows take a turn.
_REFIT_BELOW_ROWS = 200_000  # A larger table does not miss its holdout.
_MAX_HELD_OUT_ROWS, _MAX_TRAINING_SAMPLE = 100_000, 10_000
_REFIT_ROUNDS = 1.1  # With all the rows, a few more rounds pay.


@dataclass(frozen=True)
class Boosted:
    trees: Sequence[Nodes]
    figures: BoostingFigures
    held_out: Scores | None
    scored_rows: Sequence[tuple[Rows, np.ndarray]]  # Each run's held-out rows, with their scores.


@dataclass(frozen=True)
class Rounds:
    """What the held-out rows say of up to some number of rounds. Without such rows, all is empty."""

    best: int = 0  # The round of least held-out loss, or without early stopping the last.
    held_out: Scores | None = None  # These four are as of that round.
    fold_scores: Sequence[Scores] = ()
    fold_losses: Sequence[float] = ()
    scored_rows: Sequence[tuple[Rows, np.ndarray]] = ()
    held_out_losses: tuple[float, ...] = ()  # By round, from round 0.
    training_losses: tuple[float, ...] = ()
    model: Run | None = None  # The one run, if it is the model itself.


def needs_keys(table: TrainingTable, options: Options) -> bool:
    """Whether rows are drawn. A table of counts is expanded too, to be boosted as its rows would be."""
    draws_folds = _holds_out(options) and (options.time is None or table.grouped)
    return draws_folds or with_defaults(options, table).subsample != 1 or options.frequency is not None


def boost(backend: BinnedBackend, options: Options) -> Boosted:
    """`options` have their defaults."""
    fit = BoostingFit(backend)
    [rounds] = fit.try_rounds(backend, options, [options.n_estimators])
    return fit.finish(backend, options, rounds)


class BoostingFit:
    """The rows that the folds and the final model share; in a search, those of every setting.

    Its methods take the backend under their own options, which have their defaults.
    """

    def __init__(self, backend: BinnedBackend) -> None:
        options, self._table = backend.options, backend.table
        self._cv_splits, self._skips_refit = _plan_cv_splits(backend, options)
        samples = [sample for cv_split in self._cv_splits for sample in cv_split]
        self._rows = BoostingRows(backend, n_raw_scores(self._table.mapper.n_classes), max(len(samples), 1))
        self._training_samples: dict[Sample, Rows] = {}
        held_out = {sample: self._held_out_rows(sample, options) for sample in samples}
        # A fold of a tiny table may have none of the rows, or all.
        self._held_out = {
            sample: rows
            for sample, rows in held_out.items()
            if rows.size and self._training_sample(sample).size
        }
        if not self._held_out and (options.time or options.holdout not in (None, "auto")):
            raise Id3SqlError("No row fell into the holdout. Raise holdout, or use cv.")

    def try_rounds(self, backend: BinnedBackend, options: Options, limits: Sequence[int]) -> list[Rounds]:
        """Boost the folds, and take stock at each of the ascending limits on the rounds."""
        if not self._held_out:
            return [Rounds() for _ in limits]
        with self._in_step(backend, options, self._held_out, self._skips_refit) as folds:
            return [self._summed_up(backend, folds.runs, folds.boost_to(limit)) for limit in limits]

    def finish(self, backend: BinnedBackend, options: Options, rounds: Rounds) -> Boosted:
        """The model, which as a rule is boosted anew on all rows."""
        model, n_rounds = rounds.model, rounds.best
        if model is None:
            n_rounds = _rounds_for_all_rows(options, rounds.best)
            no_rows = self._training_sample(Sample()).part(slice(0))
            with self._in_step(backend, options, {Sample(): no_rows}, keeps_trees=True) as whole:
                whole.boost_to(n_rounds)
            model = whole.runs[Sample()]
        figures = BoostingFigures(
            tuple(model.ensemble.base.tolist()),
            model.ensemble.link,
            held_out_losses=rounds.held_out_losses,
            training_losses=rounds.training_losses or tuple(mean_losses([model.training]).tolist()),
            is_refitted=bool(self._held_out) and not self._skips_refit,
        )
        trees = model.booster.trees[: n_rounds * len(figures.base)]
        return Boosted(trees, figures, rounds.held_out, rounds.scored_rows)

    def _summed_up(self, backend: BinnedBackend, runs: dict[Sample, Run], best: int) -> Rounds:
        rounds = Rounds(
            best,
            scored_rows=[(run.held_out.rows, run.held_out_scores(best)) for run in runs.values()],
            held_out_losses=tuple(mean_losses([run.held_out for run in runs.values()]).tolist()),
            training_losses=tuple(mean_losses([run.training for run in runs.values()]).tolist()),
            model=next(iter(runs.values())) if self._skips_refit else None,
        )
        if backend.options.validation is not None:
            return rounds
        tests = [[runs[each] for each in cv_split if each in runs] for cv_split in self._cv_splits]
        by_test = merged_by_test(
            [[run.metrics(best, backend.class_weights) for run in test] for test in tests]
        )
        classes = self._table.classes
        return replace(
            rounds,
            fold_scores=[each.scores(classes, "holdout") for each in by_test] if len(by_test) > 1 else [],
            fold_losses=[float(mean_losses([run.held_out for run in test])[best]) for test in tests if test],
            held_out=pooled_scores(by_test, classes),
        )

    def _training_sample(self, sample: Sample) -> Rows:
        if sample not in self._training_samples:
            self._training_samples[sample] = self._rows.sample(
                functools.partial(drawn_by, sample), _MAX_TRAINING_SAMPLE
            )
        return self._training_samples[sample]

    def _held_out_rows(self, sample: Sample, options: Options) -> Rows:
        if options.validation is not None:
            return validation_rows(self._table, options, _MAX_HELD_OUT_ROWS)
        return self._rows.sample(sample.test_rows, _MAX_HELD_OUT_ROWS)

    @contextmanager
    def _in_step(
        self, backend: BinnedBackend, options: Options, held_out: dict[Sample, Rows], keeps_trees: bool
    ) -> Iterator[RunsInStep]:
        """A run for each sample, with its threads and its store of rows."""
        mapper, params = self._table.mapper, growth_params(options, self._table)
        # The threads share the rows of a large table, and the folds of a small one.
        is_small = self._rows.are_in_memory and n_shards(mapper.n_rows, len(mapper.features), 2) == 1
        with Workers(n_threads(options.memory)) as workers, ExitStack() as stores:
            n_parallel = min(workers.n_threads, len(held_out)) if is_small else 1
            runs, histograms = {}, [new_histograms(params) for _ in range(n_parallel)]
            for index, (sample, rows) in enumerate(held_out.items()):
                opened = self._rows.store(
                    sample, params, histograms[index % n_parallel], Workers(1) if is_small else workers
                )
                store = stores.enter_context(opened)
                runs[sample] = Run(store, mapper, options, self._training_sample(sample), rows, keeps_trees)
            yield RunsInStep(runs, options, workers, n_parallel, backend.context.progress)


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
