"""A model applied to a database's table, as queries that the database runs when they are used."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from id3sql.core.data.bins import Feature
from id3sql.core.data.columns import NUMBER_TYPES, TIME_TYPES
from id3sql.core.data.file_options import FileDefaults
from id3sql.core.errors import Id3SqlError
from id3sql.core.model.fitted import FittedModel, FittedTree
from id3sql.core.model.outputs import Outputs
from id3sql.core.sql import literals
from id3sql.io.database.source import SqlSource
from id3sql.queries.columns import own_columns
from id3sql.queries.export import prediction_query
from id3sql.queries.predicates import Columns, node_filters


def predict_in_database(model: FittedModel, source: SqlSource, outputs: Outputs) -> Any:
    outputs.refuse_shap(
        "Fetch the rows first, as in model.predict(table.to_pandas(), ...); or give a Spark DataFrame; or "
        "stream a large table to a file with `id3sql predict MODEL DATABASE --table NAME -o out.parquet`."
    )
    outputs.require_columns(model, source.names)
    outputs.refuse_clashes(source.names, ignore_case=not source.dialect.folds_case)
    columns = database_columns(source, outputs.features_read(model), model.file_defaults)
    return source.select(prediction_query(model, source.dialect, source.table_sql, columns, outputs))


def filter_in_database(model: FittedTree, node: int, source: SqlSource) -> Any:
    tested = model.features_above(node)
    where = node_filters(model, [node], database_columns(source, tested, model.file_defaults))[0]
    return source.select(literals.finished(f"SELECT * FROM {source.table_sql}\nWHERE {where}"))


def database_columns(source: SqlSource, features: Sequence[Feature], file: FileDefaults) -> Columns:
    """SQL would compare a column of another type without complaint, so that is refused."""
    for feature in features:
        if not compares_as_fitted(source, feature):
            raise Id3SqlError(
                f"Column {feature.name!r} was {feature.type} when the model was fitted, but here it is "
                f"{source.type_of(feature.name)}. Cast it to {feature.type} in a query."
            )
    # A number keeps its own kind, which decides whether it can be NaN.
    found = {each.name: source.type_of(each.name) for each in features}
    retyped = [
        replace(each, type=found[each.name]) if {each.type, found[each.name]} <= {*NUMBER_TYPES} else each
        for each in features
    ]
    return own_columns(source.dialect, retyped, file, source.column_sql)


def compares_as_fitted(source: SqlSource, feature: Feature) -> bool:
    types = {feature.type, source.type_of(feature.name)}
    if len(types) == 1 or types <= {*NUMBER_TYPES} or str(source.arrow_type(feature.name)) == "null":
        return True
    # SQLite holds booleans as integers, and times as text, which exported SQL reads in one way.
    held_as = {"boolean": {"integer"}, "text": TIME_TYPES, "timestamp": TIME_TYPES, "timestamptz": TIME_TYPES}
    return source.dialect.name == "sqlite" and source.type_of(feature.name) in held_as.get(feature.type, ())
