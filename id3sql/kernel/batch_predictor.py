"""The columns that `predict` adds to a batch of rows. Spark's UDF runs this too."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from id3sql.core.data.columns import Cells, to_arrow
from id3sql.core.data.conversion import batch_cells
from id3sql.core.errors import Id3SqlError
from id3sql.core.model.explanations import rules_by_row
from id3sql.core.model.fitted import FittedModel, FittedTree
from id3sql.core.model.outputs import Outputs
from id3sql.kernel.predictor import Predictor
from id3sql.kernel.unseen import UnseenRows


class BatchPredictor:
    """Maps a batch of rows to its predictions, probabilities and explanations."""

    def __init__(self, model: FittedModel, predictor: Predictor, outputs: Outputs) -> None:
        self.outputs, self.predictor, self.labels = outputs, predictor, model.labels
        self.columns = [feature.column for feature in predictor.router.features]
        # The whole model is sent to Spark's workers only for `explain=True`.
        self._tree_to_explain = model if outputs.explanation and isinstance(model, FittedTree) else None
        types = [pa.float64() if self.labels is None else self.labels.type]
        types += [pa.float64()] * len(outputs.probabilities)
        # Rules may be long, so the rows that have the same one share it.
        types += [pa.int32(), pa.dictionary(pa.int32(), pa.string())] if outputs.explanation else []
        self.schema = pa.schema(zip(outputs.names, types, strict=True))
        self.unseen = UnseenRows()

    def __call__(self, batch: pa.RecordBatch | pa.Table) -> pa.RecordBatch:
        predicted, *others = self.arrays(batch_cells(batch, self.columns), batch.num_rows)
        predicted = predicted if self.labels is None else self.labels.take(predicted)
        return pa.RecordBatch.from_arrays([predicted, *others], schema=self.schema)

    def arrays(self, columns: list[Cells], n_rows: int) -> list[pa.Array]:
        """The new columns, with class indices in place of labels."""
        predictor, outputs = self.predictor, self.outputs
        codes = predictor.router.encode(columns, n_rows)
        parts = list(predictor.predict(codes, outputs.cutoff, with_scores=bool(outputs.probabilities)))
        predicted, scores, stops, unseen = (
            parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
        )
        self._count_unseen(predictor.unseen_counts(unseen), n_rows)
        arrays = [to_arrow(predicted if self.labels is None else predicted.astype(np.int32))]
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
