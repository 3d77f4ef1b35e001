"""The columns that `predict` adds, and the options that choose them."""

from __future__ import annotations

import itertools
import numbers
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from id3sql.core.data.columns import Cells, require_columns, to_arrow
from id3sql.core.errors import Id3SqlError, suggestion
from id3sql.core.model.conditions import show
from id3sql.core.model.explanations import rules_by_row
from id3sql.core.options import check_choice
from id3sql.io.sources import batch_cells
from id3sql.kernel.predictor import Cutoff, decide
from id3sql.kernel.unseen import UnseenRows

if TYPE_CHECKING:
    from id3sql.api.model import Model


@dataclass(frozen=True)
class Outputs:
    """The names of the new columns, in order: `prediction`, `probabilities`, then `explanation`."""

    prediction: str
    probabilities: tuple[str, ...]
    explanation: tuple[str, ...]  # The node's id and its rule, or nothing.
    cutoff: Cutoff | None
    refuses_unseen: bool

    @property
    def names(self) -> list[str]:
        return [self.prediction, *self.probabilities, *self.explanation]

    def refuse_clashes(self, existing: Iterable[str], ignore_case: bool = False) -> None:
        taken = {name.casefold() if ignore_case else name for name in existing}
        for name in self.names:
            if (name.casefold() if ignore_case else name) in taken:
                remedy = "Name the new one with output='...', or drop" if name == self.prediction else "Drop"
                raise Id3SqlError(f"The table already has a column {name!r}. {remedy} or rename the old one.")


def plan_outputs(
    model: Model,
    *,
    probabilities: bool = False,
    explain: bool = False,
    output: str = "prediction",
    positive: Any = None,
    threshold: float | None = None,
    on_unseen: str = "route",
    **unknown: Any,
) -> Outputs:
    for name in unknown:
        known = ["probabilities", "explain", "output", "positive", "threshold", "on_unseen", "method"]
        raise Id3SqlError(f"There is no option {name!r} here. {suggestion(name, known)}")
    check_choice("on_unseen", on_unseen, ("route", "error"))
    if not isinstance(output, str) or not output:
        raise Id3SqlError(f"output must be the name for the new column, not {output!r}.")
    if probabilities and not model.classes:
        raise Id3SqlError("A regression model has no probabilities.")
    if explain and model.is_forest:
        raise Id3SqlError(
            "A forest has no single rule for a row. Explain one of forest.trees, or fit a tree."
        )
    outputs = Outputs(
        output,
        _probability_names(model.classes) if probabilities else (),
        ("node_id", "rule") if explain else (),
        _cutoff(model, positive, threshold),
        on_unseen == "error",
    )
    if output.casefold() in map(str.casefold, outputs.names[1:]):
        raise Id3SqlError(f"output={output!r} is the name of another new column. Choose a different one.")
    return outputs


def _probability_names(classes: Sequence[Any]) -> tuple[str, ...]:
    """Spark and SQL ignore case in names, so after the class `Yes`, `yes` gets `probability_yes_2`."""
    plain = [f"probability_{label if isinstance(label, str) else show(label)}" for label in classes]
    reserved = set(map(str.casefold, plain))
    names: dict[str, str] = {}  # By their folded form.
    for name in plain:
        if name.casefold() in names:
            numbered = (f"{name}_{number}" for number in itertools.count(2))
            name = next(each for each in numbered if each.casefold() not in reserved)
            reserved.add(name.casefold())
        names[name.casefold()] = name
    return tuple(names.values())


def _cutoff(model: Model, positive: Any, threshold: float | None) -> Cutoff | None:
    if positive is None and threshold is None:
        return None
    if len(model.classes) != 2:
        raise Id3SqlError(f"positive and threshold need two classes; this model has {len(model.classes)}.")
    if positive is None:
        raise Id3SqlError(f"threshold needs positive, the class that it is for: one of {model.classes}.")
    threshold = 0.5 if threshold is None else threshold
    if not isinstance(threshold, numbers.Real) or not 0 <= float(threshold) <= 1:
        raise Id3SqlError(f"threshold must be a probability from 0 to 1, not {threshold!r}.")
    return Cutoff(model.label.index_of(positive, "positive"), float(threshold))


