"""Write the queries of this folder from the sample tables: python sql/generate.py"""

from __future__ import annotations

import shutil
from pathlib import Path

import pyarrow as pa

import id3sql
from id3sql.api.tree import TreeModel
from id3sql.core.sql import literals
from id3sql.core.sql.dialects import Dialect, Statement
from id3sql.io.sources import local_source
from id3sql.queries.gain import class_legend, gain_ctes, gain_table, scoring_for

FOLDER = Path(__file__).parent
DIALECTS = ("spark", "duckdb")
LABELS = {"loan": "label", "blind-date": "meet", "weather-nominal": "play", "weather-numeric": "play"}


def files() -> dict[Path, str]:
    """The text of every file, by its path."""
    found = {}
    for sample, label in LABELS.items():
        source = local_source(FOLDER.parent / "sample_data" / f"{sample}.csv")
        batches = [pa.table(part.columns, names=source.names) for part in source.read(source.names)]
        rows = pa.concat_tables(batches)
        model = id3sql.fit(rows, label=label)
        for dialect in DIALECTS:
            for number, (name, sql) in enumerate(
                _steps(model, rows, sample.replace("-", "_"), dialect).items()
            ):
                found[FOLDER / dialect / sample / f"{number}_{name}.sql"] = literals.finished(sql) + ";\n"
    return found


def _steps(model: TreeModel, rows: pa.Table, table: str, dialect: str) -> dict[str, str]:
    spec = scoring_for(model, dialect)
    ctes = gain_ctes(model, spec, 0, table)
    names = [cte.name for cte in ctes]
    legend = class_legend(model, spec)

    def step(words: str, last: str, final: str) -> str:
        kept = ctes[: names.index(last) + 1]
        heading = [words, *(legend if len(kept) > names.index("by_value") else [])]
        return "\n".join([*map(literals.comment, heading), Statement(kept, final).text])

    counts = ", ".join(f"n_{name}" for name in spec.class_names)
    in_order, conditional = "priority, value", "step = 1"
    entropy = "The entropy of the whole table, H(D), and of the rows with each value."
    if spec.has_cuts:
        in_order, conditional = (
            "priority, step",
            "CASE WHEN is_number THEN next_pos IS NOT NULL ELSE step = 1 END",
        )
        entropy += " For a number: up to that value."
    cut = ", CASE WHEN is_number THEN value END AS up_to" if spec.has_cuts else ""
    return {
        "table": _table(spec.dialect, table, rows),
        "melt": step(
            "Melt the table, and count the rows of each label, feature and value.",
            "counts",
            "SELECT label, feature, value, n\nFROM counts\nORDER BY priority, value, label",
        ),
        "entropy": step(
            entropy,
            "impurities",
            f"SELECT feature, value, {counts}, entropy, branch_entropy\nFROM impurities\nORDER BY {in_order}",
        ),
        "conditional_entropy": step(
            "The entropy that is left once a feature is known, H(D given A).",
            "conditional",
            f"SELECT feature{cut}, conditional_entropy\nFROM conditional\n"
            f"WHERE {conditional}\nORDER BY {in_order}",
        ),
        "gain": model.gain_query(0, table, dialect),
        "best_feature": step(
            "The feature of largest gain. The root splits on it, and each branch repeats these steps.",
            names[-1],
            gain_table(model, spec) + "\nLIMIT 1",
        ),
        "prediction": "-- The finished tree.\n" + model.to_sql(table, dialect),
    }


def _table(dialect: Dialect, name: str, rows: pa.Table) -> str:
    lines = ",\n  ".join(
        f"({', '.join(literals.literal(dialect, cell) for cell in row.values())})" for row in rows.to_pylist()
    )
    columns = ", ".join(literals.column_name(dialect, column) for column in rows.column_names)
    return (
        "-- The sample table, as a view for the other files to read.\n"
        f"CREATE OR REPLACE TEMPORARY VIEW {name} AS\n"
        f"SELECT * FROM (VALUES\n  {lines}\n) AS cells({columns})"
    )


if __name__ == "__main__":
    texts = files()
    for dialect in DIALECTS:
        shutil.rmtree(FOLDER / dialect, ignore_errors=True)
    for path, text in texts.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
