"""Scoring the settings of a search on an open backend. Each learner has its own work to share among them."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace

from id3sql.api.boosting import boosted_model
from id3sql.api.fit import tree_model
from id3sql.api.fit_forest import forest_model
from id3sql.api.forest import ForestModel
from id3sql.api.model import Model
from id3sql.backends.binned.backend import BinnedBackend
from id3sql.backends.protocol import Backend
from id3sql.backends.variants import B, with_options, without_keys
from id3sql.core.data.sampling import Sample
from id3sql.core.grid import OWN_LOSS, setting_key
from id3sql.core.model.metrics import MetricAccumulator, Scores
from id3sql.core.model.nodes import Nodes
from id3sql.core.options import Options
from id3sql.training.boosting.defaults import with_defaults
from id3sql.training.boosting.learning import BoostingFit, Rounds
from id3sql.training.forests import fold_metrics, scored_forests
from id3sql.training.held_out import draws_folds, merged_by_test, plan_cv_splits, pooled_scores
from id3sql.training.learning import Learned, growth_key, learn, learn_each

_TREES_A_PASS = 48  # In place, each is a CASE in the one statement.


@dataclass(frozen=True)
class Trial:
    """A setting that has been scored."""

    options: Options
    held_out: Scores | None
    measure: float | None  # The search's scoring, over all held-out rows.
    fold_measures: Sequence[float]
    finish: Callable[[], Model]  # Its model, on all rows. Only the winner's is called.


def tree_trials(backend: Backend, settings: Sequence[Options], scoring: str) -> Iterator[Trial]:
    """Settings that differ only in depth and pruning cut their trees from the same grown ones."""
    cv_splits = plan_cv_splits(backend, backend.options)
    samples = list(itertools.chain(*cv_splits))
    groups = _grouped(settings, lambda options: growth_key(backend, options))
    # If all settings share their trees, the winner's own grows with the folds', and needs no scan of its own.
    whole = [Sample()] if len(groups) == 1 else []
    for variant, group in _in_turn(backend, groups, for_folds_only=not whole):
        by_setting = zip(group, learn_each(variant, group, [*whole, *samples]), strict=True)
        while batch := list(itertools.islice(by_setting, max(_TREES_A_PASS // len(samples), 1))):
            variant.context.progress.show("scoring the held-out rows")
            trees = [[each.tree for each in learned[len(whole) :]] for _, learned in batch]
            metrics = iter(variant.test_metrics(list(itertools.chain(*trees)), samples * len(batch)))
            for (options, learned), own in zip(batch, trees, strict=True):
                by_test = merged_by_test([[next(metrics) for _ in cv_split] for cv_split in cv_splits])
                trial = _scored(backend, by_test, scoring)
                finish = functools.partial(
                    _finish_tree,
                    variant if whole else backend,
                    options,
                    learned[0] if whole else None,
                    list(zip(own, samples, strict=True)),
                    trial[0],
                )
                yield Trial(options, *trial, finish)


def forest_trials(backend: BinnedBackend, settings: Sequence[Options], scoring: str) -> Iterator[Trial]:
    """Smaller and shallower forests are cut from the largest. Without `cv`, the winner is already grown."""
    groups = _grouped(settings, lambda options: growth_key(backend, options, forest=True))
    if backend.options.cv is None:
        for variant, group in _in_turn(backend, groups):
            for scored in scored_forests(variant, group):
                measure = scored.held_out.measure(scoring) if scored.held_out else None
                finish = functools.partial(forest_model, variant, scored)
                yield Trial(scored.options, scored.held_out, measure, (), finish)
        return
    cv_splits = plan_cv_splits(backend, backend.options)
    for variant, group in _in_turn(backend, groups):
        # A fold at a time, so that a search needs no more memory than its largest forest.
        metrics = [
            [fold_metrics(variant, group, sample, with_auc=scoring == "auc") for sample in cv_split]
            for cv_split in cv_splits
        ]
        for index, options in enumerate(group):
            by_test = merged_by_test([[by_setting[index] for by_setting in test] for test in metrics])
            finish = functools.partial(_finish_forest, backend, options)
            yield Trial(options, *_scored(backend, by_test, scoring), finish)


def boosting_trials(backend: BinnedBackend, settings: Sequence[Options], scoring: str) -> Iterator[Trial]:
    """The rows are gathered once, and fewer rounds are the first of more."""
    fit = BoostingFit(backend)
    groups = _grouped(settings, lambda options: setting_key(options, ignoring="n_estimators"))
    for variant, group in _in_turn(backend, groups):
        group = sorted(group, key=lambda options: options.n_estimators)
        limits = [options.n_estimators for options in group]
        tried = fit.try_rounds(variant, with_defaults(group[0], backend.table), limits)
        for options, rounds in zip(group, tried, strict=True):
            held_out, measure, fold_measures = rounds.held_out, None, rounds.fold_losses
            if held_out and scoring == OWN_LOSS:
                measure = rounds.held_out_losses[rounds.best]
            elif held_out:
                measure = held_out.measure(scoring)
                fold_measures = [each.measure(scoring) for each in rounds.fold_scores]
            finish = functools.partial(_finish_boosting, backend, options, fit, rounds)
            yield Trial(options, held_out, measure, fold_measures, finish)


def _grouped(settings: Sequence[Options], key: Callable[[Options], Hashable]) -> list[list[Options]]:
    groups: dict[Hashable, list[Options]] = {}
    for options in settings:
        groups.setdefault(key(options), []).append(options)
    return list(groups.values())


def _in_turn(
    backend: B, groups: Sequence[list[Options]], for_folds_only: bool = False
) -> Iterator[tuple[B, list[Options]]]:
    """Each group, with the backend under its options."""
    done, total = 0, sum(map(len, groups))
    for group in groups:
        which = f"settings {done + 1}-{done + len(group)}" if len(group) > 1 else f"setting {done + 1}"
        options = group[0]
        if for_folds_only and options.strategy == "auto":  # No one will read a statement for these roots.
            options = replace(options, strategy="kernel")
        yield with_options(backend, options, f"{which} of {total}"), group
        done += len(group)


def _scored(
    backend: Backend, by_test: Sequence[MetricAccumulator], scoring: str
) -> tuple[Scores, float, list[float]]:
    """The scores of all held-out rows, their `scoring`, and each fold's."""
    classes = backend.table.classes
    fold_measures = [each.scores(classes, "holdout").measure(scoring) for each in by_test if each.n_rows]
    held_out = pooled_scores(by_test, classes)
    return held_out, held_out.measure(scoring), fold_measures


def _for_winner(backend: B, options: Options) -> B:
    return with_options(backend, options, "the best setting")


def _finish_tree(
    backend: Backend,
    options: Options,
    learned: Learned | None,
    test_folds: Sequence[tuple[Nodes, Sample]],
    held_out: Scores,
) -> Model:
    if learned is None:
        backend = _for_winner(backend, options)
        [learned] = learn(backend, options, [Sample()])
    if not draws_folds(backend.table, options):  # Though another setting may have, to prune.
        backend = without_keys(backend)
    return tree_model(backend, options, learned, test_folds, held_out)


def _finish_forest(backend: BinnedBackend, options: Options) -> ForestModel:
    backend = _for_winner(backend, options)
    [scored] = scored_forests(backend, [options])
    return forest_model(backend, scored)


def _finish_boosting(backend: BinnedBackend, options: Options, fit: BoostingFit, rounds: Rounds) -> Model:
    backend, options = _for_winner(backend, options), with_defaults(options, backend.table)
    return boosted_model(backend, options, fit.finish(backend, options, rounds))
