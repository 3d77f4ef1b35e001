"""The grid of a search: its checks, its defaults, and the settings that it stands for."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from id3sql.core.errors import Id3SqlError, listing, suggestion
from id3sql.core.options import (
    COLUMN_ROLES,
    LEARNER_OPTIONS,
    Options,
    check_choice,
    checked_option,
    checked_options,
    option_names,
    scorings_for,
)

# The scoring by a boosted model's own loss. No other suits a quantile, or a count.
OWN_LOSS = "objective"
_DEFAULT_FOLDS = 3
_MAX_SETTINGS = 10_000
# Each includes the learner's own defaults.
_DEFAULT_GRIDS: dict[str, dict[str, Any]] = {
    "tree": {"max_depth": (2, 4, 6, 8, 12, None), "min_samples_leaf": (None, 20)},
    "forest": {"n_estimators": (50, 100, 200), "max_features": ("log2", "sqrt", None, 0.5)},
    "boosting": {"max_depth": (2, 4, 6, None), "min_samples_leaf": (None, 50)},
}
_SEARCHABLE = (
    *("algorithm", "criterion", "prune", "class_weight"),
    *("max_depth", "max_leaves", "min_samples_leaf", "min_gain"),
    *("n_estimators", "max_features", "subspace"),
    *("loss", "learning_rate", "subsample", "l2_regularization", "early_stopping"),
)
_READING = ("features", "exclude", "categorical", "ordered", "monotone", "max_bins", "task", *COLUMN_ROLES)


@dataclass(frozen=True)
class Grid:
    names: tuple[str, ...]  # The options that vary.
    settings: list[Options]  # One for each combination of their values.
    scoring: str


def plan_grid(
    learner: str, grid: Mapping[str, Any] | None, cv: Any, scoring: str | None, fixed: Mapping[str, Any]
) -> Grid:
    """Every check that needs no data, so that a mistake shows before the table is read."""
    check_choice("learner", learner, LEARNER_OPTIONS)
    values = _values_by_option(learner, grid, fixed)
    fixed = {name: value for name, value in fixed.items() if value is not None}
    if isinstance(fixed.get("holdout"), str) and fixed["holdout"] == "auto":
        del fixed["holdout"]  # It may hold out nothing, and a search must.
    if cv is None and learner != "forest" and not fixed.keys() & {"holdout", "time"}:
        cv = _DEFAULT_FOLDS
    if learner == "boosting" and "validation" in fixed:
        raise Id3SqlError("A search for boosting takes no validation table. Use cv, holdout or time.")
    if learner == "forest" and "holdout" in fixed:
        raise Id3SqlError("A search for a forest takes no holdout. Use cv or time, or score out of the bag.")
    if cv is not None and "holdout" in fixed:
        raise Id3SqlError("Give cv or holdout, not both.")
    folds = None if cv is None else checked_option("cv", cv)
    settings = [
        replace(checked_options(fixed | dict(zip(values, each, strict=True)), learner), cv=folds)
        for each in itertools.product(*values.values())
    ]
    if len({each.task for each in settings}) > 1:
        raise Id3SqlError("The grid's values of loss must all be for classification, or all for regression.")
    scoring = _scoring(learner, scoring, settings)
    if learner == "forest":
        if folds is None and not settings[0].oob:
            raise Id3SqlError("A search needs oob=True, or else cv, to score its forests.")
        settings = [replace(each, scoring=scoring) for each in settings]
    return Grid(tuple(values), settings, scoring)


def setting_key(options: Options, ignoring: str = "") -> str:
    """What tells the settings of one search apart."""
    return repr([getattr(options, name) for name in _SEARCHABLE if name != ignoring])


def complexity(options: Options) -> tuple[float, ...]:
    """Of two settings that score alike, the one that is less by this wins."""
    return (
        options.n_estimators,
        math.inf if options.max_depth is None else options.max_depth,
        options.max_leaves or math.inf,
        -(options.min_samples_leaf or 0),
        -(options.min_gain or 0),
        options.prune == "none",
        options.class_weight is not None,
        -(options.l2_regularization or 0),
        options.max_features if isinstance(options.max_features, int) else math.inf,
    )


def _values_by_option(learner: str, grid: Any, fixed: Mapping[str, Any]) -> dict[str, list[Any]]:
    if grid is None:
        grid = {name: values for name, values in _DEFAULT_GRIDS[learner].items() if fixed.get(name) is None}
        if not grid:
            raise Id3SqlError(
                f"The default grid is over {' and '.join(_DEFAULT_GRIDS[learner])}, which are both fixed. "
                "Give a grid."
            )
    if not isinstance(grid, Mapping) or not grid:
        raise Id3SqlError(
            f"grid must list the values to try for each option, as in {{'max_depth': [4, 8]}}, not {grid!r}."
        )
    by_option = {}
    for name, values in grid.items():
        _check_searchable(str(name), learner)
        if fixed.get(name) is not None:
            raise Id3SqlError(f"{name} is both in the grid and a fixed option. Give it once.")
        is_one_value = isinstance(values, str | Mapping) or not isinstance(values, Iterable)
        by_option[name] = [values] if is_one_value else list(itertools.islice(values, _MAX_SETTINGS + 1))
        if not by_option[name]:
            raise Id3SqlError(f"A search needs at least one value of {name}.")
    if math.prod(map(len, by_option.values())) > _MAX_SETTINGS:
        raise Id3SqlError(f"The grid has over {_MAX_SETTINGS:,} settings. Try fewer values.")
    return by_option


def _check_searchable(name: str, learner: str) -> None:
    searchable = [each for each in _SEARCHABLE if each in option_names(learner)]
    if name in searchable:
        return
    if name in _READING:
        raise Id3SqlError(
            f"{name} cannot be in the grid: it changes how the table is read or binned, which is done once. "
            "Give it as a fixed option, in a search for each value."
        )
    if name in option_names(learner) or name in _SEARCHABLE:
        raise Id3SqlError(
            f"{name} cannot be in the grid of learner={learner!r}, which takes {listing(searchable, 20)}."
        )
    raise Id3SqlError(f"The grid names {name!r}, which is no option. {suggestion(name, searchable)}")


def _scoring(learner: str, scoring: str | None, settings: list[Options]) -> str:
    choices, losses = scorings_for(settings[0].regression), {each.loss for each in settings}
    if learner == "boosting" and len(losses) == 1:  # Two different losses cannot be compared.
        by_loss = {"absolute_error": "mae", "quantile": OWN_LOSS, "poisson": OWN_LOSS}
        choices = list(dict.fromkeys([by_loss.get(str(settings[0].loss), choices[0]), *choices, OWN_LOSS]))
    if scoring is None:
        return choices[0]
    spelling = scoring.lower().replace("-", "_") if isinstance(scoring, str) else scoring
    check_choice("scoring", spelling, choices)
    return spelling
