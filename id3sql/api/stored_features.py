"""A feature or a label as the model file holds it."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa

from id3sql.core.data.bins import Feature
from id3sql.core.data.columns import STORAGE

_OPTIONAL = ("n_omitted", "omitted_lookalikes", "ordered", "zone")
_EDGE_TYPES = {"int64": np.int64, "float64": np.float64}


def feature_content(feature: Feature) -> dict[str, Any]:
    content: dict[str, Any] = {"name": feature.name, "type": feature.type, "has_missing": feature.has_missing}
    content |= {name: getattr(feature, name) for name in _OPTIONAL if getattr(feature, name)}
    if feature.categories is not None:
        values = feature.categories.to_pylist()
        content["categories"] = (
            json_numbers(values) if pa.types.is_floating(feature.categories.type) else values
        )
    else:
        content["edges"], content["edge_type"] = (
            json_numbers(feature.edges.tolist()),
            feature.edges.dtype.name,
        )
        content["exact"] = feature.exact
    return content


def read_feature(content: dict[str, Any]) -> Feature:
    name, kind = content["name"], content["type"]
    shared = {
        "has_missing": content["has_missing"],
        **{key: content[key] for key in _OPTIONAL if key in content},
    }
    if "categories" in content:
        values = content["categories"]
        values = list(map(float, values)) if kind in ("float", "decimal") else values
        return Feature(name, kind, pa.array(values, STORAGE[kind]), **shared)
    edges = np.array(content["edges"], object).astype(_EDGE_TYPES[content["edge_type"]])
    return Feature(name, kind, edges=edges, exact=content["exact"], **shared)


def json_numbers(numbers: list[float]) -> list[float | str]:
    """JSON has no infinity, so that is spelt as text."""
    return [number if abs(number) != np.inf else str(number) for number in numbers]
