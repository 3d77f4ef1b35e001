"""Routing rows from a root to the node where they stop, like scikit-learn's `apply`."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from id3sql.core.compiling import compiled, numba_is_loaded
from id3sql.core.data.bins import Feature, encode_columns, infinite_threshold
from id3sql.core.data.columns import Cells
from id3sql.core.model.nodes import LEAF, NONE_SEEN, Nodes, ranges, splits_by_feature, starts
from id3sql.kernel.leaf_values import ROWS_AT_ONCE, add_leaf_values

# A decision is twice the branch to take, plus 1 if the value is unseen at the node; or _STOP.
_STOP = -1
_COLUMN, _FIRST_CHILD, _OFFSET, _IF_MISSING = range(4)
_DENSE_UP_TO_CODES = 64  # A decision then fits in a byte.
_DENSE_UP_TO_BYTES = 2**24  # For all the splits of a feature into two sets.
_CHUNK = 256
_COMPILE_FROM_ROWS = 60_000


class Router:
    """Routes binned rows. Every split is a look-up in one table of decisions, so a step does not branch.

    All thresholds share a run of lefts followed by rights, entered at different offsets. A split on many
    categories keeps sorted (node, code) keys instead, since an entry for each code would be too large.
    """

    def __init__(self, features: Sequence[Feature], nodes: Nodes) -> None:
        self.features = list(features)
        self.n_codes = max((feature.n_codes + 1 for feature in features), default=1)
        run_length = max((len(each.edges) + 2 for each in features if not each.categorical), default=0)
        self.steps = np.zeros((len(nodes), 4), np.int32)
        self.steps[:, _COLUMN], self.steps[:, _FIRST_CHILD] = nodes.feature, nodes.first_child
        self.otherwise = np.full(len(nodes), _STOP, np.int8)
        tables = [np.repeat(np.array([0, 2], np.int8), run_length)]
        keys, key_decisions = [np.array([np.iinfo(np.int64).max])], [np.array([_STOP])]
        two_way = np.flatnonzero(nodes.n_children == 2)
        heavier = np.zeros(len(nodes), np.int8)
        heavier[two_way] = 2 * nodes.heavier_branch(two_way) + 1
        for index, splits in splits_by_feature(nodes.feature):
            feature = features[index]
            if not feature.categorical:
                thresholds = nodes.threshold_bits[splits].view(feature.edges.dtype)
                last_left = np.searchsorted(feature.edges, thresholds, side="right")
                last_left[thresholds == infinite_threshold(thresholds.dtype)] = run_length - 1
                self.steps[splits, _OFFSET] = run_length - 1 - last_left
                missing = nodes.missing_branch[splits]
                self.steps[splits, _IF_MISSING] = np.where(missing == NONE_SEEN, heavier[splits], 2 * missing)
                continue
            if not feature.splits_by_value(nodes.multiway):
                self.otherwise[splits] = heavier[splits]
            owner, codes, decisions = _category_decisions(nodes, splits)
            self.steps[splits, _IF_MISSING] = self.otherwise[splits]
            self.steps[splits[owner[codes == 0]], _IF_MISSING] = decisions[codes == 0]
            width = feature.n_codes + 1
            is_small = (
                not feature.splits_by_value(nodes.multiway) and width * len(splits) <= _DENSE_UP_TO_BYTES
            )
            if width <= _DENSE_UP_TO_CODES or is_small:
                table = np.repeat(self.otherwise[splits], width)
                table[owner * width + codes] = decisions
                self.steps[splits, _OFFSET] = sum(map(len, tables)) + np.arange(len(splits)) * width
                tables.append(table)
            else:
                self.steps[splits, _OFFSET] = -1
                keys.append(splits[owner].astype(np.int64) << 32 | codes)
                key_decisions.append(decisions)
        self.decisions = np.concatenate(tables)
        self._may_stop_at_split = any(each.splits_by_value(nodes.multiway) for each in features)
        order = np.argsort(np.concatenate(keys))
        self.keys, self.key_decisions = np.concatenate(keys)[order], np.concatenate(key_decisions)[order]

    @classmethod
    def for_new_rows(cls, features: Sequence[Feature], nodes: Nodes) -> Router:
        """Reads only the columns that are split on, and bins numbers at the thresholds themselves."""
        used: list[Feature] = []
        column = np.full(len(nodes), LEAF, np.int32)
        for index, splits in splits_by_feature(nodes.feature):
            feature = features[index]
            if not feature.categorical:
                thresholds = np.unique(nodes.threshold_bits[splits].view(feature.edges.dtype))
                feature = replace(feature, edges=thresholds, exact=False)
            column[splits] = len(used)
            used.append(feature)
        return cls(used, replace(nodes, feature=column))

    @property
    def columns(self) -> np.ndarray:
        """The column of the codes that each node splits on."""
        return self.steps[:, _COLUMN]

    def encode(self, columns: list[Cells], n_rows: int) -> np.ndarray:
        return np.ascontiguousarray(encode_columns(self.features, columns, n_rows, self.n_codes).T)

    def walk(
        self, codes: np.ndarray, root: int = 0, unseen: np.ndarray | None = None, n_trees: int = 1
    ) -> np.ndarray:
        """The node where each row stops. `unseen`, filled with -1, gets the first column unseen on the way.

        `n_trees` says how many trees these rows will go through, which decides whether compiling pays.
        """
        stops = np.full(len(codes), root, np.int32)
        if len(codes) == 0 or self.steps[root, _COLUMN] == LEAF:
            return stops
        unseen = np.empty(0, np.int32) if unseen is None else unseen
        tables = (self.steps, self.decisions, self.otherwise, self.keys, self.key_decisions)
        arrays = (codes, *tables, stops, unseen, np.empty(_CHUNK, np.uint32))
        if len(codes) * n_trees < _COMPILE_FROM_ROWS and not numba_is_loaded():
            _route(*(array.data for array in arrays))  # Python indexes a memoryview faster than an array.
        else:
            compiled(_route)(*arrays)
        return stops

    def branches(self, splits: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """For splits on one column into two branches: by split and code, whether it takes the second."""
        offsets = self.steps[splits, _OFFSET]
        if offsets[0] >= 0:
            decisions = self.decisions[offsets[:, None] + codes]
        else:
            keys = splits[:, None].astype(np.int64) << 32 | codes
            found = np.searchsorted(self.keys, keys)
            decisions = np.where(
                self.keys[found] == keys, self.key_decisions[found], self.otherwise[splits, None]
            )
        return np.where(codes == 0, self.steps[splits, _IF_MISSING, None], decisions) > 1

    def sums_quickly(self, n_walks: int) -> bool:
        """Whether `add_values` can serve, and repays compiling."""
        has_only_tables = len(self.keys) == 1 and not self._may_stop_at_split
        return (
            has_only_tables and bool(self.features) and (n_walks >= _COMPILE_FROM_ROWS or numba_is_loaded())
        )

    def add_values(
        self,
        codes: np.ndarray,
        roots: np.ndarray,
        values: np.ndarray,
        columns: np.ndarray,
        totals: np.ndarray,
    ) -> None:
        """For each tree, add the `values` of each row's leaf to its `totals`, from the tree's column on."""
        steps, branches = self._looping_steps
        scratch = np.empty((2, ROWS_AT_ONCE), np.uint32)
        compiled(add_leaf_values)(codes, steps, branches, roots, values, columns, totals, scratch)

    @functools.cached_property
    def _looping_steps(self) -> tuple[np.ndarray, np.ndarray]:
        """Unsigned, with branches for decisions, and with each leaf leading to itself."""
        steps, leaves = self.steps.copy(), np.flatnonzero(self.columns == LEAF)
        steps[:, _IF_MISSING] >>= 1
        steps[leaves] = 0, 0, len(self.decisions), 0
        steps[leaves, _FIRST_CHILD] = leaves
        branches = np.concatenate([self.decisions >> 1, np.zeros(self.n_codes, np.int8)])
        return steps.view(np.uint32).reshape(-1), branches.view(np.uint8)


def _category_decisions(nodes: Nodes, splits: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each category listed under these splits: which of them lists it, its code and its decision."""
    n_children = nodes.n_children[splits]
    children = ranges(nodes.first_child[splits], n_children)
    owner = np.repeat(np.arange(len(splits)), n_children)
    branch = np.arange(len(children)) - starts(n_children)[owner]
    counts = nodes.code_count[children]
    codes = nodes.codes[ranges(nodes.code_start[children], counts)]
    return np.repeat(owner, counts), codes, np.repeat(2 * branch, counts)


