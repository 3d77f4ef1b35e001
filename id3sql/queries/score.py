"""The split rule in SQL: from (label, feature, value) counts to entropy, gain and each node's winner.

The steps are window functions with no join, so an engine reads the counts once. A row stands for one value of
one feature throughout, and a step is written only if the table or the options call for it.

A split into two is a *cut* in an *ordering* of the values. A number has one ordering, or two when it has
missing cells (last, then first). Categories are ordered by their rate or mean, or, when there are few of them
and many classes, once for each pair of sets. kernel/splitter.py and kernel/cuts.py are this file's twin.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator

from id3sql.core.model.split_params import FEW_VALUES, MEAN_STEPS
from id3sql.core.sql.dialects import double, long_sum
from id3sql.queries.chance import penalized_gain, signal_ctes
from id3sql.queries.formulas import chi2_term, impurity_of, rows_of, total_impurity
from id3sql.queries.score_spec import OF_FEATURE, OF_NODE, ScoreSpec
from id3sql.queries.statement import PREVIOUS, Cte, Select

_WINDOW_F = f"WINDOW f AS {OF_FEATURE}"
_IMPURITY_STEPS = {"entropy": "entropies", "gini": "impurities", "variance": "variances"}


def score_ctes(spec: ScoreSpec) -> list[Cte]:
    """Ends with each value of each feature, its `gain`, and the `feature_order` of its node's `winner`.

    With cuts, the `chosen` row of a feature has its best gain, and `goes_right` marks the values after it.
    """
    stages = (_counts, signal_ctes, _pools, _orderings, _branches, _impurities, _gains)
    test = f"{spec.score} > {spec.tie} AND {spec.score} >= best_gain - {spec.tie}"
    winner = f"min(CASE WHEN {test} THEN feature_order END)\n  OVER {OF_NODE} AS winner"
    comment = "The largest gain wins; in a tie, the first column"
    return [*(cte for stage in stages for cte in stage(spec)), Cte("winners", comment, Select(["*", winner]))]


def _counts(spec: ScoreSpec) -> list[Cte]:
    keys = ["node", "feature", "feature_order", *spec.values]
    amounts = {name: name for name in spec.sums} | {"rows": "n"}
    for literal, name in zip(spec.class_literals, spec.class_names, strict=True):
        amounts[name] = f"CASE WHEN label = {literal} THEN n ELSE 0 END"
    select = [*keys, *(f"sum({amount}) AS n_{name}" for name, amount in amounts.items())]
    select += [f"sum(sum({amount})) OVER f AS all_{name}" for name, amount in amounts.items()]
    if not spec.params.n_classes:
        for extreme, name in (("min", "lowest"), ("max", "highest")):
            select += [f"{extreme}({name}) AS {name}", f"{extreme}({extreme}({name})) OVER f AS all_{name}"]
    if spec.score != "gain" or spec.limits_branches or spec.all_measures:
        select.append("count(*) OVER f AS n_values")
    if (is_number := spec.among(lambda feature: not feature.categorical)) not in ("TRUE", "FALSE"):
        select.append(f"{is_number} AS is_number")
    if spec.has_missing_numbers:
        select.append(f"max(CASE WHEN {spec.is_missing} THEN 1 ELSE 0 END) OVER f AS has_missing")
    comment = "The rows of each class: with each value, and in the whole node"
    comment = comment if spec.params.n_classes else "The label's sums: with each value, and in the whole node"
    return [Cte("counts", comment, Select(select, f"GROUP BY {', '.join(keys)}\n{_WINDOW_F}"))]


def _pools(spec: ScoreSpec) -> list[Cte]:
    if not spec.pools:
        return []
    small = f"n_rows < {spec.params.min_rows:.0f}"
    select = ["*", f"sum(CASE WHEN {small} THEN 0 ELSE 1 END) OVER f AS n_large"]
    select += [f"sum(CASE WHEN {small} THEN n_{name} ELSE 0 END) OVER f AS pool_{name}" for name in spec.sums]
    return [Cte("pools", "Values with too few rows will share one branch", Select(select, _WINDOW_F))]


def _orderings(spec: ScoreSpec) -> list[Cte]:
    """Adds each value's `sort_key` in each `ordering`, unless the values' own order is all that there is."""
    if not spec.has_orderings and not spec.has_sets:
        return []
    ctes, functions = [], spec.functions
    if spec.tries_all_sets:
        by_value = ", ".join(f"{each} NULLS FIRST" for each in spec.values.values())
        rank = f"row_number() OVER (PARTITION BY node, feature ORDER BY {by_value}) AS value_rank"
        ctes.append(Cte("ranks", "Number the values, to list every split into two sets", Select(["*", rank])))
    if spec.has_orderings:
        sets = f"CAST({functions.greatest}(power(2, n_values - 1) - 2, 0) AS INT)"
        of_categories = f"CASE WHEN n_values <= {FEW_VALUES} THEN {sets} ELSE {spec.params.n_classes - 1} END"
        last = spec.by_feature_type(
            "has_missing" if spec.has_missing_numbers else "0", of_categories if spec.tries_all_sets else "0"
        )
        # SQLite's series has a column `value` of its own, which must not be selected.
        item, joined = (part.format(last) for part in functions.series)
        select = Select([f"{PREVIOUS}.*" if joined else "*", f"{item} AS ordering"], source=PREVIOUS + joined)
        ctes.append(Cte("orderings", "Each way to order a feature's values", select))
    number = (
        f"CASE WHEN {spec.is_missing} THEN 1 - 2 * ordering ELSE 0 END" if spec.has_missing_numbers else "0"
    )
    key = spec.by_feature_type(number, _category_key(spec) if spec.has_sets else "0")
    return [
        *ctes,
        Cte("ordered", "Where each value stands in the order", Select(["*", f"{key} AS sort_key"])),
    ]


def _category_key(spec: ScoreSpec) -> str:
    if not spec.params.n_classes:
        deviation = f"nullif(sqrt({spec.functions.greatest}({impurity_of('variance', spec, 'all')}, 0)), 0)"
        return f"floor((n_total / n_rows - all_total / all_rows) / {deviation} * {double(MEAN_STEPS)} + 0.5)"
    if not spec.tries_all_sets:
        return f"n_{spec.class_names[0]} / n_rows"
    in_set = "CAST(floor((ordering + 1) / power(2, value_rank - 1)) AS INT) % 2"
    of_class = " ".join(f"WHEN {ordering} THEN n_{name}" for ordering, name in enumerate(spec.class_names))
    rate = f"CASE ordering {of_class} END / n_rows"
    return f"CASE WHEN n_values <= {FEW_VALUES} THEN 1 - {in_set}\nELSE {rate} END"


def _branches(spec: ScoreSpec) -> list[Cte]:
    """`in_*` counts a row's own branch, which at a cut is the left one, and `out_*` the right one."""
    if spec.branch == "n":
        return []
    select = ["*"]
    for name in spec.sums:
        pooled = f"CASE WHEN n_rows < {spec.params.min_rows:.0f} THEN pool_{name} ELSE n_{name} END"
        running = f"sum(n_{name}) OVER r"
        select.append(f"{spec.by_split_type(running, pooled if spec.pools else f'n_{name}')} AS in_{name}")
        select += [f"all_{name} - {running} AS out_{name}"] if spec.has_cuts else []
    if not spec.has_cuts:
        return [Cte("branches", "The rows of each value's branch", Select(select))]
    # The missing cells that come first in a number's ordering 1 are no step of their own.
    skipped = f" - {spec.by_feature_type('ordering', '0')}" if spec.has_missing_numbers else ""
    select.append(f"(row_number() OVER o){skipped} AS step")
    select += ["lead(sort_key) OVER o AS next_key"] if spec.has_sets else []
    order = ", ".join([*(["sort_key"] if spec.has_orderings or spec.has_sets else []), *spec.values])
    window = f"PARTITION BY node, feature{', ordering' if spec.has_orderings else ''} ORDER BY {order}"
    windows = f"WINDOW o AS ({window}),\n  r AS ({window} ROWS UNBOUNDED PRECEDING)"
    return [Cte("branches", "Cut after each value: running sums give both sides", Select(select, windows))]


