"""The kernel: grows whole subtrees, depth first, over rows that fit in one task's memory.

A node fills one histogram for all its candidate features in a single pass over its rows, scores them
(kernel_scores.py), and sorts its slice of the row numbers by branch. That pass dominates the cost.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from id3sql.compiling import compilable, compiled
from id3sql.growing import draft as link
from id3sql.growing import kernel_scores as scores
from id3sql.growing.draft import Draft, enlarged, new_draft, record_split
from id3sql.growing.kernel_scores import ALL, STEER, NodeFacts, Scratch
from id3sql.growing.rules import FEW_VALUES, MANY_VALUES, VARIANCE, Rules, may_split, worth_splitting
from id3sql.growing.subspace import Subspaces, draw_candidates
from id3sql.tables.bins import Feature
from id3sql.tables.coding import Rows

_ROWS_BETWEEN_PAUSES = 20_000_000


class _Table(NamedTuple):
    """Arrays that a task lacks are empty."""

    codes: np.ndarray
    classes: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    class_weights: np.ndarray
    first_bin: np.ndarray  # Of each feature in the histogram, and then the end.
    categorical: np.ndarray


class _Work(NamedTuple):
    rows: np.ndarray
    spare_rows: np.ndarray
    histogram: np.ndarray
    present: np.ndarray  # From each feature's first bin on: its codes at the node, ascending.
    n_present: np.ndarray
    marks: np.ndarray
    branches: np.ndarray
    live: np.ndarray  # The classes present at the node.
    drawn: np.ndarray


def histogram_bytes(features: Sequence[Feature], rules: Rules) -> int:
    sizes = [feature.n_codes for feature in features]
    return 8 * (rules.n_classes or 2) * (sum(sizes) + 5 * max(sizes))


def grow_subtrees(
    features: Sequence[Feature],
    rules: Rules,
    class_weights: np.ndarray,
    subspaces: Subspaces,
    table: Rows,
    rows: np.ndarray,
    roots: np.ndarray,
) -> Iterator[Draft | None]:
    """Yields None now and then, so that the caller can stop, and at last the draft.

    `roots` are rows of links, whose FIRST_ROW and N_RECORDS pick their slices of `rows`.
    """
    sizes = np.array([feature.n_codes for feature in features])
    widest, width = int(sizes.max()), rules.n_classes or 2
    arrays = _Table(
        table.codes,
        table.target if rules.n_classes else np.empty(0, np.int16),
        np.empty(0) if rules.n_classes else table.target,
        np.empty(0)
        if table.weight is None
        else np.array(table.weight, copy=not table.weight.flags.writeable),
        class_weights.copy(),
        np.concatenate([[0], np.cumsum(sizes)]).astype(np.uint32),
        np.array([feature.categorical for feature in features]),
    )
    work = _Work(
        rows.astype(np.uint32),
        np.empty(len(rows), np.uint32),
        np.zeros((sizes.sum(), width)),
        np.empty(sizes.sum(), np.uint32),
        np.empty(len(features), np.int64),
        np.zeros(widest, np.uint32),
        np.empty(widest, np.int32),
        np.empty(width, np.uint32),
        np.empty(2 * len(features), np.int32),
    )
    scratch = Scratch(
        np.empty((4, width)),
        np.empty((widest, width)),
        np.empty(widest),
        np.empty(widest, np.uint32),
        np.empty(widest),
        np.empty((widest * max(width, 2) + 2**FEW_VALUES, 4)),
        np.empty((len(features), 6)),
    )
    draft = new_draft(roots, rules, 2 * widest + min(2 * len(rows), 2**15))
    pending = np.arange(len(draft.links), dtype=np.int32)
    n_pending = len(roots)
    while n_pending := compiled(_grow)(rules, subspaces, arrays, work, scratch, draft, pending, n_pending):
        if max(draft.used) + widest >= len(draft.links):
            draft = enlarged(draft)
            pending = np.resize(pending, len(draft.links))
        yield None
    yield draft


def _grow(
    rules: Rules,
    subspaces: Subspaces,
    table: _Table,
    work: _Work,
    scratch: Scratch,
    draft: Draft,
    pending: np.ndarray,
    n_pending: int,
) -> int:
    """Work on the stack of pending nodes until it is empty, the draft is full or a pause is due."""
    links, rows_done = draft.links, 0
    room = len(links) - len(work.marks)
    while n_pending and max(draft.used[0], draft.used[1]) < room and rows_done < _ROWS_BETWEEN_PAUSES:
        n_pending -= 1
        node = pending[n_pending]
        first_row = links[node, link.FIRST_ROW]
        rows = work.rows[first_row : first_row + links[node, link.N_RECORDS]]
        rows_done += len(rows)
        facts, centre = _summarise(rules, table, work, scratch.sums, rows, draft.stats[node])
        pure = facts.half_range == 0 if rules.criterion == VARIANCE else facts.n_live < 2
        if links[node, link.POOLED] or not may_split(rules, links[node, link.DEPTH], facts.rows, pure):
            continue
        attempt = np.int64(links[node, link.ROUND])
        while links[node, link.N_CHILDREN] == 0:
            tree, key = links[node, link.TREE], np.int64(links[node, link.KEY])
            candidates = work.drawn[: draw_candidates(subspaces, tree, key, attempt, work.drawn)]
            if len(candidates) == 0:
                break
            _fill_histogram(table, work.histogram, rows, candidates, centre)
            _split_if_worthwhile(rules, table, work, scratch, draft, node, facts, rows, candidates)
            for feature in candidates:
                first_bin = table.first_bin[feature]
                for code in work.present[first_bin : first_bin + work.n_present[feature]]:
                    for live in work.live[: facts.n_live]:
                        work.histogram[first_bin + code, live] = 0
            attempt += 1
        for branch in range(links[node, link.N_CHILDREN]):
            pending[n_pending] = links[node, link.FIRST_CHILD] + branch
            n_pending += 1
    return n_pending


@compilable
def _summarise(
    rules: Rules, table: _Table, work: _Work, sums: np.ndarray, rows: np.ndarray, stats: np.ndarray
) -> tuple[NodeFacts, float]:
    """Fill in a node's stats and its sums. Returns its facts and, for regression, its centre."""
    weights, weighted = table.weights, len(table.weights) > 0
    n_rows = centre = half_range = 0.0
    n_live = 0
    if rules.criterion == VARIANCE:
        lowest, highest, total, squares = np.inf, -np.inf, 0.0, 0.0
        for row in rows:
            weight, target = weights[row] if weighted else 1.0, table.targets[row]
            n_rows += weight
            centre += weight * target
            lowest, highest = min(lowest, target), max(highest, target)
        centre, half_range = min(max(centre / n_rows, lowest), highest), (highest - lowest) / 2
        for row in rows:
            weight, offset = weights[row] if weighted else 1.0, table.targets[row] - centre
            total += weight * offset
            squares += weight * offset * offset
        stats[0], stats[1], stats[2] = (
            n_rows,
            centre + total / n_rows,
            squares / n_rows - (total / n_rows) ** 2,
        )
        sums[ALL, 0], sums[ALL, 1], work.live[0], work.live[1], n_live = n_rows, total, 0, 1, 2
    else:
        for row in rows:
            stats[np.uint16(table.classes[row])] += weights[row] if weighted else 1.0
        for label in range(len(stats)):
            if stats[label] > 0:
                work.live[n_live] = label
                sums[ALL, n_live], sums[STEER, n_live] = stats[label], table.class_weights[label]
                n_rows += stats[label]
                n_live += 1
    size, cost = scores.size_and_cost(rules.criterion, sums, ALL, n_live)
    impurity = stats[2] if rules.criterion == VARIANCE else cost / size
    return NodeFacts(n_rows, size, cost, impurity, half_range, n_live), centre


