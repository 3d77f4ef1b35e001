"""The SQL step's arithmetic: from the melt's counts to each feature's best split and its gain.

The CTEs form one chain of window functions, with no join or union, so that an engine reads the counts
once and Spark needs no further shuffle. A row stands for one value of one feature throughout.

A split into two is a *cut* in a *layout*, an order of the values. A number has one layout, or two when it
has missing cells (last, then first). Categories are ordered by their rate or mean, or, when there are few
of them and many classes, once for each pair of sets. growing/kernel_scores.py is this file's twin.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from id3sql.growing.rules import CRITERIA, FEW_VALUES, MANY_VALUES, MEAN_STEPS, SURPRISE, TIE, Rules
from id3sql.queries.dialects import Cte, Dialect, double, long_sum
from id3sql.tables.bins import Feature

RUNNING = "ROWS UNBOUNDED PRECEDING"


@dataclass(frozen=True)
class Scoring:
    """What the score CTEs need to know. They read `counts`, as queries/melt.py describes it."""

    dialect: Dialect
    rules: Rules
    features: Sequence[Feature]
    feature_literals: Sequence[str]  # How `counts` spells each feature, and each class.
    class_literals: Sequence[str]
    class_names: Sequence[str]  # The endings of the count columns: n_yes, all_yes.
    class_weights: Sequence[float]
    is_missing: str = "value = 0"
    by_node: bool = True  # Whether `counts` has a `node` column.
    carried: Sequence[str] = ()  # Further columns of `counts` to sum by value.
    partition_hint: str = ""
    all_measures: bool = False  # Add split_info, gini_gain and chi2, whatever the criterion.
    all_layouts: bool = False  # Keep the layouts that lost, to show their cuts.

    @property
    def impurity(self) -> str:
        return CRITERIA[self.rules.criterion]

    @property
    def sums(self) -> list[str]:
        """The endings of the columns that add up: the rows, then the classes or the target's moments."""
        return ["rows", *(self.class_names if self.rules.n_classes else ("total", "squares"))]

    @property
    def has_cuts(self) -> bool:
        return not self.rules.multiway or not all(feature.categorical for feature in self.features)

    @property
    def has_branch_per_value(self) -> bool:
        return self.rules.multiway and any(feature.categorical for feature in self.features)

    @property
    def pools(self) -> bool:
        return self.has_branch_per_value and self.rules.min_rows > 0

    @property
    def has_sets(self) -> bool:
        return not self.rules.multiway and any(feature.categorical for feature in self.features)

    @property
    def tries_all_sets(self) -> bool:
        return self.has_sets and self.rules.n_classes > 2

    @property
    def places_missing(self) -> bool:
        return any(feature.has_missing and not feature.categorical for feature in self.features)

    @property
    def has_many_valued(self) -> bool:
        return any(map(_is_many_valued, self.features))

    @property
    def tie(self) -> str:
        return f"{double(TIE)} * {self.impurity}"

    def over(self, *keys: str, order: str = "") -> str:
        keys = ("node", *keys) if self.by_node else keys
        parts = [f"PARTITION BY {', '.join(keys)}"] if keys else []
        return "(" + " ".join([*parts, *([f"ORDER BY {order}"] if order else [])]) + ")"

    def among(self, matches: Callable[[Feature], bool]) -> str:
        chosen = [
            text for text, each in zip(self.feature_literals, self.features, strict=True) if matches(each)
        ]
        if len(chosen) in (0, len(self.features)):
            return "TRUE" if chosen else "FALSE"
        return f"feature IN ({', '.join(chosen)})"

    def by_kind(self, numeric: str, categorical: str) -> str:
        test = self.among(lambda feature: not feature.categorical)
        both = f"CASE WHEN is_number THEN {numeric}\nELSE {categorical} END"
        return {"TRUE": numeric, "FALSE": categorical}.get(test, both)

    def by_shape(self, cut: str, branch_per_value: str) -> str:
        return self.by_kind(cut, branch_per_value) if self.rules.multiway else cut


