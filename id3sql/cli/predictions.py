"""The rows that `predict` writes: a table's cells as they were, and then the new columns."""

from __future__ import annotations

import uuid
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from id3sql.cli.console import note
from id3sql.errors import Id3SqlError
from id3sql.tables.files import File, FileTable, open_file
from id3sql.tables.reading.file import format_by_ending

if TYPE_CHECKING:
    from id3sql.cli.spark_tables import SparkTables

Rows = tuple[pa.Schema, Iterator[pa.RecordBatch]]


def in_process(model: Any, file: File, options: dict[str, Any]) -> Rows:
    table, scorer = _open(model, file, options)
    schema = pa.schema([*table.cells_schema, *scorer.schema])

    def batches() -> Iterator[pa.RecordBatch]:
        for cells, typed in table.cells_beside(list(model.column_types)):
            yield pa.RecordBatch.from_arrays([*cells.columns, *scorer(typed).columns], schema=schema)
        for column, share in scorer.unseen_shares.items():
            if share:
                note(
                    f"{_percent(share)} of the rows met a value of {column!r} that training never saw there."
                )

    return schema, batches()


def on_spark(model: Any, spark: SparkTables, file: File, options: dict[str, Any]) -> Rows:
    from id3sql.cli.spark_tables import fetch

    if spark.is_elsewhere(file):
        return fetch(model.predict(spark.table(file, types=model.column_types), **options))

    # Only the model's columns travel to Spark, and only the new ones travel back.
    table, scorer = _open(model, file, {name: value for name, value in options.items() if name != "method"})
    needed, row_number = list(model.column_types), f"row_{uuid.uuid4().hex}"
    sent_schema = pa.schema([*map(table.schema.field, needed), (row_number, pa.int64())])

    def numbered() -> Iterator[pa.RecordBatch]:
        start = 0
        for batch in table.batches(needed):
            numbers = pa.array(np.arange(start, start + batch.num_rows))
            yield pa.RecordBatch.from_arrays([*batch.columns, numbers], schema=sent_schema)
            start += batch.num_rows

    scored = model.predict(spark.send(numbered(), sent_schema), **options)
    new_schema, new_batches = fetch(scored.orderBy(row_number).drop(*sent_schema.names))
    schema = pa.schema([*table.cells_schema, *new_schema])

    def batches() -> Iterator[pa.RecordBatch]:
        waiting = new_schema.empty_table()
        for cells in filter(len, table.cells()):
            while waiting.num_rows < cells.num_rows:
                waiting = pa.concat_tables([waiting, pa.Table.from_batches([next(new_batches)])])
            new_columns = [column.combine_chunks() for column in waiting.slice(0, cells.num_rows).columns]
            yield pa.RecordBatch.from_arrays([*cells.columns, *new_columns], schema=schema)
            waiting = waiting.slice(cells.num_rows)

    return schema, batches()


def write_on_spark(
    model: Any, spark: SparkTables, file: File, options: dict[str, Any], location: str
) -> None:
    """Have the executors write a folder of Parquet files. Spark refuses one that exists."""
    if format_by_ending(location) not in (None, "parquet"):
        raise Id3SqlError(f"Cannot write {location}: a remote output is a folder of Parquet files.")
    model.predict(spark.table(file, types=model.column_types), **options).write.parquet(location)


def _open(model: Any, file: File, options: dict[str, Any]) -> tuple[FileTable, Any]:
    table = open_file(file, types=model.column_types)
    return table, model.scorer(table.schema.names, **options)


def _percent(share: float) -> str:
    return f"{share:.1%}" if share >= 0.001 else "Under 0.1%"
