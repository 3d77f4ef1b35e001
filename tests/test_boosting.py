"""Boosting against scikit-learn and a naive reference, and what must not change a model."""

import os
import signal
import threading

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from generators import as_copies, random_table, shuffled
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import log_loss, mean_pinball_loss, roc_auc_score

import id3sql
from id3sql import Id3SqlError
from id3sql.backends.binned.boosting import in_memory, streamed
from id3sql.core.progress import Progress

FIXED = {"n_estimators": 8, "early_stopping": False, "min_samples_leaf": 5}
# By name, the classes of the table and the options.
LOSSES = {
    "two": (2, {}),
    "three": (3, {}),
    "squared": (0, {"task": "regression"}),
    "quantile": (0, {"quantile": 0.8}),
}


def boost(table, **options):
    return id3sql.fit_boosting(table, "y", progress=False, **options)


def scores(model, table):
    scored = model.predict(table, probabilities=bool(model.classes))
    scored = scored.to_pandas() if isinstance(scored, pa.Table) else scored
    return scored.filter(like="probability_" if model.classes else "prediction").to_numpy()


def assert_same_models(first, second):
    assert first.figures == second.figures
    for one, other in zip(first.nodes_by_tree, second.nodes_by_tree, strict=True):
        for name in ("feature", "threshold_bits", "missing_branch", "codes", "stats", "gain"):
            np.testing.assert_array_equal(getattr(one, name), getattr(other, name))