def score_ctes(spec: Scoring) -> list[Cte]:
    """Ends in `scored`, which has the values of each feature in its best layout.

    One row of each feature is `chosen`. It has the split's `gain` (NULL if there is none) and, if the
    feature may win, its `merit`. The values after that row's `step` are those right of the cut.
    """
    ctes = [_by_value(spec), _totals(spec)]
    for stage in (_layouts, _branches, _gains, _best_cuts, _merits):
        ctes += stage(spec, ctes[-1].name)
    return ctes


def _by_value(spec: Scoring) -> Cte:
    keys = [*(["node"] if spec.by_node else []), "feature", "priority", "value"]
    if spec.rules.n_classes:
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
        *(f"sum({name}) AS {name}" for name in spec.carried),
    ]
    return Cte(
        "by_value", "A row for each value of each feature", select, f"{source}\nGROUP BY {', '.join(keys)}"
    )


def _totals(spec: Scoring) -> Cte:
    select = [
        "*",
        "count(*) OVER f AS n_values",
        *(f"sum(n_{name}) OVER f AS all_{name}" for name in spec.sums),
    ]
    is_number = spec.among(lambda feature: not feature.categorical)
    if is_number not in ("TRUE", "FALSE"):
        select.append(f"{is_number} AS is_number")
    if not spec.rules.n_classes:
        select += ["min(lowest) OVER f AS all_lowest", "max(highest) OVER f AS all_highest"]
    if spec.places_missing:
        select.append(f"max(CASE WHEN {spec.is_missing} THEN 1 ELSE 0 END) OVER f AS has_missing")
    if spec.tries_all_sets or not spec.has_cuts:
        name = "place" if spec.has_cuts else "step"
        select.append(f"row_number() OVER {spec.over('feature', order='value')} AS {name}")
    if spec.pools:
        small = f"n_rows < {spec.rules.min_rows:.0f}"
        select.append(f"sum(CASE WHEN {small} THEN 0 ELSE 1 END) OVER f AS n_large")
        select += [
            f"sum(CASE WHEN {small} THEN n_{each} ELSE 0 END) OVER f AS pool_{each}" for each in spec.sums
        ]
    if spec.has_many_valued:
        select.append(f"sum({_squares(spec, 'n')}) OVER f AS value_squares")
    return Cte(
        "totals",
        "The node's totals, beside each value",
        select,
        f"by_value\nWINDOW f AS {spec.over('feature')}",
    )


def _layouts(spec: Scoring, source: str) -> list[Cte]:
    if not spec.has_cuts:
        return []
    ctes, layout = [], ["0 AS layout"]
    if spec.places_missing or spec.tries_all_sets:
        sets = "CAST(greatest(power(2, n_values - 1) - 2, 0) AS INT)"
        orders = f"CASE WHEN n_values <= {FEW_VALUES} THEN {sets} ELSE {spec.rules.n_classes - 1} END"
        last = spec.by_kind(
            "has_missing" if spec.places_missing else "0", orders if spec.tries_all_sets else "0"
        )
        select = ["*", spec.dialect.each_integer.format(first=0, last=last) + " AS layout"]
        ctes.append(Cte("layouts", "Each way to order a feature's values", select, source))
        source, layout = "layouts", []
    number = "CAST(value AS DOUBLE)"
    if spec.places_missing:
        number = (
            f"CASE WHEN {spec.is_missing} THEN (1 - 2 * layout) * CAST('inf' AS DOUBLE) ELSE {number} END"
        )
    position = spec.by_kind(number, _category_position(spec) if spec.has_sets else "0e0")
    ctes.append(
        Cte("ordered", "Where each value stands in the order", ["*", *layout, f"{position} AS pos"], source)
    )
    return ctes


def _category_position(spec: Scoring) -> str:
    if not spec.rules.n_classes:
        deviation = f"nullif(sqrt(greatest({_impurity('variance', spec, 'all')}, 0)), 0)"
        return f"floor((n_total / n_rows - all_total / all_rows) / {deviation} * {double(MEAN_STEPS)} + 0.5)"
    if not spec.tries_all_sets:
        return f"n_{spec.class_names[0]} / n_rows"
    by_layout = " ".join(f"WHEN {layout} THEN n_{name}" for layout, name in enumerate(spec.class_names))
    return (
        f"CASE WHEN n_values <= {FEW_VALUES} THEN 1 - floor((layout + 1) / power(2, place - 1)) % 2\n"
        f"ELSE CASE layout {by_layout} END / n_rows END"
    )


