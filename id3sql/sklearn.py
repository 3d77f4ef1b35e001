"""scikit-learn estimators. Their parameters are the options of `fit`, `fit_forest` and `fit_boosting`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from id3sql.api.boosting import fit_boosting
from id3sql.api.fit import fit
from id3sql.api.fit_forest import fit_forest
from id3sql.core.errors import Id3SqlError
from id3sql.core.options import Options
from id3sql.io.sources import library_of, local_source
from id3sql.io.tasks import in_threads, row_slices
from id3sql.kernel.unseen import UnseenRows

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils import check_array, check_consistent_length, column_or_1d
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import assert_all_finite, check_is_fitted, validate_data
except ImportError as error:
    raise ImportError(
        "id3sql.sklearn needs scikit-learn 1.6 or later: pip install 'id3sql[sklearn]'"
    ) from error

__all__ = [
    "DecisionTreeClassifier",
    "DecisionTreeRegressor",
    "GBTClassifier",
    "GBTRegressor",
    "GradientBoostingClassifier",
    "GradientBoostingRegressor",
    "RandomForestClassifier",
    "RandomForestRegressor",
]


# The dataclasses write the plain keyword `__init__` that scikit-learn reads the parameters from.
@dataclass(eq=False, repr=False, kw_only=True)
class _Estimator(BaseEstimator):
    _task: ClassVar[str]
    _fit_model: ClassVar[Callable[..., Any]] = fit

    features: Any = None
    exclude: Any = None
    categorical: Any = None
    ordered: Any = None
    max_depth: int | None = None
    max_leaves: int | None = None
    min_samples_leaf: int | None = None
    min_gain: float | None = None
    max_bins: int = Options.max_bins
    monotone: Any = None
    random_state: int | np.random.RandomState | None = Options.random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """`X` is a DataFrame or an array, and may hold text, dates and missing values."""
        table = self._table(X, reset=True)
        if y is None:
            raise Id3SqlError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        names, options = self._names, self.get_params()
        label = _unused_name(str(getattr(y, "name", None) or "y"), names)
        added = {label: self._target(column_or_1d(y, warn=True))}
        if sample_weight is not None:
            weights = _weights(sample_weight)
            # To scikit-learn, a row of whole weight n is n rows.
            role = "frequency" if (weights == np.floor(weights)).all() else "weight"
            options[role] = _unused_name("sample_weight", [*names, label])
            added[options[role]] = weights
        check_consistent_length(table, *added.values())
        for option in ("features", "exclude", "categorical"):
            options[option] = _column_names(option, options[option], names)
        for option in ("ordered", "monotone"):
            if isinstance(by_column := options[option], dict):
                columns = _column_names(option, list(by_column), names) or []
                options[option] = dict(zip(columns, by_column.values(), strict=True))
        if isinstance(self.random_state, np.random.RandomState):
            options["random_state"] = self.random_state.randint(2**31 - 1)
        if self._task == "classification":  # A classifier's labels are classes, however many they are.
            options["categorical"] = [*(options["categorical"] or ()), label]
            if options["monotone"] and options["positive"] is None:  # As in scikit-learn's own estimators.
                options["positive"] = self.classes_[-1]
        labelled = local_source(table).with_columns(pa.table(added))
        self.model_: Any = type(self)._fit_model(labelled, label, task=self._task, progress=False, **options)
        return self

    @property
    def feature_importances_(self) -> np.ndarray:
        """For each column of `X`; 0 for one that was left out."""
        check_is_fitted(self)
        return self.model_.feature_importances.reindex(self._names, fill_value=0.0).to_numpy()

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _target(self, y: np.ndarray) -> np.ndarray:
        return check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")

    def _outputs(self, X: Any, probabilities: bool = False) -> np.ndarray:
        """The predictions, with each class as its index; or else the probabilities."""
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        predictor, unseen = self.model_.predictor, UnseenRows()

        def outputs_of(codes: np.ndarray) -> np.ndarray:
            found = predictor.predict_all(codes, None, with_scores=probabilities)
            unseen.add(predictor.unseen_counts(found.unseen), len(codes))
            return found.scores if probabilities else found.predicted

        parts = self._map_codes(outputs_of, X) or [outputs_of(np.empty((0, 0), np.uint8))]
        unseen.warn_if_most()
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _map_codes(self, function: Callable[[np.ndarray], np.ndarray], X: Any) -> list[np.ndarray]:
        """A function's result for each batch of `X`'s rows, as the model bins them.

        scikit-learn's checks take longer than a small prediction, so they are skipped if they would pass.
        """
        router, min_rows = self.model_.predictor.router, self.model_.predictor.rows_a_thread
        has_names = getattr(self, "feature_names_in_", None) is not None
        if type(X) is np.ndarray and X.ndim == 2 and X.dtype.kind in "fiu" and router.reads_only_floats:
            if has_names or X.shape[1] != self.n_features_in_ or len(X) == 0:
                self._checked_names(check_array(X, ensure_all_finite=False, estimator=self), reset=False)
            positions = router.positions_in(self._names)
            return in_threads(
                lambda rows: function(router.encode_matrix(X, positions, rows)), row_slices(len(X), min_rows)
            )
        is_as_fitted = has_names and type(X) is pd.DataFrame and X.columns.tolist() == self._names
        source = local_source(
            X if is_as_fitted else self._table(X, reset=False), types=self.model_.column_types
        )
        columns = [feature.column for feature in router.features]
        return source.map_cells(
            lambda cells, n_rows: function(router.encode(cells, n_rows)), columns, min_rows
        )

    def _table(self, X: Any, reset: bool) -> Any:
        """`X` as a pandas or Arrow table with the fit's column names, sharing its memory where it can."""
        is_table = bool(library_of(X)) and hasattr(type(X), "columns")
        if library_of(X) == "pyspark":
            raise Id3SqlError("X is a Spark DataFrame. Use id3sql.ml or id3sql.fit for those.")
        if not is_table:
            # Left to itself, numpy would turn the numbers of a list with text in it into text.
            dtype = object if isinstance(X, list | tuple) else None
            cells = check_array(X, dtype=dtype, ensure_all_finite=False, estimator=self, input_name="X")
            names = self._checked_names(cells, reset)
            if cells.dtype == object and not reset:  # The model's types decide, as for any pandas table.
                return pd.DataFrame(cells, columns=names)
            return pa.table([_array(column) for column in cells.T], names=names)
        if library_of(X) == "pandas":
            renamed = X.copy(deep=False)
            renamed.columns = self._checked_names(X, reset)
            return renamed
        table = local_source(X).table
        return table.rename_columns(self._checked_names(pd.DataFrame(columns=table.column_names), reset))

    def _checked_names(self, X: Any, reset: bool) -> list[str]:
        """The fit's column names. They are kept apart from `feature_names_in_`, which shap sets to None."""
        validate_data(self, X, reset=reset, skip_check_array=True)
        if reset:
            numbered = (f"x{index}" for index in range(self.n_features_in_))
            self._names = list(getattr(self, "feature_names_in_", numbered))
        return self._names


