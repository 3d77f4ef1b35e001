"""Text crosses from the JVM to Python as a byte a cell, where its values are few and known beforehand.

A string costs ten times as much to cross as a number. So the JVM hashes a cell, finds its slot in a
collision-free table of the known values' hashes, checks the whole hash, and packs seven slots into a
BIGINT. Python reads the slots as dictionary indices. This module runs in the workers too.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from id3sql.tables.columns import Categories, Cells, Column, to_arrow, to_cells, to_numpy
from id3sql.tables.sources import block_rows

_SEED = 42  # Of Spark's xxhash64, which is also its hash of NULL.
_UNKNOWN = 128
_SLOTS_A_WORD = 7
_MOST_VALUES = 44


@dataclass(frozen=True)
class _Slots:
    shift: int
    hashes: list[int]
    values: pa.Array  # For each slot from 1; slot 0 is NULL's.

    def expression(self, cell: str) -> str:
        hashed = f"(xxhash64({cell}) ^ {_SEED}L)"
        slot = f"(shiftrightunsigned({hashed}, {self.shift}) % {len(self.hashes)}L)"
        table = f"CAST(split('{','.join(map(str, self.hashes))}', ',') AS ARRAY<BIGINT>)"
        return f"IF({table}[INT({slot})] = {hashed}, {slot}, {_UNKNOWN}L)"


def _find_slots(values: Sequence[str]) -> _Slots | None:
    import xxhash

    if not 0 < len(values) <= _MOST_VALUES:
        return None
    hashes = np.array(
        [0, *(xxhash.xxh64_intdigest(each.encode(), _SEED) ^ _SEED for each in values)], np.uint64
    )
    shifted = hashes >> np.arange(1, 56, dtype=np.uint64)[:, None]
    for size in range(max(len(hashes), len(hashes) ** 2 // 16), _UNKNOWN):
        slots = (shifted % np.uint64(size)).astype(np.int64)
        distinct = np.flatnonzero(np.diff(np.sort(slots)).all(axis=1))
        if len(distinct):
            table, places = np.zeros(size, np.int64), np.zeros(size, np.int64)
            table[slots[distinct[0]]], places[slots[distinct[0], 1:]] = (
                hashes.view(np.int64),
                np.arange(len(values)),
            )
            return _Slots(
                int(distinct[0]) + 1, table.tolist(), pa.array(values, pa.string()).take(places[1:])
            )
    return None


class Packing:
    """With `exact`, a row that has an unknown value also sends its text; otherwise it arrives as some value
    that is not known, which is all that prediction needs."""

    def __init__(self, columns: Sequence[Column], known: Sequence[Sequence[str]], exact: bool) -> None:
        self.columns = list(columns)
        self.slots = {place: slots for place, values in enumerate(known) if (slots := _find_slots(values))}
        self.exact = exact and bool(self.slots)

    def expressions(self, cells: Sequence[str]) -> list[str]:
        """What to select, given an expression for each column."""
        codes = [slots.expression(cells[place]) for place, slots in self.slots.items()]
        words = [
            " | ".join(
                f"shiftleft({code}, {8 * byte})"
                for byte, code in enumerate(codes[start : start + _SLOTS_A_WORD])
            )
            for start in range(0, len(codes), _SLOTS_A_WORD)
        ]
        # Spark gives an expression that occurs twice a method of its own. In one method, the code of some
        # thirty columns would be too long for the JVM to compile, and would run ten times slower.
        selected = [f"({word})" if self.exact else f"({word}) & ({word})" for word in words]
        if self.exact:
            flags = int.from_bytes(bytes([_UNKNOWN] * _SLOTS_A_WORD))
            texts = ", ".join(cells[place] for place in self.slots)
            selected.append(f"IF((({' | '.join(selected)}) & {flags}L) = 0, NULL, to_json(array({texts})))")
        return [*selected, *(cell for place, cell in enumerate(cells) if place not in self.slots)]

    def unpack(self, arrays: Sequence[pa.Array]) -> list[Cells]:
        n_words = -(-len(self.slots) // _SLOTS_A_WORD)
        words = [to_numpy(array).view(np.uint8).reshape(-1, 8) for array in arrays[:n_words]]
        plain, texts = iter(arrays[n_words + self.exact :]), None
        if self.exact and arrays[n_words].null_count < len(arrays[n_words]):
            texts = _parse_texts(arrays[n_words])
        cells: dict[int, Cells] = {}
        for number, (place, slots) in enumerate(self.slots.items()):
            indices, values = words[number // _SLOTS_A_WORD][:, number % _SLOTS_A_WORD].copy(), slots.values
            if indices.max(initial=0) == _UNKNOWN:
                unknown = np.flatnonzero(indices == _UNKNOWN)
                if texts is None:
                    stranger = max(values.to_pylist()) + "?"
                    found = Categories(np.ones(len(unknown), np.uint8), pa.array([stranger]))
                else:
                    rows, flat = texts
                    encoded = flat.take(
                        to_arrow(np.searchsorted(rows, unknown) * len(self.slots) + number)
                    ).dictionary_encode()
                    found = Categories(to_numpy(encoded.indices) + 1, encoded.dictionary)
                indices = indices.astype(np.min_scalar_type(len(values) + len(found.values)))
                indices[unknown] = found.indices.astype(np.int64) + len(values)
                values = pa.concat_arrays([values, found.values])
            cells[place] = Categories(indices, values)
        return [
            cells[place] if place in cells else to_cells(next(plain), each)
            for place, each in enumerate(self.columns)
        ]

    def blocks(self, batches: Iterable[pa.RecordBatch]) -> Iterator[list[Cells]]:
        """Spark's batches are small, so several make a block."""
        for group in in_groups(batches, len, block_rows(len(self.columns))):
            yield self.unpack([column.combine_chunks() for column in pa.Table.from_batches(group).columns])


def in_groups(batches: Iterable[Any], size_of: Callable[[Any], int], size: int) -> Iterator[list[Any]]:
    group, total = [], 0
    for batch in batches:
        group.append(batch)
        total += size_of(batch)
        if total >= size:
            yield group
            group, total = [], 0
    if total:
        yield group


def _parse_texts(arrays: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """The rows that have a JSON array of texts, and all those texts one after another."""
    lines = pc.binary_join_element_wise('{"texts":', arrays.drop_null().cast(pa.string()), "}\n", "")
    content = lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()]
    parsing = pyarrow.json.ParseOptions(explicit_schema=pa.schema([("texts", pa.list_(pa.string()))]))
    reading = pyarrow.json.ReadOptions(use_threads=False, block_size=len(content) + 1)
    texts = pyarrow.json.read_json(pa.BufferReader(content), reading, parsing)["texts"].combine_chunks()
    return np.flatnonzero(arrays.is_valid().to_numpy(zero_copy_only=False)), texts.flatten()
