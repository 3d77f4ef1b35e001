"""Fitting a random forest, and searching for the best one by its out-of-bag score."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from id3sql.errors import Id3SqlError
from id3sql.fitting import model_fields, open_training_table
from id3sql.growing.learning import learn
from id3sql.growing.out_of_bag import curve_sizes, out_of_bag_tallies, permutation_importances
from id3sql.growing.sampling import Sample, salt_for
from id3sql.growing.strata import subspaces_for
from id3sql.growing.table import TrainingTable
from id3sql.model.forest import ForestFigures, ForestModel
from id3sql.model.prediction import Predictor
from id3sql.options import Options, checked_options

# Unless told otherwise, a tree has at most this many leaves, and fewer with over this many classes.
_MOST_LEAVES = 40_000
_MOST_CLASSES_IN_FULL = 25


def fit_forest(data: Any, label: str, **options: Any) -> ForestModel:
    """Grow a random forest. Besides `fit`'s options it takes `n_estimators`, `max_features`, `subspace`,
    `random_state`, `oob` and `permutation_importance`."""
    settings = checked_options(options, forest=True)
    with open_training_table(data, label, settings, forest=True) as table:
        table.encode(keyed=True)
        return _with_permutation(table, _grow(table, settings, [settings.n_estimators])[0])


def search_forest(
    data: Any,
    label: str,
    n_estimators: Sequence[int] = (50, 100, 200),
    max_features: Sequence[int | float | str] = ("log2", "sqrt", 0.5),
    **options: Any,
) -> ForestModel:
    """The forest of best out-of-bag score among all these pairs; its `search_results` lists them.

    The table is encoded once, and a smaller forest is the first trees of the largest.
    """
    sizes = sorted(
        {checked_options({"n_estimators": size}, forest=True).n_estimators for size in _listed(n_estimators)}
    )
    choices = [
        checked_options({**options, "max_features": each}, forest=True) for each in _listed(max_features)
    ]
    if not sizes or not choices or not choices[0].oob:
        raise Id3SqlError(
            "A search needs oob=True, and at least one value of n_estimators and of max_features."
        )
    with open_training_table(data, label, choices[0], forest=True) as table:
        table.encode(keyed=True)
        results: list[tuple[int, int, float]] = []
        best: list[ForestModel] = []
        for count in sorted({_n_candidates(table, choice) for choice in choices}):
            forests = _grow(table, replace(choices[0], max_features=count), sizes)
            scored = [forest for forest in forests if forest.oob_score is not None]
            results += [(len(forest.nodes_by_tree), count, forest.oob_score or 0.0) for forest in scored]
            best = [
                max(
                    [*best, *(scored or forests)],
                    key=lambda forest: -math.inf if forest.oob_score is None else forest.oob_score,
                )
            ]
        best[0].figures = replace(
            best[0].figures, search=tuple(sorted(results, key=lambda result: -result[2]))
        )
        return _with_permutation(table, best[0])


def _grow(table: TrainingTable, options: Options, sizes: Sequence[int]) -> list[ForestModel]:
    """A forest of each of the ascending sizes."""
    count = _n_candidates(table, options)
    options = replace(options, max_features=count, min_samples_leaf=_min_samples_leaf(table, options))
    samples = _bootstraps(options, sizes[-1])
    learned = learn(table, options, samples, subspaces_for(table, options, samples, count))
    tallies = {}
    if options.oob:
        table.progress.show("scoring out of the bag")
        predictor = Predictor(
            table.coding.features, [each.tree for each in learned], table.class_weights, on_codes=True
        )
        tallies = out_of_bag_tallies(
            table, predictor, samples, sorted({*curve_sizes(sizes[-1]), *sizes}), sizes
        )
    curve = [(size, tally.score) for size, tally in tallies.items() if tally.n_rows]
    forests = []
    for size in sizes:
        forest = ForestModel(**model_fields(table, replace(options, n_estimators=size), learned[:size]))
        forest.figures = ForestFigures(tuple(point for point in curve if point[0] <= size))
        if size in dict(curve):
            forest.held_out = tallies[size].evaluation(forest.classes, "out-of-bag")
        forests.append(forest)
    return forests


def _with_permutation(table: TrainingTable, forest: ForestModel) -> ForestModel:
    if forest.options.permutation_importance:
        table.progress.show("shuffling each feature")
        predictor = Predictor(forest.features, forest.nodes_by_tree, forest.class_weights, on_codes=True)
        rises = permutation_importances(
            table, predictor, _bootstraps(forest.options, len(forest.nodes_by_tree))
        )
        forest.figures = replace(forest.figures, permutation=tuple(rises.tolist()))
    return forest


def _bootstraps(options: Options, count: int) -> list[Sample]:
    return [Sample(bootstrap=salt_for("bootstrap", options.random_state, tree)) for tree in range(count)]


def _n_candidates(table: TrainingTable, options: Options) -> int:
    n_features, wanted = len(table.coding.features), options.max_features
    if wanted is None:
        wanted = 1 / 3 if options.regression else "sqrt"
    if isinstance(wanted, str):
        wanted = math.ceil(
            {"sqrt": math.sqrt(n_features), "log2": math.log2(n_features), "all": n_features}[wanted]
        )
    elif isinstance(wanted, float):
        wanted = round(wanted * n_features)
    return min(max(wanted, 1), n_features)


def _min_samples_leaf(table: TrainingTable, options: Options) -> int | None:
    """Leaves just large enough to bound the forest's size, unless the options bound it."""
    most = _MOST_LEAVES * min(1, _MOST_CLASSES_IN_FULL / max(table.coding.n_classes, 1))
    shallow = (
        options.max_depth is not None and options.algorithm == "cart" and options.max_depth <= math.log2(most)
    )
    if options.min_samples_leaf is not None or shallow or table.coding.total_weight <= most:
        return options.min_samples_leaf
    return math.ceil(table.coding.total_weight / most)


def _listed(values: Any) -> list[Any]:
    return [values] if isinstance(values, str) or not isinstance(values, Iterable) else list(values)
