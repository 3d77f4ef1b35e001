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
    from id3sql.model.base import Model
    from id3sql.model.scorer import Scorer

Rows = tuple[pa.Schema, Iterator[pa.RecordBatch]]


def in_process(model: Model, file: File, options: dict[str, Any]) -> Rows:
    table, scorer = _open(model, file, options)
    schema = pa.schema([*table.cells_schema, *scorer.schema])

    def batches() -> Iterator[pa.RecordBatch]:
        for cells, typed in table.cells_beside(list(model.column_types)):
            yield pa.RecordBatch.from_arrays([*cells.columns, *scorer(typed).columns], schema=schema)
        _note_unseen(scorer)

    return schema, batches()


def on_spark(model: Model, spark: SparkTables, file: File, options: dict[str, Any]) -> Rows:
    from id3sql.cli.spark_tables import fetch

    # Spark's columns do not say which rows met an unseen value, so a local scorer counts those.
    local_options = {name: value for name, value in options.items() if name != "method"}
    if spark.is_elsewhere(file):
        frame = spark.table(file, **model.file_hints())
        schema, scored_batches = fetch(model.predict(frame, **options))
        return schema, _counting_unseen(scored_batches, model.scorer(frame.columns, **local_options))

    # Only the model's columns travel to Spark, and only the new ones travel back.
    table, scorer = _open(model, file, local_options)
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
        for cells, typed in table.cells_beside(needed):
            scorer(typed)
            while waiting.num_rows < cells.num_rows:
                waiting = pa.concat_tables([waiting, pa.Table.from_batches([next(new_batches)])])
            new_columns = [column.combine_chunks() for column in waiting.slice(0, cells.num_rows).columns]
            yield pa.RecordBatch.from_arrays([*cells.columns, *new_columns], schema=schema)
            waiting = waiting.slice(cells.num_rows)
        _note_unseen(scorer)

    return schema, batches()


def write_on_spark(
    model: Model, spark: SparkTables, file: File, options: dict[str, Any], location: str
) -> None:
    """Have the executors write a folder of Parquet files. Spark refuses one that exists."""
    if format_by_ending(location) not in (None, "parquet"):
        raise Id3SqlError(f"Cannot write {location}: a remote output is a folder of Parquet files.")
    model.predict(spark.table(file, **model.file_hints()), **options).write.parquet(location)


def _open(model: Model, file: File, options: dict[str, Any]) -> tuple[FileTable, Scorer]:
    table = open_file(file, **model.file_hints())
    return table, model.scorer(table.schema.names, **options)


def _counting_unseen(batches: Iterator[pa.RecordBatch], scorer: Scorer) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        scorer(batch)
        yield batch
    _note_unseen(scorer)


def _note_unseen(scorer: Scorer) -> None:
    for column, share in scorer.unseen_shares.items():
        percent = f"{share:.1%}" if share >= 0.001 else "Under 0.1%"
        note(f"{percent} of the rows met a value of {column!r} that training never saw there.")