def _branches(spec: Scoring, source: str) -> list[Cte]:
    """`in_*` counts a row's own branch, which at a cut is the left one, and `out_*` the right one."""
    if not spec.has_cuts and not spec.pools:
        return []
    select = ["*"]
    for name in spec.sums:
        own = f"CASE WHEN n_rows < {spec.rules.min_rows:.0f} THEN pool_{name} ELSE n_{name} END"
        select.append(
            f"{spec.by_shape(f'sum(n_{name}) OVER r', own if spec.pools else f'n_{name}')} AS in_{name}"
        )
    if not spec.has_cuts:
        return [Cte("branches", "Values with too few rows share one branch", select, source)]
    order = spec.over("feature", "layout", order="pos, value")
    # The missing cells that come first in a number's layout 1 are not a step of their own.
    step = "row_number() OVER o"
    step = f"({step}) - {spec.by_kind('layout', '0')}" if spec.places_missing else step
    select += [f"{step} AS step", "lead(pos) OVER o AS next_pos"]
    source += f"\nWINDOW o AS {order},\n  r AS {order[:-1]} {RUNNING})"
    right = ["*", *(f"all_{name} - in_{name} AS out_{name}" for name in spec.sums)]
    return [
        Cte("branches", "The rows of each branch; at a cut, running sums give the left one", select, source),
        Cte("sides", "The right branch is the rest", right, "branches"),
    ]


def _gains(spec: Scoring, source: str) -> list[Cte]:
    own = "in" if spec.has_cuts or spec.pools else "n"
    sides = {"all": "", own: "branch_", **({"out": "right_"} if spec.has_cuts else {})}
    ctes = []
    if any(weight != 1 for weight in spec.class_weights):
        select = ["*"]
        for side in sides:
            pairs = zip(spec.class_names, spec.class_weights, strict=True)
            steered = {name: f"{side}_{name} * {double(weight)}" for name, weight in pairs}
            select += [f"{count} AS w{side}_{name}" for name, count in steered.items()]
            select.append(f"{long_sum(list(steered.values()))} AS w{side}_rows")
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

    names = [spec.impurity, *(["gini"] if spec.all_measures and spec.rules.n_classes else [])]
    select = [
        f"{_impurity(name, spec, w + side)} AS {role}{name}" for name in names for side, role in sides.items()
    ]
    ctes.append(
        Cte("impurities", f"The {spec.impurity} of the node and of each branch", ["*", *select], source)
    )
    conditional = weighted_mean(lambda side: sides[side] + spec.impurity)
    select = ["*", f"{conditional} AS conditional_{spec.impurity}"]
    if spec.rules.gain_ratio or spec.all_measures:
        split_info = weighted_mean(lambda side: f"log2({w}all_rows / nullif({w}{side}_rows, 0))")
        select.append(f"{split_info} AS split_info")
    if spec.all_measures and spec.rules.n_classes:
        select.append(f"gini - {weighted_mean(lambda side: sides[side] + 'gini')} AS gini_gain")
        select.append(f"all_rows * ({weighted_mean(lambda side: _lift(spec, side))} - 1) AS chi2")
    window = f"\nWINDOW f AS {spec.over('feature')}" if spec.has_branch_per_value else ""
    comment = f"Conditional {spec.impurity}: the branches' mean, weighted by their rows"
    ctes.append(Cte("conditional", comment, select, "impurities" + window))
    gain = f"CASE WHEN {_is_split(spec)}\nTHEN {spec.impurity} - conditional_{spec.impurity} END AS gain"
    return [*ctes, Cte("gains", "The gain of every split that is allowed", ["*", gain], "conditional")]


def _is_split(spec: Scoring) -> str:
    least, most = f"{spec.rules.min_rows:.0f}", spec.rules.max_branches
    cut = "next_pos > pos AND step >= 1"
    if spec.rules.min_rows:
        cut += f" AND in_rows >= {least} AND out_rows >= {least}"
    n_large = n_branches = "n_values"
    if spec.pools:
        n_large = f"n_large + CASE WHEN pool_rows >= {least} THEN 1 ELSE 0 END"
        n_branches = "n_large + sign(pool_rows)"
    limited = any(feature.n_codes > most for feature in spec.features if feature.categorical)
    return spec.by_shape(cut, f"{n_large} >= 2" + (f" AND {n_branches} <= {most}" if limited else ""))


