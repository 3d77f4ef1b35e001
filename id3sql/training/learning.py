"""From a backend to finished trees: growing, pruning as the options ask, smoothing and constraints."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace

from id3sql.backends.choice import TEXTBOOK_BELOW_ROWS
from id3sql.backends.level import GrowerConfig
from id3sql.backends.memory import max_nodes
from id3sql.backends.protocol import Backend
from id3sql.core.data.sampling import Sample
from id3sql.core.data.training_table import TrainingTable
from id3sql.core.grid import setting_key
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
    return next(learn_each(backend, [options], samples, subspaces))


def learn_each(
    backend: Backend,
    settings: Sequence[Options],
    samples: Sequence[Sample],
    subspaces: Subspaces | None = None,
) -> Iterator[list[Learned]]:
    """`learn` for each of several settings of one `growth_key`. Only the deepest trees are grown."""
    methods = [pruning_method(backend.table, each, forest=subspaces is not None) for each in settings]
    folds = pruning_folds(backend, settings[0]) if "cost-complexity" in methods and subspaces is None else []
    cv_samples = [replace(sample, without=(*sample.without, fold)) for sample in samples for fold in folds]
    configs = [
        grower_config(backend, options, [*samples, *cv_samples], subspaces, stops_early=method == "mdl")
        for options, method in zip(settings, methods, strict=True)
    ]
    deepest = max(configs, key=lambda config: config.params.max_depth)
    grown, sql_depths = grow_trees(backend, deepest)
    for options, method, config in zip(settings, methods, configs, strict=True):
        depth, own = config.params.max_depth, grown if method == "cost-complexity" else grown[: len(samples)]
        if depth < deepest.params.max_depth:
            own = [pruning.cut_at_depth(tree, depth) for tree in own]
        splits_by_sql = [int((depths < depth).sum()) for depths in sql_depths[: len(samples)]]
        yield _finished(backend, options, config, own, splits_by_sql)


def growth_key(backend: Backend, options: Options, forest: bool = False) -> Hashable:
    """Equal for settings whose unpruned trees are the same, down to the depth of the shallower."""
    if options.subspace != "uniform":  # The strata come from a plain forest of just these options.
        return setting_key(options)
    table, features = backend.table, backend.table.mapper.features
    params = _growth_params(table, options, forest, pruning_method(table, options, forest) == "mdl")
    params = _with_forest_limits(params, table, options) if forest else params
    most_branches = max([2, *(each.n_codes for each in features if each.splits_by_value(params.multiway))])
    alike = params._replace(max_depth=0, max_branches=min(params.max_branches, most_branches))
    # `monotone` is the same in all settings, and its array cannot be compared.
    rules = tuple(value for name, value in alike._asdict().items() if name != "monotone")
    return rules, options.max_features, repr(options.class_weight)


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
    params = _growth_params(table, options, forest, stops_early)
    return GrowerConfig(
        [feature.as_split() for feature in mapper.features],
        params if subspaces is None else _with_forest_limits(params, table, options),
        backend.class_weights,
        samples,
        subspaces or one_stratum(len(samples), len(mapper.features)),
        max_nodes(params, forest, options.memory),
        mapper.target_mean,
    )


def _finished(
    backend: Backend, options: Options, config: GrowerConfig, grown: list[Nodes], splits_by_sql: Sequence[int]
) -> list[Learned]:
    """`grown` has a tree for each of `splits_by_sql`, and then any that serve only to prune those."""
    table, weights, n_trees = backend.table, backend.class_weights, len(splits_by_sql)
    forest, n_folds = config.subspaces.shuffled, len(grown) // n_trees - 1
    method = pruning_method(table, options, forest)
    if method == "cost-complexity":
        backend.context.progress.show("pruning")
        alphas, described = choose_alphas(backend, options, config, grown, n_folds)
        if options.regression:  # Also prune the first tree's fold trees, for `Learned.fold_trees`.
            alphas += [alphas[0]] * n_folds
        trees = [pruning.prune_at(tree, weights, alpha) for tree, alpha in zip(grown, alphas, strict=False)]
    else:
        trees, described = [_pruned(tree, config, method) for tree in grown], _PRUNING_WORDS[method]
    if options.max_leaves is not None:
        trees = [pruning.best_of_size(tree, weights, options.max_leaves) for tree in trees]
        to_size = f"to the best {options.max_leaves:,} leaves at most"
        described = to_size if method == "none" else f"{described}, then {to_size}"
    if not forest:
        trees = [smoothing.with_values(tree, config.features, weights, table.design_effect) for tree in trees]
    else:
        trees = [smoothing.with_forest_prior(tree, table.design_effect) for tree in trees]
    if options.monotone:
        trees = [with_monotone_values(tree, table.mapper.features, config.params.monotone) for tree in trees]
    first, *others = (
        Learned(tree, described, unpruned.n_leaves, by_sql, len(unpruned) - unpruned.n_leaves - by_sql)
        for tree, unpruned, by_sql in zip(trees[:n_trees], grown, splits_by_sql, strict=False)
    )
    fold_trees = list(zip(trees[n_trees:], config.samples[n_trees:], strict=False))
    return [replace(first, fold_trees=fold_trees), *others]


def _growth_params(table: TrainingTable, options: Options, forest: bool, stops_early: bool) -> SplitParams:
    # A bootstrap's weights have a mean square of 2.
    design_effect = table.design_effect * (2 if forest else 1)
    return split_params(options, table.mapper.label, table.mapper.features, design_effect, stops_early)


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
