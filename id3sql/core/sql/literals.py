"""The user's names and values, written so that they stay names and values."""

from __future__ import annotations

import datetime
import decimal
import math
import re
from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import Any

import pyarrow as pa

from id3sql.core.errors import Id3SqlError
from id3sql.core.sql.dialects import Dialect, double

# Stands for a line break inside a name until `finished`, so that indenting the text leaves the name alone.
_BREAK_IN_NAME = "\udc0a"
_PLAIN = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_TABLE_PART = re.compile(r'(?:"((?:[^"]|"")+)"|`((?:[^`]|``)+)`|([^.]+))(?:\.(?=.)|\Z)', re.DOTALL)
_TIME_LITERALS = {"date": "DATE {0}", "timestamp": "TIMESTAMP {0}", "timestamptz": "TIMESTAMPTZ {0}"}
_TYPE_NAMES = {
    "int8": "TINYINT",
    "int16": "SMALLINT",
    "int32": "INTEGER",
    "float": "REAL",
    "double": "DOUBLE",
}
_RESERVED_WORDS = """
    add all alter analyse analyze and anti any array as asc asof asymmetric at authorization autoincrement
    between binary both by call case cast check collate collation column commit concurrently constraint
    create cross current_catalog current_date current_role current_schema current_time current_timestamp
    current_user default deferrable delete desc describe distinct do drop else end escape except execute
    exists false fetch filter for foreign freeze from full glob grant group having ilike in index initially
    inner insert intersect into is isnull join lambda lateral leading left like limit localtime
    localtimestamp minus natural not nothing notnull null offset on only or order outer overlaps pivot
    pivot_longer pivot_wider placing positional primary qualify recursive references returning right select
    semi session_user set show similar some sql summarize symmetric system_user table tablesample then time
    to trailing transaction true union unique unknown unpack unpivot update user using values variadic
    verbose when where window with
"""
_RESERVED = frozenset(_RESERVED_WORDS.split())


def finished(sql: str) -> str:
    """The last step for any text that has names in it."""
    return sql.replace(_BREAK_IN_NAME, "\n")


def verbatim(sql: str) -> str:
    """Hides line breaks until `finished`, so that indenting a statement leaves this text alone."""
    return sql.replace("\n", _BREAK_IN_NAME)


def is_plain(name: str) -> bool:
    """Whether a name needs no quotes."""
    return bool(_PLAIN.fullmatch(name)) and name.lower() not in _RESERVED


def is_substituted(dialect: Dialect, name: str) -> bool:
    """Whether the engine would take part of a name for a variable, even in quotes."""
    return dialect.substitutes and "${" in name


def column_name(dialect: Dialect, name: str) -> str:
    return _reference(dialect, _quoted(dialect, _stored_case(dialect, name)))


def alias(dialect: Dialect, name: str) -> str:
    loses_case = dialect.folds_case and name != name.lower()
    return _quoted(dialect, name) if loses_case else _identifier(dialect, name)


def distinct_names(dialect: Dialect, names: Sequence[str], taken: Iterable[str] = ()) -> list[str]:
    """The names, changed only where an engine could not take one, or tell it from another."""
    seen, distinct = set(taken), []
    for number, name in enumerate(names, 1):
        is_too_long = dialect.folds_case and len(name.encode()) > 50  # PostgreSQL cuts names short.
        if not name or "\0" in name or is_substituted(dialect, name) or is_too_long:
            name = f"column_{number}"
        while name.lower() in seen:
            name += "_"
        seen.add(name.lower())
        distinct.append(name)
    return distinct


def table_name(dialect: Dialect, table: str) -> str:
    """Dots separate catalog, schema and table, except within double quotes or backticks."""
    matches = list(_TABLE_PART.finditer(table)) if isinstance(table, str) else []
    if not matches or "".join(match[0] for match in matches) != table:
        raise Id3SqlError(f"table must be a name such as 't' or 'catalog.schema.t', not {table!r}.")
    parts = []
    for in_quotes, in_backticks, bare in (match.groups("") for match in matches):
        name = in_quotes.replace('""', '"') or in_backticks.replace("``", "`")
        parts.append(_quoted(dialect, name) if name else _identifier(dialect, bare))
    return _reference(dialect, ".".join(parts))


