"""Odd tables give the right tree or a clear error, in the kind of table that they came in."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from comparing import assert_same_trees, outline
from generators import random_table

import id3sql
from id3sql import Id3SqlError
from id3sql.core import limits

ODD = [
    "a.b",
    "a b",
    "it's",
    'say "x"',
    "`tick`",
    "back\\slash",
    "{x}",
    "${x}",
    "select",
    "NULL",
    "年龄",
    "%s",
    "a\nb",
]
INTERNAL = ["label", "feature", "value", "count", "node", "weight", "n", "codes"]
SIMPLE = pd.DataFrame({"x": ["a", "a", "b", "b"], "n": [1, 2, 1, 2], "y": ["no", "no", "yes", "yes"]})
LEARNERS = {
    "id3": id3sql.fit,
    "kernel": lambda *given: id3sql.fit(*given, strategy="kernel"),
    "c45": lambda *given: id3sql.fit(*given, algorithm="c45"),
    "cart": lambda *given: id3sql.fit(*given, algorithm="cart"),
    "regression": lambda *given: id3sql.fit(*given, task="regression"),
    "forest": lambda *given: id3sql.fit_forest(*given, n_estimators=9, permutation_importance=True),
    "strata": lambda *given: id3sql.fit_forest(*given, n_estimators=4, subspace="weighted"),
}
every_learner = pytest.mark.parametrize("learn", LEARNERS.values(), ids=LEARNERS)


@pytest.fixture(scope="module")
def simple():
    return id3sql.fit(SIMPLE, "y")


@every_learner
@pytest.mark.parametrize(
    "columns",
    [
        {"x": ["a"], "n": [1.5], "y": [3]},
        {"x": ["a", "b", "c"], "n": [1, 2, 3], "y": [3, 3, 3]},
        {"x": [None] * 3, "n": [np.nan] * 3, "y": [3, 3, None]},
    ],
    ids=["one row", "one class", "all null"],
)
def test_nothing_to_learn_gives_one_leaf(columns, learn, tmp_path):
    frame = pd.DataFrame(columns)
    learn(frame, "y").save(tmp_path / "m.json")
    model = id3sql.load(tmp_path / "m.json")
    assert {len(nodes) for nodes in model.nodes_by_tree} == {1}
    assert list(model.predict(frame).prediction) == [3] * len(frame)
    assert model.evaluate(frame).score == 1
    assert list(model.feature_importances) == [0, 0]


@every_learner
def test_constant_and_empty_columns_are_never_split_on(learn):
    frame = pd.DataFrame(
        {"same": "k", "one": 1.0, "null": None, "nan": np.nan, "x": [0, 1] * 20, "y": [5, 7] * 20}
    )
    model = learn(frame, "y")
    assert list(model.column_types) == ["x"]
    assert list(model.predict(frame[["x"]]).prediction) == list(frame.y)


def test_features_without_gain_rank_with_zeros():
    frame = pd.DataFrame({"same": "k", "nan": np.nan, "null": None, "x": [0, 1] * 2, "y": [5, 7] * 2})
    ranked = id3sql.rank_features(frame, "y")
    assert list(ranked.feature) == ["x", "same", "nan", "null"]
    assert ranked.iloc[:, 1:].values.tolist() == [[1, 0, 1, 1, 0.5, 4]] + [[1, 1, 0, 0, 0, 0]] * 3
    assert not id3sql.rank_features(frame.assign(y=1), "y").iloc[:, 1:].values.any()


@pytest.mark.parametrize(
    "frame, options, reason",
    [
        (SIMPLE.assign(y="no"), {}, "every row has the same y"),
        (SIMPLE, {"max_depth": 0}, "max_depth"),
        (SIMPLE, {"min_samples_leaf": 3}, "min_samples_leaf"),
        (SIMPLE, {"features": ["n"]}, "no split gains"),
    ],
)
def test_one_leaf_says_why_and_a_tie_goes_to_the_first_class(frame, options, reason):
    model = id3sql.fit(frame.iloc[::-1], "y", **options)
    assert outline(model) == {"all rows": "no"}
    assert reason in model.summary.one_leaf_reason


@pytest.mark.parametrize("call", [id3sql.fit, id3sql.fit_forest, id3sql.rank_features])
@pytest.mark.parametrize(
    "data, label, message",
    [
        (SIMPLE[:0], "y", "no rows"),
        (pa.table(SIMPLE)[:0], "y", "no rows"),
        (SIMPLE.assign(y=None), "y", "no rows with a value of 'y'"),
        (SIMPLE[["y"]], "y", "no features"),
        (SIMPLE.rename(columns={"y": "outcome"}), "Outcom", "Did you mean 'outcome'"),
        (SIMPLE.set_axis(["x", "x", "y"], axis=1), "y", "2 columns named 'x'"),
        (SIMPLE.assign(bad=[[1]] * 4), "y", "'bad'.*exclude"),
        (SIMPLE.assign(bad=[{"a": 1}] * 4), "y", "'bad'.*exclude"),
        (SIMPLE.assign(bad=b"x"), "y", "'bad'.*exclude"),
        (SIMPLE.assign(bad=[1, "a", 2.5, None]), "y", "'bad'.*mixed"),
        (SIMPLE.assign(bad=np.uint64(2**63)), "y", "'bad'.*out of range"),
        (SIMPLE.assign(bad=1j), "y", "'bad'"),
        (SIMPLE.assign(bad="\udc80"), "y", "'bad'"),
        (pd.DataFrame({"x": range(50), "y": np.arange(50) / 7}), "y", "continuous.*regression"),
        (SIMPLE.to_dict(), "y", "dict"),
        (SIMPLE.values, "y", "ndarray"),
        (SIMPLE.x, "y", "Series"),
        ("no-such-file.csv", "y", "no-such-file.csv"),
    ],
)
def test_a_table_that_cannot_be_fitted_is_refused(call, data, label, message):
    with pytest.raises(Id3SqlError, match=message):
        call(data, label)


def test_an_excluded_column_may_hold_anything(simple):
    frame = SIMPLE.assign(bad=[[1], "a", object(), None])
    assert_same_trees(id3sql.fit(frame, "y", exclude="bad"), simple)
    assert list(simple.predict(frame).prediction) == list(SIMPLE.y)


@pytest.mark.parametrize("strategy", ["sql", "kernel"])
def test_odd_names_and_values(strategy, tmp_path):
    names, values = [*ODD, *INTERNAL], [*ODD, "", " ", "nan", "A", "a"]
    frame = pd.DataFrame({**dict.fromkeys(names[2:], "k"), names[0]: values * 2, names[1]: values[::-1] * 2})
    id3sql.fit(frame, names[1], strategy=strategy).save(tmp_path / "m.json")
    model = id3sql.load(tmp_path / "m.json")
    assert model.classes == tuple(sorted(values))
    assert [child.condition.values for child in model.root.children] == [(each,) for each in sorted(values)]
    assert list(model.predict(frame).prediction) == list(frame[names[1]])
    assert set(id3sql.rank_features(frame, names[1]).feature) == set(names) - {names[1]}
    melted = id3sql.melt_counts(frame, names[1])
    assert set(melted.feature) == set(names) - {names[1]}
    assert set(melted.value) == {*values, "k"}


def test_columns_named_by_numbers():
    frame = SIMPLE.set_axis([0, 1, 2], axis=1)
    predicted = id3sql.fit(frame, 2, exclude=[1]).predict(frame)
    assert list(predicted.columns) == [0, 1, 2, "prediction"]
    assert list(predicted.prediction) == list(SIMPLE.y)


@pytest.mark.parametrize(
    "kind", ["pandas", "categories", "nullable", "polars", "lazy", "enum", "batch", "path"]
)
def test_every_kind_of_table_gives_one_tree_and_answers_in_kind(kind, tmp_path):
    table = random_table(
        6, 200, 3, gaps=0.2, kinds=["text", "boolean", "integer", "float", "date", "dozen"] * 2
    )
    texts = [name for name in table.column_names if table[name].type == pa.string()]
    assert any(table[name].null_count for name in texts)
    ordered = {}
    if kind in ("polars", "lazy", "enum"):
        polars = pytest.importorskip("polars")
        data, answer = polars.from_arrow(table), polars.DataFrame
        if kind == "enum":
            ordered = {name: sorted(data[name].drop_nulls().unique()) for name in texts if name != "y"}
            enums = {name: polars.Enum(levels) for name, levels in ordered.items()}
            data = data.cast({**enums, "y": polars.Categorical})
        data = data.lazy() if kind == "lazy" else data
    elif kind == "batch":
        data, answer = table.to_batches()[0], pa.Table
    elif kind == "path":
        data, answer = tmp_path / "t.parquet", pd.DataFrame
        pq.write_table(table, data)
    else:
        data, answer = table.to_pandas(strings_to_categorical=kind == "categories"), pd.DataFrame
        data = data.convert_dtypes() if kind == "nullable" else data
    expected = id3sql.fit(table, "y", ordered=ordered, max_depth=3, strategy="kernel")
    model = id3sql.fit(data, "y", max_depth=3, strategy="kernel")
    assert_same_trees(model, expected)
    predicted, child = model.predict(data), model.root.children[0]
    assert pa.array(predicted["prediction"]).to_pylist() == expected.predict(table)["prediction"].to_pylist()
    assert len(child.filter(data)) == child.n_rows
    assert len(model.root.filter(data)) == 200
    for result in (
        predicted,
        child.filter(data),
        id3sql.rank_features(data, "y"),
        id3sql.melt_counts(data, "y"),
    ):
        assert isinstance(result, answer)
    assert pa.array(id3sql.melt_counts(data, "y")["count"]).to_numpy().sum() == 200 * 12


@pytest.mark.parametrize(
    "index, n_values",
    [("uint8", 3), ("uint8", 255), ("uint8", 256), ("int8", 127), ("uint16", 300), ("uint64", 300)],
)
def test_a_dictionary_of_any_index_type_keeps_its_missing_cells(index, n_values):
    indices = pa.array([0, n_values - 1, None] * 2, index)
    column = pa.DictionaryArray.from_arrays(indices, [f"v{each:03}" for each in range(n_values)])
    model = id3sql.fit(pa.table({"x": column, "y": [1, 2, 3] * 2}), "y")
    assert outline(model) == {"x = v000": 1, f"x = v{n_values - 1:03}": 2, "x is missing": 3}


@pytest.mark.parametrize(
    "labels",
    [
        pa.array([True, False]),
        pa.array([7, -1], pa.int8()),
        pa.array([2**62 + 1, 2**62]),
        pa.array([0.1, 0.0], pa.float32()),
        pa.array([np.inf, 0.5]),
        pa.array([Decimal("1.10"), Decimal("-0.07")]),
        pa.array([Decimal("12345678.9"), Decimal("0.0000001")], pa.decimal128(20, 10)),
        pa.array([datetime.date(2020, 2, 29), datetime.date(1900, 1, 1)]),
        pa.array([10**9, 0], pa.timestamp("s", "Asia/Tokyo")),
        pa.array([10**18, 0], pa.timestamp("ns")),
        pa.array(["7", "007"]),
    ],
    ids=lambda labels: str(labels.type),
)
def test_predictions_keep_the_labels_type(labels, tmp_path):
    table = pa.table({"x": ["a", "b"], "y": labels})
    id3sql.fit(table, "y", strategy="kernel").save(tmp_path / "m.json")
    model = id3sql.load(tmp_path / "m.json")
    assert model.predict(table)["prediction"].equals(table["y"])
    assert model.classes == tuple(labels.to_pylist()[::-1])
    frame = model.predict(table.to_pandas())
    pd.testing.assert_series_equal(frame.prediction, frame.y, check_names=False)
    assert model.evaluate(table).accuracy == 1


def test_chunks_with_dictionaries_of_their_own():
    indices = pa.array(list(range(100)) * 5, pa.int8())
    chunks = [
        pa.DictionaryArray.from_arrays(indices, [f"{part}{each}" for each in range(100)]) for part in "ab"
    ]
    model = id3sql.fit(pa.table({"x": pa.chunked_array(chunks), "y": [0] * 500 + [1] * 500}), "y")
    assert (model.n_leaves, model.training_score) == (200, 1)


@pytest.mark.skipif(int(pa.__version__.partition(".")[0]) < 16, reason="Arrow cannot cast half floats")
def test_half_precision_floats():
    frame = pd.DataFrame({"x": np.float16([0.5, 1.5]), "y": ["a", "b"]})
    assert outline(id3sql.fit(frame, "y")) == {"x <= 1": "a", "x > 1": "b"}
    assert list(id3sql.melt_counts(frame, "y").value) == ["0.5", "1.5"]


def test_the_input_is_left_untouched(simple):
    frame = SIMPLE.astype({"x": "category", "n": "Int8"}).set_axis([9, 9, 3, 1])
    before = frame.copy(deep=True)
    id3sql.fit(frame, "y")
    predicted = simple.predict(frame, probabilities=True, explain=True)
    pd.testing.assert_frame_equal(frame, before)
    pd.testing.assert_frame_equal(predicted.iloc[:, :3], before)
    assert predicted.iloc[:, 3:].to_dict("list") == {
        "prediction": ["no", "no", "yes", "yes"],
        "probability_no": [0.75, 0.75, 0.25, 0.25],
        "probability_yes": [0.25, 0.25, 0.75, 0.75],
        "node_id": [1, 1, 2, 2],
        "rule": ["x = a", "x = a", "x = b", "x = b"],
    }


def test_changing_a_prediction_table_leaves_the_input_alone(simple):
    frame = SIMPLE.copy()
    predicted = simple.predict(frame)
    predicted.loc[0, "n"] = 99
    pd.testing.assert_frame_equal(frame, SIMPLE)


@pytest.mark.parametrize("n_rows", [0, 250_001])
def test_a_single_leaf_predicts_any_number_of_rows(n_rows, tmp_path):
    model, table = id3sql.fit(SIMPLE, "y", max_depth=0), pa.table({"other": np.arange(n_rows)})
    pq.write_table(table, tmp_path / "t.parquet")
    for data in (table, table.to_pandas(), tmp_path / "t.parquet"):
        assert len(model.predict(data)["prediction"]) == len(model.root.filter(data)) == n_rows


def test_no_rows_to_predict(simple):
    assert list(simple.predict(SIMPLE[:0], explain=True).columns) == [
        *SIMPLE,
        "prediction",
        "node_id",
        "rule",
    ]
    with pytest.raises(Id3SqlError, match="no rows"):
        simple.evaluate(SIMPLE[:0])


@pytest.mark.parametrize(
    "frame, options, message",
    [
        (SIMPLE.rename(columns={"x": "X"}), {}, "no column 'x'.*Did you mean 'X'"),
        (SIMPLE.assign(x=1), {}, "'x' was text.*integer"),
        (SIMPLE.assign(prediction=1), {}, "already has a column 'prediction'.*output"),
        (SIMPLE.assign(rule=1), {"explain": True}, "already has a column 'rule'"),
        (SIMPLE, {"explain": True, "output": "rule"}, "another new column"),
        (SIMPLE, {"probability": True}, "Did you mean 'probabilities'"),
        (SIMPLE, {"positive": "Yes"}, "Did you mean 'yes'"),
        (SIMPLE, {"positive": "yes", "threshold": 30}, "from 0 to 1"),
        (SIMPLE, {"positive": "yes", "threshold": [0.3]}, "from 0 to 1"),
        (SIMPLE.assign(x="c"), {"on_unseen": "error"}, "'x'.*did not see"),
    ],
)
def test_a_prediction_that_cannot_be_made_is_refused(simple, frame, options, message):
    with pytest.raises(Id3SqlError, match=message):
        simple.predict(frame, **options)


def test_output_names_the_prediction(simple):
    predicted = simple.predict(SIMPLE.assign(prediction=1), output="guess")
    assert (list(predicted.guess), list(predicted.prediction)) == (list(SIMPLE.y), [1] * 4)


@pytest.mark.parametrize("categorical", [[], ["n"]])
def test_integers_may_become_floats_at_prediction(categorical):
    model = id3sql.fit(pd.DataFrame({"n": [1, 2, 2], "y": ["a", "b", "b"]}), "y", categorical=categorical)
    assert list(model.predict(pd.DataFrame({"n": [1.0, 2.0, np.nan]})).prediction) == ["a", "b", "b"]
    assert list(model.predict(pd.DataFrame({"n": [None]})).prediction) == ["b"]


def test_rows_without_a_label_are_left_out_and_counted():
    table = pa.table({"x": ["a", "b", "c", "c"], "y": [0.0, 1.0, None, float("nan")]})
    for task in ("classification", "regression"):
        model = id3sql.fit(table, "y", task=task, prune="none")
        assert (model.summary.n_rows, model.summary.n_unlabelled) == (2, 2)
        assert outline(model) == {"x = a": 0, "x = b": 1}
        assert model.evaluate(table).n_left_out == 2


@pytest.mark.parametrize("name", ["id", "PassengerId", "编号", "", "Unnamed: 0", "user_id"])
def test_identifiers_are_left_out_unless_listed(name):
    frame = pd.DataFrame(
        {name: range(12), "name": list("abcdefghijkl"), "paid": range(12), "y": [0] * 6 + [1] * 6}
    )
    model = id3sql.fit(frame, "y", strategy="kernel")
    assert (list(model.summary.left_out), model.root.feature) == ([name, "name"], "paid")
    for listed in (name, "name"):
        assert id3sql.fit(frame, "y", features=[listed], strategy="kernel").root.feature == listed


def test_few_or_repeated_values_are_no_identifier():
    frame = pd.DataFrame({"shop_id": [1, 2] * 5, "name": list("abcdefghij"), "y": [0, 1] * 5})
    assert id3sql.fit(frame, "y").summary.left_out == {}


@pytest.mark.parametrize(
    "options, message",
    [
        ({"max_dept": 3}, "Did you mean 'max_depth'"),
        ({"n_estimators": 3}, "no option 'n_estimators'"),
        ({"algorithm": "c50"}, "algorithm must be one of"),
        ({"criterion": "gini"}, "needs algorithm='cart'"),
        ({"task": "regression", "algorithm": "id3"}, "needs algorithm='cart'"),
        ({"task": "regression"}, "numeric label"),
        ({"task": "regression", "prune": "error"}, "cost-complexity"),
        ({"task": "regression", "class_weight": "balanced"}, "no meaning"),
        ({"max_depth": -1}, "at least 0"),
        ({"max_depth": 2.5}, "whole number"),
        ({"max_leaves": True}, "whole number"),
        ({"min_samples_leaf": "2"}, "whole number"),
        ({"min_gain": float("nan")}, "min_gain"),
        ({"max_bins": limits.MAX_BINS + 1}, "at most 65,535"),
        ({"features": ["z"]}, "no column 'z'"),
        ({"features": []}, "no features"),
        ({"features": ["x", "y"]}, "is the label"),
        ({"exclude": ["z"]}, "no column 'z'"),
        ({"weight": "x"}, "must be numbers"),
        ({"weight": SIMPLE.n}, "name of a column"),
        ({"class_weight": {"yess": 2}}, "Did you mean 'yes'"),
        ({"class_weight": {"yes": 0}}, "positive weight"),
        ({"cv": 5}, "at least as many rows"),
        ({"cv": 2, "holdout": 0.5}, "not both"),
        ({"holdout": 20}, "between 0 and 1"),
        ({"validation": SIMPLE, "prune": "none"}, "ignores it"),
        ({"validation": SIMPLE.assign(y="other")}, "validation table has no rows"),
        ({"memory_limit": "lots"}, "number of bytes"),
        ({"progress": "no"}, "True or False"),
    ],
)
def test_a_faulty_option_is_refused(options, message):
    with pytest.raises(Id3SqlError, match=message):
        id3sql.fit(SIMPLE, "y", **options)


@pytest.mark.parametrize(
    "weight, message", [(-1, "-1"), (np.nan, "missing"), (np.inf, "inf"), (0, "weight above 0")]
)
def test_a_faulty_weight_is_refused(weight, message):
    with pytest.raises(Id3SqlError, match=message):
        id3sql.fit(SIMPLE.assign(w=[weight, 0, 0, 0]), "y", weight="w")


@pytest.mark.parametrize("target", [np.inf, -1e150])
def test_a_target_too_large_to_square_is_refused(target):
    with pytest.raises(Id3SqlError, match="'y' has an infinite value"):
        id3sql.fit(SIMPLE.assign(y=[1, 2, 3, target]), "y", task="regression")


def test_the_limit_on_columns():
    names = [*map(str, range(limits.MAX_COLUMNS + 1)), "y"]
    with pytest.raises(Id3SqlError, match="10,001 features; the limit is 10,000.*features"):
        id3sql.fit(pa.table([pa.array([1])] * len(names), names=names), "y")


def test_the_limit_on_classes():
    frame = pd.DataFrame({"x": range(1001), "y": [f"k{each}" for each in range(1001)]})
    with pytest.raises(Id3SqlError, match="1,001 classes; the limit is 1,000. Group"):
        id3sql.fit(frame, "y")
    model = id3sql.fit(frame[1:], "y", prune="none", max_depth=3)
    assert (len(model.classes), model.n_leaves, model.summary.splits_by_sql) == (1000, 8, 0)


def test_the_limit_on_categories():
    values = np.arange(limits.MAX_CATEGORIES + 1)
    with pytest.raises(Id3SqlError, match="'x' has over 1,000,000 categories.*exclude"):
        id3sql.fit(pa.table({"x": values, "y": values % 2}), "y", categorical=["x"])


@pytest.mark.parametrize("strategy", ["sql", "kernel"])
def test_the_limit_on_nodes(strategy, monkeypatch):
    monkeypatch.setattr("id3sql.backends.memory.MAX_NODES", 20)
    with pytest.raises(Id3SqlError, match="over 20 nodes.*max_depth"):
        id3sql.fit(random_table(0), "y", strategy=strategy)


def test_melt_counts_takes_the_remedy_for_stray_words(tmp_path):
    (tmp_path / "d.csv").write_text("x,y\n" + "".join(f"{x},a\n" for x in [*range(20), "many"]))
    with pytest.raises(Id3SqlError, match="categorical="):
        id3sql.melt_counts(tmp_path / "d.csv", "y")
    assert "many" in set(id3sql.melt_counts(tmp_path / "d.csv", "y", categorical=["x"]).value)
