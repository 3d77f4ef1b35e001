"""Numba's disk cache, made fault-tolerant: if it is damaged or full, the loop is compiled again."""

from __future__ import annotations

import pickle
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
import xxhash
from numba.core import caching, serialize

from id3sql.core.atomic import replacing
from id3sql.core.errors import Id3SqlError

_CHECKSUM_BYTES = 8


class CompileCache(caching.FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file: Any = _CacheFiles(Path(self.cache_path), self._impl.filename_base)

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError, Id3SqlError):
            super().save_overload(sig, data)


class _CacheFiles:
    """A file for each key, which holds the argument types and the processor.

    Numba's own files are numbered in an index, so two processes that compile at once, as Spark's workers do,
    can leave one's machine code under the other's argument types.
    """

    def __init__(self, folder: Path, loop: str) -> None:
        self._folder, self._loop = folder, loop

    def load(self, key: Any) -> Any:
        try:
            saved = self._path(key).read_bytes()
        except OSError:
            return None
        checksum, content = saved[:_CHECKSUM_BYTES], saved[_CHECKSUM_BYTES:]
        # Damaged machine code would crash the process.
        return pickle.loads(content) if checksum == xxhash.xxh64_digest(content) else None

    def save(self, key: Any, entry: Any) -> None:
        content = serialize.dumps(entry)
        with replacing(self._path(key)) as temporary:
            temporary.write_bytes(xxhash.xxh64_digest(content) + content)

    def _path(self, key: Any) -> Path:
        digest = xxhash.xxh64_hexdigest(repr((numba.__version__, key)).encode())
        return self._folder / f"{self._loop}.{digest}.nbc"
