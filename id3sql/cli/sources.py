"""From a command's DATA argument and flags to the table that the Python API takes."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import click

import id3sql
from id3sql.cli.flags import given
from id3sql.core.data.file_options import File, format_by_ending
from id3sql.io.database import urls
from id3sql.io.database.drivers import names_database

if TYPE_CHECKING:
    from id3sql.cli.spark_tables import SparkTables

_FILE_FLAGS = [field.name for field in dataclasses.fields(File) if field.name != "path"]


@dataclasses.dataclass(frozen=True)
class Sources:
    data: File | id3sql.Table
    file_options: dict[str, Any]
    spark: SparkTables | None
    cleanup: contextlib.ExitStack

    def table(self, **reading: Any) -> Any:
        """DATA as the API takes it. `reading` is for `open_file`, which the API calls itself on a File."""
        return self._on_engine(self.data, reading)

    def validation(self, location: str, **reading: Any) -> Any:
        """A file, or another table of DATA's database."""
        if names_database(location):
            raise click.UsageError("--validation takes a file, or the name of a table in DATA's database.")
        if isinstance(self.data, File) or is_on_this_machine(location) or format_by_ending(location):
            return self._on_engine(File(location, **self.file_options), reading)
        return id3sql.Table(self.data.connection, location)

    def _on_engine(self, data: Any, reading: dict[str, Any]) -> Any:
        return data if self.spark is None else self.spark.table(data, **reading)


def without_passwords(arguments: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """The arguments, with URLs as they may be shown; and from those back to the URLs.

    Only `open_sources` looks a URL up, so no message can quote a password, wherever it was typed.
    """
    cleaned, originals = [], {}
    for argument in arguments:
        value = re.sub(r"^--[\w-]+=", "", argument)
        if urls.may_hold_password(value):
            originals[urls.shown(value)] = value
            argument = argument.removesuffix(value) + urls.shown(value)
        cleaned.append(argument)
    return cleaned, originals


def is_on_this_machine(location: str) -> bool:
    return location == "-" or os.path.exists(os.path.expanduser(location))


@contextlib.contextmanager
def open_sources(data: str, flags: dict[str, Any]) -> Iterator[Sources]:
    """Take the flags about DATA and the engine out of `flags`, and run Spark meanwhile if they ask for it."""
    file_options = given({name: flags.pop(name) for name in _FILE_FLAGS})
    if flags.pop("no_header"):
        if "header" in file_options:
            raise click.UsageError("Give --header or --no-header, not both.")
        file_options["header"] = False
    engine, master, remote = flags.pop("engine"), flags.pop("master"), flags.pop("remote")
    if master and remote:
        raise click.UsageError("Give --master or --remote, not both.")
    if engine == "duckdb" and (master or remote):
        raise click.UsageError("--master and --remote go with --engine spark.")
    on_spark = bool(engine == "spark" or master or remote)
    located = _located(data, flags, file_options, on_spark)
    with contextlib.ExitStack() as cleanup:
        if not on_spark:
            yield Sources(located, file_options, None, cleanup)
            return

        from id3sql.cli.spark_session import spark_faults
        from id3sql.cli.spark_tables import SparkTables

        with spark_faults():
            yield Sources(located, file_options, SparkTables(cleanup, master, remote), cleanup)


def _located(data: str, flags: dict[str, Any], file_options: dict[str, Any], on_spark: bool) -> Any:
    name, query = flags.pop("table"), flags.pop("query")
    location = click.get_current_context().obj.get(data, data)
    if name is None and query is None:
        from id3sql.io.database.opening import refuse_whole_database

        refuse_whole_database(location)
        return File(location if on_spark else data, **file_options)  # Only Spark can log in to a file server.
    if name is not None and query is not None:
        raise click.UsageError("Give --table or --query, not both.")
    if on_spark:
        raise click.UsageError("--table and --query are for a database. On Spark, DATA is the table's name.")
    if file_options and not flags.get("validation"):
        raise click.UsageError("The flags for reading a file do not go with --table or --query.")
    return id3sql.Table(location, name, query=query)
