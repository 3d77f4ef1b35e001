"""Cost-complexity pruning and max_leaves, against brute force. test_properties.py has the other rules."""

import itertools

import numpy as np
import pandas as pd
import pytest
from comparing import leaves_of, outline
from generators import random_table
from sklearn.tree import DecisionTreeRegressor

import id3sql
from id3sql.training import pruning

KINDS = ["text", "boolean", "integer"]


def fit(data, **options):
    return id3sql.fit(data, "y", strategy="kernel", **options)


def subtrees(node):
    """The leaves of every way to prune the tree under a node."""
    yield [node]
    if node.children:
        for parts in itertools.product(*map(subtrees, node.children)):
            yield list(itertools.chain(*parts))


def gini(leaves):
    return sum(leaf.n_rows - sum(count**2 for count in leaf.counts.values()) / leaf.n_rows for leaf in leaves)


def entropy(leaves):
    return sum(n * np.log2(leaf.n_rows / n) for leaf in leaves for n in leaf.counts.values() if n)


def planted(n_rows, seed, flipped=0.2):
    """`y` is `a and b`, flipped on some rows."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.integers(2, size=(n_rows, 8)).astype(bool), columns=list("abcdefgh"))
    return frame.assign(y=(frame.a & frame.b) ^ (random.random(n_rows) < flipped))


@pytest.mark.parametrize("algorithm, depth, cost", [("cart", 4, gini), ("id3", 3, entropy)])
def test_max_leaves_gives_the_best_subtree_of_that_size(algorithm, depth, cost):
    table = random_table(11, 400, 3, kinds=KINDS, gaps=0)
    every = list(subtrees(fit(table, algorithm=algorithm, prune="none", max_depth=depth).root))
    assert len(every) > 50
    for most in range(4, 14):
        model = fit(table, algorithm=algorithm, prune="none", max_depth=depth, max_leaves=most)
        assert model.n_leaves <= most
        assert cost(leaves_of(model)) == pytest.approx(min(cost(each) for each in every if len(each) <= most))


def test_max_leaves_finds_a_good_split_under_a_weak_one():
    counts = pd.DataFrame({"a": [0, 0, 1, 1], "b": [0, 1, 0, 1], "y": [0, 1, 1, 0], "w": [52, 50, 49, 48]})
    assert fit(counts, frequency="w", algorithm="cart", max_leaves=4).training_score == 1


def test_max_leaves_passes_over_a_split_with_too_many_branches():
    frame = pd.DataFrame({"wide": list("aabbccdd"), "narrow": list("ppppqqqp"), "y": list("xxxxyyyy")})
    assert fit(frame).root.feature == "wide"
    assert outline(fit(frame, max_leaves=2)) == {"narrow = p": "x", "narrow = q": "y"}


@pytest.mark.parametrize("algorithm, depth", [("cart", 4), ("id3", 3)])
def test_each_alpha_gives_the_subtree_of_least_entropy(algorithm, depth):
    model = fit(
        random_table(11, 400, 3, kinds=KINDS, gaps=0), algorithm=algorithm, prune="none", max_depth=depth
    )
    every = [(entropy(leaves) / 400, len(leaves)) for leaves in subtrees(model.root)]
    sizes = []
    for alpha in pruning.alphas_for(model.nodes, model.class_weights):
        sizes.append(pruning.prune_at(model.nodes, model.class_weights, alpha).n_leaves)
        assert sizes[-1] == min(every, key=lambda each: each[0] + alpha * each[1])[1]
    assert (sizes[0], sizes[-1]) == (model.n_leaves, 1)


def test_each_alpha_gives_scikit_learns_tree():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.integers(100, size=(800, 3)), columns=list("abc"))
    y = frame.a / 30 + (frame.b > 60) + random.normal(size=800)
    model = fit(frame.assign(y=y), task="regression", prune="none", min_samples_leaf=10)
    for alpha in pruning.alphas_for(model.nodes, model.class_weights)[::3]:
        peer = DecisionTreeRegressor(min_samples_leaf=10, ccp_alpha=alpha).fit(frame, y)
        pruned = pruning.prune_at(model.nodes, model.class_weights, alpha)
        means = peer.tree_.value[peer.tree_.children_left < 0].ravel()
        assert sorted(pruned.values[pruned.n_children == 0, 0]) == pytest.approx(sorted(means))


@pytest.mark.parametrize("n_classes", [0, 3])
def test_validation_picks_a_tree_that_beats_both_extremes_on_its_rows(n_classes):
    table = random_table(12, 900, n_classes)
    train, validation = table[:500], table[500:]
    options = {"algorithm": "cart", "task": "classification" if n_classes else "regression"}

    def squared_error(model):
        if not n_classes:
            return model.evaluate(validation).rmse
        rows = model.predict(validation, probabilities=True).to_pandas()
        return sum(((rows[f"probability_{each}"] - (rows.y == each)) ** 2).sum() for each in model.classes)

    chosen = fit(train, validation=validation, **options)
    assert "validation" in chosen.summary.pruning
    for extreme in ({"prune": "none"}, {"max_depth": 0}):
        assert squared_error(chosen) < squared_error(fit(train, **options, **extreme))


@pytest.mark.parametrize("algorithm", ["id3", "c45", "cart"])
def test_clean_validation_rows_leave_the_planted_rule(algorithm):
    model = fit(planted(600, 0), algorithm=algorithm, validation=planted(2000, 1, flipped=0))
    assert (model.n_leaves, set(model.column_types)) == (3, {"a", "b"})


@pytest.mark.parametrize("n_rows, chosen_on", [(3000, "folds"), (120_000, "holdout")])
def test_cost_complexity_prunes_back_to_the_planted_rule(n_rows, chosen_on):
    frame = planted(n_rows, 0)
    model = fit(frame, algorithm="cart", prune="cost-complexity")
    assert model.summary.leaves_grown > 100 and chosen_on in model.summary.pruning
    assert model.n_leaves == 3 and model.root.n_rows == n_rows
    assert model.predict(frame).prediction.equals(frame.a & frame.b)


@pytest.mark.parametrize("algorithm", ["id3", "c45", "cart"])
def test_a_rule_without_noise_is_left_whole(algorithm):
    frame = planted(2000, 0)
    frame["y"] = frame[list("abcde")].sum(axis=1) >= 3
    assert fit(frame, algorithm=algorithm).training_score == 1


def test_each_algorithms_default():
    table = planted(300, 0)
    for options in ({}, {"max_depth": 9}, {"algorithm": "cart"}, {"algorithm": "cart", "max_leaves": 9}):
        assert fit(table, **options).summary.pruning.startswith("by description length")
    assert fit(table, algorithm="c45").summary.pruning.startswith("error-based")
    assert fit(table, task="regression").summary.pruning.startswith("cost-complexity")
    assert fit(table, task="regression", max_depth=9).summary.pruning == "none"
    assert (fit(table[:99]).summary.pruning, fit(table[:100]).summary.pruning) == (
        "none",
        "by description length",
    )


def test_error_based_pruning_says_why_it_left_one_leaf():
    counts = pd.DataFrame({"x": list("aabb"), "y": [0, 1, 0, 1], "w": [9000, 10, 800, 200]})
    model = fit(counts, frequency="w", algorithm="c45", prune="error")
    assert model.n_leaves == 1 and "cost-complexity" in model.summary.one_leaf_reason
    assert fit(counts, frequency="w", algorithm="c45").n_leaves == 2
