"""The model file: whole after a round trip, safe to overwrite, and refused when damaged or newer."""

import json
import os
import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from comparing import assert_same_trees, outline
from generators import random_table

import id3sql
from id3sql import Id3SqlError

SAVED = Path(__file__).parent / "saved_models"
WEATHER = Path(__file__).parents[1] / "sample_data" / "weather-numeric.csv"
MODELS = {
    "id3": (3, {"min_samples_leaf": 5, "cv": 3, "categorical": ["date", "float"]}),
    "c45": (2, {"algorithm": "c45", "class_weight": "balanced", "holdout": 0.3, "weight": "w"}),
    "cart": (5, {"algorithm": "cart", "max_bins": 8}),
    "regression": (0, {"task": "regression", "cv": 2, "weight": "w"}),
    "forest": (3, {"n_estimators": 3, "permutation_importance": True}),
    "regression-forest": (0, {"n_estimators": 3, "task": "regression"}),
}


@pytest.fixture
def saved(tmp_path):
    id3sql.load(SAVED / "v1-tree.json").save(tmp_path / "m.json")
    return tmp_path / "m.json"


@pytest.mark.parametrize("name", MODELS)
def test_a_model_comes_back_whole(name, tmp_path):
    n_classes, options = MODELS[name]
    table = random_table(30, 400, n_classes, weights="fractional")
    fit = id3sql.fit_forest if "forest" in name else id3sql.fit
    model = fit(table[:250], "y", strategy="kernel", **options)
    model.save(tmp_path / "first.json")
    loaded = id3sql.load(tmp_path / "first.json")
    loaded.save(tmp_path / "second.json")
    assert (tmp_path / "first.json").read_bytes() == (tmp_path / "second.json").read_bytes()
    outputs = {"probabilities": n_classes > 0, "explain": not model.is_forest}
    for copy in (loaded, pickle.loads(pickle.dumps(model))):
        assert_same_trees(copy, model)
        assert copy.predict(table, **outputs).equals(model.predict(table, **outputs))
        assert (copy.held_out, copy.evaluate(table)) == (model.held_out, model.evaluate(table))
        assert copy.feature_importances.equals(model.feature_importances)
        assert getattr(copy, "figures", None) == getattr(model, "figures", None)


@pytest.mark.parametrize("max_bins", [2, 255])
@pytest.mark.parametrize("above", [1.0, -sys.float_info.max, np.inf])
def test_a_split_beside_minus_infinity_is_saved(above, max_bins, tmp_path):
    table = pa.table({"x": [-np.inf, -np.inf, above, np.inf], "y": list("aabb")})
    id3sql.fit(table, "y", max_bins=max_bins).save(tmp_path / "m.json")
    assert id3sql.load(tmp_path / "m.json").predict(table)["prediction"].to_pylist() == list("aabb")


def test_a_tree_of_format_version_1_opens():
    model = id3sql.load(SAVED / "v1-tree.json")
    assert outline(model) == {
        "outlook = overcast": "yes",
        "outlook = rainy and windy = False": "yes",
        "outlook = rainy and windy = True": "no",
        "outlook = sunny and humidity <= 77.5": "yes",
        "outlook = sunny and humidity > 77.5": "no",
    }
    assert (model.root.counts, model.root.gain) == ({"no": 5, "yes": 9}, pytest.approx(0.24675, abs=1e-5))
    assert (model.options.algorithm, model.summary.n_rows, model.held_out.n_rows) == ("c45", 14, 14)
    assert "GROUP BY" in model.queries[0].sql
    assert model.evaluate(pd.read_csv(WEATHER)).accuracy == 1


def test_a_forest_of_format_version_1_opens():
    forest = id3sql.load(SAVED / "v1-forest.json")
    expected = pd.read_csv(SAVED / "v1-forest-predictions.csv")
    pd.testing.assert_frame_equal(forest.predict(expected.iloc[:, :4], probabilities=True), expected)
    assert (len(forest.trees), len(forest.permutation_importances)) == (5, 4)
    assert forest.oob_curve[5] == forest.oob_score == pytest.approx(10 / 14)


@pytest.mark.parametrize("name", ["v1-counts", "v1-search", "v2-tree", "v2-forest", "v2-boosted"])
def test_a_saved_model_predicts_as_it_did_even_when_saved_again(name, tmp_path):
    expected = pd.read_csv(SAVED / f"{name}-predictions.csv", float_precision="round_trip")
    model = id3sql.load(SAVED / f"{name}.json")
    model.save(tmp_path / "again.json")
    for each in (model, id3sql.load(tmp_path / "again.json")):
        predicted = each.predict(
            expected.filter(regex="^(?!prediction|probability)"), probabilities=bool(each.classes)
        )
        pd.testing.assert_frame_equal(predicted, expected, check_exact=True)
        assert each.label.name in str(each) and each.to_html() and each.describe()


def test_format_1s_whole_weights_are_a_frequency():
    model, table = id3sql.load(SAVED / "v1-counts.json"), pd.read_csv(SAVED / "v1-counts-predictions.csv")
    assert (model.options.weight, model.options.frequency) == (None, "n")
    assert model.evaluate(table).confusion.to_numpy().sum() == model.root.n_rows == table.n.sum()
    assert "Split on" in str(model.show_work(table))


def test_format_1s_search_comes_back():
    forest = id3sql.load(SAVED / "v1-search.json")
    best = forest.search_results.iloc[0]
    assert (best.oob_score, best.mse) == pytest.approx((forest.oob_score, forest.held_out.rmse**2))


def test_a_file_that_a_tool_has_reformatted_is_still_whole(saved):
    before = id3sql.load(saved)
    saved.write_text(json.dumps(json.loads(saved.read_bytes()), indent=2), newline="\r\n")
    assert_same_trees(id3sql.load(saved), before)


@pytest.mark.parametrize(
    "damage, message",
    [
        (lambda text: text[: len(text) // 2], "damaged"),
        (lambda text: b"", "damaged"),
        (lambda text: b"\x80\x04\xff", "not an id3sql model"),
        (lambda text: b"[1, 2]", "not an id3sql model"),
        (lambda text: text.replace(b"77.5", b"78.5"), "damaged: its checksum"),
        (lambda text: text.replace(b'"checksum"', b'"check"'), "damaged: it lacks 'checksum'"),
        (lambda text: text.replace(b'"version": 2', b'"version": "1"'), "damaged"),
        (lambda text: text.replace(b'"version": 2', b'"version": 999'), "version 999.*Upgrade"),
    ],
)
def test_a_damaged_or_newer_file_is_refused(saved, damage, message):
    saved.write_bytes(damage(saved.read_bytes()))
    with pytest.raises(Id3SqlError, match=message):
        id3sql.load(saved)


def test_a_path_that_cannot_be_used_is_named(saved):
    for path in (saved.parent / "absent" / "m.json", saved.parent):
        with pytest.raises(Id3SqlError, match=f"Cannot read.*{path.name}"):
            id3sql.load(path)
        with pytest.raises(Id3SqlError, match=f"Cannot write.*{path.name}"):
            id3sql.load(saved).save(path)


@pytest.mark.parametrize(
    "failure, raised", [(OSError(28, "No space"), Id3SqlError), (KeyboardInterrupt(), KeyboardInterrupt)]
)
def test_a_failed_save_leaves_the_earlier_file_whole(saved, monkeypatch, failure, raised):
    def fail(_):
        raise failure

    before = saved.read_bytes()
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(raised):
        id3sql.load(SAVED / "v1-forest.json").save(saved)
    assert (saved.read_bytes(), list(saved.parent.iterdir())) == (before, [saved])
