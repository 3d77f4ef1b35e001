"""Seeded random tables, and the options that property tests fit them with."""

import datetime

import numpy as np
import pyarrow as pa

KINDS = ("text", "boolean", "integer", "float", "date", "dozen", "many")
_FIRST_DAY = datetime.date(1969, 12, 20)
# The number of distinct values, and the value for each index. "dozen" has too many for CART to try all
# sets; "many" has enough to be penalized for chance in full.
_VALUES = {
    "text": (4, lambda index: "abcd"[index]),
    "boolean": (2, bool),
    "integer": (9, lambda index: index * index - 10),
    "float": (40, lambda index: (index - 15) / 8),
    "date": (12, lambda index: _FIRST_DAY + datetime.timedelta(days=3 * index)),
    "dozen": (12, lambda index: f"d{index:02}"),
    "many": (80, lambda index: f"m{index:02}"),
}

# Each way to grow a tree, unpruned. `n_classes=0` tables take REGRESSION_OPTIONS.
CLASSIFICATION_OPTIONS = {
    "id3": {"prune": "none"},
    "id3-min-gain": {"prune": "none", "min_gain": 0.04},
    "id3-min-leaf": {"prune": "none", "min_samples_leaf": 6},
    "id3-depth": {"prune": "none", "max_depth": 2},
    "id3-balanced": {"prune": "none", "class_weight": "balanced"},
    "id3-categorical": {"prune": "none", "categorical": ["integer", "date"]},
    "c45": {"algorithm": "c45", "prune": "none"},
    "c45-min-leaf": {"algorithm": "c45", "prune": "none", "min_samples_leaf": 5},
    "c45-class-weight": {"algorithm": "c45", "prune": "none", "class_weight": {"k0": 3}},
    "gini": {"algorithm": "cart", "prune": "none"},
    "gini-min-leaf": {"algorithm": "cart", "prune": "none", "min_samples_leaf": 7},
    "gini-balanced": {"algorithm": "cart", "prune": "none", "max_depth": 5, "class_weight": "balanced"},
    "entropy": {"algorithm": "cart", "prune": "none", "criterion": "entropy", "min_gain": 0.02},
}
REGRESSION_OPTIONS = {
    "variance": {"task": "regression", "max_depth": 6},
    "variance-min-leaf": {"task": "regression", "prune": "none", "min_samples_leaf": 5},
    "variance-min-gain": {"task": "regression", "prune": "none", "min_gain": 0.3},
}


def random_table(seed, n_rows=200, n_classes=2, *, kinds=KINDS, gaps=0.1, duplicates=0.2, weights=None):
    """An Arrow table with a column named after each of `kinds`, and a label `y` that depends on some.

    The classes are "k0", "k1" ...; `n_classes=0` gives a number to regress on. `gaps` is the share of
    missing cells in about half of the features, and `duplicates` the share of rows that repeat another.
    `weights`, "whole" or "fractional", adds the column `w`.
    """
    random = np.random.default_rng(seed)
    columns, signal = {}, random.normal(size=(n_rows, max(n_classes, 1)))
    for kind in kinds:
        n_values, value_of = _VALUES[kind]
        indices = random.integers(n_values, size=n_rows)
        if random.random() < 0.5:
            indices[random.random(n_rows) < gaps] = n_values
        effects = random.normal(size=(n_values + 1, signal.shape[1]))
        if kind in ("integer", "float", "date"):
            effects = np.cumsum(effects, axis=0) / np.sqrt(n_values / 2)
        signal += effects[indices] * random.choice([0, 1, 2])
        name = kind if kind not in columns else f"{kind}{len(columns)}"
        columns[name] = pa.array([*map(value_of, range(n_values)), None]).take(indices)
    if n_classes:
        columns["y"] = pa.array([f"k{label}" for label in range(n_classes)]).take(signal.argmax(axis=1))
    else:
        columns["y"] = pa.array(np.round(signal[:, 0], 2))
    if weights:
        whole = random.integers(1, 5, n_rows)
        columns["w"] = pa.array(whole if weights == "whole" else whole * 0.375)
    rows = np.where(random.random(n_rows) < duplicates, random.integers(n_rows, size=n_rows), range(n_rows))
    return pa.table(columns).take(rows)


def weight_options(weights):
    """How a fit is told of the column that `random_table` adds for these `weights`."""
    return {None: {}, "whole": {"frequency": "w"}, "fractional": {"weight": "w"}}[weights]


def shuffled(table, seed=0):
    return table.take(np.random.default_rng(seed).permutation(table.num_rows))


def as_copies(table, weight="w"):
    """Each row as many times as its whole-number weight, without the weight column."""
    rows = np.repeat(np.arange(table.num_rows), table[weight].to_numpy())
    return table.take(rows).drop_columns([weight])
