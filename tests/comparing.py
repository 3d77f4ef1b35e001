"""Comparing models through what users see of them."""

import math

import pytest


def trees_of(model):
    return model.trees if model.is_forest else (model,)


def nodes_of(tree):
    """Every `TreeNode` of a tree, breadth first."""
    nodes = [tree.root]
    for node in nodes:
        nodes.extend(node.children)
    return nodes


def leaves_of(tree):
    return [node for node in nodes_of(tree) if node.is_leaf]


def outline(tree):
    """The prediction of each leaf, by its rule."""
    return {tree.rule(leaf.id): leaf.prediction for leaf in leaves_of(tree)}


def assert_same_trees(first, second):
    """Two trees, or two forests, have the same splits and counts, and gains and means equal to rounding."""
    assert first.classes == second.classes
    for number, (one, other) in enumerate(zip(trees_of(first), trees_of(second), strict=True)):
        for mine, theirs in zip(nodes_of(one), nodes_of(other), strict=True):
            same = _exact(mine) == _exact(theirs) and math.isclose(mine.gain, theirs.gain, rel_tol=1e-6)
            if first.classes:
                same &= mine.prediction == theirs.prediction
            else:
                same &= math.isclose(mine.prediction, theirs.prediction, rel_tol=1e-9, abs_tol=1e-10)
            assert same, f"Tree {number} differs where {one.rule(mine.id)}:\n{mine}\n{theirs}"


def assert_same_evaluations(first, second):
    assert (first.scope, first.labels) == (second.scope, second.labels)
    assert first.matrix == second.matrix
    for name in ("baseline", "accuracy", "log_loss", "auc", "rmse", "mae", "r2", "fold_scores"):
        expected = getattr(second, name)
        assert getattr(first, name) == (expected and pytest.approx(expected, rel=1e-8)), name


def _exact(node):
    return node.id, node.feature, node.condition, node.n_rows, node.counts, len(node.children)