class BatchPredictor:
    """Called with a batch of a table, gives the new columns of those rows."""

    def __init__(self, model: Model, outputs: Outputs, existing: Sequence[str]) -> None:
        self.outputs, self.predictor = outputs, model.predictor
        self.columns = [feature.column for feature in self.predictor.router.features]
        require_columns([column.name for column in self.columns], list(existing), "which the model splits on")
        outputs.refuse_clashes(existing)
        self.labels = model.labels
        self._tree: Any = model if outputs.explanation else None
        self._node_predictions = None
        if not model.is_forest:
            self._node_predictions = decide(self.predictor.values, model.class_weights, outputs.cutoff)
        types = [
            pa.float64() if self.labels is None else self.labels.type,
            *[pa.float64()] * len(outputs.probabilities),
        ]
        # Rules may be long, so the rows that have the same one share it.
        types += [pa.int32(), pa.dictionary(pa.int32(), pa.string())] if outputs.explanation else []
        self.schema = pa.schema(zip(outputs.names, types, strict=True))
        self.unseen = UnseenRows()

    @property
    def unseen_shares(self) -> dict[str, float]:
        """By column, the share of the rows so far that met a value there which the model had not seen."""
        return self.unseen.shares

    def __call__(self, batch: pa.RecordBatch | pa.TrainingArrays) -> pa.RecordBatch:
        predicted, *others = self._arrays(batch_cells(batch, self.columns), batch.num_rows)
        predicted = predicted if self.labels is None else self.labels.take(predicted)
        return pa.RecordBatch.from_arrays([predicted, *others], schema=self.schema)

    def arrays(self, columns: list[Cells], n_rows: int) -> list[pa.Array]:
        """The new columns, with each class still its index. Spark's UDF calls this.

        Its driver never sees the rows, so the warning of unseen values goes to the executor's log.
        """
        arrays = self._arrays(columns, n_rows)
        self.unseen.warn_if_most()
        return arrays

    def _arrays(self, columns: list[Cells], n_rows: int) -> list[pa.Array]:
        predictor, outputs = self.predictor, self.outputs
        codes, unseen = predictor.router.encode(columns, n_rows), np.full(n_rows, -1, np.int32)
        if self._node_predictions is None:
            predicted, scores = self._by_forest(codes, unseen)
        else:
            stops = predictor.router.walk(codes, unseen=unseen)
            predicted = self._node_predictions.take(stops)
            scores = predictor.values.take(stops if outputs.probabilities else stops[:0], axis=0)
        self._note_unseen(predictor.unseen_counts(unseen), n_rows)
        arrays = [to_arrow(predicted if self.labels is None else predicted.astype(np.int32))]
        arrays += [to_arrow(scores[:, label]) for label in range(len(outputs.probabilities))]
        if outputs.explanation:
            arrays += [to_arrow(stops), rules_by_row(self._tree, codes, stops, unseen >= 0)]
        return arrays

    def _by_forest(self, codes: np.ndarray, unseen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The predictions, and the scores if they are wanted."""
        predicted, kept = [], []
        for rows in self.predictor.slices(len(codes)):
            scores = self.predictor.scores(codes[rows], unseen[rows])
            predicted.append(decide(scores, self.predictor.class_weights, self.outputs.cutoff))
            kept.append(scores if self.outputs.probabilities else np.empty((0, 0)))
        return np.concatenate(predicted), np.concatenate(kept)

    def _note_unseen(self, counts: dict[str, int], n_rows: int) -> None:
        if counts and self.outputs.refuses_unseen:
            raise Id3SqlError(
                f"Column {next(iter(counts))!r} has a value or a gap that the model did not see there "
                "in training. Leave out on_unseen='error' to give such rows a prediction all the same."
            )
        self.unseen.add(counts, n_rows)
