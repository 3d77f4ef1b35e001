"""Tables that live in this process or in a file: reading them, and answering in their own kind."""

from __future__ import annotations

import functools
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa

from id3sql.core.data.bins import Feature
from id3sql.core.data.columns import Cells, Column, block_rows, column_type, to_cells, to_numpy
from id3sql.core.data.conversion import as_fitted, batch_cells
from id3sql.core.data.file_options import NO_DEFAULTS, File, FileDefaults
from id3sql.core.data.ordered_levels import common_levels
from id3sql.core.errors import Id3SqlError
from id3sql.io.files.table import open_file
from id3sql.io.frames import pandas_to_arrow, polars_to_arrow
from id3sql.io.tasks import in_threads, row_slices

_MAX_TEXT_BYTES = 2**26  # In a block.
_THREADS_FROM_ROWS = 100_000  # For reading or copying a pandas table.
OnCells = Callable[[list[Cells], int], Any]  # Takes the columns of a batch, and its number of rows.


def library_of(data: Any) -> str:
    """The package that a table's class comes from, found without importing any."""
    return _library_of_class(type(data))  # type: ignore[arg-type]


@functools.lru_cache(maxsize=64)
def _library_of_class(own: type) -> str:
    packages = {kind.__module__.partition(".")[0] for kind in own.__mro__}
    return next((name for name in ("pyspark", "pandas", "polars", "pyarrow") if name in packages), "")


class Source(ABC):
    """A table of any kind, as far as its columns go."""

    names: list[str]
    file_defaults = NO_DEFAULTS

    @abstractmethod
    def arrow_type(self, name: str) -> pa.DataType: ...

    @abstractmethod
    def like(self, result: pa.Table) -> Any:
        """A small result, as the kind of table that the user expects back."""

    def plain_type(self, name: str) -> pa.DataType:
        """A column's type without any dictionary encoding, and with one type for all text."""
        arrow = self.arrow_type(name)
        plain = arrow.value_type if pa.types.is_dictionary(arrow) else arrow
        return pa.string() if self.type_of(name) == "text" else plain

    def type_of(self, name: str) -> str:
        return column_type(name, self.arrow_type(name))

    def is_category(self, name: str) -> bool:
        """Whether the table declares a column to be categories, as pandas does by its type `category`."""
        return pa.types.is_dictionary(self.arrow_type(name))

    def levels_of(self, name: str) -> pa.Array | None:
        """Lowest first, if the table declares a column to be ordered categories."""
        return None

    def zone_of(self, name: str) -> str:
        """The time zone of a timestamptz column."""
        return self.plain_type(name).tz


class LocalSource(Source):
    """An Arrow table; the base of the other local sources."""

    def __init__(self, table: pa.Table) -> None:
        self.table = table
        self.names = table.column_names

    def arrow_type(self, name: str) -> pa.DataType:
        return self.table.schema.field(name).type

    def levels_of(self, name: str) -> pa.Array | None:
        if not self.is_category(name) or not self.arrow_type(name).ordered:
            return None
        return common_levels(name, (chunk.dictionary for chunk in self._column(name).chunks))

    def _column(self, name: str) -> pa.ChunkedArray:
        return self.table[name]

    def read(self, names: Sequence[str]) -> Iterator[pa.Table | pa.RecordBatch]:
        return _slices(self.table.select(names))

    def map(self, function: Callable[[Any], Any], names: Sequence[str]) -> list[Any]:
        """A function's result for each batch of some columns, in order."""
        return in_threads(function, self.read(names))

    def map_cells(self, function: OnCells, columns: Sequence[Column], min_rows: int) -> list[Any]:
        """As `map`, on the columns as a model knows them. Fewer than `min_rows` do not repay a thread."""
        batches = self.read([column.name for column in columns])
        parts = (
            batch.slice(rows.start, rows.stop - rows.start)
            for batch in batches
            for rows in row_slices(len(batch), min_rows)
        )
        return in_threads(lambda part: function(batch_cells(part, columns), len(part)), parts)

    def whole(self) -> Any:
        return self.table

    def with_columns(self, added: pa.Table) -> Any:
        table = self.whole()
        for name, column in zip(added.column_names, added.columns, strict=True):
            table = table.append_column(name, column)
        return table

    def expect_columns(self) -> None:
        """Say that columns will be added, so that any copy that this needs can start now."""

    def with_predictions(self, added: pa.Table, labels: pa.Array | None) -> Any:
        """As `with_columns`. If there are `labels`, the first column has indices into them."""
        if labels is not None:
            added = added.set_column(0, added.column_names[0], labels.take(added.column(0)))
        return self.with_columns(added)

    def where(self, kept: np.ndarray) -> Any:
        return self.whole().filter(kept)

    def like(self, result: pa.Table) -> Any:
        return result


