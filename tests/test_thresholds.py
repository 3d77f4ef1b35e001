"""The table by threshold, costs, calibration and breakdowns, against scikit-learn and against `predict`."""

import datetime
import json
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn import metrics
from sklearn.calibration import calibration_curve
from sql_engines import Spark, Warehouse

import id3sql
from id3sql import Id3SqlError
from id3sql.api.evaluation import Evaluation
from id3sql.backends import choice
from id3sql.cli import run
from id3sql.core.data.bin_mapper import Rows
from id3sql.core.model.metrics import MetricAccumulator
from id3sql.core.model.outputs import Cutoff, decide

FEATURES = ["x", "grade"]
BY = ["grade", "x", "y", "n", "shop", "day", "at", "flag", "price", "band"]


def loans(n_rows, seed):
    random = np.random.default_rng(seed)
    x, grade = random.integers(20, size=n_rows), random.integers(5, size=n_rows)
    risk = 0.02 + 0.1 * grade * x / 20 + 0.3 * (x > 17)

    def some_of(*values):
        return pa.array([[*values, None][each] for each in random.integers(len(values) + 1, size=n_rows)])

    return pa.table(
        {
            "x": x,
            "grade": np.array(list("ABCDE"))[grade],
            "y": (random.random(n_rows) < risk).astype(int),
            "three": np.array(list("pqr"))[(x + random.integers(12, size=n_rows)) // 11],
            "amount": x * grade + random.normal(size=n_rows),
            "w": random.random(n_rows) + 0.1,
            "n": random.integers(1, 5, size=n_rows),
            "shop": some_of("a", "A", "", "it's"),
            "day": some_of(datetime.date(1969, 12, 31), datetime.date(2024, 2, 29)),
            "at": some_of(datetime.datetime(2024, 1, 1, 9, 30, 0, 123456), datetime.datetime(2024, 1, 2)),
            "flag": some_of(True, False),
            "price": some_of(0.0, 0.1, -2.5),
            "band": some_of(2**53 + 1, 2**53, -1),
        }
    )


TRAINING, NEW = loans(1500, 0), loans(600, 1)
TREE = {"features": FEATURES, "algorithm": "cart", "max_depth": 4, "prune": "none", "strategy": "kernel"}


@pytest.fixture(scope="module")
def models():
    return {
        "tree": id3sql.fit(TRAINING, "y", **TREE),
        "forest": id3sql.fit_forest(TRAINING, "y", n_estimators=7, features=FEATURES, strategy="kernel"),
        "three": id3sql.fit(TRAINING, "three", **TREE),
        "regression": id3sql.fit(TRAINING, "amount", task="regression", **TREE),
    }


def outcomes(model, positive):
    """Whether each new row is positive, and its probability, rounded so that the order of a sum is moot."""
    rows = model.predict(NEW, probabilities=True)
    is_positive = np.array(rows[model.label.name].to_pylist()) == positive
    return is_positive, rows[f"probability_{positive}"].to_numpy().round(13)


def assert_close(first, second):
    if isinstance(second, dict):
        assert list(first) == list(second)
        first, second = list(first.values()), list(second.values())
    if isinstance(second, list | tuple):
        for mine, theirs in zip(first, second, strict=True):
            assert_close(mine, theirs)
    else:
        assert first == (pytest.approx(second, abs=1e-9) if isinstance(second, float) else second)


@pytest.mark.parametrize("weights", [{}, {"weight": "w"}, {"frequency": "n"}])
@pytest.mark.parametrize(
    "kind, positive", [("tree", 1), ("tree", 0), ("forest", 1), ("forest", 0), ("three", "q")]
)
def test_the_curves_equal_scikit_learns(models, kind, positive, weights):
    found = models[kind].evaluate(NEW, positive=positive, **weights)
    actual, scores = outcomes(models[kind], positive)
    weight = NEW[next(iter(weights.values()))].to_numpy() if weights else np.ones(len(NEW), int)
    expected = metrics.average_precision_score(actual, scores, sample_weight=weight)
    assert (found.positive, found.average_precision) == (positive, pytest.approx(expected, abs=1e-12))
    precision, recall, cuts = metrics.precision_recall_curve(actual, scores, sample_weight=weight)
    table = found.thresholds.query("flagged > 0")[::-1]
    assert table.precision.to_numpy() == pytest.approx(precision[:-1])
    assert table.recall.to_numpy() == pytest.approx(recall[:-1])
    assert table.lift.to_numpy() == pytest.approx(precision[:-1] / np.average(actual, weights=weight))
    assert list(table.share_flagged) == pytest.approx(
        [np.average(scores >= cut, weights=weight) for cut in cuts]
    )
    assert found.mean_predicted == pytest.approx(np.average(scores, weights=weight))
    if "weight" not in weights:  # scikit-learn's calibration takes no weights, but rows can be repeated.
        rate, mean = calibration_curve(
            actual.repeat(weight), scores.repeat(weight), n_bins=10, strategy="quantile"
        )
        assert (
            pytest.approx(np.array([rate, mean])) == found.calibration[["rate", "probability"]].to_numpy().T
        )
        assert found.n_rows == found.calibration.rows.sum() == weight.sum()


@pytest.mark.parametrize("kind, positive", [("tree", 1), ("forest", 1), ("forest", 0)])
def test_predict_flags_the_rows_that_the_table_says(models, kind, positive):
    model = models[kind]
    found, (actual, scores) = model.evaluate(NEW, positive=positive), outcomes(model, positive)
    for row in found.thresholds.itertuples():
        flagged = (
            model.predict(NEW, positive=positive, threshold=row.threshold)["prediction"].to_numpy()
            == positive
        )
        assert (flagged.sum(), actual[flagged].sum() / actual.sum()) == (row.flagged, row.recall)
    for wrong, missed in [(1, 1), (1, 7), (0.3, 0.1), (1000, 1), (0, 1)]:
        best = found.best_threshold(false_positive=wrong, false_negative=missed)
        at_best = model.evaluate(NEW, positive=positive, threshold=best).confusion
        cost = wrong * at_best.loc[1 - positive, positive] + missed * at_best.loc[positive, 1 - positive]
        flags = [scores >= cut for cut in {*scores, 1.0}]
        assert cost == pytest.approx(
            min(wrong * (each > actual).sum() + missed * (each < actual).sum() for each in flags)
        )


@pytest.mark.parametrize("positive", [0, 1])
def test_many_probabilities_take_bounded_memory_and_still_flag_exactly(positive):
    random = np.random.default_rng(0)
    second = np.concatenate([random.beta(0.3, 2, 40_000), random.integers(21, size=5000) / 20])
    scores, actual = np.column_stack([1 - second, second]), (random.random(len(second)) < second).astype(int)

    def accumulated(parts):
        total = MetricAccumulator(2, max_keys=8000)
        for rows in parts:
            part = MetricAccumulator(2, max_keys=8000)
            part.add(Rows(scores[rows, :0], actual[rows]), scores[rows], actual[rows])
            total.merge(part)
            assert sum(len(keys) for keys, _ in total.ranks.parts) <= 16_000
        return total

    whole = accumulated([np.arange(len(actual))])
    found = Evaluation.of(whole.scores((0, 1), "given"), positive)
    in_parts = accumulated(np.array_split(random.permutation(len(actual)), 30))
    assert Evaluation.of(in_parts.scores((0, 1), "given"), positive).curve == found.curve
    pair = (actual == positive, scores[:, positive])
    assert found.auc == pytest.approx(metrics.roc_auc_score(*pair), abs=1e-5)
    assert found.average_precision == pytest.approx(metrics.average_precision_score(*pair), abs=2e-4)
    saved = Evaluation.of(whole.scores((0, 1), "holdout"), positive)
    assert len(saved.curve) < 200 < len(found.curve) and set(saved.curve) < set(found.curve)
    for threshold, n_flagged, n_hits in saved.curve:
        flagged = decide(scores, np.ones(2), Cutoff(positive, threshold)) == positive
        assert (flagged.sum(), (actual[flagged] == positive).sum()) == (n_flagged, n_hits)
    for missed in np.geomspace(0.01, 100, 25):
        assert saved.best_threshold(1, missed) == found.best_threshold(1, missed)


def test_a_label_that_is_no_class_is_among_the_rest_of_either():
    model = id3sql.fit(pd.DataFrame({"x": ["a", "b"], "y": ["p", "q"]}), "y")
    rows = pd.DataFrame({"x": list("aabb"), "y": ["p", "new", "q", "new"]})
    assert [model.evaluate(rows, positive=each).average_precision for each in "pq"] == [0.5, 0.5]


@pytest.mark.parametrize("options", [{"cv": 3}, {"holdout": 0.3}, {"n_estimators": 20}])
def test_held_out_rows_have_curves_that_are_saved(options, tmp_path):
    fit = id3sql.fit_forest if "n_estimators" in options else id3sql.fit
    model = fit(TRAINING, "y", features=[*FEATURES, "w"], strategy="kernel", **options)
    model.save(tmp_path / "m.json")
    found, loaded = model.held_out, id3sql.load(tmp_path / "m.json").held_out
    assert loaded == found and loaded._repr_html_() == found._repr_html_()
    assert found.thresholds.flagged.iloc[-1] == found.calibration.rows.sum() == found.n_rows
    assert found.average_precision > found.positive_rate == found.thresholds.precision.iloc[-1]
    assert len(json.dumps(vars(found))) < 4000


@pytest.mark.parametrize("by", BY)
@pytest.mark.parametrize("kind", ["forest", "regression"])
def test_each_group_scores_as_its_rows_alone_do(models, kind, by):
    options = {"weight": "w", **({} if kind == "regression" else {"threshold": 0.2})}
    found, cells = models[kind].evaluate(NEW, by=by, **options), NEW[by].to_pylist()
    values = sorted(set(cells) - {None}) + [None] * (None in cells)
    assert list(found.groups) == list(found.breakdown.index) == values
    assert list(found.breakdown.n_rows) == list(map(cells.count, values))
    for value in values[-3:]:
        alone = models[kind].evaluate(NEW.filter([cell == value for cell in cells]), **options)
        assert_close(found.groups[value].to_dict(), alone.to_dict())
    overall = {name: each for name, each in found.to_dict().items() if name not in ("by", "breakdown")}
    assert overall == models[kind].evaluate(NEW, **options).to_dict()


def test_a_regressions_groups_show_their_bias(models):
    rows = models["regression"].predict(NEW).to_pandas()
    expected = rows.groupby("grade")[["amount", "prediction"]].mean().to_numpy()
    found = models["regression"].evaluate(NEW, by="grade").breakdown
    assert found[["mean_actual", "mean_predicted"]].to_numpy() == pytest.approx(expected)


def test_groups_of_nan_decimals_and_unused_categories(models):
    rows = NEW.select([*FEATURES, "y"]).to_pandas()[:4]
    for cells, sizes in [
        ([0.0, -0.0, np.nan, None], {0.0: 2, None: 2}),
        ([Decimal("1.10"), Decimal("1.1"), Decimal(2), None], {1.1: 2, 2: 1, None: 1}),
        (pd.Categorical(list("7788"), list(map(str, range(900)))), {"7": 2, "8": 2}),
        ([None] * 4, {None: 4}),
    ]:
        groups = models["tree"].evaluate(rows.assign(g=cells), by="g").groups
        assert {value: group.n_rows for value, group in groups.items()} == sizes


def with_surprises(table):
    """With a grade that training lacked, and rows without a label."""
    frame = {name: table[name].to_pylist() for name in ("grade", "y", "amount")}
    frame["grade"][:9], frame["y"][5:12], frame["amount"][5:12] = ["Z"] * 9, [None] * 7, [None] * 7
    for name, cells in frame.items():
        table = table.set_column(table.column_names.index(name), name, pa.array(cells))
    return table


@pytest.mark.parametrize(
    "engine",
    ["duckdb", "sqlite", "postgres", pytest.param("spark", marks=[pytest.mark.spark, pytest.mark.slow])],
    indirect=True,
)
def test_a_database_scores_in_place_as_a_local_table_does(models, engine):
    rows, is_spark = with_surprises(NEW), engine.dialect == "spark"
    engine.load(rows)
    table = id3sql.Table(
        Warehouse(engine.session) if is_spark else engine.connection, "t", dialect=engine.dialect
    )
    cases = [
        ("tree", {"by": "day", "threshold": 0.2, "frequency": "n"}),
        ("regression", {"by": "shop", "weight": "w"}),
    ]
    if not is_spark:  # SQLite has no booleans.
        cases += [("tree", {"by": by}) for by in BY if (by, engine.dialect) != ("flag", "sqlite")]
        cases += [("three", {"positive": "r", "weight": "w", "frequency": "n"}), ("forest", {"by": "grade"})]
    for kind, options in cases:
        assert_close(*(models[kind].evaluate(each, **options).to_dict() for each in (table, rows)))
    for kind in ("tree", "regression")[: 2 - is_spark]:
        pd.testing.assert_frame_equal(*(models[kind].rules(each, dialect="spark") for each in (table, rows)))
    with pytest.raises(Id3SqlError, match="'w', which has more than 500 values"):
        models["tree"].evaluate(table, by="w")


@pytest.mark.parametrize("engine", ["duckdb", "sqlite", "postgres"], indirect=True)
def test_held_out_curves_in_place(engine):
    engine.load(TRAINING)
    options = {**TREE, "strategy": "sql", "max_depth": 2, "time": "w", "holdout": 0.3}
    found = id3sql.fit(id3sql.Table(engine.connection, "t"), "y", **options).held_out
    expected = id3sql.fit(TRAINING, "y", **{**options, "strategy": "kernel"}).held_out
    assert_close(found.to_dict(), expected.to_dict())


@pytest.mark.slow
def test_spark_scores_as_a_local_table_does(models, spark, tmp_path, monkeypatch):
    rows = with_surprises(NEW)
    frame = Spark(spark, tmp_path).frame(rows).repartition(2)
    for small_cells, kind, by in [
        (10**5, "tree", "x"),
        (10, "forest", "x"),
        (10, "regression", "day"),
        (10, "tree", "grade"),
    ]:
        monkeypatch.setattr(choice, "SMALL_CELLS", small_cells)  # Only a small table is fetched.
        assert_close(*(models[kind].evaluate(each, by=by, frequency="n").to_dict() for each in (frame, rows)))
    with pytest.raises(Id3SqlError, match="more than 500 values"):
        models["tree"].evaluate(frame, by="w")


@pytest.mark.parametrize(
    "kind, options, message",
    [
        ("tree", {"by": "w"}, "'w', which has more than 500 values"),
        ("tree", {"by": "shops"}, "no column 'shops'.*'shop'"),
        ("tree", {"by": ["shop"]}, "one column"),
        ("tree", {"by": "list"}, "by needs a column of text"),
        ("tree", {"treshold": 0.2}, "no option 'treshold'.*'threshold'"),
        ("tree", {"threshold": 20}, "from 0 to 1"),
        ("tree", {"positive": 2}, "not a class"),
        ("tree", {"costs": (1, 5)}, "costs must be like"),
        ("tree", {"costs": {"false_negative": -1}}, "at least 0"),
        ("tree", {"costs": {"false_negative": 0, "false_positive": 0}}, "Both costs are 0"),
        ("three", {"costs": {"false_negative": 5}}, "need a positive class"),
        ("three", {"positive": "p", "threshold": 0.2}, "needs two classes"),
        ("regression", {"positive": 1}, "regression"),
    ],
)
def test_bad_options_are_refused(models, kind, options, message):
    with pytest.raises(Id3SqlError, match=message):
        models[kind].evaluate(NEW.append_column("list", pa.array([[1]] * len(NEW))), **options)


def test_without_a_positive_class_there_are_no_curves(models):
    for kind in ("three", "regression"):
        found = models[kind].evaluate(NEW)
        assert found.thresholds is found.calibration is found.average_precision is found.breakdown is None
        with pytest.raises(Id3SqlError, match="no positive class"):
            found.best_threshold()


def test_the_command_line(models, tmp_path, capsys):
    models["tree"].save(tmp_path / "m.json")
    NEW.select([*FEATURES, "y", "day"]).to_pandas().to_csv(tmp_path / "new.csv", index=False)
    command = ["evaluate", str(tmp_path / "m.json"), str(tmp_path / "new.csv")]
    arguments = [*command, "--positive", "0", "--threshold", "0.8"]
    arguments += ["--by", "day", "--costs", "false_positive=4,false_negative=1"]
    expected = models["tree"].evaluate(NEW, positive=0, threshold=0.8, by="day", costs={"false_positive": 4})
    assert (run(arguments), capsys.readouterr().out) == (0, f"{expected}\n")
    assert run([*arguments, "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert_close(printed, expected.to_dict())
    assert [group["value"] for group in printed["breakdown"]] == ["1969-12-31", "2024-02-29", None]
    assert min(printed["thresholds"], key=lambda row: row["cost"])["threshold"] == printed["best_threshold"]
    assert run([*command, "--costs", "5"]) != 0 and "not a list like" in capsys.readouterr().err


def test_the_class_given_to_fit_is_the_default():
    model = id3sql.fit(TRAINING, "three", positive="r", **TREE)
    assert model.evaluate(NEW) == model.evaluate(NEW, positive="r") != model.evaluate(NEW, positive="p")


def test_a_feature_that_has_become_text_is_grouped_as_the_model_reads_it(models):
    rows = NEW.select([*FEATURES, "y"]).to_pandas()
    assert models["tree"].evaluate(rows.astype({"x": str}), by="x") == models["tree"].evaluate(rows, by="x")
