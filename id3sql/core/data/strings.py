"""Arrays of text.

Nothing in the reader passes a Python value to Arrow as data: the first such conversion imports pandas,
which takes longer than a small fit.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

TRUE_WORDS = "true|t|yes|y|1|1\\.0"
FALSE_WORDS = "false|f|no|n|0|0\\.0"
NO_TEXT = pa.nulls(1, pa.string())[0]


def texts(values: Sequence[str]) -> pa.Array:
    encoded = [value.encode(errors="replace") for value in values]
    offsets = np.array([0, *itertools.accumulate(map(len, encoded))], np.int32)
    return pa.StringArray.from_buffers(len(encoded), pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded)))


def matches(cells: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(cells, f"^(?:{pattern})$")
