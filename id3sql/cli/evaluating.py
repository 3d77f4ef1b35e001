"""The command evaluate."""

from __future__ import annotations

from typing import Any

import click

import id3sql
from id3sql.cli import flags
from id3sql.cli.console import emit, json_text
from id3sql.cli.flags import Command, given
from id3sql.cli.sources import open_sources

_positive = flags.section("The positive class")


def _costs(context: click.Context, parameter: click.Parameter, text: str | None) -> dict[str, float] | None:
    if text is None:
        return None
    try:
        pairs = (pair.split("=") for pair in flags.split(text))
        return {name.replace("-", "_"): float(cost) for name, cost in pairs}
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a list like false_positive=1,false_negative=5.") from None


@click.command(cls=Command)
@click.argument("model_path", metavar="MODEL")
@click.argument("data")
@flags.WEIGHTS
@flags.columns("--by", metavar="COLUMN", help="Also score the rows of each value of this column.")
@_positive("--positive", metavar="CLASS", help="The class that thresholds and calibration are about.")
@_positive("--threshold", type=float, help="Predict the positive class from this probability on.")
@_positive(
    "--costs",
    callback=_costs,
    metavar="COSTS",
    help="Find the best threshold for costs like false_positive=1,false_negative=5.",
)
@flags.AS_JSON
@flags.SOURCE
def evaluate(model_path: str, data: str, as_json: bool, **options: Any) -> None:
    """Compare a saved model's predictions with DATA's labels."""
    model = id3sql.load(model_path)
    with open_sources(data, options) as sources:
        options = given(options)
        hints = model.file_hints(
            labelled=True, weight=options.get("weight"), frequency=options.get("frequency")
        )
        hints["used"] += [options["by"]] if "by" in options else []
        table = sources.table(**hints)
        evaluation = model.evaluate(table, **options)
    emit(json_text(evaluation.to_dict()) if as_json else str(evaluation))
