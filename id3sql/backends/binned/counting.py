"""Running a statement of the SQL step over the rows of the open nodes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pyarrow as pa

from id3sql.backends.binned.backend import TrainingTable
from id3sql.backends.binned.bundles import Bundles, plan_bundles
from id3sql.backends.level import Level
from id3sql.backends.memory import check_statement
from id3sql.core.data.bin_mapper import Rows
from id3sql.core.data.columns import to_arrow, to_numpy
from id3sql.core.sql.dialects import Cte, Dialect, Statement
from id3sql.kernel import builder as record
from id3sql.kernel.subspace import draw_candidates
from id3sql.queries.score_spec import ScoreSpec
from id3sql.queries.step import bundled_melt_ctes, melt_ctes

LevelResult = dict[str, np.ndarray]
_CELLS_A_ROW = 1024
_BUNDLES_A_ROW = 20


def run_statement(
    table: TrainingTable,
    level: Level,
    centres: np.ndarray,
    build: Callable[[ScoreSpec, list[Cte]], Statement],
    purpose: str,
) -> LevelResult:
    config, params = level.config, level.config.params
    check_statement(config.features, params, table.memory_limit)
    weighted = table.weighted or any(sample.bootstrap is not None for sample in config.samples)
    bundles = None
    if not config.subspaces.shuffled:
        n_rows = int(level.open.records[:, record.N_UNWEIGHTED].sum(dtype=np.int64))
        n_accumulators = len(level.open) * max(params.n_classes, 1)
        bundles = plan_bundles([feature.n_codes for feature in config.features], n_rows, n_accumulators)
    schema = _schema(table.mapper.n_codes, level, weighted, bundles)
    classes = [str(label) for label in range(params.n_classes)]
    parents = level.open.records[:, [record.PARENT_FEATURE, record.PARENT_SHARE]].tolist()
    parent_splits = [(feature, steps * record.SHARE_STEP) for feature, steps in parents]

    def statement(dialect: Dialect, name: str, n_partitions: int) -> Statement:
        count = min(n_partitions, len(level.open))
        spec = ScoreSpec(
            dialect,
            params,
            config.features,
            feature_literals=[str(index) for index in range(len(config.features))],
            class_literals=classes,
            class_names=classes,
            class_weights=config.class_weights.tolist(),
            counts_unweighted=weighted,
            parent_splits=parent_splits,
            partition_hint=dialect.partition_hint.format(count=count) if count else "",
        )
        if bundles:
            return build(spec, bundled_melt_ctes(spec, name, schema.names, bundles))
        return build(
            spec,
            melt_ctes(spec, name, schema.names, None if config.subspaces.shuffled else len(config.features)),
        )

    feed = functools.partial(_open_batches, level, _candidates(level), bundles, centres, schema)
    result = table.engine.query(table.rows.map(feed), schema, statement, purpose)
    return {name: _column(result[name]) for name in result.column_names}


def _schema(n_codes: int, level: Level, weighted: bool, bundles: Bundles | None) -> pa.Schema:
    n_classes = level.config.params.n_classes
    numbers = [*([] if n_classes else ["target", "centre"]), *(["weight"] if weighted else [])]
    fields = [(name, pa.float64()) for name in numbers]
    if bundles:
        return pa.schema([*fields, ("cells", pa.list_(pa.from_numpy_dtype(bundles.cell_type)))])
    fields = [("node", pa.int32()), *([("label", pa.int16())] if n_classes else []), *fields]
    fields += [("features", pa.list_(pa.int16()))] if level.config.subspaces.shuffled else []
    return pa.schema([*fields, ("codes", pa.list_(pa.int16() if n_codes <= 2**15 else pa.int32()))])


def _column(column: pa.ChunkedArray) -> np.ndarray:
    array = column.combine_chunks()
    if pa.types.is_boolean(array.type):
        return to_numpy(array.cast(pa.uint8())).view(bool)
    return to_numpy(array.cast(pa.int64() if pa.types.is_integer(array.type) else pa.float64()))


def _candidates(level: Level) -> np.ndarray | None:
    """In a forest, the features that each open node has drawn."""
    subspaces = level.config.subspaces
    if not subspaces.shuffled:
        return None
    candidates = np.zeros((len(level.open), subspaces.n_candidates), np.int16)
    scratch = np.empty(2 * subspaces.pools.shape[1], np.int32)
    for node, (tree, key, attempt) in enumerate(
        level.open.records[:, [record.TREE, record.KEY, record.ROUND]].tolist()
    ):
        count = draw_candidates(subspaces, tree, key, attempt, scratch)
        candidates[node, :count] = scratch[:count]
    return candidates


def _open_batches(
    level: Level,
    candidates: np.ndarray | None,
    bundles: Bundles | None,
    centres: np.ndarray,
    schema: pa.Schema,
    blocks: Iterable[Rows],
) -> Iterator[pa.RecordBatch]:
    n_classes = level.config.params.n_classes
    for block in blocks:
        for tree in level.trees:
            rows, nodes = level.open_rows(block, tree)
            if rows.size == 0:
                continue
            columns = {"node": nodes, "label": rows.target, "target": rows.target, "codes": rows.codes}
            if "weight" in schema.names:
                columns["weight"] = np.ones(rows.size) if rows.weight is None else rows.weight
            if "centre" in schema.names:
                columns["centre"] = centres.take(nodes)
            if bundles:
                accumulators = nodes * np.int64(n_classes) + rows.target if n_classes else nodes
                yield from _bundled_batches(bundles.cells(rows.codes, accumulators), columns, schema)
                continue
            if candidates is not None:
                drawn = candidates[:, : level.config.subspaces.n_pool[tree]].take(nodes, axis=0)
                columns.update(features=drawn, codes=np.take_along_axis(rows.codes, drawn, axis=1))
            columns["codes"] = columns["codes"].astype(f"i{schema[-1].type.value_type.bit_width // 8}")
            yield _batch(columns, schema)


def _bundled_batches(
    cells: np.ndarray, columns: dict[str, np.ndarray], schema: pa.Schema
) -> Iterator[pa.RecordBatch]:
    """Few bundles at a time, so that the groups being counted stay in the processor's cache."""
    for some in np.array_split(cells, -(-len(cells) // _BUNDLES_A_ROW)):
        if len(schema) > 1:
            yield _batch({**columns, "cells": some.T}, schema)
            continue
        # No column goes with the cells, so a row may hold any of them.
        offsets = np.append(np.arange(0, some.size, _CELLS_A_ROW), some.size).astype(np.int32)
        rows = pa.ListArray.from_arrays(to_arrow(offsets), to_arrow(some))
        yield pa.RecordBatch.from_arrays([rows], schema=schema)


def _batch(columns: dict[str, np.ndarray], schema: pa.Schema) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays([_arrow(columns[name]) for name in schema.names], schema=schema)


def _arrow(values: np.ndarray) -> pa.Array:
    if values.ndim == 1:
        return to_arrow(values)
    offsets = np.arange(0, values.size + 1, values.shape[1], dtype=np.int32)
    return pa.ListArray.from_arrays(to_arrow(offsets), to_arrow(values))