class PandasSource(LocalSource):
    """Columns are converted as they are needed, so that those of no use may hold anything."""

    _copy: Future[Any] | None = None

    def __init__(self, frame: Any, types: Mapping[str, str]) -> None:
        """`types` are those that a model needs, by column."""
        self.frame, self._types = frame, types
        self.names = [str(name) for name in frame.columns.tolist()]
        self._indices = {name: index for index, name in enumerate(self.names)}
        self._arrays: dict[str, pa.Array] = {}

    def arrow_type(self, name: str) -> pa.DataType:
        return self._array(name).type

    def read(self, names: Sequence[str]) -> Iterator[pa.Table]:
        arrays = [self._array(name) for name in names] or [pa.nulls(len(self.frame))]
        return _slices(pa.table(arrays, names=list(names) or [""]))

    def map_cells(self, function: OnCells, columns: Sequence[Column], min_rows: int) -> list[Any]:
        from id3sql.io.frame_cells import column_values, quick_reader

        n_rows, limits = len(self.frame), [block_rows(len(columns))]  # On the rows of a batch.

        def reader(column: Column) -> Callable[[slice], Cells]:
            if quick := quick_reader(column_values(self.frame, self._indices[column.name]), column):
                return quick
            array = self._array(column.name)
            limits.append(_rows_of_text(array.nbytes, len(array)))
            return lambda rows: to_cells(as_fitted(array[rows], column), column)

        readers = in_threads(reader, columns) if n_rows >= _THREADS_FROM_ROWS else list(map(reader, columns))
        return in_threads(
            lambda rows: function([read(rows) for read in readers], rows.stop - rows.start),
            row_slices(n_rows, min_rows, min(limits)),
        )

    def whole(self) -> Any:
        return self.frame

    def expect_columns(self) -> None:
        if len(self.frame) >= _THREADS_FROM_ROWS:  # The copy can take longer than a small tree's walk.
            thread = ThreadPoolExecutor(1)
            self._copy = thread.submit(self.frame.assign)
            thread.shutdown(wait=False)

    def with_columns(self, added: pa.Table) -> Any:
        return self.with_predictions(added, None)

    def with_predictions(self, added: pa.Table, labels: pa.Array | None) -> Any:
        import pandas as pd

        # A copy, lazy where pandas can: edits must not reach the input.
        frame, self._copy = self._copy.result() if self._copy else self.whole().assign(), None
        for count, (name, column) in enumerate(zip(added.column_names, added.columns, strict=True), 1):
            if count % 64 == 0:  # pandas warns of 100 blocks, and a copy joins them.
                frame = frame.copy()
            if count == 1 and labels is not None:  # Convert each label once, not once a row.
                values = labels.to_pandas().array.take(to_numpy(column.combine_chunks()))
            else:
                values = column.to_pandas().array
            if pa.types.is_dictionary(column.type):  # Plain text, in which equal cells share one string.
                values = pd.Series(np.asarray(values), frame.index, dtype=object)
            frame[name] = values
        return frame

    def where(self, kept: np.ndarray) -> Any:
        return self.whole()[kept]

    def like(self, result: pa.Table) -> Any:
        return result.to_pandas()

    def _column(self, name: str) -> pa.ChunkedArray:
        array = self._array(name)
        return array if isinstance(array, pa.ChunkedArray) else pa.chunked_array([array])

    def _array(self, name: str) -> pa.Array:
        if name not in self._arrays:
            series = self.frame.iloc[:, self._indices[name]]
            self._arrays[name] = pandas_to_arrow(name, series, as_text=self._types.get(name) == "text")
        return self._arrays[name]


