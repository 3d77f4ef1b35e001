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
from id3sql.display.salience import leading_class, salience
from id3sql.display.wording import amount, class_names, counted, percent, printable

_BARE_CLASSES = ("yes", "no", "true", "false", "y", "n", "t", "f")
_MIN_SLOTS = 3  # Two branches, and the placeholder for the others.
# A branch is minor if it has less than this share of its parent's rows, and less salience than luck can give.
_MINOR_SHARE, _MINOR_SALIENCE = 0.01, 2.0


class FoldedTree:
    """The part of a tree that tells the most, by `salience`, and fits the limits.

    A node is open, with its children shown, or folded. An open node with very many branches shows the most
    salient, and a placeholder for the rest. `max_ends` bounds the displayed leaves, and so the width.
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
        self.leading = leading_class(model)
        fits = len(self.nodes) <= max_nodes and self.nodes.n_leaves <= max_ends
        max_branches = math.inf if fits else min(max_nodes / 3, max_ends * 2 / 3)
        seeing, opening = np.zeros((2, len(self.nodes))) if fits else salience(model)
        n_nodes, n_ends, queue = 1, 1, [(0.0, 0, 0)]
        while queue:
            _, node, depth = heapq.heappop(queue)
            children = list(self.nodes.children(node))
            room = min(max_nodes - n_nodes, max_ends - n_ends + 1)
            if not children or depth >= max_depth or room < min(len(children), _MIN_SLOTS):
                continue
            if not fits and len(children) > _MIN_SLOTS:
                most = max(min(max_branches / 2 if node else max_branches, room), _MIN_SLOTS)
                children = self._salient_branches(node, seeing, int(most))
            n_slots = len(children) + (len(children) < self.nodes.n_children[node])
            self.children[node], n_nodes, n_ends = children, n_nodes + n_slots, n_ends + n_slots - 1
            for child in children:
                heapq.heappush(queue, (-float(opening[child]), child, depth + 1))
        self.shown = np.array([0, *(child for children in self.children.values() for child in children)])
        self.n_shown = len(self.shown)

    def _salient_branches(self, node: int, seeing: np.ndarray, max_slots: int) -> list[int]:
        children, rows = np.array(self.nodes.children(node)), self.nodes.rows
        is_minor = (rows[children] < _MINOR_SHARE * rows[node]) & (seeing[children] < _MINOR_SALIENCE)
        n_major = max(int((~is_minor).sum()), _MIN_SLOTS - 1)
        # A placeholder for one branch would take as much room as the branch.
        if len(children) <= min(max_slots, n_major + 1):
            return children.tolist()
        order = np.lexsort((-rows[children], -seeing[children], is_minor))
        return np.sort(children[order[: min(n_major, max_slots - 1)]]).tolist()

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
        """The number and the rows of an open node's branches that are not shown, with any leading rate."""
        shown = self.children[node]
        n_other = int(self.nodes.n_children[node]) - len(shown)
        if n_other == 0:
            return None
        rows = self.nodes.rows[node] - self.nodes.rows[shown].sum()
        words = counted(rows, "row")
        if self.leading is not None:
            hidden = np.setdiff1d(self.nodes.children(node), shown)
            counts = self.nodes.stats[hidden].sum(axis=0)
            words = f"{percent(counts[self.leading] / counts.sum())} of {words}"
        return f"{n_other:,} more branches", words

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

    def outcome(self, node: int) -> str:
        """The leading class's rate; or the prediction, with its class's share or the standard deviation."""
        if self.leading is not None:
            words = f"{percent(self.rate(node, self.leading))} {self.class_words(self.leading)}"
            predicts = f", predicts {self.prediction(node)}" if self.is_leaf(node) else ""
            return f"{words} ({self.rows(node)}{predicts})"
        if self.classes:
            return f"{self.prediction(node)} ({percent(self.rate(node))} of {self.rows(node)})"
        return f"{self.prediction(node)} ({self.deviation(node)}, {self.rows(node)})"

    def class_words(self, label: int) -> str:
        """To follow a rate. A class such as 1 or yes means nothing without its column's name."""
        name = self.classes[label]
        is_bare = (
            not isinstance(self.model.classes[label], str)
            or name.lower() in _BARE_CLASSES
            or not name[:1].isalpha()
        )
        return f"{printable(self.model.label.name)} = {name}" if is_bare else name

    @functools.cached_property
    def predictions_differ(self) -> bool:
        """Among the nodes that are shown."""
        predicted = self.model.node_predictions[self.shown]
        return bool(np.any(predicted != predicted[0]))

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
