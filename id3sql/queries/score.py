"""The SQL step's arithmetic: from the melt's counts to each feature's best split and its gain.

The CTEs form one chain of window functions, with no join or union, so that an engine reads the counts
once and Spark needs no further shuffle. A row stands for one value of one feature throughout.

A split into two is a *cut* in a *layout*, an order of the values. A number has one layout, or two when it
has missing cells (last, then first). Categories are ordered by their rate or mean, or, when there are few
of them and many classes, once for each pair of sets. kernel/splitter.py is this file's twin.
"""

from __future__ import annotations

from collections.abc import Callable

from id3sql.core.model.split_params import FEW_VALUES, MEAN_STEPS
from id3sql.core.sql.dialects import Cte, double, long_sum
from id3sql.queries.chance import charged_gain, signal_ctes
from id3sql.queries.formulas import chi2_term_of, impurity_of
from id3sql.queries.score_spec import ScoreSpec

RUNNING = "ROWS UNBOUNDED PRECEDING"


def score_ctes(spec: ScoreSpec) -> list[Cte]:
    """Ends in `scored`, which has the values of each feature in its best layout.

    One row of each feature is `chosen`. It has the split's `gain` (NULL if there is none) and, if the
    feature may win, its `adjusted_gain`. The values after that row's `step` are those right of the cut.
    """
    ctes = [_by_value(spec), _totals(spec)]
    for stage in (signal_ctes, _layouts, _branches, _gains, _best_cuts, _merits):
        ctes += stage(spec, ctes[-1].name)
    return ctes


def _by_value(spec: ScoreSpec) -> Cte:
    keys = [*(["node"] if spec.by_node else []), "feature", "priority", "value"]
    if spec.params.n_classes:
        pairs = zip(spec.class_literals, spec.class_names, strict=True)
        sums = [f"sum(CASE WHEN label = {literal} THEN n ELSE 0 END) AS n_{name}" for literal, name in pairs]
    else:
        sums = ["sum(total) AS n_total", "sum(squares) AS n_squares"]
        sums += ["min(lowest) AS lowest", "max(highest) AS highest"]
    source = f"(SELECT {spec.partition_hint}* FROM counts)" if spec.partition_hint else "counts"
    select = [
        ", ".join(keys),
        "sum(n) AS n_rows",
        *sums,
        *(["sum(records) AS n_records"] if spec.counts_unweighted else []),
    ]
    return Cte(
        "by_value", "A row for each value of each feature", select, f"{source}\nGROUP BY {', '.join(keys)}"
    )


def _totals(spec: ScoreSpec) -> Cte:
    select = [
        "*",
        "count(*) OVER f AS n_values",
        *(f"sum(n_{name}) OVER f AS all_{name}" for name in spec.sums),
    ]
    is_number = spec.among(lambda feature: not feature.categorical)
    if is_number not in ("TRUE", "FALSE"):
        select.append(f"{is_number} AS is_number")
    if not spec.params.n_classes:
        select += ["min(lowest) OVER f AS all_lowest", "max(highest) OVER f AS all_highest"]
    if spec.has_numeric_gaps:
        select.append(f"max(CASE WHEN {spec.is_missing} THEN 1 ELSE 0 END) OVER f AS has_missing")
    if spec.tries_all_sets or not spec.has_cuts:
        name = "place" if spec.has_cuts else "step"
        select.append(f"row_number() OVER {spec.over('feature', order='value')} AS {name}")
    if spec.pools:
        small = f"n_rows < {spec.params.min_rows:.0f}"
        select.append(f"sum(CASE WHEN {small} THEN 0 ELSE 1 END) OVER f AS n_large")
        select += [
            f"sum(CASE WHEN {small} THEN n_{each} ELSE 0 END) OVER f AS pool_{each}" for each in spec.sums
        ]
    return Cte(
        "totals",
        "The node's totals, beside each value",
        select,
        f"by_value\nWINDOW f AS {spec.over('feature')}",
    )