def numeric(seed=0, n_rows=600):
    """A table with gaps, and a score that depends on it."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame(random.normal(size=(n_rows, 5)).round(1), columns=list("abcde"))
    signal = table.a + np.sin(2 * table.b) + table.c * table.d + random.normal(size=n_rows) / 2
    table.loc[random.random(n_rows) < 0.1, "c"] = np.nan
    return table, signal.to_numpy()


@pytest.mark.parametrize("size", [{"max_leaves": 12}, {"max_depth": 3}])
@pytest.mark.parametrize("kind", ["two", "three", "squared_error", "poisson", "weighted", "monotone"])
def test_predictions_equal_scikit_learns(kind, size):
    table, signal = numeric()
    labels = {
        "three": np.digitize(signal, [-1, 1]),
        "squared_error": signal,
        "poisson": np.random.default_rng(1).poisson(np.exp(signal / 2)),
    }
    y = labels.get(kind, signal > 0)
    shared = {"learning_rate": 0.2, "min_samples_leaf": 15, "l2_regularization": 0.5, "early_stopping": False}
    shared |= {"loss": kind} if kind in ("squared_error", "poisson") else {}
    weights = np.where(np.arange(len(y)) % 2, 0.5, 1.5) if kind == "weighted" else None
    ours = {"weighted": {"weight": "w"}, "monotone": {"monotone": {"a": 1}}}.get(kind, {})
    if kind == "monotone":  # scikit-learn only estimates a bounded leaf's gain, so keep clear of the bounds.
        size = {"max_depth": 1}
    model = boost(
        table.assign(y=y, **({"w": weights} if kind == "weighted" else {})),
        n_estimators=20,
        **shared,
        **size,
        **ours,
    )
    peer = (HistGradientBoostingRegressor if "loss" in shared else HistGradientBoostingClassifier)(
        max_iter=20,
        max_leaf_nodes=size.get("max_leaves"),
        max_depth=size.get("max_depth"),
        monotonic_cst=ours.get("monotone"),
        **shared,
    ).fit(table, y, sample_weight=weights)
    expected = peer.predict(table)[:, None] if "loss" in shared else peer.predict_proba(table)
    np.testing.assert_allclose(scores(model, table), expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(("options", "share"), [({"loss": "absolute"}, 0.5), ({"quantile": 0.9}, 0.9)])
def test_a_leaf_is_a_quantile_of_its_residuals(options, share):
    table, y = numeric()
    settings = {"early_stopping": False, "learning_rate": 1, "max_depth": 2, **options}
    model = boost(table.assign(y=y), n_estimators=1, **settings)
    assert model.figures.base[0] == np.quantile(y, share, method="inverted_cdf")
    by_leaf = pd.Series(y).groupby(scores(model, table)[:, 0])
    assert len(by_leaf) > 2
    for value, rows in by_leaf:
        assert value == pytest.approx(np.quantile(rows, share, method="inverted_cdf"), abs=1e-5)


def test_a_quantile_covers_its_share_of_new_rows():
    (table, y), (new, new_y) = numeric(0, 3000), numeric(1, 3000)
    model = boost(table.assign(y=y), quantile=0.9)
    predicted = scores(model, new)[:, 0]
    assert 0.85 < np.mean(new_y <= predicted) < 0.93
    held_out = model.learning_curve.held_out_loss.min()
    assert mean_pinball_loss(new_y, predicted, alpha=0.9) == pytest.approx(held_out, rel=0.15)


@pytest.mark.parametrize("weights", [None, "fractional"])
@pytest.mark.parametrize("kind", LOSSES)
def test_row_order_threads_and_place_change_nothing(kind, weights, monkeypatch):
    n_classes, options = LOSSES[kind]
    table = random_table(3, 400, n_classes, weights=weights)
    options = {**options, **({"weight": "w"} if weights else {}), "n_estimators": 4, "holdout": 0.25}
    options |= {"max_leaves": 7, "min_samples_leaf": 3, "subsample": 0.7, "max_features": 4}
    alone = boost(table, **options)
    assert max(tree.n_leaves for tree in alone.nodes_by_tree) == 7
    monkeypatch.setattr("id3sql.io.sources.block_rows", lambda n_columns: 150)
    monkeypatch.setattr("id3sql.backends.binned.row_keys.block_rows", lambda n_columns: 150)
    assert_same_models(alone, boost(shuffled(table), memory_limit=1000, **options))
    monkeypatch.setattr(in_memory, "_MIN_ROWS_A_SHARD", 10)
    monkeypatch.setattr(in_memory, "_MIN_CELLS_A_SHARD", 10)
    monkeypatch.setattr("id3sql.training.boosting.learning.n_threads", lambda memory: 3)
    assert_same_models(alone, boost(shuffled(table, 1), **options))


def test_a_node_of_more_rows_than_a_cell_can_count():
    table = pd.DataFrame({"x": np.arange(140_000) % 140_000 < 100_000})
    model = boost(
        table.assign(y=table.x * 3.0), task="regression", learning_rate=1, **{**FIXED, "n_estimators": 1}
    )
    assert sorted(model.nodes_by_tree[0].rows) == [40_000, 100_000, 140_000]
    np.testing.assert_allclose(scores(model, table)[:, 0], table.x * 3.0, atol=1e-9)


def test_passes_survive_the_loss_of_their_files_and_leave_none(tmp_path, monkeypatch):
    monkeypatch.setenv("SPARK_LOCAL_DIRS", str(tmp_path))
    table, end_round, n_removed = random_table(1, 300), streamed.StreamedStore.end_round, []

    def lose_files(store, trees):
        end_round(store, trees)
        if len(trees) % 3 == 0:
            n_removed.extend(path.unlink() for path in tmp_path.glob("*/*/scores-*"))

    monkeypatch.setattr(streamed.StreamedStore, "end_round", lose_files)
    assert_same_models(boost(table, **FIXED), boost(table, memory_limit=1000, **FIXED))
    assert n_removed and not list(tmp_path.iterdir())


def test_a_frequency_is_that_many_copies():
    table = random_table(5, 200, weights="whole", duplicates=0)
    assert_same_models(boost(table, frequency="w", n_estimators=10), boost(as_copies(table), n_estimators=10))


@pytest.mark.parametrize("kind", LOSSES)
def test_the_training_curve_is_the_loss_of_predict(kind):
    """So the rows go the same way in growing as in predicting, those that a tree did not draw too."""
    n_classes, options = LOSSES[kind]
    table = random_table(2, 500, n_classes)
    model = boost(table, subsample=0.3, ordered={"text": list("badc")}, **FIXED, **options)
    y, predicted = table["y"].to_numpy(), scores(model, table)
    if n_classes:
        expected = log_loss(y, predicted)
    else:
        expected = (
            np.mean((y - predicted[:, 0]) ** 2)
            if kind == "squared"
            else mean_pinball_loss(y, predicted, alpha=0.8)
        )
    assert model.learning_curve.training_loss.iloc[-1] == pytest.approx(expected, rel=1e-9)


def test_it_stops_on_a_validation_table():
    (table, y), (other, other_y) = numeric(), numeric(1)
    validation = (other + 0.03).assign(y=other_y > 0)  # Values between the training table's.
    model = boost(table.assign(y=y > 0), validation=validation, learning_rate=0.3)
    curve = model.learning_curve.held_out_loss
    assert model.n_rounds == curve.idxmin() < len(curve) - 1
    assert curve.min() == pytest.approx(log_loss(validation.y, scores(model, validation)))
    assert (model.held_out.scope, model.held_out.log_loss) == ("validation", pytest.approx(curve.min()))
    assert model.nodes_by_tree[0].rows[0] > 0.7 * len(table)


def test_early_stopping_keeps_groups_together():
    random = np.random.default_rng(0)
    group = np.repeat(np.arange(100), 10)
    x = random.normal(size=100)[group] + random.normal(size=1000) / 1000
    table = pd.DataFrame({"g": group, "x": x, "y": (random.random(100) < 0.5)[group]})
    leaking, grouped = boost(table.drop(columns="g"), n_estimators=60), boost(table, group="g")
    assert leaking.held_out.auc > 0.9 and grouped.held_out.auc < 0.65
    assert grouped.n_rounds < 15


def test_early_stopping_holds_out_the_latest_rows():
    random = np.random.default_rng(0)
    day, x = np.arange(1000), random.normal(size=1000)
    model = boost(pd.DataFrame({"day": day, "x": x, "y": (x > 0) ^ (day >= 800)}), time="day")
    assert model.held_out.n_rows == 200 and model.held_out.accuracy < 0.5
    assert model.n_rounds == 1 and model.figures.is_refitted


@pytest.mark.parametrize("n_values", [40, 1000])
def test_many_valued_columns_give_their_signal_and_not_their_noise(n_values):
    def table(seed):
        random = np.random.default_rng(seed)
        x, (real, noise) = random.normal(size=6000), random.integers(n_values, size=(2, 6000))
        score = x + 1.5 * np.random.default_rng(9).normal(size=n_values)[real]
        columns = {"x": x, "real": real.astype(str), "noise": noise.astype(str)}
        return pd.DataFrame({**columns, "y": random.random(6000) < 1 / (1 + np.exp(-score))})

    def auc(**options):
        return roc_auc_score(table(1).y, scores(boost(table(0), **options), table(1))[:, 1])

    with_noise = auc()
    assert with_noise > auc(exclude=["noise"]) - 0.005
    assert with_noise > auc(features=["x"]) + 0.06


@pytest.mark.parametrize(("scale", "offset"), [(1e-100, 0), (1e100, 0), (1, 1e9)])
@pytest.mark.parametrize("loss", ["squared", "absolute"])
def test_a_labels_units_change_nothing(scale, offset, loss):
    table, y = numeric()
    plain, moved = (boost(table.assign(y=each), loss=loss, **FIXED) for each in (y, y * scale + offset))
    np.testing.assert_allclose((scores(moved, table) - offset) / scale, scores(plain, table), atol=1e-4)


def test_an_outlier_does_not_end_the_rounds():
    (table, y), (new, new_y) = numeric(0, 1500), numeric(1)
    spoilt = np.where(np.arange(len(y)) % 150, y, 1e8)
    clean, robust = (boost(table.assign(y=each), loss="absolute", holdout=0.2) for each in (y, spoilt))
    errors = [np.abs(scores(model, new)[:, 0] - new_y).mean() for model in (clean, robust)]
    assert errors[1] < 1.05 * errors[0]


def test_a_joins_copies_are_regularised_as_one_row():
    table, signal = numeric(n_rows=300)
    table, options = table.assign(y=signal > 0), {**FIXED, "l2_regularization": 5}
    once, joined = (boost(each, subsample=0.9999, **options) for each in (table, pd.concat([table] * 20)))
    np.testing.assert_allclose(scores(joined, table), scores(once, table), atol=1e-6)


def test_a_small_rate_is_learnt_as_a_count_is():
    table, signal = numeric()
    scaled = [table.assign(y=np.exp(signal / 2) * unit) for unit in (0.1, 1e-6)]
    counts, rates = (
        boost(each, loss="poisson", validation=each, subsample=1, n_estimators=30) for each in scaled
    )
    np.testing.assert_allclose(scores(rates, table) * 1e5, scores(counts, table), rtol=0.01)


def test_a_light_row_among_huge_counts_gets_no_leaf():
    table = pd.DataFrame({"x": [0.0, 1.0, 2.0], "y": [0.0, 1.0, 1000.0], "n": [10**7, 10**7, 1]})
    model = boost(
        table, task="regression", frequency="n", **{**FIXED, "min_samples_leaf": 10, "n_estimators": 1}
    )
    assert model.nodes_by_tree[0].n_leaves == 2


def test_an_unlisted_level_in_validation_goes_as_in_predict():
    table = pd.DataFrame({"x": list("aaabc" * 40), "y": [0.0, 0, 0, 5, 9] * 40})
    validation = pd.DataFrame({"x": list("az"), "y": [0.0, 0.0]})
    model = boost(table, task="regression", ordered={"x": list("abc")}, validation=validation, **FIXED)
    assert model.learning_curve.held_out_loss.iloc[-1] == pytest.approx(model.held_out.rmse**2)


def test_rare_classes_and_counts_do_not_diverge():
    table, signal = numeric(n_rows=3000)
    options = {"early_stopping": False, "learning_rate": 0.5, "min_samples_leaf": 1, "n_estimators": 30}
    for y, loss in ((signal > 4, "log_loss"), (np.where(signal > 4, 5000, 0), "poisson")):
        curve = boost(table.assign(y=y), loss=loss, **options).learning_curve.training_loss
        assert curve.iloc[-1] < curve[0] / 20


@pytest.mark.parametrize("n_rows", [2, 3, 9])
def test_tiny_tables(n_rows):
    table = pd.DataFrame({"x": list("ab" * 5)[:n_rows], "y": list("pq" * 5)[:n_rows]})
    assert np.allclose(scores(boost(table), table).sum(axis=1), 1)
    constant = boost(table.assign(y=7.5), task="regression")
    assert (scores(constant, table) == 7.5).all()


def test_class_weights_move_the_decision_and_not_the_probabilities():
    table, signal = numeric()
    plain, balanced = (
        boost(table.assign(y=signal > 2), class_weight=each, **FIXED) for each in (None, "balanced")
    )
    np.testing.assert_array_equal(scores(plain, table), scores(balanced, table))
    flagged = scores(plain, table)[:, 1] > np.mean(signal > 2)
    assert list(balanced.predict(table).prediction) == list(flagged)


@pytest.mark.parametrize("kind", LOSSES)
def test_saving_and_showing(kind, tmp_path):
    n_classes, options = LOSSES[kind]
    table = random_table(4, 300, n_classes)
    model = boost(table, n_estimators=12, **options)
    model.save(tmp_path / "model.json")
    loaded = id3sql.load(tmp_path / "model.json")
    assert isinstance(loaded, id3sql.BoostedModel)
    np.testing.assert_array_equal(scores(loaded, table), scores(model, table))
    assert (str(loaded), loaded.describe()) == (str(model), model.describe())
    assert "after each round" in loaded.to_html() and "after each round" in loaded._repr_html_()
    assert loaded.feature_importances.sum() == pytest.approx(1)
    assert loaded.evaluate(table).score > model.held_out.score - 0.05


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"loss": "poisson"}, "for counts, but 'y' has the value -"),
        ({"loss": "huber"}, "loss must be one of"),
        ({"loss": "absolute", "task": "classification"}, "is for regression"),
        ({"loss": "squared", "quantile": 0.9}, "goes with loss='quantile'"),
        ({"quantile": 1}, "below 1"),
        ({"learning_rate": 0}, "above 0"),
        ({"validation": "other.csv", "cv": 3}, "Leave out cv"),
        ({"prune": "mdl"}, "no option 'prune'"),
        ({"task": "regression", "validation": numeric()[0].assign(y=np.nan)}, "validation table has no rows"),
    ],
)
def test_refusals(options, words):
    table, y = numeric()
    with pytest.raises(Id3SqlError, match=words):
        boost(table.assign(y=y), **options)


def test_one_class_is_refused():
    with pytest.raises(Id3SqlError, match="one class"):
        boost(numeric()[0].assign(y="same"))


def test_progress_names_the_round_and_the_loss_and_ctrl_c_ends_the_threads(monkeypatch):
    stages, threads = [], set(threading.enumerate())

    def show(progress, stage):
        stages.append(stage)
        if stage.startswith("round 10,"):
            os.kill(os.getpid(), signal.SIGINT)

    monkeypatch.setattr(Progress, "show", show)
    table, y = numeric()
    with pytest.raises(KeyboardInterrupt):
        boost(table.assign(y=y), task="regression")
    assert stages[-1].startswith("round 10, held-out loss ")
    assert set(threading.enumerate()) <= threads


@pytest.mark.parametrize("kind", ["two", pytest.param("quantile", marks=pytest.mark.slow)])
def test_spark_gives_the_same_model_in_one_place_and_on_the_executors(spark, tmp_path, kind):
    from sparking import column, numbered, to_spark

    n_classes, options = LOSSES[kind]
    table = random_table(6, 400, n_classes)
    options = {**options, "n_estimators": 2, "max_depth": 2, "validation": random_table(6, 100, n_classes)}
    local, frame = boost(table, **options), to_spark(spark, table, tmp_path, 3)
    assert_same_models(local, boost(frame, **options))
    assert_same_models(local, boost(frame, memory_limit=1000, **options))
    scored = local.predict(to_spark(spark, numbered(table), tmp_path), probabilities=bool(n_classes))
    np.testing.assert_allclose(column(scored, scored.columns[-1]), scores(local, table)[:, -1], rtol=1e-12)
