"""The library's messages name Python options. On the command line the same remedies are flags."""

from __future__ import annotations

import dataclasses
import re
import shlex

from id3sql.core.options import Options

_NAMES = [
    *(field.name for field in dataclasses.fields(Options)),
    "learner",
    "output",
    "on_unseen",
    "positive",
    "threshold",
]
_KEYWORD = re.compile(
    rf"(?<![\w'\"])({'|'.join(_NAMES)})=(?:\[?'([^',]*)'\]?(?!, ')|\[?(\.\.\.|[\d.]*\d)\]?)"
)
_PYTHON_ASIDE = re.compile(r" \(in Python, .*?\)(?=[.,: ]|$)")

# Results hold users' text, so only these whole hints are rewritten there.
_HINTS = (
    (
        r"print\(model\.to_text\(\)\), or id3sql show MODEL\.json\.$",
        "save it with -o m.json, then id3sql show m.json.",
    ),
    (r"strategy='sql'(?= makes (them )?all by SQL\.$)", "--strategy sql"),
    (r"; show_work\(data, max_nodes=\d+\) shows all\.$", "."),
)


def without_python(result: str) -> str:
    for hint, replacement in _HINTS:
        result = re.sub(hint, replacement, result, flags=re.MULTILINE)
    return result


def in_flags(message: str) -> str:
    return _KEYWORD.sub(_as_flag, _PYTHON_ASIDE.sub("", message))


def _as_flag(keyword: re.Match[str]) -> str:
    name, text, number = keyword.groups()
    return f"--{name.replace('_', '-')} {number or shlex.quote(text)}"
