"""Writing a file so that a failure leaves the earlier one whole."""

from __future__ import annotations

import errno
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from id3sql.errors import Id3SqlError

# How a file system says that it has no fsync.
_NO_FSYNC = (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP)


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a draft's path, with the same ending; the draft replaces `path` if the block succeeds."""
    target = Path(os.path.expanduser(path))
    if target.exists() and not target.is_file() and not target.is_dir():
        yield target  # A pipe or a device, such as /dev/stdout, must stay what it is.
        return
    target = target.resolve()
    draft = target.with_name(f".{uuid.uuid4().hex[:8]}.{target.name}")
    try:
        if target.is_file():
            _create_like(target, draft)
        yield draft
        _flush_to_disk(draft)
        draft.replace(target)
    except OSError as error:
        raise Id3SqlError(f"Cannot write {os.fspath(path)}: {error.strerror or error}.") from error
    finally:
        if draft.exists():
            draft.unlink()


def _create_like(target: Path, draft: Path) -> None:
    """An empty draft with the target's permissions, so that private content is never readable."""
    draft.touch(exist_ok=False)
    if draft.stat().st_mode != target.stat().st_mode:  # Object stores have one mode, and refuse chmod.
        shutil.copymode(target, draft)


def _flush_to_disk(draft: Path) -> None:
    # Databricks Volumes may refuse to open a finished file for writing. Only Windows needs that for fsync.
    with draft.open("rb+" if os.name == "nt" else "rb") as written:
        try:
            os.fsync(written.fileno())
        except OSError as error:
            if error.errno not in _NO_FSYNC:
                raise
