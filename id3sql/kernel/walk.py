"""The loops of `router.py` that run both compiled and, for a few rows, as plain Python."""

from __future__ import annotations

from typing import Any

from id3sql.core.compiling import compilable
from id3sql.core.model.nodes import LEAF

# A decision is twice the branch to take, plus 1 if the value is unseen at the node; or STOP.
STOP = -1
COLUMN, FIRST_CHILD, OFFSET, IF_MISSING = range(4)  # The columns of `steps`.
CHUNK = 256
_STOPPED = 2**32 - 1  # In place of a row that has no branch to take.


def route(
    codes: Any,
    steps: Any,
    unsigned_steps: Any,
    decisions: Any,
    otherwise: Any,
    keys: Any,
    key_decisions: Any,
    stops: Any,
    unseen: Any,
    active: Any,
) -> None:
    """Move `stops` down. The rows of a chunk advance a level at a time, so their memory reads overlap.

    Indices are read from unsigned arrays, which spares Numba a check for each.
    """
    for start in range(0, len(stops), CHUNK):
        n_active = min(CHUNK, len(stops) - start)
        for index in range(n_active):
            active[index] = start + index
        while n_active:
            for index in range(n_active):
                row = active[index]
                node = stops[row]
                column = unsigned_steps[node, COLUMN]
                code = codes[row, column]
                if steps[node, OFFSET] >= 0:
                    decision = decisions[unsigned_steps[node, OFFSET] + code]
                else:
                    found = _first_at_least(keys, node * 2**32 + code)
                    decision = key_decisions[found] if keys[found] == node * 2**32 + code else otherwise[node]
                if_missing = steps[node, IF_MISSING]
                decision = decision if code else if_missing
                if decision & 1:
                    if len(unseen) and unseen[row] < 0:
                        unseen[row] = column
                    if decision == STOP:
                        active[index] = _STOPPED
                        continue
                stops[row] = steps[node, FIRST_CHILD] + (decision >> 1)
            n_next = 0
            for index in range(n_active):
                row = active[index]
                if row != _STOPPED:
                    active[n_next & (CHUNK - 1)] = row
                    n_next += steps[stops[row], COLUMN] != LEAF
            n_active = n_next


@compilable
def _first_at_least(keys: Any, key: int) -> int:
    low, high = 0, len(keys) - 1
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if keys[middle] < key else (low, middle)
    return low


def find_codes(codes: Any, wanted: Any, found: Any) -> None:
    """Put in `found` each row's first column whose code is one of the two that `wanted` has for it."""
    for row in range(len(found)):
        for column in range(codes.shape[1]):
            if codes[row, column] == wanted[0, column] or codes[row, column] == wanted[1, column]:
                found[row] = column
                break
