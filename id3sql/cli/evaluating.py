"""The command evaluate."""

from __future__ import annotations

from typing import Any

import click

import id3sql
from id3sql.cli import flags
from id3sql.cli.console import emit, json_text
from id3sql.cli.flags import Command, given
from id3sql.cli.sources import open_sources


@click.command(cls=Command)
@click.argument("model_path", metavar="MODEL")
@click.argument("data")
@flags.WEIGHTS
@flags.AS_JSON
@flags.SOURCE
def evaluate(model_path: str, data: str, as_json: bool, **options: Any) -> None:
    """Compare a saved model's predictions with DATA's labels."""
    model = id3sql.load(model_path)
    with open_sources(data, options) as sources:
        options = given(options)
        table = sources.table(**model.file_hints(labelled=True, **options))
        evaluation = model.evaluate(table, **options)
    emit(json_text(evaluation.to_dict()) if as_json else str(evaluation))
