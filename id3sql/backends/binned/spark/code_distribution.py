"""Running id3sql's code on executors that need not have it installed."""

from __future__ import annotations

import functools
import hashlib
import io
import pickle
import tempfile
import uuid
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pyspark import cloudpickle

from id3sql.core.errors import Id3SqlError
from id3sql.io.spark.cancelling import is_connect

_PACKAGE = Path(__file__).parents[3]
# Spark Connect refuses a message of over 128 MiB, so a large payload is sent as a file.
_MAX_INLINE_BYTES = 32 * 2**20
_ERROR_MARKER = "id3sql fault: "


def distribute(session: Any, payload: Any) -> Callable[[], Any]:
    """A function that gives `payload` in a worker, having first made this very id3sql importable there.

    It is pickled by value, so it must not refer to any global of this module.
    """
    digest, archive = _archive()
    data: bytes | None = cloudpickle.dumps(payload, pickle.HIGHEST_PROTOCOL)
    assert data is not None
    name, fault = f"id3sql-{uuid.uuid4().hex}.bin", _ERROR_MARKER
    large = len(data) > _MAX_INLINE_BYTES
    if large:
        data = zlib.compress(data, 1)
    if is_connect(session) and len(data) > _MAX_INLINE_BYTES:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, name).write_bytes(data)
            session.addArtifacts(str(Path(folder, name)), file=True)
        data = None

    def load_payload() -> Any:
        import gc
        import hashlib
        import importlib.util
        import io
        import os
        import sys
        import tempfile
        import zipfile
        import zlib
        from pathlib import Path

        if getattr(sys.modules.get("id3sql"), "_digest", None) != digest:
            lacking = [each for each in ("numba", "xxhash") if importlib.util.find_spec(each) is None]
            if lacking:
                raise RuntimeError(
                    f"{fault}The Spark executors' Python ({sys.executable}) lacks {' and '.join(lacking)}. "
                    f"Run `pip install {' '.join(lacking)}` there; on Databricks, install id3sql with %pip."
                )
            for module in [each for each in sys.modules if each.partition(".")[0] == "id3sql"]:
                del sys.modules[module]
            spec = importlib.util.find_spec("id3sql")
            files = sorted(Path(spec.origin).parent.rglob("*.py")) if spec and spec.origin else []
            if hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest() != digest:
                # The application's own folder lets its workers share one copy, and Numba's cache in it.
                home = os.environ.get("SPARK_LOCAL_DIRS", "").split(",")[0]
                staging = tempfile.mkdtemp(dir=home if os.access(home, os.W_OK) else None)
                zipfile.ZipFile(io.BytesIO(archive)).extractall(staging)
                folder = os.path.join(home, f"id3sql-{digest[:16]}")
                try:
                    folder = folder if os.access(home, os.W_OK) else staging
                    os.rename(staging, folder)
                except OSError:  # Another worker was first.
                    pass
                sys.path.insert(0, folder)
                importlib.invalidate_caches()
            importlib.import_module("id3sql").__dict__["_digest"] = digest
        package = sys.modules["id3sql"].__dict__
        if len(sys.modules) > package.get("_n_modules", 0):
            # Spark collects garbage after each task, and would scan all of Numba and pandas each time.
            package["_n_modules"] = len(sys.modules)
            gc.freeze()
        content = data
        if content is None:
            from pyspark import SparkFiles

            content = Path(SparkFiles.get(name)).read_bytes()
        from id3sql.backends.binned.spark.pickling import loads

        return loads(zlib.decompress(content) if large else content)

    return load_payload


@contextmanager
def worker_errors() -> Iterator[None]:
    """Re-raise an `Id3SqlError` from a worker as itself, without Spark's stack traces."""
    try:
        yield
    except Exception as error:
        for line in str(error).splitlines():
            for marker in (f"RuntimeError: {_ERROR_MARKER}", "id3sql.core.errors.Id3SqlError: "):
                if marker in line:
                    raise Id3SqlError(line.partition(marker)[2].strip()) from None
        raise


@functools.cache
def _archive() -> tuple[str, bytes]:
    files = {file: file.read_bytes() for file in sorted(_PACKAGE.rglob("*.py"))}
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as zipped:
        for file, content in files.items():
            zipped.writestr(file.relative_to(_PACKAGE.parent).as_posix(), content)
    return hashlib.sha256(b"".join(files.values())).hexdigest(), archive.getvalue()
