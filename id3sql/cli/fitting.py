"""The commands that learn from a table: fit, forest, boost and rank."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any, TypeVar

import click

import id3sql
from id3sql.cli import flags
from id3sql.cli.console import check_output, emit, json_text, note
from id3sql.cli.flags import Command, given
from id3sql.cli.sources import Sources, open_sources
from id3sql.cli.wording import in_flags, without_python
from id3sql.core.options import CHOICES, COLUMN_ROLES, checked_options

if TYPE_CHECKING:
    from id3sql.api.model import Model

M = TypeVar("M", bound="Model")

_SHOW_SQL = click.option("--show-sql", is_flag=True, help="Also print the statements that ran.")


def _tree_counts(context: click.Context, parameter: click.Parameter, text: str | None) -> list[int] | None:
    return (
        None if text is None else [click.INT(item, parameter, context) for item in flags.split(text) or [""]]
    )


def _feature_counts(
    context: click.Context, parameter: click.Parameter, text: str | None
) -> list[int | float | str] | None:
    return None if text is None else [flags.number_or_name(item) for item in flags.split(text) or [""]]


@click.command(cls=Command)
@click.argument("data")
@flags.COLUMNS
@flags.ALGORITHM
@flags.GROWTH
@flags.TREE_RULES
@flags.general("--cv", type=int, metavar="FOLDS", help="Report cross-validated figures.")
@flags.general(
    "--holdout", type=float, metavar="SHARE", help="Report figures on this share of held-out rows."
)
@click.option(
    "--no-holdout", is_flag=True, help="Skip the held-out score that a mid-sized table gets by default."
)
@_SHOW_SQL
@click.option("--show-work", is_flag=True, help="Also print the arithmetic behind the upper splits.")
@flags.AS_JSON
@flags.SOURCE
def fit(
    data: str,
    out: str | None,
    no_holdout: bool,
    show_sql: bool,
    show_work: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Grow a decision tree, and print it.

    DATA is a file, a folder of Parquet files, - for standard input, or with --table or --query a database's
    file or URL. On Spark it may also be a table's name or a remote path.
    """
    n_held_out_flags = (options["cv"] is not None) + (options["holdout"] is not None) + no_holdout
    if n_held_out_flags > 1:
        raise click.UsageError("Give only one of --cv, --holdout and --no-holdout.")
    if not n_held_out_flags:
        options["holdout"] = "auto"
    check_model_output(out, data, options["validation"])
    with open_sources(data, options) as sources:
        table, options = training_table(sources, options)
        model = saved(id3sql.fit(table, **options), sources, out)
        extras = {"sql": model.explain_queries()} if show_sql else {}
        if show_work:
            extras["work"] = str(model.show_work(table))
        report(model, out, extras, as_json)


@click.command(cls=Command)
@click.argument("data")
@flags.COLUMNS
@flags.growth(
    "--n-estimators", "--trees", "-n", callback=_tree_counts, metavar="N[,N...]", help="The number of trees."
)
@flags.growth(
    "--max-features",
    callback=_feature_counts,
    metavar="N[,N...]",
    help="Features tried at a node: a count, a share, sqrt, log2 or all.",
)
@flags.SUBSPACE
@flags.GROWTH
@flags.TREE_RULES
@flags.OUT_OF_BAG
@flags.general(
    "--scoring", type=click.Choice(CHOICES["scoring"]), help="What shuffling and a search measure."
)
@flags.general(
    "--holdout", type=float, metavar="SHARE", help="With --time, the share of latest rows to score on."
)
@_SHOW_SQL
@flags.AS_JSON
@flags.SOURCE
def forest(data: str, out: str | None, show_sql: bool, as_json: bool, **options: Any) -> None:
    """Grow a random forest, and print its summary.

    Given lists, as in --n-estimators 50,200 --max-features sqrt,0.5, it keeps the forest with the best
    out-of-bag --scoring.
    """
    check_model_output(out, data, options["validation"])
    # None is a single forest's default. Left out, the search would try its own list.
    grid: dict[str, Any] = {name: options.pop(name) or [None] for name in ("n_estimators", "max_features")}
    with open_sources(data, options) as sources:
        table, options = training_table(sources, options)
        if any(len(values) > 1 for values in grid.values()):
            model = id3sql.search_forest(table, **grid, **options)
        else:
            model = id3sql.fit_forest(table, **{name: values[0] for name, values in grid.items()}, **options)
        model = saved(model, sources, out)
        report(model, out, {"sql": model.explain_queries()} if show_sql else {}, as_json)


