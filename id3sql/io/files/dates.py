"""Dates that are not written as ISO: finding a column's pattern, and respelling its cells for Arrow."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Collection
from datetime import datetime

import pyarrow as pa
import pyarrow.compute as pc

from id3sql.core.data.file_options import option
from id3sql.core.data.strings import NO_TEXT, texts
from id3sql.core.errors import Id3SqlError

_PATTERNS = (
    *(
        mark.join(order)
        for mark in "/.-"
        for order in (("%d", "%m", "%Y"), ("%m", "%d", "%Y"), ("%Y", "%m", "%d"))
    ),
    *(
        mark.join(order)
        for mark in "/.-"
        for order in (("%d", "%m", "%y"), ("%m", "%d", "%y"), ("%y", "%m", "%d"))
    ),
    *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d/%b/%Y", "%d%b%Y", "%d-%b-%y", "%d %b %y", "%Y-%b-%d"),
    *("%b %d, %Y", "%B %d, %Y", "%b %d %Y", "%B %d %Y", "%a, %d %b %Y", "%A, %B %d, %Y", "%A, %d %B %Y"),
    "%Y年%m月%d日",
)
_FIELDS = {
    "%d": r"\d\d?",
    "%m": r"\d\d?",
    "%y": r"\d\d",
    # Any other number is more likely part of a code. Databases use the last three for "never".
    "%Y": r"(?:1[6-9]\d\d|2[0-2]\d\d|0001|2999|9999)",
    **dict.fromkeys(("%a", "%b"), "(?:Sept|[A-Za-z]{3})"),
    **dict.fromkeys(("%A", "%B"), "[A-Za-z]{3,9}"),
}
# Versions and part numbers are written like these too, so each field must have all its digits.
_LIKE_CODES = re.compile(r"%Y\.%m\.%d|%[dmy][.-]%[dm][.-]%[dy]")
_FEW_DATES = 10
_FIRST_AMBIGUOUS_YEAR = 2040

_DAY_AND_TIME = (
    r"(?s)^(?P<day>.*?)(?:(?:,? +|T|:| at )(?P<clock>\d\d?:\d\d(?::\d\d)?)(?P<fraction>\.\d+)?"
    r"[ \x{202f}]?(?P<half>(?i:[ap]m))? ?(?P<zone>Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)?)?$"
)
_HAS_TIME = re.compile("%[HIcX]|:")
_NOTHING = texts([""])[0]


def iso_timestamps(values: pa.Array, date_format: str | None) -> pa.Array:
    """Respelt for Arrow: those in `date_format` as ISO, and none finer than a microsecond."""
    if date_format is not None:
        values = pc.coalesce(_as_iso(values, date_format), values)
    values = pc.replace_substring_regex(values, r"(:\d\d\.\d{6})\d+", r"\1")
    return pc.replace_substring(values, " UTC", "Z")


def distinct_days(values: pa.Array) -> list[str]:
    """The dates among the cells, without their times."""
    days = pc.struct_field(pc.extract_regex(values, _DAY_AND_TIME), "day").unique()
    return days.filter(pc.match_substring_regex(days, f"^(?:{_any_day()})$")).to_pylist()


def are_mostly_dates(examples: Collection[str]) -> bool:
    if not any(re.match(_any_day(), example) for example in examples):
        return False
    days = pc.struct_field(pc.extract_regex(texts(list(examples)), _DAY_AND_TIME), "day").to_pylist()
    valid = {day for dates in _dates_by_pattern(set(days)).values() for day in dates}
    return sum(day in valid for day in days) >= 0.8 * len(days)


def find_date_format(
    days: Collection[str], known: str | None, must_be_dates: bool, column: str
) -> str | None:
    """The one pattern that reads a column's `days`, or None if they may be codes. Ambiguity is refused.

    `known` is the pattern that the user gave or the model remembers, which has not read every cell.
    """
    readings = _dates_by_pattern(days)
    pattern = max(readings, key=lambda pattern: len(readings[pattern]))
    dates = readings[pattern]
    may_be_codes = _LIKE_CODES.fullmatch(pattern) and "%y" in pattern and len(dates) <= _FEW_DATES
    if not dates or pattern == known or (may_be_codes and not must_be_dates):
        return None
    remedy = f"Give the dates' pattern, as in {option('date_format', pattern)}"
    remedy += "." if must_be_dates else ", or keep the column as text by listing it in --categorical."
    if known is not None and _shape(known).startswith(_shape(pattern)):
        if misfit := next((day for day in dates if day not in readings.get(known, ())), None):
            raise Id3SqlError(
                f"{column} holds {misfit!r}, but its dates should be written as {known}. {remedy}"
            )
        return None
    for other_pattern, others in readings.items():
        if others.keys() == dates.keys() and (day := next((d for d in dates if dates[d] != others[d]), None)):
            raise Id3SqlError(
                f"{column} holds {day!r}, which could be {dates[day]:%d %B %Y} ({pattern}) "
                f"or {others[day]:%d %B %Y} ({other_pattern}). {remedy}"
            )
        if other := next((day for day in others if day not in dates), None):
            day = next((day for day in dates if day not in others), next(iter(dates)))
            raise Id3SqlError(
                f"{column} writes dates in two ways, as {day!r} and {other!r}. Write them all alike."
            )
    # strptime puts 55 in 2055, though it is more likely a year of birth.
    if "%y" in pattern and (day := next((d for d in dates if dates[d].year >= _FIRST_AMBIGUOUS_YEAR), None)):
        raise Id3SqlError(
            f"{column} holds {day!r}, whose century is not clear. Write years with four digits. "
            f"To read 00 to 68 as 2000 to 2068, give {option('date_format', pattern)}."
        )
    return pattern


def _dates_by_pattern(days: Collection[str]) -> dict[str, dict[str, datetime]]:
    """By pattern, the days that it can read."""
    readings = {}
    for pattern in _PATTERNS:
        parsed = {day: _parse(day, pattern) for day in sorted(filter(_regex(pattern).fullmatch, days))}
        readings[pattern] = {day: date for day, date in parsed.items() if date is not None}
    return readings


@functools.cache
def _regex(pattern: str) -> re.Pattern[str]:
    fields = {**_FIELDS, "%d": r"\d\d", "%m": r"\d\d"} if _LIKE_CODES.fullmatch(pattern) else _FIELDS
    return re.compile(re.sub("%.", lambda field: fields[field[0]], pattern.replace(".", r"\.")))


@functools.cache
def _any_day() -> str:
    return "|".join(dict.fromkeys(_regex(pattern).pattern for pattern in _PATTERNS))


def _shape(pattern: str) -> str:
    """The same for patterns that differ only in the order of their short numbers."""
    return re.sub("%[dmy]", "0", pattern)


def _as_iso(values: pa.Array, date_format: str) -> pa.Array:
    """NULL where a cell does not fit. Any time of day may follow a pattern that has none."""
    if _HAS_TIME.search(date_format):
        return _respelt(values, lambda value: _iso_day(value, date_format))
    day, clock, fraction, half, zone = pc.extract_regex(values, _DAY_AND_TIME).flatten()
    # A column has few distinct days and few distinct times, however many timestamps they make.
    return _joined(
        _respelt(day, lambda value: _iso_day(value, date_format)),
        _respelt(_joined(clock, half), _iso_time),
        fraction,
        pc.replace_substring_regex(zone, "UTC|GMT", "Z"),
    )


def _joined(*parts: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(*parts, _NOTHING)


def _respelt(values: pa.Array, respell: Callable[[str], str | None]) -> pa.Array:
    codes = values.dictionary_encode()
    distinct = texts(["?" if new is None else new for new in map(respell, codes.dictionary.to_pylist())])
    return pc.if_else(pc.starts_with(distinct, "?"), NO_TEXT, distinct).take(codes.indices)


@functools.lru_cache(maxsize=1 << 15)
def _iso_day(value: str, date_format: str) -> str | None:
    timestamp = _parse(value, date_format)
    return timestamp.isoformat(" ").removesuffix(" 00:00:00") if timestamp else None


@functools.lru_cache(maxsize=1 << 17)
def _iso_time(clock: str) -> str | None:
    if not clock:
        return ""
    rest = ":%M:%S" if clock.count(":") == 2 else ":%M"
    timestamp = _parse(clock, f"%H{rest}" if clock[-1].isdigit() else f"%I{rest}%p")
    return timestamp.strftime(f" %H{rest}") if timestamp else None


def _parse(value: str, pattern: str) -> datetime | None:
    try:
        return datetime.strptime(re.sub(r"Sept\b", "Sep", value), pattern)
    except (ValueError, re.error):  # A pattern that repeats a field is a faulty regular expression.
        return None
