"""From a table to finished trees: growing, then the pruning that the options ask for, then smoothing."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from id3sql.backends.binned.backend import TrainingTable
from id3sql.backends.level import GrowerConfig
from id3sql.backends.memory import most_nodes
from id3sql.core.data.sampling import Sample
from id3sql.core.model.nodes import Nodes
from id3sql.core.model.split_params import SplitParams, split_params
from id3sql.core.options import Options
from id3sql.kernel.subspace import Subspaces, one_stratum
from id3sql.training import pruning, smoothing
from id3sql.training.cost_complexity import prune_by_cost, pruning_folds
from id3sql.training.level_loop import grow_trees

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


def grower_config(
    table: TrainingTable, options: Options, samples: Sequence[Sample], subspaces: Subspaces | None = None
) -> GrowerConfig:
    mapper, forest = table.mapper, samples[0].bootstrap is not None
    # A bootstrap's weights have a mean square of 2.
    params = split_params(
        options, mapper.n_classes, len(mapper.features), table.design_effect * (2 if forest else 1)
    )
    subspaces = subspaces or one_stratum(len(samples), len(mapper.features))
    features = [feature.as_split() for feature in mapper.features]
    return GrowerConfig(
        features,
        params,
        table.class_weights,
        samples,
        subspaces,
        most_nodes(params, forest, table.memory_limit),
    )


def learn(
    table: TrainingTable, options: Options, samples: Sequence[Sample], subspaces: Subspaces | None = None
) -> list[Learned]:
    """A tree for each sample. All of them share their scans, with any that are grown only to prune them."""
    forest = samples[0].bootstrap is not None
    method = pruning_method(table, options, forest)
    inner = pruning_folds(table, options) if method == "cost-complexity" and not forest else []
    cv_samples = [replace(sample, without=(*sample.without, fold)) for sample in samples for fold in inner]
    config = grower_config(table, options, [*samples, *cv_samples], subspaces)
    params = config.params._replace(stops_early=method == "mdl")
    config = replace(config, params=_with_forest_limits(params, table, options) if forest else params)
    grown, splits_by = grow_trees(table, config, options.strategy)
    leaves_grown, weights = [tree.n_leaves for tree in grown], table.class_weights
    if method == "cost-complexity":
        table.progress.show("pruning")
        trees, described = prune_by_cost(table, options, config, grown, len(inner))
    else:
        trees, described = [_pruned(tree, config, method) for tree in grown], _PRUNING_WORDS[method]
    if options.max_leaves is not None:
        trees = [pruning.best_of_size(tree, weights, options.max_leaves) for tree in trees]
        to_size = f"to the best {options.max_leaves:,} leaves at most"
        described = to_size if method == "none" else f"{described}, then {to_size}"
    if forest:
        trees = [smoothing.with_forest_prior(tree, table.design_effect) for tree in trees]
    else:
        trees = [smoothing.with_values(tree, config.features, weights, table.design_effect) for tree in trees]
    return [
        Learned(tree, counts, described, n_leaves)
        for tree, counts, n_leaves in zip(trees, splits_by, leaves_grown, strict=False)
    ]


def _pruned(tree: Nodes, config: GrowerConfig, method: str) -> Nodes:
    if method == "none":
        return tree
    if method == "mdl":
        return tree.subtree(splits=pruning.splits_that_pay(tree, config.features, config.params))
    paying = (
        None
        if method == "error"
        else pruning.splits_that_pay(tree, config.features, config.params, _CLEAR_MARGIN)
    )
    return pruning.prune_by_errors(tree, config.class_weights / config.params.design_effect, also_keep=paying)


def _with_forest_limits(params: SplitParams, table: TrainingTable, options: Options) -> SplitParams:
    """The defaults that keep a forest small and its rows private. `min_samples_leaf` replaces both."""
    if options.min_samples_leaf is not None:
        return params
    most = int(_MOST_LEAVES * min(1, _MOST_CLASSES_IN_FULL / max(params.n_classes, 1)))
    is_shallow = not params.multiway and params.max_depth <= math.log2(most)
    if not is_shallow and table.mapper.total_weight > most:
        params = params._replace(leaf_budget=max(most, min(options.max_leaves or 0, params.leaf_budget)))
    min_unweighted = math.ceil(_LEAST_ROWS_IN_A_MEAN * table.repeats.rows_a_label)
    return params._replace(min_unweighted=min_unweighted) if options.regression else params
