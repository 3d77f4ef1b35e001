"""Routing rows from a root to the node where they stop, like scikit-learn's `apply`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from id3sql.core.compiling import compiled, numba_is_loaded
from id3sql.core.data.bins import Feature, code_type, encode_columns, infinite_threshold
from id3sql.core.data.columns import NUMBER_TYPES, Categories, Cells
from id3sql.core.model.nodes import LEAF, NONE_SEEN, Nodes, ranges, splits_by_feature, starts
from id3sql.kernel.binning import Grids
from id3sql.kernel.leaf_values import ROWS_AT_ONCE, add_leaf_values
from id3sql.kernel.walk import CHUNK, COLUMN, FIRST_CHILD, IF_MISSING, OFFSET, STOP, find_codes, route

_DENSE_UP_TO_CODES = 64  # A decision then fits in a byte.
_DENSE_UP_TO_BYTES = 2**24  # For all the splits of a feature into two sets.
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
        self.steps[:, COLUMN], self.steps[:, FIRST_CHILD] = nodes.feature, nodes.first_child
        self.otherwise = np.full(len(nodes), STOP, np.int8)
        tables = [np.repeat(np.array([0, 2], np.int8), run_length)]
        keys, key_decisions = [np.array([np.iinfo(np.int64).max])], [np.array([STOP])]
        two_way = np.flatnonzero(nodes.n_children == 2)
        heavier = np.zeros(len(nodes), np.int8)
        heavier[two_way] = 2 * nodes.heavier_branch(two_way) + 1
        for index, splits in splits_by_feature(nodes.feature):
            feature = features[index]
            if not feature.categorical:
                thresholds = nodes.threshold_bits[splits].view(feature.edges.dtype)
                last_left = np.searchsorted(feature.edges, thresholds, side="right")
                last_left[thresholds == infinite_threshold(thresholds.dtype)] = run_length - 1
                self.steps[splits, OFFSET] = run_length - 1 - last_left
                missing = nodes.missing_branch[splits]
                self.steps[splits, IF_MISSING] = np.where(missing == NONE_SEEN, heavier[splits], 2 * missing)
                continue
            if not feature.splits_by_value(nodes.multiway):
                self.otherwise[splits] = heavier[splits]
            owner, codes, decisions = _category_decisions(nodes, splits)
            self.steps[splits, IF_MISSING] = self.otherwise[splits]
            self.steps[splits[owner[codes == 0]], IF_MISSING] = decisions[codes == 0]
            width = feature.n_codes + 1
            is_small = (
                not feature.splits_by_value(nodes.multiway) and width * len(splits) <= _DENSE_UP_TO_BYTES
            )
            if width <= _DENSE_UP_TO_CODES or is_small:
                table = np.repeat(self.otherwise[splits], width)
                table[owner * width + codes] = decisions
                self.steps[splits, OFFSET] = sum(map(len, tables)) + np.arange(len(splits)) * width
                tables.append(table)
            else:
                self.steps[splits, OFFSET] = -1
                keys.append(splits[owner].astype(np.int64) << 32 | codes)
                key_decisions.append(decisions)
        self.decisions = np.concatenate(tables)
        self._may_stop_at_split = any(each.splits_by_value(nodes.multiway) for each in features)
        order = np.argsort(np.concatenate(keys))
        self.keys, self.key_decisions = np.concatenate(keys)[order], np.concatenate(key_decisions)[order]
        self._code_type, self._n_walks_so_far = code_type(self.n_codes), 0
        self._last_positions: tuple[list[str], np.ndarray] | None = None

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
        return self.steps[:, COLUMN]

    def encode(self, columns: list[Cells], n_rows: int) -> np.ndarray:
        """The codes, a row of the matrix for each row."""
        # Interpreted, a column takes about as long as a walk, and so do 100 of its cells.
        n_walks = len(columns) * (1 + n_rows // 100)
        codes, binned = np.empty((n_rows, len(self.features)), self._code_type), set()
        if self._compiling_pays(n_walks):
            self._grids.bin_columns(columns, codes)
            binned = set(self._grids.columns)
        self._n_walks_so_far += n_walks
        for column, (feature, cells) in enumerate(zip(self.features, columns, strict=True)):
            if column in binned:
                continue
            if _are_codes(cells, feature):
                codes[:, column] = cells.indices  # type: ignore[union-attr]
            else:
                codes[:, column] = encode_columns([feature], [cells], n_rows, self.n_codes)[0]
        return codes

    @functools.cached_property
    def reads_only_floats(self) -> bool:
        """Whether `encode_matrix` can serve."""
        return all(
            each.type in NUMBER_TYPES and not each.categorical and each.edges.dtype.kind == "f"
            for each in self.features
        )

    def positions_in(self, names: list[str]) -> np.ndarray:
        """Of the features among the columns of a matrix. The last answer is kept, as it is asked again."""
        last = self._last_positions
        if last is None or last[0] != names:
            by_name = {name: position for position, name in enumerate(names)}
            positions = np.array([by_name[feature.name] for feature in self.features], np.uint64)
            last = self._last_positions = list(names), positions
        return last[1]

    def encode_matrix(self, matrix: np.ndarray, positions: np.ndarray, rows: slice) -> np.ndarray:
        """`encode`, for some rows of a matrix of numbers that has the features at these `positions`."""
        n_rows = rows.stop - rows.start
        if not self._compiling_pays(n_rows):
            return self.encode([matrix[rows, each].astype(np.float64) for each in positions], n_rows)
        codes = np.empty((n_rows, len(self.features)), self._code_type)
        self._grids.bin_matrix(matrix, positions, rows, codes)
        return codes

    @functools.cached_property
    def _grids(self) -> Grids:
        return Grids(self.features, self._code_type)

    def _compiling_pays(self, n_walks: int) -> bool:
        """Past work counts too, since a server predicts a few rows at a time for ever."""
        return numba_is_loaded() or self._n_walks_so_far + n_walks >= _COMPILE_FROM_ROWS

    def _run(self, loop: Callable[..., None], n_walks: int, *arrays: np.ndarray) -> None:
        if self._compiling_pays(n_walks):
            compiled(loop)(*arrays)
        else:
            loop(*(array.data for array in arrays))  # Python indexes a memoryview faster than an array.

    def walk(
        self, codes: np.ndarray, root: int = 0, unseen: np.ndarray | None = None, n_trees: int = 1
    ) -> np.ndarray:
        """The node where each row stops. `unseen`, filled with -1, gets the first column unseen on the way.

        `n_trees` says how many trees these rows will go through, which decides whether compiling pays.
        """
        stops = np.empty(len(codes), np.int32)
        stops.fill(root)
        if len(codes) == 0 or self.steps[root, COLUMN] == LEAF:
            return stops
        unseen = np.empty(0, np.int32) if unseen is None else unseen
        tables = (
            self.steps,
            self.steps.view(np.uint32),
            self.decisions,
            self.otherwise,
            self.keys,
            self.key_decisions,
        )
        scratch = np.empty(CHUNK, np.uint32)
        self._run(route, len(codes) * n_trees, codes, *tables, stops.view(np.uint32), unseen, scratch)
        self._n_walks_so_far += len(codes)
        return stops

    def find_new_values(self, codes: np.ndarray, unseen: np.ndarray) -> None:
        """Put in `unseen` each row's first column with a category or a gap that the training table lacked."""
        if codes.size:
            self._run(find_codes, len(codes), codes, self._new_codes, unseen)

    @functools.cached_property
    def _new_codes(self) -> np.ndarray:
        """For each column, the code of a new category and that of a gap; -1 for one that is not new."""
        categories = [feature.n_codes if feature.categorical else -1 for feature in self.features]
        return np.array(
            [categories, [-1 if feature.has_missing else 0 for feature in self.features]], np.int32
        )

    def branches(self, splits: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """For splits on one column into two branches: by split and code, whether it takes the second."""
        offsets = self.steps[splits, OFFSET]
        if offsets[0] >= 0:
            decisions = self.decisions[offsets[:, None] + codes]
        else:
            keys = splits[:, None].astype(np.int64) << 32 | codes
            found = np.searchsorted(self.keys, keys)
            decisions = np.where(
                self.keys[found] == keys, self.key_decisions[found], self.otherwise[splits, None]
            )
        return np.where(codes == 0, self.steps[splits, IF_MISSING, None], decisions) > 1

    def sums_quickly(self, n_walks: int) -> bool:
        """Whether `add_values` can serve, and repays compiling."""
        has_only_tables = len(self.keys) == 1 and not self._may_stop_at_split
        return has_only_tables and bool(self.features) and self._compiling_pays(n_walks)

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
        steps[:, IF_MISSING] >>= 1
        steps[leaves] = 0, 0, len(self.decisions), 0
        steps[leaves, FIRST_CHILD] = leaves
        branches = np.concatenate([self.decisions >> 1, np.zeros(self.n_codes, np.int8)])
        return steps.view(np.uint32).reshape(-1), branches.view(np.uint8)


def _are_codes(cells: Cells, feature: Feature) -> bool:
    """Whether cells came in the feature's own numbering, and a gap among them can only be a gap."""
    if not isinstance(cells, Categories) or cells.values is not feature.categories:
        return False
    return not (feature.column.spellings and feature.column.spellings.gap_categories)


def _category_decisions(nodes: Nodes, splits: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each category listed under these splits: which of them lists it, its code and its decision."""
    n_children = nodes.n_children[splits]
    children = ranges(nodes.first_child[splits], n_children)
    owner = np.repeat(np.arange(len(splits)), n_children)
    branch = np.arange(len(children)) - starts(n_children)[owner]
    counts = nodes.code_count[children]
    codes = nodes.codes[ranges(nodes.code_start[children], counts)]
    return np.repeat(owner, counts), codes, np.repeat(2 * branch, counts)
