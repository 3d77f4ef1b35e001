"""The table that trees grow on: read once, profiled, encoded, and kept by an engine."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from id3sql.backends.binned.engine import Blocks, Engine
from id3sql.core.data import repeats
from id3sql.core.data.bin_mapper import BinMapper, Rows, plan_mapper
from id3sql.core.data.identifiers import find_identifiers
from id3sql.core.data.profile import Profile, merge_profiles, profile_blocks
from id3sql.core.data.sampling import Fold, count_copies, folds, lot_size, number_copies
from id3sql.core.data.schema import labelled_blocks, plan_schema
from id3sql.core.data.value_sample import ValueSample
from id3sql.core.errors import Id3SqlError
from id3sql.core.machine import default_memory_limit
from id3sql.core.options import Options
from id3sql.core.progress import Progress


class TrainingTable:
    """`recode` replaces the coding, to read a fitted model's training table as the model did."""

    def __init__(
        self,
        engine: Engine,
        source: Any,
        label: str,
        options: Options,
        progress: Progress,
        recode: Callable[[BinMapper], BinMapper] | None = None,
    ) -> None:
        self.engine, self.source, self.progress = engine, source, progress
        self.task_memory = min(options.task_memory, engine.most_task_memory)
        self.memory_limit = options.memory_limit or default_memory_limit()
        engine.hands_over = options.strategy != "sql"
        schema = plan_schema(source, label, options)
        self.grouped, self.keyed = "group" in schema.roles, False
        self.weighted = "weight" in schema.roles or "frequency" in schema.roles
        self._class_weight = options.class_weight
        progress.show("reading the table")
        read = engine.scan(source, schema.columns).map(functools.partial(labelled_blocks, schema))
        profiled = read.map(functools.partial(profile_blocks, schema, options.max_bins))
        self._read, profiles = engine.keep_apart(profiled, Profile)
        profile = engine.reduce(profiles, merge_profiles) or Profile(schema, options.max_bins)
        progress.show("encoding the table")
        identifiers = functools.partial(
            find_identifiers, schema, profile, {*(options.features or ()), *schema.levels}
        )
        plan = functools.partial(plan_mapper, source, schema, profile, options)
        self.mapper = plan(identifiers(copies=1))
        self.n_unweighted = self.mapper.n_rows
        self._encoded: Blocks | None = None
        if recode is not None:
            self.mapper, self.repeats = recode(self.mapper), repeats.Repeats()
            return
        self.repeats = self._find_repeats(profile)
        # An identifier that was repeated with its row shows only now. Without it, more rows may be alike.
        if (left_out := identifiers(self.repeats.copies)) != self.mapper.left_out:
            if self._encoded is not None:
                engine.release(self._encoded)
            self.mapper, self._encoded = plan(left_out), None
            self.repeats = self._find_repeats(profile)
        if self.n_groups == 1:
            raise Id3SqlError(
                f"The group column {options.group!r} has one value, so no group can be held out."
            )

    @property
    def design_effect(self) -> float:
        return round(self.mapper.design_effect * self.repeats.design_effect, 3)

    @property
    def n_observations(self) -> float:
        """The rows that the table stands for, less the copies that a join made."""
        return self.mapper.total_weight / self.repeats.copies

    @property
    def n_groups(self) -> int | None:
        """None if there are none, or very many."""
        return None if self.repeats.group_keys is None else len(self.repeats.group_keys)

    def folds(self, bounds: Sequence[float], salt: int) -> list[Fold]:
        return folds(bounds, salt, self.repeats.group_keys)

    def encode(self, keyed: bool) -> None:
        """Make `rows`. With `keyed`, each row gets the key that folds and bootstraps are drawn from."""
        engine, mapper = self.engine, self.mapper
        self.keyed = keyed
        if not keyed:
            self.rows = self._keep_encoded()
            if self._encoded is not None:
                engine.release(self._read)
            return
        lot, together_up_to = lot_size(mapper, self.repeats), self.repeats.together_up_to
        self.n_unweighted = math.ceil(mapper.total_weight / lot) + (mapper.n_rows if lot > 1 else 0)
        self.weighted = lot > 1 or together_up_to > 0 or mapper.weight_scale is not None
        needed = math.ceil(mapper.n_rows * (3 * mapper.code_bytes + 100) / self.task_memory)
        n_groups = min(max(needed, min(engine.slots, mapper.n_rows // 10_000), 1), mapper.n_rows // 100 + 1)
        rows = self._encoded or self._read.map(mapper.encode)
        groups = engine.regroup(rows.map(functools.partial(count_copies, mapper, n_groups)), n_groups)
        self.rows = engine.keep(groups.map(functools.partial(number_copies, lot, together_up_to)))
        for blocks in filter(None, (self._read, self._encoded, groups)):
            engine.release(blocks)

    def _keep_encoded(self) -> Blocks:
        rows = self._read.map(self.mapper.encode)
        if not self.engine.holds_rows_here and all(feature.categorical for feature in self.mapper.features):
            return rows  # Categories are as small as their codes, and quicker to encode than to cache.
        if self._encoded is None:
            self._encoded = self.engine.keep(rows)
        return self._encoded

    def _find_repeats(self, profile: Profile) -> repeats.Repeats:
        found = repeats.Repeats()
        if not repeats.rows_are_distinct(profile, self.mapper):
            found = repeats.repeats_of_rows(self._sample_cells(by_group=False), self.mapper)
        return repeats.with_groups(found, self._sample_cells(by_group=True)) if self.grouped else found

    def _sample_cells(self, by_group: bool) -> ValueSample:
        samples = self._keep_encoded().map(functools.partial(repeats.sample_cells, by_group))
        return self.engine.reduce(samples, repeats.merge_samples)

    @functools.cached_property
    def totals(self) -> np.ndarray:
        """The stats of a leaf that holds the whole table."""
        if not self.mapper.n_classes:
            return np.array([self.mapper.total_weight, self.mapper.target_mean, 0.0])
        totals = self.rows.map(functools.partial(_class_totals, self.mapper.n_classes))
        return np.sum(self.engine.collect(totals), axis=0)

    @functools.cached_property
    def class_weights(self) -> np.ndarray:
        """With mean 1 over the rows."""
        if self._class_weight is None:
            return np.ones(self.mapper.n_classes)
        if isinstance(self._class_weight, str):
            weights = 1 / self.totals
        else:
            weights = np.ones(self.mapper.n_classes)
            for label, weight in self._class_weight.items():
                weights[self.mapper.label.index_of(label, "class_weight")] = weight
        return weights * self.totals.sum() / (weights * self.totals).sum()


def _class_totals(n_classes: int, blocks: Iterable[Rows]) -> Iterator[np.ndarray]:
    yield sum((np.bincount(rows.target, rows.weight, n_classes) for rows in blocks), np.zeros(n_classes))
