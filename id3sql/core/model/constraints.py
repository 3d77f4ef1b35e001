"""The option `monotone`, checked against the table, and the positive class that it speaks of."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from id3sql.core.data.bins import Feature
from id3sql.core.errors import Id3SqlError, suggestion
from id3sql.core.options import Options

_POSITIVE_WORDS = ("1", "1.0", "true", "yes")


def positive_index(options: Options, label: Feature, class_counts: Callable[[], np.ndarray]) -> int | None:
    """The class named by `positive`; or of two, the one that is 1, true or yes, and else the rarer."""
    if options.positive is not None:
        return label.index_of(options.positive, "positive")
    if len(label.values) != 2:
        return None
    is_named = [value == 1 or str(value).strip().lower() in _POSITIVE_WORDS for value in label.values]
    if sum(is_named) == 1:
        return is_named.index(True)
    first, second = class_counts()
    return 0 if first < second else 1


def check_monotone(options: Options, label: Feature, features: Sequence[Feature]) -> None:
    if options.monotone and len(label.values) > 2:
        raise Id3SqlError(
            f"monotone needs two classes or a regression, but {label.name!r} has {len(label.values)} classes."
        )
    by_name = {feature.name: feature for feature in features}
    for name in options.monotone or ():
        if name not in by_name:
            raise Id3SqlError(f"monotone names {name!r}, which is not a feature. {suggestion(name, by_name)}")
        if by_name[name].as_split().categorical:
            raise Id3SqlError(
                f"monotone names {name!r}, whose categories have no order. Give their order in ordered."
            )


def monotone_directions(options: Options, label: Feature, features: Sequence[Feature]) -> np.ndarray:
    """For each feature, the way in which the last class's probability, or the value, must move with it."""
    directions = np.array([(options.monotone or {}).get(feature.name, 0) for feature in features], np.int8)
    is_reversed = options.monotone and label.values and label.index_of(options.positive, "positive") == 0
    return -directions if is_reversed else directions
