"""Writing a stream of batches as CSV, TSV, Parquet or JSON Lines."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Iterable, Sequence
from pathlib import PurePath
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from id3sql.core.atomic import replacing
from id3sql.core.data.file_options import format_by_ending
from id3sql.core.data.strings import texts
from id3sql.core.errors import Id3SqlError
from id3sql.io.files.cells import by_distinct

_COMPRESSION_BY_ENDING = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
_NOTHING, _QUOTE, _LINE_END = texts(["", '"', "\n"])


def output_format(path: str | os.PathLike[str]) -> str:
    """The format of a path's extension; CSV if the extension is unknown."""
    format, ending = format_by_ending(path) or "csv", PurePath(path).suffix.lower()
    if (
        format in ("excel", "arff", "libsvm")
        or ending in (".xz", ".zip")
        or (format == "parquet" and ending in _COMPRESSION_BY_ENDING)
    ):
        raise Id3SqlError(
            f"Cannot write {os.fspath(path)}: end its name in .csv, .tsv or .jsonl (each may add .gz), "
            "or in .parquet."
        )
    return format


def write_file(batches: Iterable[pa.RecordBatch], schema: pa.Schema, path: str | os.PathLike[str]) -> int:
    """Write in the format of the path's extension, and return the number of rows."""
    format = output_format(path)
    compression = _COMPRESSION_BY_ENDING.get(PurePath(path).suffix.lower())
    with (
        replacing(path) as temporary,
        temporary.open("wb") as raw,
        pa.CompressedOutputStream(raw, compression) if compression else raw as stream,
    ):
        return write_stream(batches, schema, stream, format)


def write_stream(batches: Iterable[pa.RecordBatch], schema: pa.Schema, stream: IO[bytes], format: str) -> int:
    if format == "parquet":
        return _write_parquet(batches, schema, stream)
    separator = "\t" if format == "tsv" else ","
    # The header waits for the first batch, so that an early error prints no fragment of a table.
    header = b"" if format == "jsonl" else _lines([texts([name]) for name in schema.names], separator)
    n_rows = 0
    for batch in filter(len, batches):
        stream.write(header + (_json_lines(batch) if format == "jsonl" else _lines(batch.columns, separator)))
        header = b""
        n_rows += batch.num_rows
    stream.write(header)
    return n_rows


def _write_parquet(batches: Iterable[pa.RecordBatch], schema: pa.Schema, stream: IO[bytes]) -> int:
    import pyarrow.parquet as pq

    # Without Arrow's own schema in the file, dictionary columns read back as plain text everywhere.
    keeps_zones = any(pa.types.is_timestamp(field.type) and field.type.tz for field in schema)
    n_rows = 0
    with pq.ParquetWriter(stream, schema, store_schema=keeps_zones) as writer:
        for batch in batches:
            writer.write_batch(batch)
            n_rows += batch.num_rows
    return n_rows


def _lines(columns: Sequence[pa.Array], separator: str) -> bytes:
    """Arrow's CSV writer quotes all text or none, so lines are joined here, with quotes only where needed."""
    cells = [by_distinct(column, lambda values: _quoted(_as_text(values), separator)) for column in columns]
    cells[-1] = pc.binary_join_element_wise(cells[-1], _LINE_END, _NOTHING, null_handling="replace")
    lines = pc.binary_join_element_wise(*cells, texts([separator])[0], null_handling="replace")
    _, offsets, text = lines.buffers()
    return text[: int(np.frombuffer(offsets, np.int32, len(lines) + 1)[-1])].to_pybytes()


def _as_text(values: pa.Array) -> pa.Array:
    if pa.types.is_nested(values.type) or "binary" in str(values.type) or "extension" in str(values.type):
        plain = [json_ready(value) for value in values.to_pylist()]
        return texts(
            [_json(value) if isinstance(value, list | dict) else str(value or "") for value in plain]
        )
    text = values.cast(pa.string())
    if pa.types.is_timestamp(values.type):
        return pc.replace_substring_regex(text, r"\.0+($|[Z+-])", r"\1")
    return text


def _quoted(text: pa.Array, separator: str) -> pa.Array:
    special = separator + '"\r\n'
    storage = text.buffers()[2]
    characters = b"" if storage is None else storage.to_pybytes()
    if not any(byte in characters for byte in special.encode()):
        return text
    quoted = pc.binary_join_element_wise(_QUOTE, pc.replace_substring(text, '"', '""'), _QUOTE, _NOTHING)
    return pc.if_else(pc.match_substring_regex(text, f"[{special}]"), quoted, text)


def _json_lines(batch: pa.RecordBatch) -> bytes:
    return "".join(_json(json_ready(row)) + "\n" for row in batch.to_pylist()).encode()


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def json_ready(value: object) -> object:
    """Within strict JSON: NaN is null, and dates and decimals are text."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, dict):
        return {str(key): json_ready(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [json_ready(item) for item in value]
    return value.hex() if isinstance(value, bytes) else str(value)
