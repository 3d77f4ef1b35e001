"""Seeded tables that are hard on SQL: every column type, gaps, and awkward names and values."""

import datetime
import decimal

import numpy as np
import pyarrow as pa

from id3sql.core.model.conditions import threshold_of
from id3sql.core.model.nodes import LEAF

AWKWARD = [
    *("a.b", "a b", "it's", 'say "hi"', "back`tick", "back\\", "\\u0041%_", "{x}", "${x}", "${env:HOME}"),
    *("select", "value", "two\nlines", "\r-- ;", "/* ?", ":name", "是否"),
]
START = datetime.datetime(1969, 12, 31, 23, 59, 50)


def typed_table(seed, n_rows=160, n_classes=3, n_values=12):
    """A column of each type, with gaps. The labels `y` and `price` are noisy, so that a tree uses all."""
    random = np.random.default_rng(seed)

    def column(make, kind=None, odd=()):
        pool = [*map(make, range(n_values)), None, *odd]
        return pa.array([pool[place] for place in random.integers(len(pool), size=n_rows)], kind)

    def moment(place):
        return START + datetime.timedelta(microseconds=place * 1_499_999)

    nan, inf = float("nan"), float("inf")
    table = {
        "text": column(lambda place: "abcde"[place % 5], odd=[""]),
        "flag": column(lambda place: place % 2 == 0),
        "single": column(lambda place: place / 10, pa.float32(), [nan, -0.0]),
        "double": column(
            lambda _: random.normal() * 10.0 ** random.integers(-300, 300), odd=[nan, inf, -inf]
        ),
        "money": column(
            lambda _: decimal.Decimal(int(random.integers(10**18))).scaleb(-18), pa.decimal128(30, 20)
        ),
        "count": column(lambda place: place - 3, pa.int32()),
        "large": column(lambda place: 2**62 + 3 * place),
        "day": column(lambda place: START.date() + datetime.timedelta(3 * place - 9)),
        "moment": column(moment, pa.timestamp("us")),
        "zoned": column(moment, pa.timestamp("us", "UTC")),
        "whole": pa.array(random.integers(n_values, size=n_rows) / 4),
    }
    classes = np.where(random.random(n_rows) < 0.3, 0, random.integers(n_classes, size=n_rows))
    table["y"] = pa.array([f"k{each}" for each in classes])
    table["price"] = pa.array(1e6 + classes + random.normal(size=n_rows))
    return pa.table(table)


def awkward_table(seed=0, n_rows=120):
    """The label is the first awkward name, and its classes are awkward too."""
    random = np.random.default_rng(seed)
    columns = {AWKWARD[0]: random.choice(["it's", "${x}", "a\\", "rows", "一\n二"], n_rows).tolist()}
    for place, name in enumerate(AWKWARD[1:]):
        columns[name] = random.choice([name, AWKWARD[place]], n_rows).tolist()
    return pa.table(columns)


def probing_rows(model, table, seed, n_rows=600):
    """The table's rows with some cells moved: onto or next to a threshold, to NULL, NaN or a new value."""
    random = np.random.default_rng(seed)
    rows = table.take(random.integers(table.num_rows, size=n_rows))
    for place, feature in enumerate(model.features):
        kind = table.schema.field(feature.name).type
        probes = [None, *table[feature.name].to_pylist()[:5], *(["new"] if feature.type == "text" else [])]
        probes += [float("nan"), 7.75] if feature.type == "float" else []
        for tree in () if feature.categorical else model.nodes_by_tree[:3]:
            for split in np.flatnonzero((tree.feature == place) & (tree.feature != LEAF)):
                probes += _around(threshold_of(feature, tree, split), kind)
        cells = [
            probes[random.integers(len(probes))] if random.random() < 0.4 else cell
            for cell in rows[feature.name].to_pylist()
        ]
        rows = rows.set_column(rows.column_names.index(feature.name), feature.name, pa.array(cells, kind))
    return rows


def _around(threshold, kind):
    if threshold is None:
        return []
    if pa.types.is_floating(kind):
        width = kind.to_pandas_dtype()
        return [float(np.nextafter(width(threshold), width(end))) for end in (-np.inf, threshold, np.inf)]
    if pa.types.is_decimal(kind):
        step, middle = decimal.Decimal(1).scaleb(-kind.scale), decimal.Decimal(threshold)
        return [
            (middle + decimal.Decimal(np.spacing(threshold)) * k / 4).quantize(step) for k in range(-4, 5)
        ]
    if pa.types.is_integer(kind):
        return [int(threshold) + each for each in (-1, 0, 1)]
    step = datetime.timedelta(days=1) if pa.types.is_date(kind) else datetime.timedelta(microseconds=1)
    return [threshold - step, threshold, threshold + step]
