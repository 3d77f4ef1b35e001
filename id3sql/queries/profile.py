"""The statements that describe a table before it is split: totals, values, repeated rows and a checksum."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from id3sql.core.sql import literals
from id3sql.core.sql.functions import Functions
from id3sql.queries.folds import PRIME, draw_of, identity, key_of, row_hash
from id3sql.queries.melt import Cell, Melt
from id3sql.queries.statement import Cte, Select, statement
from id3sql.queries.table import TableSpec


def aggregates(table: TableSpec, items: Mapping[str, str], where: str = "") -> str:
    select = Select([f"{item} AS {name}" for name, item in items.items()], f"WHERE {where}" if where else "")
    return statement(table.sql, [], select)


def extremes(table: TableSpec, regression: bool) -> dict[str, str]:
    """The aggregates that show a weight, a frequency, a time or a label to be unusable."""
    items: dict[str, str] = {}
    for role in sorted(table.roles.keys() & {"weight", "frequency"}):
        value = table.role(role)
        items |= {f"{role}_min": f"min({value})", f"{role}_max": f"max({value})"}
        items[f"{role}_gaps"] = f"count(*) - count({value})"
        items[f"{role}_fraction"] = f"min(CASE WHEN {value} <> floor({value}) THEN {value} END)"
    if "time" in table.roles:
        is_missing = table.columns[table.roles["time"]].missing().bracketed
        items["time_gaps"] = f"count(CASE WHEN {table.is_labelled} AND {is_missing} THEN 1 END)"
    if regression:
        items["largest_target"] = f"max(CASE WHEN {table.is_labelled} THEN abs({table.target()}) END)"
    return items


def totals(table: TableSpec, regression: bool, largest_weight: float) -> dict[str, str]:
    """Weights are summed as shares of the largest, whose squares can neither overflow nor all vanish."""

    def total(amount: str) -> str:
        return f"sum(CASE WHEN {table.is_labelled} THEN {amount} ELSE 0 END)"

    items = {"n_rows": total("1"), "n_with_weight": "count(*)"}
    if table.has_weight:
        items["n_with_weight"] = f"count(CASE WHEN {' AND '.join(table.has_weight)} THEN 1 END)"
    factors = [table.role("frequency")] if "frequency" in table.roles else []
    items |= {"frequency": total(factors[0])} if factors else {}
    if "weight" in table.roles:
        factors.append(
            f"({table.role('weight')} / {literals.number(table.functions.dialect, largest_weight)})"
        )
        items |= {
            "weight": total(" * ".join(factors)),
            "weight_squares": total(" * ".join([*factors, factors[-1]])),
        }
    return items | ({"target_sum": total(" * ".join([*factors, table.target()]))} if regression else {})


def checksum(functions: Functions, values: Sequence[str]) -> dict[str, str]:
    return {"n_rows": "count(*)", "checksum": f"sum({row_hash(functions, values)} % {PRIME})"}


def in_sample(table: TableSpec, values: Sequence[str], share: float) -> str:
    """A test that about this share of the rows pass. Rows that agree in `values` pass or fail together."""
    test = f"abs({row_hash(table.functions, values)} % {PRIME}) < {int(share * PRIME) + 1}"
    # Spark's planning time doubles with each column of a filter, unless it takes that for a random one.
    return f"{test} + 0 * spark_partition_id()" if table.functions.dialect.name == "spark" else test


def value_counts(table: TableSpec, melt: Melt, most: Sequence[int], where: str = "") -> str:
    """Each column's values with their counts, and its totals; NULL is a value too.

    A column with more values than its entry in `most` gives about that many, evenly spread over its rows.
    """
    frequency = table.role("frequency")
    rows = Select(
        [*melt.columns, f"{frequency} AS weight"],
        f"WHERE {' AND '.join(filter(None, [table.is_labelled, where]))}",
    )
    melted = melt.cte([], ["count(*) AS n_rows", f"{table.functions.as_double('sum(weight)')} AS n"])
    is_present = " OR ".join(f"{name} IS NOT NULL" for name in melt.values)
    window = f"PARTITION BY feature_order ORDER BY {', '.join(melt.values)} ROWS UNBOUNDED PRECEDING"
    items = [
        "*",
        "count(*) OVER f AS n_distinct",
        "sum(n_rows) OVER f AS n_present",
        "sum(n) OVER f AS all_n",
    ]
    items += [
        "sum(n) OVER r AS running",
        f"{table.functions.look_up(list(map(str, most)), 'feature_order')} AS most",
    ]
    items += (
        ["max(integer_value) OVER f AS highest", "min(integer_value) OVER f AS lowest"]
        if "integer_value" in melt.values
        else []
    )
    clauses = f"WHERE {is_present}\nWINDOW f AS (PARTITION BY feature_order), r AS ({window})"
    kept = "n_distinct <= most OR floor(running / all_n * most) > floor((running - n) / all_n * most)"
    ctes = [
        Cte("labelled", "The rows to learn from", rows, table.functions.materializes),
        Cte(melted.name, "Melt: count the rows of each value", melted.select),
        Cte("totals", "Each column's totals, beside its values", Select(items, clauses)),
    ]
    return statement(table.sql, ctes, Select(["*"], f"WHERE {kept}"))


def pattern_ctes(table: TableSpec, values: Sequence[str], label: str, where: str = "") -> list[Cte]:
    """Ends with the size and labels of each covariate pattern: the rows that agree in all `values`."""
    names = [f"c{index}" for index in range(len(values))]
    items = [*(f"{value} AS {name}" for value, name in zip(values, names, strict=True)), f"{label} AS label"]
    rows = Select(
        [*items, f"{table.role('frequency')} AS n"],
        f"WHERE {' AND '.join(filter(None, [table.is_labelled, where]))}",
    )
    keys = ", ".join(names)
    by_label = Select(
        [*names, "label", f"{table.functions.as_double('sum(n)')} AS n"], f"GROUP BY {keys}, label"
    )
    sums = ["sum(n) AS size", "min(n) AS fewest", "min(label) AS label", "count(*) AS n_labels"]
    return [
        Cte("labelled", "The rows to learn from", rows),
        Cte("by_label", "Rows that are alike", by_label),
        Cte(
            "patterns", "Rows that are alike but for their label", Select([*names, *sums], f"GROUP BY {keys}")
        ),
    ]


def sampled_patterns(
    table: TableSpec, patterns: Sequence[Cte], n_values: int, n_shown: int, most: int
) -> str:
    """Up to `most` of the patterns, chosen at random, with their first `n_shown` values."""
    names = [f"c{index}" for index in range(n_values)]
    numbered = Select(
        ["*", "count(*) OVER () AS n_patterns", f"{key_of(identity(table, names))} AS pattern_key"]
    )
    items = [*names[:n_shown], "size", "fewest", "label", "n_labels", "n_patterns"]
    final = Select(items, f"ORDER BY {draw_of('pattern_key', 0)}, pattern_key\nLIMIT {most}")
    return statement(table.sql, [*patterns, Cte("numbered", "A hash, to sample them by", numbered)], final)


def presence(table: TableSpec, names: Sequence[str]) -> dict[str, str]:
    """For each column, the rows that have a value, and the rows that those stand for."""
    items = {}
    for index, name in enumerate(names):
        has_value = f"{table.is_labelled} AND {table.columns[name].present().sql}"
        items[f"n_rows_{index}"] = f"count(CASE WHEN {has_value} THEN 1 END)"
        items[f"frequency_{index}"] = f"sum(CASE WHEN {has_value} THEN {table.role('frequency')} ELSE 0 END)"
    return items


def text_counts(table: TableSpec, names: Sequence[str]) -> tuple[Melt, Select]:
    """For `melt_counts`: the melt of each column as text, and the labelled rows that it reads."""

    def cell(name: str) -> str:
        column = table.columns[name]
        if column.type == "text":
            return table.stored(name)
        # Adding 0 turns -0.0 into 0.0.
        return (
            f"CASE WHEN {column.present().sql} THEN {column.reference} + 0 END"
            if column.type == "float"
            else column.reference
        )

    texts = (
        cell(name) if table.columns[name].type == "text" else table.functions.as_text(cell(name))
        for name in names
    )
    melt = Melt(table, (Cell(name, text, "value") for name, text in zip(names, texts, strict=True)))
    return melt, Select([f"{cell(table.label)} AS label", *melt.columns], f"WHERE {table.is_labelled}")
