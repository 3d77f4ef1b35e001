"""How the four engines that can train spell the functions that training uses."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from id3sql.core.errors import Id3SqlError, listing
from id3sql.core.sql.dialects import DUCKDB, POSTGRES, SPARK, SQLITE, Dialect, dialect_named

_DAY_FROM_1970 = "DATE '1970-01-01' + CAST({0} AS INT)"


def _or_infinite(integer: str, bits: int) -> str:
    """DuckDB and PostgreSQL have infinite dates and times, which become the largest integer of their size."""
    largest = 2 ** (bits - 1) - 1
    return (
        f"CASE WHEN isfinite({{0}}) THEN {integer}"
        f" WHEN {{0}} > 'epoch' THEN {largest} WHEN {{0}} < 'epoch' THEN -{largest} END"
    )


def _since_1970(microseconds: str) -> dict[str, str]:
    times = dict.fromkeys(("timestamp", "timestamptz"), _or_infinite(microseconds, 64))
    return {"date": _or_infinite("{0} - DATE 'epoch'", 32), **times}


@dataclass(frozen=True)
class Functions:
    dialect: Dialect
    # By column type: a date as days since 1970 and a timestamp as microseconds; and the way back.
    to_integer: Mapping[str, str]
    from_integer: Mapping[str, str]
    by_bytes: str  # Text that groups and sorts by its bytes, whatever its collation.
    series: tuple[str, str]  # A select item for each integer from 0 to {0}, and what it adds to FROM.
    hash: str = ""  # Of several columns, as a 64-bit integer.
    element: str = ""  # The item at an index, from 0, of a list of literals.
    joined: str = "string_agg({0}, ', ' ORDER BY {0})"
    plain_text: str = "{0}"  # A text column, in the type that the melt gives all text.
    text: str = "TEXT"
    double: str = "DOUBLE"
    log2: str = "log2({0})"
    greatest: str = "greatest"
    least: str = "least"
    materializes: bool = False  # Whether a CTE that is joined must be told to compute its columns only once.

    def as_text(self, expression: str) -> str:
        return f"CAST({expression} AS {self.text})"

    def as_double(self, expression: str) -> str:
        return f"CAST({expression} AS {self.double})"

    def look_up(self, items: Sequence[str], index: str) -> str:
        if self.element:
            return self.element.format(", ".join(items), index)
        return f"CASE {index} {' '.join(f'WHEN {at} THEN {item}' for at, item in enumerate(items))} END"


_NTZ = "CAST({0} AS TIMESTAMP_NTZ)"
SPARK_FUNCTIONS = Functions(
    SPARK,
    # Plain TIMESTAMP would follow spark.sql.timestampType.
    to_integer={
        "date": "unix_date({0})",
        "timestamptz": "unix_micros(CAST({0} AS TIMESTAMP_LTZ))",
        "timestamp": f"(unix_date(CAST({_NTZ} AS DATE)) * 86400L + hour({_NTZ}) * 3600"
        f" + minute({_NTZ}) * 60) * 1000000 + CAST(extract(SECOND FROM {_NTZ}) * 1000000 AS BIGINT)",
    },
    from_integer={
        "date": _DAY_FROM_1970,
        "timestamp": "TIMESTAMP_NTZ '1970-01-01 00:00:00' + {0} * INTERVAL '0.000001' SECOND",
    },
    by_bytes=SPARK.exact_column,
    series=("explode(sequence(0, {0}))", ""),
    # Spark's hash skips a NULL, so that ('a', NULL) and (NULL, 'a') would be alike without the second list.
    hash="xxhash64({0}, {1})",
    element="array({0})[{1}]",
    joined="array_join(sort_array(collect_list({0})), ', ')",
    text="STRING",
)
DUCKDB_FUNCTIONS = Functions(
    DUCKDB,
    to_integer=_since_1970("epoch_us({0})"),
    from_integer={"date": _DAY_FROM_1970, "timestamp": "make_timestamp({0})"},
    by_bytes=DUCKDB.exact_column,
    series=("unnest(generate_series(0, {0}))", ""),
    # The columns' hashes are only loosely mixed. Outside a row, they could not have different collations.
    hash="CAST(hash(hash(row({0}))) >> 1 AS BIGINT)",
    element="[{0}][{1} + 1]",
)
POSTGRES_FUNCTIONS = Functions(
    POSTGRES,
    to_integer=_since_1970("CAST(extract(epoch FROM {0}) * 1000000 AS bigint)"),
    from_integer={"date": _DAY_FROM_1970, "timestamp": "TIMESTAMP 'epoch' + {0} * INTERVAL '1 microsecond'"},
    by_bytes='{0}::text COLLATE "C"',
    series=("generate_series(0, {0})", ""),
    hash='hashtextextended(ROW({0})::text COLLATE "C", 0)',
    element="(ARRAY[{0}])[{1} + 1]",
    plain_text='{0}::text COLLATE "C"',  # Columns of two collations could not share one.
    double="float8",
    log2="ln({0}) / ln(2)",
    materializes=True,
)
SQLITE_FUNCTIONS = Functions(
    SQLITE,
    # These read the one spelling that the dialect's `comparable` gives a time.
    to_integer={
        "date": "strftime('%s', {0}) / 86400",
        **dict.fromkeys(
            ("timestamp", "timestamptz"), "strftime('%s', substr({0}, 1, 19)) * 1000000 + substr({0}, 21)"
        ),
    },
    from_integer={"date": "date({0} * 86400, 'unixepoch')", "timestamp": "datetime({0} / 1e6, 'unixepoch')"},
    by_bytes=SQLITE.exact_column,
    # Most builds lack generate_series, so this lists the indices of a JSON array of zeros.
    series=(
        "series.key",
        "\nCROSS JOIN json_each('[0' || replace(hex(zeroblob({0})), '00', ',0') || ']') AS series",
    ),
    joined="group_concat({0}, ', ')",
    double="REAL",
    greatest="max",
    least="min",
    materializes=True,
)
_BY_NAME = {
    each.dialect.name: each
    for each in (SPARK_FUNCTIONS, DUCKDB_FUNCTIONS, POSTGRES_FUNCTIONS, SQLITE_FUNCTIONS)
}


def functions_of(dialect: str) -> Functions:
    if dialect_named(dialect).name not in _BY_NAME:
        raise Id3SqlError(f"Training is written for {listing(_BY_NAME)}. For {dialect!r} there is to_sql.")
    return _BY_NAME[dialect]
