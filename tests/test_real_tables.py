"""Real and large tables fit as they are, and columns of many values win only by signal."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import id3sql

ALGORITHMS = ["id3", "c45", "cart"]


def texts(prefix, indices):
    return pa.array([f"{prefix}{each}" for each in range(indices.max() + 1)]).take(indices)


@pytest.mark.parametrize(
    "name, label, least, left_out",
    [
        ("titanic", "Survived", 0.74, ["PassengerId", "Name"]),
        ("adult", "income", 0.8, []),
        ("hypothyroid", "Class", 0.98, []),
        ("mushroom", "class", 0.999, []),
    ],
)
def test_real_files_fit_and_predict_as_they_are(shared, name, label, least, left_out):
    path = shared / "data" / f"{name}.csv"
    model = id3sql.fit(path, label, holdout=0.3)
    predicted = model.predict(path)
    assert list(model.summary.left_out) == left_out
    assert (predicted.prediction == predicted[label]).mean() == pytest.approx(model.training_score)
    assert model.held_out.accuracy > least


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_random_column_of_10_000_values_costs_under_a_point(shared, algorithm):
    frame = pd.read_csv(shared / "data" / "adult.csv")
    frame["noise"] = texts("n", np.random.default_rng(0).integers(10_000, size=len(frame))).to_pandas()
    train, test = frame[frame.index % 5 > 0], frame[frame.index % 5 == 0]
    noisy, plain = (
        id3sql.fit(train, "income", algorithm=algorithm, exclude=each) for each in ([], ["noise"])
    )
    assert not noisy.summary.left_out
    assert noisy.evaluate(test).accuracy > plain.evaluate(test).accuracy - 0.01


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("n_values", [10_000, 100_000])
def test_a_column_of_many_values_that_decides_the_label_is_used(algorithm, n_values):
    random = np.random.default_rng(0)
    shops, others = random.integers(n_values, size=1_100_000), random.integers(5, size=(3, 1_100_000))
    columns = {f"c{place}": texts("v", each) for place, each in enumerate(others)}
    table = pa.table({**columns, "shop": texts("s", shops), "y": random.integers(2, size=n_values)[shops]})
    model = id3sql.fit(table[:1_000_000], "y", algorithm=algorithm)
    assert model.root.feature == "shop"
    assert model.evaluate(table[1_000_000:]).accuracy > 0.999


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_simple_rule_under_30_percent_random_labels_gives_a_small_tree(algorithm):
    random = np.random.default_rng(0)
    codes, numbers = random.integers(4, size=(6, 1_000_000)), random.integers(100, size=(2, 1_000_000))
    rule = (codes[0] == 0) | ((codes[1] == 1) & (numbers[0] > 40))
    labels = np.where(random.random(1_000_000) < 0.3, random.random(1_000_000) < 0.5, rule)
    columns = {f"c{place}": texts("v", each) for place, each in enumerate(codes)}
    table = pa.table({**columns, "n0": numbers[0], "n1": numbers[1], "y": labels})
    model = id3sql.fit(table, "y", algorithm=algorithm)
    assert model.n_leaves <= 16
    assert np.array_equal(model.predict(table)["prediction"].to_numpy(), rule)


@pytest.mark.slow
def test_2000_columns_fit():
    frame = pd.DataFrame(np.random.default_rng(0).integers(3, size=(2000, 2000))).add_prefix("c")
    model = id3sql.fit(frame.assign(y=(frame.c1999 > 0) & (frame.c7 < 2)), "y")
    assert (set(model.column_types), model.training_score) == ({"c7", "c1999"}, 1)
