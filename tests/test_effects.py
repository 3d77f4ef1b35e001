"""`effects` against brute force and scikit-learn."""

import json
import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from comparing import nodes_of
from sklearn.inspection import partial_dependence
from sklearn.tree import DecisionTreeRegressor

import id3sql
from id3sql.cli import run

CHURN = Path(__file__).parents[1] / "sample_data" / "churn.csv"
FEATURES = ["x", "day", "size", "colour"]


def mixed(n_rows, seed=0):
    draw = np.random.default_rng(seed)
    days, sizes = draw.integers(0, 900, n_rows), draw.integers(0, 3, n_rows)
    table = pd.DataFrame(
        {
            "x": np.where(draw.random(n_rows) < 0.1, np.nan, draw.normal(size=n_rows)),
            "day": (np.datetime64("2022-01-01") + days).tolist(),
            "size": pd.Categorical.from_codes(sizes, ["S", "M", "L"], ordered=True),
            "colour": draw.choice(["<red>", "green", "blue", None], n_rows),
        }
    )
    value = table.x.fillna(2) * (1 + sizes) + days / 200 + 3 * (table.colour == "green")
    return table.assign(y=value + draw.normal(size=n_rows))


def labelled(n_classes):
    table = mixed(600)
    return table.assign(y=pd.qcut(table.y, n_classes, labels=False)) if n_classes else table


def fitted(learner, table, n_classes):
    task = "classification" if n_classes else "regression"
    if learner == "boosting":
        return id3sql.fit_boosting(table, "y", task=task, n_estimators=20)
    if learner == "forest":
        return id3sql.fit_forest(table, "y", task=task, n_estimators=5, strategy="kernel")
    algorithm = "id3" if n_classes else "cart"
    return id3sql.fit(
        table, "y", task=task, prune="none", max_depth=6, strategy="kernel", algorithm=algorithm
    )


@pytest.mark.parametrize(
    ("learner", "n_classes"), [("tree", 2), ("forest", 0), ("boosting", 2), ("boosting", 3)]
)
def test_effects_equal_brute_force(learner, n_classes):
    model, rows = fitted(learner, labelled(n_classes), n_classes), mixed(150, 1).drop(columns="y")
    found = model.effects(rows)
    assert set(found.feature) == set(FEATURES)
    names = {0: {"prediction": "prediction"}, 2: {"prediction": "probability_1"}}.get(
        n_classes, {f"probability_{each}": f"probability_{each}" for each in range(3)}
    )
    for point in found.records():
        predicted = model.predict(
            rows.assign(**{point["feature"]: point["value"]}), probabilities=n_classes > 0
        )
        assert [point[name] for name in names] == pytest.approx(
            predicted[list(names.values())].mean().tolist()
        )
    shares = {(each["feature"], each["value"]): each["share"] for each in found.records()}
    assert shares["x", None] == pytest.approx(rows.x.isna().mean())
    assert shares["size", "L"] == pytest.approx((rows["size"] == "L").mean())
    assert found.groupby("feature").share.sum().tolist() == pytest.approx([1] * 4)
    assert found[found.feature == "size"].value.tolist() == ["S", "M", "L"]


def test_without_data_effects_equal_scikit_learns_recursion():
    draw = np.random.default_rng(0)
    table = pd.DataFrame(draw.integers(0, 6, (2000, 3)), columns=list("abc"), dtype=float)
    table["b"] += table.a
    y = table.a * table.b + 3 * table.c + draw.normal(size=2000)
    model = id3sql.fit(
        table.assign(y=y), "y", task="regression", algorithm="cart", max_depth=4, strategy="kernel"
    )
    theirs, found = DecisionTreeRegressor(max_depth=4).fit(table, y), model.effects()
    for name in "abc":
        expected = partial_dependence(theirs, table, [name], method="recursion")["average"][0]
        assert found[found.feature == name].prediction.tolist() == pytest.approx(expected)


