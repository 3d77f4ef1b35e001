"""A Parquet file, or a folder of them whose `key=value` subfolders are columns."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from id3sql.core.data.columns import block_rows
from id3sql.core.data.file_options import File
from id3sql.core.data.ordered_levels import common_levels
from id3sql.core.data.strings import texts
from id3sql.core.errors import Id3SqlError, listing
from id3sql.io.files.cells import TEXT_CODES
from id3sql.io.files.source import BATCHES_IN_MEMORY, Reader, batch_of
from id3sql.io.files.unpacking import LocalFile

_log = logging.getLogger(__name__)

_SIGNATURES = dict.fromkeys((b"PAR1", b"PARE"), "parquet")
_NAMED_AS_PART = re.compile(r"(?i)^part[-_.]?\d|^\d+_\d+$|\.(parq|parquet|pq)(\.(?!crc$)|$)")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_PANDAS_INDEX = "__index_level_"


class ParquetReader(Reader):
    has_header = True
    in_memory = False

    def __init__(self, local: LocalFile, file: File, memory_limit: int) -> None:
        self._local, self._batch_bytes = local, memory_limit // BATCHES_IN_MEMORY
        self._parts = _find_parts(local.path, file) if local.path.is_dir() else {local.path: {}}
        schemas = [_open(path).schema_arrow for path in self._parts]
        stored = pa.unify_schemas(
            [pa.schema(map(_as_read, each)) for each in schemas], promote_options="permissive"
        )
        self._ordered = {
            field.name for field in schemas[0] if pa.types.is_dictionary(field.type) and field.type.ordered
        }
        stored_names = set(stored.names)
        keys = {
            key: None for partition in self._parts.values() for key in partition if key not in stored_names
        }
        self.untyped: Collection[str] = list(keys)
        self.index: Collection[str] = [name for name in stored.names if name.startswith(_PANDAS_INDEX)]
        self.schema = pa.schema([*stored, *((key, TEXT_CODES) for key in keys)])

    def batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        schema = pa.schema(self.schema.field(name) for name in columns)
        for path, partition in self._parts.items():
            for batch in self._stored_batches(path, schema):
                present = set(batch.schema.names)
                arrays = [
                    batch.column(field.name)
                    if field.name in present
                    else _repeat(partition, field, len(batch))
                    for field in schema
                ]
                yield batch_of(list(map(_cast, arrays, schema.types)), schema, batch.num_rows)

    def levels_of(self, name: str) -> pa.Array | None:
        """pandas writes all the levels of ordered text, in their order, into each row group."""
        if name not in self._ordered:
            return None
        readers = (reader for reader in map(_open, self._parts) if name in reader.schema_arrow.names)
        firsts = (batch for reader in readers for batch in islice(reader.iter_batches(1, columns=[name]), 1))
        return common_levels(name, (batch.column(0).dictionary for batch in firsts))

    def _stored_batches(self, path: Path, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        """Those of the columns that the file has, in batches with a bounded amount of text."""
        reader = _open(path)
        stored = set(reader.schema_arrow.names)
        present = [field for field in schema if field.name in stored]
        row_bytes, group_bytes = _text_sizes(reader.metadata, stored.intersection(schema.names))
        # Arrow's dictionary grows until the row group ends, so a column with much text is read plain.
        coded = [
            field.name
            for field in present
            if field.type == TEXT_CODES and group_bytes.get(field.name, 0) <= self._batch_bytes
        ]
        n_rows = min(block_rows(len(schema)), max(1, self._batch_bytes // max(row_bytes, 1)))
        reader = _open(path, metadata=reader.metadata, read_dictionary=coded)
        return reader.iter_batches(n_rows, columns=[field.name for field in present])


def _text_sizes(metadata: pq.FileMetaData, columns: Collection[str]) -> tuple[int, dict[str, int]]:
    """The most bytes of text in a row group's average row, and the most that each column has in a group."""
    leaves = [
        (position, leaf.path if leaf.path in columns else leaf.path.partition(".")[0])
        for position, leaf in enumerate(metadata.schema)
        if leaf.physical_type == "BYTE_ARRAY" or leaf.max_repetition_level
    ]
    leaves = [(position, name) for position, name in leaves if name in columns]
    row_bytes, group_bytes = 0, {name: 0 for _, name in leaves}
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        sizes = [(name, group.column(position).total_uncompressed_size) for position, name in leaves]
        row_bytes = max(row_bytes, sum(size for _, size in sizes) // max(group.num_rows, 1))
        for name, size in sizes:
            group_bytes[name] = max(group_bytes[name], size)
    return row_bytes, group_bytes


def _cast(array: pa.Array, wanted: pa.DataType) -> pa.Array:
    if wanted == TEXT_CODES and not pa.types.is_dictionary(array.type):
        return array.cast(pa.string()).dictionary_encode()
    return array if array.type == wanted else array.cast(wanted)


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
    has_log = any((folder / log).is_dir() for log in ("_delta_log", ".hoodie"))
    if has_log or any(folder.glob("metadata/snap-*")):
        raise Id3SqlError(
            f"{file} is a Delta, Hudi or Iceberg table, whose files include deleted rows. "
            "Read it on Spark by its table name, with --engine spark (in Python, pass a Spark DataFrame)."
        )
    parts, others = {}, []
    for parent, subfolders, names in os.walk(folder, followlinks=True):
        subfolders[:] = sorted(name for name in subfolders if "=" in name or not name.startswith(("_", ".")))
        pairs = [name.split("=", 1) for name in Path(parent).relative_to(folder).parts if "=" in name]
        for name in sorted(names):
            path = Path(parent, name)
            if name.startswith(("_", ".")):
                continue
            if LocalFile(path).signature(_SIGNATURES):
                parts[path] = {unquote(key): unquote(value) for key, value in pairs}
            elif _NAMED_AS_PART.search(name):
                raise Id3SqlError(
                    f"{path} is named like a part of the table, but is not Parquet. "
                    "Write it again, or move it out of the folder."
                )
            else:
                others.append(str(path.relative_to(folder)))
    if not parts:
        raise Id3SqlError(f"The folder {file} holds no Parquet files. Give the path of one table's file.")
    if others:
        _log.warning(f"Left out of {file}, as not Parquet: {listing(others, 5)}.")
    return parts
