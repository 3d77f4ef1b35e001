"""Hashes of rows. Whatever is drawn at random is drawn from these, so row order never matters."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from id3sql.core.compiling import compilable, compiled, numba_is_loaded
from id3sql.core.data.columns import Categories, Cells, as_floats, to_numpy

ODD = np.uint64(0x9E3779B97F4A7C15)
_COMPILE_FROM_VALUES = 20_000


def mix_bits(values: np.ndarray, salt: int = 0) -> np.ndarray:
    """The SplitMix64 finaliser of 64-bit values, as an independent stream for each salt."""
    mixed = values.view(np.uint64) + np.uint64((salt + 1) * int(ODD) % 2**64)
    if mixed.ndim == 1 and len(mixed) >= _COMPILE_FROM_VALUES and numba_is_loaded():
        compiled(_finalise_each)(mixed)  # One pass, where NumPy takes eight.
        return mixed
    return _finalised(mixed)


@compilable
def _finalised(bits: Any) -> Any:
    """Of one number, or of an array in place."""
    bits ^= bits >> np.uint64(30)
    bits *= np.uint64(0xBF58476D1CE4E5B9)
    bits ^= bits >> np.uint64(27)
    bits *= np.uint64(0x94D049BB133111EB)
    bits ^= bits >> np.uint64(31)
    return bits


def _finalise_each(bits: np.ndarray) -> None:
    for index in range(len(bits)):
        bits[index] = _finalised(bits[index])


def hash_rows(columns: list[np.ndarray]) -> np.ndarray:
    """One hash a row, from columns of 64-bit values."""
    state = np.zeros(len(columns[0]), np.uint64)
    for column in columns:  # With less than a full mix, a difference in one could cancel that in the next.
        state = mix_bits(state ^ column.view(np.uint64))
    return state


def hash_codes(codes: np.ndarray, *columns: np.ndarray) -> np.ndarray:
    """One hash a row, from a matrix of codes and any further columns of 64-bit values."""
    n_bytes = codes.shape[1] * codes.itemsize
    padded = np.zeros((len(codes), -(-n_bytes // 8) * 8), np.uint8)
    padded[:, :n_bytes] = codes.view(np.uint8)
    return hash_rows([*padded.view(np.uint64).T, *columns])


def hash_cells(cells: Cells, salt: int = 0) -> np.ndarray:
    """A hash of each cell's value, the same in every block."""
    if isinstance(cells, Categories):
        by_index = np.concatenate([np.zeros(1, np.uint64), _hash_values(cells.values)])
        return mix_bits(by_index, salt).take(cells.indices)
    return _hash_numbers(cells, salt)


def _hash_values(values: pa.Array) -> np.ndarray:
    if pa.types.is_string(values.type):
        texts = values.cast(pa.binary()).to_pylist()
        return np.fromiter(map(xxhash.xxh3_64_intdigest, texts), np.uint64, len(texts))
    return _hash_numbers(to_numpy(values.cast(pa.int64()) if pa.types.is_boolean(values.type) else values), 0)


def _hash_numbers(numbers: np.ndarray, salt: int) -> np.ndarray:
    """An integer hashes as its float does, unless that would lose digits."""
    floats = as_floats(numbers).astype(np.float64) + 0.0
    bits = np.where(np.isnan(floats), -1, floats.view(np.int64))
    bits = np.where(np.abs(floats) < 2**53, bits, numbers) if numbers.dtype.kind == "i" else bits
    return mix_bits(bits, salt)
