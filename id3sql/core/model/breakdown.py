"""Metrics for each value of a column, beside those of all rows."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from id3sql.core.data.columns import Categories, Column, to_python
from id3sql.core.errors import Id3SqlError
from id3sql.core.model.metrics import MetricAccumulator

MAX_GROUPS = 500
_MAX_KEYS_OF_GROUP = 2**14  # Fewer than all rows get, since there may be many groups.


class Breakdown:
    """`groups` are by the value of the column `by`, with None for a missing one."""

    def __init__(self, n_classes: int, by: Column | None) -> None:
        self.overall, self.by = MetricAccumulator(n_classes), by
        self.groups: dict[Any, MetricAccumulator] = {}

    def split(self, cells: Categories | None) -> Iterator[tuple[MetricAccumulator, np.ndarray | None]]:
        """Each accumulator that some rows add to, and which rows. `cells` are those of `by`; None is all."""
        yield self.overall, None
        if self.by is None or cells is None:
            return
        order = np.argsort(cells.indices, kind="stable")
        sizes = np.bincount(cells.indices)
        ends = np.cumsum(sizes)
        for index in np.flatnonzero(sizes).tolist():
            value = to_python(cells.values[index - 1].as_py(), self.by.type) if index else None
            yield self._group(value), order[ends[index] - sizes[index] : ends[index]]

    def merge(self, other: Breakdown) -> Breakdown:
        self.overall.merge(other.overall)
        for value, metrics in other.groups.items():
            self._group(value).merge(metrics)
        return self

    def sorted_groups(self) -> list[tuple[Any, MetricAccumulator]]:
        """The missing value comes last."""
        return sorted(self.groups.items(), key=lambda pair: (pair[0] is None, pair[0]))

    def _group(self, value: Any) -> MetricAccumulator:
        if value not in self.groups:
            assert self.by is not None
            check_group_count(self.by.name, len(self.groups) + 1)
            self.groups[value] = MetricAccumulator(self.overall.n_classes, max_keys=_MAX_KEYS_OF_GROUP)
        return self.groups[value]


def check_group_count(name: str, n_groups: int) -> None:
    if n_groups > MAX_GROUPS:
        raise Id3SqlError(
            f"by names {name!r}, which has more than {MAX_GROUPS} values. "
            "Add a column with fewer, such as the month of a date or the band of a number, and name that."
        )
