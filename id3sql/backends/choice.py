"""Choosing the backend for a fit, and opening it."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, NamedTuple

import pyarrow.compute as pc

from id3sql.backends.binned.backend import BinnedBackend
from id3sql.backends.binned.boosting.placing import placed_for_boosting
from id3sql.backends.binned.encoding import encode_table
from id3sql.backends.binned.engine import Blocks, Engine
from id3sql.backends.binned.threads import ThreadEngine
from id3sql.backends.in_place.backend import open_in_place
from id3sql.backends.in_place.tables import SqlTable, database_table, loaded_table
from id3sql.backends.protocol import Backend, FitContext
from id3sql.core.data.columns import Column
from id3sql.core.data.repeats import SAMPLED_PATTERNS
from id3sql.core.data.schema import Schema
from id3sql.core.data.training_table import TrainingTable
from id3sql.core.errors import Id3SqlError
from id3sql.core.options import Options
from id3sql.core.sql import literals
from id3sql.core.sql.query_log import QueryLog
from id3sql.io.database.source import SqlSource
from id3sql.io.sources import LocalSource

# A table of fewer rows is taken for a worked example: SQL grows its tree, and by default it is not pruned.
TEXTBOOK_BELOW_ROWS = 100
# Up to these sizes, SQL alone grows the trees sooner than a compiler would start.
SMALL_CELLS = 110_000
_SMALL_CELLS_IN_ALL_TREES = 700_000
_SMALL_CLASSES, _SMALL_FEATURES = 100, 200  # Beyond these, planning the statements takes longer.
_BYTES_A_CELL = 8
# A process that goes on fitting small tables repays the compiler, so only its first fits do without.
FITS_BEFORE_COMPILING = 3
_small_fits = itertools.count()


class Choice(NamedTuple):
    in_place: bool
    batches: Iterable[Any] | None  # The rows, in this process; None if they stay in Spark or their database.


def choose_backend(source: Any, schema: Schema, options: Options, learner: str) -> Choice:
    """`learner` is "search" for a search among trees. docs/architecture.md has the rules as a table."""
    names = _names(schema.columns)
    is_tree = learner in ("tree", "search")
    automatic, in_place = is_tree and options.strategy == "auto", is_tree and options.strategy == "sql"
    textbook_rows = TEXTBOOK_BELOW_ROWS if len(schema.features) <= _SMALL_FEATURES else 0
    if isinstance(source, LocalSource):
        batches = source.read(names)
    elif isinstance(source, SqlSource):
        textbook_rows = textbook_rows if _has_logarithms(source) else 0
        max_rows = options.memory // (_BYTES_A_CELL * len(names))
        if in_place or (automatic and not textbook_rows <= _count(source, max_rows + 1) <= max_rows):
            return Choice(True, None)
        batches = source.read(names)
    else:
        rows = source.fetch_if_small(schema.columns, SMALL_CELLS) if automatic else None
        # Spark plans a statement slowly, so it keeps a tiny table only if that needs one tree.
        if rows is None or (len(rows) < textbook_rows and _n_trees(options, len(rows)) == 1):
            return Choice(in_place or rows is not None, None)
        batches = iter([rows])
    if not automatic:
        return Choice(in_place, batches)
    first = _first_batches(batches, SMALL_CELLS // len(schema.features))
    n_rows = sum(map(len, first))
    if learner == "search" and n_rows >= TEXTBOOK_BELOW_ROWS:  # Its many trees repay the compiler.
        return Choice(False, itertools.chain(first, batches))
    # Without folds, and on too few rows for any sample to be drawn, both backends give the very same model.
    may_compile = TEXTBOOK_BELOW_ROWS <= n_rows <= SAMPLED_PATTERNS and _n_trees(options, n_rows) == 1
    in_place = _is_small(first, schema, options) and (not may_compile or _is_an_early_fit())
    return Choice(in_place, itertools.chain(first, batches))


@contextmanager
def open_backend(
    source: Any,
    schema: Schema,
    context: FitContext,
    needs_keys: Callable[[TrainingTable], bool] = lambda table: False,
    learner: str = "tree",
) -> Iterator[Backend]:
    """A backend that has profiled the table. `needs_keys` says if folds or bootstraps will be drawn."""
    options = context.options
    in_place, batches = choose_backend(source, schema, options, learner)
    if in_place:
        opened = open_sql_table(source, batches, schema.columns, options.memory, context.log)
        with opened as sql_table, open_in_place(sql_table, source, schema, context) as backend:
            yield backend
        return
    with open_engine(source, batches, schema.columns, options.memory, context.notes) as (engine, scanned):
        table, rows = encode_table(engine, scanned, source, schema, context, needs_keys)
        if learner == "boosting":
            rows = placed_for_boosting(rows, table.mapper, context)
        n_cells = rows.n_rows * len(table.mapper.features) * options.n_estimators
        is_small = learner == "forest" and batches is not None and n_cells <= _SMALL_CELLS_IN_ALL_TREES
        by_sql = options.strategy == "sql" or (options.strategy == "auto" and is_small and _is_an_early_fit())
        yield BinnedBackend(table, context, rows, uses_kernel=not by_sql)


def local_batches(source: Any, columns: Sequence[Column]) -> Iterable[Any] | None:
    """The rows of a local table, or of a small one on Spark; None for any other."""
    if isinstance(source, LocalSource):
        return source.read(_names(columns))
    rows = None if isinstance(source, SqlSource) else source.fetch_if_small(columns, SMALL_CELLS)
    return None if rows is None else iter([rows])


def open_sql_table(
    source: Any, batches: Iterable[Any] | None, columns: Sequence[Column], memory: int, log: QueryLog
) -> AbstractContextManager[SqlTable]:
    if batches is not None:
        return loaded_table(source, batches, columns, memory)
    if isinstance(source, SqlSource):
        return nullcontext(database_table(source))
    from id3sql.backends.in_place.spark_table import spark_table

    return spark_table(source, columns, log)


@contextmanager
def open_engine(
    source: Any, batches: Iterable[Any] | None, columns: Sequence[Column], memory: int, notes: list[str]
) -> Iterator[tuple[Engine, Blocks]]:
    """An engine, and the blocks of these columns' cells."""
    if batches is not None:
        with ThreadEngine(memory) as threads:
            yield threads, threads.scan(batches, columns)
        return
    from id3sql.backends.binned.spark.engine import SparkEngine

    with SparkEngine(source, columns, memory, notes) as spark:
        yield spark, spark.scan()


