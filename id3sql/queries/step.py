"""The statements that training runs: melt, score (score.py), then choose or rank.

They read the rows of the open nodes: `node`, `codes` (an array with a code for each candidate feature),
and `label` or else `target` and its node's `centre`; with `weight` and, in a forest, `features`. On a
large table, `cells` stands for the node, the label and the codes; see backends/binned/bundles.py.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import replace

from id3sql.backends.binned.bundles import Bundles
from id3sql.core.sql.dialects import Cte, Statement
from id3sql.queries.score import score_ctes
from id3sql.queries.score_spec import ScoreSpec


def counts_cte(
    keys: list[str], source: str, regression: bool, weighted: bool, n_unweighted: bool = False
) -> Cte:
    """The GROUP BY at the heart of the step; `source` has a row for each cell of the table."""
    weight = "weight * " if weighted else ""
    keys = [key for key in keys if not (regression and key == "label")]
    select = [", ".join(keys), "sum(weight) AS n" if weighted else "CAST(count(*) AS DOUBLE) AS n"]
    if regression:
        select += [f"sum({weight}(target - centre)) AS total"]
        select += [f"sum({weight}(target - centre) * (target - centre)) AS squares"]
        select += ["min(target) AS lowest", "max(target) AS highest"]
    if n_unweighted:
        select.append("count(*) AS records")
    return Cte("counts", "Count the melted rows", select, f"{source}\nGROUP BY {', '.join(keys)}")


def melt_ctes(spec: ScoreSpec, table: str, columns: Collection[str], n_codes: int | None) -> list[Cte]:
    """`n_codes` is the length of `codes` if that is the same in all rows."""
    dialect, drawn = spec.dialect, "features" in columns
    feature = dialect.element.format(array="features", index="place") if drawn else "place"
    passed = [name for name in columns if name not in ("codes", "features")]
    source = dialect.unnest_with_index.format(
        table=table, array="codes", index="place", value="value", length=n_codes or "len(codes)"
    )
    select = [*passed, f"{feature} AS feature", *(["place AS priority"] if drawn else []), "value"]
    keys = ["label", "node", "feature", *(["priority"] if drawn else []), "value"]
    counts = counts_cte(
        keys, "melted", not spec.params.n_classes, "weight" in columns, spec.counts_unweighted
    )
    if not drawn:  # Ties go to the earliest column.
        counts = Cte(counts.name, counts.comment, [*counts.select, "feature AS priority"], counts.source)
    return [
        Cte(
            "melted",
            "Melt: a row for each cell, with its feature's number and its value's code",
            select,
            source,
        ),
        counts,
    ]


def bundled_melt_ctes(spec: ScoreSpec, table: str, columns: Collection[str], bundles: Bundles) -> list[Cte]:
    """The melt over `cells`, each of which is one number: count first, and take it apart afterwards."""
    dialect = spec.dialect

    def look_up(numbers: Iterable[int], index: str) -> str:
        return dialect.element.format(array=dialect.array.format(", ".join(map(str, numbers))), index=index)

    n_digits, n_bundles, n_classes = bundles.n_digits, bundles.n_bundles, spec.params.n_classes
    melted = [
        *(name for name in columns if name != "cells"),
        f"{dialect.each_element.format('cells')} AS cell",
    ]
    counts = counts_cte(["cell"], "melted", not n_classes, "weight" in columns, spec.counts_unweighted)
    parts, divisor = [], 1
    for name, radix in (
        ("digits", n_digits),
        ("bundle", n_bundles),
        ("label", n_classes),
        ("node", 2**31 - 1),
    ):
        if radix:
            parts.append(f"CAST(floor(cell / {divisor}) % {radix} AS INT) AS {name}")
            divisor *= radix
    first, last = look_up(bundles.firsts[:-1], "bundle"), look_up(bundles.firsts[1:] - 1, "bundle")
    member = dialect.each_integer.format(first=first, last=last)
    stride, size = look_up(bundles.strides, "member"), look_up(bundles.sizes, "member")
    value = f"CAST(floor(digits / {stride}) AS INT) % {size}"
    feature = look_up(bundles.features, "member")
    return [
        Cte("melted", "Melt: a row for each bundle of features, as one number to group by", melted, table),
        replace(counts, name="bundle_counts"),
        Cte(
            "bundles",
            "Take that number apart; the digits are the codes of the bundle",
            ["*", *parts],
            "bundle_counts",
        ),
        Cte("members", "A row for each feature of a bundle", ["*", f"{member} AS member"], "bundles"),
        Cte(
            "counts",
            "Read off each feature's code",
            ["*", f"{feature} AS feature", f"{feature} AS priority", f"{value} AS value"],
            "members",
        ),
    ]


def winner_ctes(spec: ScoreSpec, melt: list[Cte]) -> list[Cte]:
    """Ends in `winners`, which is `scored` with each node's `best_merit` and the priority of its `winner`."""
    winner = f"min(CASE WHEN merit >= best_merit - {spec.tie} THEN priority END) OVER {spec.over()} AS winner"
    return [
        *melt,
        *score_ctes(spec),
        Cte(
            "leaders",
            "The best score of each node",
            ["*", f"max(merit) OVER {spec.over()} AS best_merit"],
            "scored",
        ),
        Cte("winners", "Of the features that tie for it, the first", ["*", winner], "leaders"),
    ]