@click.command(cls=Command)
@click.argument("data")
@flags.COLUMNS
@flags.growth("--n-estimators", "--rounds", "-n", type=int, help="The most rounds.")
@flags.MAX_FEATURES
@flags.BOOSTING
@flags.GROWTH
@flags.general("--cv", type=int, metavar="FOLDS", help="Stop and score by cross-validation.")
@flags.general("--holdout", type=float, metavar="SHARE", help="Stop and score on this share of the rows.")
@flags.AS_JSON
@flags.SOURCE
def boost(data: str, out: str | None, as_json: bool, **options: Any) -> None:
    """Boost trees, and print the model's summary."""
    check_model_output(out, data, options["validation"])
    with open_sources(data, options) as sources:
        table, options = training_table(sources, options)
        report(saved(id3sql.fit_boosting(table, **options), sources, out), out, {}, as_json)


@click.command(cls=Command)
@click.argument("data")
@flags.COLUMNS
@flags.TASK
@flags.MAX_BINS
@flags.MEMORY_LIMIT
@flags.AS_JSON
@flags.SOURCE
def rank(data: str, as_json: bool, **options: Any) -> None:
    """Rank the columns by what they tell about the label, best first."""
    with open_sources(data, options) as sources:
        table, options = training_table(sources, options)
        ranking = id3sql.rank_features(table, **options)
        if sources.spark is None:
            rows = ranking.to_dict("records")
        else:
            rows = [row.asDict() for row in ranking.collect()]
    if as_json:
        emit(json_text(rows))
    else:
        emit(_ranking_text(list(ranking.columns), rows))


def _ranking_text(columns: list[str], rows: list[dict[str, Any]]) -> str:
    from id3sql.display.document import TextTable
    from id3sql.display.wording import decimals

    lines = [[row["feature"], *(decimals(row[name]) for name in columns[1:])] for row in rows]
    return TextTable(columns, lines).text()


def training_table(sources: Sources, flag_values: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    from id3sql.backends.opening import training_hints

    options = given(flag_values)
    columns = {
        name: options.get(name) for name in ("features", "exclude", "categorical", "ordered", *COLUMN_ROLES)
    }
    reading = training_hints(options["label"], checked_options(columns))
    table = sources.table(**reading)
    if sources.spark is not None and sources.spark.file_levels:
        options["ordered"] = {**sources.spark.file_levels, **options.get("ordered", {})}
    if "validation" in options:
        options["validation"] = sources.validation(options["validation"], **reading)
    return table, options


def check_model_output(out: str | None, *inputs: str | None) -> None:
    if out == "-":
        raise click.UsageError("-o takes a file's name. To print the result as JSON, use --json.")
    check_output(out, *inputs)


def saved(model: M, sources: Sources, out: str | None) -> M:
    """Before anything is printed, so that a closed pipe cannot cost the model."""
    if sources.spark is not None:  # The fit saw only a DataFrame.
        model = dataclasses.replace(model, file_defaults=sources.spark.file_defaults)
    if out is not None:
        model.save(out)
    return model


def report(model: Model, out: str | None, extras: dict[str, str], as_json: bool) -> None:
    extras = {name: without_python(text) for name, text in extras.items()}
    if as_json:
        emit(json_text({**model.describe(), **extras}))
    else:
        emit("\n\n".join(part.rstrip() for part in (without_python(str(model)), *extras.values())))
    for sentence in model.summary.notes:
        note(in_flags(sentence))
    if out is not None:
        note(f"Saved the model to {out}.")