def comment(words: str) -> str:
    """To Spark a closing backslash would continue the comment, and ${x} would be a variable."""
    line = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in words).replace("${", "$ {")
    return f"-- {line}." if line.endswith("\\") else f"-- {line}"


def text(dialect: Dialect, value: str) -> str:
    """A string that reads the same whatever the session's settings."""
    if dialect.backslash_escapes:
        return _escaped(dialect, value, "'")
    pieces = [
        dialect.character.format(ord(piece)) if index % 2 else "'" + piece.replace("'", "''") + "'"
        for index, piece in enumerate(re.split(f"({dialect.spelt_by_number})", value))
    ]
    around, between = dialect.concatenation
    return pieces[0] if len(pieces) == 1 else around.format(between.join(pieces))


def number(dialect: Dialect, value: float) -> str:
    """A double that reads back as the same one."""
    if math.isinf(value):
        return dialect.infinity.format("-" if value < 0 else "")
    if dialect.double_literal:
        return dialect.double_literal.format(repr(value).removesuffix(".0"))
    if dialect.misreads_doubles:  # SQLite rounds twice, which matters near the middle between two doubles.
        if 0 < abs(value) < 1e-280:
            return f"({value * 2.0**600:.17e} / {2.0**600:.17e})"
        if abs(Fraction(repr(value)) - Fraction(value)) / Fraction(math.ulp(value)) > 0.49:
            return f"{value:.17e}"
    return double(value)


def literal(dialect: Dialect, value: Any) -> str:
    if isinstance(value, str):
        return text(dialect, value)
    if isinstance(value, bool):
        return dialect.booleans[value]
    if isinstance(value, float):
        return number(dialect, value)
    if isinstance(value, datetime.date):
        return _time(dialect, value)
    return dialect.decimal_literal.format(f"{value:f}") if isinstance(value, decimal.Decimal) else str(value)


def cast_number(dialect: Dialect, expression: str, arrow: pa.DataType) -> str:
    """A choice among literals, in the width of their column. Literals of other types need no cast."""
    names = {**_TYPE_NAMES, **(dialect.type_names or {})}
    if pa.types.is_decimal(arrow):
        name = f"DECIMAL({arrow.precision}, {arrow.scale})"
    else:
        name = names.get(str(arrow), "BIGINT" if pa.types.is_integer(arrow) else "")
    return f"CAST({expression} AS {name})" if name and dialect.type_names is not None else expression


def _time(dialect: Dialect, value: datetime.date) -> str:
    kind = "date"
    if isinstance(value, datetime.datetime):
        kind = "timestamptz" if value.tzinfo else "timestamp"
        value = value.astimezone(datetime.UTC) if value.tzinfo else value
        # A dialect that respells its times compares them as text, so both sides need the same form.
        as_text = kind in dialect.comparable
        written = (
            value.replace(tzinfo=None).isoformat(" ", "microseconds") if as_text else value.isoformat(" ")
        )
    else:
        written = value.isoformat()
    return dialect.time_literals.get(kind, _TIME_LITERALS[kind]).format(f"'{written}'")


def _identifier(dialect: Dialect, name: str) -> str:
    is_bare = is_plain(name) and not dialect.always_quotes
    return name if is_bare else _quoted(dialect, _stored_case(dialect, name))


def _stored_case(dialect: Dialect, name: str) -> str:
    return name.upper() if dialect.upper_case and re.fullmatch(r"[A-Za-z_][A-Za-z0-9_$]*", name) else name


def _escaped(dialect: Dialect, value: str, quote: str) -> str:
    escaped = re.sub(rf"\\|{dialect.spelt_by_number}", lambda match: ascii(match[0])[1:-1], value)
    return quote + escaped.replace(quote, "\\" + quote) + quote


def _quoted(dialect: Dialect, name: str) -> str:
    quote = dialect.quote
    if dialect.backslash_escapes:
        return _escaped(dialect, name, quote)
    return quote + verbatim(name.replace(quote, 2 * quote)) + quote


def _reference(dialect: Dialect, quoted: str) -> str:
    return f"IDENTIFIER({text(dialect, finished(quoted))})" if is_substituted(dialect, quoted) else quoted
