"""Passing the blocks of a labelled table through a model."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from id3sql.backends.binned.engine import Blocks
from id3sql.core.data.bin_mapper import Rows
from id3sql.core.data.bins import Feature
from id3sql.core.data.columns import Categories, Cells, Column
from id3sql.core.data.schema import Block, Schema, labelled_blocks
from id3sql.core.model.breakdown import Breakdown
from id3sql.core.model.outputs import Cutoff
from id3sql.kernel.predictor import Predictor
from id3sql.kernel.router import Router


class Labelled(NamedTuple):
    rows: Rows
    unseen_labels: list[Any]  # The labels that are no class of the model; see `MetricAccumulator.add`.
    n_unlabelled: int
    by: Categories | None  # The cells of a column that the schema has after the router's features.


def labelled_rows(scanned: Blocks, schema: Schema, router: Router, label: Feature) -> Blocks:
    settled = scanned.map(functools.partial(_settle_labels, label, len(schema.features)))
    return settled.map(functools.partial(labelled_blocks, schema)).map(
        functools.partial(_encode, router, label)
    )


def accumulate_metrics(
    predictor: Predictor, cutoff: Cutoff | None, by: Column | None, blocks: Iterable[Labelled]
) -> Iterator[Breakdown]:
    breakdown = Breakdown(len(predictor.class_weights), by)
    names = [feature.name for feature in predictor.router.features]
    for block in blocks:
        breakdown.overall.n_left_out += block.n_unlabelled
        predictions = predictor.predict(block.rows.codes, cutoff)
        for part, found in zip(predictor.slices(block.rows.size), predictions, strict=True):
            scored = block.rows._replace(codes=block.rows.codes[:, :0]).part(part)
            cells = None if block.by is None else Categories(block.by.indices[part], block.by.values)
            for metrics, own in breakdown.split(cells):
                rows, picked = (scored, slice(None)) if own is None else (scored.take(own), own)
                metrics.add(rows, found.scores[picked], found.predicted[picked], block.unseen_labels)
                # The first count is of the rows that met nothing unseen.
                counts = np.bincount(found.unseen[picked] + 1, rows.copies)[1:]
                metrics.unseen.update({names[each]: int(counts[each]) for each in np.flatnonzero(counts)})
    yield breakdown


def sum_by_node(
    router: Router,
    roots: Sequence[int] | np.ndarray,
    n_classes: int,
    centre: float,
    row_filters: Sequence[Callable[[Rows], np.ndarray]] | None,
    blocks: Iterable[Rows],
) -> Iterator[np.ndarray]:
    """By the node where they stop: the rows of each class, then of no class; or the weight, and the sum and
    the sum of squares about `centre`. `row_filters` choose the rows for each tree."""
    sums = np.zeros((len(router.steps), n_classes + 1 if n_classes else 3))
    for block in blocks:
        for tree, root in enumerate(roots):
            rows = block if row_filters is None else block.take(row_filters[tree](block))
            stops = router.walk(rows.codes, root, n_trees=len(roots)).astype(np.int64) - root
            weight = np.ones(rows.size) if rows.weight is None else rows.weight
            if n_classes:
                counts = np.bincount(stops * (n_classes + 1) + np.minimum(rows.target, n_classes), weight)
                sums[root:].reshape(-1)[: len(counts)] += counts
                continue
            for power in range(3):
                moment = np.bincount(stops, weight * (rows.target - centre) ** power)
                sums[root : root + len(moment), power] += moment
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
        target = block.label
        unseen_labels: list[Any] = []
        if isinstance(target, Categories):
            classes, unseen_labels = label.classes_of(target.values, target.indices)
            target = classes.take(target.indices)
        n_features = len(router.features)
        codes = router.encode(block.features[:n_features], block.n_rows)
        by = next((cells for cells in block.features[n_features:] if isinstance(cells, Categories)), None)
        rows = Rows(codes, target, block.total_weight, copies=block.frequency)
        yield Labelled(rows, unseen_labels, block.n_unlabelled, by)
