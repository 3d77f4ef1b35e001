"""Arrays of numbers as compressed byte planes, which give the same bits back on any machine.

A plane holds one byte of every number. Bytes of the same rank are alike, so they compress better together.
"""

from __future__ import annotations

import base64
import json
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from id3sql.core.data.columns import to_arrow, to_numpy
from id3sql.core.machine import usable_memory

Planes = Sequence[bytes | str]  # In a file, they are base64 text.
_PARSED_BYTES_A_CHARACTER = 16  # About what JSON takes as Python objects.


class TooLargeError(Exception):
    """A model would not fit in memory once unpacked."""


def require_memory(n_bytes: int) -> None:
    if n_bytes > (usable := usable_memory()):
        raise TooLargeError(
            f"its trees unpack to {n_bytes // 2**20:,} MB, and this machine has {usable // 2**20:,} MB"
        )


def pack_integers(numbers: np.ndarray) -> list[bytes]:
    """Of numbers that are not negative: as many planes as the largest needs, the lowest byte first."""
    n_planes = (int(numbers.max(initial=0)).bit_length() + 7) // 8
    return [_compressed((numbers >> 8 * rank).astype(np.uint8)) for rank in range(n_planes)]


def unpack_integers(planes: Planes, length: int, dtype: Any = np.int32) -> np.ndarray:
    native = np.dtype(dtype)
    if len(planes) > native.itemsize:
        raise ValueError("a packed array has too many planes")
    by_rank = np.zeros((length, native.itemsize), np.uint8)
    for rank, plane in enumerate(planes):
        content = _decompressed(plane, length)
        if len(content) != length:
            raise ValueError("a packed array is too short")
        by_rank[:, rank] = np.frombuffer(content, np.uint8)
    return by_rank.reshape(-1).view(native.newbyteorder("<")).astype(native, copy=False)


def pack_floats(numbers: np.ndarray) -> dict[str, Any]:
    """Any numbers of 8 bytes. Each is spelt out once, and referred to when it comes again."""
    encoded = to_arrow(np.ascontiguousarray(numbers).view(np.uint64)).dictionary_encode()
    # Arrow numbers the distinct values in the order in which they first come.
    repeats = to_numpy(encoded.indices) + 1
    repeats[np.diff(np.maximum.accumulate(repeats), prepend=0) > 0] = 0
    return {"distinct": pack_integers(to_numpy(encoded.dictionary)), "repeats": pack_integers(repeats)}


def unpack_floats(content: dict[str, Any], length: int) -> np.ndarray:
    repeats = unpack_integers(content["repeats"], length)
    firsts = np.flatnonzero(repeats == 0)
    repeats[firsts] = np.arange(1, len(firsts) + 1)
    return unpack_integers(content["distinct"], len(firsts), np.uint64).view(np.float64).take(repeats - 1)


def unpacked_json(part: Any) -> Any:
    """A part of the file, which may be compressed JSON under the key `packed`."""
    if not isinstance(part, dict) or "packed" not in part:
        return part
    return json.loads(_decompressed(part["packed"], usable_memory() // _PARSED_BYTES_A_CHARACTER))


def _decompressed(content: bytes | str, max_bytes: int) -> bytes:
    """Stops at `max_bytes`, since a small stream can expand a thousandfold."""
    stream = zlib.decompressobj()
    whole = stream.decompress(
        base64.b64decode(content) if isinstance(content, str) else content, max_bytes + 1
    )
    if len(whole) > max_bytes:
        raise ValueError(f"a packed part unpacks to more than {max_bytes:,} bytes")
    if not stream.eof:
        raise ValueError("a packed part is cut off")
    return whole


def _compressed(plane: np.ndarray) -> bytes:
    # Planes have runs and skewed bytes but few phrases, so a search for those would only cost time.
    stream = zlib.compressobj(strategy=zlib.Z_RLE)
    return stream.compress(plane.data) + stream.flush()
