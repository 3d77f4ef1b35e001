"""Counting the rows that meet a value which the model did not see."""

from __future__ import annotations

import logging
import threading
from collections import Counter

_log = logging.getLogger(__name__)
_lock = threading.Lock()  # Not an attribute, since a lock cannot be sent to Spark's workers.


class UnseenRows:
    """Each row counts once, under the first column in which it meets such a value."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._n_rows = 0
        self._has_warned = False

    def add(self, counts: dict[str, int], n_rows: int) -> None:
        with _lock:
            self._counts.update(counts)
            self._n_rows += n_rows

    @property
    def shares(self) -> dict[str, float]:
        return {name: count / self._n_rows for name, count in self._counts.items()}

    def warn_if_most(self) -> None:
        if self._has_warned or 2 * self._counts.total() <= self._n_rows:
            return
        self._has_warned = True
        columns = ", ".join(f"{name!r} in {count:,}" for name, count in self._counts.most_common(5))
        _log.warning(
            f"{self._counts.total():,} of {self._n_rows:,} rows met a value or a gap that training never saw "
            f"there ({columns}), so their predictions say little. Check that the table is written like the "
            "training table."
        )
