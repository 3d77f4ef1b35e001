"""From a table to finished trees: growing, then the pruning that the options ask for, and held-out scores."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from id3sql.growing import pruning
from id3sql.growing.frontier import Recipe
from id3sql.growing.levels import grow_trees
from id3sql.growing.rules import rules_for
from id3sql.growing.sampling import Sample
from id3sql.growing.strength import prune_by_cost, pruning_folds
from id3sql.growing.subspace import Subspaces, one_stratum
from id3sql.growing.table import TrainingTable
from id3sql.model.metrics import Tally, merge_tallies
from id3sql.model.nodes import Nodes
from id3sql.model.prediction import Predictor
from id3sql.options import Options
from id3sql.tables.coding import Rows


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
    inner = pruning_folds(table, options) if method == "cost-complexity" and not forest else []
    probes = [Sample((*sample.without, fold)) for sample in samples for fold in inner]
    recipe = recipe_for(table, options, [*samples, *probes], subspaces)
    grown, splits_by = grow_trees(table, recipe, options.strategy)
    trees, weights = grown[: len(samples)], table.class_weights
    if method == "cost-complexity":
        table.progress.show("pruning")
        trees, described = prune_by_cost(table, options, recipe, grown, len(inner))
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
