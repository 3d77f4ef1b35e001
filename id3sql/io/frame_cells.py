"""Short cuts from the commonest pandas columns to the cells that a model reads.

Going through Arrow costs more than the prediction: for each column on few rows, and for each Python string
on many. Any other column, and any value that the model does not spell just so, still goes that way.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from id3sql.core.data.columns import (
    MISSING_INTEGER,
    NUMBER_TYPES,
    Categories,
    Cells,
    Column,
    to_arrow,
    to_cells,
    to_numpy,
)
from id3sql.core.data.conversion import as_fitted
from id3sql.core.data.spellings import Spellings
from id3sql.io.frames import pandas_to_arrow

Reader = Callable[[slice], Cells]  # The cells of some rows.
_FEW_ROWS = 100
_SAMPLE_ROWS = 50_000
_codes_by_text: weakref.WeakKeyDictionary[Spellings, dict[str, int]] = weakref.WeakKeyDictionary()


def column_values(frame: pd.DataFrame, index: int) -> Any:
    """A column's NumPy or pandas array. The public way builds a Series, which takes ten times as long."""
    if hasattr(pd.DataFrame, "_get_column_array"):
        return frame._get_column_array(index)  # type: ignore[operator]
    series = frame.iloc[:, index]
    return series.to_numpy() if isinstance(series.dtype, np.dtype) else series.array


def quick_reader(values: Any, column: Column) -> Reader | None:
    """None if the column has no short cut."""
    is_plain = isinstance(values, np.ndarray)
    if is_plain and column.type in NUMBER_TYPES and not column.categorical:
        if values.dtype.kind == "f" and values.itemsize <= 8:
            return lambda rows: values[rows].astype(np.float64, copy=False)
        if values.dtype.kind == "i":
            return lambda rows: np.maximum(values[rows], MISSING_INTEGER + 1, dtype=np.int64)
    if column.spellings is None:
        return None
    if isinstance(values, pd.Categorical):
        return _category_reader(values, column.spellings)
    if not (values.dtype == object if is_plain else isinstance(values.dtype, pd.StringDtype)):
        return None
    if len(values) <= _FEW_ROWS:
        return _reader_of(_exact_cells(values.tolist(), column.spellings))
    if is_plain or values.dtype.storage == "python":
        return _object_reader(np.ascontiguousarray(values), column, column.spellings)
    return None


def _exact_cells(texts: list[Any], spellings: Spellings) -> Categories | None:
    """In the model's own numbering; None unless each is a gap, or a category as the model spells it."""
    known = _codes_by_text.get(spellings)
    if known is None:
        known = {text: code for code, text in enumerate(spellings.categories.to_pylist(), 1)}
        _codes_by_text[spellings] = known
    codes = []
    for text in texts:
        if type(text) is str and text in known:
            codes.append(known[text])
        elif text is None or text is pd.NA or (type(text) is float and text != text):
            codes.append(0)
        else:
            return None
    return Categories(np.array(codes, np.uint8 if len(known) < 2**8 else np.uint32), spellings.categories)


def _category_reader(values: pd.Categorical, spellings: Spellings) -> Reader | None:
    indices, levels = values.codes, values.categories
    if len(levels) > len(values) + _FEW_ROWS:
        return _reader_of(_exact_cells(np.asarray(values, object).tolist(), spellings))
    by_level = _exact_cells([*levels.tolist(), None], spellings)  # A gap's index is -1.
    if by_level is None:
        return None
    return lambda rows: Categories(by_level.indices.take(indices[rows]), by_level.values)


def _object_reader(objects: np.ndarray, column: Column, spellings: Spellings) -> Reader | None:
    """Equal cells often share one string. Then addresses tell the cells apart, and each is read once."""
    addresses = to_arrow(np.frombuffer(objects.data, np.uintp))
    if len(objects) > _SAMPLE_ROWS and 2 * len(addresses[:_SAMPLE_ROWS].unique()) > _SAMPLE_ROWS:
        return None
    encoded = addresses.dictionary_encode()
    if 2 * len(encoded.dictionary) > len(objects):
        return None
    indices = to_numpy(encoded.indices)
    distinct = objects.take(_first_rows(indices, len(encoded.dictionary)))
    cells: Any = _exact_cells(distinct.tolist(), spellings)
    if cells is None:
        array = pandas_to_arrow(column.name, pd.Series(distinct, dtype=object), as_text=True)
        cells = to_cells(as_fitted(array, column), column)
    return _reader_of(Categories(cells.indices.take(indices), cells.values))


def _reader_of(cells: Categories | None) -> Reader | None:
    return None if cells is None else lambda rows: Categories(cells.indices[rows], cells.values)


def _first_rows(indices: np.ndarray, count: int) -> np.ndarray:
    """Where each index first comes. Arrow numbers values in that order, and the first rows often have all."""
    highest = np.maximum.accumulate(indices[: 100 * count])
    if highest[-1] < count - 1:
        highest = np.maximum.accumulate(indices)
    return np.searchsorted(highest, np.arange(count, dtype=highest.dtype))
