"""The charge on columns of many values, whose gain is large even on noise.

The values of a column explain part of a node's *spread*: its rows times their Gini impurity or variance. Some
of that is only each row pulling its own value's rate or mean toward itself, which is known exactly, whatever
the label's distribution. The rest comes from different rows that share a value agreeing with each other, and
on noise it is 0 on average. So the rule holds for rare classes and heavy tails alike. Entropy has no such
decomposition, so the same share is applied to it. `signal_share` in kernel/splitter.py is the twin.
"""

from __future__ import annotations

from id3sql.core.model.split_params import CHANCE_MARGIN, chance_charge
from id3sql.core.sql.dialects import Cte, double, long_sum
from id3sql.queries.formulas import squares_of
from id3sql.queries.score_spec import ScoreSpec


def signal_ctes(spec: ScoreSpec, source: str) -> list[Cte]:
    """Adds `signal_share`, from 0 to 1, to each value of each feature."""
    if not spec.has_many_valued:
        return []
    regression, design_effect = not spec.params.n_classes, double(spec.params.design_effect)
    whole = squares_of(spec, "all")
    products = long_sum(
        [f"n_{name} * all_{name}" for name in (["total"] if regression else spec.class_names)]
    )
    own = f"{'n_squares / n_rows' if regression else '1'} - 2 * ({products}) / n_rows / all_rows"
    spreads = [
        "*",
        f"greatest({'all_squares' if regression else 'all_rows'} - {whole}, 0) AS spread",
        f"sum({squares_of(spec, 'n')}) OVER f - {whole} AS explained",
        f"avg({own}) OVER f * all_rows + {whole} AS own_spread",
        f"least({design_effect} * (n_values - 1) / greatest(all_rows - 1, 1), 1) AS thinness",
    ]
    deviation = f"{design_effect} * sqrt(2 * (n_values - 1) * (1 - thinness)) * spread / all_rows"
    chance = f"greatest(thinness * own_spread + {double(CHANCE_MARGIN)} * {deviation}, 0)"
    share = "CASE WHEN thinness < 1 AND explained > chance THEN 1 - chance / explained ELSE 0 END"
    if not spec.params.multiway and any(share for _, share in spec.parent_splits):
        share = f"greatest({share},\n{_inherited_share(spec)})"
    window = f"\nWINDOW f AS {spec.over('feature')}"
    return [
        Cte("spreads", "How much of the label's spread a column's values explain", spreads, source + window),
        Cte("chances", "How much they may explain by chance", ["*", f"{chance} AS chance"], "spreads"),
        Cte("signals", "The share that is not chance", ["*", f"{share} AS signal_share"], "chances"),
    ]


def _inherited_share(spec: ScoreSpec) -> str:
    """The values on one side of a split were picked for being alike, so a second test finds no signal."""
    features = [spec.feature_literals[feature] for feature, _ in spec.parent_splits]
    shares = [double(share) for _, share in spec.parent_splits]

    def of_node(items: list[str]) -> str:
        if len(items) == 1:
            return items[0]
        return spec.dialect.element.format(array=spec.dialect.array.format(", ".join(items)), index="node")

    return f"CASE WHEN feature = {of_node(features)} THEN {of_node(shares)} ELSE 0 END"


def charged_gain(spec: ScoreSpec) -> str:
    """The gain, less each column's charge on the part of it that is chance."""
    arms = []
    for charge in sorted({chance_charge(feature) for feature in spec.features} - {0}):
        kept = "signal_share" if charge == 1 else f"1 - {double(charge)} * (1 - signal_share)"
        features = spec.among(lambda feature, charge=charge: chance_charge(feature) == charge)  # type: ignore[misc]
        arms.append(f"WHEN {features} THEN {kept}\n")
    return f"gain * CASE {''.join(arms)}ELSE 1 END" if arms else "gain"
