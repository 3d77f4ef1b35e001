"""The commands that pass a table without labels through a saved model: drift and effects."""

from __future__ import annotations

from pathlib import PurePath
from typing import Any

import click

import id3sql
from id3sql.cli import flags
from id3sql.cli.console import check_output, emit, json_text
from id3sql.cli.flags import Command, given
from id3sql.cli.sources import open_sources


@click.command(cls=Command)
@click.argument("model_path", metavar="MODEL")
@click.argument("data")
@flags.AS_JSON
@flags.SOURCE
def drift(model_path: str, data: str, as_json: bool, **options: Any) -> None:
    """Compare DATA with the table that a saved model learnt from."""
    model = id3sql.load(model_path)
    with open_sources(data, options) as sources:
        found = model.drift(sources.table(**model.file_hints()))
    emit(json_text(found.records()) if as_json else str(found))


@click.command(cls=Command)
@click.argument("model_path", metavar="MODEL")
@click.argument("data", required=False)
@flags.columns("--features", multiple=True, metavar="A,B,...", help="By default the six most important.")
@flags.general("--positive", metavar="CLASS", help="The class whose probability is shown.")
@flags.general("-o", "--out", metavar="PATH", help="Write to this file; pictures, if it ends in .html.")
@flags.AS_JSON
@flags.SOURCE
def effects(model_path: str, data: str | None, out: str | None, as_json: bool, **options: Any) -> None:
    """Show how a saved model's prediction moves with each feature, over DATA's rows or else training's."""
    check_output(out, model_path, data)
    model = id3sql.load(model_path)
    features = [name for text in options.pop("features") or () for name in flags.split(text)]
    wanted = {"features": features or None, "positive": options.pop("positive")}
    if data is None:
        if any(given(options).values()):
            raise click.UsageError("The flags for reading a table need DATA.")
        found = model.effects(**wanted)
    else:
        with open_sources(data, options) as sources:
            found = model.effects(sources.table(**model.file_hints()), **wanted)
    if as_json:
        emit(json_text(found.records()), out)
    else:
        emit(found.to_html() if PurePath(out or "").suffix.lower() in (".html", ".htm") else str(found), out)
