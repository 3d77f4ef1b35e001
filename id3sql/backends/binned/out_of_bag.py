"""Scoring a forest on the rows that each tree's bootstrap left out, or else on later rows."""

from __future__ import annotations

import functools
from collections.abc import Container, Iterable, Iterator, Sequence

import numpy as np

from id3sql.backends.binned.backend import BinnedBackend
from id3sql.core.data.bin_mapper import Rows, join_rows
from id3sql.core.data.hashing import hash_codes, mix_bits
from id3sql.core.data.sampling import Sample
from id3sql.core.model.metrics import MetricAccumulator, merge_accumulators
from id3sql.core.model.nodes import LEAF
from id3sql.core.model.outputs import decide
from id3sql.kernel.predictor import Predictor
from id3sql.kernel.votes import Votes

_DONORS = 4096


def curve_sizes(n_trees: int) -> list[int]:
    """The forest sizes at which the curve is taken: closer together where it is steep."""
    steps = [size * 10**power for power in range(5) for size in (1, 2, 3, 5, 7)]
    return [*(size for size in steps if size < n_trees), n_trees]


def out_of_bag_metrics(
    backend: BinnedBackend,
    predictor: Predictor,
    samples: Sequence[Sample],
    sizes: Sequence[int],
    sizes_with_auc: Sequence[int],
) -> dict[int, MetricAccumulator]:
    """By the number of trees. Only `sizes_with_auc` have an AUC."""
    score = functools.partial(_score, predictor, samples, sizes, sizes_with_auc)
    return dict(
        zip(sizes, backend.engine.reduce(backend.rows.blocks.map(score), merge_accumulators), strict=True)
    )


def permutation_importances(
    backend: BinnedBackend, predictor: Predictor, samples: Sequence[Sample], scoring: str
) -> np.ndarray:
    """By how much the forest's loss rises when each feature is shuffled.

    A row takes the shuffled value from a donor row that its key picks, since a true permutation would depend
    on the partitioning.
    """
    donors = backend.engine.reduce(backend.rows.blocks.map(_donors_of_each), _donors)
    columns = predictor.router.columns
    used = np.unique(columns[columns != LEAF]).tolist()
    shuffle = functools.partial(_score_shuffled, predictor, samples, used, donors.codes, scoring == "auc")
    accumulators = backend.engine.reduce(backend.rows.blocks.map(shuffle), merge_accumulators)
    rises = np.zeros(len(backend.table.mapper.features))
    if accumulators[0].n_rows:
        unshuffled, *losses = (
            each.scores(backend.table.mapper.label.values, "").loss(scoring) for each in accumulators
        )
        rises[used] = np.nan_to_num(np.array(losses) - unshuffled)
    return rises


def _score(
    predictor: Predictor,
    samples: Sequence[Sample],
    sizes: Sequence[int],
    sizes_with_auc: Container[int],
    blocks: Iterable[Rows],
) -> Iterator[list[MetricAccumulator]]:
    accumulators = {
        size: MetricAccumulator(len(predictor.class_weights), with_auc=size in sizes_with_auc)
        for size in sizes
    }
    for block in _in_slices(predictor, blocks):
        _vote(predictor, [sample.test_rows(block) for sample in samples], block, accumulators)
        if samples[0].period is not None:  # The earlier rows were never meant to be scored.
            for accumulator in accumulators.values():
                accumulator.n_left_out = 0
    yield list(accumulators.values())


def _score_shuffled(
    predictor: Predictor,
    samples: Sequence[Sample],
    features: Sequence[int],
    donors: np.ndarray,
    with_auc: bool,
    blocks: Iterable[Rows],
) -> Iterator[list[MetricAccumulator]]:
    """The metrics of the rows as they are, then with each of `features` shuffled."""
    accumulators = [
        MetricAccumulator(len(predictor.class_weights), with_auc) for _ in range(1 + len(features))
    ]
    for block in _in_slices(predictor, blocks):
        tested = [sample.test_rows(block) for sample in samples]
        _vote(predictor, tested, block, {len(samples): accumulators[0]})
        given = donors.take((_row_draws(block, 1) % np.uint64(len(donors))).astype(np.int64), axis=0)
        shuffled = block._replace(codes=block.codes.copy())
        for feature, accumulator in zip(features, accumulators[1:], strict=True):
            shuffled.codes[:, feature] = given[:, feature]
            _vote(predictor, tested, shuffled, {len(samples): accumulator})
            shuffled.codes[:, feature] = block.codes[:, feature]
    yield accumulators


def _vote(
    predictor: Predictor,
    tested: Sequence[np.ndarray],
    block: Rows,
    accumulators: dict[int, MetricAccumulator],
) -> None:
    """Score each row by the trees that it tests. `accumulators` are by the number of trees to stop at."""
    votes = Votes(block.size, predictor.n_outputs)
    for size, (rows, root) in enumerate(zip(tested, predictor.roots, strict=True), start=1):
        votes.add(rows, predictor.tree_values(block.codes.take(rows, axis=0), root))
        if size in accumulators:
            voted, scores = votes.means()
            scored = Rows(block.codes[:, :0], block.target, block.weight, copies=block.copies).take(voted)
            accumulators[size].add(scored, scores, decide(scores, predictor.class_weights))
            accumulators[size].n_left_out += block.n_table_rows - scored.n_table_rows


def _in_slices(predictor: Predictor, blocks: Iterable[Rows]) -> Iterator[Rows]:
    return (block.part(rows) for block in blocks for rows in predictor.slices(block.size))


def _row_draws(rows: Rows, salt: int) -> np.ndarray:
    """The key alone would be the same for all the rows of a group."""
    assert rows.key is not None
    return mix_bits(hash_codes(rows.codes, rows.key), salt)


def _donors(*blocks: Rows) -> Rows:
    rows = join_rows(list(blocks))
    return rows.take(np.argsort(_row_draws(rows, 0))[:_DONORS])


def _donors_of_each(blocks: Iterable[Rows]) -> Iterator[Rows]:
    return map(_donors, blocks)
