"""Numba's disk cache, made harmless: if it is damaged or full, the loop is simply compiled again."""

from __future__ import annotations

import pickle
from contextlib import suppress
from typing import Any

import xxhash
from numba.core import caching, serialize


class _CheckedEntries(caching.CompileResultCacheImpl):
    """Each entry has a checksum, since damaged machine code would crash the process."""

    def reduce(self, compiled: Any) -> tuple[int, bytes]:
        content = serialize.dumps(super().reduce(compiled))
        return xxhash.xxh64_intdigest(content), content

    def rebuild(self, target_context: Any, entry: tuple[int, bytes]) -> Any:
        checksum, content = entry
        if checksum != xxhash.xxh64_intdigest(content):
            raise ValueError("The cached loop is damaged.")
        return super().rebuild(target_context, pickle.loads(content))


class CompileCache(caching.FunctionCache):
    _impl_class: Any = _CheckedEntries

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)
        except Exception:  # Unpickling a damaged file can raise anything.
            with suppress(OSError):
                self.flush()  # An empty index, which the next save can fill.
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(Exception):  # A full disk, or a damaged index that could not be replaced.
            super().save_overload(sig, data)
