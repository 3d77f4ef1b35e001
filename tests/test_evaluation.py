"""Scores against scikit-learn's, and held-out scores against what the data allows."""

import numpy as np
import pandas as pd
import pytest
from comparing import assert_same_evaluations
from generators import random_table
from sklearn import metrics

import id3sql


def fitted(n_classes, forest, **options):
    """A model, and rows that it has not seen."""
    frame = random_table(20, 900, n_classes, weights="fractional").to_pandas()
    options = {"max_depth": 4, "exclude": ["w"], "strategy": "kernel", **options}
    if forest:
        return id3sql.fit_forest(frame[:500], "y", n_estimators=7, **options), frame[500:]
    return id3sql.fit(frame[:500], "y", **options), frame[500:]


@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize("n_classes, forest", [(2, False), (4, False), (2, True), (3, True)])
def test_classification_scores_equal_scikit_learns(n_classes, forest, weight):
    model, rows = fitted(n_classes, forest)
    found, rows = model.evaluate(rows, weight), model.predict(rows, probabilities=True)
    weighted = {"sample_weight": rows.w if weight else np.ones(len(rows))}
    rates = rows[[f"probability_{label}" for label in model.classes]].to_numpy()
    matrix = metrics.confusion_matrix(rows.y, rows.prediction, **weighted)
    assert (found.scope, found.n_rows) == ("given", 400)
    assert found.accuracy == pytest.approx(metrics.accuracy_score(rows.y, rows.prediction, **weighted))
    assert found.baseline == pytest.approx(matrix.sum(axis=1).max() / matrix.sum())
    assert found.confusion.to_numpy() == pytest.approx(matrix)
    assert list(found.confusion.index) == list(found.confusion.columns) == list(model.classes)
    for own, peer in ((found.precision, metrics.precision_score), (found.recall, metrics.recall_score)):
        expected = peer(rows.y, rows.prediction, average=None, zero_division=0, **weighted)
        assert [rate or 0 for rate in own.values()] == pytest.approx(list(expected))
    assert found.log_loss == pytest.approx(metrics.log_loss(rows.y, np.maximum(rates, 1e-15), **weighted))
    areas = metrics.roc_auc_score(pd.get_dummies(rows.y), rates, **weighted)
    assert found.auc == pytest.approx(areas, abs=1e-4)  # Odds are ranked to 16 bits.


@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize("forest", [False, True])
def test_regression_scores_equal_scikit_learns(forest, weight):
    model, rows = fitted(0, forest, task="regression")
    found, rows = model.evaluate(rows, weight), model.predict(rows)
    weights = rows.w if weight else np.ones(len(rows))
    pair, weighted = (rows.y, rows.prediction), {"sample_weight": weights}
    assert found.rmse == pytest.approx(metrics.mean_squared_error(*pair, **weighted) ** 0.5)
    assert found.mae == pytest.approx(metrics.mean_absolute_error(*pair, **weighted))
    assert found.r2 == pytest.approx(metrics.r2_score(*pair, **weighted))
    assert found.baseline == pytest.approx(np.cov(rows.y, aweights=weights, ddof=0) ** 0.5)
    assert found.accuracy is found.confusion is None


def test_r2_is_right_on_rows_far_from_the_training_mean():
    model = id3sql.fit(pd.DataFrame({"x": [0, 1], "y": [0, 1e9]}), "y", task="regression", prune="none")
    rows = pd.DataFrame({"x": 1, "y": 1e9 + np.array([0, 1, 2, 3])})
    found = model.evaluate(rows)
    assert (found.r2, found.baseline) == pytest.approx((1 - 3.5 / 1.25, 1.25**0.5))


def test_auc_tells_apart_probabilities_near_one():
    counts = pd.DataFrame({"x": list("aabb"), "y": [0, 1, 0, 1], "w": [1, 10**7, 10, 10**7]})
    model = id3sql.fit(counts, "y", weight="w", min_gain=0)
    expected = metrics.roc_auc_score(counts.y, [1, 1, 0, 0], sample_weight=counts.w)
    assert model.evaluate(counts).auc == pytest.approx(expected)


def test_scores_add_up_over_blocks():
    model, rows = fitted(3, forest=False)
    many = rows[[*model.column_types, "y"]].iloc[np.tile(np.arange(400), 700)]
    assert_same_evaluations(model.evaluate(many), model.evaluate(rows.assign(w=700), "w"))


def test_regression_scores_add_up_over_blocks():
    model, rows = fitted(0, forest=False, task="regression")
    many = rows[[*model.column_types, "y"]].iloc[np.repeat(np.arange(400), 700)]
    assert_same_evaluations(model.evaluate(many), model.evaluate(rows))


def test_a_label_that_training_lacked_counts_as_wrong():
    model = id3sql.fit(pd.DataFrame({"x": ["a", "b"], "y": ["p", "q"]}), "y")
    found = model.evaluate(pd.DataFrame({"x": list("aabb"), "y": ["p", "new", "q", "q"]}))
    assert (found.accuracy, found.labels) == (0.75, ("p", "q", "new"))
    assert found.precision == {"p": 0.5, "q": 1, "new": None}
    assert found.recall == {"p": 1, "q": 1, "new": 0}
    assert model.evaluate(pd.DataFrame({"x": ["a"], "y": ["p"]})).auc is None


@pytest.mark.parametrize("task", ["classification", "regression"])
@pytest.mark.parametrize("weights", [None, "whole", "fractional"])
def test_the_training_rows_get_the_training_score(task, weights):
    table = random_table(21, 200, 0 if task == "regression" else 3, weights=weights)
    model = id3sql.fit(table, "y", task=task, max_depth=3, weight=weights and "w", strategy="kernel")
    assert model.evaluate(table).score == pytest.approx(model.training_score)


@pytest.mark.parametrize("algorithm", ["id3", "c45", "cart"])
def test_cross_validation_on_100_000_rows_of_four_binary_columns(algorithm):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.integers(2, size=(100_000, 4)), columns=list("abcd"))
    rule = frame.sum(axis=1) >= 2
    frame["y"] = rule ^ (random.random(100_000) < 0.1)
    found = id3sql.cross_validate(frame, "y", cv=5, algorithm=algorithm, strategy="kernel")
    assert (found.scope, found.n_rows) == ("cross-validation", 100_000)
    assert found.accuracy == pytest.approx((rule == frame.y).mean())
    assert found.fold_scores == pytest.approx([0.9] * 5, abs=0.008)


@pytest.mark.parametrize(
    "options, n_rows", [({"cv": 4}, 2000), ({"holdout": 0.3}, pytest.approx(600, abs=70))]
)
def test_held_out_rows_are_not_learned_from(options, n_rows):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.random((2000, 3))).assign(y=random.integers(2, size=2000))
    model = id3sql.fit(
        frame, "y", algorithm="cart", prune="none", max_bins=2000, strategy="kernel", **options
    )
    assert (model.training_score, model.root.n_rows, model.held_out.n_rows) == (1, 2000, n_rows)
    assert model.held_out.accuracy == pytest.approx(0.5, abs=0.06)


def test_random_state_changes_the_folds():
    table = random_table(22, 300)
    scores = [
        id3sql.cross_validate(table, "y", random_state=seed, strategy="kernel").fold_scores
        for seed in (0, 0, 1)
    ]
    assert scores[0] == scores[1] != scores[2]
