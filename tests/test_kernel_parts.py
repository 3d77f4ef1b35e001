"""The kernel's shortcuts, each against the plain way to the same answer."""

import itertools

import numpy as np
import pytest

from id3sql.core.compiling import compiled
from id3sql.core.data import hashing
from id3sql.core.data.hashing import hash_codes
from id3sql.kernel import votes
from id3sql.kernel.histogram import _list_codes


@pytest.mark.parametrize(("n_codes", "n_rows"), [(2, 1), (64, 500), (65, 500), (256, 3), (70_000, 2000)])
def test_the_codes_of_a_node_are_listed_once_each_in_order(n_codes, n_rows):
    column = np.arange(n_codes, dtype=np.uint32)[::-1].copy()
    rows = np.random.default_rng(n_codes).integers(n_codes, size=n_rows).astype(np.uint32)
    seen, codes = np.zeros(n_codes // 64 + 1, np.uint64), np.empty(n_codes, np.uint32)
    count = compiled(_list_codes)(column, rows, seen, codes)
    assert codes[:count].tolist() == sorted(set(column[rows].tolist()))
    assert not seen.any()


@pytest.mark.parametrize("is_compiled", [False, True])
def test_mixed_bits_are_splitmix64(is_compiled, monkeypatch):
    def splitmix(state):
        state = (state + 0x9E3779B97F4A7C15) % 2**64
        state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        state = (state ^ state >> 27) * 0x94D049BB133111EB % 2**64
        return state ^ state >> 31

    monkeypatch.setattr(hashing, "numba_is_loaded", lambda: is_compiled)
    keys = np.random.default_rng(0).integers(2**64, size=30_000, dtype=np.uint64)
    expected = list(map(splitmix, keys.tolist()))
    assert hashing.mix_bits(keys).tolist() == expected


@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_rows_mean_is_over_the_trees_that_voted_on_it(is_compiled, monkeypatch):
    monkeypatch.setattr(votes, "numba_is_loaded", lambda: is_compiled)
    random = np.random.default_rng(0)
    values, has_vote = random.random((4, 50, 3)), random.random((4, 50)) < 0.3
    cast = votes.Votes(50, 3)
    for tree in range(4):
        cast.add(np.flatnonzero(has_vote[tree]), values[tree, has_vote[tree]])
    voted, means = cast.means()
    assert voted.tolist() == [row for row in range(50) if has_vote[:, row].any()]
    np.testing.assert_allclose(means, [values[has_vote[:, row], row].mean(axis=0) for row in voted])


def test_rows_that_differ_in_a_few_codes_have_different_hashes():
    """Rows of equal hash are taken for copies. A weak mix lets one word's difference cancel the next's."""
    values = np.indices((12, 128, 128), np.uint8).reshape(3, -1).T
    for columns in itertools.combinations((3, 7, 11, 15, 19), 3):
        codes = np.zeros((len(values), 20), np.uint8)
        codes[:, columns] = values
        assert len(np.unique(hash_codes(codes))) == len(codes), columns
