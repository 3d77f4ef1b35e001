"""A sample of the patterns that core/data/repeats.py judges by, from SQL."""

from __future__ import annotations

import numpy as np

from id3sql.backends.in_place.profiling import LARGE_FROM_ROWS
from id3sql.backends.in_place.results import codes_of
from id3sql.backends.in_place.tables import SqlTable
from id3sql.backends.protocol import result_column
from id3sql.core.data.bin_mapper import BinMapper
from id3sql.core.data.columns import to_numpy
from id3sql.core.data.repeats import (
    SAMPLED_COLUMNS,
    SAMPLED_PATTERNS,
    PatternSample,
    PatternSizes,
    hardly_repeat,
)
from id3sql.core.sql.query_log import QueryLog
from id3sql.queries import profile as sql
from id3sql.queries.melt import feature_cell
from id3sql.queries.statement import Select, statement
from id3sql.queries.table import TableSpec


def pattern_values(spec: TableSpec, mapper: BinMapper, by_group: bool, group_has_missing: bool) -> list[str]:
    """What the rows of a pattern agree in. A row without a group joins only its own copies."""
    values = [feature_cell(spec, feature).sql for feature in mapper.features]
    if not by_group:
        return values
    group = spec.stored(spec.roles["group"])
    return [group, *(f"CASE WHEN {group} IS NULL THEN {value} END" for value in values if group_has_missing)]


def sample_patterns(
    table: SqlTable, spec: TableSpec, mapper: BinMapper, values: list[str], by_group: bool, log: QueryLog
) -> PatternSample | None:
    """Patterns are fetched only of groups, or if the counts show that rows repeat."""
    label = spec.stored(spec.label)
    patterns, purpose = (
        sql.pattern_ctes(spec, values, label),
        "count the groups" if by_group else "look for repeated rows",
    )

    def sizes(where: str = "") -> PatternSizes:
        final = Select(["size", "count(*) AS n_patterns"], "GROUP BY size")
        rows = table.run(
            statement(spec.sql, sql.pattern_ctes(spec, values, label, where), final), log, purpose
        )
        return PatternSizes(result_column(rows, "size"), result_column(rows, "n_patterns"))

    if not by_group:
        is_large = mapper.n_rows > LARGE_FROM_ROWS and spec.functions.hash
        some = sizes(sql.in_sample(spec, values, SAMPLED_PATTERNS / mapper.n_rows) if is_large else "")
        if hardly_repeat(some.sizes @ some.n_patterns, some.n_patterns.sum()):
            return None
    shown = [] if by_group else mapper.features[:SAMPLED_COLUMNS]
    rows = table.run(
        sql.sampled_patterns(spec, patterns, len(values), len(shown), SAMPLED_PATTERNS), log, purpose
    )
    return PatternSample(
        sizes=result_column(rows, "size"),
        labels=to_numpy(rows["label"].combine_chunks().dictionary_encode().indices),
        is_mixed=result_column(rows, "n_labels") > 1,
        codes=np.array(
            [codes_of(feature, rows[f"c{index}"]) for index, feature in enumerate(shown)], np.int64
        ),
        counts=np.column_stack([result_column(rows, "size"), result_column(rows, "fewest")]),
        n_patterns=rows["n_patterns"][0].as_py(),
        count_all=sizes,
    )
