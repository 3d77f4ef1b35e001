"""Where a command's words go: results to stdout or a file, notes to stderr."""

from __future__ import annotations

import contextlib
import io
import json
import logging
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import click

from id3sql.cli.wording import in_flags
from id3sql.core.atomic import replacing
from id3sql.core.errors import Id3SqlError
from id3sql.io.database.drivers import path_of


class _Notes(logging.Handler):
    """Prints each note once, however often a command opens its file."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._printed: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if record.getMessage() not in self._printed:
            self._printed.add(record.getMessage())
            note(in_flags(record.getMessage()))


@contextlib.contextmanager
def prepare_console() -> Iterator[None]:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # Redirected output is a file, which must not depend on the locale.
            stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="backslashreplace")
    log, notes = logging.getLogger("id3sql"), _Notes()
    log.addHandler(notes)
    try:
        yield
    finally:
        log.removeHandler(notes)


def binary_stdout() -> contextlib.AbstractContextManager[IO[bytes]]:
    if isinstance(sys.stdout.buffer, io.RawIOBase):
        # Under PYTHONUNBUFFERED, a write may stop part-way without an error.
        return open(sys.stdout.fileno(), "wb", closefd=False)
    return contextlib.nullcontext(sys.stdout.buffer)


def note(sentence: str) -> None:
    sys.stdout.flush()
    click.echo(sentence, err=True)


def emit(text: str, path: str | None = None) -> None:
    text = text if text.endswith("\n") else text + "\n"
    if path is None or path == "-":
        sys.stdout.write(text)
        return
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def json_text(result: object) -> str:
    from id3sql.io.writing import json_ready

    return json.dumps(json_ready(result), ensure_ascii=False, indent=2)


def check_output(path: str | None, *inputs: str | None) -> None:
    """Refuse, before any work is done, an output that cannot be written or that would destroy an input."""
    if path is None or path == "-":
        return
    target = Path(os.path.expanduser(path))
    if "://" in path:
        raise Id3SqlError(f"Cannot write {path}: give a local path.")
    if target.is_dir():
        raise Id3SqlError(f"Cannot write {path!r}: it is a folder. Give a file's name.")
    if not target.parent.is_dir():
        raise Id3SqlError(f"Cannot write {path}: there is no folder {target.parent}.")
    for source in (str(path_of(each)) for each in inputs if each):
        if target.is_file() and _is_same_file(source, target):
            raise Id3SqlError(f"The output {path} is also an input. Choose another name.")
        if (
            os.path.isdir(source)
            and target.suffix != ".json"
            and Path(source).resolve() in target.resolve().parents
        ):
            raise Id3SqlError(f"The output {path} is inside the input folder {source}. Choose another place.")


def _is_same_file(source: str, target: Path) -> bool:
    try:
        status = os.fstat(sys.stdin.fileno()) if source == "-" else os.stat(source)
    except OSError:
        return False
    return os.path.samestat(status, target.stat())
