"""Numbers and users' text, written the same way in every display."""

from __future__ import annotations

import html
import math
import unicodedata
from collections.abc import Iterable, Sequence

from id3sql.core.model.conditions import show

MAX_VALUES = 8  # Of a set of categories, before "and 12 more".


def printable(text: str) -> str:
    """Control characters are spelled out: a terminal would obey them, and XML forbids them."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def markup(text: str) -> str:
    return html.escape(printable(text))


def cell_width(text: str) -> int:
    """The cells that text takes on a terminal."""
    if text.isascii():
        return len(text)
    return sum(
        0 if unicodedata.combining(each) else 2 if unicodedata.east_asian_width(each) in "WF" else 1
        for each in text
    )


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def count(rows: float) -> str:
    """Weights can make a count fractional."""
    return f"{rows:,.0f}" if rows == int(rows) or rows >= 1000 else f"{rows:.4g}"


def counted(number: float, noun: str, plural: str = "") -> str:
    return f"{count(number)} {noun if number == 1 else plural or noun + 's'}"


def percent(share: float | None) -> str:
    """Near 0% and 100%, it keeps two digits of the distance to them."""
    if share is None or math.isnan(share):
        return "-"
    if share in (0, 1):
        return f"{share:.0%}"
    distance = min(share, 1 - share)
    if not 0 < distance < 0.00995:
        return f"{share:.1%}"
    if distance < 1e-10:
        return "<0.00000001%" if share < 0.5 else ">99.99999999%"
    return f"{100 * share:.{1 - math.floor(math.log10(100 * distance))}f}".rstrip("0") + "%"


def ratio(value: float) -> str:
    return "-" if math.isnan(value) else f"{value:,.2f}"


def amount(value: float | None, spread: float = 0.0) -> str:
    """A figure in the label's units: four digits, or more where values differ by only a small `spread`."""
    if value is None or math.isnan(value):
        return "-"
    size = abs(value)
    extra = min(max(math.floor(math.log10(size / spread)) - 1, 0), 11) if size and spread > 0 else 0
    if not 1e-4 <= size < 1e15:
        return f"{value + 0.0:.{4 + extra}g}"
    text = f"{value:,.{max(3 + extra - math.floor(math.log10(size)), 0)}f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


def decimals(value: float | None) -> str:
    """A gain or a score: four places, unless those would hide it. Rounding noise is zero."""
    if value is None or math.isnan(value):
        return "-"
    return "0.0000" if abs(value) < 1e-12 else f"{value:.4f}" if abs(value) >= 1e-4 else f"{value:.2e}"


def some_of(items: Sequence[str], most: int, separator: str = ", ") -> str:
    more = len(items) - most
    return separator.join([*items[:most], *([f"and {more:,} more"] if more > 0 else [])])


def class_names(classes: Iterable[object]) -> list[str]:
    return [printable(show(each)) for each in classes]