@compilable
def _fill_histogram(
    table: _Table, histogram: np.ndarray, rows: np.ndarray, candidates: np.ndarray, centre: float
) -> None:
    codes, first_bin, weights = table.codes, table.first_bin, table.weights
    for row in rows:
        weight = weights[row] if len(weights) else 1.0
        if len(table.classes):
            label = np.uint16(table.classes[row])
            for signed in candidates:
                feature = np.uint32(signed)  # An unsigned index needs no check for being negative.
                histogram[first_bin[feature] + codes[row, feature], label] += weight
        else:
            offset = weight * (table.targets[row] - centre)
            for signed in candidates:
                feature = np.uint32(signed)
                histogram[first_bin[feature] + codes[row, feature], 0] += weight
                histogram[first_bin[feature] + codes[row, feature], 1] += offset


@compilable
def _gather(table: _Table, work: _Work, scratch: Scratch, n_live: int, rows: np.ndarray, feature: int) -> int:
    """List a feature's codes at the node and copy their cells to the scratch. Returns how many there are."""
    first_bin, histogram, live = table.first_bin[feature], work.histogram, work.live
    present = work.present[first_bin : table.first_bin[feature + 1]]
    n_listed = len(present)
    if len(rows) * 16 < n_listed * n_live:  # Then the rows are quicker to go through than the bins.
        n_listed = 0
        for row in rows:
            code = table.codes[row, feature]
            if not work.marks[code]:
                work.marks[code], present[n_listed], scratch.positions[n_listed] = 1, code, code
                n_listed += 1
        for code in present[:n_listed]:
            work.marks[code] = 0
        scores.sort_by(scratch.positions, present, n_listed)
    else:
        for place in range(n_listed):
            present[place] = place
    n_values = 0
    for place in range(n_listed):
        code, size = present[place], 0.0
        for each in range(n_live):
            scratch.cells[n_values, each] = histogram[first_bin + code, live[each]]
            size += histogram[first_bin + code, live[each]]
        size = size if len(table.classes) else histogram[first_bin + code, 0]
        present[n_values], scratch.sizes[n_values] = code, size
        n_values += size > 0
    work.n_present[feature] = n_values
    return n_values


