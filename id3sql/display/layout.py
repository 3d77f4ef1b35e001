"""Where a picture's parts go. No font is at hand, so the widths of text are estimates, on the wide side."""

from __future__ import annotations

import unicodedata
from collections.abc import Mapping, Sequence

_GAP = 10
_EMS = {
    **dict.fromkeys("ijl.,:;'|! ", 0.32),
    **dict.fromkeys('frtI-()[]{}/\\"', 0.42),
    **dict.fromkeys("mwMW%@…", 1.0),
}


def text_width(text: str, size: float) -> float:
    return size * sum(map(_ems, text))


def clipped(text: str, size: float, width: float) -> str:
    fitting = _fitting(text, size, width)
    return text if fitting == len(text) else text[: _fitting(text, size, width - size)].rstrip() + "…"


def wrapped(text: str, size: float, width: float, max_lines: int) -> list[str]:
    """Lines break at a space if they can, and the last is clipped."""
    lines: list[str] = []
    while len(lines) < max_lines - 1 and (fitting := _fitting(text, size, width)) < len(text):
        space = text.rfind(" ", 3, fitting + 1)
        end = space if space > 0 else fitting
        lines.append(text[:end])
        text = text[end:].lstrip()
    return [*lines, clipped(text, size, width)]


def centres(children: Mapping[int, Sequence[int]], widths: Mapping[int, float]) -> dict[int, float]:
    """The x of each node, with the root at 0. `children` lists a parent before its children.

    Subtrees are pushed together until their outlines meet, as in Reingold and Tilford's layout.
    """
    outlines = {node: [(-width / 2, width / 2)] for node, width in widths.items()}  # By depth.
    offsets: dict[int, float] = {}
    for parent in reversed(list(children)):
        joined: list[tuple[float, float]] = []
        for child in children[parent]:
            outline = outlines.pop(child)
            overlaps = (right - left for (_, right), (left, _) in zip(joined, outline, strict=False))
            shift = offsets[child] = max(overlaps, default=0) + _GAP
            for depth, (left, right) in enumerate(outline):
                joined[depth : depth + 1] = [
                    (joined[depth][0] if depth < len(joined) else left + shift, right + shift)
                ]
        middle = (offsets[children[parent][0]] + offsets[children[parent][-1]]) / 2
        for child in children[parent]:
            offsets[child] -= middle
        outlines[parent] += [(left - middle, right - middle) for left, right in joined]
    found = {0: 0.0}
    for parent, below in children.items():
        found.update({child: found[parent] + offsets[child] for child in below})
    return found


def _ems(character: str) -> float:
    if character in _EMS:
        return _EMS[character]
    if character.isascii():
        return 0.76 if character.isupper() else 0.6
    if unicodedata.east_asian_width(character) in "WF":
        return 1.3 if unicodedata.category(character) == "So" else 1.02  # Emoji are wider than ideographs.
    return 0.85 if character.isupper() else 0.7


def _fitting(text: str, size: float, width: float) -> int:
    """How many characters fit."""
    for index, character in enumerate(text):
        width -= size * _ems(character)
        if width < 0:
            return index
    return len(text)