def _best_cuts(spec: Scoring, source: str) -> list[Cte]:
    if not spec.has_cuts:
        return [Cte("best", "One row speaks for each feature", ["*", "step = 1 AS chosen"], source)]
    window, span = spec.over("feature"), max(2 ** (FEW_VALUES - 1), spec.rules.n_classes)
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


def _merits(spec: Scoring, source: str) -> list[Cte]:
    ctes, charged = [], "gain"
    if spec.has_many_valued:
        ctes = _chance(spec, source)
        credit = "CASE WHEN chance < least(explained, 1) THEN (explained - chance) / (1 - chance) / explained ELSE 0 END"
        charged, source = (
            f"gain * CASE WHEN {spec.among(_is_many_valued)} THEN\n{credit} ELSE 1 END",
            ctes[-1].name,
        )
    if spec.rules.gain_ratio and spec.has_cuts:
        charged += f" - {spec.by_kind('log2(greatest(n_values - 1, 1)) / all_rows', '0')}"
    eligible = f"CASE WHEN chosen AND {charged} > {spec.tie}\nTHEN {charged} END"
    if not spec.rules.gain_ratio:
        return [
            *ctes,
            Cte("scored", "What each feature competes with", ["*", f"{eligible} AS merit"], source),
        ]
    ratio = (
        f"CASE WHEN charged >= avg(charged) OVER {spec.over()} - {spec.tie}\nTHEN charged / split_info END"
    )
    return [
        *ctes,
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


def _chance(spec: Scoring, source: str) -> list[Cte]:
    """Shuffled labels let k values explain (k - 1) / (rows - 1) of the Gini impurity or the variance, on
    average, however few rows each has. Entropy has no such rule, so this share judges it too."""
    whole = _squares(spec, "all")
    spread = f"nullif(greatest({'all_rows' if spec.rules.n_classes else 'all_squares'} - {whole}, 0), 0)"
    scale = "" if spec.rules.n_classes else " / nullif(power((all_highest - all_lowest) / 2, 2), 0)"
    shares = [
        "*",
        f"(value_squares - {whole}) / {spread} AS explained",
        "(n_values - 1) / greatest(all_rows - 1, 1) AS expected",
        f"{spread}{scale} AS informative",
    ]
    bound = f"expected + 2 * sqrt({double(SURPRISE)} * expected / informative) + {double(2 * SURPRISE)} / informative"
    return [
        Cte("shares", "How much a column's values explain, and how much they would on noise", shares, source),
        Cte(
            "chances",
            "The most that chance explains",
            ["*", f"{double(spec.rules.clumping)} * ({bound}) AS chance"],
            "shares",
        ),
    ]


def _is_many_valued(feature: Feature) -> bool:
    return feature.categorical and feature.n_codes > MANY_VALUES + 1


def _impurity(name: str, spec: Scoring, side: str) -> str:
    rows = f"nullif({side}_rows, 0)" if side.endswith("out") else f"{side}_rows"
    if name == "variance":
        return f"{side}_squares / {rows} - power({side}_total / {rows}, 2)"
    counts = [f"{side}_{each}" for each in spec.class_names]
    if name == "gini":
        return f"1 - ({long_sum([f'power({count} / {rows}, 2)' for count in counts])})"
    terms = [
        f"CASE WHEN {count} > 0 THEN {count} * log2({side}_rows / {count}) ELSE 0 END" for count in counts
    ]
    return f"({long_sum(terms, chr(10))}) / {rows}"


def _squares(spec: Scoring, side: str) -> str:
    names = spec.class_names if spec.rules.n_classes else ["total"]
    return f"({long_sum([f'power({side}_{name}, 2)' for name in names])}) / {side}_rows"


def _lift(spec: Scoring, side: str) -> str:
    """A branch's term of chi-square, over its rows."""
    terms = [
        f"CASE WHEN all_{each} > 0 THEN power({side}_{each}, 2) / all_{each} ELSE 0 END"
        for each in spec.class_names
    ]
    return f"({long_sum(terms)}) * all_rows / nullif(power({side}_rows, 2), 0)"
