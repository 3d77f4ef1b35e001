"""Running a statement of the SQL step over the rows of the open nodes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pyarrow as pa

from id3sql.growing import draft as link
from id3sql.growing.bundles import Bundles, plan_bundles
from id3sql.growing.frontier import Frontier
from id3sql.growing.memory import check_statement
from id3sql.growing.subspace import draw_candidates
from id3sql.growing.table import TrainingTable
from id3sql.queries.dialects import Cte, Dialect, Statement
from id3sql.queries.scoring import Scoring
from id3sql.queries.step import bundled_melt_ctes, melt_ctes
from id3sql.tables.coding import Rows
from id3sql.tables.columns import to_arrow, to_numpy

Answer = dict[str, np.ndarray]
_CELLS_A_ROW = 1024
_BUNDLES_A_ROW = 20


def run_statement(
    table: TrainingTable,
    frontier: Frontier,
    centres: np.ndarray,
    build: Callable[[Scoring, list[Cte]], Statement],
    purpose: str,
) -> Answer:
    recipe, rules = frontier.recipe, frontier.recipe.rules
    check_statement(recipe.features, rules, table.memory_limit)
    weighted = table.weighted or any(sample.bootstrap is not None for sample in recipe.samples)
    bundles = None
    if not recipe.subspaces.shuffled:
        n_rows = int(frontier.open.links[:, link.N_RECORDS].sum(dtype=np.int64))
        n_tallies = len(frontier.open) * max(rules.n_classes, 1)
        bundles = plan_bundles([feature.n_codes for feature in recipe.features], n_rows, n_tallies)
    schema = _schema(table.coding.n_codes, frontier, weighted, bundles)
    classes = [str(label) for label in range(rules.n_classes)]
    parent_links = frontier.open.links[:, [link.PARENT_FEATURE, link.PARENT_SHARE]].tolist()
    parent_splits = [(feature, steps * link.SHARE_STEP) for feature, steps in parent_links]

    def statement(dialect: Dialect, name: str, n_partitions: int) -> Statement:
        count = min(n_partitions, len(frontier.open))
        spec = Scoring(
            dialect,
            rules,
            recipe.features,
            feature_literals=[str(place) for place in range(len(recipe.features))],
            class_literals=classes,
            class_names=classes,
            class_weights=recipe.class_weights.tolist(),
            counts_records=weighted,
            parent_splits=parent_splits,
            partition_hint=dialect.partition_hint.format(count=count) if count else "",
        )
        if bundles:
            return build(spec, bundled_melt_ctes(spec, name, schema.names, bundles))
        return build(
            spec,
            melt_ctes(spec, name, schema.names, None if recipe.subspaces.shuffled else len(recipe.features)),
        )

    feed = functools.partial(_open_batches, frontier, _candidates(frontier), bundles, centres, schema)
    result = table.engine.query(table.rows.map(feed), schema, statement, purpose)
    return {name: _column(result[name]) for name in result.column_names}


def _schema(n_codes: int, frontier: Frontier, weighted: bool, bundles: Bundles | None) -> pa.Schema:
    n_classes = frontier.recipe.rules.n_classes
    numbers = [*([] if n_classes else ["target", "centre"]), *(["weight"] if weighted else [])]
    fields = [(name, pa.float64()) for name in numbers]
    if bundles:
        return pa.schema([*fields, ("cells", pa.list_(pa.from_numpy_dtype(bundles.cell_type)))])
    fields = [("node", pa.int32()), *([("label", pa.int16())] if n_classes else []), *fields]
    fields += [("features", pa.list_(pa.int16()))] if frontier.recipe.subspaces.shuffled else []
    return pa.schema([*fields, ("codes", pa.list_(pa.int16() if n_codes <= 2**15 else pa.int32()))])


def _column(column: pa.ChunkedArray) -> np.ndarray:
    array = column.combine_chunks()
    if pa.types.is_boolean(array.type):
        return to_numpy(array.cast(pa.uint8())).view(bool)
    return to_numpy(array.cast(pa.int64() if pa.types.is_integer(array.type) else pa.float64()))


def _candidates(frontier: Frontier) -> np.ndarray | None:
    """In a forest, the features that each open node has drawn."""
    subspaces = frontier.recipe.subspaces
    if not subspaces.shuffled:
        return None
    candidates = np.zeros((len(frontier.open), subspaces.n_candidates), np.int16)
    scratch = np.empty(2 * subspaces.pools.shape[1], np.int32)
    for node, (tree, key, attempt) in enumerate(
        frontier.open.links[:, [link.TREE, link.KEY, link.ROUND]].tolist()
    ):
        count = draw_candidates(subspaces, tree, key, attempt, scratch)
        candidates[node, :count] = scratch[:count]
    return candidates


def _open_batches(
    frontier: Frontier,
    candidates: np.ndarray | None,
    bundles: Bundles | None,
    centres: np.ndarray,
    schema: pa.Schema,
    blocks: Iterable[Rows],
) -> Iterator[pa.RecordBatch]:
    n_classes = frontier.recipe.rules.n_classes
    for block in blocks:
        for tree in frontier.trees:
            rows, nodes = frontier.open_rows(block, tree)
            if rows.size == 0:
                continue
            columns = {"node": nodes, "label": rows.target, "target": rows.target, "codes": rows.codes}
            if "weight" in schema.names:
                columns["weight"] = np.ones(rows.size) if rows.weight is None else rows.weight
            if "centre" in schema.names:
                columns["centre"] = centres.take(nodes)
            if bundles:
                tallies = nodes * np.int64(n_classes) + rows.target if n_classes else nodes
                yield from _bundled_batches(bundles.cells(rows.codes, tallies), columns, schema)
                continue
            if candidates is not None:
                drawn = candidates[:, : frontier.recipe.subspaces.n_pool[tree]].take(nodes, axis=0)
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
