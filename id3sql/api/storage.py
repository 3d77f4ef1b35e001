"""The model file: versioned JSON, as docs/model-format.md describes it."""

from __future__ import annotations

import base64
import json
import os
import re
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from id3sql.api.boosting import BoostedModel
from id3sql.api.evaluation import Evaluation
from id3sql.api.forest import ForestModel
from id3sql.api.migrations import from_format_1, with_search_apart
from id3sql.api.model import Model
from id3sql.api.stored_arrays import TooLargeError, unpacked_json
from id3sql.api.stored_baseline import baseline_content, read_baseline
from id3sql.api.stored_features import feature_content, read_feature
from id3sql.api.stored_search import read_search, search_content
from id3sql.api.stored_trees import read_trees, trees_content
from id3sql.api.tree import TreeModel
from id3sql.core.atomic import replacing
from id3sql.core.data.bins import Feature
from id3sql.core.data.columns import restore
from id3sql.core.data.file_options import NO_DEFAULTS, FileDefaults
from id3sql.core.errors import Id3SqlError
from id3sql.core.model.fitted import BoostingFigures, ForestFigures, Summary
from id3sql.core.model.intervals import Intervals
from id3sql.core.options import Options
from id3sql.core.sql.query_log import Query

FORMAT, VERSION = "id3sql-model", 2
# From a short or wide table, these parts of an ensemble can outweigh its trees.
_BULKY_KEYS, _PACKED_FROM_BYTES = ("features", "queries", "baseline"), 2**13
_DAMAGE = (
    ValueError,
    KeyError,
    TypeError,
    IndexError,
    AttributeError,
    OverflowError,
    RecursionError,
    zlib.error,
)


