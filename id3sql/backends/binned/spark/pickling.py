"""Pickling that compresses arrays, which is quicker than moving them whole through Spark."""

from __future__ import annotations

import io
import pickle
from typing import Any

import numpy as np
import pyarrow as pa

_MIN_BYTES = 4096
_NUMPY_CORE = "numpy.core" if np.__version__.startswith("1.") else "numpy._core"


def dumps(item: Any) -> pa.Buffer:
    """`loads` gives the item back."""
    stream = io.BytesIO()
    _CompressingPickler(stream, pickle.HIGHEST_PROTOCOL).dump(item)
    return pa.py_buffer(stream.getbuffer())


def loads(content: bytes | memoryview) -> Any:
    """Like `pickle.loads`, but NumPy 1 can read what NumPy 2 wrote, as a driver and executors may differ."""
    return _Unpickler(pa.BufferReader(content)).load()


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return super().find_class(module.replace("numpy._core", _NUMPY_CORE), name)


class _CompressingPickler(pickle.Pickler):
    def reducer_override(self, item: Any) -> Any:
        if type(item) is not np.ndarray or item.dtype.kind not in "uif" or item.nbytes < _MIN_BYTES:
            return NotImplemented
        flat = np.ascontiguousarray(item).reshape(-1)
        if item.itemsize > 1:  # NaN, small integers and repeats compress well. On codes, LZ4 is slow.
            return _decompressed, (pa.compress(flat.data, "lz4", asbytes=True), item.dtype, item.shape)
        if item.dtype != np.uint8 or flat.max() >= 16:
            return NotImplemented
        half = len(flat) // 2
        packed = flat[half:] * np.uint8(16)
        packed[:half] |= flat[:half]
        return _from_nibbles, (packed.tobytes(), item.shape)


def _decompressed(content: bytes, dtype: np.dtype, shape: tuple[int, ...]) -> np.ndarray:
    size = int(np.prod(shape)) * dtype.itemsize
    return np.frombuffer(pa.decompress(content, size, "lz4"), dtype).reshape(shape)


def _from_nibbles(content: bytes, shape: tuple[int, ...]) -> np.ndarray:
    packed, array = np.frombuffer(content, np.uint8), np.empty(shape, np.uint8)
    flat, half = array.reshape(-1), array.size // 2
    np.bitwise_and(packed[:half], 15, out=flat[:half])
    np.right_shift(packed, 4, out=flat[half:])
    return array
