"""With no option, a tree is small where there is little to learn, and its probabilities can be believed."""

import json

import numpy as np
import pandas as pd
import pytest
from comparing import nodes_of
from generators import random_table
from sklearn.metrics import r2_score, roc_auc_score

import id3sql

ALGORITHMS = ["id3", "c45", "cart"]


def fit(table, **options):
    return id3sql.fit(table, "y", strategy="kernel", **options)


def noise(n_rows, seed=0):
    random = np.random.default_rng(seed)
    table = pd.DataFrame(random.normal(size=(n_rows, 4))).add_prefix("n")
    for n_values in (2, 5, 10):
        table[f"t{n_values}"] = random.integers(n_values, size=n_rows).astype(str)
    return table.assign(y=random.random(n_rows) < 0.5)


@pytest.mark.parametrize("algorithm", ["id3", "cart"])
@pytest.mark.parametrize("n_rows, n_classes", [(300, 2), (50_000, 2), (20_000, 6)])
def test_noise_ends_within_a_few_levels_and_leaves_one_leaf(algorithm, n_rows, n_classes):
    table = noise(n_rows).assign(y=np.random.default_rng(1).integers(n_classes, size=n_rows))
    model = id3sql.fit(table, "y", algorithm=algorithm, strategy="sql")
    assert model.n_leaves == 1 and "prune='none'" in model.summary.one_leaf_reason
    assert len(model.queries) <= 4


@pytest.mark.parametrize("algorithm", ["id3", "cart"])
def test_an_exclusive_or_is_found_under_a_split_that_does_not_pay(algorithm):
    table = pd.DataFrame(np.random.default_rng(0).random((50_000, 2)) < 0.5, columns=["a", "b"])
    model = fit(table.assign(y=table.a ^ table.b), algorithm=algorithm)
    assert (model.n_leaves, model.training_score) == (4, 1)


@pytest.mark.parametrize("shape", ["weighted", "repeated"])
def test_uneven_weights_and_repeated_rows_are_not_taken_for_more_evidence(shape):
    table = noise(1000)
    if shape == "weighted":
        model = fit(table.assign(w=np.random.default_rng(1).lognormal(0, 1.5, 1000)), weight="w")
    else:
        model = fit(pd.concat([table] * 10))
    assert model.n_leaves == 1


@pytest.mark.parametrize("class_weight", [None, "balanced"])
@pytest.mark.parametrize("learner", [*ALGORITHMS, "forest"])
def test_probabilities_are_never_0_or_1_and_agree_with_the_prediction(learner, class_weight):
    table = random_table(1, 400, 4).to_pandas()
    options = {"prune": "none", "class_weight": class_weight, "strategy": "kernel"}
    if learner == "forest":
        model = id3sql.fit_forest(table, "y", n_estimators=3, **options)
    else:
        model = id3sql.fit(table, "y", algorithm=learner, **options)
    predicted = model.predict(table, probabilities=True)
    probabilities = predicted.filter(like="probability_").to_numpy()
    assert 1e-5 < probabilities.min() < probabilities.max() < 1 - 1e-5
    assert probabilities.sum(axis=1) == pytest.approx(1)
    steered = (probabilities * model.class_weights).round(12)
    assert list(predicted.prediction) == [model.classes[best] for best in steered.argmax(axis=1)]


def test_counts_and_rules_show_the_true_rates():
    table = pd.DataFrame({"x": list("a" * 30 + "b"), "y": list("p" * 30 + "q")})
    model = fit(table)
    assert [(node.counts, node.prediction) for node in nodes_of(model)[1:]] == [
        ({"p": 30, "q": 0}, "p"),
        ({"p": 0, "q": 1}, "q"),
    ]
    assert list(model.rules().rate) == list(model.rules(table).training_rate) == [1, 1]
    assert "100% q (1 row, predicts q)" in str(model)
    assert 0.5 < model.predict(table, probabilities=True).probability_q.iloc[-1] < 0.7


@pytest.mark.parametrize("n_values", [20, 30, 64, 65, 500])
def test_random_text_loses_to_a_weak_signal(n_values):
    table = noise(2000)
    table["y"] = np.random.default_rng(1).random(2000) < np.where(table.t2 == "0", 0.45, 0.55)
    table["random"] = np.random.default_rng(2).integers(n_values, size=2000).astype(str)
    ranked = id3sql.rank_features(table[["random", "t2", "y"]], "y")
    assert list(ranked.feature) == ["t2", "random"]
    forest = id3sql.fit_forest(table, "y", n_estimators=20, strategy="kernel")
    assert forest.feature_importances["random"] < 0.05


