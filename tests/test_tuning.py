"""A search scores each setting as a separate fit would, and returns that fit's model."""

import functools
import itertools
import json
import sqlite3
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from comparing import assert_same_evaluations, assert_same_trees
from generators import random_table

import id3sql
from id3sql.cli import run

CHURN = Path(__file__).parents[1] / "sample_data" / "churn.csv"
FITS = {"tree": id3sql.fit, "forest": id3sql.fit_forest, "boosting": id3sql.fit_boosting}
ROLES = [{}, {"weight": "w"}, {"frequency": "w"}, {"group": "g"}, {"time": "t"}, {"group": "g", "time": "t"}]


def table_with(seed, n_classes, roles, n_rows=300):
    weights = "whole" if "frequency" in roles else "fractional" if "weight" in roles else None
    table = random_table(seed, n_rows, n_classes, weights=weights, duplicates=0.2)
    random = np.random.default_rng(seed)
    for name in {"g", "t"} & set(roles.values()):
        table = table.append_column(name, pa.array(random.integers(40, size=len(table))))
    return table


def noisy(n_rows, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(n_rows, 4))).add_prefix("x")
    return frame.assign(y=2 * frame.x0 + frame.x1 * frame.x2 + random.normal(size=n_rows) > 0)


def assert_as_separate_fits(table, learner, grid, scoring=None, **options):
    best = id3sql.tune(table, "y", learner, grid, scoring=scoring, **options)
    scoring, results = best.search.scoring, best.search_results
    settings = results[list(grid)].to_dict("records")
    assert sorted(map(repr, settings)) == sorted(
        repr(dict(zip(grid, values, strict=True))) for values in itertools.product(*grid.values())
    )
    fits = [FITS[learner](table, "y", **setting, **options) for setting in settings]
    assert list(results[scoring]) == pytest.approx(
        [each.held_out.measure(scoring) for each in fits], rel=1e-8
    )
    assert np.diff([each.held_out.loss(scoring) for each in fits]).min() >= -1e-9
    assert best.best_params == settings[0]
    assert_same_evaluations(best.held_out, fits[0].held_out)
    assert best.options.to_save(learner) | {"scoring": None} == fits[0].options.to_save(learner) | {
        "scoring": None
    }
    assert (best.summary.pruning, best.summary.leaves_grown) == (
        fits[0].summary.pruning,
        fits[0].summary.leaves_grown,
    )
    if learner != "boosting":
        assert_same_trees(best, fits[0])
    if learner != "tree":
        assert best.figures == fits[0].figures
    added = {"probabilities": True} if best.classes else {"interval": 0.8}
    pd.testing.assert_frame_equal(
        *(pa.table(each.predict(table, **added)).to_pandas() for each in (best, fits[0]))
    )
    return best, fits


@pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(n, marks=pytest.mark.slow) for n in range(6, 36))]
)
def test_each_tree_is_scored_as_its_own_fit(seed):
    random, roles = np.random.default_rng(seed), ROLES[seed % 6]
    n_classes = [2, 3, 0, 2, 0][seed % 5]
    others = {"max_leaves": [1, 5, None], "min_samples_leaf": [1, 9], "min_gain": [0.0, 0.05]}
    grid = {"max_depth": [int(random.integers(3)), 4, None], "prune": ["none", "cost-complexity"]}
    options = {"algorithm": ["id3", "c45", "cart"][seed // 2 % 3]} if n_classes else {"task": "regression"}
    if n_classes:
        others["class_weight"] = [None, "balanced", {"k0": 3}]
        grid["prune"] = [None, *random.permutation(["none", "mdl", "error", "cost-complexity"])[:2].tolist()]
    if seed % 3:
        name = list(others)[random.integers(len(others))]
        grid = {"max_depth": grid["max_depth"][::2], "prune": grid["prune"][:2], name: others[name]}
    scoring = random.choice(["log_loss", "accuracy", "auc"] if n_classes else ["mse", "mae", "r2"]).item()
    table = table_with(seed, n_classes, roles)
    assert_as_separate_fits(table, "tree", grid, scoring, cv=2, strategy="kernel", **roles, **options)


@pytest.mark.parametrize(
    ("n_classes", "options", "grid"),
    [
        (2, {}, {"n_estimators": [4, 6], "max_depth": [2, None], "max_features": [1, 3]}),
        (0, {"task": "regression", "time": "t"}, {"n_estimators": [2, 4], "max_leaves": [4, None]}),
        (3, {"group": "g", "n_estimators": 4}, {"prune": ["none", "cost-complexity"], "max_depth": [1, 5]}),
        (2, {"subspace": "weighted", "strategy": "kernel"}, {"n_estimators": [2, 4]}),
    ],
)
def test_each_forest_is_scored_as_its_own_fit(n_classes, options, grid):
    assert_as_separate_fits(
        table_with(1, n_classes, options), "forest", grid, **{"strategy": "kernel", **options}
    )


@pytest.mark.parametrize(
    ("n_classes", "options", "grid"),
    [
        (2, {"cv": 3, "learning_rate": 0.5}, {"n_estimators": [3, 7, 200], "max_depth": [1, 3]}),
        (3, {"holdout": 0.3, "group": "g"}, {"n_estimators": [2, 6], "early_stopping": [True, False]}),
        (0, {"time": "t", "n_estimators": 8}, {"loss": ["squared_error", "absolute_error"]}),
    ],
)
def test_each_boosted_model_is_scored_as_its_own_fit(n_classes, options, grid):
    assert_as_separate_fits(table_with(2, n_classes, options), "boosting", grid, **options)


def test_a_quantile_is_chosen_by_its_own_loss():
    frame, options = noisy(300).assign(y=lambda rows: np.exp(rows.x0)), {"quantile": 0.9, "n_estimators": 9}
    results = id3sql.tune(frame, "y", "boosting", {"learning_rate": [0.01, 0.5]}, **options).search_results
    for row in results.itertuples():
        curve = id3sql.fit_boosting(
            frame, "y", cv=3, learning_rate=row.learning_rate, **options
        ).learning_curve
        assert row.objective == pytest.approx(curve.held_out_loss.min())
        assert 0 < row.objective_std < row.objective


def test_the_spread_is_that_of_the_folds():
    grid = {"max_depth": [1, 3]}
    best, fits = assert_as_separate_fits(noisy(400), "tree", grid, "accuracy", cv=4, strategy="kernel")
    spreads = [np.std(each.held_out.fold_scores, ddof=1) for each in fits]
    assert list(best.search_results.accuracy_std) == pytest.approx(spreads)


def test_a_search_runs_in_a_database():
    connection = sqlite3.connect(":memory:")
    noisy(150).round(1).astype({"y": int}).to_sql("t", connection, index=False)
    table, grid = id3sql.Table(connection, "t"), {"max_depth": [1, 2]}
    best = id3sql.tune(table, "y", grid=grid, cv=2, strategy="sql")
    for row in best.search_results.itertuples():
        own = id3sql.fit(table, "y", max_depth=row.max_depth, cv=2, strategy="sql")
        assert row.log_loss == pytest.approx(own.held_out.log_loss)
        if row.Index == 0:
            assert_same_trees(best, own)
            assert best.summary.splits_by_sql == own.summary.splits_by_sql


@pytest.mark.parametrize("learner", FITS)
def test_the_table_is_read_no_more_than_by_one_fit(learner):
    connection, statements = sqlite3.connect(":memory:"), []
    noisy(200).to_sql("t", connection, index=False)
    connection.set_trace_callback(statements.append)
    options = {"n_estimators": 3} if learner != "tree" else {}
    options |= {"strategy": "kernel"} if learner != "boosting" else {}
    FITS[learner](id3sql.Table(connection, "t"), "y", **options)
    by_fit = statements.copy()
    statements.clear()
    grid = {"max_depth": [1, 3], "min_samples_leaf": [1, 5]}
    id3sql.tune(id3sql.Table(connection, "t"), "y", learner, grid, cv=2, **options)
    assert by_fit
    assert statements == by_fit


@pytest.mark.parametrize(
    ("learner", "options"),
    [
        ("tree", {"algorithm": "cart", "prune": "none", "strategy": "kernel"}),
        ("forest", {"n_estimators": 5, "strategy": "kernel"}),
        ("forest", {"n_estimators": 5, "strategy": "kernel", "cv": 3}),
        ("forest", {"n_estimators": 5, "strategy": "kernel", "cv": 3, "prune": "cost-complexity"}),
        ("boosting", {"n_estimators": 10, "learning_rate": 0.5}),
    ],
)
def test_groups_do_not_leak(learner, options):
    """Each customer has a coin flip for a label, and features that give the customer away."""
    random = np.random.default_rng(0)
    customers = pd.DataFrame(
        {"a": random.random(200), "b": random.random(200), "y": random.random(200) < 0.5}
    )
    frame = customers.loc[customers.index.repeat(8)].reset_index(names="customer")
    frame["noise"] = random.random(len(frame))
    search = functools.partial(id3sql.tune, frame, "y", learner, {"max_depth": [12, 30]}, scoring="accuracy")
    assert search(exclude="customer", **options).search_results.accuracy.max() > 0.75
    assert search(group="customer", **options).search_results.accuracy.max() < 0.6


def test_a_cross_validated_forest_scores_as_on_new_rows():
    frame, grid = noisy(1500), {"n_estimators": [1, 12], "max_depth": [1, 6]}
    best = id3sql.tune(frame, "y", "forest", grid, cv=3, scoring="accuracy", strategy="kernel")
    assert best.best_params == {"n_estimators": 12, "max_depth": 6}
    assert best.search_results.accuracy[0] == pytest.approx(best.evaluate(noisy(5000, 1)).accuracy, abs=0.03)
    own = id3sql.fit_forest(frame, "y", strategy="kernel", **best.best_params)
    assert_same_trees(best, own)
    assert best.oob_score == own.oob_score


def test_a_forest_of_earlier_periods_does_not_know_the_next():
    """The label turns over in each period, so a forest of the first is always wrong in the second."""
    frame = noisy(600).assign(t=np.arange(600))
    frame["y"] = (frame.x0 > 0) ^ (frame.t >= 200)
    options = {"n_estimators": 5, "max_features": "all", "strategy": "kernel"}
    best = id3sql.tune(
        frame, "y", "forest", {"max_depth": [1]}, cv=2, scoring="accuracy", time="t", **options
    )
    assert best.search_results.accuracy[0] < 0.4


def test_a_tie_goes_to_the_simpler_setting():
    frame = pd.DataFrame({"x": np.arange(300) % 3, "other": np.arange(300) % 7}).assign(
        y=lambda rows: rows.x > 0
    )
    grid = {"max_depth": [None, 5, 1, 0], "min_samples_leaf": [1, 4]}
    results = id3sql.tune(frame, "y", grid=grid, strategy="kernel").search_results
    assert list(results.max_depth) == [1, 1, 5, 5, None, None, 0, 0]
    assert list(results.min_samples_leaf) == [4, 1] * 4
    weighted = id3sql.tune(frame, "y", grid={"class_weight": ["balanced", None]}, strategy="kernel")
    assert weighted.best_params == {"class_weight": None}


def test_the_default_grid_leaves_out_what_is_fixed():
    best = id3sql.tune(noisy(200), "y", min_samples_leaf=7, strategy="kernel")
    assert list(best.search_results) == ["max_depth", "accuracy", "log_loss", "log_loss_std"]
    assert (best.options.min_samples_leaf, len(best.held_out.fold_scores)) == (7, 3)


@pytest.mark.parametrize("learner", FITS)
def test_the_results_are_saved_and_shown(learner, tmp_path):
    frame = noisy(200).assign(y=lambda rows: rows.y.map({True: "<b>", False: "no"}))
    grid = {"max_depth": np.array([1, 2]), "class_weight": [None, {"<b>": np.int64(2)}]}
    options = {"n_estimators": 3} if learner != "tree" else {}
    options |= {"strategy": "kernel"} if learner != "boosting" else {}
    best = id3sql.tune(frame, "y", learner, grid, **options)
    best.save(tmp_path / "m.json")
    loaded = id3sql.load(tmp_path / "m.json")
    pd.testing.assert_frame_equal(loaded.search_results, best.search_results)
    assert loaded.best_params == best.best_params == json.loads(json.dumps(best.describe()))["best_params"]
    assert str(loaded) == str(best)
    assert "a little too good" in str(best)
    assert "&lt;b&gt;=2" in loaded.to_html()
    assert "<b>=2" not in loaded.to_html()


def test_progress_names_the_setting(monkeypatch):
    stages = []
    monkeypatch.setattr("id3sql.core.progress.Progress.show", lambda self, stage: stages.append(stage))
    id3sql.tune(noisy(200), "y", grid={"max_depth": [1, 2], "min_samples_leaf": [1, 5]}, strategy="kernel")
    headings = dict.fromkeys(stage.split(":")[0] for stage in stages if "setting" in stage)
    assert list(headings) == ["settings 1-2 of 4", "settings 3-4 of 4", "the best setting"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"learner": "bush"}, "learner must be one of 'tree'"),
        ({"grid": {}}, "grid must list the values"),
        ({"grid": [4, 8]}, "grid must list the values"),
        ({"grid": {"max_dept": [4]}}, "Did you mean 'max_depth'"),
        ({"grid": {"max_depth": []}}, "at least one value of max_depth"),
        ({"grid": {"max_depth": [4, -1]}}, "max_depth must be a whole number"),
        ({"grid": {"max_depth": range(10**12)}}, "over 10,000 settings"),
        ({"grid": {"max_bins": [16, 32]}}, "max_bins cannot be in the grid: it changes how"),
        ({"grid": {"features": [["a"], ["b"]]}}, "features cannot be in the grid: it changes how"),
        ({"grid": {"random_state": [1, 2]}}, "random_state cannot be in the grid"),
        ({"grid": {"n_estimators": [5]}}, "n_estimators cannot be in the grid of learner='tree'"),
        ({"grid": {"max_depth": [4]}, "max_depth": 3}, "both in the grid and a fixed option"),
        ({"max_depth": 3, "min_samples_leaf": 2}, "Give a grid"),
        ({"scoring": "mse"}, "scoring must be one of 'log_loss', 'accuracy', 'auc'"),
        ({"cv": 1}, "cv must be a whole number of at least 2"),
        ({"cv": 3, "holdout": 0.2}, "cv or holdout, not both"),
        ({"learner": "forest", "oob": False}, "needs oob=True, or else cv"),
        ({"learner": "forest", "holdout": 0.2}, "takes no holdout. Use cv"),
        ({"learner": "boosting", "validation": "other.csv"}, "takes no validation table"),
        ({"learner": "boosting", "grid": {"loss": ["log_loss", "poisson"]}}, "all be for classification"),
    ],
)
def test_a_bad_search_is_refused_before_the_table_is_read(arguments, message):
    with pytest.raises(id3sql.Id3SqlError, match=message):
        id3sql.tune("no-such-file.csv", "y", **arguments)


