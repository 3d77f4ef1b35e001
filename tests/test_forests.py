"""Forests: one answer by every path, honest out-of-bag scores, importances, the search and the size rule."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from comparing import assert_same_evaluations, assert_same_trees, leaves_of, nodes_of
from generators import KINDS, as_copies, random_table, shuffled

import id3sql

SUBSPACES = ["uniform", "proportional", "strong", "weak", "weighted"]
VARIANTS = {
    **{name: {"subspace": name} for name in SUBSPACES},
    "one-feature": {"max_features": 1},
    "id3": {"algorithm": "id3"},
    "c45": {"algorithm": "c45", "prune": "error"},
    "balanced": {"class_weight": "balanced", "max_leaves": 9},
    "pruned": {"prune": "cost-complexity"},
    "regression": {"task": "regression", "min_samples_leaf": 3},
    "regression-weighted": {"task": "regression", "min_samples_leaf": 3, "subspace": "weighted"},
}
EVERYDAY = ["uniform", "weighted", "one-feature", "id3", "regression"]


def grow(data, **options):
    return id3sql.fit_forest(data, "y", **{"n_estimators": 4, "strategy": "kernel", **options})


def table_for(name, n_rows=150, **shape):
    return random_table(len(name), n_rows, 0 if "regression" in name else 3, **shape)


def assert_same_forests(first, second):
    assert_same_trees(first, second)
    assert_same_evaluations(first.held_out, second.held_out)


def noisy(n_rows, seed, n_columns=10):
    """`y` depends on x0 most, then on x1, and on nothing else."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(n_rows, n_columns))).add_prefix("x")
    return frame.assign(y=2 * frame.x0 + frame.x1 + random.normal(size=n_rows) > 0)


@pytest.mark.parametrize(
    "name", [name if name in EVERYDAY else pytest.param(name, marks=pytest.mark.slow) for name in VARIANTS]
)
def test_sql_and_kernel_grow_one_forest(name):
    table = table_for(name, weights=(None, "fractional")[len(name) % 2])
    options = {**VARIANTS[name], "weight": "w" if "w" in table.column_names else None}
    by_sql = grow(table, strategy="sql", **options)
    assert by_sql.summary.splits_by_kernel == 0
    assert_same_forests(by_sql, grow(table, **options))


@pytest.mark.parametrize("name", ["uniform", "one-feature", "weighted", "regression"])
def test_a_small_task_budget_gives_the_same_forest(name):
    table = table_for(name, 2000)
    small = grow(table, task_memory=80_000, **VARIANTS[name])
    assert small.summary.splits_by_sql and small.summary.splits_by_kernel
    assert_same_forests(small, grow(table, **VARIANTS[name]))


@pytest.mark.parametrize("name", VARIANTS)
def test_row_order_changes_nothing_and_a_frequency_of_k_equals_k_copies(name):
    table, options = table_for(name, weights="whole"), {**VARIANTS[name], "permutation_importance": True}
    weighted, copied = grow(table, frequency="w", **options), grow(shuffled(as_copies(table)), **options)
    assert_same_forests(weighted, copied)
    assert weighted.figures.permutation == pytest.approx(copied.figures.permutation)


@pytest.mark.parametrize("name", ["weighted", "regression"])
def test_threads_and_spilling_change_nothing(name):
    table, threads, forests = table_for(name, 40_000, kinds=KINDS[:5]), pa.cpu_count(), []
    options = {**VARIANTS[name], "max_depth": 5, "permutation_importance": True}
    try:
        for count, memory_limit in ((1, None), (3, None), (2, "1500KB")):
            pa.set_cpu_count(count)
            forests.append(grow(shuffled(table, count), memory_limit=memory_limit, **options))
    finally:
        pa.set_cpu_count(threads)
    for other in forests[1:]:
        assert_same_forests(forests[0], other)
        assert forests[0].figures.permutation == pytest.approx(other.figures.permutation)


@pytest.mark.parametrize("name", ["uniform", "regression"])
def test_trees_that_grow_in_one_call_are_those_that_grow_alone(name, monkeypatch):
    table = table_for(name, weights="fractional")
    options = {"weight": "w", "n_estimators": 7, **VARIANTS[name]}
    together = grow(table, **options)
    monkeypatch.setattr("id3sql.backends.binned.subtrees._CELLS_A_CALL", 0)
    assert_same_forests(together, grow(table, **options))


def test_each_tree_and_each_random_state_draws_anew():
    table = random_table(0)
    trees = [tree for seed in (0, 1) for tree in grow(table, random_state=seed).trees]
    assert len({tuple(nodes_of(tree)) for tree in trees}) == 8


def test_identical_rows_are_drawn_independently():
    frame = pd.DataFrame({"x": [0, 1] * 2500, "y": [0, 1] * 2500})
    counts = np.array([list(tree.root.counts.values()) for tree in grow(frame, n_estimators=100).trees])
    assert counts.mean() == pytest.approx(2500, abs=15)
    assert counts.std() == pytest.approx(50, rel=0.3)
    assert grow(frame, n_estimators=1).held_out.n_left_out == pytest.approx(5000 * (1 - 1 / np.e), abs=120)


