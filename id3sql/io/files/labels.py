"""Which cells of a text label mean that the row has no label."""

from __future__ import annotations

import logging
import re

import pyarrow as pa
import pyarrow.compute as pc

from id3sql.core.data.file_options import option
from id3sql.core.data.strings import texts
from id3sql.core.errors import Id3SqlError, listing

_log = logging.getLogger(__name__)

# What programs write for a missing value. People name classes `none` and `-`, so those are not here.
_MARKS = texts(["NA", "?", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "\\N"])
# Beside classes like these, a mark may be one more class: North America, Namibia, or a character.
_LOOKALIKES = {"NA": re.compile(r"(?!NO|OK)[A-Z]{2}|EMEA|APAC|LATAM"), "?": re.compile(r"[!,.:;]")}
_MAX_CLASSES = 1000


class LabelCells:
    def __init__(self) -> None:
        self.marks: dict[str, None] = {}
        self._classes: dict[str, None] = {}

    def observe(self, cleaned: pa.Array) -> None:
        is_mark = pc.is_in(cleaned, value_set=_MARKS)
        self.marks.update(dict.fromkeys(cleaned.filter(is_mark).unique().to_pylist()))
        if len(self._classes) < _MAX_CLASSES:
            classes = cleaned.filter(pc.invert(is_mark)).drop_null().slice(0, 100 * _MAX_CLASSES).unique()
            self._classes.update(dict.fromkeys(classes.slice(0, _MAX_CLASSES).to_pylist()))

    def missing(self, column: str) -> tuple[str, ...]:
        """The marks for a missing label that the column holds. One that may well be a class is refused."""
        keeping = "list the label in --categorical (in Python, categorical=[...])"
        for mark in self.marks.keys() & _LOOKALIKES.keys():
            if other := next(filter(_LOOKALIKES[mark].fullmatch, self._classes), None):
                raise Id3SqlError(
                    f"{column} holds {mark!r}, which could be a missing label or a class like {other!r}. "
                    f"If it is missing, give {option('missing', [mark])}. If it is a class, {keeping}."
                )
        if self.marks:
            _log.warning(
                f"{column} has no label where it holds {listing(self.marks)}. For a class, {keeping}."
            )
        return tuple(sorted(self.marks))
