"""The commands that present a saved model: show and sql."""

from __future__ import annotations

from pathlib import PurePath
from typing import Any

import click

import id3sql
from id3sql.cli import flags
from id3sql.cli.console import check_output, emit, json_text
from id3sql.cli.flags import Command, given
from id3sql.core.errors import Id3SqlError
from id3sql.core.sql.dialects import DIALECTS

_FORMAT_BY_ENDING = {".svg": "svg", ".html": "html", ".htm": "html", ".dot": "dot", ".gv": "dot"}
_OUT = flags.general("-o", "--out", metavar="PATH", help="Write to this file.")


@click.command(cls=Command)
@click.argument("model_path", metavar="MODEL")
@flags.general(
    "--format",
    type=click.Choice(["text", "rules", "svg", "html", "dot"]),
    help="By default what -o's ending says, or else text.",
)
@_OUT
@flags.AS_JSON
def show(model_path: str, format: str | None, out: str | None, as_json: bool) -> None:
    """Print a saved model as text, rules, a picture or a report."""
    format = format or _FORMAT_BY_ENDING.get(PurePath(out or "").suffix.lower(), "text")
    if as_json and format not in ("text", "rules"):
        raise click.UsageError(f"--json goes with the formats text and rules, not {format}.")
    check_output(out, model_path)
    model = id3sql.load(model_path)
    if model.learner != "tree" and format in ("rules", "svg", "dot"):
        kind = "a forest" if model.is_forest else "a boosted model"
        raise Id3SqlError(f"{model_path} is {kind}, which shows as text or html. For {format}, fit a tree.")
    if format == "rules":
        from id3sql.display.rules import rule_records, rules_text

        assert isinstance(model, id3sql.TreeModel)
        emit(json_text(rule_records(model)) if as_json else rules_text(model), out)
    elif format == "text":
        emit(json_text(model.describe()) if as_json else model.to_text(max_lines=None), out)
    else:
        emit(getattr(model, f"to_{format}")(), out)


@click.command(cls=Command)
@click.argument("model_path", metavar="MODEL")
@flags.general("--table", metavar="NAME", help="The table that the query reads.")
@flags.general("--dialect", type=click.Choice(list(DIALECTS)), help="Whose SQL.")
@flags.general("--expression", is_flag=True, help="Print the bare expression, without SELECT and FROM.")
@flags.general("--training", is_flag=True, help="Print the statements that grow the tree, one a level.")
@_OUT
@flags.PREDICTION
def sql(model_path: str, out: str | None, training: bool | None, **options: Any) -> None:
    """Print a saved model as a SQL query that predicts."""
    check_output(out, model_path)
    model, options = id3sql.load(model_path), given(options)
    if not training:
        emit(model.to_sql(**options), out)
    elif model.learner != "tree" or options.keys() - {"table", "dialect"}:
        raise Id3SqlError("--training is for a single tree, and takes only --table and --dialect.")
    else:
        emit("\n\n".join(f"-- To {each.purpose}\n{each.sql};" for each in model.training_sql(**options)), out)
