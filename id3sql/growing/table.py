"""The table that trees grow on: read once, profiled, encoded, and kept by an engine."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from id3sql.engines.base import Engine
from id3sql.growing.sampling import count_copies, lot_size, number_copies
from id3sql.options import Options
from id3sql.progress import Progress
from id3sql.tables.coding import Rows, plan_coding
from id3sql.tables.layout import labelled_blocks, plan_layout
from id3sql.tables.profile import Profile, merge_profiles, profile_blocks


class TrainingTable:
    def __init__(self, engine: Engine, source: Any, label: str, options: Options, progress: Progress) -> None:
        self.engine, self.source, self.progress = engine, source, progress
        self.task_memory = min(options.task_memory, engine.most_task_memory)
        engine.hands_over = options.strategy != "sql"
        layout = plan_layout(source.names, source.type_of, label, options)
        progress.show("reading the table")
        read = engine.scan(source, layout.columns).map(functools.partial(labelled_blocks, layout))
        profiled = read.map(functools.partial(profile_blocks, layout, options.max_bins))
        self._read, profiles = engine.keep_apart(profiled, Profile)
        profile = engine.reduce(profiles, merge_profiles) or Profile(layout, options.max_bins)
        self.coding = plan_coding(layout, profile, options)
        self.n_records = self.coding.n_rows
        self.weighted = layout.weight is not None
        self.keyed = False
        self._class_weight = options.class_weight

    def encode(self, keyed: bool) -> None:
        """Make `rows`. With `keyed`, each row gets the key that folds and bootstraps are drawn from."""
        engine, coding = self.engine, self.coding
        self.progress.show("encoding the table")
        rows, held = self._read.map(coding.encode), [self._read]
        if keyed:
            lot = lot_size(coding)
            self.n_records = math.ceil(coding.total_weight / lot) + (coding.n_rows if lot > 1 else 0)
            self.weighted = lot > 1 or coding.weight_scale is not None
            needed = math.ceil(coding.n_rows * (3 * coding.code_bytes + 100) / self.task_memory)
            n_groups = min(
                max(needed, min(engine.slots, coding.n_rows // 10_000), 1), coding.n_rows // 100 + 1
            )
            held.append(engine.regroup(rows.map(functools.partial(count_copies, coding, n_groups)), n_groups))
            rows = held[-1].map(functools.partial(number_copies, lot))
        elif not engine.holds_rows_here and all(feature.categorical for feature in coding.features):
            self.rows = rows  # Categories are as small as their codes, and quicker to encode than to cache.
            return
        self.rows, self.keyed = engine.keep(rows), keyed
        for blocks in held:
            engine.release(blocks)

    @functools.cached_property
    def totals(self) -> np.ndarray:
        """The stats of a leaf that holds the whole table."""
        if not self.coding.n_classes:
            return np.array([self.coding.total_weight, self.coding.target_mean, 0.0])
        totals = self.rows.map(functools.partial(_class_totals, self.coding.n_classes))
        return np.sum(self.engine.collect(totals), axis=0)

    @functools.cached_property
    def class_weights(self) -> np.ndarray:
        """With mean 1 over the rows."""
        if self._class_weight is None:
            return np.ones(self.coding.n_classes)
        if isinstance(self._class_weight, str):
            weights = 1 / self.totals
        else:
            weights = np.ones(self.coding.n_classes)
            for label, weight in self._class_weight.items():
                weights[self.coding.label.index_of(label, "class_weight")] = weight
        return weights * self.totals.sum() / (weights * self.totals).sum()

    @property
    def class_clumping(self) -> float:
        if self._class_weight is None:
            return 1.0
        return float((self.class_weights**2 * self.totals).sum() / self.totals.sum())


def _class_totals(n_classes: int, blocks: Iterable[Rows]) -> Iterator[np.ndarray]:
    yield sum((np.bincount(rows.target, rows.weight, n_classes) for rows in blocks), np.zeros(n_classes))
