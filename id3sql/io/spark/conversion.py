"""conversion.py and spellings.py of core/data as Spark SQL. A cell that they refuse fails the query."""

from __future__ import annotations

from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from id3sql.core.data import conversion
from id3sql.core.data.columns import NUMBER_TYPES, TIME_TYPES, Column
from id3sql.core.data.spellings import GAP_WORDS, IN_DOUBT, INTERVAL, PRINTED_NUMBER, TRUTH, Spellings
from id3sql.core.data.strings import FALSE_WORDS, TRUE_WORDS, matches
from id3sql.core.sql import literals
from id3sql.core.sql.dialects import SPARK

_SPACES = "".join(filter(str.isspace, map(chr, range(0x3001))))


def as_fitted(cell: str, found: str, column: Column) -> str:
    """For a cell of the type `found`, an expression that casts exactly to the column's type."""
    if found == column.type or {found, column.type} <= {*NUMBER_TYPES}:
        return cell
    if found in TIME_TYPES:
        return _from_times(cell, found, column)
    if found == "decimal":
        cell = f"CAST({cell} AS DOUBLE)"
    elif found == "float":
        cell = f"IF(isnan({cell}), NULL, {cell})"
    text = f"CAST({cell} AS STRING)"
    return text if column.type == "text" else _from_text(text, column)


def respelt(text: str, spellings: Spellings) -> str:
    """The category that a text cell stands for. It lists only categories that have another spelling."""
    trimmed, categories = _trimmed(text), spellings.categories
    padded = categories.filter(pc.not_equal(categories, spellings.trimmed)).to_pylist()
    gap = _text(spellings.gap_categories[0]) if spellings.gap_categories else "NULL"
    if len(spellings.gap_categories) > 1:
        gap = _refusal(spellings.gap_message())
    arms = [(f"{text} IS NULL", gap)]
    if padded:
        arms.append((_among(text, map(_text, padded)), text))
        keys = sorted({each.strip() for each in padded})
        arms += _look_up(trimmed, map(_text, keys), spellings.find(pa.array(keys)), spellings)
    if len(spellings.by_meaning.keys):
        meaningful = spellings.trimmed.filter(spellings.meanings.is_valid()).to_pylist()
        arms.append((_among(trimmed, map(_text, meaningful)), trimmed))
        meanings, indices = spellings.by_meaning
        # Spark prints a number in its own way, so it prints the keys too.
        keys = [
            f"string(double({_text(key)}))" if is_number else _text(key)
            for key, is_number in zip(
                meanings.to_pylist(), matches(meanings, conversion.NUMBER).to_pylist(), strict=True
            )
        ]
        arms += _look_up(_meaning(trimmed), keys, indices, spellings)
    gap_words = [word for word in GAP_WORDS if word not in spellings.gap_words]
    if gap_words:
        arms.append((_among(trimmed, map(_text, gap_words)), gap))
    return f"CASE {' '.join(f'WHEN {test} THEN {result}' for test, result in arms)} ELSE {trimmed} END"


def _look_up(
    key: str, keys: Iterable[str], indices: Iterable[int], spellings: Spellings
) -> list[tuple[str, str]]:
    """The arms of a CASE that give each key's category, or refuse a key that has several."""
    index_by_key = dict(zip(keys, indices, strict=True))
    doubtful = [each for each, index in index_by_key.items() if index == IN_DOUBT]
    known = {
        each: _text(spellings.categories[index].as_py()) for each, index in index_by_key.items() if index >= 0
    }
    arms = [(_among(key, doubtful), _refusal(spellings.doubt_message()))] if doubtful else []
    pairs = ", ".join(f"{each}, {category}" for each, category in known.items())
    return [*arms, (_among(key, known), f"map({pairs})[{key}]")] if known else arms


def _meaning(trimmed: str) -> str:
    return (
        f"CASE WHEN {_matches(trimmed, TRUTH)} THEN lower({trimmed})"
        f" WHEN {_matches(trimmed, PRINTED_NUMBER)} THEN string(double({trimmed}))"
        f" WHEN {_matches(trimmed, INTERVAL)} THEN replace({trimmed}, '.0', '') END"
    )


def _from_text(text: str, column: Column) -> str:
    text = _trimmed(text)
    if column.type == "boolean":
        readings = {f"(?i:{TRUE_WORDS})": "TRUE", f"(?i:{FALSE_WORDS})": "FALSE"}
    elif column.type in NUMBER_TYPES:
        readings = {conversion.NUMBER: f"CAST({text} AS DOUBLE)"}
    else:
        # A cast to TIMESTAMP_NTZ drops the offset, and so gives the local time.
        local = _from_times(f"try_cast({text} AS TIMESTAMP_NTZ)", "timestamp", column)
        zoned = f"try_cast({text} AS TIMESTAMP_LTZ)" if column.type == "timestamptz" else local
        readings = {conversion.LOCAL_TIME: local, conversion.ZONED_TIME: zoned}
    arms = " ".join(f"WHEN {_matches(text, pattern)} THEN {value}" for pattern, value in readings.items())
    is_gap = f"{text} IS NULL OR {_among(text, map(_text, GAP_WORDS))}"
    return f"IF({is_gap}, NULL, coalesce(CASE {arms} END, {_refusal(conversion.misfit_message(column))}))"


def _from_times(cell: str, found: str, column: Column) -> str:
    if column.type == "date":
        day = f"CAST({cell} AS DATE)"
        is_midnight = f"CAST({day} AS TIMESTAMP_NTZ) = CAST({cell} AS TIMESTAMP_NTZ)"
        return (
            f"IF({cell} IS NULL OR {is_midnight}, {day}, {_refusal(conversion.time_of_day_message(column))})"
        )
    # A format 1 model has no zone, and a plain cast then takes the session's.
    return _in_zone(cell, column) if column.type == "timestamptz" and column.zone else cell


def _in_zone(local: str, column: Column) -> str:
    """Spark takes the first of a time that occurs twice. The second is an hour before the next hour."""
    first, next_hour = (
        f"CAST(CAST({each} AS STRING) || {_text(f' {column.zone}')} AS TIMESTAMP_LTZ)"
        for each in (local, f"{local} + INTERVAL 1 HOUR")
    )
    one, other = f"unix_micros({first})", f"unix_micros({next_hour} - INTERVAL 1 HOUR)"
    matters = f"{one} < {other}"
    if column.edges is not None:
        edges = ", ".join(f"{edge}L" for edge in column.edges.tolist())
        matters += (
            f" AND exists(array({edges}), id3sql_edge -> {one} <= id3sql_edge AND id3sql_edge < {other})"
        )
    return f"IF({matters}, {_refusal(conversion.repeated_hour_message(column))}, {first})"


def _text(value: str) -> str:
    return literals.text(SPARK, value)


def _trimmed(text: str) -> str:
    return f"btrim({text}, {_text(_SPACES)})"


def _matches(text: str, pattern: str) -> str:
    return f"{text} RLIKE {_text(f'^(?:{pattern})$')}"


def _among(cell: str, listed: Iterable[str]) -> str:
    return f"{cell} IN ({', '.join(listed)})"


def _refusal(message: str) -> str:
    return f"raise_error({_text(message)})"
