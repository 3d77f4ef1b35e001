"""What all models have in common. Displays and SQL are imported on use, to keep start-up short."""

from __future__ import annotations

import functools
import os
import pickle
import zlib
from collections.abc import Sequence
from dataclasses import fields
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from id3sql.api.evaluation import Evaluation, evaluate
from id3sql.api.stored_groups import are_worth_packing, pack_trees, unpack_trees
from id3sql.backends.in_place.prediction import predict_in_database
from id3sql.backends.opening import open_source
from id3sql.core.model.fitted import FittedModel
from id3sql.core.model.outputs import Outputs, plan_outputs
from id3sql.core.options import check_choice
from id3sql.io.database.source import SqlSource
from id3sql.io.sources import LocalSource, model_hints
from id3sql.kernel.batch_predictor import BatchPredictor
from id3sql.kernel.predictor import Predictor

if TYPE_CHECKING:
    import pandas as pd

    from id3sql.api.drift import Drift
    from id3sql.api.effects import Effects


class Model(FittedModel):
    @functools.cached_property
    def predictor(self) -> Predictor:
        return Predictor(self.features, self.nodes_by_tree, self.class_weights, self.ensemble)

    def file_hints(
        self,
        *,
        labelled: bool = False,
        weight: str | None = None,
        frequency: str | None = None,
        outputs: Outputs | None = None,
    ) -> dict[str, Any]:
        """For `open_file`, to read a file to predict `outputs` from or, if `labelled`, to evaluate on."""
        label = self.label if labelled else None
        weights = (weight, frequency, self.options.weight, self.options.frequency)
        features = self.used_features if outputs is None else outputs.features_read(self)
        return model_hints(features, self.file_defaults, label, weights)

    @property
    def feature_importances(self) -> pd.Series:
        return self._ranked(self.importances, "importance")

    @property
    def search_results(self) -> pd.DataFrame:
        """The settings that `tune` tried, with their held-out scores, best first. Empty for a plain fit."""
        import pandas as pd

        if self.search is None:
            return pd.DataFrame()
        results = pd.DataFrame(self.search.records(bool(self.classes)), dtype=object)
        for name, column in results.items():
            if name not in self.search.names:
                results[name] = column.astype(float)
            elif len(set(map(type, column))) == 1:  # Beside None or a share, counts would become floats.
                results[name] = column.infer_objects()
        return results

    @property
    def best_params(self) -> dict[str, Any]:
        """The values that `tune` chose for the options in its grid."""
        return {} if self.search is None else self.search.best_params

    def predict(self, data: Any, *, method: str = "udf", **options: Any) -> Any:
        """The same kind of table, its columns untouched, plus `prediction`.

        Options: `probabilities`, `explain`, `contributions`, `reasons`, `interval`, `output`, `positive`,
        `threshold` and `on_unseen`.
        On Spark, `method="sql"` uses a CASE expression in place of the UDF. A database's table gives a
        lazy table, whose `sql` is that of `to_sql`.
        """
        check_choice("method", method, ("udf", "sql"))
        outputs = plan_outputs(self, **options)
        with open_source(data, **self.file_hints(outputs=outputs)) as source:
            if isinstance(source, SqlSource):
                return predict_in_database(self, source, outputs)
            predictor = self.batch_predictor(source.names, **options)
            if not isinstance(source, LocalSource):
                from id3sql.backends.binned.spark.prediction import predict_by_udf
                from id3sql.backends.in_place.spark_expressions import predict_by_case

                predictor.outputs.refuse_clashes(source.names, ignore_case=True)
                if method == "sql":
                    return predict_by_case(self, source, predictor.outputs)
                return predict_by_udf(source, predictor)
            if outputs.needs_shap:  # The explainer has threads of its own, so it takes one batch at a time.
                batches = list(map(predictor, source.read(predictor.column_names)))
                predicted = source.with_columns(pa.Table.from_batches(batches, predictor.schema))
            else:
                source.expect_columns()
                batches = source.map_cells(predictor.indexed, predictor.columns, self.predictor.rows_a_thread)
                added = pa.Table.from_batches(batches, predictor.indexed_schema)
                predicted = source.with_predictions(added, self.labels)
            predictor.unseen.warn_if_most()
            return predicted

    def batch_predictor(self, existing: Sequence[str], **options: Any) -> BatchPredictor:
        """`predict`, for a table with the `existing` columns that comes in Arrow batches."""
        outputs = plan_outputs(self, **options)
        outputs.require_columns(self, existing)
        outputs.refuse_clashes(existing)
        return BatchPredictor(self, self.predictor, outputs)

    def evaluate(
        self, data: Any, weight: str | None = None, frequency: str | None = None, **options: Any
    ) -> Evaluation:
        """Score the rows that have a label. They weigh as in training, if they have those columns."""
        return evaluate(self, data, weight, frequency, **options)

    def drift(self, data: Any) -> Drift:
        """How far each column that the model uses, and the prediction, have moved since training."""
        from id3sql.api.drift import drift

        return drift(self, data)

    def effects(
        self, data: Any = None, features: Sequence[str] | None = None, positive: Any = None
    ) -> Effects:
        """How the prediction moves with each leading feature: over `data`, or else by the trees' counts."""
        from id3sql.api.effects import effects

        return effects(self, data, features, positive)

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
        from id3sql.display.description import describe

        return describe(self)

    def explain_queries(self) -> str:
        """The statements with which the fit split its nodes."""
        from id3sql.display.queries import queries_text

        return queries_text(self)

    def to_text(self, max_lines: int | None = None) -> str:
        """The tree, folded to `max_lines` if that is given, and the summary."""
        from id3sql.display.text import model_text

        return model_text(self, max_lines)

    def to_html(self, data: Any = None) -> str:
        """A report that needs no other file and no network. `data` is for its `effects`."""
        from id3sql.display.report import report_html

        return report_html(self, self.effects(data).elements() if self.used_features else [])

    def __repr__(self) -> str:
        return self.to_text(max_lines=60)

    def _repr_html_(self) -> str:
        from id3sql.display.notebook import notebook_html

        return notebook_html(self)

    def __getstate__(self) -> dict[str, Any]:
        state = {each.name: getattr(self, each.name) for each in fields(self)}
        if are_worth_packing(self.nodes_by_tree):
            # From a small table, the text of the queries outweighs the trees.
            queries = zlib.compress(pickle.dumps(state.pop("queries")))
            state["packed"] = pack_trees(state.pop("nodes_by_tree")), queries
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "packed" in state:
            groups, queries = vars(self).pop("packed")
            self.nodes_by_tree, self.queries = unpack_trees(groups), pickle.loads(zlib.decompress(queries))

    def _ranked(self, figures: np.ndarray, name: str) -> pd.Series:
        import pandas as pd

        index = pd.Index([feature.name for feature in self.features], name="feature")
        return pd.Series(figures, index, name=name).sort_values(ascending=False, kind="stable")
