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
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

Function = TypeVar("Function", bound=Callable[..., Any])

_SETTINGS: Any = {"_nrt": False, "error_model": "numpy"}
_unregistered: list[Callable[..., Any]] = []
_compiled: dict[Callable[..., Any], Callable[..., Any]] = {}
_entry_points: dict[tuple[Any, ...], Callable[..., Any]] = {}
_lock = threading.Lock()


def compilable(function: Function) -> Function:
    """Let compiled loops call `function`, which stays an ordinary Python function too."""
    _unregistered.append(function)
    return function


def prefetch(array: Any, row: Any) -> None:
    """When compiled, start to fetch a row of an array from memory, without waiting for it."""


def add_pair(cells: Any, index: Any, first: Any, second: Any) -> None:
    """Add to `cells[2 * index]` and the int64 after it. When compiled, that is one SIMD addition."""
    cells[2 * index] += first
    cells[2 * index + 1] += second


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function under `numba.njit`, cached on disk."""
    import numba.extending

    from id3sql.core.compile_cache import CompileCache

    with _lock:
        _register_intrinsics()
        while _unregistered:
            numba.extending.register_jitable(forceinline=True, **_SETTINGS)(_unregistered.pop())
        if function not in _compiled:
            # Numba's disk cache watches one file only; the digest in the name makes it watch them all.
            renamed = types.FunctionType(function.__code__, function.__globals__)
            renamed.__qualname__ = f"{function.__name__}_{_loops_digest()}"
            loop = numba.njit(nogil=True, **_SETTINGS)(renamed)
            with suppress(RuntimeError):  # Nowhere to write the cache.
                loop._cache = CompileCache(renamed)
            _compiled[function] = loop
        return _compiled[function]


def call_compiled(function: Callable[..., Any], *arguments: Any) -> Any:
    """Run a loop that takes named tuples, by the machine code for exactly these types.

    Numba's own dispatch, on Databricks' versions, confuses tuples that differ only in their first fields.
    """
    return _entry_point(function, arguments)(*arguments)


class CompiledLoops:
    """`call_compiled` for an owner whose arguments never change type, which spares checking them."""

    def __init__(self) -> None:
        self._by_function: dict[Callable[..., Any], Callable[..., Any]] = {}

    def __call__(self, function: Callable[..., Any], *arguments: Any) -> Any:
        if function not in self._by_function:
            self._by_function[function] = _entry_point(function, arguments)
        return self._by_function[function](*arguments)


def _entry_point(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Callable[..., Any]:
    import numba

    fields = (field for each in arguments for field in (each if isinstance(each, tuple) else [each]))
    key = (function, *map(_type_key, fields))
    if key not in _entry_points:
        loop: Any = compiled(function)
        _entry_points[key] = loop.compile(tuple(map(numba.typeof, arguments)))
    return _entry_points[key]


def _type_key(value: Any) -> Any:
    """All that decides a value's type in Numba, and far quicker to find."""
    return (value.dtype, value.ndim, value.flags.num) if isinstance(value, np.ndarray) else type(value)


def numba_is_loaded() -> bool:
    """Once it is, another loop costs little to compile or load."""
    return bool(_compiled)


@functools.cache
def _register_intrinsics() -> None:
    from llvmlite import ir
    from numba import int64, uint64, void
    from numba.core import cgutils
    from numba.extending import intrinsic, overload

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer, word = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer, word, word, word])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(hint, [builder.inttoptr(arguments[0], pointer), word(0), word(3), word(1)])
        return context.get_dummy_value()

    fetch: Any = intrinsic(lambda _, address: (void(address), emit))
    overload(prefetch, jit_options=_SETTINGS, strict=False)(
        lambda array, row: lambda array, row: fetch(np.int64(array.ctypes.data) + row * array.strides[0])
    )

    def emit_add(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        cells, index, *numbers = arguments
        kind = ir.VectorType(ir.IntType(64), 2)
        pair = kind(ir.Undefined)
        for lane, number in enumerate(numbers):
            pair = builder.insert_element(pair, number, ir.IntType(32)(lane))
        data = context.make_array(signature.args[0])(context, builder, cells).data
        cell = builder.gep(builder.bitcast(data, kind.as_pointer()), [index])
        builder.store(builder.add(builder.load(cell, align=8), pair), cell, align=8)
        return context.get_dummy_value()

    add: Any = intrinsic(lambda _, cells, index, first, second: (void(cells, uint64, int64, int64), emit_add))
    overload(add_pair, jit_options=_SETTINGS, strict=False)(
        lambda cells, index, first, second: (
            lambda cells, index, first, second: add(cells, index, first, second)
        )
    )


@functools.cache
def _loops_digest() -> str:
    sources = (path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py")))
    loops = b"".join(source for source in sources if b"from id3sql.core.compiling import" in source)
    return hashlib.sha256(loops).hexdigest()[:12]
