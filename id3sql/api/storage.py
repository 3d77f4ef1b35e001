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
from id3sql.api.migrations import from_format_1
from id3sql.api.model import Model
from id3sql.api.stored_baseline import baseline_content, read_baseline
from id3sql.api.stored_features import feature_content, json_numbers, read_feature
from id3sql.api.tree import TreeModel
from id3sql.core.atomic import replacing
from id3sql.core.data.bins import Feature, infinite_threshold
from id3sql.core.data.columns import restore
from id3sql.core.data.file_options import NO_DEFAULTS, FileDefaults
from id3sql.core.errors import Id3SqlError
from id3sql.core.model.fitted import BoostingFigures, ForestFigures, Summary
from id3sql.core.model.intervals import Intervals
from id3sql.core.model.nodes import LEAF, SIGNAL_SHARE, Nodes, splits_by_feature, starts
from id3sql.core.options import Options
from id3sql.core.sql.query_log import Query

FORMAT, VERSION = "id3sql-model", 2
_PACKED_FROM_NODES = 2000  # A smaller tree stays readable.
_ARRAYS = {
    "feature": np.int32,
    "n_children": np.int32,
    "missing_branch": np.int8,
    "gain": np.float64,
    "pooled": bool,
    "code_count": np.int32,
    "codes": np.int32,
}


def save(model: Model, path: str | os.PathLike[str]) -> None:
    body = _canonical(_content(model))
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
            return _model(from_format_1(document["model"]))
        if document["version"] != VERSION:
            raise ValueError("its version is unknown")
        return _with_extras(_model(document["model"]), document["model"])
    except (ValueError, KeyError, TypeError, IndexError, OverflowError, zlib.error) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise Id3SqlError(f"The model {name} is damaged: {cause}. Save it again.") from error


def _canonical(content: Any) -> bytes:
    return json.dumps(
        content, separators=(",", ":"), sort_keys=True, ensure_ascii=False, allow_nan=False
    ).encode()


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
        "trees": [_packed(_tree_content(tree, model.features)) for tree in model.nodes_by_tree],
        "baseline": model.baseline and baseline_content(model.baseline),
        "intervals": model.intervals and _intervals_content(model.intervals, model.features),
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
        [_tree(_unpacked(each), features, n_classes, options) for each in content["trees"]],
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
        spread = _tree(intervals["spread"], model.features, 0, replace(model.options, algorithm="cart"))
        intervals = Intervals(spread, np.array(intervals["quantiles"], np.float64))
        if intervals.quantiles.ndim != 1 or len(intervals.quantiles) < 2:
            raise ValueError("its intervals have no quantiles")
    return replace(
        model, baseline=baseline and read_baseline(baseline, model.used_features), intervals=intervals
    )


def _intervals_content(intervals: Intervals, features: list[Feature]) -> dict[str, Any]:
    return {"spread": _tree_content(intervals.spread, features), "quantiles": intervals.quantiles.tolist()}


def _check_link(model: BoostedModel) -> None:
    n_classes, figures = len(model.classes), model.figures
    links = ("identity", "exp") if n_classes == 0 else ("logistic",) if n_classes == 2 else ("softmax",)
    if figures.link not in links or len(figures.base) != (n_classes if n_classes > 2 else 1):
        raise ValueError("its raw scores do not suit its classes")


def _packed(tree: dict[str, Any]) -> dict[str, Any]:
    if len(tree["feature"]) < _PACKED_FROM_NODES:
        return tree
    return {"packed": base64.b64encode(zlib.compress(_canonical(tree), 4)).decode()}


def _unpacked(tree: dict[str, Any]) -> dict[str, Any]:
    return json.loads(zlib.decompress(base64.b64decode(tree["packed"]))) if "packed" in tree else tree


