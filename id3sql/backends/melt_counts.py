"""The melt by itself, with every value as text."""

from __future__ import annotations

from typing import Any

from id3sql.backends.choice import open_sql_table
from id3sql.backends.in_place.backend import table_spec
from id3sql.core.data.schema import Schema
from id3sql.core.sql.query_log import QueryLog
from id3sql.io.database.source import SqlSource
from id3sql.io.sources import LocalSource
from id3sql.queries.profile import text_counts
from id3sql.queries.statement import Cte, Select, statement


def count_values(source: Any, schema: Schema, memory: int) -> Any:
    names = [column.name for column in schema.features]
    if not isinstance(source, LocalSource | SqlSource):
        from id3sql.backends.in_place.spark_expressions import melt_counts_on_spark

        return melt_counts_on_spark(source, schema)
    batches = source.read([*names, schema.label.name]) if isinstance(source, LocalSource) else None
    with open_sql_table(source, batches, schema.columns, memory, QueryLog()) as table:
        melt, labelled = text_counts(table_spec(table, schema), names)
        ctes = [
            Cte("labelled", "The rows that have a label", labelled),
            melt.cte(["label"], ["count(*) AS count"]),
        ]
        final = Select(
            ["label", "feature", "value", "count"], "ORDER BY feature_order, value NULLS LAST, label"
        )
        return source.like(table.execute(statement(table.sql, ctes, final)))