def _route(
    codes: Any,
    steps: Any,
    decisions: Any,
    otherwise: Any,
    keys: Any,
    key_decisions: Any,
    stops: Any,
    unseen: Any,
    active: Any,
) -> None:
    """Move `stops` down. The rows of a chunk advance a level at a time, so their memory reads overlap."""
    for start in range(0, len(stops), _CHUNK):
        n_active = min(_CHUNK, len(stops) - start)
        for index in range(n_active):
            active[index] = start + index
        while n_active:
            n_next = 0
            for index in range(n_active):
                row = active[index]
                node = stops[row]
                column = steps[node, _COLUMN]
                code = codes[row, column]
                if steps[node, _OFFSET] >= 0:
                    decision = decisions[steps[node, _OFFSET] + code]
                else:
                    key, low, high = node * 2**32 + code, 0, len(keys) - 1
                    while low < high:
                        middle = (low + high) >> 1
                        low, high = (middle + 1, high) if keys[middle] < key else (low, middle)
                    decision = key_decisions[low] if keys[low] == key else otherwise[node]
                if_missing = steps[node, _IF_MISSING]
                decision = decision if code else if_missing
                if decision & 1:
                    if len(unseen) and unseen[row] < 0:
                        unseen[row] = column
                    if decision == _STOP:
                        continue
                node = steps[node, _FIRST_CHILD] + (decision >> 1)
                stops[row] = node
                active[n_next] = row
                n_next += steps[node, _COLUMN] != LEAF
            n_active = n_next
