"""The flags that commands share. They have no defaults of their own: a flag left out is not passed on."""

from __future__ import annotations

import csv
from collections.abc import Callable, Mapping
from typing import Any

import click

from id3sql.core.data.file_options import FORMATS, RAGGED_REMEDIES, format_by_ending
from id3sql.core.options import CHOICES

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


class Command(click.Command):
    """Lists its flags under headings."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(ctx)):
                sections.setdefault(getattr(parameter, "section", "Options"), []).append(record)
        for heading, records in sections.items():
            with formatter.section(heading):
                formatter.write_dl(records)


class _Flag(click.Option):
    def __init__(self, *declarations: Any, section: str, **settings: Any) -> None:
        super().__init__(*declarations, **settings)
        self.section = section


def section(heading: str) -> Callable[..., Decorator]:
    def flag(*declarations: str, **settings: Any) -> Decorator:
        return click.option(*declarations, cls=_Flag, section=heading, default=None, **settings)

    return flag


def together(*decorators: Decorator) -> Decorator:
    def apply(function: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


def given(flags: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value is not None}


def split(text: str) -> list[str]:
    """Items between commas. One that holds a comma goes in double quotes, as in a CSV row."""
    try:
        return next(csv.reader([text], skipinitialspace=True), [])
    except csv.Error:
        return [text]


def _items(context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> list[str] | None:
    return [item for text in texts for item in split(text)] if texts else None


def number_or_name(text: str) -> int | float | str:
    try:
        return int(text) if text.isdigit() else float(text)
    except ValueError:
        return text


def class_weights(text: str) -> str | dict[str, float]:
    if text == "balanced":
        return text
    try:
        return {name: float(weight) for name, weight in (pair.rsplit("=", 1) for pair in split(text))}
    except ValueError:
        raise click.BadParameter(f"{text!r} is neither 'balanced' nor a list like yes=5,no=1.") from None


def _class_weights(
    context: click.Context, parameter: click.Parameter, text: str | None
) -> str | dict[str, float] | None:
    return None if text is None else class_weights(text)


def _levels(
    context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]
) -> dict[str, list[str]] | None:
    for text in texts:
        if "=" not in text:
            raise click.BadParameter(f"{text!r} is not a column and its levels, like size=S,M,L.")
    return {name: split(levels) for name, levels in (text.split("=", 1) for text in texts)} or None


def _directions(
    context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]
) -> dict[str, int] | None:
    pairs = (item.rsplit("=", 1) for item in _items(context, parameter, texts) or ())
    try:
        return {name: int(direction) for name, direction in pairs} or None
    except ValueError:
        raise click.BadParameter(f"{','.join(texts)!r} is not a list like income=-1,debt=1.") from None


def _column_name(context: click.Context, parameter: click.Parameter, name: str | None) -> str | None:
    if name and (format_by_ending(name) or name.lower().endswith(".sql")):
        raise click.UsageError(f"--output names the prediction column. To write a file, use -o {name}.")
    return name


_LIST: dict[str, Any] = {"multiple": True, "callback": _items, "metavar": "A,B,..."}
general, columns, growth = section("Options"), section("Columns"), section("Growth")
_database = section("Database")
_file, _engine, _prediction = section("Reading the file"), section("Engine"), section("New columns")

AS_JSON = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
WEIGHTS = together(
    columns("--weight", metavar="COLUMN", help="The column of sampling weights. A row is one observation."),
    columns("--frequency", metavar="COLUMN", help="The column of counts. A row stands for that many."),
)
TASK = growth("--task", type=click.Choice(CHOICES["task"]), help="What the label is.")
MAX_BINS = growth("--max-bins", type=int, help="The most thresholds to try on a column.")
MEMORY_LIMIT = _engine(
    "--memory-limit", metavar="SIZE", help="Memory for a fit in this process, such as 2GB."
)

COLUMNS = together(
    click.option("--label", "-l", required=True, metavar="COLUMN", help="The column to predict."),
    columns("--features", **_LIST, help="Use only these columns."),
    columns("--exclude", **_LIST, help="Leave these columns out."),
    columns(
        "--categorical", **_LIST, help="Treat these columns' values as categories, even if they are numbers."
    ),
    columns(
        "--ordered",
        multiple=True,
        callback=_levels,
        metavar="COLUMN=A,B,...",
        help="A column's levels, lowest first.",
    ),
    WEIGHTS,
)

GROWTH = together(
    general("-o", "--out", metavar="PATH", help="Save the model, as JSON."),
    columns("--group", metavar="COLUMN", help="Keep rows with the same value together in folds and samples."),
    columns("--time", metavar="COLUMN", help="Score on the latest rows, by this column."),
    TASK,
    general(
        "--positive", metavar="CLASS", help="The class that pictures, thresholds and --monotone are about."
    ),
    columns(
        "--monotone",
        multiple=True,
        callback=_directions,
        metavar="COLUMN=1|-1,...",
        help="The prediction never falls (1), or never rises (-1), with these columns.",
    ),
    growth("--max-depth", type=int, help="The deepest level. The root is 0."),
    growth("--max-leaves", type=int, help="Keep the best tree with at most this many leaves."),
    growth("--min-samples-leaf", type=int, help="The fewest rows in a branch."),
    growth("--min-gain", type=float, help="The smallest gain worth a split."),
    MAX_BINS,
    growth(
        "--class-weight",
        callback=_class_weights,
        metavar="WEIGHTS",
        help="'balanced', or a list like yes=5,no=1.",
    ),
    growth("--validation", metavar="DATA", help="A table on which to choose how far to prune or boost."),
    growth("--random-state", "--seed", type=int, help="The seed of folds and samples."),
    MEMORY_LIMIT,
    _engine("--task-memory", metavar="SIZE", help="Memory for the rows of one kernel task, such as 256MB."),
    _engine("--progress/--no-progress", help="Show progress. By default long fits do."),
)

TREE_RULES = together(
    growth("--criterion", type=click.Choice(CHOICES["criterion"]), help="CART's impurity."),
    growth("--prune", type=click.Choice(CHOICES["prune"]), help="How to prune."),
    _engine("--strategy", type=click.Choice(CHOICES["strategy"]), help="What grows the nodes."),
)

ALGORITHM = growth("--algorithm", "-a", type=click.Choice(CHOICES["algorithm"]), help="The learner.")
SUBSPACE = growth(
    "--subspace", type=click.Choice(CHOICES["subspace"]), help="How a node's features are drawn."
)
MAX_FEATURES = growth(
    "--max-features",
    type=number_or_name,
    metavar="N",
    help="Features tried at a node: a count, a share or all.",
)
OUT_OF_BAG = together(
    general("--oob/--no-oob", help="Score each row by the trees that did not see it."),
    general("--permutation-importance", is_flag=True, help="Also measure importances by shuffling."),
)
BOOSTING = together(
    growth("--learning-rate", type=float, help="The share of its step that each tree takes."),
    growth("--loss", metavar="NAME", help="For regression: squared, absolute, quantile or poisson."),
    growth("--quantile", type=float, metavar="SHARE", help="The quantile to predict, such as 0.9."),
    growth("--subsample", type=float, metavar="SHARE", help="The share of the rows that each tree draws."),
    growth("--l2-regularization", "--l2", type=float, help="The penalty on the leaves' squared values."),
    growth("--early-stopping/--no-early-stopping", help="Stop when the held-out loss does. On by default."),
)

PREDICTION = together(
    _prediction("--probabilities", is_flag=True, help="Add a probability_<class> column for each class."),
    _prediction("--explain", is_flag=True, help="Add node_id and rule."),
    _prediction("--contributions", is_flag=True, help="Add each feature's SHAP value. Not for sql."),
    _prediction(
        "--reasons", type=int, metavar="K", help="Add the K columns that push a row up the most. Not for sql."
    ),
    _prediction(
        "--interval",
        type=float,
        metavar="SHARE",
        help="Add prediction_low and prediction_high, which hold this share of values, such as 0.9.",
    ),
    _prediction(
        "--output",
        "--output-column",
        callback=_column_name,
        metavar="COLUMN",
        help="The prediction column's name.",
    ),
    _prediction(
        "--positive", metavar="CLASS", help="The class for --threshold, --contributions and --reasons."
    ),
    _prediction("--threshold", type=float, help="Predict the positive class from this probability on."),
)

SOURCE = together(
    _database("--table", metavar="NAME", help="The table or view to read, if DATA is a database."),
    _database("--query", metavar="SQL", help="A SELECT to read in place of a table."),
    _engine(
        "--engine", type=click.Choice(["duckdb", "spark"]), help="Where the work runs. DuckDB is in-process."
    ),
    _engine("--master", metavar="URL", help="A Spark master, in place of a local Spark."),
    _engine("--remote", metavar="URL", help="A Spark Connect server, such as sc://host:15002."),
    _file("--format", type=click.Choice(FORMATS), help="The format, if the file does not show it."),
    _file("--separator", "--sep", metavar="CHARACTER", help="What separates cells; also 'tab' or 'space'."),
    _file("--encoding", metavar="NAME", help="The text's encoding, if it is not UTF-8."),
    _file("--decimal", type=click.Choice([".", ","]), help="The decimal mark."),
    _file("--header", type=click.IntRange(min=1), metavar="LINE", help="The header's line, from 1."),
    _file("--no-header", is_flag=True, help="There is no header: the columns are column1, column2, ..."),
    _file("--names", **_LIST, help="The columns' names."),
    _file("--missing", **_LIST, help="Cells that mean 'no value', in any column."),
    _file("--date-format", metavar="PATTERN", help="How dates are written, such as %d/%m/%Y."),
    _file(
        "--ragged",
        type=click.Choice(RAGGED_REMEDIES),
        help="Pad short rows, or skip rows of the wrong length.",
    ),
    _file("--sheet", metavar="NAME", help="A workbook's sheet, by name or number."),
)
