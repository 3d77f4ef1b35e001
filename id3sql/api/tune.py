"""Searching a grid of options for the best tree, forest or boosted model, in one read of the table."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from id3sql.api.fit import fitting
from id3sql.api.forest import ForestModel
from id3sql.api.trials import Trial, boosting_trials, forest_trials, tree_trials
from id3sql.backends.binned.backend import BinnedBackend
from id3sql.backends.protocol import Backend
from id3sql.core.data.training_table import TrainingTable
from id3sql.core.errors import Id3SqlError
from id3sql.core.grid import Grid, complexity, plan_grid, setting_key
from id3sql.core.model.scores import HIGHER_IS_BETTER
from id3sql.core.model.search import Search, SearchResult
from id3sql.core.options import Options
from id3sql.training.boosting.learning import needs_keys
from id3sql.training.forests import with_feature_count
from id3sql.training.held_out import draws_folds

_TRIALS: dict[str, Callable[[Any, Sequence[Options], str], Iterator[Trial]]] = {
    "tree": tree_trials,
    "forest": forest_trials,
    "boosting": boosting_trials,
}
_DIGITS = 10  # Scores that agree in this many differ only by the order of their sums, and tie.


def tune(
    data: Any,
    label: str,
    learner: str = "tree",
    grid: Mapping[str, Any] | None = None,
    cv: int | None = None,
    scoring: str | None = None,
    **options: Any,
) -> Any:
    """The model of best held-out `scoring` among all combinations of the grid's values, fitted on all rows.

    `learner` is "tree", "forest" or "boosting", `grid` is like {"max_depth": [4, 8]}, and `options` are the
    learner's others. Settings are scored on `cv` folds, a `holdout` or the latest rows by `time`; by default
    on three folds, or a forest out of the bag. A tie goes to the simpler setting.
    The model's `search_results` lists the settings, best first, and `best_params` has the winner's.
    Its held-out score is a little too good, since it was picked for it.
    """
    plan = plan_grid(learner, grid, cv, scoring, options)

    def draws_rows(table: TrainingTable, _: Options) -> bool:
        needs = needs_keys if learner == "boosting" else draws_folds
        return any(needs(table, each) for each in plan.settings)

    work = "search" if learner == "tree" else learner
    with fitting(data, label, _heaviest(plan.settings), work, draws_rows) as (_, backend):
        settings = _distinct_settings(backend, plan, learner)
        best, search = _ranked(_TRIALS[learner](backend, settings, plan.scoring), plan, settings)
        model = best.finish()
        # On Spark, a view that the statements read lasts as long as those in this log do.
        backend.context.log.queries.extend(model.queries)
        return replace(model, search=search)


def search_forest(
    data: Any,
    label: str,
    n_estimators: Sequence[int] = (50, 100, 200),
    max_features: Sequence[int | float | str] = ("log2", "sqrt", 0.5),
    **options: Any,
) -> ForestModel:
    """`tune`, for a forest over these two options: the one of best out-of-bag `scoring` among all pairs."""
    return tune(
        data, label, "forest", {"n_estimators": n_estimators, "max_features": max_features}, **options
    )


def _heaviest(settings: Sequence[Options]) -> Options:
    """The options by which to choose the backend: those of most work, with as many trees as any."""
    heaviest = max(settings, key=lambda each: (each.prune == "cost-complexity", each.max_depth is None))
    return replace(heaviest, n_estimators=max(each.n_estimators for each in settings))


def _distinct_settings(backend: Backend, plan: Grid, learner: str) -> list[Options]:
    """Checked against the table. A forest's `max_features` become counts, of which several may be equal."""
    settings = [replace(each, positive=backend.options.positive) for each in plan.settings]
    if learner == "forest":
        assert isinstance(backend, BinnedBackend)
        settings = [with_feature_count(each, backend) for each in settings]
    return list({setting_key(each): each for each in settings}.values())


def _ranked(trials: Iterator[Trial], plan: Grid, settings: Sequence[Options]) -> tuple[Trial, Search]:
    """Only the best trial so far is kept, since each may hold a forest."""
    position = {setting_key(each): index for index, each in enumerate(settings)}
    sign = -1 if plan.scoring in HIGHER_IS_BETTER else 1
    best: tuple[tuple[Any, ...], Trial] | None = None
    results = []
    for trial in trials:
        result = _result(trial, plan)
        loss = math.inf if result.measure is None else sign * result.measure
        rank = (float(f"{loss:.{_DIGITS}g}"), complexity(trial.options), position[setting_key(trial.options)])
        results.append((rank, result))
        if result.measure is not None and (best is None or rank < best[0]):
            best = rank, trial
    if best is None or best[1].held_out is None:
        cause = "too few rows, or of only one class" if plan.scoring == "auc" else "too few rows"
        raise Id3SqlError(f"No setting has a held-out {plan.scoring}: {cause} were held out.")
    ordered = tuple(result for _, result in sorted(results, key=lambda pair: pair[0]))
    return best[1], Search(plan.names, plan.scoring, best[1].held_out.scope, ordered)


def _result(trial: Trial, plan: Grid) -> SearchResult:
    by_fold = [each for each in trial.fold_measures if math.isfinite(each)]
    return SearchResult(
        tuple(getattr(trial.options, name) for name in plan.names),
        measure=trial.measure if trial.measure is not None and math.isfinite(trial.measure) else None,
        spread=statistics.stdev(by_fold) if len(by_fold) > 1 else None,
        score=trial.held_out.score if trial.held_out else None,
    )
