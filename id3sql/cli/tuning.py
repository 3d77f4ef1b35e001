"""The command that searches a grid of options."""

from __future__ import annotations

from typing import Any

import click

import id3sql
from id3sql.cli import flags
from id3sql.cli.fitting import check_model_output, report, saved, training_table
from id3sql.cli.flags import Command
from id3sql.cli.sources import open_sources
from id3sql.core.options import LEARNER_OPTIONS

_WORDS = {"default": None, "true": True, "false": False}


def _grid(
    context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]
) -> dict[str, list[Any]] | None:
    grid: dict[str, list[Any]] = {}
    for text in texts:
        if "=" not in text:
            raise click.BadParameter(f"{text!r} is not an option and its values, like max-depth=4,8,default.")
        flag, values = text.split("=", 1)
        name = flag.strip().replace("-", "_")
        classes = {each.rpartition("=")[0] for each in values.split(",") if "=" in each}
        if name == "class_weight" and len(classes) > 1 and '"' not in values:
            raise click.BadParameter(
                f"{values!r} could be one setting or several. Quote each, as in '{flag}=\"{values}\"'."
            )
        grid.setdefault(name, []).extend(_value(name, each) for each in flags.split(values))
    return grid or None


def _value(name: str, text: str) -> Any:
    if text.lower() == "none" and name != "prune":  # There it is a method, and not the default.
        return None
    if name == "class_weight" and "=" in text:
        return flags.class_weights(text)
    return _WORDS.get(text.lower(), flags.number_or_name(text))


@click.command(cls=Command)
@click.argument("data")
@flags.COLUMNS
@flags.general("--learner", type=click.Choice(list(LEARNER_OPTIONS)), help="What to fit. By default a tree.")
@flags.general(
    "--grid",
    multiple=True,
    callback=_grid,
    metavar="OPTION=A,B,...",
    help="An option and the values to try, like max-depth=4,8,default. Repeat it for each option.",
)
@flags.general("--cv", type=int, metavar="FOLDS", help="By default 3; a forest is scored out of the bag.")
@flags.general("--holdout", type=float, metavar="SHARE", help="Score on this share of the rows instead.")
@flags.general("--scoring", metavar="NAME", help="log_loss, accuracy or auc; mse, mae or r2; or objective.")
@flags.ALGORITHM
@flags.GROWTH
@flags.TREE_RULES
@flags.growth("--n-estimators", "-n", type=int, help="A forest's trees, or boosting's most rounds.")
@flags.MAX_FEATURES
@flags.SUBSPACE
@flags.BOOSTING
@flags.OUT_OF_BAG
@flags.AS_JSON
@flags.SOURCE
def tune(data: str, out: str | None, as_json: bool, **options: Any) -> None:
    """Search a grid of options, and print the best model.

    The table is read once. Without --grid, a small default grid is searched. The other flags are those of
    fit, forest or boost, and hold for every setting.
    """
    check_model_output(out, data, options["validation"])
    with open_sources(data, options) as sources:
        table, options = training_table(sources, options)
        report(saved(id3sql.tune(table, **options), sources, out), out, {}, as_json)
