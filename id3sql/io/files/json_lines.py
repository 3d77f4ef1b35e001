"""JSON Lines, or one array of objects. DuckDB parses it, once, into a temporary Parquet file."""

from __future__ import annotations

import codecs
import glob
import os

import duckdb
import pyarrow as pa

from id3sql.core.data.columns import block_rows
from id3sql.core.data.file_options import File
from id3sql.core.errors import Id3SqlError
from id3sql.core.machine import connect_duckdb
from id3sql.io.files.cells import TEXT_CODES
from id3sql.io.files.parquet import ParquetReader
from id3sql.io.files.source import BATCHES_IN_MEMORY
from id3sql.io.files.unpacking import LocalFile

_PLAIN_TYPES = ("BOOLEAN", "BIGINT", "DOUBLE")
_BYTES_FOR_THREAD = 1 << 30
_MIN_GROUP_ROWS = 2048


def json_source(local: LocalFile, file: File, memory_limit: int) -> ParquetReader:
    with local.path.open("rb") as stream:
        if stream.read(len(codecs.BOM_UTF8)) == codecs.BOM_UTF8:
            local = LocalFile.copied_from(stream)
    if not local.path.stat().st_size:
        raise Id3SqlError(f"{file} is empty.")
    copy = LocalFile()
    path = glob.escape(os.path.abspath(local.path))
    reading = "read_json($path, records = true, compression = 'uncompressed', hive_partitioning = false"
    # Each thread holds a row group, and those that wait their turn to be written.
    threads = max(1, min(pa.cpu_count(), memory_limit // _BYTES_FOR_THREAD))
    group_rows = min(max(local.lines_in(memory_limit // BATCHES_IN_MEMORY), _MIN_GROUP_ROWS), block_rows(1))
    try:
        with connect_duckdb(autoload_known_extensions=False, threads=threads) as connection:
            found = connection.execute(
                f"DESCRIBE FROM {reading}, sample_size = -1, map_inference_threshold = -1, "
                "field_appearance_threshold = 0)",
                {"path": path},
            ).fetchall()
            # DuckDB guesses at dates such as 01-02-2024, so strings stay text, to be typed like CSV cells.
            columns = {name: kind if _is_json_type(kind) else "VARCHAR" for name, kind, *_ in found}
            rows = connection.sql(
                f"FROM {reading}, columns = $columns)", params={"path": path, "columns": columns}
            )
            rows.write_parquet(str(copy.path), row_group_size=group_rows)
    except duckdb.Error as error:
        reason = str(error).splitlines()[0].split("Error: ", 1)[-1]
        reason = reason.replace(os.path.abspath(local.path), str(file))
        raise Id3SqlError(f"Cannot read {file} as JSON Lines, one object a line: {reason}") from error
    source = ParquetReader(copy, file, memory_limit)
    source.untyped = [field.name for field in source.schema if field.type == TEXT_CODES]
    return source


def _is_json_type(kind: str) -> bool:
    return kind in _PLAIN_TYPES or kind.startswith(("STRUCT", "MAP")) or kind.endswith("]")
