"""From a table to its rows of codes: read once, profiled, encoded, and kept by an engine."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from id3sql.backends.binned import patterns
from id3sql.backends.binned.engine import Blocks, Engine
from id3sql.backends.binned.profiling import Profiler, profile_blocks
from id3sql.backends.binned.row_keys import count_copies, number_copies
from id3sql.backends.protocol import FitContext
from id3sql.core.data.bin_mapper import BinMapper
from id3sql.core.data.repeats import PatternSample
from id3sql.core.data.sampling import copies_per_draw
from id3sql.core.data.schema import Schema, labelled_blocks
from id3sql.core.data.training_table import TrainingTable, plan_table


@dataclass(frozen=True)
class EncodedRows:
    engine: Engine
    blocks: Blocks  # Of `Rows`.
    n_rows: int  # At most.
    row_bytes: int
    task_memory: int
    group_keys: np.ndarray | None  # All of them, if they are few.


def encode_table(
    engine: Engine,
    scanned: Blocks,
    source: Any,
    schema: Schema,
    context: FitContext,
    needs_keys: Callable[[TrainingTable], bool],
) -> tuple[TrainingTable, EncodedRows]:
    """`needs_keys` says whether folds or bootstraps will be drawn, for which each row needs a key."""
    options = context.options
    context.progress.show("reading the table")
    labelled = scanned.map(functools.partial(labelled_blocks, schema))
    read, profilers = engine.persist_by_type(
        labelled.map(functools.partial(profile_blocks, schema, options.max_bins)), Profiler
    )
    profiler = engine.reduce(profilers, Profiler.merge) or Profiler(schema, options.max_bins)
    context.progress.show("encoding the table")
    kept: dict[BinMapper, Blocks] = {}
    group_keys: dict[BinMapper, np.ndarray] = {}

    def encoded(mapper: BinMapper) -> Blocks:
        if not engine.caches_cheaply and all(feature.categorical for feature in mapper.features):
            return read.map(mapper.encode)  # Categories are as small as their codes, and quick to encode.
        if mapper not in kept:
            engine.release(*kept.values())
            kept[mapper] = engine.persist(read.map(mapper.encode))
        return kept[mapper]

    def sample_patterns(mapper: BinMapper, by_group: bool) -> PatternSample | None:
        if not by_group and profiler.rows_differ_in(mapper.indices):
            return None
        sample, group_keys[mapper] = patterns.sample_patterns(engine, encoded(mapper), by_group)
        return sample

    table = plan_table(source, schema, profiler.profile(), options, sample_patterns)
    mapper, task_memory = table.mapper, min(options.task_memory, engine.max_task_memory)
    n_rows, draws_rows = mapper.n_rows, needs_keys(table)
    if draws_rows:
        per_draw = copies_per_draw(mapper, table.repeats)
        needed = math.ceil(n_rows * (3 * mapper.code_bytes + 100) / task_memory)
        n_parts = min(max(needed, min(engine.slots, n_rows // 10_000), 1), n_rows // 100 + 1)
        rows = kept.get(mapper) or read.map(mapper.encode)
        parts = engine.repartition(rows.map(functools.partial(count_copies, mapper, n_parts)), n_parts)
        blocks = engine.persist(
            parts.map(functools.partial(number_copies, per_draw, table.repeats.max_cluster_size))
        )
        engine.release(parts, *kept.values())
        n_rows = math.ceil(mapper.total_weight / per_draw) + (n_rows if per_draw > 1 else 0)
    else:
        blocks = encoded(mapper)
    engine.release(read)
    is_weighted = draws_rows or "weight" in schema.roles or "frequency" in schema.roles
    row_bytes = mapper.code_bytes + (2 if mapper.n_classes else 8) + 8 * is_weighted
    keys = group_keys[mapper] if table.n_groups else None
    return table, EncodedRows(engine, blocks, n_rows, row_bytes, task_memory, keys)
