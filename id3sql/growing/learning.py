"""From a table to finished trees: growing, then the pruning that the options ask for, and held-out scores."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from id3sql.engines.opening import open_table
from id3sql.errors import Id3SqlError
from id3sql.growing import pruning
from id3sql.growing.frontier import Recipe
from id3sql.growing.levels import grow_trees
from id3sql.growing.rules import rules_for
from id3sql.growing.sampling import Fold, Sample, folds, salt_for
from id3sql.growing.subspace import Subspaces, one_stratum
from id3sql.growing.table import TrainingTable
from id3sql.model.metrics import Tally, merge_tallies
from id3sql.model.nodes import VARIANCE, Nodes, join_nodes
from id3sql.model.prediction import Predictor
from id3sql.model.routing import Router
from id3sql.model.scanning import labelled_rows, rows_only, sum_by_node
from id3sql.options import Options
from id3sql.tables.coding import Rows

_PRUNING_FOLDS = 5
_PRUNING_HOLDOUT = 0.2
_HOLDOUT_FROM_ROWS = 100_000


@dataclass(frozen=True)
class Learned:
    tree: Nodes
    splits_by: Counter[str]
    pruning: str  # How it was pruned, in words.
    leaves_grown: int


def pruning_method(options: Options, forest: bool = False) -> str:
    """One of the option's values, or "error-and-rates", which is C4.5's default."""
    if options.prune is not None:
        return options.prune
    if options.validation is not None:
        return "cost-complexity"
    if (
        options.algorithm == "cart"
        and not forest
        and options.max_depth is None
        and options.max_leaves is None
    ):
        return "cost-complexity"
    return "error-and-rates" if options.algorithm == "c45" and not forest else "none"


def recipe_for(
    table: TrainingTable, options: Options, samples: Sequence[Sample], subspaces: Subspaces | None = None
) -> Recipe:
    coding = table.coding
    # A bootstrap's weights have a mean square of 2.
    clumping = coding.clumping * (1 if samples[0].bootstrap is None else 2)
    rules = rules_for(options, coding.n_classes, clumping, table.class_clumping)
    subspaces = subspaces or one_stratum(len(samples), len(coding.features))
    return Recipe(coding.features, rules, table.class_weights, samples, subspaces)


def learn(
    table: TrainingTable, options: Options, samples: Sequence[Sample], subspaces: Subspaces | None = None
) -> list[Learned]:
    """A tree for each sample. All of them share their scans, with any that are grown only to prune them."""
    forest = samples[0].bootstrap is not None
    method = pruning_method(options, forest)
    inner = _pruning_folds(table, options) if method == "cost-complexity" and not forest else []
    probes = [Sample((*sample.without, fold)) for sample in samples for fold in inner]
    recipe = recipe_for(table, options, [*samples, *probes], subspaces)
    grown, splits_by = grow_trees(table, recipe, options.strategy)
    trees, weights = grown[: len(samples)], table.class_weights
    if method == "cost-complexity":
        table.progress.show("pruning")
        trees, described = _prune_by_cost(table, options, recipe, grown, len(inner))
    elif method == "none":
        described = "none"
    else:
        keep_rates = method == "error-and-rates"
        tries = len(recipe.features) * np.array(
            [1 if each.categorical else each.n_codes for each in recipe.features]
        )
        kept = [
            pruning.significant_splits(tree, tries, recipe.rules.clumping) if keep_rates else None
            for tree in trees
        ]
        trees = [pruning.prune_by_errors(tree, weights, each) for tree, each in zip(trees, kept, strict=True)]
        described = "error-based" + (
            ", keeping the splits that clearly change the rates" if keep_rates else ""
        )
    if options.max_leaves is not None:
        trees = [pruning.best_of_size(tree, weights, options.max_leaves) for tree in trees]
        to_size = f"to the best {options.max_leaves:,} leaves at most"
        described = to_size if method == "none" else f"{described}, then {to_size}"
    return [
        Learned(tree, counts, described, whole.n_leaves)
        for tree, counts, whole in zip(trees, splits_by, grown, strict=False)
    ]


def held_out_tallies(table: TrainingTable, trees: Sequence[Nodes], samples: Sequence[Sample]) -> list[Tally]:
    """How each tree does on the rows that its sample holds out."""
    coding = table.coding
    predictors = [Predictor(coding.features, [tree], table.class_weights, on_codes=True) for tree in trees]
    score = functools.partial(_tally_held_out, predictors, samples)
    return table.engine.reduce(table.rows.map(score), merge_tallies)


def _tally_held_out(
    predictors: Sequence[Predictor], samples: Sequence[Sample], blocks: Iterable[Rows]
) -> Iterator[list[Tally]]:
    tallies = [Tally(len(each.class_weights)) for each in predictors]
    for block in blocks:
        for predictor, sample, tally in zip(predictors, samples, tallies, strict=True):
            predictor.tally(block.take(sample.held_out(block)), tally)
    yield tallies


def _pruning_folds(table: TrainingTable, options: Options) -> list[Fold]:
    if options.validation is not None:
        return []
    salt = salt_for("pruning", options.random_state)
    large = table.coding.total_weight > _HOLDOUT_FROM_ROWS
    return [Fold(salt, 0, _PRUNING_HOLDOUT)] if large else folds(_PRUNING_FOLDS, salt)


def _prune_by_cost(
    table: TrainingTable, options: Options, recipe: Recipe, grown: list[Nodes], n_folds: int
) -> tuple[list[Nodes], str]:
    """`grown` has the trees to prune, then `n_folds` more for each, which choose its strength."""
    n_trees, centre = len(grown) // (1 + n_folds), table.coding.target_mean
    judges = grown[n_trees:] or grown
    if options.validation is not None:
        stopped, chosen_on = _stopped_in_validation(table, options, judges), "the validation table"
    else:
        joined, roots = join_nodes(judges)
        pickers = [sample.held_out for sample in recipe.samples[-len(judges) :]]
        count = functools.partial(
            sum_by_node, Router(recipe.features, joined), roots, recipe.rules.n_classes, centre, pickers
        )
        stopped = np.split(table.engine.reduce(table.rows.map(count), sum), roots[1:])
        chosen_on = {0: "the out-of-bag rows", 1: f"a {_PRUNING_HOLDOUT:.0%} holdout"}.get(
            n_folds, f"{n_folds} folds"
        )
    pruned, each = [], max(n_folds, 1)
    for place, tree in enumerate(grown[:n_trees]):
        strengths = pruning.strengths_for(tree, recipe.class_weights)
        losses = sum(
            pruning.held_out_losses(judges[judge], recipe.class_weights, strengths, stopped[judge], centre)
            for judge in range(place * each, (place + 1) * each)
        )
        best = _best_strength(np.asarray(losses), n_folds)
        tree = pruning.prune_at(tree, recipe.class_weights, strengths[best])
        if n_folds == 1:
            # One holdout is noisier than five folds: each leaf moves its loss by about a row's, by luck.
            luck = 2 * _row_loss(tree) * math.sqrt(tree.n_leaves)
            as_good = best + np.flatnonzero(np.asarray(losses)[best:] <= np.min(losses) + luck)
            tree = pruning.prune_at(tree, recipe.class_weights, strengths[as_good[len(as_good) // 2]])
        pruned.append(tree)
    return pruned, f"cost-complexity, chosen on {chosen_on}"


def _row_loss(tree: Nodes) -> float:
    """The squared error of an average row at the root."""
    return float(tree.stats[0, VARIANCE] if tree.regression else 1 - np.square(tree.values[0]).sum())


def _best_strength(losses: np.ndarray, n_folds: int) -> int:
    """Of equal losses, the smallest tree if the tree itself was tested. Trees of fewer rows lack its
    weakest splits, so there a tie says nothing against those, and the middle is taken."""
    tied = np.flatnonzero(losses <= losses.min() + 1e-9 * np.ptp(losses))
    return int(tied[-1] if n_folds == 0 else tied[0] if tied[0] == 0 else tied[len(tied) // 2])


def _stopped_in_validation(
    table: TrainingTable, options: Options, trees: Sequence[Nodes]
) -> list[np.ndarray]:
    coding = table.coding
    joined, roots = join_nodes(trees)
    router = Router.for_new_rows(coding.features, joined)
    types: dict[str, Any] = {each.name: each.type for each in (*router.features, coding.label)}
    with open_table(options.validation, label=coding.label.name, types=types) as (engine, source):
        weight = options.weight if options.weight in source.names else None
        rows = labelled_rows(engine, source, router, coding.label, weight).map(rows_only)
        count = functools.partial(sum_by_node, router, roots, coding.n_classes, coding.target_mean, None)
        stopped = engine.reduce(rows.map(count), sum)
    if stopped is None or not stopped[:, :-1].any():
        raise Id3SqlError(f"The validation table has no rows with a known value of {coding.label.name!r}.")
    return np.split(stopped, roots[1:])
