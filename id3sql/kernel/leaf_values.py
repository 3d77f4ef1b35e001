"""Summing many trees' leaves for many rows: `router.py`'s walk, less what an ensemble does not need."""

from __future__ import annotations

from typing import Any

import numpy as np

from id3sql.core.compiling import compilable

ROWS_AT_ONCE = 512
_ROWS_A_BLOCK = 32 * ROWS_AT_ONCE
_STEPS_BETWEEN_CHECKS = 3  # For the rows that have reached their leaves.


def add_leaf_values(
    codes: np.ndarray,
    steps: np.ndarray,
    branches: np.ndarray,
    roots: np.ndarray,
    values: np.ndarray,
    columns: np.ndarray,
    totals: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """A tree takes a block of rows at a time, for which its nodes are fetched into the cache only once."""
    for block in range(0, len(codes), _ROWS_A_BLOCK):
        for tree in range(len(roots)):
            for start in range(block, min(block + _ROWS_A_BLOCK, len(codes)), ROWS_AT_ONCE):
                part, sums = codes[start : start + ROWS_AT_ONCE], totals[start : start + ROWS_AT_ONCE]
                nodes = scratch[0, : len(part)]
                _find_leaves(part, steps, branches, np.uint64(roots[tree]), nodes, scratch[1])
                for column in range(values.shape[1]):
                    into = sums[:, columns[tree] + column]
                    for row in range(len(nodes)):
                        into[row] += values[nodes[row], column]


@compilable
def _find_leaves(
    codes: np.ndarray,
    steps: np.ndarray,
    branches: np.ndarray,
    root: Any,
    nodes: np.ndarray,
    active: np.ndarray,
) -> None:
    """Rows advance a level at a time, so that their memory reads overlap."""
    for row in range(len(nodes)):
        nodes[row] = _step(codes, steps, branches, row, _step(codes, steps, branches, row, root))
    for _ in range(_STEPS_BETWEEN_CHECKS):
        for row in range(len(nodes)):
            nodes[row] = _step(codes, steps, branches, row, nodes[row])
    n_active = np.uint64(0)
    for row in range(len(nodes)):
        active[n_active], node = row, _step(codes, steps, branches, row, nodes[row])
        nodes[row] = node
        n_active += np.uint64(_is_split(steps, node))
    while n_active:
        rows, n_active = active[:n_active], np.uint64(0)
        for row in rows:
            nodes[row] = _step(codes, steps, branches, row, nodes[row])
        for row in rows:
            active[n_active], node = row, _step(codes, steps, branches, row, nodes[row])
            nodes[row] = node
            n_active += np.uint64(_is_split(steps, node))


@compilable
def _step(codes: np.ndarray, steps: np.ndarray, branches: np.ndarray, row: Any, node: Any) -> int:
    """A node has four `steps`: its column, first child, offset in `branches`, and branch for gaps."""
    at = np.uint64(node) << np.uint64(2)
    code = np.uint64(codes[np.uint64(row), steps[at]])
    branch, if_missing = (
        np.uint64(branches[steps[at + np.uint64(2)] + code]),
        np.uint64(steps[at + np.uint64(3)]),
    )
    return steps[at + np.uint64(1)] + (branch if code else if_missing)


@compilable
def _is_split(steps: np.ndarray, node: int) -> bool:
    return steps[(np.uint64(node) << np.uint64(2)) + np.uint64(1)] != node
