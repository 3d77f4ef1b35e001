"""Cutting rows of joined text into dictionary-encoded columns, in one pass and without making strings."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from id3sql.backends.binned.spark.serialized_blocks import bytes_of
from id3sql.core.compiling import compiled, numba_is_loaded
from id3sql.core.data.columns import Categories, to_arrow
from id3sql.core.errors import not_utf8

# None of these bytes occurs in UTF-8. END ends each cell. NULL has two, since one is a letter in Latin-1.
END, NULL = 0xFF, b"\xfe\xc0"
_NULL_CELL = np.uint64(int.from_bytes(NULL + bytes([END]), "little"))
_COMPILE_FROM_CELLS = 20_000
_HASH, _START, _STOP, _COLUMN, _INDEX = range(5)
_ONES, _HIGHS = np.uint64(0x0101010101010101), np.uint64(0x8080808080808080)
_ODD = np.uint64(0x9E3779B97F4A7C15)


def split_columns(rows: list[pa.Array], n_columns: int) -> list[Categories]:
    """`rows` are binary arrays, in which each row has `n_columns` cells."""
    pieces = [bytes_of(array) for array in rows if len(array)]
    content = np.concatenate([*pieces, np.full(8, END, np.uint8)])
    size, n_rows = len(content) - 8, sum(map(len, rows))
    words = np.ndarray(size + 1, np.uint64, content, strides=(1,))  # The eight bytes from each offset.
    indices = np.empty((n_columns, n_rows), np.uint32)
    entries = np.empty((indices.size + 1, 5), np.uint64)
    table = np.zeros(2 << indices.size.bit_length(), np.uint32)
    split = compiled(_split) if indices.size >= _COMPILE_FROM_CELLS or numba_is_loaded() else _split
    with np.errstate(over="ignore"):
        n_entries = split(words, table, entries, np.zeros(n_columns, np.uint64), indices)
    if n_entries < 0:
        raise not_utf8()
    entries = entries[1 : n_entries + 1].astype(np.int64)
    entries = entries[entries[:, _INDEX] > 0]
    # Seen with these offsets, every other string of the content is a value's first occurrence.
    offsets = np.append(np.column_stack([entries[:, _START], entries[:, _STOP] - 1]), size)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(content)]
    strings = pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)
    try:
        values = strings.take(to_arrow(2 * np.argsort(entries[:, _COLUMN], kind="stable"))).cast(pa.string())
    except pa.ArrowInvalid as error:
        raise not_utf8() from error
    counts = np.bincount(entries[:, _COLUMN], minlength=n_columns)
    return [
        Categories(
            cells.astype(np.min_scalar_type(count)), pa.concat_arrays([values.slice(end - count, count)])
        )
        for cells, count, end in zip(indices, counts, np.cumsum(counts), strict=True)
    ]


def _split(
    words: np.ndarray, table: np.ndarray, entries: np.ndarray, counts: np.ndarray, indices: np.ndarray
) -> int:
    """Dictionary-encode the cells by a hash table. Returns the count of `entries`, or -1 for a stray END."""
    one, eight, mask = np.uint64(1), np.uint64(8), np.uint64(len(table) - 1)
    offset, n_entries = np.uint64(0), 0
    for row in range(indices.shape[1]):
        for column in range(indices.shape[0]):
            if offset >= len(words) - 1:
                return -1
            start, hashed, ends = offset, np.uint64(column) * _ODD, np.uint64(0)
            while not ends:
                word = words[offset]
                ends = (~word - _ONES) & word & _HIGHS  # Its lowest bit is in the first END byte.
                kept = ends ^ (ends - one)
                hashed = (hashed ^ (word & kept)) * _ODD
                hashed ^= hashed >> np.uint64(32)
                offset += (kept & _ONES) * _ONES >> np.uint64(56)
            slot = hashed & mask
            while table[slot]:
                entry = entries[table[slot]]
                same = entry[_HASH] == hashed and entry[_COLUMN] == column
                same &= entry[_STOP] - entry[_START] == offset - start
                at = start  # The last word cannot differ alone, since the hash of one word is one to one.
                while same and at + eight < offset:
                    same = words[at] == words[entry[_START] + (at - start)]
                    at += eight
                if same:
                    break
                slot = (slot + one) & mask
            if not table[slot]:
                n_entries += 1
                table[slot], entry = n_entries, entries[n_entries]
                is_null = words[start] & np.uint64(0xFFFFFF) == _NULL_CELL
                counts[column] += np.uint64(not is_null)
                entry[_HASH], entry[_START], entry[_STOP], entry[_COLUMN] = hashed, start, offset, column
                entry[_INDEX] = counts[column] * np.uint64(not is_null)
            indices[column, row] = entries[table[slot], _INDEX]
    return n_entries if offset == len(words) - 1 else -1
