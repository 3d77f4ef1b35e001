"""The user's own columns, as an exported query reads them."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from id3sql.core.data.bins import Feature
from id3sql.core.data.conversion import as_fitted
from id3sql.core.data.file_options import FileDefaults
from id3sql.core.data.strings import texts
from id3sql.core.errors import Id3SqlError
from id3sql.core.sql import literals
from id3sql.core.sql.dialects import Dialect
from id3sql.queries.predicates import Columns, SqlColumn


def own_columns(
    dialect: Dialect,
    features: Iterable[Feature],
    file: FileDefaults,
    reference: Callable[[str], str] | None = None,
) -> Columns:
    """The features under the user's names, with the types that they had in training.

    So that ordinary tests stay easy to read, a column is cleaned only as far as the training `file` was,
    and only text that a collation could confuse is compared byte by byte.
    """
    padding, gap_words = dict(file.padding), dict(file.gap_words)
    reference = reference or functools.partial(literals.column_name, dialect)
    return {
        each.name: SqlColumn(
            dialect,
            _cleaned(
                dialect, each, reference(each.name), padding.get(each.name, ""), gap_words.get(each.name, ())
            ),
            each.type,
            each.has_lookalikes,
        )
        for each in features
    }


def _cleaned(dialect: Dialect, feature: Feature, cell: str, padding: str, gap_words: Iterable[str]) -> str:
    if padding == " ":
        cell = f"trim({cell})"
    elif padding:
        cell = dialect.trim.format(cell, literals.text(dialect, padding))
    for gap in _as_values(gap_words, feature):
        cell = f"nullif({cell}, {literals.literal(dialect, gap)})"
    spellings = feature.column.spellings
    if spellings and len(spellings.gap_categories) == 1:  # Loaders take a category such as NA for a gap.
        cell = f"coalesce({cell}, {literals.text(dialect, spellings.gap_categories[0])})"
    return cell


def _as_values(words: Iterable[str], feature: Feature) -> Iterator[Any]:
    """Those that a column of the feature's type can hold: -999 among numbers, but not `unknown`."""
    for word in words:
        with contextlib.suppress(Id3SqlError):
            yield from as_fitted(texts([word]), feature.column).drop_null().to_pylist()
