"""Packed trees: the same bits after a round trip, smaller than scikit-learn's, and refused when damaged."""

import base64
import functools
import io
import json
import pickle
import zlib
from dataclasses import fields, replace
from pathlib import Path

import joblib
import numpy as np
import pytest
import xxhash
from generators import random_table
from sklearn import ensemble

import id3sql
import id3sql.sklearn
from id3sql import Id3SqlError
from id3sql.api import storage, stored_arrays, stored_groups

SAVED = Path(__file__).parent / "saved_models"
FOREST = functools.partial(id3sql.fit_forest, n_estimators=4, strategy="kernel")
BOOSTING = functools.partial(id3sql.fit_boosting, n_estimators=4)
MODELS = {
    "large tree": (id3sql.fit, 8000, 3, {"algorithm": "cart", "prune": "none"}),
    "small tree": (id3sql.fit, 300, 3, {"algorithm": "cart"}),
    "many classes": (FOREST, 600, 30, {}),
    "multiway": (FOREST, 600, 3, {"algorithm": "id3", "min_samples_leaf": 4}),
    "weighted": (FOREST, 600, 2, {"weight": "w"}),
    "regression": (FOREST, 600, 0, {"task": "regression", "weight": "w"}),
    "monotone": (FOREST, 600, 2, {"monotone": {"float": 1}, "max_depth": 3, "n_estimators": 12}),
    "only leaves": (FOREST, 200, 2, {"min_samples_leaf": 500}),
    "boosted": (BOOSTING, 600, 3, {"weight": "w"}),
}


def assert_same_bits(trees, others):
    for tree, other in zip(trees, others, strict=True):
        for field in fields(tree):
            mine, theirs = (np.asarray(getattr(each, field.name)) for each in (tree, other))
            assert (mine.dtype, mine.shape) == (theirs.dtype, theirs.shape), field.name
            assert mine.tobytes() == theirs.tobytes(), field.name


@pytest.mark.parametrize("name", MODELS)
def test_trees_come_back_bit_for_bit(name, tmp_path, monkeypatch):
    monkeypatch.setattr(stored_groups, "_NODES_A_GROUP", 500)
    monkeypatch.setattr(storage, "_PACKED_FROM_BYTES", 500)
    fit, n_rows, n_classes, options = MODELS[name]
    table = random_table(31, n_rows, n_classes, weights="fractional")
    model = fit(table, "y", **options)
    model.save(tmp_path / "m.json")
    for copy in (id3sql.load(tmp_path / "m.json"), pickle.loads(pickle.dumps(model))):
        assert_same_bits(copy.nodes_by_tree, model.nodes_by_tree)
        assert copy.predict(table).equals(model.predict(table))
        assert copy.baseline == model.baseline
        assert [query.sql for query in copy.shareable_queries] == [
            query.sql for query in model.shareable_queries
        ]


@pytest.mark.parametrize(
    "change", [lambda stats: stats / 3, lambda stats: stats + 1, lambda stats: stats * 2.0**60]
)
def test_counts_that_do_not_add_up_exactly_are_kept(change):
    trees = [
        replace(tree, stats=change(tree.stats))
        for tree in id3sql.load(SAVED / "v1-forest.json").nodes_by_tree
    ]
    assert_same_bits(stored_groups.unpack_trees(stored_groups.pack_trees(trees)), trees)


def test_any_floats_come_back():
    special = np.array([0.0, -0.0, np.nan, -np.nan, np.inf, 5e-324])
    random = np.random.default_rng(0)
    numbers = random.choice(np.concatenate([special, np.frombuffer(random.bytes(4000))]), 2000)
    assert (
        stored_arrays.unpack_floats(stored_arrays.pack_floats(numbers), 2000).tobytes() == numbers.tobytes()
    )


@pytest.mark.parametrize("n_classes, weighted", [(2, False), (2, True), (12, False), (0, False)])
def test_a_forest_takes_under_half_of_scikit_learns(n_classes, weighted, tmp_path):
    random = np.random.default_rng(1)
    X = random.normal(size=(3000, 6))
    y = X[:, 0] + X[:, 1] * X[:, 2] + random.normal(size=len(X))
    y = np.argsort(np.argsort(y)) * n_classes // len(y) if n_classes else y
    weights = random.random(len(X)) + 0.1 if weighted else None
    kind = "RandomForestClassifier" if n_classes else "RandomForestRegressor"
    ours, theirs = (
        getattr(module, kind)(n_estimators=25, random_state=0, **options).fit(X, y, weights)
        for module, options in ((id3sql.sklearn, {"strategy": "kernel"}), (ensemble, {}))
    )
    ours.model_.save(tmp_path / "m.json")
    joblib.dump(ours, tmp_path / "m.joblib")
    joblib.dump(theirs, compressed := io.BytesIO(), compress=3)
    assert max(file.stat().st_size for file in tmp_path.iterdir()) < compressed.tell() / 2
    assert np.array_equal(joblib.load(tmp_path / "m.joblib").predict(X), ours.predict(X))


def edited(edit, folder):
    """A sample with a change that its checksum does not give away."""
    document = json.loads((SAVED / "v2-forest.json").read_bytes())
    edit(document["model"])
    body = json.dumps(document["model"], separators=(",", ":"), sort_keys=True, ensure_ascii=False)
    (folder / "m.json").write_text(
        json.dumps({**document, "checksum": xxhash.xxh64_hexdigest(body.encode())})
    )
    return folder / "m.json"


def plane(content):
    return base64.b64encode(zlib.compress(content)).decode()


@pytest.mark.parametrize(
    "edit, message",
    [
        (lambda group: group.update(feature=[plane(bytes(10**6))]), "damaged.*unpacks to more than"),
        (lambda group: group.update(feature=[plane(b"\1")]), "damaged.*too short"),
        (lambda group: group.update(feature=[group["feature"][0][:16]]), "damaged.*cut off"),
        (lambda group: group.update(feature=["AAAA"]), "damaged"),
        (lambda group: group.update(feature=group["feature"] * 5), "damaged.*too many planes"),
        (lambda group: group.update(feature=group["feature"] * 2), "damaged.*do not form a tree"),
        (lambda group: group.update(n_children=[]), "damaged.*do not form a tree"),
        (lambda group: group.update(n_codes=10**6), "damaged.*do not form a tree"),
        (lambda group: group.update(n_nodes=[-5]), "damaged"),
        (lambda group: group.update(n_nodes=[10**14]), "too large to load.*MB"),
        (lambda group: group["widths"].update(stats=10**14), "too large to load.*MB"),
        (lambda group: group["leaf_counts"].update(counts=[]), "damaged"),
        (lambda group: group.pop("gain"), "damaged: it lacks 'gain'"),
    ],
)
def test_a_damaged_group_is_refused(edit, message, tmp_path):
    with pytest.raises(Id3SqlError, match=message):
        id3sql.load(edited(lambda model: edit(model["trees"][0]), tmp_path))


def test_packed_json_stops_unpacking_before_memory_runs_out(tmp_path, monkeypatch):
    monkeypatch.setattr(stored_arrays, "usable_memory", lambda: 10**7)
    file = edited(lambda model: model.update(queries={"packed": plane(b" " * 10**7)}), tmp_path)
    with pytest.raises(Id3SqlError, match="unpacks to more than"):
        id3sql.load(file)
