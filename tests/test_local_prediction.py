"""The short cuts of local prediction agree with Arrow, `searchsorted` and the interpreted loops."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import id3sql
import id3sql.sklearn
from id3sql import Id3SqlError
from id3sql.core.data.bins import Feature, code_type
from id3sql.core.data.columns import MISSING_INTEGER
from id3sql.io import sources, tasks
from id3sql.kernel import router
from id3sql.kernel.binning import Grids

RANDOM = np.random.default_rng(0)
EDGES = {
    "normal": RANDOM.normal(size=250),
    "skewed": np.exp(RANDOM.normal(scale=20, size=600)),
    "narrow": 1e15 + np.arange(40),
    "tiny": np.arange(9) * 5e-324,
    "huge": [-np.inf, -1.7e308, 0, 1.7e308, np.inf],
    "one": [2.5],
    "infinite": [np.inf],
}


@pytest.mark.parametrize("name", EDGES)
def test_a_grid_bins_as_a_plain_search_does(name):
    edges = np.unique(np.array(EDGES[name], np.float64))
    near = [edges, np.nextafter(edges, np.inf), np.nextafter(edges, -np.inf), edges / 2]
    numbers = np.concatenate([*near, [np.nan, np.inf, -np.inf, 0.0, -0.0, 1e308, -1e308]])
    integers = np.append(numbers[np.abs(numbers) < 2**62].astype(np.int64), MISSING_INTEGER)
    grids = Grids([Feature("x", "float", edges=edges, exact=False)], code_type(len(edges) + 3))
    for cells, is_missing in ((numbers, np.isnan(numbers)), (integers, integers == MISSING_INTEGER)):
        codes = np.empty((len(cells), 1), code_type(len(edges) + 3))
        grids.bin_columns([cells], codes)
        assert np.array_equal(codes[:, 0], np.where(is_missing, 0, np.searchsorted(edges, cells) + 1))


def shop(n_rows, words=("red", "blue", "green", None), seed=1):
    random = np.random.default_rng(seed)
    colour = np.array(words, object)[random.integers(len(words), size=n_rows)]
    frame = pd.DataFrame({"colour": pd.Series(colour, dtype=object), "count": random.integers(-9, 9, n_rows)})
    frame["size"] = np.where(random.random(n_rows) < 0.1, np.nan, random.normal(size=n_rows))
    score = (colour == words[0]) * 2.0 - (colour == words[1]) + frame["count"] / 5 + frame["size"].fillna(1)
    return frame.assign(y=np.where(score + random.normal(size=n_rows) > 0.5, "yes", "no"))


@pytest.fixture(scope="module", params=["id3", "cart", "forest"])
def model(request):
    if request.param == "forest":
        return id3sql.fit_forest(shop(500), "y", n_estimators=5, strategy="kernel")
    return id3sql.fit(shop(500), "y", algorithm=request.param, prune="none", strategy="kernel")


def assert_as_through_arrow(model, frame, plain):
    expected = model.predict(pa.Table.from_pandas(plain), probabilities=True)
    found = model.predict(frame, probabilities=True)
    for name in ("prediction", "probability_yes"):
        assert found[name].tolist() == expected[name].to_pylist()


@pytest.mark.parametrize(
    "words", [("green", None, "red"), ("red", " blue ", "NA", "pink", np.nan), (None, None)]
)
@pytest.mark.parametrize("n_rows", [1, 60, 900])
def test_each_kind_of_pandas_column_predicts_as_arrow_does(model, words, n_rows, monkeypatch):
    monkeypatch.setattr(tasks, "_MAX_ROWS", 250)
    monkeypatch.setattr(sources, "_THREADS_FROM_ROWS", 250)
    plain = shop(n_rows, words, seed=2)
    plain["size"] = plain["size"].astype(np.float32).astype(np.float64)
    many_levels = pd.CategoricalDtype([*map(str, range(300)), *plain.colour.dropna().unique()])
    for kind in (object, "category", many_levels, "string[python]", "string[pyarrow]"):
        assert_as_through_arrow(model, plain.astype({"colour": kind}), plain)
    unshared = [word and word[:1] + word[1:] if isinstance(word, str) else word for word in plain.colour]
    assert_as_through_arrow(model, plain.assign(colour=pd.Series(unshared, dtype=object)), plain)
    assert_as_through_arrow(model, plain.astype({"size": np.float32, "count": np.int8})[::-2], plain[::-2])


def test_the_result_is_a_copy_even_when_a_thread_makes_it(model, monkeypatch):
    monkeypatch.setattr(sources, "_THREADS_FROM_ROWS", 1)
    frame = shop(50)
    scored = model.predict(frame)
    scored.loc[0, "count"] = 99
    pd.testing.assert_frame_equal(frame, shop(50))


def test_a_value_that_first_comes_late_is_read(model):
    plain = pd.concat([shop(2000, ("red", "red")), shop(50)], ignore_index=True)
    assert_as_through_arrow(model, plain, plain)


@pytest.mark.parametrize("n_rows", [5, 400])
def test_a_gap_is_the_category_that_readers_take_for_one(n_rows):
    model = id3sql.fit(shop(300, ("NA", "EU", "US")), "y", strategy="kernel")
    plain = shop(n_rows, ("NA", "EU"))
    for kind in (object, "category"):
        with_gaps = plain.assign(colour=plain.colour.where(plain.colour != "NA").astype(kind))
        assert_as_through_arrow(model, with_gaps, plain)


@pytest.mark.parametrize("n_rows", [5, 400])
def test_cells_that_are_no_text_are_refused(model, n_rows):
    frame = shop(n_rows).assign(colour=[["red"]] * n_rows)
    with pytest.raises(Id3SqlError, match="'colour' holds"):
        model.predict(frame)


def test_interpreted_loops_agree_and_give_way_to_compiled_ones(model, monkeypatch):
    frame = shop(300, ("red", "pink", None), seed=3)
    expected = model.predict(frame, probabilities=True)
    monkeypatch.setattr(router, "numba_is_loaded", lambda: False)
    monkeypatch.setattr(router, "_COMPILE_FROM_ROWS", 4000)
    del model.predictor
    compiled, loops = router.compiled, []
    monkeypatch.setattr(router, "compiled", lambda loop: loops.append(loop) or compiled(loop))
    pd.testing.assert_frame_equal(model.predict(frame, probabilities=True), expected, check_exact=True)
    assert not loops
    for _ in range(15):
        pd.testing.assert_frame_equal(model.predict(frame, probabilities=True), expected, check_exact=True)
    assert loops


@pytest.mark.parametrize("kind", ["DecisionTreeClassifier", "RandomForestClassifier"])
def test_any_matrix_of_numbers_predicts_as_its_table_does(kind, monkeypatch):
    monkeypatch.setattr(tasks, "_MAX_ROWS", 300)
    random = np.random.default_rng(4)
    X = random.integers(0, 50, (700, 5)).astype(np.float64)
    y = X[:, 1] + X[:, 4] + random.normal(scale=9, size=len(X)) > 50
    estimator = getattr(id3sql.sklearn, kind)(exclude=[0, 2], max_depth=6, strategy="kernel").fit(X, y)
    with_gaps = np.where(random.random(X.shape) < 0.1, np.nan, X)
    layouts = (
        with_gaps,
        np.asfortranarray(with_gaps),
        with_gaps[::-2],
        with_gaps[:1],
        np.repeat(X, 2, axis=1)[:, ::2],
    )
    for matrix in (*layouts, *(X.astype(each) for each in (np.float32, np.float16, np.uint8, np.int64))):
        table = pa.table({f"x{index}": column.astype(float) for index, column in enumerate(matrix.T)})
        expected = estimator.model_.predict(table, probabilities=True)
        assert estimator.predict(matrix).tolist() == expected["prediction"].to_pylist()
        assert estimator.predict_proba(matrix)[:, 1].tolist() == expected.columns[-1].to_pylist()
    for wrong, message in ((X[:, :4], "expecting 5 features"), (X[:0], "0 sample")):
        with pytest.raises(ValueError, match=message):
            estimator.predict(wrong)
