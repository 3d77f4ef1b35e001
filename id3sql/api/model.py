"""What a tree and a forest have in common. Displays and SQL are imported on use, to keep start-up short."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pyarrow as pa

from id3sql.backends.binned.engine import Blocks, Engine, Query
from id3sql.backends.binned.opening import is_spark, open_table
from id3sql.backends.binned.scanning import accumulator_rows, labelled_rows, model_hints, weight_columns
from id3sql.core.data.bins import Feature
from id3sql.core.data.columns import restore
from id3sql.core.data.file_options import NO_DEFAULTS, FileDefaults
from id3sql.core.errors import Id3SqlError
from id3sql.core.model.metrics import Evaluation, merge_accumulators
from id3sql.core.model.nodes import Nodes, importances_of
from id3sql.core.options import Options, check_choice
from id3sql.io.sources import local_source
from id3sql.kernel.batch_predictor import BatchPredictor, plan_outputs
from id3sql.kernel.predictor import Predictor

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Summary:
    """What happened in a fit. `notes` and `seconds` depend on where it ran, and are not saved."""

    n_rows: int
    n_unlabelled: int
    left_out: dict[str, str]  # The reason, by column.
    splits_by_sql: int  # Both counted before pruning.
    splits_by_kernel: int
    leaves_grown: int
    pruning: str
    one_leaf_reason: str = ""
    weight_scale: float | None = None  # What sampling weights were multiplied by.
    design_effect: float = 1.0  # How many of these rows tell as much as one independent row.
    copies: float = 1.0  # How often a join or the like had repeated the average row.
    notes: tuple[str, ...] = ()
    seconds: float | None = None


@dataclass(eq=False, repr=False)
class Model:
    is_forest: ClassVar[bool]

    features: list[Feature]  # All that the fit could split on, used or not.
    label: Feature
    label_type: pa.DataType
    class_weights: np.ndarray  # Empty for regression.
    nodes_by_tree: list[Nodes]
    options: Options
    summary: Summary
    queries: list[Query] = field(default_factory=list)
    held_out: Evaluation | None = None  # From cv or holdout; for a forest, out of the bag.
    file_defaults: FileDefaults = NO_DEFAULTS

    @functools.cached_property
    def classes(self) -> tuple[Any, ...]:
        """In sort order; empty for regression."""
        return () if self.labels is None else tuple(self.labels.to_pylist())

    @functools.cached_property
    def labels(self) -> pa.Array | None:
        return None if self.label.categories is None else restore(self.label.categories, self.label_type)

    @functools.cached_property
    def predictor(self) -> Predictor:
        return Predictor(self.features, self.nodes_by_tree, self.class_weights)

    @property
    def column_types(self) -> dict[str, str]:
        """The columns that prediction needs."""
        return {feature.name: feature.type for feature in self.predictor.router.features}

    def file_hints(
        self, *, labelled: bool = False, weight: str | None = None, frequency: str | None = None
    ) -> dict[str, Any]:
        """For `open_file`, to read a file to predict or, if `labelled`, to evaluate on."""
        label = self.label if labelled else None
        weights = (weight, frequency, self.options.weight, self.options.frequency)
        return model_hints(self.predictor.router.features, self.file_defaults, label, weights)

    @functools.cached_property
    def importances(self) -> np.ndarray:
        """Each feature's share of the impurity that the splits remove, in the order of `features`."""
        return importances_of(self.nodes_by_tree, self.class_weights, len(self.features))

    @property
    def feature_importances(self) -> pd.Series:
        return self._ranked(self.importances, "importance")

    def predict(self, data: Any, *, method: str = "udf", **options: Any) -> Any:
        """The same kind of table, its columns untouched, plus `prediction`.

        Options: `probabilities`, `explain`, `output`, `positive` with `threshold`, and `on_unseen`.
        On Spark, `method="sql"` uses a CASE expression in place of the UDF.
        """
        check_choice("method", method, ("udf", "sql"))
        if is_spark(data):
            from id3sql.backends.binned.spark.prediction import predict_on_spark

            return predict_on_spark(self, data, plan_outputs(self, **options), method)
        source = local_source(data, **self.file_hints())
        batch_predictor = self.batch_predictor(source.names, **options)
        added = pa.Table.from_batches(
            source.map(batch_predictor, list(self.column_types)), batch_predictor.schema
        )
        batch_predictor.unseen.warn_if_most()
        return source.with_columns(added)

    def batch_predictor(self, existing: Sequence[str], **options: Any) -> BatchPredictor:
        """`predict`, for a table with the `existing` columns that comes in Arrow batches."""
        return BatchPredictor(self, plan_outputs(self, **options), existing)

    def evaluate(self, data: Any, weight: str | None = None, frequency: str | None = None) -> Evaluation:
        """Score the rows that have a label. They weigh as in training, if they have those columns."""
        with self.open_labelled(data, weight, frequency) as (engine, rows, _):
            accumulators = engine.reduce(
                rows.map(functools.partial(accumulator_rows, self.predictor)), merge_accumulators
            )
        if not accumulators or accumulators[0].n_rows == 0:
            raise Id3SqlError(f"The table has no rows with a value of {self.label.name!r} to evaluate on.")
        found = accumulators[0].evaluation(self.classes, "given")
        return (
            replace(found, scope="training") if self._learned_from(found, accumulators[0].stop_sum) else found
        )

    def _learned_from(self, found: Evaluation, stops: float) -> bool:
        """Whether the rows are known to be the training rows. A forest's counts cannot tell."""
        return False

    @contextmanager
    def open_labelled(
        self, data: Any, weight: str | None = None, frequency: str | None = None
    ) -> Iterator[tuple[Engine, Blocks, dict[str, str]]]:
        """The table's engine, its labelled rows, and by role the columns that weigh them."""
        given = {
            role: name for role, name in (("weight", weight), ("frequency", frequency)) if name is not None
        }
        with open_table(data, **self.file_hints(labelled=True, **given)) as (engine, source):
            weights = given or weight_columns(self.options, source.names)
            yield engine, labelled_rows(engine, source, self.predictor.router, self.label, weights), weights

    def to_sql(
        self, table: str = "t", dialect: str = "spark", *, expression: bool = False, **options: Any
    ) -> str:
        """`SELECT *, ... AS prediction FROM table`, or the bare expression. The options are `predict`'s."""
        from id3sql.queries.export import export_sql

        return export_sql(self, table, dialect, plan_outputs(self, **options), expression)

    def save(self, path: str | os.PathLike[str]) -> None:
        from id3sql.api.storage import save

        save(self, path)

    def describe(self) -> dict[str, Any]:
        """The summary and the rules or forest figures, ready for JSON."""
        from id3sql.display.text import describe

        return describe(self)

    def explain_queries(self) -> str:
        """The statements that the fit ran, with their codes explained."""
        from id3sql.display.queries import queries_text

        return queries_text(self)

    def to_text(self, max_lines: int | None = None) -> str:
        """The tree, folded to `max_lines` if that is given, and the summary."""
        from id3sql.display.text import model_text

        return model_text(self, max_lines)

    def to_html(self) -> str:
        """A report that needs no other file and no network."""
        from id3sql.display.report import report_html

        return report_html(self)

    def __repr__(self) -> str:
        return self.to_text(max_lines=60)

    def _repr_html_(self) -> str:
        from id3sql.display.notebook import notebook_html

        return notebook_html(self)

    def __getstate__(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    def _ranked(self, figures: np.ndarray, name: str) -> pd.Series:
        import pandas as pd

        index = pd.Index([feature.name for feature in self.features], name="feature")
        return pd.Series(figures, index, name=name).sort_values(ascending=False, kind="stable")
