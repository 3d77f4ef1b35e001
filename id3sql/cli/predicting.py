"""The command predict."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import click

import id3sql
from id3sql.cli import flags
from id3sql.cli.console import binary_stdout, check_output, note
from id3sql.cli.flags import Command, given
from id3sql.cli.sources import open_sources
from id3sql.core.data.file_options import File

if TYPE_CHECKING:
    import pyarrow as pa


@click.command(cls=Command)
@click.argument("model_path", metavar="MODEL")
@click.argument("data")
@flags.general(
    "-o",
    "--out",
    metavar="PATH",
    help="Write here: .csv, .tsv, .jsonl or .parquet. By default, CSV on stdout.",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON Lines in place of CSV.")
@flags.PREDICTION
@flags.general("--on-unseen", type=click.Choice(["error"]), help="Stop at a value that the model never saw.")
@flags.section("Engine")("--method", type=click.Choice(["udf", "sql"]), help="How Spark predicts.")
@flags.SOURCE
def predict(model_path: str, data: str, out: str | None, as_json: bool, **options: Any) -> None:
    """Write DATA's rows as they are, with a prediction for each."""
    from id3sql.cli import predictions
    from id3sql.io.writing import output_format

    out = None if out == "-" else out
    if as_json and out is not None:
        raise click.UsageError("--json is for stdout. To write JSON Lines to a file, end -o in .jsonl.")
    with open_sources(data, options) as sources:
        table, spark, options = sources.data, sources.spark, given(options)
        if isinstance(table, File) and spark is not None and out is not None and "://" in out:
            predictions.write_on_spark(id3sql.load(model_path), spark, table, options, out)
            note(f"Wrote {out}.")
            return
        check_output(out, model_path, data)
        if out is not None:
            output_format(out)
        model = id3sql.load(model_path)
        if spark is None and "method" in options:
            raise click.UsageError("--method goes with --engine spark.")
        if not isinstance(table, File):
            schema, batches = predictions.from_database(model, table, options, sources.cleanup)
        elif spark is None:
            schema, batches = predictions.in_process(model, table, options)
        else:
            schema, batches = predictions.on_spark(model, spark, table, options)
        _write(batches, schema, out, as_json)


def _write(batches: Iterable[pa.RecordBatch], schema: pa.Schema, out: str | None, as_json: bool) -> None:
    from id3sql.io.writing import write_file, write_stream

    if out is None:
        with binary_stdout() as stream:
            write_stream(batches, schema, stream, "jsonl" if as_json else "csv")
    else:
        n_rows = write_file(batches, schema, out)
        note(f"Wrote {n_rows:,} {'row' if n_rows == 1 else 'rows'} to {out}.")
