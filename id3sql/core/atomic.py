"""Writing a file so that a failure leaves the earlier one whole."""

from __future__ import annotations

import errno
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from id3sql.core.errors import Id3SqlError

# How a file system says that it has no fsync.
_NO_FSYNC = (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP)


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path with the same extension, which replaces `path` if the block succeeds."""
    target = Path(os.path.expanduser(path))
    if target.exists() and not target.is_file() and not target.is_dir():
        yield target  # A pipe or a device, such as /dev/stdout, must stay what it is.
        return
    target = target.resolve()
    temporary = target.with_name(f".{uuid.uuid4().hex[:8]}.{target.name}")
    try:
        if target.is_file():
            _create_like(target, temporary)
        yield temporary
        _flush_to_disk(temporary)
        temporary.replace(target)
    except OSError as error:
        raise Id3SqlError(f"Cannot write {os.fspath(path)}: {error.strerror or error}.") from error
    finally:
        if temporary.exists():
            temporary.unlink()


def _create_like(target: Path, temporary: Path) -> None:
    """An empty file with the target's permissions, so that private content is never readable."""
    temporary.touch(exist_ok=False)
    if temporary.stat().st_mode != target.stat().st_mode:  # Object stores have one mode, and refuse chmod.
        shutil.copymode(target, temporary)


def _flush_to_disk(temporary: Path) -> None:
    # Databricks Volumes may refuse to open a finished file for writing. Only Windows needs that for fsync.
    with temporary.open("rb+" if os.name == "nt" else "rb") as written:
        try:
            os.fsync(written.fileno())
        except OSError as error:
            if error.errno not in _NO_FSYNC:
                raise