def choose_statement(spec: ScoreSpec, melt: list[Cte]) -> Statement:
    """The values of each node's best feature; of a node with no split, one row for its totals."""
    columns = ["node", "winner IS NOT NULL AS splits", "feature", "value", "chosen", spec.impurity, "gain"]
    columns += ["goes_right"] if spec.has_cuts else []
    columns += [f"{side}_{name}" for side in ("n", "all") for name in spec.sums]
    columns += ["n_records"] if spec.counts_unweighted and not spec.params.min_unweighted else []
    columns += [] if spec.params.n_classes else ["lowest", "highest", "all_lowest", "all_highest"]
    columns += ["signal_share"] if spec.has_many_valued else []
    return Statement(
        winner_ctes(spec, melt),
        f"SELECT {', '.join(columns)}\nFROM winners\n"
        "WHERE priority = winner OR (winner IS NULL AND priority = 0 AND chosen)",
    )


def rank_statement(spec: ScoreSpec, melt: list[Cte]) -> Statement:
    """Every measure of every feature at each node."""
    impurity = spec.impurity
    measures = {
        f"conditional_{impurity}": impurity,
        "gain": "0",
        "merit": "0",
        **({"gini_gain": "0", "chi2": "0"} if spec.params.n_classes else {}),
    }
    columns = ["node", "feature", "n_values", "all_rows", impurity]
    columns += [
        f"CASE WHEN gain IS NULL THEN {none} ELSE coalesce({name}, 0) END AS {name}"
        for name, none in measures.items()
    ]
    columns.append("coalesce(gain / nullif(split_info, 0), 0) AS gain_ratio")
    select = ",\n  ".join(columns)
    return Statement([*melt, *score_ctes(spec)], f"SELECT {select}\nFROM scored\nWHERE chosen")


def melt_counts_statement(table: str, floats: list[bool]) -> Statement:
    """For DuckDB, over raw columns c0, c1 ..., the last being the label. `floats` may hold NaN or -0.0."""
    *cells, label = (
        f"(nullif(c{index}, 'NaN') + 0::FLOAT)" if nan else f"c{index}" for index, nan in enumerate(floats)
    )
    values = ", ".join(f"CAST({cell} AS VARCHAR)" for cell in cells)
    select = [f"{label} AS label", f"unnest(range({len(cells)})) AS feature", f"unnest([{values}]) AS value"]
    return Statement(
        [Cte("melted", "Melt: a row for each cell", select, f"{table}\nWHERE {label} IS NOT NULL")],
        "SELECT label, feature, value, count(*) AS count FROM melted\n"
        "GROUP BY ALL ORDER BY feature, value, label",
    )
