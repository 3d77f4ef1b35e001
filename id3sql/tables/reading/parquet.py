"""A Parquet file, or a folder of them whose `key=value` subfolders are columns."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from id3sql.errors import Id3SqlError
from id3sql.tables.columns import block_rows
from id3sql.tables.reading.cells import TEXT_CODES, texts
from id3sql.tables.reading.file import File, format_by_ending
from id3sql.tables.reading.source import batch_of
from id3sql.tables.reading.unpacking import LocalFile

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_PANDAS_INDEX = "__index_level_"


class ParquetSource:
    in_memory = False

    def __init__(self, local: LocalFile, file: File) -> None:
        self._local = local
        self._parts = _find_parts(local.path, file) if local.path.is_dir() else {local.path: {}}
        stored = pa.unify_schemas(
            [pa.schema(map(_as_read, _open(path).schema_arrow)) for path in self._parts],
            promote_options="permissive",
        )
        stored_names = set(stored.names)
        keys = {
            key: None for partition in self._parts.values() for key in partition if key not in stored_names
        }
        self.untyped: Collection[str] = list(keys)
        self.index: Collection[str] = [name for name in stored.names if name.startswith(_PANDAS_INDEX)]
        self.schema = pa.schema([*stored, *((key, TEXT_CODES) for key in keys)])

    def batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        schema = pa.schema(self.schema.field(name) for name in columns)
        n_rows = block_rows(len(columns))
        for path, partition in self._parts.items():
            reader = _open(path)
            present = set(reader.schema_arrow.names).intersection(columns)
            coded = [field.name for field in schema if field.type == TEXT_CODES and field.name in present]
            reader = _open(path, metadata=reader.metadata, read_dictionary=coded)
            for batch in reader.iter_batches(n_rows, columns=[name for name in columns if name in present]):
                arrays = [
                    batch.column(field.name)
                    if field.name in present
                    else _repeat(partition, field, len(batch))
                    for field in schema
                ]
                typed = [
                    array if array.type == field.type else array.cast(field.type)
                    for array, field in zip(arrays, schema, strict=True)
                ]
                yield batch_of(typed, schema, batch.num_rows)


def _open(path: Path, **options: object) -> pq.ParquetFile:
    # Spark's INT96 timestamps overflow nanoseconds after 2262.
    # The buffer keeps a huge row group out of memory.
    return pq.ParquetFile(
        path, coerce_int96_timestamp_unit="us", buffer_size=1 << 18, pre_buffer=False, **options
    )


def _as_read(field: pa.Field) -> pa.Field:
    stored = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
    is_text = str(stored) in ("string", "large_string", "string_view")
    return pa.field(field.name, TEXT_CODES if is_text else stored)


def _repeat(partition: dict[str, str], field: pa.Field, n_rows: int) -> pa.Array:
    value = partition.get(field.name, _NULL_PARTITION)
    if value == _NULL_PARTITION:
        return pa.nulls(n_rows, field.type)
    return pa.repeat(texts([value])[0], n_rows).dictionary_encode()


def _find_parts(folder: Path, file: File) -> dict[Path, dict[str, str]]:
    """Each data file under the folder, with the partition values that its path gives."""
    if any((folder / log).is_dir() for log in ("_delta_log", ".hoodie")) or any(
        folder.glob("metadata/snap-*")
    ):
        raise Id3SqlError(
            f"{file} is a Delta, Hudi or Iceberg table, whose files include deleted rows. "
            "Read it on Spark by its table name, with --engine spark (in Python, pass a Spark DataFrame)."
        )
    parts = {}
    for parent, subfolders, names in os.walk(folder, followlinks=True):
        subfolders[:] = sorted(name for name in subfolders if "=" in name or not name.startswith(("_", ".")))
        pairs = [name.split("=", 1) for name in Path(parent).relative_to(folder).parts if "=" in name]
        for name in sorted(names):
            path = Path(parent, name)
            if not name.startswith(("_", ".")) and (format_by_ending(name) == "parquet" or not path.suffix):
                parts[path] = {unquote(key): unquote(value) for key, value in pairs}
    if not parts:
        raise Id3SqlError(f"The folder {file} holds no Parquet files. Give the path of one table's file.")
    return parts
