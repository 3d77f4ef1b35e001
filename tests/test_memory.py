"""What would exhaust memory is refused early, or done in a bounded way that gives the same answer."""

import pickle

import numpy as np
import pandas as pd
import pytest
from comparing import assert_same_evaluations
from generators import random_table
from sklearn.metrics import roc_auc_score

import id3sql
from id3sql import Id3SqlError
from id3sql.kernel.predictor import Predictor


def many_classes(n_rows, n_classes):
    random = np.random.default_rng(0)
    labels = random.integers(n_classes, size=n_rows)
    return pd.DataFrame({"x": labels + random.normal(0, 3, n_rows), "z": random.random(n_rows), "y": labels})


@pytest.mark.parametrize("grow", [id3sql.fit, id3sql.fit_forest])
def test_nodes_that_would_not_fit_are_refused(grow):
    with pytest.raises(Id3SqlError, match="nodes, more than memory_limit holds. Set max_depth"):
        grow(many_classes(20_000, 1000), "y", prune="none", memory_limit="300MB")


@pytest.mark.parametrize("strategy, n_values", [("sql", 2000), ("kernel", 30_000)])
def test_counts_that_would_not_fit_are_refused(strategy, n_values):
    table = many_classes(60_000, 300).assign(
        shop=np.random.default_rng(1).integers(n_values, size=60_000).astype(str)
    )
    with pytest.raises(Id3SqlError, match="values of 'shop' by 300 classes takes more than memory_limit"):
        id3sql.fit(table, "y", algorithm="cart", strategy=strategy, memory_limit="300MB")


@pytest.mark.parametrize(("strategy", "backend"), [("sql", "in_place"), ("kernel", "binned")])
def test_long_text_is_left_out_without_being_listed(monkeypatch, strategy, backend):
    monkeypatch.setattr(f"id3sql.backends.{backend}.profiling.MAX_TEXT_MB", 1)
    monkeypatch.setattr("id3sql.io.sources._MAX_TEXT_BYTES", 200_000)
    table = pd.DataFrame(
        {"essay": [f"{each % 1500:01000}" for each in range(6000)], "x": np.arange(6000) % 3}
    )
    model = id3sql.fit(table.assign(y=table.x > 0), "y", strategy=strategy)
    assert "free text" in model.summary.left_out["essay"] and model.training_score == 1
    with pytest.raises(Id3SqlError, match="'essay' has over .* MB of them"):
        id3sql.fit(table.assign(y=table.x > 0), "y", features=["essay"], strategy=strategy)


@pytest.mark.parametrize("algorithm, weights", [("cart", None), ("id3", None), ("cart", "fractional")])
def test_a_large_forest_predicts_the_same_from_counts_and_in_slices(monkeypatch, algorithm, weights):
    table = random_table(0, 600, 20, weights=weights)
    options = {"n_estimators": 5, "algorithm": algorithm, "weight": weights and "w", "strategy": "kernel"}
    plain = id3sql.fit_forest(table[:400], "y", **options)
    expected, plain_size = plain.predict(table, probabilities=True), len(pickle.dumps(plain.predictor))
    monkeypatch.setattr("id3sql.kernel.predictor._MAX_PLAIN_VALUES", 0)
    assert id3sql.fit_forest(table[:400], "y", **options).predict(table, probabilities=True).equals(expected)
    monkeypatch.setattr("id3sql.kernel.predictor._MAX_SCORES", 1000)
    compact = id3sql.fit_forest(table[:400], "y", **options)
    assert compact.predict(table, probabilities=True).equals(expected)
    assert_same_evaluations(compact.held_out, plain.held_out)
    if weights is None:
        assert (
            len(pickle.dumps(Predictor(plain.features, plain.nodes_by_tree, plain.class_weights)))
            < plain_size / 3
        )


def test_the_auc_of_many_classes_is_scikit_learns_to_three_places():
    table = many_classes(6000, 200)
    forest = id3sql.fit_forest(table[:3000], "y", n_estimators=5, max_depth=4)
    probabilities = forest.predict(table, probabilities=True).filter(like="probability_")
    assert forest.evaluate(table).auc == pytest.approx(
        roc_auc_score(pd.get_dummies(table.y), probabilities), abs=1e-3
    )
