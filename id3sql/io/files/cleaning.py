"""What the reader cleans out of a column. A database that loads the same file still holds it."""

from __future__ import annotations

import pyarrow as pa
import pyarrow.compute as pc

from id3sql.core.data.file_options import Spelling
from id3sql.core.data.strings import texts


class Cleaning:
    """`padding` has the kinds of space found around cells, and `gap_words` those read as missing."""

    def __init__(self, spelling: Spelling) -> None:
        self.padding: set[str] = set()
        self.gap_words: set[str] = set()
        self._missing = texts(["", *map(str.strip, spelling.missing)])

    def observe(self, cells: pa.Array) -> None:
        trimmed = pc.utf8_trim_whitespace(cells)
        self.gap_words.update(trimmed.filter(pc.is_in(trimmed, value_set=self._missing)).unique().to_pylist())
        is_padded = _differ(cells, trimmed)
        while pc.any(is_padded).as_py():  # Each round finds another kind of space, so there are few.
            cells, trimmed = cells.filter(is_padded), trimmed.filter(is_padded)
            self.padding.update(cells[0].as_py().replace(trimmed[0].as_py(), "", 1))
            is_padded = _differ(pc.utf8_trim(cells, "".join(self.padding)), trimmed)


def _differ(cells: pa.Array, trimmed: pa.Array) -> pa.Array:
    return pc.not_equal(pc.binary_length(cells), pc.binary_length(trimmed))
