"""The penalty on columns of many values, whose gain is large even on noise.

The values of a column explain part of a node's sum of squares: its rows times their Gini impurity or
variance. Some of that is only each row pulling its own value's rate or mean toward itself, which is known
exactly, whatever the label's distribution. The rest comes from rows that share a value agreeing with each
other, and on noise it is 0 on average. So the rule holds for rare classes and heavy tails alike. Entropy has
no such decomposition, so the same share is applied to it. `signal_share` in kernel/splitter.py is the twin.
"""

from __future__ import annotations

from id3sql.core.model.split_params import CHANCE_MARGIN, cardinality_penalty
from id3sql.core.sql.dialects import double, long_sum
from id3sql.queries.formulas import squares_of
from id3sql.queries.score_spec import OF_FEATURE, ScoreSpec
from id3sql.queries.statement import Cte, Select, search_case


def signal_ctes(spec: ScoreSpec) -> list[Cte]:
    """Adds `signal_share`, from 0 to 1, to each value of each feature."""
    if not spec.has_many_valued:
        return []
    regression, design_effect = not spec.params.n_classes, double(spec.params.design_effect)
    by_mean, greatest, least = squares_of(spec, "all"), spec.functions.greatest, spec.functions.least
    names = ["total"] if regression else spec.class_names
    products = long_sum([f"n_{name} * all_{name}" for name in names])
    own = f"{'n_squares / n_rows' if regression else '1'} - 2 * ({products}) / n_rows / all_rows"
    impurities = [
        "*",
        f"{greatest}({'all_squares' if regression else 'all_rows'} - {by_mean}, 0) AS sum_of_squares",
        f"sum({squares_of(spec, 'n')}) OVER f - {by_mean} AS explained",
        f"avg({own}) OVER f * all_rows + {by_mean} AS within_value",
        f"{least}({design_effect} * (n_values - 1) / {greatest}(all_rows - 1, 1), 1) AS values_per_row",
    ]
    spread = "sqrt(2 * (n_values - 1) * (1 - values_per_row)) * sum_of_squares / all_rows"
    margin = f"{double(CHANCE_MARGIN)} * ({design_effect} * {spread})"
    chance = f"{greatest}(values_per_row * within_value + {margin}, 0)"
    share = "CASE WHEN values_per_row < 1 AND explained > chance THEN 1 - chance / explained ELSE 0 END"
    if not spec.params.multiway and spec.parent_splits:
        share = f"{greatest}({share},\n{_parents_share(spec)})"
    explained = Select(impurities, f"WINDOW f AS {OF_FEATURE}")
    return [
        Cte("squares", "How much of the label's sum of squares a column's values explain", explained),
        Cte("by_chance", "How much they may explain by chance", Select(["*", f"{chance} AS chance"])),
        Cte("beyond_chance", "The share that is not chance", Select(["*", f"{share} AS signal_share"])),
    ]


def _parents_share(spec: ScoreSpec) -> str:
    """The values on one side of a split were picked for being alike, so a second test finds no signal."""
    splits = sorted(spec.parent_splits.items())
    shares = [
        f"CASE WHEN node = {node} AND feature = {spec.feature_literals[feature]} "
        f"THEN {double(share)} ELSE 0 END"
        for node, (feature, share) in splits
    ]
    return search_case("node", [str(node) for node, _ in splits[:-1]], shares)


def penalized_gain(spec: ScoreSpec) -> str:
    """The gain, less each column's penalty on the part of it that is chance."""
    arms = []
    for penalty in sorted({cardinality_penalty(feature) for feature in spec.features} - {0}):
        kept = "signal_share" if penalty == 1 else f"1 - {double(penalty)} * (1 - signal_share)"
        features = spec.among(lambda feature, penalty=penalty: cardinality_penalty(feature) == penalty)  # type: ignore[misc]
        arms.append(f"WHEN {features} THEN {kept}\n")
    return f"gain * CASE {''.join(arms)}ELSE 1 END" if arms else "gain"
