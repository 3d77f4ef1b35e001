"""How the SQL dialects differ in names, values, tests. functions.py adds what training needs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from id3sql.core.options import check_choice


@dataclass(frozen=True)
class Dialect:
    name: str
    # Names and values, for literals.py.
    quote: str = '"'
    folds_case: bool = False  # Whether a name without quotes is read as lower case.
    upper_case: bool = False  # Whether a name that could be written without quotes is stored in upper case.
    always_quotes: bool = False  # For a dialect whose reserved words literals.py does not list.
    backslash_escapes: bool = False  # Whether names and strings are escaped as in C, not by doubling quotes.
    substitutes: bool = False  # Whether ${x} is replaced wherever it stands.
    # A pattern of the characters that a string spells by number, since quotes are not sure to keep them.
    spelt_by_number: str = r"[\x00-\x1f\x7f\x85\u2028\u2029]"
    character: str = "chr({0})"
    concatenation: tuple[str, str] = ("({0})", " || ")  # What goes around the pieces, and between them.
    booleans: tuple[str, str] = ("FALSE", "TRUE")
    double_literal: str = ""  # For a dialect in which 1e0 is not a double.
    decimal_literal: str = "{0}"
    infinity: str = "CAST('{0}Infinity' AS DOUBLE)"
    misreads_doubles: bool = False
    time_literals: Mapping[str, str] = field(default_factory=dict)  # By column type, if not the standard's.
    type_names: Mapping[str, str] | None = field(default_factory=dict)  # By Arrow type; None casts nothing.
    # Tests of a column, for predicates.py.
    nan_types: tuple[str, ...] = ("float",)
    is_nan: str = "isnan({0})"
    nan_is_largest: bool = True  # Otherwise NaN > x is false, as in IEEE 754.
    comparable: Mapping[str, str] = field(default_factory=dict)  # By column type, if not the column itself.
    # A text column, and a value that it is compared with, such that no collation takes 'A' for 'a'.
    exact_column: str = "{0}"
    exact_value: str = "{0}"
    trim: str = "trim({0}, {1})"  # A text without any of some characters at its ends.
    # Predictions, for export.py. `first_best` is the first class whose score is within `tie` of the largest.
    first_best: str = (
        "(SELECT label FROM (\n"
        "  SELECT column1 AS place, column2 AS label, column3 AS score, max(column3) OVER () AS best\n"
        "  FROM (VALUES\n{0}\n  ) AS scores\n"
        ") AS ranked WHERE score >= best - {tie} ORDER BY place LIMIT 1)"
    )
    class_lists: tuple[str, ...] = ("({index}, {label}, {score})",)  # An item of first_best's {0}, {1}, ...
    large_expression: str = "{expression}"
    from_table: str = "{0}"
    not_in_alias: str = ""  # An RE2 pattern of the characters that a new column's name may not have.
    max_query_length: int | None = None


SPARK = Dialect(
    "spark",
    quote="`",
    substitutes=True,
    # A backslash escapes unless spark.sql.parser.escapedStringLiterals is set, and 'a''b' is ab before 4.0.
    spelt_by_number=r"[\x00-\x1f\x7f\x85'\\]|\$(?=\{)",
    concatenation=("concat({0})", ", "),
    # What plain TIMESTAMP means depends on spark.sql.timestampType.
    time_literals={"timestamp": "TIMESTAMP_NTZ {0}", "timestamptz": "TIMESTAMP_LTZ {0}"},
    exact_column="STRING(BINARY({0}))",  # Spark 3.5 has no COLLATE, and Databricks' CAST keeps a collation.
    trim="btrim({0}, {1})",
    first_best=(
        "array({labels})[transform(array(array(\n{scores}\n)), id3sql_scores -> CAST(array_position(\n"
        "  transform(id3sql_scores, id3sql_score -> id3sql_score >= array_max(id3sql_scores) - {tie}), TRUE\n"
        ") AS INT) - 1)[0]]"
    ),
    # Spark fuses a query's steps into one method, which the JVM no longer compiles from 8 KB on. It cannot
    # fuse array_sort, and in a step that stands alone it cuts a CASE into small methods.
    large_expression=(
        "-- This test is never true. It makes Spark compile the expression in pieces, which run far faster.\n"
        "IF(hash({column}) = 0 AND size(array_sort(array({column}))) = 0, NULL, {expression})"
    ),
)
DUCKDB = Dialect(
    "duckdb",
    # The direct cast is not correctly rounded.
    comparable={"decimal": "CAST(CAST({0} AS VARCHAR) AS DOUBLE)"},
    exact_column="{0}::TEXT COLLATE C",  # An ENUM takes no collation.
    first_best=(
        "[{labels}][list_transform([[\n{scores}\n]], lambda id3sql_scores: list_position(\n"
        "  [id3sql_score >= list_max(id3sql_scores) - {tie} FOR id3sql_score IN id3sql_scores], TRUE\n"
        "))[1]]"
    ),
)
POSTGRES = Dialect(
    "postgres",
    folds_case=True,
    spelt_by_number=Dialect.spelt_by_number + r"|\\",  # An escape, if standard_conforming_strings is off.
    exact_value='{0} COLLATE "C"',  # An enum takes no collation, and a cast would trim a char(n).
    double_literal="{0}::float8",
    infinity="'{0}Infinity'::float8",
    type_names={"int8": "SMALLINT", "double": "DOUBLE PRECISION"},
    nan_types=("float", "decimal"),
    is_nan="{0} = 'NaN'::float8",
)
# SQLite keeps times as ISO text. This spells them one way, in UTC; datetime() alone drops the fraction.
_SQLITE_TIMESTAMP = (
    "datetime(substr({0}, 1, 19) || ltrim(substr({0}, 20), '.0123456789'))"
    " || substr(printf('%.6f', '0' || substr({0}, 20)), 2)"
)
SQLITE = Dialect(
    "sqlite",
    quote="`",  # A misspelt name in double quotes would be read as a string.
    character="char({0})",
    booleans=("0", "1"),
    infinity="{0}9e999",
    misreads_doubles=True,
    time_literals=dict.fromkeys(("date", "timestamp", "timestamptz"), "{0}"),
    type_names=None,
    nan_types=(),
    exact_column="{0} COLLATE BINARY",
    comparable={"date": "date({0})", "timestamp": _SQLITE_TIMESTAMP, "timestamptz": _SQLITE_TIMESTAMP},
)
# These two are only exported to.
SNOWFLAKE = Dialect(
    "snowflake",
    upper_case=True,
    always_quotes=True,
    spelt_by_number=POSTGRES.spelt_by_number,
    double_literal="'{0}'::DOUBLE",  # Without quotes it could pass through a fixed-point NUMBER.
    infinity="'{0}inf'::DOUBLE",
    # What plain TIMESTAMP means depends on TIMESTAMP_TYPE_MAPPING.
    time_literals={"timestamp": "{0}::TIMESTAMP_NTZ", "timestamptz": "{0}::TIMESTAMP_TZ"},
    is_nan="{0} = 'NaN'::DOUBLE",
    comparable=DUCKDB.comparable,
    exact_column="COLLATE({0}, 'utf8')",
    # A subquery over the row's scores is not supported, so a lambda names them. Arrays lose a label's type.
    first_best=(
        "DECODE(TRANSFORM(ARRAY_CONSTRUCT(ARRAY_CONSTRUCT(\n{scores}\n)), id3sql_scores -> DECODE(TRUE,\n"
        "{0}\n))[0]::INT,\n{1}\n)"
    ),
    class_lists=(
        "id3sql_scores[{index}]::DOUBLE >= ARRAY_MAX(id3sql_scores)::DOUBLE - {tie}, {index}",
        "{index}, {label}",
    ),
)
BIGQUERY = Dialect(
    "bigquery",
    quote="`",
    always_quotes=True,
    backslash_escapes=True,
    decimal_literal="BIGNUMERIC '{0}'",
    infinity="CAST('{0}inf' AS FLOAT64)",
    time_literals={"timestamp": "DATETIME {0}", "timestamptz": "TIMESTAMP {0}"},
    type_names=None,
    is_nan="is_nan({0})",
    nan_is_largest=False,
    comparable={"decimal": "CAST(CAST({0} AS STRING) AS FLOAT64)"},
    exact_column="COLLATE({0}, '')",
    # A correlated subquery is supported if it reads only an array.
    first_best=(
        "(SELECT [{labels}][OFFSET(min(id3sql_index))] FROM (\n"
        "  SELECT id3sql_index, id3sql_score >= max(id3sql_score) OVER () - {tie} AS is_best\n"
        "  FROM UNNEST([\n{scores}\n  ]) AS id3sql_score WITH OFFSET AS id3sql_index\n"
        ") WHERE is_best)"
    ),
    from_table="{0} AS id3sql_rows",  # Otherwise a column with the table's name would mean the whole row.
    not_in_alias=r"[^\pL\pN\pM\p{Pc}\p{Pd}&%=+:'<>#| ]",
    max_query_length=2**20,
)
DIALECTS = {dialect.name: dialect for dialect in (SPARK, DUCKDB, POSTGRES, SQLITE, SNOWFLAKE, BIGQUERY)}


def dialect_named(name: str) -> Dialect:
    check_choice("dialect", name, DIALECTS)
    return DIALECTS[name]


def double(value: float) -> str:
    """A literal that is a DOUBLE, not a DECIMAL, and reads back as the same float."""
    text = repr(float(value))
    return text if "e" in text else f"{text.removesuffix('.0')}e0"


def long_sum(terms: list[str], space: str = " ") -> str:
    """Brackets keep a long sum within the engines' limits on depth."""
    if len(terms) > 16:
        terms = [
            f"({long_sum(half, space)})" for half in (terms[: len(terms) // 2], terms[len(terms) // 2 :])
        ]
    return f"{space}+ ".join(terms)