def _tree_content(tree: Nodes, features: list[Feature]) -> dict[str, Any]:
    thresholds = np.full(len(tree), None)
    for index, splits in splits_by_feature(tree.feature):
        if not features[index].categorical:
            values = tree.threshold_bits[splits].view(features[index].edges.dtype)
            real = values != infinite_threshold(values.dtype)
            thresholds[splits[real]] = np.array(json_numbers(values[real].tolist()), object)
    whole = np.all(tree.stats == np.floor(tree.stats)) and np.abs(tree.stats).max() < 2**53
    content = {name: getattr(tree, name).tolist() for name in _ARRAYS}
    content["pooled"] = np.flatnonzero(tree.pooled).tolist()
    stats = tree.stats.astype(np.int64) if whole else tree.stats
    if tree.stored_values is not None:
        content["values"] = tree.stored_values.T.tolist()
    if tree.split_stats.size and tree.split_stats[:, SIGNAL_SHARE].any():
        content["signal_share"] = tree.split_stats[:, SIGNAL_SHARE].tolist()
    if tree.prior_counts is not None:
        content["prior_counts"] = tree.prior_counts.tolist()
    return {**content, "threshold": thresholds.tolist(), "stats": stats.T.tolist()}


def _tree(content: dict[str, Any], features: list[Feature], n_classes: int, options: Options) -> Nodes:
    size = len(content["feature"])
    content = {**content, "pooled": np.isin(np.arange(size), content["pooled"])}
    arrays: dict[str, Any] = {name: np.array(content[name], dtype) for name, dtype in _ARRAYS.items()}
    split_stats = np.zeros((size, 2 if "signal_share" in content else 0))
    if "signal_share" in content:
        split_stats[:, SIGNAL_SHARE] = content["signal_share"]
    tree = Nodes(
        **arrays,
        first_child=starts(arrays["n_children"]) + 1,
        code_start=starts(arrays["code_count"]),
        threshold_bits=np.zeros(size, np.int64),
        stats=_by_node(content["stats"]),
        split_stats=split_stats,
        multiway=options.algorithm != "cart",
        regression=n_classes == 0,
        stored_values=_by_node(content["values"]) if "values" in content else None,
        prior_counts=np.array(content["prior_counts"], np.float64) if "prior_counts" in content else None,
    )
    _check_shape(tree, features, n_classes)
    thresholds = np.array(content["threshold"], object)
    for index, splits in splits_by_feature(tree.feature):
        if not features[index].categorical:
            dtype, values = features[index].edges.dtype, thresholds[splits]
            values[np.equal(values, np.array(None))] = infinite_threshold(dtype)
            tree.threshold_bits[splits] = values.astype(dtype).view(np.int64)
    return tree


def _by_node(columns: list[list[float]]) -> np.ndarray:
    return np.ascontiguousarray(np.array(columns, np.float64).T)


def _check_shape(tree: Nodes, features: list[Feature], n_classes: int) -> None:
    """The compiled walk checks no bounds, so a file must not be able to lead it astray."""
    size, splits = len(tree), tree.feature != LEAF
    two_way = np.array([not feature.splits_by_value(tree.multiway) for feature in features])
    n_codes = np.array([feature.n_codes for feature in features])
    sound = (
        all(len(getattr(tree, name)) == size for name in _ARRAYS if name != "codes")
        and tree.stats.shape == (size, n_classes or 3)
        and (tree.stored_values is None or tree.stored_values.shape == (size, n_classes or 1))
        and (tree.prior_counts is None or tree.prior_counts.shape == (n_classes,))
        and tree.n_children.sum() == size - 1
        and np.all((tree.feature >= LEAF) & (tree.feature < len(features)))
        and np.all(np.where(splits, tree.n_children >= 2, tree.n_children == 0))
        and np.all(tree.n_children[splits & two_way[tree.feature]] == 2)
        and np.all(tree.first_child[splits] > np.flatnonzero(splits))
        and np.all(np.abs(tree.missing_branch) <= 1)
        and np.all(tree.rows > 0)
        and tree.code_count.min() >= 0
        and tree.code_count.sum() == len(tree.codes)
        and np.all(
            (tree.codes >= 0)
            & (tree.codes < np.repeat(n_codes[tree.feature[tree.parents()]], tree.code_count))
        )
    )
    if not sound:
        raise ValueError("its nodes do not form a tree")


def _arrow_type(text: str) -> pa.DataType:
    if decimal := re.fullmatch(r"decimal(\d+)\((\d+), (-?\d+)\)", text):
        return (pa.decimal256 if decimal[1] == "256" else pa.decimal128)(int(decimal[2]), int(decimal[3]))
    if zoned := re.fullmatch(r"timestamp\[(\w+), tz=(.+)\]", text):
        return pa.timestamp(zoned[1], zoned[2])
    return pa.type_for_alias(text)


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value
