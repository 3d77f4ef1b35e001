"""`contributions` and `reasons`, against Shapley's own formula and against shap."""

import datetime
import functools
import itertools
import math
import re
import subprocess
import sys
import tracemalloc
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import id3sql
from id3sql import Id3SqlError
from id3sql.cli import run
from id3sql.core.model.conditions import condition_into
from id3sql.kernel import explainer

FEATURES = ["colour", "shop", "size", "weight"]
LEARNERS = {
    "id3": functools.partial(id3sql.fit, prune="none", max_depth=4),
    "c45": functools.partial(id3sql.fit, algorithm="c45", prune="none", max_depth=5),
    "cart": functools.partial(id3sql.fit, algorithm="cart", prune="none", max_depth=6),
    "forest": functools.partial(id3sql.fit_forest, n_estimators=3, max_depth=4),
    "boosting": functools.partial(id3sql.fit_boosting, n_estimators=3, max_depth=3, min_samples_leaf=5),
}


def table(n_rows=400, seed=0):
    """There are so many shops that a multiway split on them is routed by keys, not by a table."""
    draw = np.random.default_rng(seed)
    colour, shop = draw.integers(0, 4, n_rows), draw.integers(0, 70, n_rows)
    size, weight = draw.integers(0, 6, n_rows), draw.normal(size=n_rows).round(1)
    score = (colour % 2) * size / 2 + weight + 2 * (shop % 2) + draw.normal(size=n_rows) / 2
    rows = pd.DataFrame(
        {
            "colour": np.array(["red", "green", "blue", None])[colour],
            "shop": [f"shop {each}" for each in shop],
            "size": size,
            "weight": np.where(draw.random(n_rows) < 0.1, np.nan, weight),
        }
    )
    labels = {
        "two": np.where(score > 2.5, "bad", "good"),
        "three": np.digitize(score, [1, 2.5]),
        "value": score,
    }
    return rows, labels


NEW_ROWS = table(10, seed=1)[0].astype({"size": float})
NEW_ROWS.loc[0, "colour"], NEW_ROWS.loc[1, "shop"], NEW_ROWS.loc[2, "size"] = "pink", "new", np.nan
NEW_ROWS.loc[3] = None


@functools.cache
def fitted(learner, label):
    rows, labels = table(1500 if learner in ("id3", "c45") else 400)
    task = {"task": "regression"} if label == "value" else {}
    return LEARNERS[learner](rows.assign(y=labels[label]), "y", **task)


def passes(condition, cell):
    if pd.isna(cell):
        return condition.missing
    if condition.values is not None:
        return cell in condition.values
    above, at_most = condition.above, condition.at_most
    return (above is None or cell > above) and (at_most is None or cell <= at_most)


def expected_values(model, tree, row, subsets, node=0):
    """For each subset of known features: follow the row at those, and else the training rows."""
    children = list(tree.children(node))
    own = np.tile(tree.values[node], (len(subsets), 1))
    if not children:
        return own
    below = [expected_values(model, tree, row, subsets, child) for child in children]
    tests = [condition_into(model.features, tree, node, child) for child in children]
    taken = [each for each, test in zip(below, tests, strict=True) if passes(test, row[test.feature])]
    taken += [each for each, test in zip(below, tests, strict=True) if test.takes_unseen]
    is_known = np.array([[tests[0].feature in subset] for subset in subsets])
    return np.where(is_known, [*taken, own][0], np.average(below, axis=0, weights=tree.rows[children]))


def shapley_values(model, row, label):
    """By feature, and then the base."""
    count = len(FEATURES)
    subsets = [
        frozenset(each) for size in range(count + 1) for each in itertools.combinations(FEATURES, size)
    ]
    by_tree = [expected_values(model, tree, row, subsets) for tree in model.nodes_by_tree]
    if model.learner != "boosting":
        scores = np.mean(by_tree, axis=0)[:, label]
    elif len(model.classes) == 2:
        scores = (model.figures.base[0] + np.sum(by_tree, axis=0)[:, 0]) * (1 if label else -1)
    else:
        scores = model.figures.base[label] + np.sum(by_tree[label :: len(model.figures.base)], axis=0)[:, 0]
    worth = dict(zip(subsets, scores, strict=True))
    values = [
        sum(
            (worth[known | {name}] - worth[known]) / (count * math.comb(count - 1, len(known)))
            for known in subsets
            if name not in known
        )
        for name in FEATURES
    ]
    return [*values, worth[frozenset()]]


