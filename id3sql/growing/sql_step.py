"""One level by SQL: feed the open nodes' rows to the statement, and turn its answer into children."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from id3sql.growing import draft as link
from id3sql.growing.draft import Draft, new_draft, record_split
from id3sql.growing.frontier import Frontier
from id3sql.growing.rules import may_split, worth_splitting
from id3sql.growing.subspace import draw_candidates
from id3sql.growing.table import TrainingTable
from id3sql.model.nodes import MEAN, ROWS, VARIANCE
from id3sql.queries.dialects import Cte, Dialect
from id3sql.queries.score import Scoring
from id3sql.queries.step import choose_statement, melt_ctes, rank_statement
from id3sql.tables.coding import Rows
from id3sql.tables.columns import to_arrow, to_numpy

Answer = dict[str, np.ndarray]


def split_level(table: TrainingTable, frontier: Frontier, centres: np.ndarray) -> tuple[Draft, np.ndarray]:
    """A draft whose roots are the open nodes, and which of all its nodes are open next."""
    recipe, roots = frontier.recipe, frontier.open.links
    rules = recipe.rules
    depths = np.unique(roots[:, link.DEPTH])
    purpose = f"split {len(roots):,} {'node' if len(roots) == 1 else 'nodes'} at depth {', '.join(map(str, depths))}"
    answer = run_statement(table, frontier, centres, choose_statement, purpose)
    order = np.lexsort((answer["value"], answer["node"]))
    answer = {name: column[order] for name, column in answer.items()}
    names = ["rows", *(range(rules.n_classes) if rules.n_classes else ("total", "squares"))]
    own, whole = (np.column_stack([answer[f"{side}_{name}"] for name in names]) for side in ("n", "all"))
    draft = new_draft(roots, rules, len(order))
    is_open = np.zeros(len(draft.links), bool)
    bounds = np.flatnonzero(np.diff(answer["node"], prepend=-1, append=-1))
    for start, stop in zip(bounds[:-1], bounds[1:], strict=True):
        node, values = answer["node"][start], {name: column[start:stop] for name, column in answer.items()}
        extremes = (
            () if rules.n_classes else (centres[node], values["all_lowest"][:1], values["all_highest"][:1])
        )
        pure = _write_stats(draft.stats[node : node + 1], whole[start : start + 1], *extremes)[0]
        if not may_split(rules, roots[node, link.DEPTH], whole[start, 0], pure):
            continue
        branches = _branches(frontier, values, whole[start]) if values["splits"][0] else None
        if branches is None:
            draft.links[node, link.ROUND] += 1
            n_tried = draft.links[node, link.ROUND] * recipe.subspaces.n_candidates
            is_open[node] = n_tried < recipe.subspaces.n_pool[roots[node, link.TREE]]
        else:
            _add_children(frontier, draft, is_open, node, values, own[start:stop], branches, centres[node])
    return draft, is_open[: draft.used[link.N_NODES]]


def rank_level(table: TrainingTable, frontier: Frontier, centres: np.ndarray) -> Answer:
    """Every feature's measures at every open node."""
    return run_statement(
        table,
        frontier,
        centres,
        lambda spec, melt: rank_statement(replace(spec, all_measures=True), melt),
        "rank the features",
    )


def _branches(frontier: Frontier, values: Answer, totals: np.ndarray) -> np.ndarray | None:
    """The branch of each of the winner's values; None if the split is not worth making."""
    recipe, rules = frontier.recipe, frontier.recipe.rules
    categorical = recipe.features[values["feature"][0]].categorical
    if categorical and rules.multiway:
        large = values["n_rows"] >= rules.min_rows
        branches = np.where(large, np.cumsum(large) - 1, large.sum())
    else:
        branches = values["goes_right"].astype(np.int64)
    chosen = values["chosen"].argmax()
    impurity = next(values[name][chosen] for name in ("entropy", "gini", "variance") if name in values)
    n_candidates = min(
        recipe.subspaces.n_candidates,
        recipe.subspaces.n_pool[frontier.open.links[values["node"][0], link.TREE]],
    )
    freedom = branches.max() * (np.count_nonzero(totals[1:]) - 1)
    tries = n_candidates * (1 if categorical else len(branches) - 1)
    return (
        branches
        if worth_splitting(rules, values["gain"][chosen], impurity, totals[0], freedom, tries)
        else None
    )


