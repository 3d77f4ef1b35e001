"""Numba, imported and run only when a table is large enough to repay it.

Loops are plain functions. They allocate nothing, so they compile without reference counting, which
would otherwise cost more than the work on a small node.
"""

from __future__ import annotations

import functools
import hashlib
import threading
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

_SETTINGS: dict[str, Any] = {"_nrt": False, "error_model": "numpy"}
_unregistered: list[Callable[..., Any]] = []
_compiled: dict[Callable[..., Any], Callable[..., Any]] = {}
_lock = threading.Lock()


def compilable(function: Function) -> Function:
    """Let compiled loops call `function`, which stays an ordinary Python function too."""
    _unregistered.append(function)
    return function


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    import numba.extending

    with _lock:
        while _unregistered:
            numba.extending.register_jitable(**_SETTINGS)(_unregistered.pop())
        if function not in _compiled:
            # Numba's disk cache watches one file only; the digest in the name makes it watch them all.
            twin = types.FunctionType(function.__code__, function.__globals__)
            twin.__qualname__ = f"{function.__name__}_{_loops_digest()}"
            try:
                _compiled[function] = numba.njit(cache=True, nogil=True, **_SETTINGS)(twin)
            except RuntimeError:  # Nowhere to write the cache.
                _compiled[function] = numba.njit(nogil=True, **_SETTINGS)(twin)
        return _compiled[function]


@functools.cache
def _loops_digest() -> str:
    sources = (path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
    loops = b"".join(source for source in sources if b"from id3sql.compiling import" in source)
    return hashlib.sha256(loops).hexdigest()[:12]
