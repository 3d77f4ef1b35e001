"""One level by SQL: turn the statement's answer into the open nodes' children."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from id3sql.growing import draft as link
from id3sql.growing.draft import Draft, new_draft, record_split
from id3sql.growing.feeding import Answer, run_statement
from id3sql.growing.frontier import Frontier
from id3sql.growing.rules import Rules, chance_charge, may_split, worth_splitting
from id3sql.growing.stopping import settle_split
from id3sql.growing.table import TrainingTable
from id3sql.model.nodes import MEAN, ROWS, VARIANCE
from id3sql.queries.step import choose_statement, rank_statement


def split_level(table: TrainingTable, frontier: Frontier, centres: np.ndarray) -> tuple[Draft, np.ndarray]:
    """A draft whose roots are the open nodes, and which of all its nodes are open next."""
    recipe, roots = frontier.recipe, frontier.open.links
    rules = recipe.rules
    depths = ", ".join(map(str, sorted(set(roots[:, link.DEPTH].tolist()))))
    purpose = f"split {len(roots):,} {'node' if len(roots) == 1 else 'nodes'} at depth {depths}"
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
        if not _may_split(rules, roots[node], whole[start, 0], pure):
            continue
        branches = _branches(frontier, values) if values["splits"][0] else None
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


def _may_split(rules: Rules, links: np.ndarray, rows: float, pure: bool) -> bool:
    return may_split(rules, links[link.DEPTH], links[link.BUDGET], links[link.N_RECORDS], rows, pure)


def _branches(frontier: Frontier, values: Answer) -> np.ndarray | None:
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
    budget = frontier.open.links[values["node"][0], link.BUDGET]
    is_worthwhile = worth_splitting(rules, values["gain"][chosen], impurity, branches.max() + 1, budget)
    return branches if is_worthwhile else None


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
    share = values["signal_share"][0] if chance_charge(frontier.recipe.features[feature]) else 0.0
    first = record_split(draft, node, feature, categorical, values["value"], branches, share)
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
        np.bincount(branches, values.get("n_records", values["n_rows"])), 2**31 - 1
    )
    if not settle_split(rules, draft, node, categorical):
        return
    is_open[children] = [
        _may_split(rules, *child) for child in zip(draft.links[children], sums[:, 0], pure, strict=True)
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