def _is_an_early_fit() -> bool:
    return next(_small_fits) < FITS_BEFORE_COMPILING


def _names(columns: Sequence[Column]) -> list[str]:
    return list(dict.fromkeys(column.name for column in columns))


def _count(source: SqlSource, most: int) -> int:
    rows = f"SELECT 1 AS one FROM {source.table_sql} LIMIT {min(max(most, TEXTBOOK_BELOW_ROWS), 2**31 - 1)}"
    return source.run(literals.finished(f"SELECT count(*) FROM ({rows}) AS first_rows"))[0][0].as_py()


def _has_logarithms(source: SqlSource) -> bool:
    """SQLite may have been built without its math functions."""
    try:
        return source.dialect.name != "sqlite" or len(source.run("SELECT log2(2) AS one")) == 1
    except Id3SqlError:
        return False


def _first_batches(batches: Iterator[Any], n_rows: int) -> list[Any]:
    """Enough to hold more than `n_rows`, if there are that many."""
    first, total = [], 0
    while total <= n_rows and (batch := next(batches, None)) is not None:
        first.append(batch)
        total += len(batch)
    return first


def _is_small(batches: Sequence[Any], schema: Schema, options: Options) -> bool:
    n_rows, n_features = sum(map(len, batches)), len(schema.features)
    if n_rows * n_features > SMALL_CELLS or n_features > _SMALL_FEATURES:
        return False
    if options.regression and options.max_depth is None and n_rows >= TEXTBOOK_BELOW_ROWS:
        return False  # It grows to a leaf for nearly every row, and dozens of statements take many seconds.
    n_trees, labels = _n_trees(options, n_rows), set()
    if n_trees > 1 and options.frequency:  # Each copy of a row is then drawn into a fold.
        n_rows = sum(pc.sum(batch.column(options.frequency)).as_py() or 0 for batch in batches)
    for batch in batches if schema.label.categorical else ():
        labels.update(pc.unique(batch.column(schema.label.name)).to_pylist())
    return n_rows * n_features * n_trees <= _SMALL_CELLS_IN_ALL_TREES and len(labels) <= _SMALL_CLASSES


def _n_trees(options: Options, n_rows: int) -> int:
    """About how many a fit grows, with those that only score it or prune it."""
    holds_out = options.time or options.holdout not in (None, "auto")
    n_folds = options.cv or (
        1 if holds_out else 5 if options.holdout and n_rows >= TEXTBOOK_BELOW_ROWS else 0
    )
    by_default = options.prune is None and (
        options.group or (options.regression and options.max_depth is None)
    )
    prunes_on_folds = options.validation is None and (options.prune == "cost-complexity" or by_default)
    return (1 + n_folds) * (6 if prunes_on_folds else 1)
