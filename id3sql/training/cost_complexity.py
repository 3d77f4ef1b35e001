"""Choosing how far to prune by cost-complexity: on folds, a holdout, the bag or a validation table."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from id3sql.backends.evaluation import open_labelled
from id3sql.backends.level import GrowerConfig
from id3sql.backends.protocol import Backend
from id3sql.core.data.sampling import Fold, even_bounds, salt_for
from id3sql.core.data.training_table import TrainingTable
from id3sql.core.errors import Id3SqlError
from id3sql.core.model.nodes import VARIANCE, Nodes, join_nodes
from id3sql.core.options import Options
from id3sql.kernel.router import Router
from id3sql.training import pruning

_PRUNING_FOLDS = 5
_PRUNING_HOLDOUT = 0.2
_HOLDOUT_FROM_ROWS = 100_000


def pruning_folds(backend: Backend, options: Options) -> list[Fold]:
    if options.validation is not None:
        return []
    table, salt = backend.table, salt_for("pruning", options.random_state)
    if table.n_observations > _HOLDOUT_FROM_ROWS and table.n_groups is None:
        return backend.folds([0, _PRUNING_HOLDOUT], salt)
    return backend.folds(even_bounds(min(_PRUNING_FOLDS, table.n_groups or _PRUNING_FOLDS)), salt)


def choose_alphas(
    backend: Backend, options: Options, config: GrowerConfig, grown: list[Nodes], n_folds: int
) -> tuple[list[float], str]:
    """`grown` has the trees to prune, then `n_folds` more for each, which choose its alpha."""
    n_trees, centre = len(grown) // (1 + n_folds), backend.table.mapper.target_mean
    cv_trees = grown[n_trees:] or grown
    if options.validation is not None:
        held_out_sums, chosen_on = _validation_sums(backend.table, options, cv_trees), "the validation table"
    else:
        held_out_sums = backend.sums_by_node(cv_trees, config.samples[-len(cv_trees) :])
        chosen_on = {0: "the out-of-bag rows", 1: f"a {_PRUNING_HOLDOUT:.0%} holdout"}.get(
            n_folds, f"{n_folds} folds"
        )
    chosen, each = [], max(n_folds, 1)
    for index, tree in enumerate(grown[:n_trees]):
        alphas = pruning.alphas_for(tree, config.class_weights)
        losses = sum(
            pruning.held_out_losses(
                cv_trees[cv_tree], config.class_weights, alphas, held_out_sums[cv_tree], centre
            )
            for cv_tree in range(index * each, (index + 1) * each)
        )
        best = _best_alpha(np.asarray(losses), n_folds)
        if n_folds == 1:
            tree = pruning.prune_at(tree, config.class_weights, alphas[best])
            # One holdout is noisier than five folds: each leaf moves its loss by about a row's, by chance.
            noise = 2 * _row_loss(tree) * math.sqrt(tree.n_leaves)
            as_good = best + np.flatnonzero(np.asarray(losses)[best:] <= np.min(losses) + noise)
            best = as_good[len(as_good) // 2]
        chosen.append(float(alphas[best]))
    return chosen, f"cost-complexity, chosen on {chosen_on}"


def _row_loss(tree: Nodes) -> float:
    """The squared error of an average row at the root."""
    return float(tree.stats[0, VARIANCE] if tree.regression else 1 - np.square(tree.rates[0]).sum())


def _best_alpha(losses: np.ndarray, n_folds: int) -> int:
    """Of equal losses, the smallest tree if the tree itself was tested. Trees of fewer rows lack its
    weakest splits, so there a tie says nothing against those, and the middle is taken."""
    tied = np.flatnonzero(losses <= losses.min() + 1e-9 * np.ptp(losses))
    return int(tied[-1] if n_folds == 0 else tied[0] if tied[0] == 0 else tied[len(tied) // 2])


def _validation_sums(table: TrainingTable, options: Options, trees: Sequence[Nodes]) -> list[np.ndarray]:
    mapper = table.mapper
    router = Router.for_new_rows(mapper.features, join_nodes(trees)[0])
    described = (mapper.features, mapper.label, trees, router, table.file_defaults)
    with open_labelled(
        options.validation, *described, options, spark_in_place=options.strategy == "sql"
    ) as rows:
        held_out_sums = rows.sums_by_node(mapper.target_mean)
    if not held_out_sums or not held_out_sums[0][:, :-1].any():
        raise Id3SqlError(f"The validation table has no rows with a known value of {mapper.label.name!r}.")
    return held_out_sums
