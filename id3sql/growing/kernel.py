"""The kernel: grows whole subtrees, depth first, over rows that fit in one task's memory.

A node fills one histogram for all its candidate features in one pass over its rows (kernel_rows.py),
scores them (kernel_scores.py), and sorts its slice of the row numbers by branch. On large nodes the
first pass dominates the cost, so the larger of two siblings takes its histogram by subtraction.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from id3sql.compiling import call_compiled, compilable
from id3sql.growing import draft as link
from id3sql.growing import kernel_scores as scores
from id3sql.growing.draft import Draft, new_draft, record_split, with_room
from id3sql.growing.kernel_rows import (
    Kept,
    Table,
    Work,
    fill_histogram,
    gather,
    inherit,
    partition,
    summarise,
)
from id3sql.growing.kernel_scores import NodeFacts, Scratch
from id3sql.growing.rules import (
    FEW_VALUES,
    UNLIMITED,
    VARIANCE,
    Rules,
    chance_charge,
    may_split,
    worth_splitting,
)
from id3sql.growing.stopping import settle_split
from id3sql.growing.subspace import Subspaces, draw_candidates
from id3sql.tables.bins import Feature
from id3sql.tables.coding import Rows

_ROWS_BETWEEN_PAUSES = 20_000_000
KEPT_SHARE = 0.25  # The histograms that wait for their nodes take at most this much of the codes' size.
_MOST_KEPT = 24


def histogram_bytes(features: Sequence[Feature], rules: Rules) -> int:
    sizes = [feature.n_codes for feature in features]
    return 8 * _histogram_width(features, rules) * (sum(sizes) + 5 * max(sizes))


def _histogram_width(features: Sequence[Feature], rules: Rules) -> int:
    return rules.n_classes or 1 + (scores.RECORDS if any(_full_sums(features, rules)) else scores.TOTAL)


def _full_sums(features: Sequence[Feature], rules: Rules) -> list[bool]:
    for_all = rules.min_records > 0 or rules.leaf_budget != UNLIMITED
    return [not rules.n_classes and (for_all or chance_charge(feature) > 0) for feature in features]


def grow_subtrees(
    features: Sequence[Feature],
    rules: Rules,
    class_weights: np.ndarray,
    subspaces: Subspaces,
    table: Rows,
    rows: np.ndarray,
    roots: np.ndarray,
) -> Iterator[tuple[Draft, bool]]:
    """Yields the draft and whether it is done. It pauses now and then, so that the caller can stop.

    `roots` are rows of links, whose FIRST_ROW and N_RECORDS pick their slices of `rows`.
    """
    sizes = np.array([feature.n_codes for feature in features])
    widest, width = int(sizes.max()), _histogram_width(features, rules)
    arrays = Table(
        table.codes,
        table.target if rules.n_classes else np.empty(0, np.int16),
        np.empty(0) if rules.n_classes else table.target,
        np.empty(0)
        if table.weight is None
        else np.array(table.weight, copy=not table.weight.flags.writeable),
        class_weights.copy(),
        np.concatenate([[0], np.cumsum(sizes)]).astype(np.uint32),
        np.array([feature.categorical for feature in features]),
        np.array([chance_charge(feature) for feature in features]),
        np.array(_full_sums(features, rules)),
    )
    histogram = np.zeros((sizes.sum(), width))
    # Class counts subtract exactly, and a regression's sums do not. In a forest, siblings differ in features.
    subtracts = rules.n_classes > 0 and not subspaces.shuffled and arrays.weights.sum() < 2**53
    n_kept = int(min(_MOST_KEPT, KEPT_SHARE * table.codes.nbytes / histogram.nbytes)) if subtracts else 0
    work = Work(
        rows.astype(np.uint32),
        np.empty(len(rows), np.uint32),
        histogram,
        histogram.reshape(-1),
        np.empty(sizes.sum(), np.uint32),
        np.empty(len(features), np.int64),
        np.zeros(widest, np.uint32),
        np.empty(widest, np.int32),
        np.empty(width, np.uint32),
        np.empty(2 * len(features), np.int32),
        np.empty((len(features), 2), np.uint64),
    )
    kept = Kept(np.empty((n_kept, histogram.size)), np.full(n_kept + 1, -1, np.int32))
    scratch = Scratch(
        np.empty((4, width)),
        np.empty((widest, width)),
        np.empty(widest),
        np.empty(widest, np.uint32),
        np.empty(widest),
        np.empty((widest * max(width, 2) + 2**FEW_VALUES, 4)),
        np.empty((len(features), 7)),
    )
    draft = new_draft(roots, rules, 2 * widest + min(2 * len(rows), 2**15, 2**20 // width))
    pending = np.arange(len(draft.links), dtype=np.int32)
    n_pending = len(roots)
    while n_pending := call_compiled(
        _grow, rules, subspaces, arrays, work, kept, scratch, draft, pending, n_pending
    ):
        yield draft, False
        draft = with_room(draft, widest)
        pending = np.resize(pending, len(draft.links))
    yield draft, True


def _grow(
    rules: Rules,
    subspaces: Subspaces,
    table: Table,
    work: Work,
    kept: Kept,
    scratch: Scratch,
    draft: Draft,
    pending: np.ndarray,
    n_pending: int,
) -> int:
    """Work on the stack of pending nodes until it is empty, the draft is full or a pause is due."""
    links, rows_done = draft.links, 0
    most_nodes, most_codes, n_kept = len(links) - len(work.marks), len(draft.codes) - len(work.marks), 0
    while kept.owners[n_kept] >= 0:
        n_kept += 1
    while n_pending and rows_done < _ROWS_BETWEEN_PAUSES:
        if draft.used[link.N_NODES] >= most_nodes or draft.used[link.N_CODES] >= most_codes:
            break
        n_pending -= 1
        node = pending[n_pending]
        first_row = links[node, link.FIRST_ROW]
        rows = work.rows[first_row : first_row + links[node, link.N_RECORDS]]
        rows_done += len(rows)
        is_kept = n_kept > 0 and kept.owners[n_kept - 1] == node
        n_kept -= is_kept
        kept.owners[n_kept] = -1
        facts, centre = summarise(rules, table, work, scratch.sums, rows, draft.stats[node])
        pure = facts.half_range == 0 if rules.criterion == VARIANCE else facts.n_live < 2
        depth, budget = links[node, link.DEPTH], links[node, link.BUDGET]
        if links[node, link.POOLED] or not may_split(rules, depth, budget, len(rows), facts.rows, pure):
            continue
        attempt, kept_before = links[node, link.ROUND], n_kept
        while links[node, link.N_CHILDREN] == 0:
            tree, key = links[node, link.TREE], links[node, link.KEY]
            candidates = work.drawn[: draw_candidates(subspaces, tree, key, attempt, work.drawn)]
            if len(candidates) == 0:
                break
            if is_kept:
                for cell in range(len(work.flat_histogram)):
                    work.flat_histogram[cell] = kept.histograms[n_kept, cell]
            else:
                fill_histogram(table, work, rows, candidates, centre)
            _split_if_worthwhile(rules, table, work, scratch, draft, node, facts, rows, candidates)
            if links[node, link.N_CHILDREN] == 2 and not _children_are_leaves(rules, links, node):
                n_kept += inherit(table, work, kept, links, links[node, link.FIRST_CHILD], candidates, n_kept)
            for feature in candidates:
                first_bin = table.first_bin[feature]
                for code in work.present[first_bin : first_bin + work.n_present[feature]]:
                    for live in work.live[: facts.n_live]:
                        work.histogram[first_bin + code, live] = 0
            attempt += 1
        for branch in range(links[node, link.N_CHILDREN]):
            pending[n_pending] = links[node, link.FIRST_CHILD] + branch
            n_pending += 1
        if n_kept > kept_before:  # The children take their turns in the order of their histograms.
            pending[n_pending - 2], pending[n_pending - 1] = kept.owners[n_kept - 2], kept.owners[n_kept - 1]
    return n_pending


@compilable
def _split_if_worthwhile(
    rules: Rules,
    table: Table,
    work: Work,
    scratch: Scratch,
    draft: Draft,
    node: int,
    facts: NodeFacts,
    rows: np.ndarray,
    candidates: np.ndarray,
) -> None:
    found = scratch.found
    for slot in range(len(candidates)):
        feature = candidates[slot]
        numeric, first_bin = not table.categorical[feature], table.first_bin[feature]
        n_values = gather(table, work, scratch, facts.n_live, rows, feature)
        found[slot, scores.GAIN] = found[slot, scores.MERIT] = found[slot, scores.SIGNAL_SHARE] = 0
        if n_values < 2:
            continue
        if rules.multiway and not numeric:
            scores.score_branch_per_value(rules, facts, scratch, n_values, slot)
        else:
            scores.score_cuts(rules, facts, scratch, n_values, numeric, work.present[first_bin] == 0, slot)
        merit = found[slot, scores.GAIN]
        if numeric and rules.gain_ratio:
            merit -= np.log2(n_values - 1) / facts.rows
        elif table.chance_charges[feature] > 0:
            share = scores.signal_share(rules, facts, scratch, n_values)
            if draft.links[node, link.PARENT_FEATURE] == feature:
                share = max(share, draft.links[node, link.PARENT_SHARE] * link.SHARE_STEP)
            found[slot, scores.SIGNAL_SHARE] = share
            merit *= 1 - table.chance_charges[feature] * (1 - share)
        found[slot, scores.MERIT] = merit
    slot = scores.choose_candidate(rules, facts, found, len(candidates))
    if slot < 0:
        return
    feature, best = candidates[slot], found[slot]
    numeric, first_bin = not table.categorical[feature], table.first_bin[feature]
    n_values = gather(table, work, scratch, facts.n_live, rows, feature)
    n_branches, budget = int(best[scores.N_BRANCHES]), draft.links[node, link.BUDGET]
    if not worth_splitting(rules, best[scores.GAIN], facts.impurity, n_branches, budget):
        return
    codes, branches = work.present[first_bin : first_bin + n_values], work.branches[:n_values]
    other = -1
    if rules.multiway and not numeric:
        n_large = 0
        for value in range(n_values):
            small = scratch.sizes[value] < rules.min_rows
            other = n_branches - 1 if small else other
            branches[value] = other if small else n_large
            n_large += not small
    else:
        layout = int(best[scores.LAYOUT])
        scores.arrange(rules, facts, scratch, n_values, numeric, codes[0] == 0, layout)
        for place in range(n_values):
            branches[scratch.order[place]] = place >= best[scores.STEP] + (layout if numeric else 0)
    first_child = record_split(draft, node, feature, not numeric, codes, branches, best[scores.SIGNAL_SHARE])
    draft.gain[node] = best[scores.GAIN]
    if other >= 0:
        draft.links[first_child + other, link.POOLED] = 1
    if rules.criterion != VARIANCE:
        for value in range(n_values):
            for live in range(facts.n_live):
                draft.stats[first_child + branches[value], work.live[live]] += scratch.cells[value, live]
    elif rules.leaf_budget != UNLIMITED:
        _estimate_variances(scratch.cells, branches, draft.stats[first_child : first_child + n_branches])
    if not settle_split(rules, draft, node, not numeric):
        return
    if rules.criterion != VARIANCE and _children_are_leaves(rules, draft.links, node):
        return  # Their counts are all that they need.
    for value in range(n_values):
        work.marks[codes[value]] = branches[value]
    partition(table.codes[:, feature], work, draft.links, node, rows)
    for code in codes:
        work.marks[code] = 0


@compilable
def _children_are_leaves(rules: Rules, links: np.ndarray, node: int) -> bool:
    first = links[node, link.FIRST_CHILD]
    if links[first, link.DEPTH] == rules.max_depth:
        return True
    most_leaves = 1
    for child in range(first, first + links[node, link.N_CHILDREN]):
        most_leaves = max(most_leaves, links[child, link.BUDGET])
    return most_leaves == 1


@compilable
def _estimate_variances(cells: np.ndarray, branches: np.ndarray, children: np.ndarray) -> None:
    """Enough of a regression's stats to share a budget by. Each child gets exact ones in its turn."""
    for value in range(len(branches)):
        for column in range(scores.SQUARES + 1):
            children[branches[value], column] += cells[value, column]
    for child in range(len(children)):
        rows, total, squares = children[child, 0], children[child, 1], children[child, 2]
        children[child, 2] = squares / rows - (total / rows) ** 2