def save(model: Model, path: str | os.PathLike[str]) -> None:
    content = _content(model)
    if len(model.nodes_by_tree) > 1:
        content |= {key: _packed(content[key]) for key in _BULKY_KEYS}
    body = _canonical(content)
    head = json.dumps({"format": FORMAT, "version": VERSION, "checksum": xxhash.xxh64_hexdigest(body)})
    with replacing(path) as temporary:
        temporary.write_bytes(head[:-1].encode() + b',\n"model": ' + body + b"}\n")


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model that `save` wrote. Nothing in the file is executed."""
    name = os.fspath(path)
    try:
        text = Path(os.path.expanduser(path)).read_bytes()
        document = json.loads(text)
    except OSError as error:
        raise Id3SqlError(f"Cannot read the model {name}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise Id3SqlError(f"{name} is damaged, or is not an id3sql model: it is not valid JSON.") from error
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise Id3SqlError(f"{name} is not an id3sql model.")
    if isinstance(document.get("version"), int) and document["version"] > VERSION:
        raise Id3SqlError(
            f"{name} has format version {document['version']}, which is newer than this id3sql reads "
            f"({VERSION}). Upgrade id3sql."
        )
    try:
        # A file that a tool has re-indented is still whole, so the checksum has a second, slower chance.
        untouched = xxhash.xxh64_hexdigest(text.partition(b'"model": ')[2][:-2]) == document["checksum"]
        if not untouched and xxhash.xxh64_hexdigest(_canonical(document["model"])) != document["checksum"]:
            raise ValueError("its checksum does not match")
        if document["version"] == 1:
            content = from_format_1(document["model"])
        elif document["version"] == VERSION:
            content = document["model"] | {
                key: unpacked_json(document["model"].get(key)) for key in _BULKY_KEYS
            }
        else:
            raise ValueError("its version is unknown")
        content = with_search_apart(content)
        return _with_extras(_model(content), content)
    except (TooLargeError, MemoryError) as error:
        raise Id3SqlError(
            f"The model {name} is too large to load: {str(error) or 'memory ran out'}."
        ) from error
    except _DAMAGE as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise Id3SqlError(f"The model {name} is damaged: {cause}. Save it again.") from error


def _canonical(content: Any) -> bytes:
    return json.dumps(
        content, separators=(",", ":"), sort_keys=True, ensure_ascii=False, allow_nan=False, default=_base64
    ).encode()


def _base64(plane: bytes) -> str:
    if not isinstance(plane, bytes):
        raise TypeError(f"JSON cannot hold a {type(plane).__name__}.")
    return base64.b64encode(plane).decode()


def _packed(part: Any) -> Any:
    text = _canonical(part)
    return part if len(text) < _PACKED_FROM_BYTES else {"packed": zlib.compress(text, 4)}


def _content(model: Model) -> dict[str, Any]:
    summary = {name: value for name, value in vars(model.summary).items() if name not in ("notes", "seconds")}
    held_out = model.held_out and {**vars(model.held_out), "labels": None}
    return {
        "kind": "forest-tree" if getattr(model, "in_forest", False) else model.learner,
        "features": [feature_content(feature) for feature in model.features],
        "label": {**feature_content(model.label), "arrow_type": str(model.label_type)},
        "class_weights": model.class_weights.tolist(),
        "options": model.options.to_save(model.learner),
        "summary": {**summary, "left_out": list(model.summary.left_out.items())},
        "held_out": held_out,
        "queries": [{"sql": query.sql, "purpose": query.purpose} for query in model.shareable_queries],
        "figures": vars(model.figures) if isinstance(model, ForestModel | BoostedModel) else None,
        "trees": trees_content(model.nodes_by_tree, model.features),
        "baseline": model.baseline and baseline_content(model.baseline),
        "intervals": model.intervals and _intervals_content(model.intervals, model.features),
        "search": model.search and search_content(model.search),
        **({} if model.file_defaults == NO_DEFAULTS else {"file_defaults": model.file_defaults._asdict()}),
    }


def _model(content: dict[str, Any]) -> Model:
    features = [read_feature(each) for each in content["features"]]
    label = read_feature(content["label"])
    is_boosted = content["kind"] == "boosting"  # Its trees are all CART's regression trees.
    options = Options(
        **{"algorithm": "cart", **{name: _tuples(each) for name, each in content["options"].items()}}
    )
    n_classes = 0 if is_boosted else len(label.values)
    shared = (
        features,
        label,
        _arrow_type(content["label"]["arrow_type"]),
        np.array(content["class_weights"], np.float64),
        read_trees(content["trees"], features, n_classes, options.algorithm != "cart"),
        options,
        Summary(**{**content["summary"], "left_out": dict(content["summary"]["left_out"])}),
        [Query(each["sql"], each["purpose"]) for each in content["queries"]],
    )
    described = {name: _tuples(value) for name, value in content.get("file_defaults", {}).items()}
    held_out = None
    if content["held_out"]:
        scores = {name: _tuples(value) for name, value in content["held_out"].items()}
        classes = () if label.categories is None else tuple(restore(label.categories, shared[2]).to_pylist())
        held_out = Evaluation(**{**scores, "labels": classes})
    figures = {name: _tuples(each) for name, each in (content["figures"] or {}).items()}
    if is_boosted:
        boosted = BoostedModel(
            *shared, held_out, FileDefaults(**described), figures=BoostingFigures(**figures)
        )
        _check_link(boosted)
        return boosted
    if content["kind"] != "forest":
        return TreeModel(
            *shared, held_out, FileDefaults(**described), in_forest=content["kind"] == "forest-tree"
        )
    return ForestModel(*shared, held_out, FileDefaults(**described), figures=ForestFigures(**figures))


def _with_extras(model: Model, content: dict[str, Any]) -> Model:
    baseline, intervals = content.get("baseline"), content.get("intervals")
    if intervals:
        (spread,) = read_trees([intervals["spread"]], model.features, 0, multiway=False)
        intervals = Intervals(spread, np.array(intervals["quantiles"], np.float64))
        if intervals.quantiles.ndim != 1 or len(intervals.quantiles) < 2:
            raise ValueError("its intervals have no quantiles")
    return replace(
        model,
        baseline=baseline and read_baseline(baseline, model.used_features),
        intervals=intervals,
        search=read_search(content["search"]) if content.get("search") else None,
    )


def _intervals_content(intervals: Intervals, features: list[Feature]) -> dict[str, Any]:
    (spread,) = trees_content([intervals.spread], features)
    return {"spread": spread, "quantiles": intervals.quantiles.tolist()}


def _check_link(model: BoostedModel) -> None:
    n_classes, figures = len(model.classes), model.figures
    links = ("identity", "exp") if n_classes == 0 else ("logistic",) if n_classes == 2 else ("softmax",)
    if figures.link not in links or len(figures.base) != (n_classes if n_classes > 2 else 1):
        raise ValueError("its raw scores do not suit its classes")


def _arrow_type(text: str) -> pa.DataType:
    if decimal := re.fullmatch(r"decimal(\d+)\((\d+), (-?\d+)\)", text):
        return (pa.decimal256 if decimal[1] == "256" else pa.decimal128)(int(decimal[2]), int(decimal[3]))
    if zoned := re.fullmatch(r"timestamp\[(\w+), tz=(.+)\]", text):
        return pa.timestamp(zoned[1], zoned[2])
    return pa.type_for_alias(text)


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value