def _add_children(
    frontier: Frontier,
    draft: Draft,
    is_open: np.ndarray,
    node: int,
    values: Answer,
    sums: np.ndarray,
    branches: np.ndarray,
    centre: float,
) -> None:
    rules, feature = frontier.recipe.rules, values["feature"][0]
    categorical = frontier.recipe.features[feature].categorical
    first = record_split(draft, node, feature, categorical, values["value"], branches)
    children = slice(first, draft.used[link.N_NODES])
    draft.gain[node] = values["gain"][values["chosen"].argmax()]
    order = np.argsort(branches, kind="stable")
    firsts = np.flatnonzero(np.diff(branches[order], prepend=-1))
    sums = np.add.reduceat(sums[order], firsts)
    extremes: tuple = ()
    if not rules.n_classes:
        lowest, highest = values["lowest"][order], values["highest"][order]
        extremes = (centre, np.minimum.reduceat(lowest, firsts), np.maximum.reduceat(highest, firsts))
    pure = _write_stats(draft.stats[children], sums, *extremes)
    draft.links[children, link.N_RECORDS] = np.minimum(
        np.bincount(branches, values.get("records", values["n_rows"])), 2**31 - 1
    )
    depth = draft.links[first, link.DEPTH]
    is_open[children] = [
        may_split(rules, depth, rows, each) for rows, each in zip(sums[:, 0], pure, strict=True)
    ]
    if categorical and rules.multiway and values["n_rows"].min() < rules.min_rows:
        draft.links[children.stop - 1, link.POOLED], is_open[children.stop - 1] = 1, False


def _write_stats(stats: np.ndarray, sums: np.ndarray, *extremes: np.ndarray) -> np.ndarray:
    """Returns which nodes are pure. For regression, `extremes` are the centre, the lowest and the highest."""
    if not extremes:
        stats[:] = sums[:, 1:]
        return np.count_nonzero(stats, axis=1) < 2
    (centre, lowest, highest), (rows, total, squares) = extremes, sums.T
    stats[:, ROWS], stats[:, MEAN] = rows, np.clip(centre + total / rows, lowest, highest)
    stats[:, VARIANCE] = np.where(lowest == highest, 0, np.maximum(squares / rows - (total / rows) ** 2, 0))
    return lowest == highest


def run_statement(
    table: TrainingTable,
    frontier: Frontier,
    centres: np.ndarray,
    build: Callable[[Scoring, list[Cte]], str],
    purpose: str,
) -> Answer:
    recipe, rules = frontier.recipe, frontier.recipe.rules
    weighted = table.weighted or any(sample.bootstrap is not None for sample in recipe.samples)
    code = pa.int16() if table.coding.n_codes < 2**15 else pa.int32()
    fields = [("node", pa.int32())]
    fields += (
        [("label", pa.int16())] if rules.n_classes else [("target", pa.float64()), ("centre", pa.float64())]
    )
    fields += [("weight", pa.float64())] if weighted else []
    fields += [("features", pa.list_(pa.int16()))] if recipe.subspaces.shuffled else []
    schema = pa.schema([*fields, ("codes", pa.list_(code))])
    classes = [str(label) for label in range(rules.n_classes)]

    def statement(dialect: Dialect, name: str, n_partitions: int) -> str:
        count = min(n_partitions, len(frontier.open))
        spec = Scoring(
            dialect,
            rules,
            recipe.features,
            feature_literals=[str(place) for place in range(len(recipe.features))],
            class_literals=classes,
            class_names=classes,
            class_weights=recipe.class_weights.tolist(),
            carried=["records"] if weighted else [],
            partition_hint=dialect.partition_hint.format(count=count) if count else "",
        )
        return build(
            spec,
            melt_ctes(spec, name, schema.names, None if recipe.subspaces.shuffled else len(recipe.features)),
        )

    feed = functools.partial(_open_batches, frontier, _candidates(frontier), centres, schema)
    result = table.engine.query(table.rows.map(feed), schema, statement, purpose)
    return {name: _column(result[name]) for name in result.column_names}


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
    centres: np.ndarray,
    schema: pa.Schema,
    blocks: Iterable[Rows],
) -> Iterator[pa.RecordBatch]:
    code_type = f"i{schema.field('codes').type.value_type.bit_width // 8}"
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
            if candidates is not None:
                drawn = candidates[:, : frontier.recipe.subspaces.n_pool[tree]].take(nodes, axis=0)
                columns.update(features=drawn, codes=np.take_along_axis(rows.codes, drawn, axis=1))
            columns["codes"] = columns["codes"].astype(code_type)
            yield pa.RecordBatch.from_arrays([_arrow(columns[name]) for name in schema.names], schema=schema)


def _arrow(values: np.ndarray) -> pa.Array:
    if values.ndim == 1:
        return to_arrow(values)
    offsets = np.arange(0, values.size + 1, values.shape[1], dtype=np.int32)
    return pa.ListArray.from_arrays(to_arrow(offsets), to_arrow(values))
