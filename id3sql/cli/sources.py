"""From a command's DATA argument and flags to the table that the Python API takes."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from id3sql.cli.flags import given
from id3sql.core.data.file_options import File

if TYPE_CHECKING:
    from id3sql.cli.spark_tables import SparkTables

_FILE_FLAGS = [field.name for field in dataclasses.fields(File) if field.name != "path"]


@dataclasses.dataclass(frozen=True)
class Sources:
    file_options: dict[str, Any]
    spark: SparkTables | None

    def file(self, location: str) -> File:
        return File(location, **self.file_options)

    def table(self, location: str, **reading: Any) -> Any:
        """A File or a Spark DataFrame. `reading` is for `open_file`, which the API calls itself on a File."""
        file = self.file(location)
        return file if self.spark is None else self.spark.table(file, **reading)


def is_on_this_machine(location: str) -> bool:
    return location == "-" or os.path.exists(os.path.expanduser(location))


@contextlib.contextmanager
def open_sources(flags: dict[str, Any]) -> Iterator[Sources]:
    """Take the file's and the engine's flags out of `flags`, and run Spark meanwhile if they ask for it."""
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
    if engine != "spark" and not master and not remote:
        yield Sources(file_options, None)
        return

    from id3sql.cli.spark_session import spark_faults
    from id3sql.cli.spark_tables import SparkTables

    with contextlib.ExitStack() as cleanup, spark_faults():
        yield Sources(file_options, SparkTables(cleanup, master, remote))