def test_a_search_that_can_score_nothing_says_so():
    with pytest.raises(id3sql.Id3SqlError, match="No setting has a held-out auc"):
        id3sql.tune(noisy(120).assign(y="same"), "y", scoring="auc", strategy="kernel")


def test_the_command_searches_as_the_function_does(tmp_path, capsys):
    flags = "--label churned --grid max-depth=1,none --grid prune=none,default --cv 2 --strategy kernel"
    assert run(["tune", str(CHURN), *flags.split(), "-o", str(tmp_path / "m.json")]) == 0
    assert "The search, best first" in capsys.readouterr().out
    grid = {"max_depth": [1, None], "prune": ["none", None]}
    expected = id3sql.tune(CHURN, "churned", grid=grid, cv=2, strategy="kernel").search_results
    pd.testing.assert_frame_equal(id3sql.load(tmp_path / "m.json").search_results, expected)
    assert run(["tune", str(CHURN), "--label", "churned", "--grid", "max-depth"]) == 2
    assert "like max-depth=4,8" in capsys.readouterr().err
    assert run(["tune", str(CHURN), "--label", "churned", "--grid", "class-weight=yes=2,no=1"]) == 2
    assert "one setting or several" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("learner", "options"), [("tree", {"algorithm": "cart"}), ("forest", {"n_estimators": 3})]
)
def test_spark_searches_as_this_process_does(spark, learner, options):
    frame, grid = noisy(2000), {"max_depth": [2, 5]}
    local, on_spark = (
        id3sql.tune(table, "y", learner, grid, cv=2, strategy="kernel", **options)
        for table in (frame, spark.createDataFrame(frame).repartition(3))
    )
    pd.testing.assert_frame_equal(on_spark.search_results, local.search_results)
    assert_same_trees(on_spark, local)


def test_a_search_bins_a_small_table():
    table, grid = random_table(5, 300), {"max_depth": [2, 3]}
    best, by_kernel = (id3sql.tune(table, "y", grid=grid, strategy=each) for each in ("auto", "kernel"))
    assert best.search_results.equals(by_kernel.search_results)
    assert best.summary.splits_by_sql == 1
