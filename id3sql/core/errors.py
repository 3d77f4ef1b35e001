"""The one exception for faults in the user's input, and the wording that its messages share."""

from __future__ import annotations

import difflib
from collections.abc import Iterable


class Id3SqlError(ValueError):
    """A fault in the user's input. The message names the column, the problem and the remedy."""


def listing(names: Iterable[object], most: int = 12) -> str:
    shown = [repr(name) for name in names]
    rest = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest


def suggestion(wanted: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or else lists them."""
    names = list(known)
    by_folded = {name.strip().casefold(): name for name in names}
    nearest = difflib.get_close_matches(wanted.strip().casefold(), by_folded, n=1)
    return f"Did you mean {by_folded[nearest[0]]!r}?" if nearest else f"Choose from {listing(names)}."


def source_changed() -> Id3SqlError:
    return Id3SqlError(
        "The table changed between two scans, so no tree would be right. It may use rand(), limit or a "
        "source that is being written. Save it as a table first, and fit on that."
    )


def not_utf8() -> Id3SqlError:
    return Id3SqlError(
        "A text column holds bytes that are not UTF-8. Read its source with the right encoding."
    )


def interrupt_behind(error: BaseException | None) -> KeyboardInterrupt | None:
    """Libraries such as Py4J answer Ctrl-C with errors of their own."""
    while error is not None and not isinstance(error, KeyboardInterrupt):
        error = error.__cause__ or error.__context__
    return error
