"""Local resources: the memory limit, and DuckDB connections."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

_OWN_CGROUPS = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")


def usable_memory() -> int:
    """The bytes that this process may use: the machine's, or its container's limit if that is lower."""
    with suppress(AttributeError):  # Windows has no sysconf.
        return min([os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), *_cgroup_limits()])
    return 8 * 2**30


def default_memory_limit() -> int:
    return usable_memory() // 2


def _cgroup_limits() -> Iterator[int]:
    """Those of this process's control group and of its ancestors, since each of them applies."""
    for line in _read(_OWN_CGROUPS).splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers:  # Version 2.
            root, name = _CGROUP_ROOT, "memory.max"
        elif "memory" in controllers.split(","):
            root, name = _CGROUP_ROOT / controllers, "memory.limit_in_bytes"
        else:
            continue
        # A container may be told its path on the host, and yet see its own group as the root.
        own = Path(group.lstrip("/"))
        for folder in (own, *own.parents):
            limit = _read(root / folder / name)
            if limit.isdigit():  # No limit is written as "max".
                yield int(limit)


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes()).strip()
    except OSError:
        return ""


@contextmanager
def connect_duckdb(**settings: Any) -> Iterator[Any]:
    """A database that prints nothing and downloads nothing, and in which Ctrl-C is a KeyboardInterrupt."""
    import duckdb

    with duckdb.connect(config={"autoinstall_known_extensions": False, **settings}) as database:
        with suppress(duckdb.InvalidInputException):  # In Jupyter without ipywidgets; it is off there.
            database.execute("SET enable_progress_bar = false")
        try:
            yield database
        except RuntimeError as error:
            if str(error) != "Query interrupted":
                raise
            raise error.__cause__ or KeyboardInterrupt from None  # DuckDB 2 drops the cause.