def _impurities(spec: ScoreSpec) -> list[Cte]:
    sides = ["all", spec.branch, *(["out"] if spec.has_cuts else [])]
    ctes, prefix = [], ""
    if any(weight != 1 for weight in spec.class_weights):
        select, prefix = ["*"], "weighted_"
        for side in sides:
            pairs = zip(spec.class_names, spec.class_weights, strict=True)
            counts = {name: f"{side}_{name} * {double(weight)}" for name, weight in pairs}
            select += [f"{count} AS {prefix}{side}_{name}" for name, count in counts.items()]
            select.append(f"{long_sum(list(counts.values()))} AS {prefix}{side}_rows")
        ctes.append(Cte("class_weighted", "The counts times the class weights", Select(select)))
    node, branch, right = f"{prefix}all", prefix + spec.branch, f"{prefix}out"

    def per_row(total: Callable[[str], str]) -> str:
        """The sum of a formula over a split's branches, divided by the node's rows."""
        share = f"n_rows / in_rows * ({total(branch)})" if spec.pools else total(branch)
        by_value = f"sum({share}) OVER f / {node}_rows"
        return spec.by_split_type(f"({total(branch)}\n+ {total(right)}) / {node}_rows", by_value)

    def conditional(name: str) -> str:
        return per_row(lambda side: total_impurity(name, spec, side))

    def information(side: str) -> str:
        return f"{side}_rows * {spec.functions.log2.format(f'{node}_rows / {rows_of(side)}')}"

    name = spec.impurity
    select = ["*", f"{impurity_of(name, spec, node)} AS {name}", f"{conditional(name)} AS conditional_{name}"]
    if spec.params.gain_ratio or spec.all_measures:
        select.append(f"{per_row(information)} AS split_info")
    if spec.all_measures:
        select.append(f"{impurity_of(name, spec, branch)} AS branch_{name}")
        select += [f"{impurity_of(name, spec, right)} AS right_{name}"] if spec.has_cuts else []
    if spec.all_measures and spec.params.n_classes:
        select.append(f"{impurity_of('gini', spec, node)} - {conditional('gini')} AS gini_gain")
        select.append(f"all_rows * ({per_row(lambda side: chi2_term(spec, side))} - 1) AS chi2")
    comment = f"The node's {name}, and what is left of it once the feature is known"
    window = _WINDOW_F if spec.has_branch_per_value else ""
    return [*ctes, Cte(_IMPURITY_STEPS[name], comment, Select(select, window))]


