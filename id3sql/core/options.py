"""The options of a fit: their defaults, and the checks that need no data."""

from __future__ import annotations

import dataclasses
import math
import numbers
import re
from collections.abc import Hashable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any

from id3sql.core.errors import Id3SqlError, listing, suggestion
from id3sql.core.limits import MAX_BINS
from id3sql.core.machine import default_memory_limit

CHOICES = {
    "algorithm": ("id3", "c45", "cart"),
    "task": ("classification", "regression"),
    "criterion": ("entropy", "gini", "variance"),
    "prune": ("none", "mdl", "error", "cost-complexity"),
    "strategy": ("auto", "sql", "kernel"),
    "subspace": ("uniform", "proportional", "strong", "weak", "weighted"),
    "scoring": ("log_loss", "accuracy", "auc", "mse", "mae", "r2"),
    "loss": ("log_loss", "squared_error", "absolute_error", "quantile", "poisson"),
}
_REGRESSION_SCORINGS = ("mse", "mae", "r2")
# The options that name a column which is read, but is no feature.
COLUMN_ROLES = ("weight", "frequency", "group", "time")
DEFAULT_HOLDOUT = 0.2
_TREE_RULES = ("algorithm", "criterion", "prune", "strategy")
_ENSEMBLE = ("n_estimators", "max_features")
_BOOSTING = ("loss", "quantile", "learning_rate", "subsample", "l2_regularization", "early_stopping")
# By learner, the options that not all of them take.
LEARNER_OPTIONS = {
    "tree": (*_TREE_RULES, "cv", "holdout"),
    "forest": (*_TREE_RULES, *_ENSEMBLE, "subspace", "oob", "permutation_importance", "scoring"),
    "boosting": (*_ENSEMBLE, *_BOOSTING, "cv", "holdout"),
}
_LEAST = {"max_depth": 0, "max_leaves": 1, "min_samples_leaf": 1, "max_bins": 2, "n_estimators": 1, "cv": 2}
# A saved model does not hold these. Most steer the work or score it; the last two are saved in other forms.
_NOT_SAVED = ("validation", "strategy", "progress", "memory_limit", "task_memory", "cv", "holdout")
_NOT_SAVED_AS_OPTIONS = (*_NOT_SAVED, "class_weight", "ordered")
_MAX_ROUNDS_WHEN_STOPPING = 2000


@dataclass(frozen=True)
class Options:
    """docs/usage.md describes each option. `None` stands for the default that suits the algorithm."""

    algorithm: str = "id3"
    task: str = "classification"
    criterion: str = "entropy"
    features: tuple[str, ...] | None = None
    exclude: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    ordered: Mapping[str, Sequence[Any]] | None = None
    weight: str | None = None
    frequency: str | None = None
    group: str | None = None
    time: str | None = None
    class_weight: str | Mapping[Any, float] | None = None
    positive: Any = None
    monotone: Mapping[str, int] | None = None
    max_depth: int | None = None
    max_leaves: int | None = None
    min_samples_leaf: int | None = None
    min_gain: float | None = None
    max_bins: int = 255
    prune: str | None = None
    validation: Any = None
    random_state: int = 0
    cv: int | None = None
    holdout: float | str | None = None
    strategy: str = "auto"
    progress: bool | None = None
    memory_limit: int | None = None
    task_memory: int = 400 * 2**20
    n_estimators: int = 100
    max_features: int | float | str | None = None
    subspace: str = "uniform"
    oob: bool = True
    permutation_importance: bool = False
    scoring: str | None = None
    loss: str | None = None
    quantile: float | None = None
    learning_rate: float | None = None
    subsample: float | None = None
    l2_regularization: float | None = None
    early_stopping: bool = True

    @property
    def regression(self) -> bool:
        return self.task == "regression"

    @property
    def memory(self) -> int:
        return self.memory_limit or default_memory_limit()

    @property
    def role_columns(self) -> dict[str, str]:
        """The column of each of `COLUMN_ROLES` that has one."""
        return {role: getattr(self, role) for role in COLUMN_ROLES if getattr(self, role) is not None}

    def n_candidates(self, n_features: int) -> int:
        """`max_features` as a count. Its default is a forest's."""
        wanted = self.max_features or (1 / 3 if self.regression else "sqrt")
        if isinstance(wanted, str):
            by_name = {"sqrt": math.sqrt(n_features), "log2": math.log2(n_features), "all": n_features}
            wanted = math.ceil(by_name[wanted])
        elif isinstance(wanted, float):
            wanted = round(wanted * n_features)
        return min(max(wanted, 1), n_features)

    def to_save(self, learner: str) -> dict[str, Any]:
        saved = option_names(learner) - set(_NOT_SAVED_AS_OPTIONS)
        kept = {name: value for name, value in vars(self).items() if name in saved}
        return {name: list(value) if isinstance(value, tuple) else value for name, value in kept.items()}


