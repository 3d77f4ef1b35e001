"""Numbers written with a unit: a currency, or the percent sign."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection

import pyarrow as pa
import pyarrow.compute as pc

PERCENT = "%"
# In amounts of these currencies, a comma is a thousands separator and never a decimal mark.
POINT_CURRENCIES = ("$", "US$", "£", "¥", "₹", "USD", "GBP")

_SIGN = r"(?:US|CA|AU|NZ|HK|NT|MX|[ACRS])?\$|[£¥￥€₹₩₽₺₪₫₴₦₱฿]"
# Without a space, these could be part of a code, such as EUR12.
_NAME = "USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|SEK|NOK|DKK|PLN|BRL|kr|zł|Kč"
_NUMBER = r"[(+−-]?[.,]?\d[\d.,'’\s]*\)?"
_AMOUNT = re.compile(
    rf"[(+−-]?(?:({_SIGN})\s*|({_NAME})\s+){_NUMBER}|{_NUMBER}(?:({_SIGN}|%)|(?<=\s)({_NAME}))\)?"
)
_SPACES = "[ \u00a0\u202f]*"


def usual_unit(examples: Collection[str]) -> str | None:
    """The unit that at least half of the distinct cells with digits have."""
    numbers = [example for example in examples if re.search(r"\d", example)]
    units = Counter(found[found.lastindex or 0] for found in map(_AMOUNT.fullmatch, numbers) if found)
    return next((unit for unit, count in units.most_common(1) if 2 * count >= len(numbers)), None)


def without_unit(values: pa.Array, unit: str) -> pa.Array:
    """Accountants write a negative amount in brackets, and zero as a dash."""
    unit = re.escape(unit)
    for pattern, replacement in (
        (f"^{unit}{_SPACES}-$|^-{_SPACES}{unit}$", "0"),
        (rf"^([(+−-]?){unit}{_SPACES}([(+−-]?[.,]?\d)", r"\1\2"),
        (rf"(\d\)?){_SPACES}{unit}(\)?)$", r"\1\2"),
        (r"^\(([\d.,][^()]*)\)$", r"-\1"),
    ):
        values = pc.replace_substring_regex(values, pattern, replacement)
    return values
