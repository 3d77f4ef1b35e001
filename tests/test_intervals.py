"""Fitted intervals cover what they promise. test_interval_columns.py tests how they are predicted."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from in_place import LOCAL, SLOW_ON_SPARK, fit_in_place, on

import id3sql

LEARNERS = {
    "tree": lambda table, label, **more: id3sql.fit(
        table, label, task="regression", strategy="kernel", **more
    ),
    "forest": lambda table, label, **more: id3sql.fit_forest(table, label, task="regression", **more),
    "boosting": lambda table, label, **more: id3sql.fit_boosting(table, label, task="regression", **more),
}
each_learner = pytest.mark.parametrize("learner", LEARNERS)


def noisy(n_rows, seed):
    """The noise grows with `z`, which does not move the mean."""
    draw = np.random.default_rng(seed)
    table = pd.DataFrame({name: draw.random(n_rows) for name in "abz"})
    return table.assign(y=4 * table.a + 2 * (table.b > 0.5) + draw.normal(size=n_rows) * (0.1 + 2 * table.z))


FRESH = noisy(10_000, 1)


def covered(model, table, level=0.9):
    found = model.predict(table, interval=level)
    return found[model.label.name].between(found.prediction_low, found.prediction_high)


def assert_covers_each_half(model, table=FRESH, is_noisy=FRESH.z > 0.5):
    assert covered(model, table).groupby(is_noisy).mean().tolist() == pytest.approx([0.9, 0.9], abs=0.03)


@each_learner
def test_intervals_hold_in_each_half_where_the_noise_grows(learner, tmp_path):
    model = LEARNERS[learner](noisy(5000, 0), "y")
    assert_covers_each_half(model)
    assert covered(model, FRESH, 0.5).mean() == pytest.approx(0.5, abs=0.03)
    model.save(tmp_path / "m.json")
    pd.testing.assert_frame_equal(
        *(each.predict(FRESH, interval=0.9) for each in (model, id3sql.load(tmp_path / "m.json")))
    )


@each_learner
@pytest.mark.parametrize("name", ["abalone", "winequality-red"])
def test_intervals_hold_on_real_tables(shared, learner, name):
    table = pd.read_csv(shared / "data" / f"{name}.csv").drop_duplicates().sample(frac=1, random_state=0)
    folds = np.arange(len(table)) % 3
    models = [LEARNERS[learner](table[folds != fold], table.columns[-1]) for fold in range(3)]
    hits = pd.concat(covered(model, table[folds == fold]) for fold, model in enumerate(models))
    assert 0.87 <= hits.mean() <= 0.93


@pytest.mark.parametrize("kind", ["category", "level", "gap"])
def test_a_column_that_only_the_spread_tests_keeps_its_values(kind, tmp_path):
    def table(n_rows, seed):
        draw = np.random.default_rng(seed)
        a, grade = draw.random(n_rows), draw.integers(0, 4, n_rows)
        z = {
            "category": np.array(list("qzrs"))[grade],
            "level": pd.Categorical.from_codes(grade, list("qzrs"), ordered=True),
            "gap": np.where(grade > 1, np.nan, draw.random(n_rows)),
        }[kind]
        y = 30 * (a > 0.5) + draw.normal(size=n_rows) * np.where(grade > 1, 3, 0.5)
        return pd.DataFrame({"a": a.round(1) + 0.2 * (a > 0.5), "z": z, "y": y}), grade > 1

    LEARNERS["tree"](table(4000, 0)[0], "y", max_depth=1, cv=3).save(tmp_path / "m.json")
    model = id3sql.load(tmp_path / "m.json")
    assert list(model.column_types) == ["a"]
    assert_covers_each_half(model, *table(10_000, 1))


def test_even_noise_is_not_split_however_many_columns_could():
    draw = np.random.default_rng(0)
    table = pd.DataFrame(draw.random((2000, 60))).add_prefix("x").assign(y=draw.standard_t(4, 2000))
    table["shop"] = draw.integers(0, 100, 2000).astype(str)
    assert LEARNERS["boosting"](table, "y").intervals.spread.n_leaves == 1


def test_a_model_of_only_a_many_valued_column_has_intervals():
    train, fresh = (
        rows.assign(a=(rows.a * 300).astype(int).astype(str))[["a", "y"]] for rows in (noisy(5000, 0), FRESH)
    )
    assert covered(LEARNERS["tree"](train, "y"), fresh).mean() == pytest.approx(0.9, abs=0.03)


def test_row_order_changes_nothing():
    table = noisy(2000, 0)
    one, other = (LEARNERS["tree"](rows, "y").predict(FRESH, interval=0.8) for rows in (table, table[::-1]))
    pd.testing.assert_frame_equal(one, other)


@pytest.mark.parametrize(
    ("learner", "options"),
    [
        ("boosting", {"validation": noisy(4000, 2)}),
        ("tree", {"time": "t"}),
        ("forest", {"time": "t", "n_estimators": 20}),
    ],
)
def test_other_held_out_rows_serve(learner, options):
    table = noisy(30_000, 0)
    assert_covers_each_half(
        LEARNERS[learner](table.assign(t=table.index) if "time" in options else table, "y", **options)
    )


def test_a_fit_that_holds_no_rows_out_has_none_and_a_perfect_one_has_no_width():
    table = noisy(500, 0)
    assert LEARNERS["tree"](table, "y", max_depth=2).intervals is None
    assert LEARNERS["forest"](table, "y", oob=False, n_estimators=2, strategy="kernel").intervals is None
    exact = table.assign(a=table.a.round(), y=table.a.round())
    found = LEARNERS["tree"](exact, "y").predict(exact, interval=0.9)
    assert found.prediction_low.tolist() == found.prediction_high.tolist() == exact.y.tolist()


@on(*LOCAL, SLOW_ON_SPARK)
def test_intervals_are_fitted_in_place(database):
    table = (
        noisy(4000, 0)
        .round(2)
        .assign(w=lambda rows: rows.index % 2 + 1.0, shop=lambda rows: np.where(rows.b < 0.3, "p", "q"))
    )
    stored = database.load(pa.Table.from_pandas(table))
    assert_covers_each_half(
        fit_in_place(stored, task="regression", max_depth=3, cv=2, weight="w", max_bins=16),
        FRESH.assign(shop="p"),
    )
