"""The library's messages name Python options. On the command line the same remedies are flags."""

from __future__ import annotations

import dataclasses
import re
import shlex

from id3sql.options import Options

_NAMES = [
    *(field.name for field in dataclasses.fields(Options)),
    "output",
    "on_unseen",
    "positive",
    "threshold",
]
_KEYWORD = re.compile(
    rf"(?<![\w'\"])({'|'.join(_NAMES)})=(?:\[?'([^',]*)'\]?(?!, ')|\[?(\.\.\.|[\d.]*\d)\]?)"
)
_PYTHON_ASIDE = re.compile(r" \(in Python, .*?\)(?=[.,: ]|$)")


def in_flags(message: str) -> str:
    return _KEYWORD.sub(_as_flag, _PYTHON_ASIDE.sub("", message))


def _as_flag(keyword: re.Match[str]) -> str:
    name, text, number = keyword.groups()
    return f"--{name.replace('_', '-')} {number or shlex.quote(text)}"
