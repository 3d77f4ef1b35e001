"""Formulas over the count columns of one side of a split: `all_*`, `n_*`, `in_*` or `out_*`."""

from __future__ import annotations

from id3sql.core.sql.dialects import long_sum
from id3sql.queries.score_spec import ScoreSpec


def impurity_of(name: str, spec: ScoreSpec, side: str) -> str:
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


def squares_of(spec: ScoreSpec, side: str) -> str:
    names = spec.class_names if spec.params.n_classes else ["total"]
    return f"({long_sum([f'power({side}_{name}, 2)' for name in names])}) / {side}_rows"


def chi2_term_of(spec: ScoreSpec, side: str) -> str:
    """A branch's term of chi-square, over its rows."""
    terms = [
        f"CASE WHEN all_{each} > 0 THEN power({side}_{each}, 2) / all_{each} ELSE 0 END"
        for each in spec.class_names
    ]
    return f"({long_sum(terms)}) * all_rows / nullif(power({side}_rows, 2), 0)"
