"""Fitting a random forest, and searching for the best one by its loss out of the bag."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from id3sql.api.ensembles import new_ensemble
from id3sql.api.fit import fitting
from id3sql.api.forest import ForestModel
from id3sql.backends.binned.backend import BinnedBackend
from id3sql.backends.binned.held_out_rows import draw_rows, held_out_predictions
from id3sql.backends.binned.out_of_bag import curve_sizes, out_of_bag_metrics, permutation_importances
from id3sql.core.data.sampling import Sample, salt_for
from id3sql.core.errors import Id3SqlError
from id3sql.core.model.fitted import ForestFigures
from id3sql.core.model.metrics import Scores
from id3sql.core.model.nodes import Nodes
from id3sql.core.options import Options, checked_options
from id3sql.training.learning import Learned, learn
from id3sql.training.strata import subspaces_for


@dataclass(frozen=True)
class _Candidate:
    """A forest, and the trees that were scored for it: its own, or with `time` those of the earlier rows."""

    options: Options
    learned: Sequence[Learned]
    scored: Sequence[Nodes]
    samples: Sequence[Sample]
    held_out: Scores | None
    curve: tuple[tuple[int, float], ...]

    @property
    def loss(self) -> float:
        loss = math.nan if self.held_out is None else self.held_out.loss(str(self.options.scoring))
        return math.inf if math.isnan(loss) else loss


def fit_forest(data: Any, label: str, **options: Any) -> ForestModel:
    """Grow a random forest. Besides `fit`'s options it takes `n_estimators`, `max_features`, `subspace`,
    `random_state`, `oob`, `permutation_importance` and `scoring`."""
    settings = checked_options(options, "forest")
    with fitting(data, label, settings, "forest") as (_, backend):
        assert isinstance(backend, BinnedBackend)
        return _forest(backend, _grow(backend, backend.options, [settings.n_estimators])[0])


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
        {checked_options({"n_estimators": size}, "forest").n_estimators for size in _listed(n_estimators)}
    )
    choices = [checked_options({**options, "max_features": each}, "forest") for each in _listed(max_features)]
    if not sizes or not choices or not choices[0].oob:
        raise Id3SqlError(
            "A search needs oob=True, and at least one value of n_estimators and of max_features."
        )
    with fitting(data, label, replace(choices[0], n_estimators=sizes[-1]), "forest") as (_, backend):
        assert isinstance(backend, BinnedBackend)
        results: list[tuple[float, tuple[float, ...]]] = []
        best: list[_Candidate] = []
        for count in sorted({choice.n_candidates(len(backend.table.mapper.features)) for choice in choices}):
            tried = _grow(backend, replace(backend.options, max_features=count), sizes)
            for each, size in zip(tried, sizes, strict=True):
                if each.loss < math.inf and (found := each.held_out):
                    results.append(
                        (each.loss, (size, count, found.score, found.measure(str(choices[0].scoring))))
                    )
            best = [min([*best, *tried], key=lambda each: each.loss)]
        return _forest(
            backend, best[0], tuple(result for _, result in sorted(results, key=lambda pair: pair[0]))
        )


def _grow(backend: BinnedBackend, options: Options, sizes: Sequence[int]) -> list[_Candidate]:
    """A forest of each of the ascending sizes."""
    table, count = backend.table, options.n_candidates(len(backend.table.mapper.features))
    options = replace(options, max_features=count)
    samples = [
        Sample(bootstrap=salt_for("bootstrap", options.random_state, tree)) for tree in range(sizes[-1])
    ]
    scored = learned = learn(backend, options, samples, subspaces_for(backend, options, samples, count))
    by_time = options.time is not None and (options.oob or options.permutation_importance)
    if by_time:
        samples = [replace(sample, period=1, tests_other_groups=table.grouped) for sample in samples]
        scored = learn(backend, options, samples, subspaces_for(backend, options, samples, count))
    trees, by_size = [each.tree for each in scored], {}
    if options.oob:
        backend.context.progress.show("scoring the latest rows" if by_time else "scoring out of the bag")
        stops = sizes if by_time else sorted({*curve_sizes(sizes[-1]), *sizes})
        by_size = out_of_bag_metrics(backend, backend.predictor(trees), samples, stops, sizes)
    by_size = {size: metrics for size, metrics in by_size.items() if metrics.n_rows}
    candidates = []
    for size in sizes:
        scope = "holdout" if by_time else "out-of-bag"
        held_out = by_size[size].scores(table.classes, scope) if size in by_size else None
        curve = tuple(
            (n_trees, each.score) for n_trees, each in by_size.items() if n_trees <= size and not by_time
        )
        sized = replace(options, n_estimators=size)
        candidates.append(_Candidate(sized, learned[:size], trees[:size], samples[:size], held_out, curve))
    return candidates


def _forest(
    backend: BinnedBackend, best: _Candidate, search: tuple[tuple[float, ...], ...] = ()
) -> ForestModel:
    rises = np.empty(0)
    if best.options.permutation_importance:
        backend.context.progress.show("shuffling each feature")
        rises = permutation_importances(
            backend, backend.predictor(best.scored), best.samples, str(best.options.scoring)
        )
    figures = ForestFigures(best.curve, tuple(rises.tolist()), search)
    rows = draw_rows(backend.rows, backend.table.grouped)
    scored = (
        held_out_predictions(backend.predictor(best.scored), best.samples, rows) if best.held_out else None
    )
    return new_ensemble(
        ForestModel, backend, best.options, best.learned, best.held_out, rows, scored, figures
    )


def _listed(values: Any) -> list[Any]:
    return [values] if isinstance(values, str) or not isinstance(values, Iterable) else list(values)
