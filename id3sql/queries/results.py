"""The last SELECT of a scored statement: each node's split, each feature's measures, or all the arithmetic.

Each function takes the select items for a row's value, which differ between the backends.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from id3sql.queries.score_spec import OF_FEATURE, OF_NODE, ScoreSpec
from id3sql.queries.statement import Select

FinalSelect = Callable[[ScoreSpec, Sequence[str]], Select]

_WINS = "feature_order = coalesce(winner, 0)"


def best_splits(spec: ScoreSpec, value: Sequence[str]) -> Select:
    """The values of each node's winner. A node with no split shows its first feature, for its totals."""
    return Select(_split_items(spec, value, OF_NODE), f"WHERE {_WINS}")


def best_splits_and_root(spec: ScoreSpec, value: Sequence[str]) -> Select:
    """`best_splits`, in the rows that `wins` marks; and the other features' values at node 0."""
    is_root = "node = 0" + " AND ordering = 0" * spec.has_orderings
    items = [*_split_items(spec, value, OF_FEATURE), f"{_WINS} AS wins"]
    return Select(items, f"WHERE {_WINS} OR ({is_root})")


def _split_items(spec: ScoreSpec, value: Sequence[str], window: str) -> list[str]:
    items = ["node", "feature", *value, *(["goes_right"] if spec.has_cuts else [])]
    items += [f"{side}_{name}" for side in ("n", "all") for name in spec.sums]
    items += [] if spec.params.n_classes else ["lowest", "highest", "all_lowest", "all_highest"]
    items += [spec.impurity, *(["signal_share"] if spec.has_many_valued else [])]
    for name in (f"conditional_{spec.impurity}", "gain"):
        items.append(f"{of_split(spec, name)} OVER {window} AS {name}" if spec.has_cuts else name)
    return [*items, "feature_order", "winner IS NOT NULL AS splits"]


def feature_measures(spec: ScoreSpec, value: Sequence[str]) -> Select:
    """A row for each feature at each node. It needs `all_measures`."""
    impurity, gain = spec.impurity, of_split(spec, "gain")
    items = ["node", "feature", "feature_order"]
    items += [f"max({name}) AS {name}" for name in ("n_values", "all_rows", impurity)]
    items.append(f"max({impurity}) - coalesce({gain}, 0) AS conditional_{impurity}")
    measures = {name: name for name in ("gain", *(("gini_gain", "chi2") if spec.params.n_classes else ()))}
    measures |= {"adjusted_gain": spec.score, "gain_ratio": "gain / nullif(split_info, 0)"}
    for name, measure in measures.items():
        items.append(
            f"coalesce({of_split(spec, f'CASE WHEN gain IS NOT NULL THEN {measure} END')}, 0) AS {name}"
        )
    return Select(items, "GROUP BY node, feature, feature_order")


def arithmetic(spec: ScoreSpec, value: Sequence[str]) -> Select:
    """Every row, for worked steps. It needs `all_measures` and `all_orderings`."""
    impurity, score = spec.impurity, spec.score
    items = [
        "node",
        "feature",
        "feature_order",
        *value,
        "n_values",
        "n_rows",
        "gain",
        "gain IS NOT NULL AS allowed",
    ]
    items += ["step", "chosen"] if spec.has_cuts else ["0 AS step", "TRUE AS chosen"]
    items.append("ordering" if spec.has_orderings else "0 AS ordering")
    items += [f"{role}{impurity} AS {role or 'node_'}impurity" for role in ("", "branch_", "conditional_")]
    items.append(f"CASE WHEN {score} > {spec.tie} THEN {score} END AS adjusted_gain")
    items += [
        "feature_order = winner AS wins",
        f"{score} > {spec.tie} AND {score} >= best_gain - {spec.tie} AS ties",
    ]
    for name in spec.sums:
        items += [f"all_{name}", f"{spec.branch}_{name} AS branch_{name}"]
        items += [f"out_{name} AS right_{name}"] if spec.has_cuts else []
    if spec.has_cuts:
        items += [f"right_{impurity} AS right_impurity", f"gain >= top_gain - {spec.tie} AS cut_ties"]
    items += ["split_info", "penalized_gain", "average_gain"] if spec.params.gain_ratio else []
    items += [f"n_rows < {spec.params.min_rows:.0f} AS pooled"] if spec.pools else []
    return Select(items)


def of_split(spec: ScoreSpec, expression: str) -> str:
    """An aggregate over a feature's rows: the expression's value at the feature's best split."""
    return f"max(CASE WHEN chosen THEN {expression} END)" if spec.has_cuts else f"max({expression})"
