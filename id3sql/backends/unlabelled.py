"""Reading a later table without its labels, where it lives: for drift and for effects."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from id3sql.backends.binned.engine import Blocks, Engine
from id3sql.backends.choice import local_batches, open_engine
from id3sql.backends.in_place.code_counts import count_codes
from id3sql.backends.in_place.prediction import compares_as_fitted, database_columns
from id3sql.backends.in_place.tables import database_table
from id3sql.backends.opening import open_source
from id3sql.core.data.bins import Feature, encode_columns
from id3sql.core.data.columns import Cells, Column, as_floats, is_missing, require_columns
from id3sql.core.data.schema import checked_weights, role_columns
from id3sql.core.errors import Id3SqlError
from id3sql.core.model.baseline import count_figures, figure_bins, leading_figure
from id3sql.core.model.fitted import FittedModel, FittedTree
from id3sql.core.sql.query_log import QueryLog
from id3sql.io.database.source import SqlSource
from id3sql.io.sources import model_hints
from id3sql.kernel.predictor import Predictor
from id3sql.queries.cases import CaseWriter
from id3sql.queries.predicates import SqlColumn
from id3sql.queries.statement import spark_sized
from id3sql.queries.table import TableSpec


class WeightedCells(NamedTuple):
    columns: list[Cells]  # Of the features that the model uses.
    weights: np.ndarray


@dataclass(frozen=True)
class UnlabelledTable:
    """Its rows weigh as in the fit, if it has those columns."""

    model: FittedModel
    source: Any
    roles: dict[str, Column]

    @property
    def weight_scale(self) -> float:
        """Sampling weights have no unit, so they take training's."""
        return (self.model.summary.weight_scale or 1.0) if "weight" in self.roles else 1.0

    @contextmanager
    def scanned(self) -> Iterator[tuple[Engine, Blocks]]:
        """Blocks of `WeightedCells`."""
        source, memory = self.source, self.model.options.memory
        columns = [*(feature.column for feature in self.model.used_features), *self.roles.values()]
        names = [column.name for column in columns]
        batches = source.read(names) if isinstance(source, SqlSource) else local_batches(source, columns)
        with open_engine(source, batches, columns, memory, []) as (engine, blocks):
            yield engine, blocks.map(functools.partial(_weighted, self.roles, self.weight_scale))

    def count(
        self, features: Sequence[Feature], predictor: Predictor, cuts: Sequence[float]
    ) -> list[np.ndarray]:
        """The rows by code of each of the used `features`, and then by the bin of their prediction."""
        model, source = self.model, self.source
        in_place = isinstance(source, SqlSource) and all(
            compares_as_fitted(source, each) for each in features
        )
        if in_place and isinstance(model, FittedTree):
            counts = self._count_in_database(model, features, cuts)
        else:
            with self.scanned() as (engine, blocks):
                count = functools.partial(_count, features, predictor, model.positive_index, cuts)
                counts = engine.reduce(blocks.map(count), add_each)
        if not counts or not counts[0].any():
            raise no_rows()
        return counts

    def _count_in_database(
        self, model: FittedTree, features: Sequence[Feature], cuts: Sequence[float]
    ) -> list[np.ndarray]:
        table, dialect = database_table(self.source), self.source.dialect
        columns = dict(database_columns(self.source, model.used_features, model.file_defaults))
        for column in self.roles.values():
            columns[column.name] = SqlColumn(dialect, table.reference(column.name), column.type)
        roles = {role: column.name for role, column in self.roles.items()}
        spec = TableSpec(table.functions, table.sql, columns, model.label.name, roles)
        bins = figure_bins(cuts, leading_figure(model.nodes.values, model.positive_index))
        case = CaseWriter(model.features, model.nodes, columns, False, False).case(list(map(str, bins)))
        case = spark_sized(dialect, case, columns[features[0].name].reference)
        counts = count_codes(table, spec, features, " AND ".join(spec.has_weight), QueryLog(), case)
        counts[-1] = np.pad(counts[-1], (0, len(cuts) + 1 - len(counts[-1])))
        return [each * self.weight_scale for each in counts]


@contextmanager
def open_unlabelled(model: FittedModel, data: Any) -> Iterator[UnlabelledTable]:
    require_splits(model)
    with open_source(data, **model_hints(model.used_features, model.file_defaults)) as source:
        require_columns(list(model.column_types), source.names, "which the model splits on")
        weights = {
            role: name
            for role, name in model.options.role_columns.items()
            if role in ("weight", "frequency") and name in source.names
        }
        yield UnlabelledTable(model, source, role_columns(weights, source.names, source.type_of))


def require_splits(model: FittedModel) -> None:
    if not model.used_features:
        raise Id3SqlError("This model has no split, so no column changes what it predicts.")


def no_rows() -> Id3SqlError:
    return Id3SqlError("The table has no rows, or none that weighs more than 0.")


def codes_of_cells(features: Sequence[Feature], block: WeightedCells) -> np.ndarray:
    """A row of the matrix for each feature."""
    n_codes = max(feature.n_codes for feature in features) + 1
    return encode_columns(list(features), block.columns, len(block.weights), n_codes)


def _weighted(
    roles: dict[str, Column], scale: float, blocks: Iterable[list[Cells]]
) -> Iterator[WeightedCells]:
    for columns in blocks:
        n_features, weights = len(columns) - len(roles), np.full(len(is_missing(columns[0])), scale)
        for (role, column), cells in zip(roles.items(), columns[n_features:], strict=True):
            assert isinstance(cells, np.ndarray)
            weights *= checked_weights(role, column.name, as_floats(cells).astype(np.float64))
        if len(weights):
            yield WeightedCells(columns[:n_features], weights)


def _count(
    features: Sequence[Feature],
    predictor: Predictor,
    positive: int | None,
    cuts: Sequence[float],
    blocks: Iterable[WeightedCells],
) -> Iterator[list[np.ndarray]]:
    totals = [*(np.zeros(feature.n_codes + 1) for feature in features), np.zeros(len(cuts) + 1)]
    for block in blocks:
        for total, codes in zip(totals, codes_of_cells(features, block), strict=False):
            total += np.bincount(codes, block.weights, len(total))
        codes = predictor.router.encode(block.columns, len(block.weights))
        for rows, found in zip(predictor.slices(len(codes)), predictor.predict(codes), strict=True):
            totals[-1] += count_figures(cuts, leading_figure(found.scores, positive), block.weights[rows])
    yield totals


def add_each(first: list[np.ndarray], second: list[np.ndarray]) -> list[np.ndarray]:
    return list(map(np.add, first, second))
