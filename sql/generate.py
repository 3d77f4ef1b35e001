"""Write the queries of this folder from the sample tables: python sql/generate.py"""

from __future__ import annotations

import shutil
from pathlib import Path

import pyarrow as pa

import id3sql
from id3sql.api.tree import TreeModel
from id3sql.core.sql import literals
from id3sql.core.sql.dialects import Dialect
from id3sql.io.sources import local_source
from id3sql.queries.fitted_tree import statement_at, users_table
from id3sql.queries.statement import Select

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
    level = statement_at(model, [0], users_table(model, table, dialect), model.features)
    spec, ctes = level.spec, level.ctes()
    names = [cte.name for cte in ctes]

    def step(words: str, last: str, final: Select) -> str:
        return f"{literals.comment(words)}\n{level.ending_in(ctes[: names.index(last) + 1], final)}"

    values, counts = list(spec.values), [f"n_{name}" for name in spec.class_names]
    in_order = f"ORDER BY feature_order, {', '.join(values)}"
    conditional = Select(["DISTINCT feature", "conditional_entropy"], "ORDER BY conditional_entropy")
    if spec.has_cuts:  # A number has a row for each cut, and a category one for each value.
        cuts = "WHERE CASE WHEN is_number THEN out_rows > 0 ELSE step = 1 END"
        conditional = Select(["feature", "number AS up_to", "conditional_entropy"], f"{cuts}\n{in_order}")
    return {
        "table": _table(spec.functions.dialect, table, rows),
        "melt": step(
            "Melt the table, and count the rows of each label, feature and value.",
            "melted",
            Select(["label", "feature", *values, "n"], f"{in_order}, label"),
        ),
        "entropy": step(
            "The entropy of the whole table, H(D), beside the rows of each class with each value.",
            "entropies",
            Select(["feature", *values, *counts, "entropy"], in_order),
        ),
        "conditional_entropy": step(
            "The entropy that is left once a feature is known, H(D given A).", "entropies", conditional
        ),
        "gain": model.gain_query(0, table, dialect),
        "best_feature": "-- The feature of largest gain. The root splits on it; each branch does the same.\n"
        + model.training_sql(table, dialect)[0].sql,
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