def contributions_of(scored):
    return scored.filter(regex="^contribution_").to_numpy()


@pytest.mark.parametrize(
    ("learner", "label"),
    [*itertools.product(LEARNERS, ["two", "three"]), *itertools.product(list(LEARNERS)[2:], ["value"])],
)
def test_contributions_are_shapley_values(learner, label):
    model = fitted(learner, label)
    scored = model.predict(NEW_ROWS, contributions=True)
    assert list(scored.columns[5:]) == [f"contribution_{name}" for name in [*FEATURES, "base"]]
    assert len(model.column_types) >= 3
    # "bad" is the first class, and the rarer. Of three classes, each row's own is explained.
    explained = scored.prediction if label == "three" else [0] * len(scored)
    wanted = [shapley_values(model, row, explained[index]) for index, row in NEW_ROWS.iterrows()]
    np.testing.assert_allclose(contributions_of(scored), wanted, atol=1e-12)


@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.parametrize(("label", "positive"), [("two", "bad"), ("two", "good"), ("three", 1)])
def test_they_add_up_to_the_positive_class(learner, label, positive):
    model, rows = fitted(learner, label), pd.concat([NEW_ROWS, table(600, seed=2)[0]])

    def total(positive):
        return contributions_of(model.predict(rows, contributions=True, positive=positive)).sum(axis=1)

    found = total(positive)
    if learner == "boosting":
        others = 1 + np.exp(found) if label == "two" else sum(np.exp(total(each)) for each in model.classes)
        found = np.exp(found) / others
    wanted = model.predict(rows, probabilities=True)[f"probability_{positive}"]
    np.testing.assert_allclose(found, wanted, atol=1e-12)


def test_the_new_rows_stop_at_splits_of_many_branches():
    model = fitted("id3", "two")
    stops = model.predict(NEW_ROWS, explain=True).node_id
    assert model.nodes.n_children[stops].max() > 2 and len(model.predictor.router.keys) > 1


def test_python_and_compiled_loops_agree(monkeypatch):
    found = []
    for compiles in (False, True):
        monkeypatch.setattr(explainer, "numba_is_loaded", lambda compiles=compiles: compiles)
        found.append(fitted("id3", "two").predict(NEW_ROWS, contributions=True, reasons=2))
    pd.testing.assert_frame_equal(*found, check_exact=True)


def test_a_very_deep_tree_loses_no_accuracy():
    rows = pd.DataFrame(np.tile(np.eye(70), (2, 1))).add_prefix("x")
    model = id3sql.fit(rows.assign(y=np.arange(140) % 2), "y", algorithm="cart", prune="none")
    assert model.depth >= 35
    rows = pd.concat([rows, (rows + rows.shift(5, fill_value=1))])
    scored = model.predict(rows, contributions=True, probabilities=True)
    np.testing.assert_allclose(contributions_of(scored).sum(axis=1), scored.probability_1, atol=1e-13)


def test_a_single_leaf_has_only_a_base():
    model = id3sql.fit(pd.DataFrame({"x": list("abab"), "y": [1.0, 1, 3, 3]}), "y", task="regression")
    scored = model.predict(pd.DataFrame({"z": [1]}), contributions=True, reasons=1)
    assert scored.iloc[0].tolist()[:4] == [1, 2, 0, 2] and scored.reason_1.isna().all()


@pytest.mark.slow
def test_shap_gives_the_same_values():
    shap = pytest.importorskip("shap")
    draw = np.random.default_rng(0)
    rows = pd.DataFrame(draw.normal(size=(1000, 12))).add_prefix("x")
    y = rows.x0 * rows.x1 + rows.sum(axis=1)
    rows = rows.mask(draw.random(rows.shape) < 0.1)
    model = id3sql.fit_forest(rows.assign(y=y), "y", task="regression", n_estimators=4, max_depth=14)

    def binary(tree):
        is_split = tree.n_children > 0
        gaps = np.zeros(len(tree), int)
        gaps[is_split] = tree.heavier_branch(np.flatnonzero(is_split))
        gaps = np.where(tree.missing_branch < 0, gaps, tree.missing_branch)
        return {
            "children_left": np.where(is_split, tree.first_child, -1),
            "children_right": np.where(is_split, tree.first_child + 1, -1),
            "children_default": np.where(is_split, tree.first_child + gaps, -1),
            "features": tree.feature,
            "thresholds": tree.threshold_bits.view(float),
            "values": tree.values / 4,
            "node_sample_weight": tree.rows.copy(),
        }

    theirs = shap.TreeExplainer({"trees": list(map(binary, model.nodes_by_tree))})
    ours = contributions_of(model.predict(rows[:100], contributions=True))
    np.testing.assert_allclose(ours[:, :-1], theirs.shap_values(rows[:100]), atol=1e-10)
    np.testing.assert_allclose(ours[:, -1], np.ravel(theirs.expected_value)[0], atol=1e-10)