@dataclass(eq=False, repr=False, kw_only=True)
class _Classifier(ClassifierMixin, _Estimator):
    _task = "classification"

    class_weight: Any = None
    positive: Any = None

    def predict(self, X: Any) -> np.ndarray:
        chosen = self._outputs(X)
        has_all = len(self.model_.classes) == len(self.classes_)
        return (self.classes_ if has_all else self.classes_[self._class_indices()]).take(chosen)

    def predict_proba(self, X: Any) -> np.ndarray:
        """A column for each of `classes_`. `class_weight` does not tilt them."""
        scores = self._outputs(X, probabilities=True)
        if scores.shape[1] == len(self.classes_):
            return scores
        probabilities = np.zeros((len(scores), len(self.classes_)))
        probabilities[:, self._class_indices()] = scores
        return probabilities

    def _target(self, y: np.ndarray) -> np.ndarray:
        if pd.isna(y).any():
            raise Id3SqlError("Input y contains NaN or None. Drop the rows that have no label.")
        assert_all_finite(y, input_name="y")
        classes = np.sort(pd.unique(y)).astype(y.dtype)
        check_classification_targets(classes[:20])  # Given more, it warns that all of them differ.
        self.classes_ = classes
        return y

    def _class_indices(self) -> np.ndarray:
        """The model lacks a class whose rows all weigh 0."""
        return np.searchsorted(self.classes_, np.array(self.model_.classes, self.classes_.dtype))


