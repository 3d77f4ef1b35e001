"""A feature or a label as the model file holds it."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa

from id3sql.tables.bins import Feature
from id3sql.tables.columns import STORAGE

_EDGE_TYPES = {"int64": np.int64, "float64": np.float64}


def feature_content(feature: Feature) -> dict[str, Any]:
    content: dict[str, Any] = {"name": feature.name, "type": feature.type, "has_missing": feature.has_missing}
    if feature.n_omitted:
        content["n_omitted"] = feature.n_omitted
    if feature.zone:
        content["zone"] = feature.zone
    if feature.categories is not None:
        values = feature.categories.to_pylist()
        content["categories"] = _finite(values) if pa.types.is_floating(feature.categories.type) else values
    else:
        content["edges"], content["edge_type"] = _finite(feature.edges.tolist()), feature.edges.dtype.name
        content["exact"] = feature.exact
    return content


def read_feature(content: dict[str, Any]) -> Feature:
    name, kind = content["name"], content["type"]
    shared = {"has_missing": content["has_missing"], "n_omitted": content.get("n_omitted", 0)}
    shared["zone"] = content.get("zone")
    if "categories" in content:
        values = content["categories"]
        values = list(map(float, values)) if kind in ("float", "decimal") else values
        return Feature(name, kind, pa.array(values, STORAGE[kind]), **shared)
    edges = np.array(content["edges"], object).astype(_EDGE_TYPES[content["edge_type"]])
    return Feature(name, kind, edges=edges, exact=content["exact"], **shared)


def _finite(numbers: list[float]) -> list[float | str]:
    """JSON has no infinity, so that is spelt as text."""
    return [number if abs(number) != np.inf else str(number) for number in numbers]
