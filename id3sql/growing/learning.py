"""From a table to finished trees: growing, then the pruning that the options ask for, then smoothing."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from id3sql.growing import pruning, smoothing
from id3sql.growing.frontier import Recipe
from id3sql.growing.levels import grow_trees
from id3sql.growing.memory import most_nodes
from id3sql.growing.rules import Rules, rules_for
from id3sql.growing.sampling import Sample
from id3sql.growing.strength import prune_by_cost, pruning_folds
from id3sql.growing.subspace import Subspaces, one_stratum
from id3sql.growing.table import TrainingTable
from id3sql.model.nodes import Nodes
from id3sql.options import Options

# Fewer rows than this can hardly pay for any split, and are more often a textbook's than a sample.
TEXTBOOK_BELOW_ROWS = 100
# Unless told otherwise, a forest's tree has at most this many leaves, and fewer with over this many classes.
_MOST_LEAVES = 40_000
_MOST_CLASSES_IN_FULL = 25
# The mean and variance of one or two rows would give their labels away.
_LEAST_ROWS_IN_A_MEAN = 3
_CLEAR_MARGIN = 5.0  # In nats: how clearly a split must change the rates to outlive error-based pruning.
_PRUNING_WORDS = {
    "none": "none",
    "mdl": "by description length",
    "error": "error-based",
    "error-and-rates": "error-based, keeping the splits that clearly change the rates",
}


@dataclass(frozen=True)
class Learned:
    tree: Nodes
    splits_by: Counter[str]
    pruning: str  # How it was pruned, in words.
    leaves_grown: int


def pruning_method(table: TrainingTable, options: Options, forest: bool = False) -> str:
    """One of the option's values, or "error-and-rates", which is C4.5's default."""
    if options.prune is not None:
        return options.prune
    if options.validation is not None:
        return "cost-complexity"
    if forest:
        return "none"
    if options.regression:
        return "cost-complexity" if options.max_depth is None and options.max_leaves is None else "none"
    if table.n_observations < TEXTBOOK_BELOW_ROWS:
        return "error-and-rates" if options.algorithm == "c45" else "none"
    if table.grouped:  # Counts cannot show how alike a group's rows are, and folds can.
        return "cost-complexity"
    return "error-and-rates" if options.algorithm == "c45" else "mdl"


def recipe_for(
    table: TrainingTable, options: Options, samples: Sequence[Sample], subspaces: Subspaces | None = None
) -> Recipe:
    coding, forest = table.coding, samples[0].bootstrap is not None
    # A bootstrap's weights have a mean square of 2.
    rules = rules_for(
        options, coding.n_classes, len(coding.features), table.design_effect * (2 if forest else 1)
    )
    subspaces = subspaces or one_stratum(len(samples), len(coding.features))
    features = [feature.as_split() for feature in coding.features]
    return Recipe(
        features,
        rules,
        table.class_weights,
        samples,
        subspaces,
        most_nodes(rules, forest, table.memory_limit),
    )


def learn(
    table: TrainingTable, options: Options, samples: Sequence[Sample], subspaces: Subspaces | None = None
) -> list[Learned]:
    """A tree for each sample. All of them share their scans, with any that are grown only to prune them."""
    forest = samples[0].bootstrap is not None
    method = pruning_method(table, options, forest)
    inner = pruning_folds(table, options) if method == "cost-complexity" and not forest else []
    probes = [replace(sample, without=(*sample.without, fold)) for sample in samples for fold in inner]
    recipe = recipe_for(table, options, [*samples, *probes], subspaces)
    rules = recipe.rules._replace(stops_early=method == "mdl")
    recipe = replace(recipe, rules=_with_forest_limits(rules, table, options) if forest else rules)
    grown, splits_by = grow_trees(table, recipe, options.strategy)
    leaves_grown, weights = [tree.n_leaves for tree in grown], table.class_weights
    if method == "cost-complexity":
        table.progress.show("pruning")
        trees, described = prune_by_cost(table, options, recipe, grown, len(inner))
    else:
        trees, described = [_pruned(tree, recipe, method) for tree in grown], _PRUNING_WORDS[method]
    if options.max_leaves is not None:
        trees = [pruning.best_of_size(tree, weights, options.max_leaves) for tree in trees]
        to_size = f"to the best {options.max_leaves:,} leaves at most"
        described = to_size if method == "none" else f"{described}, then {to_size}"
    if forest:
        trees = [smoothing.with_forest_prior(tree, table.design_effect) for tree in trees]
    else:
        trees = [smoothing.with_values(tree, recipe.features, weights, table.design_effect) for tree in trees]
    return [
        Learned(tree, counts, described, n_leaves)
        for tree, counts, n_leaves in zip(trees, splits_by, leaves_grown, strict=False)
    ]


def _pruned(tree: Nodes, recipe: Recipe, method: str) -> Nodes:
    if method == "none":
        return tree
    if method == "mdl":
        return tree.subtree(splits=pruning.splits_that_pay(tree, recipe.features, recipe.rules))
    paying = (
        None
        if method == "error"
        else pruning.splits_that_pay(tree, recipe.features, recipe.rules, _CLEAR_MARGIN)
    )
    return pruning.prune_by_errors(tree, recipe.class_weights / recipe.rules.design_effect, also_keep=paying)


def _with_forest_limits(rules: Rules, table: TrainingTable, options: Options) -> Rules:
    """The defaults that keep a forest small and its rows private. `min_samples_leaf` replaces both."""
    if options.min_samples_leaf is not None:
        return rules
    most = int(_MOST_LEAVES * min(1, _MOST_CLASSES_IN_FULL / max(rules.n_classes, 1)))
    is_shallow = not rules.multiway and rules.max_depth <= math.log2(most)
    if not is_shallow and table.coding.total_weight > most:
        rules = rules._replace(leaf_budget=max(most, min(options.max_leaves or 0, rules.leaf_budget)))
    min_records = math.ceil(_LEAST_ROWS_IN_A_MEAN * table.repeats.rows_a_label)
    return rules._replace(min_records=min_records) if options.regression else rules
