"""From a level's best splits, as its statement returned them, to the open nodes' children."""

from __future__ import annotations

import numpy as np

from id3sql.backends.level import Level
from id3sql.backends.protocol import LevelResult
from id3sql.core.model.nodes import MEAN, ROWS, VARIANCE
from id3sql.core.model.split_params import (
    CRITERIA,
    SplitParams,
    cardinality_penalty,
    may_split,
    worth_splitting,
)
from id3sql.kernel import builder as record
from id3sql.kernel.builder import TreeBuilder, new_builder, record_split
from id3sql.kernel.stopping import apply_stopping_rules


def add_children(level: Level, result: LevelResult) -> tuple[TreeBuilder, np.ndarray]:
    """A builder whose roots are the open nodes, and which of all its nodes are open next."""
    config, params, roots, centres = level.config, level.config.params, level.open.records, level.centres
    order = np.lexsort((result["value"], result["node"]))
    result = {name: column[order] for name, column in result.items()}
    names = ["rows", *(range(params.n_classes) if params.n_classes else ("total", "squares"))]
    own, node_totals = (
        np.column_stack([result[f"{side}_{name}"] for name in names]) for side in ("n", "all")
    )
    builder = new_builder(roots, params, len(order))
    is_open = np.zeros(len(builder.records), bool)
    bounds = np.flatnonzero(np.diff(result["node"], prepend=-1, append=-1))
    for start, stop in zip(bounds[:-1], bounds[1:], strict=True):
        node, values = result["node"][start], {name: column[start:stop] for name, column in result.items()}
        extremes = (
            () if params.n_classes else (centres[node], values["all_lowest"][:1], values["all_highest"][:1])
        )
        pure = _write_stats(builder.stats[node : node + 1], node_totals[start : start + 1], *extremes)[0]
        if not _may_split(params, roots[node], node_totals[start, 0], pure):
            continue
        branches = _branches(level, values) if values["splits"][0] else None
        if branches is None:  # In a forest, the node draws more features.
            builder.records[node, record.ATTEMPT] += 1
            n_tried = builder.records[node, record.ATTEMPT] * config.subspaces.n_candidates
            is_open[node] = n_tried < config.subspaces.n_pool[roots[node, record.TREE]]
        else:
            _split_node(level, builder, is_open, node, values, own[start:stop], branches, centres[node])
    return builder, is_open[: builder.used[record.N_NODES]]


def _may_split(params: SplitParams, records: np.ndarray, rows: float, pure: bool) -> bool:
    return may_split(
        params, records[record.DEPTH], records[record.BUDGET], records[record.N_UNWEIGHTED], rows, pure
    )


def _branches(level: Level, values: LevelResult) -> np.ndarray | None:
    """The branch of each of the winner's values; None if the split is not worth making."""
    config, params = level.config, level.config.params
    categorical = config.features[values["feature"][0]].categorical
    if categorical and params.multiway:
        large = values["n_rows"] >= params.min_rows
        branches = np.where(large, np.cumsum(large) - 1, large.sum())
    else:
        branches = values["goes_right"].astype(np.int64)
    impurity = values[CRITERIA[params.criterion]][0]
    budget = level.open.records[values["node"][0], record.BUDGET]
    is_worthwhile = worth_splitting(params, values["gain"][0], impurity, branches.max() + 1, budget)
    return branches if is_worthwhile else None


def _split_node(
    level: Level,
    builder: TreeBuilder,
    is_open: np.ndarray,
    node: int,
    values: LevelResult,
    sums: np.ndarray,
    branches: np.ndarray,
    centre: float,
) -> None:
    params, feature = level.config.params, values["feature"][0]
    categorical = level.config.features[feature].categorical
    share = values["signal_share"][0] if cardinality_penalty(level.config.features[feature]) else 0.0
    first = record_split(builder, node, feature, categorical, values["value"], branches, share)
    children = slice(first, builder.used[record.N_NODES])
    builder.gain[node] = values["gain"][0]
    order = np.argsort(branches, kind="stable")
    firsts = np.flatnonzero(np.diff(branches[order], prepend=-1))
    sums = np.add.reduceat(sums[order], firsts)
    extremes: tuple = ()
    if not params.n_classes:
        lowest, highest = values["lowest"][order], values["highest"][order]
        extremes = (centre, np.minimum.reduceat(lowest, firsts), np.maximum.reduceat(highest, firsts))
    pure = _write_stats(builder.stats[children], sums, *extremes)
    builder.records[children, record.N_UNWEIGHTED] = np.minimum(
        np.bincount(branches, values.get("n_unweighted", values["n_rows"])), 2**31 - 1
    )
    if not apply_stopping_rules(params, builder, node, categorical):
        return
    is_open[children] = [
        _may_split(params, *child) for child in zip(builder.records[children], sums[:, 0], pure, strict=True)
    ]
    if categorical and params.multiway and values["n_rows"].min() < params.min_rows:
        builder.records[children.stop - 1, record.POOLED], is_open[children.stop - 1] = 1, False


def _write_stats(stats: np.ndarray, sums: np.ndarray, *extremes: np.ndarray) -> np.ndarray:
    """Returns which nodes are pure. For regression, `extremes` are the centre, the lowest and the highest."""
    if not extremes:
        stats[:] = sums[:, 1:]
        return np.count_nonzero(stats, axis=1) < 2
    (centre, lowest, highest), (rows, total, squares) = extremes, sums.T
    stats[:, ROWS], stats[:, MEAN] = rows, np.clip(centre + total / rows, lowest, highest)
    stats[:, VARIANCE] = np.where(lowest == highest, 0, np.maximum(squares / rows - (total / rows) ** 2, 0))
    return lowest == highest
