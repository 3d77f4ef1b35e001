"""The `rule` of `predict(explain=True)`, which is always true of its row.

It is the rule of the node where the row stopped. Where the row met a value or a gap that a split had not
seen, the rule says so in place of the test that the row did not pass.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from id3sql.core.data.columns import to_arrow
from id3sql.core.model.conditions import Condition, clause_words, merged
from id3sql.core.model.fitted import FittedTree
from id3sql.core.model.nodes import LEAF

_MET, _UNSEEN_VALUE, _UNSEEN_GAP = range(3)


class Clause(NamedTuple):
    """One column's part of a rule, in its three wordings. One that no row can get here is empty."""

    condition: Condition
    if_met: str
    if_unseen_value: str
    if_unseen_gap: str


def clauses_of(tree: FittedTree, node: int) -> list[Clause]:
    """For the rows that stop at a node. They stop at a split only if no branch takes them."""
    conditions = merged(tree.conditions(node))
    index = tree.nodes.feature[node]
    is_alone = len(conditions) + (index != LEAF) == 1
    clauses = []
    for condition in conditions:
        if_value, if_gap = _unseen_words(condition.feature, " (took the larger branch)")
        clauses.append(
            Clause(
                condition,
                clause_words(condition, is_alone),
                if_value if condition.takes_unseen and condition.values is not None else "",
                if_gap if condition.takes_unseen and not condition.missing else "",
            )
        )
    if index != LEAF:
        name = tree.features[index].name
        clauses.append(Clause(Condition(name, values=()), "", *_unseen_words(name)))
    return clauses


def _unseen_words(name: str, outcome: str = "") -> tuple[str, str]:
    return (
        f"{name} has a value not seen here{outcome}",
        f"{name} is missing, which was not seen here{outcome}",
    )


def rules_by_row(tree: FittedTree, codes: np.ndarray, stops: np.ndarray, met_unseen: np.ndarray) -> pa.Array:
    """Dictionary-encoded, since rules may be long. `codes` are those that the predictor's router walked."""
    reached = to_arrow(np.where(met_unseen, -1, stops).astype(np.int32)).dictionary_encode()
    rules = [tree.rule(node) if node >= 0 else "" for node in reached.dictionary.to_pylist()]
    indices = np.array(reached.indices, np.int32)
    columns = {feature.name: index for index, feature in enumerate(tree.used_features)}
    rows = np.flatnonzero(met_unseen)
    rows = rows[np.argsort(stops[rows])]
    nodes, starts = np.unique(stops[rows], return_index=True)
    for node, here in zip(nodes.tolist(), np.split(rows, starts[1:]), strict=False):
        clauses = clauses_of(tree, node)
        wordings, which = np.unique(
            _wordings(tree, node, clauses, codes[here], columns), axis=0, return_inverse=True
        )
        indices[here] = len(rules) + which.reshape(-1)
        rules += [
            " and ".join(
                (clause.if_met, clause.if_unseen_value, clause.if_unseen_gap)[wording]
                for clause, wording in zip(clauses, each, strict=True)
            )
            for each in wordings.tolist()
        ]
    return pa.DictionaryArray.from_arrays(to_arrow(indices), pa.array(rules, pa.string()))


def _wordings(
    tree: FittedTree, node: int, clauses: list[Clause], codes: np.ndarray, columns: Mapping[str, int]
) -> np.ndarray:
    """For each row at a node and each clause: _MET, _UNSEEN_VALUE or _UNSEEN_GAP."""
    last_child = {
        condition.feature: child
        for condition, child in zip(tree.conditions(node), tree.path(node)[1:], strict=True)
    }
    wordings = np.full((len(codes), len(clauses)), _MET, np.int8)
    for clause, wording in zip(clauses, wordings.T, strict=True):
        name = clause.condition.feature
        cells = codes[:, columns[name]]
        if clause.if_unseen_value:
            listed = tree.nodes.codes_into(last_child[name]) if clause.if_met else np.empty(0)
            wording[(cells != 0) & ~np.isin(cells, listed)] = _UNSEEN_VALUE
        if clause.if_unseen_gap:
            wording[cells == 0] = _UNSEEN_GAP
    return wordings
