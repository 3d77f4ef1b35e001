"""Held-out and out-of-bag figures can be believed: with weights, repeated rows, groups and time."""

import numpy as np
import pandas as pd
import pytest
from comparing import assert_same_evaluations, assert_same_trees
from sparking import to_spark

import id3sql
from id3sql import Id3SqlError

KERNEL = {"strategy": "kernel"}


def coin_flips(n_rows=1500, features="numbers", seed=0):
    random = np.random.default_rng(seed)
    if features == "numbers":
        table = pd.DataFrame(random.normal(size=(n_rows, 5)))
    else:
        n_columns, n_values = {"text": (8, 4), "bits": (10, 2)}[features]
        table = pd.DataFrame(random.integers(n_values, size=(n_rows, n_columns)).astype(str))
    return table.add_prefix("x").assign(y=random.random(n_rows) < 0.5)


def joined(table, uneven=False):
    random = np.random.default_rng(1)
    copies = np.where(random.random(len(table)) < 0.1, 10, 1) if uneven else random.geometric(0.3, len(table))
    return table.loc[table.index.repeat(copies)]


def customers(n_rows=4000, n_customers=800):
    """A customer's rows differ a little and share a label, which is a coin flip."""
    random = np.random.default_rng(0)
    table = (
        coin_flips(n_customers)
        .rename_axis("customer")
        .reset_index()
        .sample(n_rows, replace=True, random_state=0)
    )
    return table.assign(x0=table.x0 + random.normal(0, 0.05, n_rows), visit=random.random(n_rows))


def drifting(n_rows=6000):
    """Each month has a rule of its own, and `season` gives the month away."""
    random = np.random.default_rng(0)
    month, x = np.sort(random.integers(12, size=n_rows)), random.random(n_rows)
    day = pd.Timestamp("2024-01-01") + pd.to_timedelta(30 * month, "D")
    return pd.DataFrame({"x": x, "season": month.astype(str), "day": day, "y": (x > 0.5) == (month % 2 == 0)})


LEAKS = {
    "survey weights": lambda: (
        coin_flips().assign(w=np.random.default_rng(1).integers(2, 30, 1500)),
        {"weight": "w"},
    ),
    "tripled": lambda: (pd.concat([coin_flips()] * 3), {}),
    "tripled bits": lambda: (pd.concat([coin_flips(features="bits")] * 3), {}),
    "joined": lambda: (joined(coin_flips(3000)), {}),
    "joined text": lambda: (joined(coin_flips(3000, "text")), {}),
    "joined, with an id for each copy": lambda: (
        joined(coin_flips(3000)).assign(order=lambda rows: [f"o{each}" for each in range(len(rows))]),
        {},
    ),
    "a few rows many times": lambda: (
        joined(coin_flips(3000, "text")[["x0", "x1", "x2", "x3", "x4", "x5", "x6", "y"]], uneven=True),
        {},
    ),
    "counted": lambda: (coin_flips().assign(n=4), {"frequency": "n"}),
    "group": lambda: (customers(), {"group": "customer"}),
    "group of text": lambda: (customers().astype({"customer": str}), {"group": "customer"}),
}


@pytest.mark.parametrize("leak", LEAKS)
def test_coin_flips_score_as_coin_flips(leak):
    table, options = LEAKS[leak]()
    tree = id3sql.fit(table, "y", algorithm="cart", prune="none", cv=5, **KERNEL, **options)
    forest = id3sql.fit_forest(table, "y", n_estimators=30, **KERNEL, **options)
    assert tree.training_score > 0.7
    for model in (tree, forest):
        assert 0.44 < model.held_out.accuracy < 0.56
        assert "does not beat its baseline" in str(model)
        assert "customer" not in model.feature_importances
    assert tree.held_out.n_rows == (table.n.sum() if leak == "counted" else len(table))


def test_large_counts_of_sparse_rows_are_not_scored_on_their_own_copies():
    table = coin_flips(features="text").assign(n=np.random.default_rng(1).integers(100, 200, 1500))
    assert id3sql.fit_forest(table, "y", frequency="n", n_estimators=10).oob_score < 0.56


