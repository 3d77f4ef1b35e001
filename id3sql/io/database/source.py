"""A table that an engine runs SQL over."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from id3sql.core.sql import literals
from id3sql.core.sql.dialects import Dialect
from id3sql.io.sources import Source


class SqlSource(Source):
    """It is open for one call. `names` and `arrow_type` describe the table's columns."""

    dialect: Dialect
    table_sql: str  # What follows FROM: a table's name, or a query in brackets with an alias.
    is_snapshot = False  # Whether every statement sees the same rows, whatever others write meanwhile.

    def column_sql(self, name: str) -> str:
        """An expression for a column, in a SQL type that matches `arrow_type`."""
        return literals.column_name(self.dialect, name)

    @abstractmethod
    def run(self, sql: str) -> pa.Table:
        """Run one SELECT, exactly as given. Ctrl-C cancels it; a refusal is an `Id3SqlError`."""

    @abstractmethod
    def read(self, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """Stream some columns of all rows."""

    @abstractmethod
    def select(self, sql: str) -> Any:
        """A query as a lazy table, of the kind that the user gave. It outlives this source."""

    def like(self, result: pa.Table) -> Any:
        return result.to_pandas()