def test_without_data_a_multiway_tree_is_walked_by_its_counts():
    table = labelled(2).assign(colour=lambda rows: rows.colour.mask((rows.x > 0) & (rows.colour == "blue")))
    model = fitted("tree", table, 2)

    def walk(node, colour):
        own = model.nodes.values[node.id, 1]
        if node.feature != "colour":
            return sum(walk(each, colour) * each.n_rows / node.n_rows for each in node.children) or own
        taken = [
            each
            for each in node.children
            if colour in (*each.condition.values, *[None] * each.condition.missing)
        ]
        return walk(taken[0], colour) if taken else own

    assert any(node.feature == "colour" and len(node.children) < 4 for node in nodes_of(model))
    for point in model.effects(features="colour").records():
        assert point["prediction"] == pytest.approx(walk(model.root, point["value"]))


@pytest.mark.parametrize("learner", ["forest", "boosting"])
def test_without_data_an_ensemble_is_close_where_features_are_independent(learner):
    table = labelled(0)
    model = fitted(learner, table, 0)
    by_counts, by_rows = model.effects(), model.effects(table)
    assert by_counts.prediction.tolist() == pytest.approx(by_rows.prediction.tolist(), abs=0.35)
    assert by_counts.share.tolist() == pytest.approx(by_rows.share.tolist(), abs=0.03)


def test_a_large_tables_sample_ignores_row_order_and_keeps_a_frequent_row():
    model, rows = fitted("forest", labelled(0), 0), mixed(12_000, 1)
    rows = pd.concat([rows, rows.loc[[rows.y.idxmax()] * 8000]], ignore_index=True)
    found = model.effects(rows, features=["size"])
    pd.testing.assert_frame_equal(found.to_pandas(), model.effects(rows[::-1], features=["size"]).to_pandas())
    expected = [model.predict(rows.assign(size=size)).prediction.mean() for size in "SML"]
    assert found.prediction.tolist() == pytest.approx(expected, abs=0.2)


def test_effects_display_themselves_and_are_in_the_report():
    table = labelled(2)
    model = fitted("tree", table, 2)
    found = model.effects(table)
    assert "<red>" in repr(found) and "(missing)" in repr(found)
    figures = found._repr_html_().split("<figure>")[1:]
    words = {
        each.text
        for figure in figures
        for each in ElementTree.fromstring(f"<figure>{figure.split('</figure>')[0]}</figure>").iter()
    }
    assert {*FEATURES, "<red>", "missing"} <= words
    assert "over 600 rows" in model.to_html(table) and "own counts" in model.to_html()
    assert 'id="effects"' not in id3sql.fit(table, "y", max_depth=0).to_html()
    other = model.effects(table, positive=0)
    assert (found.prediction + other.prediction).tolist() == pytest.approx([1] * len(found))
    with pytest.raises(id3sql.Id3SqlError, match="no feature 'color'. Did you mean 'colour'"):
        model.effects(features=["color"])


STEPS = np.arange(300)


@pytest.mark.parametrize(
    "x",
    [
        np.where(STEPS > 150, np.inf, 1),
        np.where(STEPS < 30, -np.inf, STEPS),
        np.where(STEPS > 150, np.nan, 1),
        2**60 + STEPS,
        (STEPS - 150) * 1e305,
        np.datetime64("2020-01-01", "us") + STEPS * 10**6,
    ],
)
def test_odd_numbers_are_drawn(x):
    table = pd.DataFrame({"x": x, "y": STEPS > 150})
    model = id3sql.fit(table, "y", strategy="kernel")
    for found in (model.effects(), model.effects(table)):
        assert found.prediction.iloc[0] < 0.1 and found.prediction.iloc[-1] > 0.9
        assert not re.search(r"\bnan\b", found._repr_html_())


def test_the_command(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = id3sql.fit(CHURN, "churned", max_depth=3)
    model.save("m.json")
    assert run(["effects", "m.json", str(CHURN), "--features", "contract", "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == model.effects(CHURN, ["contract"]).records()
    assert run(["effects", "m.json", "-o", "e.html"]) == 0
    assert Path("e.html").read_text("utf-8").count("<figure>") == len(model.used_features)
