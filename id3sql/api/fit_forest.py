"""Fitting a random forest, and searching for the best one by its loss out of the bag."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from id3sql.api.evaluation import Evaluation
from id3sql.api.fit import model_fields, open_training_table
from id3sql.api.forest import ForestModel
from id3sql.backends.binned.backend import TrainingTable
from id3sql.backends.binned.out_of_bag import curve_sizes, out_of_bag_accumulators, permutation_importances
from id3sql.core.data.sampling import Sample, salt_for
from id3sql.core.errors import Id3SqlError
from id3sql.core.model.fitted import ForestFigures
from id3sql.core.model.nodes import Nodes
from id3sql.core.options import Options, checked_options
from id3sql.kernel.predictor import Predictor
from id3sql.training.learning import learn
from id3sql.training.strata import subspaces_for


@dataclass(frozen=True)
class _Scored:
    """A forest, and the trees that were scored for it: its own, or with `time` those of the earlier rows."""

    forest: ForestModel
    trees: Sequence[Nodes]
    samples: Sequence[Sample]

    @property
    def loss(self) -> float:
        held_out, scoring = self.forest.held_out, self.forest.options.scoring
        loss = math.nan if held_out is None or scoring is None else held_out.loss(scoring)
        return math.inf if math.isnan(loss) else loss


def fit_forest(data: Any, label: str, **options: Any) -> ForestModel:
    """Grow a random forest. Besides `fit`'s options it takes `n_estimators`, `max_features`, `subspace`,
    `random_state`, `oob`, `permutation_importance` and `scoring`."""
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
    """The forest of best out-of-bag `scoring` among all these pairs; its `search_results` lists them.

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
        results: list[tuple[float, tuple[float, ...]]] = []
        best: list[_Scored] = []
        for count in sorted({_n_candidates(table, choice) for choice in choices}):
            tried = _grow(table, replace(choices[0], max_features=count), sizes)
            for each, size in zip(tried, sizes, strict=True):
                if each.loss < math.inf and (found := each.forest.held_out):
                    results.append(
                        (each.loss, (size, count, found.score, found.measure(str(choices[0].scoring))))
                    )
            best = [min([*best, *tried], key=lambda each: each.loss)]
        ranked = tuple(result for _, result in sorted(results, key=lambda pair: pair[0]))
        best[0].forest.figures = replace(best[0].forest.figures, search=ranked)
        return _with_permutation(table, best[0])


def _grow(table: TrainingTable, options: Options, sizes: Sequence[int]) -> list[_Scored]:
    """A forest of each of the ascending sizes."""
    count = _n_candidates(table, options)
    options = replace(options, max_features=count)
    samples = [
        Sample(bootstrap=salt_for("bootstrap", options.random_state, tree)) for tree in range(sizes[-1])
    ]
    scored = learned = learn(table, options, samples, subspaces_for(table, options, samples, count))
    by_time = options.time is not None and (options.oob or options.permutation_importance)
    if by_time:
        samples = [replace(sample, period=1, tests_other_groups=table.grouped) for sample in samples]
        scored = learn(table, options, samples, subspaces_for(table, options, samples, count))
    trees, accumulators = [each.tree for each in scored], {}
    if options.oob:
        table.progress.show("scoring the latest rows" if by_time else "scoring out of the bag")
        stops = sizes if by_time else sorted({*curve_sizes(sizes[-1]), *sizes})
        accumulators = out_of_bag_accumulators(table, _predictor(table, trees), samples, stops, sizes)
    accumulators = {size: accumulator for size, accumulator in accumulators.items() if accumulator.n_rows}
    forests = []
    for size in sizes:
        forest = ForestModel(**model_fields(table, replace(options, n_estimators=size), learned[:size]))
        if not by_time:
            curve = (
                (n_trees, accumulator.score)
                for n_trees, accumulator in accumulators.items()
                if n_trees <= size
            )
            forest.figures = ForestFigures(tuple(curve))
        if size in accumulators:
            forest.held_out = Evaluation.of(
                accumulators[size].scores(forest.classes, "holdout" if by_time else "out-of-bag")
            )
        forests.append(_Scored(forest, trees[:size], samples[:size]))
    return forests


def _with_permutation(table: TrainingTable, scored: _Scored) -> ForestModel:
    forest = scored.forest
    if forest.options.permutation_importance:
        table.progress.show("shuffling each feature")
        scoring = str(forest.options.scoring)
        rises = permutation_importances(table, _predictor(table, scored.trees), scored.samples, scoring)
        forest.figures = replace(forest.figures, permutation=tuple(rises.tolist()))
    return forest


def _predictor(table: TrainingTable, trees: Sequence[Nodes]) -> Predictor:
    return Predictor(table.mapper.features, trees, table.class_weights, on_codes=True)


def _n_candidates(table: TrainingTable, options: Options) -> int:
    n_features, wanted = len(table.mapper.features), options.max_features
    if wanted is None:
        wanted = 1 / 3 if options.regression else "sqrt"
    if isinstance(wanted, str):
        wanted = math.ceil(
            {"sqrt": math.sqrt(n_features), "log2": math.log2(n_features), "all": n_features}[wanted]
        )
    elif isinstance(wanted, float):
        wanted = round(wanted * n_features)
    return min(max(wanted, 1), n_features)


def _listed(values: Any) -> list[Any]:
    return [values] if isinstance(values, str) or not isinstance(values, Iterable) else list(values)
