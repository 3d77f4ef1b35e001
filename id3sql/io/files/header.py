"""Finding the header among a file's first rows, and naming the columns."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from id3sql.core.data.file_options import File, FileDefaults, option
from id3sql.core.errors import Id3SqlError, listing

_MAX_TITLE_ROWS = 50
_NUMBERED = re.compile(r"column[1-9]\d*")
_NUMBER_OR_DATE = re.compile(r"[+-]?[.,]?\d[\d.,:/eET +-]*")


class Row(NamedTuple):
    cells: list[str]
    first_line: int
    last_line: int

    @property
    def n_filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)


class Expected(NamedTuple):
    """The names that a header should hold, and what a model knows of its training file."""

    names: Collection[str]
    label: str | None
    defaults: FileDefaults


def folded(name: str) -> str:
    return name.strip().casefold()


def usual_width(rows: Sequence[Row]) -> int:
    widths = Counter(len(row.cells) for row in rows)
    return max(widths, key=lambda width: (widths[width], width))


def find_header(rows: Sequence[Row], file: File, expected: Expected) -> tuple[list[str], int]:
    """From the first non-empty rows: the columns' names, and the header's last line, or 0 if it has none."""
    if file.header:
        row = next((row for row in rows if row.first_line == file.header), None)
        if row is None:
            raise Id3SqlError(f"Line {file.header} of {file} is empty, so it cannot be the header.")
    elif file.header is not None:
        row = None
    elif file.names is not None:
        repeated = _count_matches(rows[0], {folded(name) for name in file.names})
        row = rows[0] if 2 * repeated > len(file.names) else None
    else:
        row = _row_that_names(rows, expected.names)
        may_have_none = expected.defaults.names or _NUMBERED.fullmatch(folded(expected.label or ""))
        if row is None and (not may_have_none or _looks_like_header(rows[0], rows[1:])):
            row = _first_full_row(rows, file, expected.names)

    width = len(row.cells) if row else usual_width(rows)
    if file.names is not None and len(file.names) != width:
        raise Id3SqlError(f"{file} has {width} columns, but {len(file.names)} names were given.")
    given = file.names or (row.cells if row else _names_by_position(width, file, expected.defaults))
    names = [name.strip() or unnamed(position) for position, name in enumerate(given)]
    if repeats := [name for name, count in Counter(names).items() if count > 1]:
        raise Id3SqlError(
            f"{file} has more than one column named {listing(repeats)}. Rename them in the file, or name "
            f"every column with {option('names', ['a', 'b', '...'])} and "
            f"{option('header', row.first_line if row else False)}."
        )
    return names, row.last_line if row else 0


def unnamed(position: int) -> str:
    """The name of a column under a blank header, which is the one that pandas gives it."""
    return f"Unnamed: {position}"


def respell(names: Sequence[str], expected: Collection[str]) -> list[str]:
    """`names`, with those that differ from an expected one only by case or outer spaces spelt like it."""
    present = set(names)
    absent = {folded(name): name for name in expected if name not in present}
    free = Counter(folded(name) for name in names if name not in expected)
    return [
        absent.get(folded(name), name) if name not in expected and free[folded(name)] == 1 else name
        for name in names
    ]


def _names_by_position(width: int, file: File, defaults: FileDefaults) -> Sequence[str]:
    """A later file has the training file's columns, with or without the label."""
    for names in (defaults.names, [name for name in defaults.names if name != defaults.label]):
        if len(names) == width:
            return names
    if defaults.names and file.header is None:
        raise Id3SqlError(
            f"{file} has no header and {width} columns, but the training file had {len(defaults.names)} "
            f"with its label. Name the columns with {option('names', [*defaults.names[:2], '...'])}."
        )
    return [f"column{number + 1}" for number in range(width)]


def _row_that_names(rows: Sequence[Row], expected: Collection[str]) -> Row | None:
    wanted = {folded(name) for name in expected}
    width = usual_width(rows)
    candidates = []
    for position, row in enumerate(rows[:_MAX_TITLE_ROWS]):
        named = [column for column, cell in enumerate(row.cells) if folded(cell) in wanted]
        if not named:
            continue
        # A name may also be a value: `spam` under the header `spam`, or a class given as the label.
        others = [*rows[:position], *rows[position + 1 :]]
        under_data = any(2 * above.n_filled > width for above in rows[:position])
        doubtful = under_data or all(_recurs(row, column, others) for column in named)
        if not (doubtful and _looks_like_data(row, others)):
            candidates.append(row)
    return max(
        candidates, key=lambda row: (_count_matches(row, wanted), 2 * row.n_filled > width), default=None
    )


def _first_full_row(rows: Sequence[Row], file: File, expected: Collection[str]) -> Row:
    width = usual_width(rows)
    # With no name to look for, a row that is only half full may well be the header, as `,a` is.
    least = width + bool(expected)
    position = next((position for position, row in enumerate(rows) if 2 * row.n_filled >= least), 0)
    row = rows[position]
    if _looks_like_data(row, rows[position + 1 :]):
        absent = f", and no line names {listing(expected, 3)}" if expected else ""
        raise Id3SqlError(
            f"{file} seems to have no header: line {row.first_line} looks like data{absent}. "
            f"Name the columns with {option('names', ['a', 'b', '...'])}, or pass --no-header to call them "
            f"column1 to column{width}. If that line is the header, pass --header {row.first_line}."
        )
    return row


def _count_matches(row: Row, wanted: set[str]) -> int:
    return len(wanted.intersection(map(folded, row.cells)))


def _recurs(row: Row, column: int, others: Sequence[Row]) -> bool:
    return any(other.cells[column : column + 1] == [row.cells[column]] for other in others)


def _looks_like_header(row: Row, others: Sequence[Row]) -> bool:
    """Whether none of its cells is like a value, though some column below holds only numbers or repeats."""
    if any(_is_like_value(row, column, others) for column, cell in enumerate(row.cells) if cell.strip()):
        return False
    for column in zip(*(other.cells for other in others), strict=False):
        counts = Counter(map(str.strip, column))
        if all(map(_NUMBER_OR_DATE.fullmatch, counts)) or (len(column) >= 10 and min(counts.values()) > 1):
            return True
    return False


def _is_like_value(row: Row, column: int, others: Sequence[Row]) -> bool:
    return bool(_NUMBER_OR_DATE.fullmatch(row.cells[column].strip())) or _recurs(row, column, others)


def _looks_like_data(row: Row, others: Sequence[Row]) -> bool:
    like_values = sum(
        _is_like_value(row, column, others) for column, cell in enumerate(row.cells) if cell.strip()
    )
    return 2 * like_values > row.n_filled
