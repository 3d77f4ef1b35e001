"""The table that trees grow on: read once, profiled, encoded, and kept by an engine."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from id3sql.engines.base import Blocks, Engine
from id3sql.errors import Id3SqlError
from id3sql.growing import repeats
from id3sql.growing.sampling import Fold, count_copies, folds, lot_size, number_copies
from id3sql.machine import default_memory_limit
from id3sql.options import Options
from id3sql.progress import Progress
from id3sql.tables.coding import Coding, Rows, plan_coding
from id3sql.tables.identifiers import find_identifiers
from id3sql.tables.layout import labelled_blocks, plan_layout
from id3sql.tables.profile import Profile, merge_profiles, profile_blocks
from id3sql.tables.sample import ValueSample


class TrainingTable:
    """`recode` replaces the coding, to read a fitted model's training table as the model did."""

    def __init__(
        self,
        engine: Engine,
        source: Any,
        label: str,
        options: Options,
        progress: Progress,
        recode: Callable[[Coding], Coding] | None = None,
    ) -> None:
        self.engine, self.source, self.progress = engine, source, progress
        self.task_memory = min(options.task_memory, engine.most_task_memory)
        self.memory_limit = options.memory_limit or default_memory_limit()
        engine.hands_over = options.strategy != "sql"
        layout = plan_layout(source, label, options)
        self.grouped, self.keyed = "group" in layout.roles, False
        self.weighted = "weight" in layout.roles or "frequency" in layout.roles
        self._class_weight = options.class_weight
        progress.show("reading the table")
        read = engine.scan(source, layout.columns).map(functools.partial(labelled_blocks, layout))
        profiled = read.map(functools.partial(profile_blocks, layout, options.max_bins))
        self._read, profiles = engine.keep_apart(profiled, Profile)
        profile = engine.reduce(profiles, merge_profiles) or Profile(layout, options.max_bins)
        progress.show("encoding the table")
        identifiers = functools.partial(
            find_identifiers, layout, profile, {*(options.features or ()), *layout.levels}
        )
        plan = functools.partial(plan_coding, source, layout, profile, options)
        self.coding = plan(identifiers(copies=1))
        self.n_records = self.coding.n_rows
        self._encoded: Blocks | None = None
        if recode is not None:
            self.coding, self.repeats = recode(self.coding), repeats.Repeats()
            return
        self.repeats = self._find_repeats(profile)
        # An identifier that was repeated with its row shows only now. Without it, more rows may be alike.
        if (left_out := identifiers(self.repeats.copies)) != self.coding.left_out:
            if self._encoded is not None:
                engine.release(self._encoded)
            self.coding, self._encoded = plan(left_out), None
            self.repeats = self._find_repeats(profile)
        if self.n_groups == 1:
            raise Id3SqlError(
                f"The group column {options.group!r} has one value, so no group can be held out."
            )

    @property
    def design_effect(self) -> float:
        return round(self.coding.design_effect * self.repeats.design_effect, 3)

    @property
    def n_observations(self) -> float:
        """The rows that the table stands for, less the copies that a join made."""
        return self.coding.total_weight / self.repeats.copies

    @property
    def n_groups(self) -> int | None:
        """None if there are none, or very many."""
        return None if self.repeats.group_keys is None else len(self.repeats.group_keys)

    def folds(self, bounds: Sequence[float], salt: int) -> list[Fold]:
        return folds(bounds, salt, self.repeats.group_keys)

    def encode(self, keyed: bool) -> None:
        """Make `rows`. With `keyed`, each row gets the key that folds and bootstraps are drawn from."""
        engine, coding = self.engine, self.coding
        self.keyed = keyed
        if not keyed:
            self.rows = self._keep_encoded()
            if self._encoded is not None:
                engine.release(self._read)
            return
        lot, together_up_to = lot_size(coding, self.repeats), self.repeats.together_up_to
        self.n_records = math.ceil(coding.total_weight / lot) + (coding.n_rows if lot > 1 else 0)
        self.weighted = lot > 1 or together_up_to > 0 or coding.weight_scale is not None
        needed = math.ceil(coding.n_rows * (3 * coding.code_bytes + 100) / self.task_memory)
        n_groups = min(max(needed, min(engine.slots, coding.n_rows // 10_000), 1), coding.n_rows // 100 + 1)
        rows = self._encoded or self._read.map(coding.encode)
        groups = engine.regroup(rows.map(functools.partial(count_copies, coding, n_groups)), n_groups)
        self.rows = engine.keep(groups.map(functools.partial(number_copies, lot, together_up_to)))
        for blocks in filter(None, (self._read, self._encoded, groups)):
            engine.release(blocks)

    def _keep_encoded(self) -> Blocks:
        rows = self._read.map(self.coding.encode)
        if not self.engine.holds_rows_here and all(feature.categorical for feature in self.coding.features):
            return rows  # Categories are as small as their codes, and quicker to encode than to cache.
        if self._encoded is None:
            self._encoded = self.engine.keep(rows)
        return self._encoded

    def _find_repeats(self, profile: Profile) -> repeats.Repeats:
        found = repeats.Repeats()
        if not repeats.rows_are_distinct(profile, self.coding):
            found = repeats.repeats_of_rows(self._sample_cells(by_group=False), self.coding)
        return repeats.with_groups(found, self._sample_cells(by_group=True)) if self.grouped else found

    def _sample_cells(self, by_group: bool) -> ValueSample:
        samples = self._keep_encoded().map(functools.partial(repeats.sample_cells, by_group))
        return self.engine.reduce(samples, repeats.merge_samples)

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


def _class_totals(n_classes: int, blocks: Iterable[Rows]) -> Iterator[np.ndarray]:
    yield sum((np.bincount(rows.target, rows.weight, n_classes) for rows in blocks), np.zeros(n_classes))
