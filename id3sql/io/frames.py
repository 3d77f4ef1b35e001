"""The column types of pandas and Polars that Arrow has no plain form for."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from id3sql.core.data.columns import unsupported


def pandas_to_arrow(name: str, series: Any, as_text: bool = False) -> pa.Array:
    """With `as_text`, a mix of words and numbers, as JSON gives for `1` and `3+`, is text."""
    import pandas as pd

    if as_text and series.dtype == object:
        with suppress(pa.ArrowException, UnicodeError, OverflowError, TypeError):
            array = pa.array(series, from_pandas=True)
            if array.type == pa.string():  # No need to look for a mix.
                return array
        if pd.api.types.infer_dtype(series).startswith("mixed"):
            series = series.map(lambda cell: str(cell) if pd.api.types.is_scalar(cell) else cell, "ignore")
    if series.dtype == np.float64 and len(series) and not np.isnan(series.iloc[0]):
        return pa.array(series.to_numpy())  # NaN is missing as it is, so no pass need look for it.
    try:
        return pa.array(_plain(series), from_pandas=True)
    except UnicodeError as error:
        raise unsupported(name, "text that is not valid Unicode") from error
    except (pa.ArrowException, OverflowError, TypeError) as error:
        raise unsupported(name, f"values of mixed or unknown types ({error.args[0]})") from error


def _plain(series: Any) -> Any:
    """Intervals become ordered categories of text, and periods the times at which they start."""
    import pandas as pd

    if isinstance(series.dtype, pd.SparseDtype):
        return series.sparse.to_dense()
    if isinstance(series.dtype, pd.PeriodDtype):
        return series.dt.to_timestamp()
    if isinstance(series.dtype, pd.IntervalDtype):
        series = series.astype(pd.CategoricalDtype(ordered=True))
    levels = series.dtype.categories if isinstance(series.dtype, pd.CategoricalDtype) else None
    if levels is not None and levels.inferred_type in ("interval", "mixed-integer"):  # Or 1, 2 and "3+".
        return series.cat.rename_categories(list(map(str, levels)))
    if isinstance(levels, pd.PeriodIndex):
        return series.cat.rename_categories(levels.to_timestamp())
    return series


def polars_to_arrow(frame: Any) -> pa.Table:
    """Arrow has no 128-bit integers. They become 64-bit ones, or floats if some would not fit."""
    import polars

    for name, dtype in frame.schema.items():
        if str(dtype) in ("Int128", "UInt128"):
            wide = frame[name]
            narrow = wide.cast(polars.Int64, strict=False)
            fits = narrow.null_count() == wide.null_count()
            frame = frame.with_columns(narrow if fits else wide.cast(polars.Float64))
    return frame.to_arrow()