@pytest.mark.slow
def test_the_manuals_example_draws_shaps_plots(monkeypatch):
    pytest.importorskip("shap")
    pytest.importorskip("matplotlib").use("agg")
    from matplotlib import pyplot

    drawn = []

    def show():
        drawn.append([label.get_text() for label in pyplot.gcf().axes[0].get_yticklabels()])
        pyplot.close("all")

    monkeypatch.setattr(pyplot, "show", show)
    model = fitted("boosting", "two")
    scored = model.predict(table(50)[0], contributions=True)
    page = (Path(__file__).parents[1] / "docs" / "explaining.md").read_text("utf-8")
    exec(re.search(r"```py\n(.*?)```", page, re.DOTALL)[1], {"model": model, "scored": scored})
    beeswarm, waterfall = drawn
    sizes = np.abs(contributions_of(scored)[:, :-1])
    assert beeswarm[-1] == FEATURES[sizes.mean(axis=0).argmax()]
    assert FEATURES[sizes[0].argmax()] in waterfall[-1]


@pytest.mark.parametrize(("learner", "label"), [("id3", "two"), ("boosting", "value")])
def test_reasons_are_the_columns_that_push_up(learner, label):
    scored = fitted(learner, label).predict(NEW_ROWS, contributions=True, reasons=5)
    for _, row in scored.iterrows():
        pushes = sorted((-row[f"contribution_{name}"], name) for name in FEATURES)
        wanted = [
            f"{name} is missing" if pd.isna(row[name]) else f"{name} = {row[name]}".removesuffix(".0")
            for push, name in pushes
            if push < -1e-9
        ]
        assert row.iloc[-5:].dropna().tolist() == wanted == row.iloc[-5:].tolist()[: len(wanted)]
    assert scored.reason_2.notna().any()


@pytest.mark.parametrize(
    ("cells", "text"),
    [
        (pa.array([0.0, 0.1], pa.float32()), "x = 0.1"),
        (pa.array([0, 2**60 + 1]), f"x = {2**60 + 1}"),
        (pa.array([False, True]), "x = True"),
        (pa.array([datetime.date(2024, 1, 1), datetime.date(2024, 3, 1)]), "x = 2024-03-01"),
        (pa.array(["a", None]), "x is missing"),
    ],
)
def test_a_reason_shows_the_rows_own_value(cells, text):
    rows = pa.table({"x": cells, "y": [0, 1]})
    model = id3sql.fit(pa.concat_tables([rows] * 10), "y", algorithm="cart")
    assert model.predict(rows, reasons=1)["reason_1"].to_pylist() == [None, text]


def test_positive_alone_moves_no_prediction():
    rows, labels = table()
    model = LEARNERS["cart"](rows.assign(y=labels["two"]), "y", class_weight={"bad": 9}, max_depth=2)
    plain, halved = model.predict(rows).prediction, model.predict(rows, threshold=0.5).prediction
    assert not plain.equals(halved)
    assert model.predict(rows, positive="good", reasons=1).prediction.equals(plain)
    assert model.predict(rows, threshold=0.5, reasons=1).prediction.equals(halved)


def test_names_stay_distinct():
    rows = pd.DataFrame({"base": list("aabb") * 5, "x": list("abab") * 5, "X": list("abba") * 5})
    model = id3sql.fit(rows.assign(y=rows.base), "y")
    scored = model.predict(rows, contributions=True)
    assert list(scored.columns[4:]) == [f"contribution_{name}" for name in ("base_2", "x", "X_2", "base")]
    assert np.allclose(scored.contribution_base, 0.5) and (scored.contribution_base_2.abs() > 0.3).all()
    for name in ("contribution_x", "reason_1"):
        with pytest.raises(Id3SqlError, match=f"already has a column '{name}'"):
            model.predict(rows.assign(**{name: 0}), contributions=True, reasons=1)
        with pytest.raises(Id3SqlError, match="another new column"):
            model.predict(rows, contributions=True, reasons=1, output=name)


