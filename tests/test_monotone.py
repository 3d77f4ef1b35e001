"""`monotone` holds for what every learner finally predicts, and a true constraint costs little."""

import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from generators import random_table
from sklearn.metrics import roc_auc_score

import id3sql
from id3sql import Id3SqlError

LEVELS = list("cadb")
# Values at, between and beyond those that `random_table` draws.
SWEEPS = {
    "float": np.arange(-2.5, 3.5, 1 / 16).tolist(),
    "integer": list(range(-12, 60, 2)),
    "date": [datetime.date(1969, 12, 15) + datetime.timedelta(days) for days in range(45)],
    "text": LEVELS,
    "boolean": [False, True],
}
LEARNERS = {
    "tree": (id3sql.fit, {}),
    "unpruned": (id3sql.fit, {"prune": "none", "strategy": "kernel"}),
    "by-cost": (id3sql.fit, {"prune": "cost-complexity", "max_leaves": 12, "strategy": "kernel"}),
    "forest": (id3sql.fit_forest, {"n_estimators": 5, "strategy": "kernel"}),
    "boosting": (id3sql.fit_boosting, {"n_estimators": 15, "early_stopping": False, "subsample": 0.8}),
}


def largest_breach(model, table, name, direction):
    rows, values = table.slice(0, 120), SWEEPS[name]
    swept = rows.take(np.repeat(np.arange(len(rows)), len(values)))
    swept = swept.set_column(swept.column_names.index(name), name, pa.array(values * len(rows)))
    scored = model.predict(swept, probabilities=bool(model.classes))
    scores = scored[f"probability_{model.positive}" if model.classes else "prediction"].to_numpy()
    return -(direction * np.diff(scores.reshape(len(rows), -1))).min()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("n_classes", [2, 0])
@pytest.mark.parametrize("learner", LEARNERS)
def test_no_sweep_finds_a_breach(learner, n_classes, seed):
    fit, options = LEARNERS[learner]
    table = random_table(seed, 300, n_classes)
    directions = dict(zip(SWEEPS, np.random.default_rng(seed).choice([-1, 1], 5).tolist(), strict=True))
    options = {**options, "ordered": {"text": LEVELS}, "monotone": directions, "progress": False}
    options |= {"positive": [None, "k0", "k1"][seed % 3]} if n_classes else {"task": "regression"}
    options |= {"quantile": 0.7} if learner == "boosting" and not n_classes and seed % 2 else {}
    model = fit(table, "y", **options)
    # Other rows have combinations, gaps and categories that training did not.
    for rows in (table, random_table(seed + 100, 120, n_classes, gaps=0.3)):
        for name, direction in directions.items():
            assert largest_breach(model, rows, name, direction) <= 1e-15, name


@pytest.mark.parametrize("learner", ["unpruned", "forest", "boosting"])
def test_the_sweep_finds_breaches_without_the_constraint(learner):
    fit, options = LEARNERS[learner]
    table = random_table(0, 300)
    model = fit(table, "y", **options, **({} if learner == "boosting" else {"algorithm": "cart"}))
    assert min(largest_breach(model, table, "float", direction) for direction in (-1, 1)) > 0.001


def credit(seed, n_rows):
    random = np.random.default_rng(seed)
    income, debt, age, noise = random.normal(size=(4, n_rows))
    region = random.integers(5, size=n_rows)
    score = debt - income * (1 + (age > 0)) + np.abs(age) + np.array([-1, 0, 1, 0.5, -0.5])[region] - 2.5
    columns = {"income": income, "debt": debt, "age": age, "noise": noise, "region": region.astype(str)}
    return pd.DataFrame(
        {**columns, "y": np.where(random.random(n_rows) < 1 / (1 + np.exp(-score)), "bad", "good")}
    )


@pytest.mark.parametrize(
    ("fit", "options"),
    [
        (id3sql.fit, {"algorithm": "cart"}),
        (id3sql.fit_forest, {"n_estimators": 30}),
        (id3sql.fit_boosting, {}),
    ],
)
def test_a_true_constraint_costs_little_and_is_saved(fit, options, tmp_path):
    train, test = credit(0, 8000), credit(1, 20_000)

    def auc(model):
        return roc_auc_score(test.y == "bad", model.predict(test, probabilities=True).probability_bad)

    free, held = (fit(train, "y", monotone=each, **options) for each in (None, {"income": -1, "debt": 1}))
    assert auc(held) > auc(free) - 0.005
    held.save(tmp_path / "model.json")
    loaded = id3sql.load(tmp_path / "model.json")
    assert auc(loaded) == auc(held)
    assert "the probability of bad never falls with debt, never rises with income" in str(loaded)


@pytest.mark.parametrize("fit", [id3sql.fit, id3sql.fit_forest, id3sql.fit_boosting])
@pytest.mark.parametrize(
    ("n_classes", "monotone", "words"),
    [
        (2, {"text": 1}, "'text', whose categories have no order"),
        (2, {"flaot": 1}, "'flaot', which is not a feature. Did you mean 'float'"),
        (2, {"y": 1}, "'y', which is not a feature"),
        (2, {"float": 2}, "must give each column 1"),
        (2, ["float"], "must give each column 1"),
        (3, {"float": 1}, "'y' has 3 classes"),
    ],
)
def test_refusals(fit, n_classes, monotone, words):
    with pytest.raises(Id3SqlError, match=words):
        fit(random_table(0, 60, n_classes), "y", monotone=monotone)


@pytest.mark.parametrize("algorithm", ["id3", "c45"])
def test_a_branch_per_value_cannot_be_constrained(algorithm):
    with pytest.raises(Id3SqlError, match=f"monotone needs algorithm='cart', not '{algorithm}'"):
        id3sql.fit(random_table(0, 60), "y", algorithm=algorithm, monotone={"float": 1})


@pytest.mark.parametrize(
    ("labels", "positive"),
    [
        ([0, 1, 1], 1),
        ([False, True, True], True),
        (["No", "Yes", "Yes"], "Yes"),
        (["bad", "good", "good"], "bad"),
    ],
)
def test_the_default_positive_class(labels, positive):
    table = pd.DataFrame({"x": [1.0, 2.0, 3.0] * 10, "y": labels * 10})
    for fit in (id3sql.fit, id3sql.fit_boosting):
        assert fit(table, "y").positive == positive
