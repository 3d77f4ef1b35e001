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
from id3sql.core.model.reasons import leading_columns, reason_texts
from id3sql.kernel.explainer import Explainer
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


class _ShapColumns:
    """Contributions and reasons."""

    def __init__(self, model: FittedModel, router: Router, outputs: Outputs) -> None:
        self.explainer, self.outputs = Explainer(model, router, outputs.explained), outputs
        self.features, self.all_names = router.features, [feature.name for feature in model.features]

    def arrays(self, columns: list[Cells], codes: np.ndarray, predicted: np.ndarray) -> list[pa.Array]:
        contributions, bases = self.explainer.contributions(codes, predicted)
        arrays = []
        if self.outputs.contributions:
            used = {each.name: to_arrow(row) for each, row in zip(self.features, contributions, strict=True)}
            zeros = to_arrow(np.zeros(len(codes)))
            arrays += [*(used.get(name, zeros) for name in self.all_names), to_arrow(bases)]
        if self.outputs.reasons:
            leading = leading_columns(contributions, len(self.outputs.reasons), self.explainer.rounding_error)
            arrays += reason_texts(self.features, columns, codes, leading)
        return arrays


class BatchPredictor:
    """Maps a batch of rows to its predictions, probabilities and explanations."""

    def __init__(self, model: FittedModel, predictor: Predictor, outputs: Outputs) -> None:
        self.outputs, self.predictor, self.labels = outputs, predictor, model.labels
        self.columns = [feature.column for feature in predictor.router.features]
        self._bounds = None if outputs.interval is None else _Bounds(model, outputs.interval)
        if self._bounds:
            self.columns = self._bounds.columns_with(self.columns)
        self._shap = _ShapColumns(model, predictor.router, outputs) if outputs.needs_shap else None
        # The whole model is sent to Spark's workers only for `explain=True`.
        self._tree_to_explain = model if outputs.explanation and isinstance(model, FittedTree) else None
        types = [pa.float64() if self.labels is None else self.labels.type]
        types += [pa.float64()] * (len(outputs.bounds) + len(outputs.probabilities))
        # Rules may be long, so the rows that have the same one share it.
        types += [pa.int32(), pa.dictionary(pa.int32(), pa.string())] if outputs.explanation else []
        types += [pa.float64()] * len(outputs.contributions) + [pa.string()] * len(outputs.reasons)
        self.schema = pa.schema(zip(outputs.names, types, strict=True))
        self.indexed_schema = self.schema
        if self.labels is not None:
            self.indexed_schema = self.schema.set(0, pa.field(outputs.prediction, pa.int32()))
        self.unseen = UnseenRows()

    @property
    def column_names(self) -> list[str]:
        """Of the columns that it reads."""
        return [column.name for column in self.columns]

    def __call__(self, batch: pa.RecordBatch | pa.Table) -> pa.RecordBatch:
        predicted, *others = self.arrays(batch_cells(batch, self.columns), batch.num_rows)
        predicted = predicted if self.labels is None else self.labels.take(predicted)
        return pa.RecordBatch.from_arrays([predicted, *others], schema=self.schema)

    def indexed(self, columns: list[Cells], n_rows: int) -> pa.RecordBatch:
        return pa.RecordBatch.from_arrays(self.arrays(columns, n_rows), schema=self.indexed_schema)

    def arrays(self, columns: list[Cells], n_rows: int) -> list[pa.Array]:
        """The new columns, with class indices in place of labels."""
        predictor, outputs = self.predictor, self.outputs
        codes = predictor.router.encode(columns[: len(predictor.router.features)], n_rows)
        predicted, scores, stops, unseen = predictor.predict_all(
            codes, outputs.cutoff, bool(outputs.probabilities)
        )
        self._count_unseen(predictor.unseen_counts(unseen), n_rows)
        arrays = [to_arrow(predicted if self.labels is None else predicted.astype(np.int32))]
        if self._bounds:
            cells = dict(zip(self.column_names, columns, strict=True))
            arrays += map(to_arrow, self._bounds.around(predicted, cells))
        arrays += [to_arrow(scores[:, label]) for label in range(len(outputs.probabilities))]
        if self._tree_to_explain:
            arrays += [to_arrow(stops), rules_by_row(self._tree_to_explain, codes, stops, unseen >= 0)]
        if self._shap:
            arrays += self._shap.arrays(columns, codes, predicted)
        return arrays

    def count_unseen(self, batch: pa.RecordBatch | pa.Table) -> None:
        """For rows whose new columns are computed elsewhere."""
        router = self.predictor.router
        codes = router.encode(batch_cells(batch, self.columns[: len(router.features)]), batch.num_rows)
        for part in self.predictor.predict(codes, with_scores=False):
            self._count_unseen(self.predictor.unseen_counts(part.unseen), len(part.unseen))

    def _count_unseen(self, counts: dict[str, int], n_rows: int) -> None:
        if counts and self.outputs.refuses_unseen:
            raise Id3SqlError(
                f"Column {next(iter(counts))!r} has a value or a gap that the model did not see there "
                "in training. Leave out on_unseen='error' to give such rows a prediction all the same."
            )
        self.unseen.add(counts, n_rows)
