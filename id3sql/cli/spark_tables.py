"""Tables on their way to Spark. Files go through `open_file`, so both engines see one table."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
import re
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.parquet as pq

from id3sql.cli.sources import is_on_this_machine
from id3sql.cli.spark_session import spark_session
from id3sql.core.data.columns import column_type
from id3sql.core.data.file_options import NO_DEFAULTS, File, format_by_ending
from id3sql.core.errors import Id3SqlError
from id3sql.io.files.table import FileTable, open_file
from id3sql.io.files.unpacking import LocalFile
from id3sql.io.spark.transfer import spark_compatible, upload

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

_REMOTE_PATH = re.compile(r"[a-zA-Z][\w+.-]+:/|/Volumes/")
_TABLE_NAME = re.compile(r"(\w+|`[^`]+`)(\.(\w+|`[^`]+`)){0,2}")


def is_remote_path(location: str) -> bool:
    return bool(_REMOTE_PATH.match(location)) and not is_on_this_machine(location)


class SparkTables:
    def __init__(self, cleanup: contextlib.ExitStack, master: str | None, remote: str | None) -> None:
        self._cleanup, self._master = cleanup, master
        self._remote = remote or (None if master else os.environ.get("SPARK_REMOTE"))
        self._shares_disk = not self._remote and (master or "local").startswith("local")
        self.file_defaults = NO_DEFAULTS
        """How the command's first file wrote its values. A fit on Spark sees only a DataFrame."""
        self.file_levels: dict[str, list[Any]] = {}
        """Of that file's ordered categories, for which Spark has no type."""
        self._first_types: dict[str, str] | None = None

    @functools.cached_property
    def session(self) -> SparkSession:
        """Started on first use, so that a fault in a local file is reported without the wait."""
        return self._cleanup.enter_context(spark_session(self._master, self._remote))

    def is_elsewhere(self, file: File) -> bool:
        """Whether it is a table's name or a remote path, which only Spark can read."""
        location = str(file.path)
        is_table_name = bool(_TABLE_NAME.fullmatch(location)) and format_by_ending(location) is None
        return is_remote_path(location) or (is_table_name and not is_on_this_machine(location))

    def table(self, file: File, **reading: Any) -> DataFrame:
        if self.is_elsewhere(file):
            return self._remote_table(file, reading)
        table = self._open(file, reading)
        if self._shares_disk and _is_plain_parquet(file, table.schema):
            return self.session.read.parquet("file:" + _escaped(os.path.abspath(file.path)))
        return self.send(table.batches(table.schema.names), table.schema)

    def send(self, batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> DataFrame:
        if self._shares_disk:
            return self._send_by_disk(batches, schema)
        return upload(self.session, pa.Table.from_batches(batches, schema))

    def _open(self, file: File, reading: dict[str, Any]) -> FileTable:
        """A second file is the validation table, which is read as the training file was."""
        if self._first_types is not None:
            return open_file(file, **{**reading, "types": self._first_types, "defaults": self.file_defaults})
        table = open_file(file, **reading)
        used = [field for field in table.schema if table.roles.is_used(field.name)]
        self._first_types = {field.name: column_type(field.name, field.type) for field in used}
        self.file_defaults = table.defaults
        for name in self._first_types:
            is_declared = name == table.roles.label or name in table.roles.categorical
            if not is_declared and (levels := table.levels_of(name)) is not None:
                self.file_levels[name] = levels.to_pylist()
        return table

    def _send_by_disk(self, batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> DataFrame:
        folder = self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="id3sql-"))
        path, compatible = os.path.join(folder, "table.parquet"), spark_compatible(schema)
        with pq.ParquetWriter(path, compatible) as writer:
            for batch in batches:
                writer.write_table(pa.Table.from_batches([batch]).cast(compatible, safe=False))
        return self.session.read.parquet("file:" + _escaped(path))

    def _remote_table(self, file: File, reading: dict[str, Any]) -> DataFrame:
        location = str(file.path)
        if not is_remote_path(location):
            if not self.session.catalog.tableExists(location):
                raise Id3SqlError(f"There is no file, and no table on Spark, named {location!r}.")
            return self.session.table(location)
        if (file.format or format_by_ending(location) or "parquet") == "parquet":
            return self.session.read.parquet(location)
        # Spark's own CSV reader would turn 007 into 7 and skip no title, so Spark only fetches the bytes.
        found = self.session.read.format("binaryFile").load(location).select("content").limit(2).collect()
        if len(found) != 1:
            raise Id3SqlError(
                f"{location} is empty or holds several files. Save them as Parquet or as a table."
            )
        copy = LocalFile()
        copy.path.write_bytes(found[0].content)
        fetched = dataclasses.replace(file, path=copy.path, format=file.format or format_by_ending(location))
        table = self._open(fetched, reading)
        return self.send(table.batches(table.schema.names), table.schema)


def _is_plain_parquet(file: File, schema: pa.Schema) -> bool:
    """Whether Spark's own reader gives the same table, which saves a copy."""
    path = Path(file.path)
    if (
        not path.is_file()
        or path.suffix != ".parquet"
        or path.name.startswith(("_", "."))
        or ":" in path.name
    ):
        return False
    try:
        stored = pq.read_schema(path)
    except pa.ArrowException:
        return False
    return [(field.name, field.type) for field in stored] == [
        (f.name, f.type) for f in spark_compatible(schema)
    ]


def _escaped(path: str) -> str:
    """Spark takes a path for a glob."""
    return re.sub(r"([\\*?\[\]{}])", r"\\\1", path)