def _is_allowed(spec: ScoreSpec) -> str:
    least = f"{spec.params.min_rows:.0f}"
    cut = spec.by_feature_type("out_rows > 0", "next_key > sort_key") if spec.has_sets else "out_rows > 0"
    cut += " AND step >= 1" if spec.has_missing_numbers else ""
    if spec.params.min_rows:
        cut += f" AND in_rows >= {least} AND out_rows >= {least}"
    if spec.params.min_unweighted:
        cut += f" AND {spec.functions.least}(in_unweighted, out_unweighted) >= {spec.params.min_unweighted}"
    cut += "".join(f"\nAND {test}" for test in _monotone_tests(spec))
    n_large = n_branches = "n_values"
    if spec.pools:
        n_large = f"n_large + CASE WHEN pool_rows >= {least} THEN 1 ELSE 0 END"
        n_branches = "n_large + sign(pool_rows)"
    limit = f" AND {n_branches} <= {spec.params.max_branches}" if spec.limits_branches else ""
    return spec.by_split_type(cut, f"{n_large} >= 2{limit}")


def _monotone_tests(spec: ScoreSpec) -> Iterator[str]:
    """A constrained feature may be cut only where the rate or mean moves its way. Gaps have no order."""
    amount = spec.class_names[-1] if spec.params.n_classes else "total"
    for direction, sign in ((1, "<="), (-1, ">=")):
        names = list(itertools.compress(spec.feature_literals, spec.params.monotone == direction))
        if names:
            tests = [f"feature NOT IN ({', '.join(names)})"]
            tests.append(f"in_{amount} * out_rows {sign} out_{amount} * in_rows")
            tests += [f"({spec.splits_off_missing})"] if spec.has_missing_numbers else []
            yield f"({' OR '.join(tests)})"