def test_with_group_too_an_identifier_is_judged_on_distinct_rows():
    table = coin_flips(600).assign(email=[f"p{each}" for each in range(600)], site=np.arange(600) // 2)
    assert list(id3sql.fit(pd.concat([table] * 3), "y", group="site").summary.left_out) == ["email"]


@pytest.mark.parametrize("visits_differ", [False, True])
def test_a_regression_forest_keeps_no_single_groups_label(visits_differ):
    people = coin_flips(400).assign(y=np.random.default_rng(1).lognormal(size=400), person=np.arange(400))
    table = pd.concat([people.assign(x0=people.x0 + visit * visits_differ / 10) for visit in range(4)])
    options = {"group": "person", "task": "regression", "n_estimators": 3, **KERNEL}
    forest = id3sql.fit_forest(table, "y", **options)
    assert not any(
        np.isclose(tree.values, people.y.to_numpy(), rtol=1e-9).any() for tree in forest.nodes_by_tree
    )
    if not visits_differ:
        assert_same_trees(forest, id3sql.fit_forest(people.assign(n=4), "y", frequency="n", **options))


def test_without_group_the_same_table_flatters():
    assert id3sql.fit_forest(customers(), "y", exclude="customer", n_estimators=10).oob_score > 0.8


@pytest.mark.parametrize("leak", ["tripled", "joined", "group"])
def test_spark_keeps_the_same_rows_together(spark, tmp_path, leak):
    table, options = LEAKS[leak]()
    options = {"n_estimators": 3, "max_depth": 6, **options}
    local, remote = (
        id3sql.fit_forest(each, "y", **options) for each in (table, to_spark(spark, table, tmp_path))
    )
    assert remote.summary.design_effect == local.summary.design_effect > 2
    assert_same_trees(remote, local)
    assert_same_evaluations(remote.held_out, local.held_out)


def test_the_design_effect_is_kishs():
    weights = np.random.default_rng(1).lognormal(size=1500)
    weighted = id3sql.fit(coin_flips().assign(w=weights), "y", weight="w").summary
    assert weighted.design_effect == pytest.approx(np.mean(weights**2) / weights.mean() ** 2, abs=1e-3)
    table = joined(coin_flips())
    copies, repeated = table.index.value_counts(), id3sql.fit(table, "y")
    assert repeated.summary.design_effect == pytest.approx((copies**2).sum() / copies.sum(), abs=1e-3)
    assert f"a row is there {copies.mean():.2f} times" in str(repeated)


def few_values(kind):
    random = np.random.default_rng(0)
    city, flips = random.integers(200, size=30_000), random.random(30_000) < 0.1
    if kind == "related columns":
        table = pd.DataFrame({"city": city, "state": city // 10, "region": city // 50}).astype(str)
        return table.assign(y=(city % 2 == 0) ^ flips)
    if kind == "a label without noise":
        return pd.DataFrame({"city": city.astype(str), "sex": flips, "y": city % 2 == 0})
    if kind == "related columns and no noise":
        table = pd.DataFrame({"city": city, "plan": random.random(30_000) < 0.5, "state": city // 10}).astype(
            str
        )
        return table.assign(y=(city % 2 == 0) & (table.plan == "True"))[:3000]
    if kind == "one-hot columns":
        codes = pd.DataFrame(random.integers(6, size=(5000, 3)))
        return pd.get_dummies(codes.astype(str)).assign(y=(codes[0] > 2) & (codes[1] > 1) | (codes[2] == 0))
    if kind == "an experiment of equal cells":
        cell = np.arange(30_000) % 500
        return pd.DataFrame({"dose": cell % 25, "plot": cell // 25, "y": (cell % 25 > 11) ^ flips})
    table = coin_flips(30_000).assign(y=lambda rows: (rows.x0 > 0) ^ flips)
    table.loc[city < 80] = [0.0] * 5 + [False]  # Dormant accounts.
    return table


@pytest.mark.parametrize(
    "kind",
    [
        "related columns",
        "related columns and no noise",
        "one-hot columns",
        "a label without noise",
        "an experiment of equal cells",
        "one common row",
    ],
)
def test_chance_duplicates_are_observations_of_their_own(kind):
    model = id3sql.fit(few_values(kind), "y", algorithm="cart", cv=5, **KERNEL)
    assert (model.summary.copies, model.summary.design_effect, model.summary.left_out) == (1, 1, {})
    assert model.held_out.fold_scores == pytest.approx([model.training_score] * 5, abs=0.02)
    assert model.held_out.accuracy > 0.89 and "baseline:" not in str(model)


def test_a_frequency_and_a_weight_together_equal_weighted_copies():
    random = np.random.default_rng(0)
    table = few_values("related columns")[:600].assign(
        n=random.integers(1, 5, 600), w=random.integers(1, 4, 600)
    )
    copies = table.loc[table.index.repeat(table.n)].drop(columns="n")
    counted = id3sql.fit(table, "y", weight="w", frequency="n", cv=3, prune="none", **KERNEL)
    copied = id3sql.fit(copies, "y", weight="w", cv=3, prune="none", **KERNEL)
    assert_same_trees(counted, copied)
    assert_same_evaluations(counted.held_out, copied.held_out)
    assert counted.evaluate(table).accuracy == pytest.approx(copied.evaluate(copies).accuracy)


def test_a_few_groups_are_dealt_evenly():
    table = coin_flips(700).assign(site=np.arange(700) % 7)
    for seed in range(3):
        options = {"group": "site", "random_state": seed, "max_depth": 1, **KERNEL}
        assert len(id3sql.cross_validate(table, "y", cv=7, **options).fold_scores) == 7
        assert id3sql.fit(table, "y", holdout=0.3, **options).held_out.n_rows == 200


def test_rows_without_a_group_are_not_one_group():
    table = coin_flips().assign(site=[None] * 1400 + list(range(100)))
    assert id3sql.fit(table, "y", group="site", holdout=0.2).held_out.n_rows == pytest.approx(300, abs=5)


@pytest.mark.parametrize("holdout, n_months", [(None, 2), ("auto", 2), (0.5, 6)])
def test_time_holds_out_the_latest_rows(holdout, n_months):
    table = drifting()
    model = id3sql.fit(table, "y", time="day", holdout=holdout, **KERNEL)
    is_late = table.season.astype(int) >= 12 - n_months
    expected = id3sql.fit(table[~is_late], "y", exclude="day", **KERNEL).evaluate(table[is_late])
    assert (model.held_out.n_rows, model.root.n_rows) == (is_late.sum(), len(table))
    assert model.held_out.accuracy == pytest.approx(expected.accuracy, abs=0.01)
    assert "day" not in model.feature_importances and "latest" in str(model)
    assert (
        model.held_out.accuracy < 0.6 < 0.95 < id3sql.fit(table, "y", holdout=0.2, **KERNEL).held_out.accuracy
    )


def test_time_with_cv_scores_each_period_by_the_earlier_ones():
    table = drifting()
    found = id3sql.cross_validate(table, "y", cv=3, time="day", **KERNEL)
    assert (len(found.fold_scores), found.n_rows) == (3, (table.season.astype(int) >= 3).sum())
    assert found.accuracy < 0.6


def test_a_forest_with_time_is_scored_on_the_latest_rows():
    table = drifting()
    forest = id3sql.fit_forest(
        table, "y", time="day", holdout=0.5, n_estimators=10, permutation_importance=True
    )
    assert (forest.held_out.n_rows, forest.held_out.n_left_out) == ((table.season.astype(int) >= 6).sum(), 0)
    assert (
        forest.oob_score is None and forest.held_out.accuracy < 0.6 < 0.95 < forest.evaluate(table).accuracy
    )
    assert "the latest" in forest.to_html()


@pytest.mark.parametrize("grow", [id3sql.fit, id3sql.fit_forest])
def test_with_time_and_group_neither_leaks(grow):
    table = customers(8000)
    found = grow(table, "y", time="visit", group="customer", prune="none", **KERNEL).held_out
    assert found.n_rows == 1600 and found.accuracy < 0.56


def test_spark_holds_out_the_same_latest_rows(spark, tmp_path):
    table = drifting()
    local, remote = (
        id3sql.fit(each, "y", time="day", **KERNEL) for each in (table, to_spark(spark, table, tmp_path))
    )
    assert_same_evaluations(remote.held_out, local.held_out)


def test_the_summary_tells_a_ranking_from_no_use_at_all():
    table = coin_flips(20_000)
    rare = table.assign(y=np.random.default_rng(1).random(20_000) < np.where(table.x0 > 1, 0.2, 0.02))
    summary = str(id3sql.fit(rare, "y", holdout=0.2))
    assert summary.index("Held-out AUC") < summary.index("Average precision") < summary.index("accuracy")
    assert "Warning" not in summary
    assert "the mean does as well" in str(id3sql.fit(table[:500], "x0", task="regression", cv=3, **KERNEL))
    assert "baseline:" not in str(
        id3sql.fit(table[:500].assign(y=table.x0), "y", task="regression", cv=3, **KERNEL)
    )


@pytest.mark.parametrize(
    "options, message",
    [
        ({"frequency": "x0"}, "must be finite and at least 0"),
        ({"frequency": "share"}, "no count of rows.*weight='share'"),
        ({"weight": "share", "frequency": "share"}, "both the weight and the frequency"),
        ({"group": "y"}, "both the label and the group"),
        ({"group": "site", "features": ["site"]}, "is the group"),
        ({"group": "site", "cv": 4}, "at least as many groups, but the table has 3"),
        ({"group": "same"}, "one value"),
        ({"group": "sight"}, "Did you mean 'site'"),
        ({"time": "site"}, "is text, whose order is not known"),
        ({"time": "same"}, "1 distinct value"),
        ({"time": "gappy"}, "missing value"),
    ],
)
def test_a_faulty_column_is_refused(options, message):
    table = coin_flips(6).assign(share=0.5, site=list("abcabc"), same=1, gappy=[1, 2, 3, 4, 5, None])
    with pytest.raises(Id3SqlError, match=message):
        id3sql.fit(table, "y", **options)