def test_a_table_of_huge_counts_is_drawn_in_lots():
    counts = pd.DataFrame({"x": list("aabb"), "y": [0, 1, 0, 1], "w": np.array([8, 2, 3, 7]) * 10**9})
    forest = grow(counts, frequency="w", n_estimators=2)
    assert forest.oob_score == pytest.approx(0.75, abs=0.005)
    assert forest.trees[0].root.n_rows == pytest.approx(2e10, rel=0.01)


def test_features_are_drawn_evenly_and_ties_favour_none():
    x = np.arange(40) / 2
    forest = grow(pd.DataFrame({**dict.fromkeys("abcd", x), "y": x < 10}), n_estimators=400, max_features=2)
    assert list(forest.feature_importances) == pytest.approx([0.25] * 4, abs=0.07)


def test_a_node_whose_features_give_no_split_draws_more():
    frame = pd.DataFrame({**dict.fromkeys("abcdef", 0), "x": [0, 1] * 20, "y": [0, 1] * 20})
    assert {tree.root.feature for tree in grow(frame, n_estimators=20, max_features=1).trees} == {"x"}


@pytest.mark.parametrize("name", ["uniform", "id3", "regression"])
def test_a_forest_averages_its_trees(name):
    table = table_for(name, 300).to_pandas()
    forest = grow(table[:150], **VARIANTS[name])
    options = {"probabilities": bool(forest.classes)}
    columns = [f"probability_{label}" for label in forest.classes] or ["prediction"]
    mean = sum(tree.predict(table, **options)[columns] for tree in forest.trees).to_numpy() / 4
    predicted = forest.predict(table, **options)
    assert predicted[columns].to_numpy() == pytest.approx(mean)
    if forest.classes:
        assert list(predicted.prediction) == [forest.classes[best] for best in mean.round(12).argmax(axis=1)]


@pytest.mark.parametrize("subspace", SUBSPACES)
def test_the_out_of_bag_score_is_the_held_out_accuracy(subspace):
    forest = grow(noisy(2000, 0), n_estimators=100, subspace=subspace)
    accuracy = forest.evaluate(noisy(10_000, 1)).accuracy
    assert forest.oob_score == pytest.approx(accuracy, abs=3 * np.sqrt(accuracy * (1 - accuracy) / 2000))
    assert accuracy < 0.55 if subspace == "weak" else accuracy > 0.8


@pytest.mark.parametrize("subspace", SUBSPACES)
def test_the_out_of_bag_score_is_chance_on_random_labels(subspace):
    """With far more columns than rows, choosing columns on all rows would score about 0.7."""
    scores = []
    for seed in range(3):
        frame = pd.DataFrame(np.random.default_rng(seed).random((100, 400)) < 0.5).assign(y=[0, 1] * 50)
        scores.append(grow(frame, n_estimators=30, subspace=subspace).oob_score)
    assert np.mean(scores) == pytest.approx(0.5, abs=0.1)


def test_a_regression_forests_out_of_bag_score_is_its_held_out_r2():
    train, test = (
        noisy(2000, seed).assign(y=lambda rows: 1e9 + rows.x0 + rows.pop("x9") / 2) for seed in (0, 1)
    )
    forest = grow(train, task="regression", n_estimators=40)
    assert forest.oob_score == pytest.approx(forest.evaluate(test).r2, abs=0.03)
    assert 0.72 < forest.oob_score < 0.82  # The noise leaves 0.8 to explain.


def test_strata_part_signal_from_noise():
    used = {
        subspace: set(grow(noisy(2000, 0), subspace=subspace, max_depth=4).column_types)
        for subspace in ("strong", "weak")
    }
    assert used["strong"] == {"x0", "x1"}
    assert used["weak"] and not used["weak"] & used["strong"]


def test_a_smaller_forest_is_the_start_of_a_larger_one():
    frame = noisy(300, 0)
    large = grow(frame, n_estimators=10)
    assert large.oob_curve[10] == large.oob_score
    assert large.oob_curve[3] == grow(frame, n_estimators=3).oob_score
    assert grow(frame, oob=False).oob_score is None


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_permutation_importance_is_near_zero_for_noise(task):
    forest = grow(noisy(2000, 0), task=task, n_estimators=20, permutation_importance=True)
    for ranked in (forest.permutation_importances, forest.feature_importances):
        assert list(ranked.index[:2]) == ["x0", "x1"]
    assert forest.permutation_importances[2:].abs().max() < forest.permutation_importances["x1"] / 5
    assert forest.feature_importances.sum() == pytest.approx(1)


def test_shuffling_the_only_cause_makes_half_the_rows_wrong():
    frame = pd.DataFrame({"x": [0, 1] * 2000, "same": 0, "y": [0, 1] * 2000})
    rises = grow(frame, permutation_importance=True, scoring="accuracy").permutation_importances
    assert rises.to_dict() == {"x": pytest.approx(0.5, abs=0.03), "same": 0}
    with pytest.raises(id3sql.Id3SqlError, match="permutation_importance=True"):
        _ = grow(frame).permutation_importances


