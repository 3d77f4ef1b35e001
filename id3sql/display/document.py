"""Headings, paragraphs, code and tables that render as text or HTML. All their escaping happens here."""

from __future__ import annotations

import html
import textwrap
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from importlib import resources
from typing import Protocol

from id3sql.display.wording import cell_width, markup, printable

_LINE_WIDTH = 110


class Element(Protocol):
    def text(self) -> str: ...

    def html(self) -> str: ...


@dataclass(frozen=True)
class Heading:
    words: str
    minor: bool = False

    def text(self) -> str:
        words = printable(self.words)
        return f"{words}\n{('-' if self.minor else '=') * min(cell_width(words), _LINE_WIDTH)}"

    def html(self) -> str:
        tag = "h4" if self.minor else "h3"
        return f"<{tag}>{markup(self.words)}</{tag}>"


class Lines:
    def __init__(self, *lines: str) -> None:
        self.lines = lines

    def text(self) -> str:
        return "\n".join(
            textwrap.fill(printable(line), _LINE_WIDTH, subsequent_indent="  ", break_on_hyphens=False)
            for line in self.lines
        )

    def html(self) -> str:
        return f"<p>{'<br>'.join(map(markup, self.lines))}</p>"


@dataclass(frozen=True)
class Code:
    source: str

    def text(self) -> str:
        return "\n".join(map(printable, self.source.split("\n")))

    def html(self) -> str:
        return f"<pre>{html.escape(self.text())}</pre>"


@dataclass(frozen=True)
class TextTable:
    """Without a `header`, a list of facts. Columns in `words` are left-aligned, the others right-aligned."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    words: Collection[int] = (0,)

    def text(self) -> str:
        lines = [list(map(printable, row)) for row in (self.header, *self.rows) if row]
        widths = [max(map(cell_width, column)) for column in zip(*lines, strict=True)]
        for line in lines:
            for index, (cell, width) in enumerate(zip(line, widths, strict=True)):
                padding = " " * (width - cell_width(cell))
                line[index] = cell + padding if index in self.words else padding + cell
        return "\n".join("  ".join(line).rstrip() for line in lines)

    def html(self) -> str:
        head = f"<thead>{self._row('th', self.header)}</thead>" if self.header else ""
        body = "".join(self._row("td", row) for row in self.rows)
        kind = "figures" if self.header else "facts"
        return f'<div class="wide"><table class="{kind}">{head}<tbody>{body}</tbody></table></div>'

    def _row(self, tag: str, cells: Sequence[str]) -> str:
        kinds = (' class="words"' if index in self.words else "" for index in range(len(cells)))
        written = (f"<{tag}{kind}>{markup(cell)}</{tag}>" for kind, cell in zip(kinds, cells, strict=True))
        return f"<tr>{''.join(written)}</tr>"


def facts(pairs: Sequence[tuple[str, str]]) -> TextTable:
    return TextTable((), pairs, words=(0, 1))


def as_text(elements: Iterable[Element]) -> str:
    parts = []
    for element in elements:
        if text := element.text():  # A chart has none.
            parts += [text, "\n" if isinstance(element, Heading) else "\n\n"]
    return "".join(parts[:-1])


def as_html(elements: Iterable[Element]) -> str:
    return "\n".join(element.html() for element in elements)


def fragment(body: str) -> str:
    """For a notebook's cell. It takes the page's colours, so it suits any theme."""
    return f'<div class="id3sql"><style>{asset("document.css")}</style>\n{body}\n</div>'


def asset(name: str) -> str:
    return resources.files("id3sql.display").joinpath(name).read_text(encoding="utf-8")