def _layouts(spec: ScoreSpec, source: str) -> list[Cte]:
    if not spec.has_cuts:
        return []
    ctes, ordering = [], ["0 AS layout"]
    if spec.has_numeric_gaps or spec.tries_all_sets:
        sets = "CAST(greatest(power(2, n_values - 1) - 2, 0) AS INT)"
        orders = f"CASE WHEN n_values <= {FEW_VALUES} THEN {sets} ELSE {spec.params.n_classes - 1} END"
        last = spec.by_kind(
            "has_missing" if spec.has_numeric_gaps else "0", orders if spec.tries_all_sets else "0"
        )
        select = ["*", spec.dialect.each_integer.format(first=0, last=last) + " AS layout"]
        ctes.append(Cte("layouts", "Each way to order a feature's values", select, source))
        source, ordering = "layouts", []
    number = "CAST(value AS DOUBLE)"
    if spec.has_numeric_gaps:
        number = (
            f"CASE WHEN {spec.is_missing} THEN (1 - 2 * layout) * CAST('inf' AS DOUBLE) ELSE {number} END"
        )
    position = spec.by_kind(number, _category_position(spec) if spec.has_sets else "0e0")
    ctes.append(
        Cte("ordered", "Where each value stands in the order", ["*", *ordering, f"{position} AS pos"], source)
    )
    return ctes


def _category_position(spec: ScoreSpec) -> str:
    if not spec.params.n_classes:
        deviation = f"nullif(sqrt(greatest({impurity_of('variance', spec, 'all')}, 0)), 0)"
        return f"floor((n_total / n_rows - all_total / all_rows) / {deviation} * {double(MEAN_STEPS)} + 0.5)"
    if not spec.tries_all_sets:
        return f"n_{spec.class_names[0]} / n_rows"
    by_layout = " ".join(f"WHEN {ordering} THEN n_{name}" for ordering, name in enumerate(spec.class_names))
    return (
        f"CASE WHEN n_values <= {FEW_VALUES} THEN 1 - floor((layout + 1) / power(2, place - 1)) % 2\n"
        f"ELSE CASE layout {by_layout} END / n_rows END"
    )


def _branches(spec: ScoreSpec, source: str) -> list[Cte]:
    """`in_*` counts a row's own branch, which at a cut is the left one, and `out_*` the right one."""
    if not spec.has_cuts and not spec.pools:
        return []
    select = ["*"]
    for name in spec.sums:
        own = f"CASE WHEN n_rows < {spec.params.min_rows:.0f} THEN pool_{name} ELSE n_{name} END"
        select.append(
            f"{spec.by_shape(f'sum(n_{name}) OVER r', own if spec.pools else f'n_{name}')} AS in_{name}"
        )
    if not spec.has_cuts:
        return [Cte("branches", "Values with too few rows share one branch", select, source)]
    order = spec.over("feature", "layout", order="pos, value")
    # The missing cells that come first in a number's layout 1 are not a step of their own.
    step = "row_number() OVER o"
    step = f"({step}) - {spec.by_kind('layout', '0')}" if spec.has_numeric_gaps else step
    select += [f"{step} AS step", "lead(pos) OVER o AS next_pos"]
    source += f"\nWINDOW o AS {order},\n  r AS {order[:-1]} {RUNNING})"
    right = ["*", *(f"all_{name} - in_{name} AS out_{name}" for name in spec.sums)]
    return [
        Cte("branches", "The rows of each branch; at a cut, running sums give the left one", select, source),
        Cte("sides", "The right branch is the rest", right, "branches"),
    ]