class PolarsSource(LocalSource):
    def __init__(self, frame: Any) -> None:
        self.frame = frame.lazy().collect()
        super().__init__(polars_to_arrow(self.frame))

    def whole(self) -> Any:
        return self.frame

    def with_columns(self, added: pa.Table) -> Any:
        import polars

        columns = []
        for name, column in zip(added.column_names, added.columns, strict=True):
            if pa.types.is_dictionary(column.type):  # Plain text, in which equal cells share their bytes.
                encoded = column.combine_chunks()
                series = polars.Series(name, encoded.dictionary).gather(polars.Series(encoded.indices))
            else:
                series = self.like(added.select([name])).to_series()
            columns.append(series)
        return self.frame.hstack(columns)

    def like(self, result: pa.Table) -> Any:
        import polars

        return polars.from_arrow(result)


class FileSource(PandasSource):
    def __init__(self, file: File, **hints: Any) -> None:
        self.file = open_file(file, **hints)
        self.names, self.file_defaults = self.file.schema.names, self.file.defaults

    def arrow_type(self, name: str) -> pa.DataType:
        return self.file.schema.field(name).type

    def levels_of(self, name: str) -> pa.Array | None:
        return self.file.levels_of(name)

    def read(self, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        return self.file.batches(names)

    # These would need the frame, which is read only at the end.
    map_cells, expect_columns = LocalSource.map_cells, LocalSource.expect_columns

    def whole(self) -> Any:
        table = self.file.whole()
        frame = table.to_pandas()
        for index, column in enumerate(table.columns):
            if pa.types.is_integer(column.type) and column.null_count:  # As floats, they would be rounded.
                frame.isetitem(index, column.to_pandas(types_mapper=_nullable_integers).array)
        if self.file.index:
            return frame.set_index(self.file.index).rename_axis([None] * len(self.file.index))
        return frame


def _nullable_integers(arrow: pa.DataType) -> Any:
    import pandas as pd

    return pd.api.types.pandas_dtype(str(arrow).replace("uint", "UInt").replace("int", "Int"))


def local_source(data: Any, **file_hints: Any) -> LocalSource:
    """`file_hints` are those of `open_file`."""
    if isinstance(data, str | os.PathLike | File):
        return FileSource(data if isinstance(data, File) else File(data), **file_hints)
    library, is_table = library_of(data), hasattr(type(data), "columns")
    if library == "pandas" and is_table:
        return PandasSource(data, file_hints.get("types") or {})
    if library == "polars" and is_table:
        return PolarsSource(data)
    if isinstance(data, pa.Table | pa.RecordBatch):
        return LocalSource(pa.table(data))
    if isinstance(data, Mapping):
        raise Id3SqlError("data is a dict. Make a table of it first, with pandas.DataFrame(data).")
    raise Id3SqlError(
        f"data must be a Spark, pandas or Polars DataFrame, an Arrow table or a path, "
        f"not {type(data).__name__}."
    )


def _slices(table: pa.Table) -> Iterator[pa.Table]:
    text_bytes = sum(
        column.nbytes for column in table.columns if "string" in str(column.type).partition("<")[0]
    )
    most = min(block_rows(table.num_columns), _rows_of_text(text_bytes, table.num_rows))
    size = -(-table.num_rows // max(1, -(-table.num_rows // most)))
    # Arrow does not shorten the last slice of a table without columns.
    return (
        table.slice(start, min(size, table.num_rows - start)) for start in range(0, table.num_rows, size or 1)
    )


def _rows_of_text(n_bytes: int, n_rows: int) -> int:
    """How many of these rows a block can hold."""
    return max(_MAX_TEXT_BYTES // max(n_bytes // max(n_rows, 1), 1), 1)


def model_hints(
    features: Sequence[Feature],
    defaults: FileDefaults,
    label: Feature | None = None,
    weights: Iterable[str | None] = (),
) -> dict[str, Any]:
    """What `open_file` needs to read these columns as a model knows them."""
    columns = [each.column for each in filter(None, [*features, label])]
    hints = {
        "types": {each.name: each.type for each in columns},
        "untrimmed": [each.name for each in columns if each.spellings and each.spellings.tells_spaces_apart],
        "defaults": defaults,
    }
    return hints if label is None else {**hints, "label": label.name, "used": list(filter(None, weights))}