def option_names(learner: str) -> set[str]:
    not_for_all = {name for names in LEARNER_OPTIONS.values() for name in names}
    return {field.name for field in dataclasses.fields(Options)} - not_for_all | set(LEARNER_OPTIONS[learner])


def checked_options(given: Mapping[str, Any], learner: str = "tree") -> Options:
    known, forest = option_names(learner), learner == "forest"
    if given.get("time") is not None:  # The bag cannot tell how a forest does on later rows.
        known.add("holdout")
    for name in given:
        if name not in known:
            raise Id3SqlError(f"There is no option {name!r} here. {suggestion(name, sorted(known))}")
    values = {name: checked_option(name, value) for name, value in given.items() if value is not None}
    if learner == "boosting":
        _set_boosting_defaults(values)
    regression = values.get("task") == "regression"
    needs_cart = learner != "tree" or regression or values.get("monotone")
    algorithm = values.setdefault("algorithm", "cart" if needs_cart else "id3")
    criteria = ["variance"] if regression else ["gini", "entropy"] if algorithm == "cart" else ["entropy"]
    if forest:  # Entropy measures a little better there, and sees a rare class sooner.
        criteria = criteria[::-1]
    if regression and algorithm != "cart":
        raise Id3SqlError(f"Regression needs algorithm='cart', not {algorithm!r}.")
    if values.setdefault("criterion", criteria[0]) not in criteria:
        raise Id3SqlError(
            f"criterion={values['criterion']!r} does not suit this fit, which takes {listing(criteria)}. "
            "Gini needs algorithm='cart', and variance needs task='regression'."
        )
    if forest:
        scorings = scorings_for(regression)
        check_choice("scoring", values.setdefault("scoring", scorings[0]), scorings)
    options = Options(**values)
    _check_together(options)
    return options


def scorings_for(regression: bool) -> list[str]:
    """The default is first."""
    return [each for each in CHOICES["scoring"] if (each in _REGRESSION_SCORINGS) == regression]


def _set_boosting_defaults(values: dict[str, Any]) -> None:
    """Those that need no table. training/boosting/defaults.py has the rest."""
    by_task = "squared_error" if values.get("task") == "regression" else "log_loss"
    loss = values.setdefault("loss", "quantile" if "quantile" in values else by_task)
    task = "classification" if loss == "log_loss" else "regression"
    if values.setdefault("task", task) != task:
        raise Id3SqlError(f"loss={loss!r} is for {task}, not for task={values['task']!r}.")
    if "validation" in values and values.keys() & {"cv", "holdout"}:
        raise Id3SqlError("validation says which rows stop the rounds. Leave out cv and holdout.")
    if loss == "quantile":
        values.setdefault("quantile", 0.5)
    elif "quantile" in values:
        raise Id3SqlError(f"quantile goes with loss='quantile'; loss={loss!r} ignores it.")
    if values.get("early_stopping", True):
        values.setdefault("n_estimators", _MAX_ROUNDS_WHEN_STOPPING)


