"""Writing a file so that a failure leaves the earlier one whole."""

from __future__ import annotations

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from id3sql.errors import Id3SqlError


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
        draft.touch()
        if target.is_file():
            shutil.copymode(target, draft)
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        draft.replace(target)
    except OSError as error:
        raise Id3SqlError(f"Cannot write {os.fspath(path)}: {error.strerror or error}.") from error
    finally:
        if draft.exists():
            draft.unlink()
