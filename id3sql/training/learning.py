"""From a backend to finished trees: growing, pruning as the options ask, smoothing and constraints."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from id3sql.backends.choice import TEXTBOOK_BELOW_ROWS
from id3sql.backends.level import GrowerConfig
from id3sql.backends.memory import max_nodes
from id3sql.backends.protocol import Backend
from id3sql.core.data.sampling import Sample
from id3sql.core.data.training_table import TrainingTable
from id3sql.core.model.nodes import Nodes
from id3sql.core.model.split_params import SplitParams, split_params
from id3sql.core.options import Options
from id3sql.kernel.subspace import Subspaces, one_stratum
from id3sql.training import pruning, smoothing
from id3sql.training.cost_complexity import choose_alphas, pruning_folds
from id3sql.training.level_loop import grow_trees
from id3sql.training.monotone import with_monotone_values

# Unless told otherwise, a forest's tree has at most this many leaves, and fewer with over this many classes.
_MAX_LEAVES = 40_000
_MAX_CLASSES_IN_FULL = 25
# The mean and variance of one or two rows would give their labels away.
_MIN_ROWS_IN_A_MEAN = 3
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
    pruning: str  # How it was pruned, in words.
    leaves_grown: int  # These three are from before the pruning.
    splits_by_sql: int
    splits_by_kernel: int
    # A regression's cross-validation trees, pruned at the same alpha. Intervals are calibrated on them.
    fold_trees: Sequence[tuple[Nodes, Sample]] = ()


def learn(
    backend: Backend, options: Options, samples: Sequence[Sample], subspaces: Subspaces | None = None
) -> list[Learned]:
    """A tree for each sample. All of them share their scans, with any that are grown only to prune them."""
    table, weights = backend.table, backend.class_weights
    method = pruning_method(table, options, forest=subspaces is not None)
    folds = pruning_folds(backend, options) if method == "cost-complexity" and subspaces is None else []
    cv_samples = [replace(sample, without=(*sample.without, fold)) for sample in samples for fold in folds]
    config = grower_config(backend, options, [*samples, *cv_samples], subspaces, stops_early=method == "mdl")
    grown, splits_by_sql = grow_trees(backend, config)
    if method == "cost-complexity":
        backend.context.progress.show("pruning")
        alphas, described = choose_alphas(backend, options, config, grown, len(folds))
        if options.regression:  # Also prune the first tree's fold trees, for `Learned.fold_trees`.
            alphas += [alphas[0]] * len(folds)
        trees = [pruning.prune_at(tree, weights, alpha) for tree, alpha in zip(grown, alphas, strict=False)]
    else:
        trees, described = [_pruned(tree, config, method) for tree in grown], _PRUNING_WORDS[method]
    if options.max_leaves is not None:
        trees = [pruning.best_of_size(tree, weights, options.max_leaves) for tree in trees]
        to_size = f"to the best {options.max_leaves:,} leaves at most"
        described = to_size if method == "none" else f"{described}, then {to_size}"
    if subspaces is None:
        trees = [smoothing.with_values(tree, config.features, weights, table.design_effect) for tree in trees]
    else:
        trees = [smoothing.with_forest_prior(tree, table.design_effect) for tree in trees]
    if options.monotone:
        trees = [with_monotone_values(tree, table.mapper.features, config.params.monotone) for tree in trees]
    first, *others = (
        Learned(tree, described, unpruned.n_leaves, by_sql, len(unpruned) - unpruned.n_leaves - by_sql)
        for tree, unpruned, by_sql in zip(trees[: len(samples)], grown, splits_by_sql, strict=False)
    )
    return [replace(first, fold_trees=list(zip(trees[len(samples) :], cv_samples, strict=False))), *others]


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
    if table.n_observations < TEXTBOOK_BELOW_ROWS:  # On so few rows, MDL would prune nearly every split.
        return "error-and-rates" if options.algorithm == "c45" else "none"
    if table.grouped:  # Counts cannot show how alike a group's rows are, and folds can.
        return "cost-complexity"
    return "error-and-rates" if options.algorithm == "c45" else "mdl"


def grower_config(
    backend: Backend,
    options: Options,
    samples: Sequence[Sample],
    subspaces: Subspaces | None = None,
    stops_early: bool = False,
) -> GrowerConfig:
    """A forest's trees have bootstraps for `samples`, and `subspaces` unless each tries every feature."""
    table, mapper, forest = backend.table, backend.table.mapper, samples[0].bootstrap is not None
    # A bootstrap's weights have a mean square of 2.
    design_effect = table.design_effect * (2 if forest else 1)
    params = split_params(options, mapper.label, mapper.features, design_effect, stops_early)
    return GrowerConfig(
        [feature.as_split() for feature in mapper.features],
        params if subspaces is None else _with_forest_limits(params, table, options),
        backend.class_weights,
        samples,
        subspaces or one_stratum(len(samples), len(mapper.features)),
        max_nodes(params, forest, options.memory),
        mapper.target_mean,
    )


def _pruned(tree: Nodes, config: GrowerConfig, method: str) -> Nodes:
    if method == "none":
        return tree
    if method == "mdl":
        return tree.subtree(splits=pruning.splits_passing_mdl(tree, config.features, config.params))
    clear_splits = (
        None
        if method == "error"
        else pruning.splits_passing_mdl(tree, config.features, config.params, _CLEAR_MARGIN)
    )
    return pruning.prune_by_errors(
        tree, config.class_weights / config.params.design_effect, also_keep=clear_splits
    )


def _with_forest_limits(params: SplitParams, table: TrainingTable, options: Options) -> SplitParams:
    """The defaults that keep a forest small and its rows private. `min_samples_leaf` replaces both."""
    if options.min_samples_leaf is not None:
        return params
    most = int(_MAX_LEAVES * min(1, _MAX_CLASSES_IN_FULL / max(params.n_classes, 1)))
    is_shallow = not params.multiway and params.max_depth <= math.log2(most)
    if not is_shallow and table.mapper.total_weight > most:
        params = params._replace(leaf_budget=max(most, min(options.max_leaves or 0, params.leaf_budget)))
    min_unweighted = math.ceil(_MIN_ROWS_IN_A_MEAN * table.repeats.rows_per_label)
    return params._replace(min_unweighted=min_unweighted) if options.regression else params
