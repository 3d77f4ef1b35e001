import pickle
import runpy
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.base import clone, is_classifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import (
    check_class_weight_classifiers,
    check_dataframe_column_names_consistency,
    check_estimator,
)

import id3sql
from id3sql.sklearn import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    GBTClassifier,
    GBTRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)


@pytest.fixture(scope="module")
def churn():
    return pd.read_csv(Path(__file__).parents[1] / "sample_data" / "churn.csv", parse_dates=["signup_date"])


@pytest.fixture
def X(churn):
    return churn.drop(columns="churned")


@pytest.mark.slow
@pytest.mark.parametrize(
    "estimator",
    [
        DecisionTreeClassifier(),
        DecisionTreeRegressor(),
        RandomForestClassifier(n_estimators=5),
        RandomForestRegressor(n_estimators=5),
        GBTClassifier(n_estimators=30, learning_rate=0.3),
        GBTRegressor(n_estimators=30, learning_rate=0.3),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_scikit_learns_own_checks_pass(estimator):
    results = check_estimator(estimator, on_fail=None, on_skip=None)
    failed = {each["check_name"]: each["exception"] for each in results if each["status"] == "failed"}
    if is_classifier(estimator):
        # Weights cannot change the class of a pure leaf. The check prevents those in scikit-learn's own
        # trees by min_weight_fraction_leaf; min_samples_leaf does the same here.
        failed.pop("check_class_weight_classifiers", None)
        check_class_weight_classifiers("", clone(estimator).set_params(min_samples_leaf=10))
    assert failed == {}
    assert len(results) > 40
    check_dataframe_column_names_consistency(type(estimator).__name__, estimator)


def test_a_raw_frame_gives_the_model_that_fit_gives(churn, X):
    before = X.copy()
    estimator = DecisionTreeClassifier(algorithm="c45", max_depth=3).fit(X, churn.churned)
    model = id3sql.fit(churn, "churned", algorithm="c45", max_depth=3)
    expected = model.predict(X, probabilities=True)
    assert estimator.model_.root == model.root
    assert estimator.predict(X).tolist() == expected.prediction.tolist()
    assert np.array_equal(estimator.predict_proba(X), expected[["probability_no", "probability_yes"]])
    importances = pd.Series(estimator.feature_importances_, estimator.feature_names_in_)
    assert importances.to_dict() == {"customer_id": 0, **model.feature_importances}
    pd.testing.assert_frame_equal(X, before)


def test_forests_and_regressors_give_the_models_that_the_functions_give(churn):
    X, y = churn.drop(columns="monthly_charge"), churn.monthly_charge
    forest = RandomForestRegressor(n_estimators=3, max_depth=3, random_state=4).fit(X, y)
    model = id3sql.fit_forest(churn, y.name, task="regression", n_estimators=3, max_depth=3, random_state=4)
    assert np.array_equal(forest.predict(X), model.predict(X).prediction)
    assert forest.oob_score_ == model.oob_score
    assert DecisionTreeRegressor(max_depth=2).fit(X, y).model_.root.feature == "internet"


@pytest.mark.parametrize("kind", ["list", "array", "unnamed", "arrow", "polars"])
def test_text_numbers_and_gaps_keep_their_kinds_in_any_container(kind):
    rows = [["a", 1], ["a", 2], ["a", 10], ["b", 2], [None, 1], ["a", None]] * 3
    y = [0, 0, 1, 1, 1, 1] * 3
    table = pa.table(dict(zip("uv", zip(*rows, strict=True), strict=True)))
    X = {
        "list": lambda: rows,
        "array": lambda: np.array(rows, object),
        "unnamed": lambda: pd.DataFrame(rows),
        "arrow": lambda: table,
        "polars": lambda: pytest.importorskip("polars").from_arrow(table),
    }[kind]()
    estimator = DecisionTreeClassifier().fit(X, y)
    assert [feature.categorical for feature in estimator.model_.features] == [True, False]
    assert estimator.predict(X).tolist() == y


def test_columns_may_have_the_names_that_the_wrapper_would_use():
    X = pd.DataFrame({"y": list("aabb"), "sample_weight": 1, "prediction": 2}, index=[9, 3, 3, 1])
    estimator = DecisionTreeClassifier().fit(X, [True, True, False, False], sample_weight=[1, 2, 3, 4])
    assert estimator.predict(X).tolist() == [True, True, False, False]
    assert estimator.model_.root.counts == {False: 7, True: 3}


def test_columns_are_named_or_numbered_in_options():
    X, y = np.array([[1, 5], [2, 6], [3, 7]] * 2), [0, 1, 0] * 2
    estimator = DecisionTreeClassifier(categorical=[0], exclude="x1").fit(X, y)
    assert len(estimator.model_.root.children) == 3
    with pytest.raises(id3sql.Id3SqlError, match="categorical must list names or positions"):
        DecisionTreeClassifier(categorical=[2]).fit(X, y)


def test_a_class_without_weight_keeps_its_column_of_probabilities():
    X = [[0], [1], [2]]
    estimator = DecisionTreeClassifier().fit(X, ["a", "b", "c"], sample_weight=[2, 0, 2])
    probabilities = estimator.predict_proba([[0], [2]])
    assert probabilities.argmax(axis=1).tolist() == [0, 2]
    assert probabilities[:, 1].tolist() == [0, 0]
    assert estimator.predict([[2]]).tolist() == ["c"]


def test_a_missing_label_is_refused():
    with pytest.raises(ValueError, match="Drop the rows that have no label"):
        DecisionTreeClassifier().fit([[0], [1]], ["a", None])


def test_a_grid_search_over_a_pipeline_pickles(churn, X):
    pipeline = make_pipeline(RandomForestClassifier(n_estimators=3, oob=False))
    search = GridSearchCV(pipeline, {"randomforestclassifier__max_depth": [0, 4]}, cv=2, scoring="roc_auc")
    search.fit(X, churn.churned)
    assert search.best_params_ == {"randomforestclassifier__max_depth": 4}
    assert np.array_equal(pickle.loads(pickle.dumps(search)).predict_proba(X), search.predict_proba(X))


@pytest.mark.parametrize(
    ("module", "package", "extra"),
    [
        ("sklearn.py", "sklearn", "sklearn"),
        ("mlflow.py", "mlflow", "mlflow"),
        ("ml/__init__.py", "pyspark", "spark"),
    ],
)
def test_a_wrapper_without_its_extra_says_what_to_install(module, package, extra, monkeypatch):
    for name in [package, *(name for name in sys.modules if name.startswith(f"{package}."))]:
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(ImportError, match=rf"pip install 'id3sql\[{extra}\]'"):
        runpy.run_path(str(Path(id3sql.__file__).parent / module))


def test_an_estimator_predicts_arrays_once_shap_has_removed_its_column_names():
    X = pd.DataFrame({"a": [0.5, 1.5] * 9, "b": list("ppq") * 6})
    y = (X.a > 1) & (X.b == "p")
    tree = DecisionTreeClassifier().fit(X, y)
    tree.feature_names_in_ = None  # As shap's KernelExplainer does.
    assert list(tree.predict(X.to_numpy())) == list(y)


def test_an_estimator_converts_cells_and_reports_unseen_ones(caplog):
    tree = DecisionTreeClassifier().fit([["0"], ["1"], ["3+"]], ["a", "b", "c"])
    assert list(tree.predict([[1], [" 3+"], [0]])) == ["b", "c", "a"]
    assert not caplog.messages
    tree.predict([["x"], ["y"], ["0"]])
    assert "2 of 3 rows met a value" in caplog.text


def test_whole_weights_are_repeated_rows():
    X, y, counts = np.array([[0], [0], [1], [1]]), np.array(list("abab")), np.array([90, 10, 20, 80])
    weighted = DecisionTreeClassifier().fit(X, y, sample_weight=counts)
    repeated = DecisionTreeClassifier().fit(X.repeat(counts, axis=0), y.repeat(counts))
    assert weighted.model_.root.n_rows == 200
    assert np.array_equal(weighted.predict_proba(X), repeated.predict_proba(X))


def test_a_boosted_estimator_constrains_the_last_class(churn, X):
    y = churn.churned.map({"yes": "gone", "no": "stays"})
    estimator = GBTClassifier(n_estimators=20, monotone={"support_calls": -1}).fit(X, y)
    model = id3sql.fit_boosting(X.assign(y=y), "y", n_estimators=20, monotone={"support_calls": 1})
    assert (estimator.n_estimators_, model.positive) == (model.n_rounds, "gone")
    expected = model.predict(X, probabilities=True).probability_gone
    np.testing.assert_array_equal(estimator.predict_proba(X)[:, 0], expected)