def _gains(spec: ScoreSpec, source: str) -> list[Cte]:
    own = "in" if spec.has_cuts or spec.pools else "n"
    sides = {"all": "", own: "branch_", **({"out": "right_"} if spec.has_cuts else {})}
    ctes = []
    if any(weight != 1 for weight in spec.class_weights):
        select = ["*"]
        for side in sides:
            pairs = zip(spec.class_names, spec.class_weights, strict=True)
            class_weighted = {name: f"{side}_{name} * {double(weight)}" for name, weight in pairs}
            select += [f"{count} AS w{side}_{name}" for name, count in class_weighted.items()]
            select.append(f"{long_sum(list(class_weighted.values()))} AS w{side}_rows")
        ctes.append(Cte("steered", "The counts times the class weights", select, source))
        source = "steered"
    w = "w" if ctes else ""

    def weighted_mean(of: Callable[[str], str]) -> str:
        """The mean over a split's branches, by their size, of an expression about a side."""
        share = f"{w}{own}_rows" + (
            " * n_rows / in_rows" if spec.pools else ""
        )  # Pooled values share theirs.
        by_value = f"sum({share} * {of(own)}) OVER f / {w}all_rows"
        if not spec.has_cuts:
            return by_value
        return spec.by_shape(f"({w}in_rows * {of('in')} + {w}out_rows * {of('out')}) / {w}all_rows", by_value)

    names = [spec.impurity, *(["gini"] if spec.all_measures and spec.params.n_classes else [])]
    select = [
        f"{impurity_of(name, spec, w + side)} AS {role}{name}"
        for name in names
        for side, role in sides.items()
    ]
    ctes.append(
        Cte("impurities", f"The {spec.impurity} of the node and of each branch", ["*", *select], source)
    )
    conditional = weighted_mean(lambda side: sides[side] + spec.impurity)
    select = ["*", f"{conditional} AS conditional_{spec.impurity}"]
    if spec.params.gain_ratio or spec.all_measures:
        split_info = weighted_mean(lambda side: f"log2({w}all_rows / nullif({w}{side}_rows, 0))")
        select.append(f"{split_info} AS split_info")
    if spec.all_measures and spec.params.n_classes:
        select.append(f"gini - {weighted_mean(lambda side: sides[side] + 'gini')} AS gini_gain")
        select.append(f"all_rows * ({weighted_mean(lambda side: chi2_term_of(spec, side))} - 1) AS chi2")
    window = f"\nWINDOW f AS {spec.over('feature')}" if spec.has_branch_per_value else ""
    comment = f"Conditional {spec.impurity}: the branches' mean, weighted by their rows"
    ctes.append(Cte("conditional", comment, select, "impurities" + window))
    gain = f"CASE WHEN {_is_split(spec)}\nTHEN {spec.impurity} - conditional_{spec.impurity} END AS gain"
    return [*ctes, Cte("gains", "The gain of every split that is allowed", ["*", gain], "conditional")]


def _is_split(spec: ScoreSpec) -> str:
    least, most = f"{spec.params.min_rows:.0f}", spec.params.max_branches
    cut = "next_pos > pos AND step >= 1"
    if spec.params.min_rows:
        cut += f" AND in_rows >= {least} AND out_rows >= {least}"
    if spec.params.min_unweighted:
        cut += f" AND least(in_records, out_records) >= {spec.params.min_unweighted}"
    n_large = n_branches = "n_values"
    if spec.pools:
        n_large = f"n_large + CASE WHEN pool_rows >= {least} THEN 1 ELSE 0 END"
        n_branches = "n_large + sign(pool_rows)"
    limited = any(feature.n_codes > most for feature in spec.features if feature.categorical)
    return spec.by_shape(cut, f"{n_large} >= 2" + (f" AND {n_branches} <= {most}" if limited else ""))


def _best_cuts(spec: ScoreSpec, source: str) -> list[Cte]:
    if not spec.has_cuts:
        return [Cte("best", "One row speaks for each feature", ["*", "step = 1 AS chosen"], source)]
    window, span = spec.over("feature"), max(2 ** (FEW_VALUES - 1), spec.params.n_classes)
    rank = f"step * {span}e0 + layout"
    choice = f"coalesce(min(CASE WHEN gain >= top_gain - {spec.tie} THEN {rank} END) OVER {window}, {span})"
    return [
        Cte("tops", "Each feature's largest gain", ["*", f"max(gain) OVER {window} AS top_gain"], source),
        Cte("choices", "Of the cuts that tie for it, the lowest", ["*", f"{choice} AS choice"], "tops"),
        Cte(
            "best",
            "Keep that cut's layout, and mark the cut",
            ["*", f"{rank} = choice AS chosen", f"step > floor(choice / {span}) AS goes_right"],
            "choices" if spec.all_layouts else f"choices\nWHERE layout = choice % {span}",
        ),
    ]


def _merits(spec: ScoreSpec, source: str) -> list[Cte]:
    charged = charged_gain(spec)
    if spec.params.gain_ratio and spec.has_cuts:
        charged += f" - {spec.by_kind('log2(greatest(n_values - 1, 1)) / all_rows', '0')}"
    eligible = f"CASE WHEN chosen AND {charged} > {spec.tie}\nTHEN {charged} END"
    if not spec.params.gain_ratio:
        return [Cte("scored", "What each feature competes with", ["*", f"{eligible} AS merit"], source)]
    ratio = (
        f"CASE WHEN charged >= avg(charged) OVER {spec.over()} - {spec.tie}\nTHEN charged / split_info END"
    )
    return [
        Cte(
            "charges",
            "A number's gain is charged for the cuts it tried",
            ["*", f"{eligible} AS charged"],
            source,
        ),
        Cte(
            "scored",
            "Features of at least average gain compete by gain ratio",
            ["*", f"{ratio} AS merit"],
            "charges",
        ),
    ]
