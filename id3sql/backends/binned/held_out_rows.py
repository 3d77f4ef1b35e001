"""A bounded sample of the encoded rows, brought to this process, and predicted by trees that lack them."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from id3sql.backends.binned.encoding import EncodedRows
from id3sql.core.data.bin_mapper import Rows, join_rows
from id3sql.core.data.hashing import hash_codes
from id3sql.core.data.sampling import Sample, fold_draws, salt_for
from id3sql.kernel.predictor import Predictor
from id3sql.kernel.votes import Votes

_MIN_ROWS, _MAX_ROWS = 5000, 50_000
_SALT = salt_for("sampling")


def draw_rows(rows: EncodedRows, grouped: bool, count: int = 0, tested_by: Sequence[Sample] = ()) -> Rows:
    """By default a tenth of the rows, within bounds. With `tested_by`, of those that test one of these."""
    count = count or min(max(rows.n_rows // 10, _MIN_ROWS), _MAX_ROWS)
    # Most of a large table can be passed over by its keys, which is far quicker than hashing its rows.
    share = 1.0 if grouped else 2 * count / rows.n_rows
    merge = functools.partial(sample_rows, count)
    blocks = rows.blocks.map(functools.partial(_candidates, share, tested_by))
    return rows.engine.reduce(blocks.map(functools.partial(map, merge)), merge)


def sample_rows(count: int, *blocks: Rows) -> Rows:
    """The `count` distinct rows of least hash, each with the weight of all its copies.

    They are in the order of their hashes, so that no row order or partitioning changes a sum over them.
    """
    rows = join_rows(list(blocks))
    others = (each for each in (rows.key, rows.period) if each is not None)
    hashes = hash_codes(rows.codes, rows.target.astype(np.float64), *others)
    ordered = np.sort(hashes)
    distinct = np.concatenate([ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]])[:count]
    kept = np.flatnonzero(hashes <= distinct.max(initial=0))
    rows, index = rows.take(kept), np.searchsorted(distinct, hashes[kept])
    examples = np.empty(len(distinct), np.int64)
    examples[index] = np.arange(len(kept))
    weight, copies = (np.bincount(index, each, len(distinct)) * 1.0 for each in (rows.weight, rows.copies))
    return rows.take(examples)._replace(weight=weight, copies=copies)


def held_out_predictions(
    predictor: Predictor, samples: Sequence[Sample], rows: Rows
) -> tuple[Rows, np.ndarray]:
    """The rows that test some tree, and for each the mean of those trees' values."""
    votes = Votes(rows.size, predictor.n_outputs)
    for sample, root in zip(samples, predictor.roots, strict=True):
        tested = sample.test_rows(rows)
        votes.add(tested, predictor.tree_values(rows.codes.take(tested, axis=0), root))
    voted, means = votes.means()
    return rows.take(voted), means


def _candidates(share: float, tested_by: Sequence[Sample], blocks: Iterable[Rows]) -> Iterator[Rows]:
    for rows in blocks:
        if share < 1 and rows.key is not None:
            rows = rows.take(np.flatnonzero(fold_draws(rows.key, _SALT) < share * 2**32))
        if tested_by:
            rows = rows.take(np.unique(np.concatenate([sample.test_rows(rows) for sample in tested_by])))
        yield rows
