"""Passing a labelled table through a model, where the table lives."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from id3sql.backends.binned.engine import Blocks, Engine
from id3sql.core.data.bin_mapper import Rows
from id3sql.core.data.bins import Feature
from id3sql.core.data.columns import Categories, Cells, require_columns, to_python
from id3sql.core.data.file_options import FileDefaults
from id3sql.core.data.schema import Block, Schema, labelled_blocks, role_columns
from id3sql.core.model.metrics import MetricAccumulator
from id3sql.core.options import Options
from id3sql.kernel.predictor import Predictor
from id3sql.kernel.router import Router


class Labelled(NamedTuple):
    rows: Rows
    unseen_labels: list[Any]  # The labels that are no class of the model; see `MetricAccumulator.add`.
    n_unlabelled: int


def model_hints(
    features: Sequence[Feature],
    defaults: FileDefaults,
    label: Feature | None = None,
    weights: Iterable[str | None] = (),
) -> dict[str, Any]:
    """What `open_file` needs to read these columns as a model knows them."""
    columns = [each.column for each in filter(None, [*features, label])]
    hints = {
        "types": {each.name: each.type for each in columns},
        "untrimmed": [each.name for each in columns if each.spellings and each.spellings.tells_spaces_apart],
        "defaults": defaults,
    }
    return hints if label is None else {**hints, "label": label.name, "used": list(filter(None, weights))}


def weight_columns(options: Options, names: Sequence[str]) -> dict[str, str]:
    """The fit's weight and frequency columns, by role, as far as a table with these names has them."""
    return {
        role: name
        for role, name in options.role_columns.items()
        if role in ("weight", "frequency") and name in names
    }


def labelled_rows(
    engine: Engine, source: Any, router: Router, label: Feature, weights: Mapping[str, str]
) -> Blocks:
    require_columns([feature.name for feature in router.features], source.names, "which the model splits on")
    require_columns([label.name], source.names, "the label")
    columns = tuple(feature.column for feature in router.features)
    schema = Schema(columns, label.column, role_columns(weights, source.names, source.type_of))
    scanned = engine.scan(source, schema.columns).map(functools.partial(_settle_labels, label, len(columns)))
    blocks = scanned.map(functools.partial(labelled_blocks, schema))
    return blocks.map(functools.partial(_encode, router, label))


def accumulator_rows(predictor: Predictor, blocks: Iterable[Labelled]) -> Iterator[list[MetricAccumulator]]:
    accumulator = MetricAccumulator(len(predictor.class_weights))
    for rows, unseen_labels, n_unlabelled in blocks:
        predictor.accumulate(rows, accumulator, unseen_labels)
        accumulator.n_left_out += n_unlabelled
    yield [accumulator]


def sum_by_node(
    router: Router,
    roots: Sequence[int] | np.ndarray,
    n_classes: int,
    centre: float,
    pickers: Sequence[Callable[[Rows], np.ndarray]] | None,
    blocks: Iterable[Rows],
) -> Iterator[np.ndarray]:
    """By the node where they stop: the rows of each class, then of no class; or the weight, and the sum and
    the sum of squares about `centre`. `pickers` choose the rows for each tree."""
    sums = np.zeros((len(router.steps), n_classes + 1 if n_classes else 3))
    for block in blocks:
        for tree, root in enumerate(roots):
            rows = block if pickers is None else block.take(pickers[tree](block))
            stops = router.walk(rows.codes, root, n_trees=len(roots)).astype(np.int64) - root
            weight = np.ones(rows.size) if rows.weight is None else rows.weight
            if n_classes:
                counts = np.bincount(stops * (n_classes + 1) + np.minimum(rows.target, n_classes), weight)
                sums[root:].reshape(-1)[: len(counts)] += counts
                continue
            for power in range(3):
                timestamp = np.bincount(stops, weight * (rows.target - centre) ** power)
                sums[root : root + len(timestamp), power] += timestamp
    yield sums


def rows_only(blocks: Iterable[Labelled]) -> Iterator[Rows]:
    return (block.rows for block in blocks)


def _settle_labels(label: Feature, index: int, scanned: Iterable[list[Cells]]) -> Iterator[list[Cells]]:
    """`NA` may be a class or no label, which must be known before unlabelled rows are left out."""
    for columns in scanned:
        cells = columns[index]
        settled = label.with_gaps_settled(cells) if isinstance(cells, Categories) else cells
        yield [*columns[:index], settled, *columns[index + 1 :]]


def _encode(router: Router, label: Feature, blocks: Iterable[Block]) -> Iterator[Labelled]:
    for block in blocks:
        target, unseen_labels = block.label, []
        if isinstance(target, Categories):
            classes = label.category_codes(target.values, target.indices) - 1
            unknown = np.flatnonzero(classes == len(label.values))
            unseen_labels = [to_python(target.values[index - 1].as_py(), label.type) for index in unknown]
            classes[unknown] += np.arange(len(unknown))
            target = classes.take(target.indices)
        yield Labelled(
            Rows(router.encode(block.features, block.n_rows), target, block.total_weight),
            unseen_labels,
            block.n_unlabelled,
        )
