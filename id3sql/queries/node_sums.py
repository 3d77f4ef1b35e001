"""Labelled rows, summed by the node where they stop."""

from __future__ import annotations

from id3sql.queries.route import Routing
from id3sql.queries.statement import Cte, Select, spark_sized, statement
from id3sql.queries.table import TableSpec


def group_count_statement(table: TableSpec, by: str, most: int) -> str:
    """How many values the expression `by` has among the labelled rows, counted up to `most`."""
    values = Select([f"DISTINCT {by} AS segment"], f"WHERE {table.is_labelled}\nLIMIT {most}")
    return statement(
        table.sql, [Cte("segments", "The values to break down by", values)], Select(["count(*) AS n"])
    )


def node_sums_statement(routing: Routing, by: str = "") -> str:
    """Sums by node, by label, by the first split that never saw a row's value, and by any expression `by`."""
    table = routing.table
    splits = [
        route._replace(
            numbers={node: number for node, number in route.numbers.items() if route.tree.n_children[node]}
        )
        for route in routing.routes
    ]
    unseen_at = f"CAST({routing._replace(routes=splits).case(stops_at_unseen=True)} AS INT)"
    unseen_at = spark_sized(table.functions.dialect, unseen_at, table.columns[table.label].reference)
    columns = [f"{unseen_at} AS unseen_at"]
    columns.append(f"{routing.frequency} AS copies")
    sums = [*routing.sums, f"{table.functions.as_double('sum(copies)')} AS n_rows"]
    if routing.centres is None:
        columns.append(f"{table.stored(table.label)} AS class")
        keys, items = ["node", "unseen_at", "class"], ["node", "unseen_at", "class AS label"]
    else:
        keys = items = ["node", "unseen_at"]
        sums.append(f"sum({'weight * ' * bool(routing.weight)}abs(target - centre)) AS absolute")
    if by:
        columns.append(f"{by} AS segment")
        keys, items = [*keys, "segment"], [*items, "segment"]
    final = Select([*items, *sums], f"WHERE node IS NOT NULL\nGROUP BY {', '.join(keys)}")
    return statement(table.sql, routing.ctes(columns), final)