def check_choice(name: str, value: object, choices: Iterable[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise Id3SqlError(f"{name} must be one of {listing(choices)}, not {value!r}.")


def checked_option(name: str, value: Any) -> Any:
    if name in CHOICES:
        if isinstance(value, str):
            spelling = value.lower().replace("_", "-").replace(".", "")
            by_spelling = {each.replace("_", "-"): each for each in CHOICES[name]}
            value = by_spelling.get(spelling) or by_spelling.get(f"{spelling}-error", value)
        check_choice(name, value, CHOICES[name])
    elif name in _LEAST or name == "random_state":
        least = _LEAST.get(name, 0)
        if not _is_number(value) or value != int(value) or value < least:
            raise Id3SqlError(f"{name} must be a whole number of at least {least}, not {value!r}.")
        return int(value)
    elif name in ("features", "exclude", "categorical"):
        names = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
        return tuple(dict.fromkeys(map(str, names)))
    elif name in ("memory_limit", "task_memory"):
        return _bytes(name, value)
    elif name in ("min_gain", "l2_regularization"):
        if not (_is_number(value) and value >= 0):
            raise Id3SqlError(f"{name} must be a number of at least 0, not {value!r}.")
        return float(value)
    elif name in ("learning_rate", "subsample", "quantile"):
        if not (_is_number(value) and 0 < value <= 1) or (name, value) == ("quantile", 1):
            top = "below 1" if name == "quantile" else "at most 1"
            raise Id3SqlError(f"{name} must be a number above 0 and {top}, not {value!r}.")
        return float(value)
    elif name == "monotone":
        return _directions(value)
    elif name == "holdout" and value != "auto" and not (_is_number(value) and 0 < value < 1):
        raise Id3SqlError(f"holdout must be a share between 0 and 1, such as 0.2, not {value!r}.")
    elif name == "ordered":
        return _levels(value)
    elif name == "max_features":
        return _max_features(value)
    elif name == "class_weight":
        positive = isinstance(value, Mapping) and all(
            _is_number(each) and each > 0 for each in value.values()
        )
        if not positive and not (isinstance(value, str) and value == "balanced"):
            raise Id3SqlError(
                f"class_weight must be 'balanced' or a positive weight by class, not {value!r}."
            )
    elif name in ("progress", "oob", "permutation_importance", "early_stopping"):
        if not isinstance(value, Hashable) or value not in (True, False):
            raise Id3SqlError(f"{name} must be True or False, not {value!r}.")
        return bool(value)
    elif name in COLUMN_ROLES and not isinstance(value, str):
        raise Id3SqlError(f"{name} must be the name of a column of the table.")
    return value


def _levels(ordered: Any) -> dict[str, tuple[Any, ...]]:
    def is_listing(levels: Any) -> bool:
        return isinstance(levels, Iterable) and not isinstance(levels, str | Set | Mapping)

    if not isinstance(ordered, Mapping) or not all(map(is_listing, ordered.values())):
        raise Id3SqlError(
            f"ordered must list each column's levels, lowest first, as in {{'size': ['S', 'M', 'L']}}, "
            f"not {ordered!r}."
        )
    return {str(name): tuple(levels) for name, levels in ordered.items()}


def _directions(monotone: Any) -> dict[str, int] | None:
    if not isinstance(monotone, Mapping) or not all(
        _is_number(each) and each in (-1, 0, 1) for each in monotone.values()
    ):
        raise Id3SqlError(
            f"monotone must give each column 1 (rising) or -1 (falling), as in {{'income': -1}}, "
            f"not {monotone!r}."
        )
    return {str(name): int(direction) for name, direction in monotone.items() if direction} or None


def _max_features(value: Any) -> int | float | str:
    if _is_number(value) and isinstance(value, numbers.Integral) and int(value) >= 1:
        return int(value)
    if _is_number(value) and 0 < value <= 1:
        return float(value)
    if not isinstance(value, str) or value not in ("sqrt", "log2", "all"):
        raise Id3SqlError(
            f"max_features must be a count, a share up to 1.0, 'sqrt', 'log2' or 'all', not {value!r}."
        )
    return str(value)


def _check_together(options: Options) -> None:
    if options.max_bins > MAX_BINS:
        raise Id3SqlError(
            f"max_bins may be at most {MAX_BINS:,}; the default of 255 is nearly always enough."
        )
    if options.regression and options.class_weight is not None:
        raise Id3SqlError("class_weight has no meaning in regression. Use weight for row weights.")
    if options.regression and options.positive is not None:
        raise Id3SqlError("positive names a class, but this is a regression. Leave it out.")
    if options.monotone and options.algorithm != "cart":
        raise Id3SqlError(f"monotone needs algorithm='cart', not {options.algorithm!r}.")
    if options.regression and options.prune in ("mdl", "error"):
        raise Id3SqlError(
            f"prune={options.prune!r} counts classes. For regression use prune='cost-complexity'."
        )
    if options.validation is not None and options.prune not in (None, "cost-complexity"):
        raise Id3SqlError(f"validation serves prune='cost-complexity'; prune={options.prune!r} ignores it.")
    if options.cv is not None and options.holdout not in (None, "auto"):
        raise Id3SqlError("Give cv or holdout, not both.")


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)


def _bytes(name: str, size: Any) -> int:
    match = re.fullmatch(r"(\d+\.?\d*) ?([kmgt]?)i?b?", str(size).strip().lower())
    if match is None or float(match[1]) <= 0:
        raise Id3SqlError(f"{name} must be a number of bytes or a size such as '2GB', not {size!r}.")
    return math.ceil(float(match[1]) * 1024 ** " kmgt".index(match[2] or " "))
