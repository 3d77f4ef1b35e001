"""Fitting a tree, and cross-validating one."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from id3sql.api.evaluation import Evaluation
from id3sql.api.tree import TreeModel
from id3sql.backends.binned.backend import TrainingTable
from id3sql.backends.binned.opening import open_table
from id3sql.core.data.bin_mapper import BinMapper
from id3sql.core.data.file_options import NO_DEFAULTS, FileDefaults
from id3sql.core.data.sampling import Sample
from id3sql.core.errors import Id3SqlError
from id3sql.core.model.fitted import Summary
from id3sql.core.options import Options, checked_options
from id3sql.core.progress import Progress
from id3sql.training.held_out import accumulator_tests, held_out_evaluation, plan_tests
from id3sql.training.learning import Learned, learn, pruning_method


def fit(data: Any, label: str, **options: Any) -> TreeModel:
    """Grow a decision tree that predicts the column `label` from the other columns.

    `data` is a Spark, pandas or Polars DataFrame, an Arrow table, a path or an `id3sql.File`.
    The main options are `algorithm` ("id3", "c45" or "cart"), `task`, `features`, `exclude`, `categorical`,
    `weight`, `frequency`, `class_weight`, `max_depth`, `max_leaves`, `min_samples_leaf` and `prune`. With
    `cv`, `holdout` or `time`, `model.held_out` scores trees grown the same way, keeping each `group`
    together; the tree itself learns from all rows.
    """
    settings = checked_options(options)
    with open_training_table(data, label, settings) as table:
        tests = plan_tests(table, settings)
        samples = [sample for test in tests for sample in test]
        prunes_on_folds = pruning_method(table, settings) == "cost-complexity" and settings.validation is None
        table.encode(keyed=prunes_on_folds or any(sample.without for sample in samples))
        learned, *tested = learn(table, settings, [Sample(), *samples])
        accumulators = accumulator_tests(table, tests, [each.tree for each in tested]) if tests else []
        model = TreeModel(**model_fields(table, settings, [learned]))
    if tests:
        model.held_out = Evaluation.of(held_out_evaluation(accumulators, model.classes))
    if model.n_leaves == 1:
        model.summary = replace(model.summary, one_leaf_reason=_why_one_leaf(model))
    return model


def cross_validate(data: Any, label: str, cv: int = 5, **options: Any) -> Evaluation:
    """Score each row by a tree grown, as `fit` grows it, without that row's fold."""
    if cv is None:
        raise Id3SqlError("cv must be the number of folds, such as 5.")
    held_out = fit(data, label, cv=cv, **options).held_out
    assert isinstance(held_out, Evaluation)
    return held_out


def training_hints(label: str, options: Options) -> dict[str, Any]:
    """What `open_file` needs to read a file to learn from."""
    used = None if options.features is None else [*options.features, *options.role_columns.values()]
    categorical = [*options.categorical, *(options.ordered or ())]
    return {"label": label, "categorical": categorical, "ignored": options.exclude, "used": used}


@contextmanager
def open_training_table(
    data: Any,
    label: str,
    options: Options,
    forest: bool = False,
    defaults: FileDefaults = NO_DEFAULTS,
    recode: Callable[[BinMapper], BinMapper] | None = None,
) -> Iterator[TrainingTable]:
    label = str(label)
    opened = open_table(
        data,
        gather_small=not forest and options.strategy != "kernel",
        memory_limit=options.memory_limit,
        defaults=defaults,
        **training_hints(label, options),
    )
    with Progress(options.progress) as progress, opened as (engine, source):
        yield TrainingTable(engine, source, label, options, progress, recode)
        engine.check_source()


def model_fields(table: TrainingTable, options: Options, learned: Sequence[Learned]) -> dict[str, Any]:
    mapper = table.mapper
    summary = Summary(
        n_rows=mapper.n_rows,
        n_unlabelled=mapper.n_unlabelled,
        left_out=mapper.left_out,
        splits_by_sql=sum(each.splits_by["sql"] for each in learned),
        splits_by_kernel=sum(each.splits_by["kernel"] for each in learned),
        leaves_grown=sum(each.leaves_grown for each in learned),
        pruning=learned[0].pruning,
        weight_scale=mapper.weight_scale,
        design_effect=table.design_effect,
        copies=table.repeats.copies,
        notes=tuple(table.engine.notes),
        seconds=table.progress.seconds,
    )
    used = {index for each in learned for index in np.unique(each.tree.feature).tolist()}
    features = [
        each if index in used else each.without_values() for index, each in enumerate(mapper.features)
    ]
    return {
        "features": features,
        "label": mapper.label,
        "label_type": table.source.plain_type(mapper.label.name),
        "class_weights": table.class_weights,
        "nodes_by_tree": [each.tree for each in learned],
        "options": replace(options, validation=None),
        "summary": summary,
        "queries": list(table.engine.queries),
        "file_defaults": table.source.file_defaults,
    }


def _why_one_leaf(model: TreeModel) -> str:
    options, stats = model.options, model.nodes.stats[0]
    if np.count_nonzero(stats) == 1 if model.classes else stats[-1] == 0:
        return f"every row has the same {model.label.name}"
    if options.max_depth == 0 or options.max_leaves == 1:
        return "max_depth or max_leaves allows no split"
    if model.summary.leaves_grown > 1 and options.prune == "error":
        return "no split lowers the errors, as is usual when a class is rare; try prune='cost-complexity'"
    if model.summary.leaves_grown > 1:
        return "no split predicts new rows better than none; prune='none' shows the grown tree"
    limits = [name for name in ("min_gain", "min_samples_leaf", "max_leaves") if getattr(options, name)]
    return "no split gains " + (
        f"enough within {' and '.join(limits)}" if limits else "more than chance explains"
    )
