"""Scoring a forest on the rows that each tree's bootstrap left out."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from id3sql.growing.sampling import Sample
from id3sql.growing.table import TrainingTable
from id3sql.model.metrics import Tally, merge_tallies
from id3sql.model.nodes import LEAF
from id3sql.model.prediction import Predictor, decide
from id3sql.tables.coding import Rows, join_rows
from id3sql.tables.hashing import scramble

_DONORS = 4096


def curve_sizes(n_trees: int) -> list[int]:
    """The forest sizes at which the curve is taken: closer together where it is steep."""
    steps = [size * 10**power for power in range(5) for size in (1, 2, 3, 5, 7)]
    return [*(size for size in steps if size < n_trees), n_trees]


def out_of_bag_tallies(
    table: TrainingTable,
    predictor: Predictor,
    samples: Sequence[Sample],
    sizes: Sequence[int],
    whole: Sequence[int],
) -> dict[int, Tally]:
    """By the number of trees. Only the tallies of the `whole` sizes have every measure."""
    score = functools.partial(_tally, predictor, samples, sizes, whole)
    return dict(zip(sizes, table.engine.reduce(table.rows.map(score), merge_tallies), strict=True))


def permutation_importances(
    table: TrainingTable, predictor: Predictor, samples: Sequence[Sample]
) -> np.ndarray:
    """Breiman's measure. A row takes the shuffled value from a donor row that its key picks, since a true
    permutation would depend on the partitioning."""
    donors = table.engine.reduce(table.rows.map(_lowest_of_each), _lowest_keys)
    shuffle = functools.partial(_shuffled_losses, predictor, samples, donors.codes)
    losses = table.engine.reduce(table.rows.map(shuffle), sum)
    tested = losses[losses[:, -1] > 0]
    return (tested[:, :-1] / tested[:, -1:]).sum(axis=0) / max(len(tested), 1)


def _tally(
    predictor: Predictor,
    samples: Sequence[Sample],
    sizes: Sequence[int],
    whole: Sequence[int],
    blocks: Iterable[Rows],
) -> Iterator[list[Tally]]:
    tallies = {size: Tally(len(predictor.class_weights), score_only=size not in whole) for size in sizes}
    for block in blocks:
        totals, votes = np.zeros((block.size, predictor.values.shape[1])), np.zeros(block.size)
        for size, (sample, root) in enumerate(zip(samples, predictor.roots, strict=True), start=1):
            out = sample.held_out(block)
            values = predictor.tree_values(block.codes.take(out, axis=0), root)
            for column in range(totals.shape[1]):
                totals[:, column][out] += values[:, column]
            votes[out] += 1
            if size in tallies:
                voted = np.flatnonzero(votes > 0)
                scores = totals.take(voted, axis=0) / votes.take(voted)[:, None]
                weight = None if block.weight is None else block.weight[voted]
                tallies[size].add(
                    block.target.take(voted), weight, scores, decide(scores, predictor.class_weights)
                )
                tallies[size].n_left_out += block.size - len(voted)
    yield list(tallies.values())


def _lowest_keys(blocks: Iterable[Rows]) -> Rows:
    rows = join_rows(list(blocks))
    assert rows.key is not None
    return rows.take(np.argsort(rows.key)[:_DONORS])


def _lowest_of_each(blocks: Iterable[Rows]) -> Iterator[Rows]:
    return (_lowest_keys([block]) for block in blocks)


def _shuffled_losses(
    predictor: Predictor, samples: Sequence[Sample], donors: np.ndarray, blocks: Iterable[Rows]
) -> Iterator[np.ndarray]:
    """By tree: the rise in its loss for each feature, then the weight of its out-of-bag rows."""
    losses = np.zeros((len(samples), donors.shape[1] + 1))
    predictions = decide(predictor.values, predictor.class_weights)
    columns = np.split(predictor.router.columns, predictor.roots[1:])
    used = [np.unique(each[each != LEAF]) for each in columns]

    def loss(rows: Rows, root: int) -> float:
        predicted = predictions.take(predictor.router.walk(rows.codes, root, n_trees=losses.size))
        errors = predicted != rows.target if len(predictor.class_weights) else (predicted - rows.target) ** 2
        return float(errors.sum() if rows.weight is None else (errors * rows.weight).sum())

    for block in blocks:
        for tree, (sample, root) in enumerate(zip(samples, predictor.roots, strict=True)):
            rows = block.take(sample.held_out(block))
            assert rows.key is not None
            given = donors.take((scramble(rows.key, tree) % np.uint64(len(donors))).astype(np.int64), axis=0)
            losses[tree, -1] += rows.size if rows.weight is None else rows.weight.sum()
            before = loss(rows, root)
            for feature in used[tree]:
                own = rows.codes[:, feature].copy()
                rows.codes[:, feature] = given[:, feature]
                losses[tree, feature] += loss(rows, root) - before
                rows.codes[:, feature] = own
    yield losses
