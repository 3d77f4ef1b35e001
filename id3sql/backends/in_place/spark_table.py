"""A Spark DataFrame as a table that SQL can name."""

from __future__ import annotations

import threading
import uuid
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from id3sql.backends.in_place.tables import SqlTable
from id3sql.core.data.columns import Column
from id3sql.core.sql import literals
from id3sql.core.sql.dialects import SPARK
from id3sql.core.sql.functions import SPARK_FUNCTIONS
from id3sql.core.sql.query_log import QueryLog
from id3sql.io.spark.cancelling import cancellable
from id3sql.io.spark.source import SparkSource
from id3sql.io.spark.transfer import download

DROPPING_THREAD = "id3sql-drop-view"


@contextmanager
def spark_table(source: SparkSource, columns: Sequence[Column], log: QueryLog) -> Iterator[SqlTable]:
    """A DataFrame without a name gets a temporary view, which lasts as long as the statements in `log` do."""
    source.require_batch()
    session = source.session

    def execute(sql: str) -> Any:
        return download(session.sql(sql))

    with cancellable(session):
        if source.table_sql:
            yield SqlTable(
                SPARK_FUNCTIONS,
                source.table_sql,
                lambda name: source.without_collation(name, literals.column_name(SPARK, name)),
                execute,
                False,
                True,
            )
            return
        by_name, view = {column.name: column for column in columns}, f"id3sql_{uuid.uuid4().hex[:8]}"
        names = dict(zip(by_name, literals.distinct_names(SPARK, list(by_name)), strict=True))
        frame = source.numbered().selectExpr(*map(source.plain, by_name.values())).toDF(*names.values())
        # Dropping a view uncaches its plan, so the plan must differ from any that the user has cached.
        frame.where(f"'{view}' IS NOT NULL").createTempView(view)
        try:
            yield SqlTable(
                SPARK_FUNCTIONS,
                view,
                lambda name: literals.column_name(SPARK, names[name]),
                execute,
                False,
                False,
            )
        except BaseException:
            _drop(session, view)
            raise
        _drop_after(log.queries, session, view)


def _drop_after(holders: Sequence[object], session: Any, view: str) -> None:
    left = set(range(len(holders)))

    def release(holder: int) -> None:
        left.discard(holder)
        if not left:  # The garbage collector may have interrupted a call to Spark on this thread.
            threading.Thread(target=_drop, name=DROPPING_THREAD, args=(session, view), daemon=True).start()

    for index, holder in enumerate(holders):
        weakref.finalize(holder, release, index).atexit = False
    if not holders:
        _drop(session, view)


def _drop(session: Any, view: str) -> None:
    with suppress(Exception):  # The session may have ended, and the view with it.
        session.catalog.dropTempView(view)
