"""Formulas over the count columns of one side of a split: `all_*`, `n_*`, `in_*` or `out_*`."""

from __future__ import annotations

from id3sql.core.sql.dialects import long_sum
from id3sql.queries.score_spec import ScoreSpec


def rows_of(side: str) -> str:
    """To divide by. The right side of the last value is empty."""
    return f"nullif({side}_rows, 0)" if side.endswith("out") else f"{side}_rows"


def total_impurity(name: str, spec: ScoreSpec, side: str) -> str:
    """A side's rows times its entropy, Gini impurity or variance."""
    if name != "entropy":
        return f"{side}_{'squares' if name == 'variance' else 'rows'} - {squares_of(spec, side)}"
    counts = [f"{side}_{each}" for each in spec.class_names]
    log2 = spec.functions.log2.format
    terms = [f"CASE WHEN {n} > 0 THEN {n} * {log2(f'{side}_rows / {n}')} ELSE 0 END" for n in counts]
    return long_sum(terms, "\n")


def impurity_of(name: str, spec: ScoreSpec, side: str) -> str:
    return f"({total_impurity(name, spec, side)}) / {rows_of(side)}"


def squares_of(spec: ScoreSpec, side: str) -> str:
    names = spec.class_names if spec.params.n_classes else ["total"]
    return f"({long_sum([f'power({side}_{name}, 2)' for name in names])}) / {rows_of(side)}"


def chi2_term(spec: ScoreSpec, side: str) -> str:
    terms = [
        f"CASE WHEN all_{each} > 0 THEN power({side}_{each}, 2) / all_{each} ELSE 0 END"
        for each in spec.class_names
    ]
    return f"({long_sum(terms)}) * all_rows / {rows_of(side)}"