@compilable
def _split_if_worthwhile(
    rules: Rules,
    table: _Table,
    work: _Work,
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
        n_values = _gather(table, work, scratch, facts.n_live, rows, feature)
        found[slot, scores.GAIN] = found[slot, scores.MERIT] = 0
        if n_values < 2:
            continue
        if rules.multiway and not numeric:
            scores.score_branch_per_value(rules, facts, scratch, n_values, slot)
        else:
            scores.score_cuts(rules, facts, scratch, n_values, numeric, work.present[first_bin] == 0, slot)
        merit = found[slot, scores.GAIN]
        if numeric and rules.gain_ratio:
            merit -= math.log2(n_values - 1) / facts.rows
        elif not numeric and table.first_bin[feature + 1] - first_bin > MANY_VALUES + 1:
            merit *= scores.credit_beyond_chance(rules, facts, scratch, n_values)
        found[slot, scores.MERIT] = merit
    slot = scores.choose_candidate(rules, facts, found, len(candidates))
    if slot < 0:
        return
    feature, best = candidates[slot], found[slot]
    numeric, first_bin = not table.categorical[feature], table.first_bin[feature]
    n_values = _gather(table, work, scratch, facts.n_live, rows, feature)
    freedom = int(best[scores.N_BRANCHES] - 1) * (facts.n_live - 1)
    tries = len(candidates) * (n_values - 1 if numeric else 1)
    if not worth_splitting(rules, best[scores.GAIN], facts.impurity, facts.rows, freedom, tries):
        return
    codes, branches = work.present[first_bin : first_bin + n_values], work.branches[:n_values]
    other = -1
    if rules.multiway and not numeric:
        n_large = 0
        for value in range(n_values):
            small = scratch.sizes[value] < rules.min_rows
            other = int(best[scores.N_BRANCHES]) - 1 if small else other
            branches[value] = other if small else n_large
            n_large += not small
    else:
        layout = int(best[scores.LAYOUT])
        scores.arrange(rules, facts, scratch, n_values, numeric, codes[0] == 0, layout)
        for place in range(n_values):
            branches[scratch.order[place]] = place >= best[scores.STEP] + (layout if numeric else 0)
    first_child = record_split(draft, node, feature, not numeric, codes, branches)
    draft.gain[node] = best[scores.GAIN]
    if other >= 0:
        draft.links[first_child + other, link.POOLED] = 1
    for value in range(n_values):
        work.marks[codes[value]] = branches[value]
    _partition(table.codes[:, feature], work, draft.links, node, rows)
    for code in codes:
        work.marks[code] = 0


@compilable
def _partition(column: np.ndarray, work: _Work, links: np.ndarray, node: int, rows: np.ndarray) -> None:
    """Sort a node's rows by the branch that `work.marks` gives each code, keeping their order."""
    spare, branch_of = work.spare_rows, work.marks
    children = links[links[node, link.FIRST_CHILD] :][: links[node, link.N_CHILDREN]]
    if len(children) == 2:  # Written without a branch, which would be mispredicted half the time.
        n_left = n_right = np.uint64(0)
        for row in rows:
            right = np.uint64(branch_of[column[row]])
            rows[n_left] = spare[n_right] = row
            n_left += np.uint64(1) - right
            n_right += right
        for place in range(n_right):
            rows[n_left + np.uint64(place)] = spare[place]
        children[0, link.N_RECORDS], children[1, link.N_RECORDS] = n_left, n_right
    else:
        for place in range(len(rows)):
            spare[place] = rows[place]
            children[branch_of[column[rows[place]]], link.N_RECORDS] += 1
        for branch in range(1, len(children)):
            before = children[branch - 1]
            children[branch, link.FIRST_ROW] = before[link.FIRST_ROW] + before[link.N_RECORDS]
        for row in spare[: len(rows)]:
            child = children[branch_of[column[row]]]
            rows[child[link.FIRST_ROW]] = row
            child[link.FIRST_ROW] += 1
    first_row = np.int64(links[node, link.FIRST_ROW])
    for branch in range(len(children)):
        children[branch, link.FIRST_ROW] = first_row
        first_row += children[branch, link.N_RECORDS]
