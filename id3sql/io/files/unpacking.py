"""Turning standard input, compressed files and other encodings into a plain file that can be reread."""

from __future__ import annotations

import codecs
import functools
import lzma
import os
import re
import shutil
import sys
import tempfile
import weakref
import zipfile
import zlib
from pathlib import Path
from typing import IO

import pyarrow as pa

from id3sql.core.data.file_options import File, format_by_ending, option
from id3sql.core.errors import Id3SqlError, listing, suggestion

_COMPRESSION_BY_SIGNATURE = {
    b"\x1f\x8b": "gzip",
    **{b"BZh%d1AY&SY" % level: "bz2" for level in range(1, 10)},
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\x04\x22\x4d\x18": "lz4",
    b"\xfd7zXZ\x00": "xz",
    b"PK\x03\x04": "zip",
}
_FORMAT_BY_SIGNATURE = {
    b"PAR1\x15": "parquet",
    b"PK\x03\x04": "excel",
    b"\xd0\xcf\x11\xe0": "excel",
    b'{"': "jsonl",
}
_START_CHARACTERS = 1 << 17
_ARFF_START = re.compile(r"(?i)(?:\s*%.*\n)*\s*@relation\s")
_NUMBER = r"[+-]?(?:[\d.]+(?:e[+-]?\d+)?|nan|inf(?:inity)?)"
_LIBSVM_LINE = re.compile(rf"(?i){_NUMBER}(?:\s+(?:qid|\d+):{_NUMBER})*")


class LocalFile:
    """A path on this machine. Made without one, it is a temporary file that lives as long as the object."""

    def __init__(self, path: Path | None = None) -> None:
        if path is None:
            descriptor, name = tempfile.mkstemp(prefix="id3sql-")
            os.close(descriptor)
            path = Path(name)
            weakref.finalize(self, path.unlink, missing_ok=True)
        self.path = path

    @classmethod
    def copied_from(cls, stream: IO[bytes]) -> LocalFile:
        copy = cls()
        with copy.path.open("wb") as target:
            shutil.copyfileobj(stream, target, 1 << 20)
        return copy

    def lines_in(self, n_bytes: int) -> int:
        """About how many lines take up so many bytes, judging by the file's start."""
        with self.path.open("rb") as stream:
            start = stream.read(1 << 20)
        return n_bytes * (start.count(b"\n") + 1) // (len(start) + 1) + 1

    def signature(self, meanings: dict[bytes, str]) -> str | None:
        with self.path.open("rb") as stream:
            start = stream.read(16)
        return next((meaning for mark, meaning in meanings.items() if start.startswith(mark)), None)


def unpack(file: File) -> tuple[LocalFile, str]:
    """The file's uncompressed bytes, in UTF-8 if they are text, and its format."""
    local = _locate(file)
    if local.path.is_dir():
        return local, "parquet"
    local = _decompress(local, file)
    format = file.format or local.signature(_FORMAT_BY_SIGNATURE)
    by_ending = format_by_ending(file.path) or "csv"
    is_text = (format or by_ending) not in ("parquet", "excel")
    if is_text and codecs.lookup(file.encoding or "utf-8").name != "utf-8":
        local = _transcode(local, file)
    return local, format or _format_by_lines(local) or by_ending


def undecodable(file: File) -> Id3SqlError:
    return Id3SqlError(
        f"{file} is not {file.encoding or 'UTF-8'} text. Name its encoding, as in "
        f"{option('encoding', 'cp1252')}: Western Windows saves cp1252, Chinese Windows gbk, "
        'and "Unicode text" is utf-16.'
    )


def _format_by_lines(local: LocalFile) -> str | None:
    with local.path.open(encoding="utf-8-sig", errors="replace") as text:
        start = text.read(_START_CHARACTERS)
    if _ARFF_START.match(start):
        return "arff"
    whole_entries = start if len(start) < _START_CHARACTERS else start.rpartition(" ")[0]
    lines = [line.partition("#")[0].strip() for line in whole_entries.splitlines()[:100]]
    is_libsvm = all(map(_LIBSVM_LINE.fullmatch, filter(None, lines))) and any(":" in line for line in lines)
    return "libsvm" if is_libsvm else None


def _locate(file: File) -> LocalFile:
    if file.is_stdin:
        if sys.stdin is None or sys.stdin.isatty():
            raise Id3SqlError("Nothing is piped to standard input. Pipe a table in, or give a file's path.")
        return _spool_stdin(sys.stdin.buffer)
    if "://" in str(file):
        raise Id3SqlError(
            f"{file} is not a local path. Download it, or read it on Spark "
            "with --engine spark (in Python, pass a Spark DataFrame)."
        )
    path = Path(file.path).expanduser()
    if not str(file) or not path.exists():
        neighbours = os.listdir(path.parent) if path.parent.is_dir() else []
        hint = suggestion(path.name, neighbours)
        raise Id3SqlError(f"There is no file {str(file)!r}." + (f" {hint}" if hint.endswith("?") else ""))
    return LocalFile(path) if path.is_file() or path.is_dir() else _spool_pipe(path)


# Standard input can be read only once, while a command may open its table several times.
@functools.lru_cache(maxsize=1)
def _spool_stdin(stream: IO[bytes]) -> LocalFile:
    return LocalFile.copied_from(stream)


def _spool_pipe(path: Path) -> LocalFile:
    with path.open("rb") as stream:
        return LocalFile.copied_from(stream)


def _decompress(local: LocalFile, file: File) -> LocalFile:
    compression = local.signature(_COMPRESSION_BY_SIGNATURE)
    if compression is None:
        return local
    try:
        if compression == "zip":
            return _unzip(local, file)
        with (
            lzma.open(local.path)
            if compression == "xz"
            else pa.input_stream(local.path, compression=compression) as stream
        ):
            return LocalFile.copied_from(stream)
    except (OSError, EOFError, RuntimeError, lzma.LZMAError, zipfile.BadZipFile, zlib.error) as error:
        raise Id3SqlError(f"Cannot unpack {file} as {compression}: {error}.") from error


def _unzip(local: LocalFile, file: File) -> LocalFile:
    with zipfile.ZipFile(local.path) as archive:
        members = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX/" not in name]
        if "[Content_Types].xml" in members or "mimetype" in members:
            return local  # A workbook is a zip archive too.
        if len(members) != 1:
            raise Id3SqlError(
                f"{file} holds {len(members)} files ({listing(members)}). Unpack the one to read."
            )
        with archive.open(members[0]) as stream:
            return LocalFile.copied_from(stream)


def _transcode(local: LocalFile, file: File) -> LocalFile:
    copy = LocalFile()
    try:
        with (
            local.path.open(encoding=file.encoding, newline="") as text,
            copy.path.open("w", encoding="utf-8", newline="") as target,
        ):
            shutil.copyfileobj(text, target)
    except UnicodeError:
        raise undecodable(file) from None
    return copy
