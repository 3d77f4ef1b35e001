"""LIBSVM's sparse rows, as MLlib writes them. scikit-learn parses the file, a chunk at a time."""

from __future__ import annotations

import codecs
import io
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from id3sql.core.data.columns import block_rows, to_arrow
from id3sql.core.data.file_options import File
from id3sql.core.errors import Id3SqlError
from id3sql.io.files.source import Reader, batch_of, holds_whole_numbers
from id3sql.io.files.unpacking import LocalFile

_LABEL = "label"
_FEATURE = re.compile(r"feature(0|[1-9]\d*)")
_PIECE_BYTES = 8 << 20


class LibsvmReader(Reader):
    """The columns are `label`, and `feature3` for the index 3. `needed` ones that no row has are all 0."""

    untyped: Collection[str] = ()
    index: Collection[str] = ()
    has_header = True
    in_memory = False

    def __init__(self, local: LocalFile, file: File, needed: Collection[str]) -> None:
        self._local, self._file = local, file
        indices = {int(found[1]) for found in map(_FEATURE.fullmatch, needed) if found}
        is_whole = True
        for rows, labels in self._chunks():
            indices.update(np.unique(rows.indices).tolist())
            is_whole = is_whole and holds_whole_numbers(to_arrow(labels))
        self._indices = {f"feature{index}": index for index in sorted(indices)}
        label = (_LABEL, pa.int64() if is_whole else pa.float64())
        self.schema = pa.schema([label, *((name, pa.float64()) for name in self._indices)])

    def batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        schema = pa.schema(self.schema.field(name) for name in columns)
        features = [name for name in columns if name != _LABEL]
        indices = [self._indices[name] for name in features]
        n_rows = block_rows(len(columns))
        for rows, labels in self._chunks():
            rows.resize(len(labels), max(self._indices.values(), default=0) + 1)
            for start in range(0, len(labels), n_rows):
                dense = rows[start : start + n_rows][:, indices].toarray(order="F")
                arrays = dict(zip(features, map(to_arrow, dense.T), strict=True))
                arrays[_LABEL] = to_arrow(labels[start : start + n_rows]).cast(self.schema.field(_LABEL).type)
                yield batch_of([arrays[name] for name in columns], schema, len(dense))

    def _chunks(self) -> Iterator[tuple[Any, np.ndarray]]:
        try:
            from sklearn.datasets import load_svmlight_file
        except ImportError:
            raise Id3SqlError(
                f"Reading the LIBSVM file {self._file} needs: pip install 'id3sql[sklearn]'"
            ) from None
        with self._local.path.open("rb") as stream:
            while chunk := b"".join(stream.readlines(_PIECE_BYTES)).removeprefix(codecs.BOM_UTF8):
                try:
                    # Indices are kept as written: a guess at their base could differ from file to file.
                    yield load_svmlight_file(io.BytesIO(chunk), zero_based=True)
                except (ValueError, OverflowError) as error:
                    raise Id3SqlError(
                        f"Cannot read {self._file} as LIBSVM, whose lines are like '1 3:0.5 7:2': "
                        f"{str(error).rstrip('.')}."
                    ) from error
