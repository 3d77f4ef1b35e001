"""Growing forests and scoring them. A smaller forest is the first trees of a larger one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from id3sql.backends.binned.backend import BinnedBackend
from id3sql.backends.binned.forest_prefixes import prefix_metrics
from id3sql.backends.binned.out_of_bag import curve_sizes, out_of_bag_metrics
from id3sql.core.data.fold_bootstrap import FoldBootstrap
from id3sql.core.data.sampling import Sample, salt_for
from id3sql.core.grid import setting_key
from id3sql.core.model.metrics import MetricAccumulator, Scores
from id3sql.core.options import Options
from id3sql.kernel.predictor import Predictor
from id3sql.training.learning import Learned, learn_each
from id3sql.training.strata import subspaces_for


@dataclass(frozen=True)
class ScoredForest:
    """The trees that were scored for a forest: its own, or with `time` those of the earlier rows."""

    options: Options
    learned: Sequence[Learned]
    samples: Sequence[Sample]
    held_out: Scores | None
    curve: tuple[tuple[int, float], ...]
    predictor: Predictor | None  # Of these trees, if scoring has built one.


def with_feature_count(options: Options, backend: BinnedBackend) -> Options:
    return replace(options, max_features=options.n_candidates(len(backend.table.mapper.features)))


def bootstraps(options: Options, n_trees: int) -> list[Sample]:
    return [Sample(bootstrap=salt_for("bootstrap", options.random_state, tree)) for tree in range(n_trees)]


def scores_on_later_rows(options: Options) -> bool:
    return options.time is not None and (options.oob or options.permutation_importance)


def grow_forests(
    backend: BinnedBackend, settings: Sequence[Options], samples: Sequence[Sample]
) -> Iterator[tuple[list[Options], list[Learned]]]:
    """A tree for each sample, with the settings that take their first trees from that forest.

    The settings have one `growth_key`, and `max_features` as a count.
    """
    by_trees: dict[str, list[Options]] = {}
    for options in settings:
        by_trees.setdefault(setting_key(options, ignoring="n_estimators"), []).append(options)
    first, groups = settings[0], list(by_trees.values())
    subspaces = subspaces_for(backend, first, samples, first.n_candidates(len(backend.table.mapper.features)))
    return zip(groups, learn_each(backend, [group[0] for group in groups], samples, subspaces), strict=True)


def scored_forests(backend: BinnedBackend, settings: Sequence[Options]) -> Iterator[ScoredForest]:
    """Each setting's forest, scored out of the bag or on the latest rows. See `grow_forests`."""
    table, by_time = backend.table, scores_on_later_rows(settings[0])
    samples = bootstraps(settings[0], max(each.n_estimators for each in settings))
    if by_time:
        latest = len(table.mapper.period_ends)
        samples = [replace(each, period=latest, tests_other_groups=table.grouped) for each in samples]
    for group, learned in grow_forests(backend, settings, samples):
        sizes = sorted({each.n_estimators for each in group})
        curves = {size: [] if by_time else curve_sizes(size) for size in sizes}
        by_size: dict[int, MetricAccumulator] = {}
        predictor = None
        if settings[0].oob:
            backend.context.progress.show("scoring the latest rows" if by_time else "scoring out of the bag")
            stops = sorted({*sizes, *curves[sizes[-1]]})
            predictor = backend.predictor([each.tree for each in learned])
            by_size = out_of_bag_metrics(backend, predictor, samples, stops, sizes)
        by_size = {size: metrics for size, metrics in by_size.items() if metrics.n_rows}
        for options in group:
            size, scope = options.n_estimators, "holdout" if by_time else "out-of-bag"
            held_out = by_size[size].scores(table.classes, scope) if size in by_size else None
            curve = tuple((stop, by_size[stop].score) for stop in curves[size] if stop in by_size)
            yield ScoredForest(
                options,
                learned[:size],
                samples[:size],
                held_out,
                curve,
                predictor if size == len(learned) else None,
            )


def fold_metrics(
    backend: BinnedBackend, settings: Sequence[Options], fold: Sample, with_auc: bool
) -> list[MetricAccumulator]:
    """For each setting, how well a forest of the rows that `fold` draws predicts its test rows."""
    plain = bootstraps(settings[0], max(each.n_estimators for each in settings))
    samples = [FoldBootstrap(bootstrap=each.bootstrap, within=fold) for each in plain]
    found: dict[str, MetricAccumulator] = {}
    for group, learned in grow_forests(backend, settings, samples):
        backend.context.progress.show("scoring the fold")
        sizes = sorted({each.n_estimators for each in group})
        metrics = prefix_metrics(backend, [each.tree for each in learned], fold, sizes, with_auc)
        found |= {setting_key(options): metrics[sizes.index(options.n_estimators)] for options in group}
    return [found[setting_key(options)] for options in settings]