def test_the_search_scores_what_fit_forest_grows():
    frame = noisy(300, 0)
    best = id3sql.search_forest(frame, "y", np.array([8, 3]), [1, 0.5], strategy="kernel")
    tried = {
        (size, count): grow(frame, n_estimators=size, max_features=count)
        for size in (3, 8)
        for count in (1, 5)
    }
    results = best.search_results.set_index(["n_estimators", "max_features"])
    assert results.oob_score.to_dict() == {pair: forest.oob_score for pair, forest in tried.items()}
    assert results.log_loss.to_dict() == {pair: forest.held_out.log_loss for pair, forest in tried.items()}
    assert results.log_loss.is_monotonic_increasing
    assert_same_forests(best, tried[results.index[0]])
    by_auc = id3sql.search_forest(frame, "y", [8, 3], [1, 0.5], scoring="auc", strategy="kernel")
    assert (
        by_auc.held_out.auc
        == by_auc.search_results.auc[0]
        == max(each.held_out.auc for each in tried.values())
    )


@pytest.mark.parametrize("min_samples_leaf", [None, 200])
def test_permutation_importance_sees_the_cause_of_an_outcome_that_is_never_predicted(min_samples_leaf):
    frame = noisy(20_000, 0, n_columns=4)
    frame["y"] = np.random.default_rng(1).random(len(frame)) < np.where(frame.x2 > 1, 0.2, 0.02)
    forest = grow(frame, n_estimators=30, min_samples_leaf=min_samples_leaf, permutation_importance=True)
    rises = forest.permutation_importances
    assert rises["x2"] > 5 * rises.drop("x2").abs().max()


@pytest.mark.parametrize("options", [{}, {"task": "regression"}, {"algorithm": "id3"}])
def test_the_size_rule_bounds_the_leaves_unless_an_option_does(monkeypatch, options):
    monkeypatch.setattr("id3sql.training.learning._MAX_LEAVES", 50)
    table = random_table(3, 2000, 0 if options.get("task") else 3, kinds=KINDS[:5])
    forest = grow(table, **options)
    assert all(30 < tree.n_leaves <= 50 for tree in forest.trees)
    assert_same_trees(forest, grow(table, strategy="sql", **options))
    assert grow(table, min_samples_leaf=1, **options).trees[0].n_leaves > 100


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_a_bounded_forest_spends_its_leaves_on_rare_patterns(monkeypatch, task):
    monkeypatch.setattr("id3sql.training.learning._MAX_LEAVES", 50)
    rows = np.arange(20_000)
    frame = pd.DataFrame({f"flag{each}": rows // 20 == each for each in range(10)}).assign(y=rows < 200)
    predicted = grow(frame, task=task).predict(frame).prediction
    assert (predicted == frame.y).all()


@pytest.mark.parametrize("n_flags", [25, 60])
def test_the_rows_of_a_rare_flag_are_not_taken_for_copies(n_flags):
    rows = np.arange(30_000)
    frame = pd.DataFrame({f"flag{each}": rows // 17 == each for each in range(n_flags)})
    frame["y"] = rows < 17 * n_flags
    assert (grow(frame).predict(frame).prediction == frame.y).all()


@pytest.mark.parametrize("shape", ["plain", "weighted", "repeated"])
def test_a_regression_forest_keeps_no_single_rows_label(shape):
    random = np.random.default_rng(0)
    frame = noisy(600, 0).assign(y=random.lognormal(size=600), w=random.lognormal(0, 1.5, 600))
    table = frame.loc[frame.index.repeat(random.integers(1, 9, 600))] if shape == "repeated" else frame
    forest = grow(table, task="regression", **({"weight": "w"} if shape == "weighted" else {"exclude": "w"}))
    for tree in forest.trees:
        assert tree.n_leaves > 50
        assert not np.isclose(tree.nodes.values, frame.y.to_numpy(), rtol=1e-9).any()
        assert min(len(leaf.filter(frame)) for leaf in leaves_of(tree)[::10]) >= 3


@pytest.mark.parametrize(
    "options, message",
    [
        ({"n_estimators": 0}, "at least 1"),
        ({"max_features": 1.5}, "max_features must be"),
        ({"max_features": 0}, "max_features must be"),
        ({"max_features": np.array([1, 2])}, "max_features must be"),
        ({"subspace": "best"}, "subspace must be"),
        ({"oob": "false"}, "True or False"),
        ({"cv": 3}, "no option 'cv'"),
        ({"holdout": 0.2}, "no option 'holdout'"),
        ({"scoring": "mse"}, "scoring must be one of 'log_loss'"),
    ],
)
def test_a_faulty_option_is_refused(options, message):
    with pytest.raises(id3sql.Id3SqlError, match=message):
        grow(noisy(10, 0), **options)
