"""Which nodes of a large tree a display shows, and the text that every display puts on them."""

from __future__ import annotations

import functools
import heapq
import math
from collections.abc import Iterator

import numpy as np

from id3sql.core.errors import Id3SqlError
from id3sql.core.model.conditions import Condition
from id3sql.core.model.fitted import FittedTree
from id3sql.core.model.nodes import LEAF, VARIANCE
from id3sql.display.wording import amount, class_names, counted, percent


class FoldedTree:
    """The top of a tree: breadth first, and within a level the larger nodes first.

    A node is open, with its children shown, or folded. An open node with very many branches shows the
    largest, and a placeholder for the rest. `max_ends` bounds the displayed leaves, and so the width.
    """

    def __init__(
        self,
        model: FittedTree,
        max_nodes: float = math.inf,
        max_ends: float = math.inf,
        max_depth: float = math.inf,
    ) -> None:
        self.model, self.nodes = model, model.nodes
        self.children: dict[int, list[int]] = {}  # Of the open nodes, a parent before its children.
        self.classes = class_names(model.classes)
        fits = len(self.nodes) <= max_nodes and self.nodes.n_leaves <= max_ends
        max_branches = math.inf if fits else min(max_nodes / 3, max_ends * 2 / 3)
        n_nodes, n_ends, queue = 1, 1, [(0, 0.0, 0)]
        while queue:
            depth, _, node = heapq.heappop(queue)
            children = list(self.nodes.children(node))
            n_slots = int(min(len(children), max(max_branches / 2 if node else max_branches, 3)))
            if not children or depth >= max_depth:
                continue
            if n_nodes + n_slots > max_nodes or n_ends + n_slots - 1 > max_ends:
                continue
            if n_slots < len(children):
                largest = np.argsort(-self.nodes.rows[children], kind="stable")[: n_slots - 1]
                children = (children[0] + np.sort(largest)).tolist()
            self.children[node], n_nodes, n_ends = children, n_nodes + n_slots, n_ends + n_slots - 1
            for child in children:
                heapq.heappush(queue, (depth + 1, -float(self.nodes.rows[child]), child))
        self.n_shown = 1 + sum(map(len, self.children.values()))

    def depth_first(self) -> Iterator[tuple[int, int, bool]]:
        """Each node, its depth and False; and after an open node's children, that node again with True."""
        stack = [(0, 0, False)]
        while stack:
            node, depth, closing = entry = stack.pop()
            yield entry
            if not closing and node in self.children:
                stack.append((node, depth, True))
                stack += [(child, depth + 1, False) for child in reversed(self.children[node])]

    def note(self) -> str:
        """What is not shown; nothing for a whole tree."""
        if self.n_shown == len(self.nodes):
            return ""
        return f"The top {self.n_shown:,} of {len(self.nodes):,} nodes; the rest are folded."

    def is_leaf(self, node: int) -> bool:
        return bool(self.nodes.feature[node] == LEAF)

    def is_folded(self, node: int) -> bool:
        return node not in self.children and not self.is_leaf(node)

    def leaves_under(self, node: int) -> int:
        return self._leaves_under[node]

    def folded_words(self, node: int) -> str:
        return f"{self.leaves_under(node):,} leaves folded"

    def other_branches(self, node: int) -> tuple[str, str] | None:
        """The number and the rows of an open node's branches that are not shown."""
        shown = self.children[node]
        n_other = int(self.nodes.n_children[node]) - len(shown)
        if n_other == 0:
            return None
        rows = self.nodes.rows[node] - self.nodes.rows[shown].sum()
        return f"{n_other:,} more branches", counted(rows, "row")

    def condition(self, node: int) -> Condition:
        condition = self.model.condition(node)
        assert condition is not None
        return condition

    def feature(self, node: int) -> str:
        return self.model.features[self.nodes.feature[node]].name

    def prediction(self, node: int) -> str:
        predicted = self.model.node_predictions[node]
        return self.classes[predicted] if self.classes else self.amount(predicted)

    def amount(self, value: float) -> str:
        return amount(value, math.sqrt(self.nodes.stats[0, VARIANCE]))

    def rate(self, node: int, label: int | None = None) -> float:
        """Of a class; by default the predicted one."""
        column = self.model.node_predictions[node] if label is None else label
        return float(self.nodes.stats[node, column] / self.nodes.rows[node])

    def rows(self, node: int) -> str:
        return counted(self.nodes.rows[node], "row")

    def deviation(self, node: int) -> str:
        return f"sd {amount(math.sqrt(self.nodes.stats[node, VARIANCE]))}"

    def support(self, node: int) -> str:
        """The predicted class's share, or the standard deviation, and the rows."""
        if self.classes:
            return f"{percent(self.rate(node))} of {self.rows(node)}"
        return f"{self.deviation(node)}, {self.rows(node)}"

    @functools.cached_property
    def _leaves_under(self) -> list[int]:
        """One pass, whatever the depth: a child's id is above its parent's."""
        leaves, parents = (self.nodes.feature == LEAF).astype(int).tolist(), self.model.parents.tolist()
        for node in range(len(leaves) - 1, 0, -1):
            leaves[parents[node]] += leaves[node]
        return leaves


def checked_limit(name: str, limit: object) -> int:
    if isinstance(limit, bool) or not isinstance(limit, int | np.integer) or limit < 1:
        raise Id3SqlError(f"{name} must be a whole number of at least 1, not {limit!r}.")
    return int(limit)