def _gains(spec: ScoreSpec) -> list[Cte]:
    """Ends with `spec.score`, and the node's `best_gain`."""
    gain = f"{spec.impurity} - conditional_{spec.impurity}"
    if spec.score != "gain" or spec.pools or spec.limits_branches or spec.all_measures:
        gain = f"CASE WHEN {_is_allowed(spec)}\nTHEN {gain} END"
    select = ["*", f"{gain} AS gain"]
    if spec.score == "gain":
        return [
            Cte(
                "gains",
                f"The gain: how much {spec.impurity} the feature removes",
                Select([*select, f"max({gain}) OVER {OF_NODE} AS best_gain"]),
            )
        ]
    select += [f"max({gain}) OVER {OF_FEATURE} AS top_gain"] if spec.has_cuts else []
    gains = Cte("gains", "The gain of every split that is allowed", Select(select))
    return [gains, *_best_cuts(spec), *_adjusted_gains(spec)]


def _best_cuts(spec: ScoreSpec) -> list[Cte]:
    if not spec.has_cuts:
        return []
    span = max(2 ** (FEW_VALUES - 1), spec.params.n_classes) if spec.has_orderings else 1
    cut = f"step * {span} + ordering" if spec.has_orderings else "step"
    lowest = f"min(CASE WHEN gain >= top_gain - {spec.tie} THEN {cut} END) OVER {OF_FEATURE}"
    marks = ["*", f"{cut} = best_cut AS chosen", f"{cut} > best_cut AS goes_right"]
    kept = f"WHERE ordering = best_cut % {span}" if spec.has_orderings and not spec.all_orderings else ""
    choice = Select(["*", f"coalesce({lowest}, {span}) AS best_cut"])
    return [
        Cte("best_cuts", "Of a feature's cuts that tie for its largest gain, the lowest", choice),
        Cte("splits", "Mark that cut, and the values after it", Select(marks, kept)),
    ]


def _adjusted_gains(spec: ScoreSpec) -> list[Cte]:
    penalized, ctes = penalized_gain(spec), []
    if spec.params.gain_ratio and spec.has_cuts:
        n_cuts = spec.functions.log2.format(f"{spec.functions.greatest}(n_values - 1, 1)")
        penalized += f" - {spec.by_feature_type(f'{n_cuts} / all_rows', '0')}"
    adjusted = f"CASE WHEN {'chosen AND ' * spec.has_cuts}{penalized} > {spec.tie}\nTHEN {penalized} END"
    if spec.params.gain_ratio:
        # Without cuts every value of a feature has its gain, so each counts as a part of one.
        part = "1" if spec.has_cuts else "1e0 / n_values"
        total = f"sum({part} * penalized_gain) OVER {OF_NODE}"
        average = f"{total}\n/ sum(CASE WHEN penalized_gain IS NOT NULL THEN {part} END) OVER {OF_NODE}"
        ctes = [
            Cte(
                "penalties",
                "A number's gain is penalized for its cuts",
                Select(["*", f"{adjusted} AS penalized_gain"]),
            ),
            Cte("averages", "The features' average gain", Select(["*", f"{average} AS average_gain"])),
        ]
        adjusted = (
            f"CASE WHEN penalized_gain >= average_gain - {spec.tie} THEN penalized_gain / split_info END"
        )
    select = ["*", f"{adjusted} AS adjusted_gain", f"max({adjusted}) OVER {OF_NODE} AS best_gain"]
    what = "The gain ratio, from the average gain up" if ctes else "The score that ranks the features"
    return [*ctes, Cte("scores", what, Select(select))]
