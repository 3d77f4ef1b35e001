"""Fitting a tree, and cross-validating one."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from id3sql.api.evaluation import Evaluation
from id3sql.api.tree import TreeModel
from id3sql.backends.choice import open_backend
from id3sql.backends.opening import open_source, training_hints
from id3sql.backends.protocol import Backend, FitContext
from id3sql.core.data.sampling import Sample
from id3sql.core.data.schema import plan_schema
from id3sql.core.data.training_table import TrainingTable
from id3sql.core.errors import Id3SqlError
from id3sql.core.model.fitted import FittedModel, Summary
from id3sql.core.model.intervals import Intervals
from id3sql.core.model.metrics import Scores
from id3sql.core.model.nodes import Nodes
from id3sql.core.options import Options, checked_options
from id3sql.core.progress import Progress
from id3sql.training.baselines import baseline_of
from id3sql.training.held_out import draws_folds, held_out_scores, plan_cv_splits
from id3sql.training.intervals import fit_intervals
from id3sql.training.learning import Learned, learn

M = TypeVar("M", bound=FittedModel)


def fit(data: Any, label: str, **options: Any) -> TreeModel:
    """Grow a decision tree that predicts the column `label` from the other columns.

    `data` is a Spark, pandas or Polars DataFrame, an Arrow table, a path, an `id3sql.File`, an `id3sql.Table`
    or a DuckDB relation. The main options are `algorithm` ("id3", "c45" or "cart"), `task`, `features`,
    `exclude`, `categorical`, `weight`, `frequency`, `class_weight`, `max_depth`, `max_leaves`,
    `min_samples_leaf`, `prune` and `strategy`. With `cv`, `holdout` or `time`, `model.held_out` scores trees
    grown the same way, keeping each `group` together; the tree itself learns from all rows.
    """
    with fitting(data, label, checked_options(options)) as (_, backend):
        settings = backend.options
        cv_splits = plan_cv_splits(backend, settings)
        samples = [sample for cv_split in cv_splits for sample in cv_split]
        learned, *fold_results = learn(backend, settings, [Sample(), *samples])
        trees = [each.tree for each in fold_results]
        held_out = held_out_scores(backend, cv_splits, trees) if cv_splits else None
        return tree_model(backend, settings, learned, list(zip(trees, samples, strict=True)), held_out)


def cross_validate(data: Any, label: str, cv: int = 5, **options: Any) -> Evaluation:
    """Score each row by a tree grown, as `fit` grows it, without that row's fold."""
    if cv is None:
        raise Id3SqlError("cv must be the number of folds, such as 5.")
    held_out = fit(data, label, cv=cv, **options).held_out
    assert isinstance(held_out, Evaluation)
    return held_out


@contextmanager
def fitting(
    data: Any,
    label: str,
    options: Options,
    learner: str = "tree",
    needs_keys: Callable[[TrainingTable, Options], bool] = draws_folds,
) -> Iterator[tuple[Any, Backend]]:
    """The table's source, and the backend that has profiled it.

    `needs_keys` says if folds will be drawn, for which each row needs a random key.
    """
    hints = training_hints(str(label), options)
    with Progress(options.progress) as progress, open_source(data, options.memory_limit, **hints) as source:
        schema, context = plan_schema(source, str(label), options), FitContext(options, progress)

        def draws_rows(table: TrainingTable) -> bool:
            return learner == "forest" or needs_keys(table, options)

        with open_backend(source, schema, context, draws_rows, learner) as backend:
            yield source, backend


def tree_model(
    backend: Backend,
    options: Options,
    learned: Learned,
    test_folds: Sequence[tuple[Nodes, Sample]],
    held_out: Scores | None,
) -> TreeModel:
    """`test_folds` are the trees that `held_out` scores."""
    intervals = _intervals(backend, learned, test_folds)
    label = backend.table.mapper.label.name
    reason = _why_one_leaf(learned, options, label) if learned.tree.n_leaves == 1 else ""
    model = new_model(TreeModel, backend, options, [learned], held_out, reason, intervals)
    return replace(model, baseline=baseline_of(model, backend))


def new_model(
    kind: type[M],
    backend: Backend,
    options: Options,
    learned: Sequence[Learned],
    held_out: Scores | None,
    one_leaf_reason: str = "",
    intervals: Intervals | None = None,
    **figures: Any,
) -> M:
    """A model of any kind, from what its fit has learnt."""
    table, mapper, context = backend.table, backend.table.mapper, backend.context
    summary = Summary(
        n_rows=mapper.n_rows,
        n_unlabelled=mapper.n_unlabelled,
        left_out=mapper.left_out,
        splits_by_sql=sum(each.splits_by_sql for each in learned),
        splits_by_kernel=sum(each.splits_by_kernel for each in learned),
        leaves_grown=sum(each.leaves_grown for each in learned),
        pruning=learned[0].pruning,
        one_leaf_reason=one_leaf_reason,
        weight_scale=mapper.weight_scale,
        design_effect=table.design_effect,
        copies=table.repeats.copies,
        notes=tuple(context.notes),
        seconds=context.progress.seconds,
    )
    trees = [each.tree for each in learned]
    all_trees = [*trees, intervals.spread] if intervals else trees
    used = {index for tree in all_trees for index in np.unique(tree.feature).tolist()}
    model = kind(
        features=[
            each if index in used else each.without_values() for index, each in enumerate(mapper.features)
        ],
        label=mapper.label,
        label_type=table.label_type,
        class_weights=backend.class_weights,
        nodes_by_tree=trees,
        options=replace(options, validation=None),
        summary=summary,
        queries=list(context.log.queries),
        supporting_queries=list(context.supporting_log.queries),
        file_defaults=table.file_defaults,
        intervals=intervals,
        **figures,
    )
    return replace(model, held_out=Evaluation.of(held_out, model.positive_index)) if held_out else model


def _intervals(
    backend: Backend, learned: Learned, test_folds: Sequence[tuple[Nodes, Sample]]
) -> Intervals | None:
    """Calibrated on the pruning folds, which hold out the most rows; with `time`, on the later periods."""
    fold_trees = test_folds if backend.options.time else learned.fold_trees or test_folds
    if not backend.options.regression or not fold_trees:
        return None
    errors = backend.held_out_errors([tree for tree, _ in fold_trees], [sample for _, sample in fold_trees])
    return fit_intervals(errors, backend.table.design_effect)


def _why_one_leaf(learned: Learned, options: Options, label: str) -> str:
    stats = learned.tree.stats[0]
    if stats[-1] == 0 if options.regression else np.count_nonzero(stats) == 1:
        return f"every row has the same {label}"
    if options.max_depth == 0 or options.max_leaves == 1:
        return "max_depth or max_leaves allows no split"
    if learned.leaves_grown > 1 and options.prune == "error":
        return "no split lowers the errors, as is usual when a class is rare; try prune='cost-complexity'"
    if learned.leaves_grown > 1:
        return "no split predicts new rows better than none; prune='none' shows the grown tree"
    limits = [name for name in ("min_gain", "min_samples_leaf", "max_leaves") if getattr(options, name)]
    return "no split gains " + (
        f"enough within {' and '.join(limits)}" if limits else "more than chance explains"
    )