def test_refusals():
    model = fitted("cart", "two")
    for count in (-1, 1.5, True, "3", 10**9):
        with pytest.raises(Id3SqlError, match="reasons must be"):
            model.predict(NEW_ROWS, reasons=count)
    with pytest.raises(Id3SqlError, match="not a class"):
        model.predict(NEW_ROWS, reasons=1, positive="ugly")
    with pytest.raises(Id3SqlError, match="two classes"):
        fitted("cart", "value").predict(NEW_ROWS, reasons=1, positive="bad")
    with pytest.raises(Id3SqlError, match="SQL cannot compute contributions"):
        model.to_sql(contributions=True)
    with pytest.raises(Id3SqlError, match=r"SQL cannot compute reasons.*Fetch the rows"):
        model.predict(duckdb.from_df(NEW_ROWS), reasons=1)


def assert_same_columns(found, model):
    wanted = model.predict(NEW_ROWS, contributions=True, reasons=2).iloc[:, 4:]
    assert list(found.columns[-wanted.shape[1] :]) == list(wanted.columns)
    np.testing.assert_allclose(contributions_of(found), contributions_of(wanted), atol=1e-15)
    for name in ("reason_1", "reason_2"):
        assert found[name].fillna("").tolist() == wanted[name].fillna("").tolist()


def test_every_local_route_agrees(tmp_path, monkeypatch):
    model, options = fitted("forest", "two"), {"contributions": True, "reasons": 2}
    monkeypatch.chdir(tmp_path)
    model.save("m.json")
    NEW_ROWS.to_parquet("rows.parquet")
    with duckdb.connect("rows.duckdb") as connection:
        connection.read_parquet("rows.parquet").create("t")
    assert_same_columns(model.predict("rows.parquet", **options), model)
    for rows in (pa.table(NEW_ROWS), pl.from_pandas(NEW_ROWS)):
        assert_same_columns(model.predict(rows, **options).to_pandas(), model)
    assert model.predict(NEW_ROWS[:0], **options).shape == (0, 12)
    for source in ("rows.parquet", "rows.duckdb --table t"):
        assert run(f"predict m.json {source} --contributions --reasons 2 -o out.parquet".split()) == 0
        assert_same_columns(pd.read_parquet("out.parquet"), model)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*An input example was not provided")
def test_mlflow_serves_them(tmp_path):
    from serving import load_pyfunc

    import id3sql.mlflow

    model = fitted("forest", "two")
    id3sql.mlflow.save_model(model, tmp_path / "m", predict_options={"contributions": True, "reasons": 2})
    assert_same_columns(load_pyfunc(tmp_path / "m").predict(NEW_ROWS), model)


@pytest.mark.slow
def test_spark_equals_local(spark):
    rows = [tuple(row.values()) for row in pa.table(NEW_ROWS).to_pylist()]
    frame = spark.createDataFrame(rows, "colour string, shop string, size double, weight double")
    for model in (fitted("id3", "two"), fitted("boosting", "three")):
        assert_same_columns(model.predict(frame, contributions=True, reasons=2).toPandas(), model)
    with pytest.raises(Id3SqlError, match="SQL cannot compute reasons"):
        model.predict(frame, reasons=2, method="sql")


@pytest.mark.slow
def test_memory_does_not_grow_with_the_rows():
    model, rows, peaks = fitted("cart", "value"), pa.table(table(1000)[0]), []
    model.predict(rows, reasons=1)
    for copies in (250, 1000):
        many = pa.concat_tables([rows] * copies).combine_chunks()
        tracemalloc.start()  # It sees NumPy's arrays: of the result, only the 8 bytes of each prediction.
        model.predict(many, reasons=1)
        peaks.append(tracemalloc.get_traced_memory()[1] - 8 * len(many))
        tracemalloc.stop()
    assert peaks[1] < 1.3 * peaks[0]


@pytest.mark.slow
def test_a_few_rows_do_not_wait_for_the_compiler(tmp_path):
    fitted("cart", "two").save(tmp_path / "m.json")
    NEW_ROWS.to_parquet(tmp_path / "rows.parquet")
    script = "import id3sql, sys; id3sql.load('m.json').predict('rows.parquet', reasons=1); "
    script += "assert 'numba' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