@dataclass(eq=False, repr=False, kw_only=True)
class _Regressor(RegressorMixin, _Estimator):
    _task = "regression"

    def predict(self, X: Any) -> np.ndarray:
        return self._outputs(X)


@dataclass(eq=False, repr=False, kw_only=True)
class _Tree(_Estimator):
    prune: str | None = None
    strategy: str = "kernel"  # Searches and pipelines fit many times, and read no SQL.


@dataclass(eq=False, repr=False, kw_only=True)
class _TreeClassifier(_Classifier, _Tree):
    algorithm: str | None = None
    criterion: str | None = None


@dataclass(eq=False, repr=False, kw_only=True)
class _Boosting(_Estimator):
    _fit_model = fit_boosting

    n_estimators: int | None = None
    learning_rate: float | None = None
    subsample: float | None = None
    max_features: int | float | str | None = None
    l2_regularization: float | None = None
    early_stopping: bool = Options.early_stopping

    @property
    def n_estimators_(self) -> int:
        """The rounds that were kept."""
        check_is_fitted(self)
        return self.model_.n_rounds


@dataclass(eq=False, repr=False, kw_only=True)
class _Forest(_Tree):
    _fit_model = fit_forest

    n_estimators: int = Options.n_estimators
    max_features: int | float | str | None = None
    subspace: str = Options.subspace
    oob: bool = Options.oob

    @property
    def oob_score_(self) -> float | None:
        check_is_fitted(self)
        return self.model_.oob_score


class DecisionTreeClassifier(_TreeClassifier):
    """`id3sql.fit` for classes: ID3 unless `algorithm` says otherwise. The tree is `model_`."""


@dataclass(eq=False, repr=False, kw_only=True)
class DecisionTreeRegressor(_Regressor, _Tree):
    """`id3sql.fit` with `task="regression"`. The tree is `model_`."""


@dataclass(eq=False, repr=False, kw_only=True)
class RandomForestClassifier(_TreeClassifier, _Forest):
    """`id3sql.fit_forest` for classes. The forest is `model_`."""


@dataclass(eq=False, repr=False, kw_only=True)
class RandomForestRegressor(_Regressor, _Forest):
    """`id3sql.fit_forest` with `task="regression"`. The forest is `model_`."""


@dataclass(eq=False, repr=False, kw_only=True)
class GradientBoostingClassifier(_Classifier, _Boosting):
    """`id3sql.fit_boosting` for classes. The model is `model_`."""


@dataclass(eq=False, repr=False, kw_only=True)
class GradientBoostingRegressor(_Regressor, _Boosting):
    """`id3sql.fit_boosting` with `task="regression"`. The model is `model_`."""

    loss: str | None = None
    quantile: float | None = None


# As Spark ML, and so `id3sql.ml`, names them.
GBTClassifier, GBTRegressor = GradientBoostingClassifier, GradientBoostingRegressor


def _array(column: np.ndarray) -> pa.Array:
    try:
        return pa.array(column, from_pandas=True)
    except pa.ArrowException as error:  # scikit-learn asks for this type of error, and these words.
        raise TypeError(f"Each column of the argument must be all strings or all numbers: {error}") from error


def _weights(sample_weight: Any) -> np.ndarray:
    weights = check_array(sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.ndim != 1 or not weights.any():
        raise Id3SqlError("sample_weight must hold one weight for each row, and not all of them zero.")
    return weights


def _column_names(option: str, columns: Any, names: list[str]) -> list[str] | None:
    """Columns may be given by name or by position."""
    if columns is None:
        return None
    listed = [columns] if isinstance(columns, str | int) else columns
    try:
        return [column if isinstance(column, str) else names[column] for column in listed]
    except (IndexError, TypeError) as error:
        raise Id3SqlError(
            f"{option} must list names or positions of X's columns, not {columns!r}."
        ) from error


def _unused_name(name: str, taken: list[str]) -> str:
    while name in taken:
        name += "_"
    return name
