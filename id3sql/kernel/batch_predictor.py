"""The columns that `predict` adds to a batch of rows. Spark's UDF runs this too."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from id3sql.core.data.columns import Cells, Column, to_arrow
from id3sql.core.data.conversion import batch_cells
from id3sql.core.errors import Id3SqlError
from id3sql.core.model.explanations import rules_by_row
from id3sql.core.model.fitted import FittedModel, FittedTree
from id3sql.core.model.outputs import Outputs
from id3sql.kernel.predictor import Predictor
from id3sql.kernel.router import Router
from id3sql.kernel.unseen import UnseenRows


class _Bounds:
    """The two ends of a prediction interval."""

    def __init__(self, model: FittedModel, level: float) -> None:
        assert model.intervals is not None
        self.router = Router.for_new_rows(model.features, model.intervals.spread)
        self.spreads, self.factors = model.intervals.spread.values[:, 0], model.intervals.factors(level)

    def columns_with(self, columns: list[Column]) -> list[Column]:
        """These columns, and after them the others that the spread's tree tests."""
        by_name = {column.name: column for column in columns}
        for feature in self.router.features:
            column = by_name.setdefault(feature.name, feature.column)
            if not feature.categorical and column.edges is not None:
                by_name[feature.name] = column._replace(edges=np.union1d(column.edges, feature.edges))
        return list(by_name.values())

    def around(self, predicted: np.ndarray, cells: dict[str, Cells]) -> list[np.ndarray]:
        codes = self.router.encode([cells[each.name] for each in self.router.features], len(predicted))
        spreads = self.spreads.take(self.router.walk(codes))
        return [predicted + factor * spreads for factor in self.factors]


class BatchPredictor:
    """Maps a batch of rows to its predictions, probabilities and explanations."""

    def __init__(self, model: FittedModel, predictor: Predictor, outputs: Outputs) -> None:
        self.outputs, self.predictor, self.labels = outputs, predictor, model.labels
        self.columns = [feature.column for feature in predictor.router.features]
        self._bounds = None if outputs.interval is None else _Bounds(model, outputs.interval)
        if self._bounds:
            self.columns = self._bounds.columns_with(self.columns)
        # The whole model is sent to Spark's workers only for `explain=True`.
        self._tree_to_explain = model if outputs.explanation and isinstance(model, FittedTree) else None
        types = [pa.float64() if self.labels is None else self.labels.type]
        types += [pa.float64()] * (len(outputs.bounds) + len(outputs.probabilities))
        # Rules may be long, so the rows that have the same one share it.
        types += [pa.int32(), pa.dictionary(pa.int32(), pa.string())] if outputs.explanation else []
        self.schema = pa.schema(zip(outputs.names, types, strict=True))
        self.unseen = UnseenRows()

    @property
    def column_names(self) -> list[str]:
        """Of the columns that it reads."""
        return [column.name for column in self.columns]

    def __call__(self, batch: pa.RecordBatch | pa.Table) -> pa.RecordBatch:
        predicted, *others = self.arrays(batch_cells(batch, self.columns), batch.num_rows)
        predicted = predicted if self.labels is None else self.labels.take(predicted)
        return pa.RecordBatch.from_arrays([predicted, *others], schema=self.schema)

    def arrays(self, columns: list[Cells], n_rows: int) -> list[pa.Array]:
        """The new columns, with class indices in place of labels."""
        predictor, outputs = self.predictor, self.outputs
        codes = predictor.router.encode(columns[: len(predictor.router.features)], n_rows)
        parts = list(predictor.predict(codes, outputs.cutoff, with_scores=bool(outputs.probabilities)))
        predicted, scores, stops, unseen = (
            parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
        )
        self._count_unseen(predictor.unseen_counts(unseen), n_rows)
        arrays = [to_arrow(predicted if self.labels is None else predicted.astype(np.int32))]
        if self._bounds:
            cells = dict(zip(self.column_names, columns, strict=True))
            arrays += map(to_arrow, self._bounds.around(predicted, cells))
        arrays += [to_arrow(scores[:, label]) for label in range(len(outputs.probabilities))]
        if self._tree_to_explain:
            arrays += [to_arrow(stops), rules_by_row(self._tree_to_explain, codes, stops, unseen >= 0)]
        return arrays

    def _count_unseen(self, counts: dict[str, int], n_rows: int) -> None:
        if counts and self.outputs.refuses_unseen:
            raise Id3SqlError(
                f"Column {next(iter(counts))!r} has a value or a gap that the model did not see there "
                "in training. Leave out on_unseen='error' to give such rows a prediction all the same."
            )
        self.unseen.add(counts, n_rows)
