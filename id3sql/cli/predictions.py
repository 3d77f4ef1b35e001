"""The rows that `predict` writes: a table's cells as they were, and then the new columns."""

from __future__ import annotations

import uuid
from collections.abc import Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from id3sql.cli.console import note
from id3sql.core.data.file_options import File, format_by_ending
from id3sql.core.errors import Id3SqlError
from id3sql.core.model.outputs import plan_outputs
from id3sql.io.database.opening import open_database
from id3sql.io.database.results import with_finite_times
from id3sql.io.database.table import Table
from id3sql.io.files.table import FileTable, open_file
from id3sql.io.spark.transfer import download_batches

if TYPE_CHECKING:
    from id3sql.api.model import Model
    from id3sql.cli.spark_tables import SparkTables
    from id3sql.kernel.batch_predictor import BatchPredictor

Batches = tuple[pa.Schema, Iterator[pa.RecordBatch]]


def in_process(model: Model, file: File, options: dict[str, Any]) -> Batches:
    table, batch_predictor = _open(model, file, options)
    return _predicted(table.cells_schema, table.cells_beside(batch_predictor.column_names), batch_predictor)


def from_database(model: Model, table: Table, options: dict[str, Any], cleanup: ExitStack) -> Batches:
    source = cleanup.enter_context(open_database(table))
    batch_predictor = model.batch_predictor(source.names, **options)
    for name in batch_predictor.column_names:
        source.arrow_type(name)  # Refuses a type that `read_all` would pass off as text.
    schema, batches = source.read_all()
    return _predicted(schema, ((with_finite_times(batch), batch) for batch in batches), batch_predictor)


def _predicted(
    cells_schema: pa.Schema, pairs: Iterator[tuple[Any, Any]], batch_predictor: BatchPredictor
) -> Batches:
    """Each pair is a batch as it is to be written, and as the model reads it."""
    schema = pa.schema([*cells_schema, *batch_predictor.schema])

    def batches() -> Iterator[pa.RecordBatch]:
        for cells, typed in pairs:
            yield pa.RecordBatch.from_arrays([*cells.columns, *batch_predictor(typed).columns], schema=schema)
        _note_unseen(batch_predictor)

    return schema, batches()


def on_spark(model: Model, spark: SparkTables, file: File, options: dict[str, Any]) -> Batches:
    # Spark's columns do not say which rows met an unseen value, so a local scorer counts those.
    local_options = _without_method(options)
    if spark.is_elsewhere(file):
        frame = spark.table(file, **_file_hints(model, options))
        schema, scored_batches = download_batches(model.predict(frame, **options))
        return schema, _counting_unseen(scored_batches, model.batch_predictor(frame.columns, **local_options))

    # Only the model's columns travel to Spark, and only the new ones travel back.
    table, batch_predictor = _open(model, file, local_options)
    needed, row_number = batch_predictor.column_names, f"row_{uuid.uuid4().hex}"
    sent_schema = pa.schema([*map(table.schema.field, needed), (row_number, pa.int64())])

    def numbered() -> Iterator[pa.RecordBatch]:
        start = 0
        for batch in table.batches(needed):
            numbers = pa.array(np.arange(start, start + batch.num_rows))
            yield pa.RecordBatch.from_arrays([*batch.columns, numbers], schema=sent_schema)
            start += batch.num_rows

    scored = model.predict(spark.send(numbered(), sent_schema), **options)
    new_schema, new_batches = download_batches(scored.orderBy(row_number).drop(*sent_schema.names))
    schema = pa.schema([*table.cells_schema, *new_schema])

    def batches() -> Iterator[pa.RecordBatch]:
        waiting = new_schema.empty_table()
        for cells, typed in table.cells_beside(needed):
            batch_predictor.count_unseen(typed)
            while waiting.num_rows < cells.num_rows:
                waiting = pa.concat_tables([waiting, pa.Table.from_batches([next(new_batches)])])
            new_columns = [column.combine_chunks() for column in waiting.slice(0, cells.num_rows).columns]
            yield pa.RecordBatch.from_arrays([*cells.columns, *new_columns], schema=schema)
            waiting = waiting.slice(cells.num_rows)
        _note_unseen(batch_predictor)

    return schema, batches()


def write_on_spark(
    model: Model, spark: SparkTables, file: File, options: dict[str, Any], location: str
) -> None:
    """Have the executors write a folder of Parquet files. Spark refuses one that exists."""
    if format_by_ending(location) not in (None, "parquet"):
        raise Id3SqlError(f"Cannot write {location}: a remote output is a folder of Parquet files.")
    model.predict(spark.table(file, **_file_hints(model, options)), **options).write.parquet(location)


def _without_method(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name != "method"}


def _file_hints(model: Model, options: dict[str, Any]) -> dict[str, Any]:
    return model.file_hints(outputs=plan_outputs(model, **_without_method(options)))


def _open(model: Model, file: File, options: dict[str, Any]) -> tuple[FileTable, BatchPredictor]:
    table = open_file(file, **_file_hints(model, options))
    return table, model.batch_predictor(table.schema.names, **options)


def _counting_unseen(
    batches: Iterator[pa.RecordBatch], batch_predictor: BatchPredictor
) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        batch_predictor.count_unseen(batch)
        yield batch
    _note_unseen(batch_predictor)


def _note_unseen(batch_predictor: BatchPredictor) -> None:
    for column, share in batch_predictor.unseen.shares.items():
        percent = f"{share:.1%}" if share >= 0.001 else "Under 0.1%"
        note(f"{percent} of the rows met a value of {column!r} that training never saw there.")