def test_columns_of_up_to_ten_values_compete_on_their_whole_gain():
    for seed in range(5):
        ranked = id3sql.rank_features(noise(60, seed).filter(regex="t|y"), "y")
        assert ranked.gain.is_monotonic_decreasing


def planted(n_values, n_rows, seed):
    """Rows with a text column of many values beside two of noise, and the number of each row's value."""
    random = np.random.default_rng(seed)
    codes = random.integers(n_values, size=n_rows)
    shop = pd.Categorical.from_codes(codes, [f"s{each}" for each in range(n_values)])
    return pd.DataFrame({"shop": shop, "x": random.random(n_rows), "b": random.random(n_rows) < 0.5}), codes


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("n_values", [65, 1000])
def test_many_values_that_carry_a_rare_outcome_do_as_well_as_their_rates(algorithm, n_values):
    table, codes = planted(n_values, 1_000_000, 0)
    risks = np.random.default_rng(1).lognormal(size=n_values)
    table["y"] = np.random.default_rng(2).random(len(table)) < 0.001 * risks[codes] / risks.mean()
    train, test = table[::2], table[1::2]
    rates = np.bincount(codes[::2], train.y) / np.bincount(codes[::2])
    assert (
        fit(train, algorithm=algorithm).evaluate(test).auc > roc_auc_score(test.y, rates[codes[1::2]]) - 0.03
    )


@pytest.mark.parametrize("n_values", [65, 1000])
def test_many_values_that_carry_a_heavy_tailed_label_do_as_well_as_their_means(n_values):
    table, codes = planted(n_values, 100_000, 0)
    table["y"] = np.random.default_rng(1).lognormal(
        np.random.default_rng(2).normal(0, 0.7, n_values)[codes], 1
    )
    train, test = table[::2], table[1::2]
    means = np.bincount(codes[::2], train.y) / np.bincount(codes[::2])
    assert fit(train, task="regression").evaluate(test).r2 > r2_score(test.y, means[codes[1::2]]) - 0.05


@pytest.mark.parametrize("filler", [0, np.nan, -999])
@pytest.mark.parametrize("n_present", [40, 20_000])
def test_a_sparse_column_keeps_its_signal(filler, n_present):
    random = np.random.default_rng(0)
    refund = np.concatenate([random.lognormal(4, 1.5, n_present), np.full(400_000, filler)])
    table = pd.DataFrame({"amount": random.random(len(refund)), "refund": refund, "y": refund > 0})
    recall = fit(table, max_bins=100).evaluate(table).recall[True]
    assert recall == 1 if n_present == 40 or filler != -999 else recall > 0.999


def test_one_columns_type_does_not_move_anothers_thresholds():
    random = np.random.default_rng(0)
    table = pd.DataFrame({"x": random.normal(size=90_000), "code": random.integers(50, size=90_000)})
    table["y"] = (table.x > 0.3).astype(int)
    variants = [table.astype(types) for types in ({}, {"code": float}, {"code": str}, {"y": str})]
    edges = [fit(each, max_depth=1).features[0].edges.tolist() for each in variants]
    assert len(edges[0]) > 200 and edges[1:] == edges[:-1]


def test_integers_and_their_floats_get_the_same_thresholds():
    table = pd.DataFrame({"x": np.random.default_rng(0).integers(10**6, size=90_000)})
    table["y"] = table.x > 400_000
    assert fit(table).root == fit(table.astype({"x": float})).root


@pytest.mark.parametrize("grow", [id3sql.fit, id3sql.fit_forest])
def test_a_model_lists_no_values_of_the_columns_that_it_does_not_use(grow, tmp_path, monkeypatch):
    monkeypatch.setattr("id3sql.api.storage._PACKED_FROM_BYTES", 10**9)  # Compression would hide them.
    table = noise(4000).assign(
        y=lambda rows: rows.n0 > 0, email=[f"p{i % 1000}@example.com" for i in range(4000)]
    )
    table["salary"] = 987_654_000 + np.arange(4000) % 7
    model = grow(table, "y", max_depth=1, **({} if grow is id3sql.fit else {"max_features": "all"}))
    model.save(tmp_path / "m.json")
    for text in ((tmp_path / "m.json").read_text(), model.to_html(), json.dumps(model.describe())):
        assert "@example.com" not in text and "98765400" not in text
    if grow is id3sql.fit:
        assert "p0@example.com" in str(id3sql.load(tmp_path / "m.json").show_work(table))
