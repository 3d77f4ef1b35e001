"""An open backend under other options, so that a search reads and bins its table once."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TypeVar

from id3sql.backends.binned.backend import BinnedBackend
from id3sql.backends.protocol import Backend
from id3sql.core.data.bin_mapper import Rows
from id3sql.core.options import Options
from id3sql.core.progress import Progress
from id3sql.core.sql.query_log import QueryLog

B = TypeVar("B", bound=Backend)


def with_options(backend: B, options: Options, heading: str = "") -> B:
    """It shares the rows, and logs its own statements. `options` must read the table as the backend's do.

    `heading` goes before each stage of its progress.
    """
    if options.class_weight is not None:
        _ = backend.totals  # Counted once, for all the copies.
    variant, context = copy.copy(backend), backend.context
    progress = _HeadedProgress(context.progress, heading) if heading else context.progress
    variant.context = replace(context, options=options, progress=progress, log=QueryLog())
    for cached in ("options", "class_weights"):
        vars(variant).pop(cached, None)
    return variant


def without_keys(backend: B) -> B:
    """As if no folds had been drawn. The rows' keys would change which of them are sampled."""
    variant = copy.copy(backend)
    if isinstance(variant, BinnedBackend):
        variant.rows = replace(variant.rows, blocks=variant.rows.blocks.map(_drop_keys))
    return variant


def _drop_keys(blocks: Iterable[Rows]) -> Iterator[Rows]:
    return (rows._replace(key=None) for rows in blocks)


class _HeadedProgress(Progress):
    def __init__(self, whole: Progress, heading: str) -> None:
        super().__init__(wanted=False)
        self._whole, self._heading = whole, heading

    @property
    def seconds(self) -> float:
        return self._whole.seconds

    def show(self, stage: str) -> None:
        self._whole.show(f"{self._heading}: {stage}")
