"""`drift` against counts taken by pandas, and the baseline that a fit keeps for it."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from in_place import LOCAL, ON_SPARK, on
from sparking import to_spark

import id3sql
from id3sql.cli import run
from id3sql.core.model.baseline import bin_ends

SAVED = Path(__file__).parent / "saved_models"
LEARNERS = {
    "tree": lambda table, **more: id3sql.fit(table, "y", strategy="kernel", **more),
    "forest": lambda table, **more: id3sql.fit_forest(table, "y", strategy="kernel", **more),
    "boosting": lambda table, **more: id3sql.fit_boosting(table, "y", **more),
}


def population(n_rows, seed):
    """A rare outcome. `shop` has a long tail of values, many of which a sample has once or never."""
    draw = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "income": draw.lognormal(7, 0.6, n_rows),
            "age": np.where(draw.random(n_rows) < 0.1, np.nan, draw.integers(18, 80, n_rows)),
            "plan": draw.choice(["basic", "plus", "rare"], n_rows, p=[0.6, 0.398, 0.002]),
            "shop": [f"s{each}" for each in draw.zipf(1.3, n_rows)],
            "day": (np.datetime64("2024-01-01") + draw.integers(0, 400, n_rows)).tolist(),
        }
    )
    odds = -4.5 + 2 * (table.income < 800) + 1.5 * (table.age < 35) + 1.5 * (table.plan == "plus")
    return table.assign(y=draw.random(n_rows) < 1 / (1 + np.exp(-odds)))


TRAINING = population(4000, 0)


@pytest.fixture(scope="module", params=LEARNERS)
def model(request):
    return LEARNERS[request.param](TRAINING)


@pytest.mark.parametrize("n_rows", [1, 15, 100, 20_000])
def test_a_fresh_sample_has_not_drifted(model, n_rows):
    for seed in range(1, 2 if n_rows > 100 else 11):
        assert model.drift(population(n_rows, seed).drop(columns="y")).flagged == []


@pytest.mark.parametrize("n_rows", [50, 3000])
def test_a_change_of_unit_and_a_column_gone_null_are_flagged(model, n_rows):
    fresh = population(n_rows, 1)
    in_cents = model.drift(fresh.assign(income=fresh.income * 100))
    assert set(in_cents.flagged) - {"prediction"} == {"income"}
    for name in ("age", "plan"):
        gone = model.drift(fresh.assign(**{name: None}))
        assert set(gone.flagged) - {"prediction"} == {name}
        assert gone.set_index("column").missing[name] == 1


def test_a_shift_in_the_predictions_is_flagged(model):
    fresh = population(3000, 1)
    assert set(model.drift(fresh.assign(income=fresh.income / 1000)).flagged) == {"income", "prediction"}


def test_the_figures_equal_those_of_pandas(model):
    fresh = population(2000, 1)
    fresh = fresh[(fresh.plan != "basic") | (fresh.index % 2 == 0)].assign(
        age=lambda table: table.age.mask(table.index % 5 == 0)
    )
    found = model.drift(fresh).set_index("column")
    old, new = ((table.plan == "basic").value_counts(normalize=True) for table in (TRAINING, fresh))
    assert found.psi["plan"] == pytest.approx(((new - old) * np.log(new / old)).sum())
    assert found.missing["age"] == pytest.approx(fresh.age.isna().mean())
    assert found.training_missing["age"] == pytest.approx(TRAINING.age.isna().mean())
    renamed = model.drift(fresh.replace({"plan": {"plus": "premium"}})).set_index("column")
    assert renamed.unseen["plan"] == pytest.approx((fresh.plan == "plus").mean())
    assert renamed.drifted["plan"]
    assert sorted(found.index) == sorted([*model.column_types, "prediction"])


def test_the_unseen_share_of_a_long_tail_is_expected():
    forest = LEARNERS["forest"](TRAINING, n_estimators=5)
    shop = forest.drift(population(20_000, 1)).set_index("column").loc["shop"]
    assert shop.unseen > 0.1 and shop.training_unseen == pytest.approx(shop.unseen, abs=0.02)


@pytest.mark.parametrize("options", [{}, {"weight": "w"}, {"frequency": "w"}])
def test_the_baseline_is_the_same_on_any_backend_and_in_any_order(options):
    table = TRAINING.assign(w=TRAINING.index % 3 + 1)
    shared = {"max_depth": 3, "prune": "none", "features": ["income", "age", "plan"], **options}
    first, *others = (
        id3sql.fit(rows, "y", strategy=strategy, **shared)
        for rows, strategy in ((table, "sql"), (table[::-1], "kernel"))
    )
    assert [other.baseline for other in others] == [first.baseline]
    assert first.drift(table).psi.max() < 1e-6


def test_a_large_table_is_not_misjudged_by_a_frequent_value():
    """Its profile has only a sample of the values."""
    draw = np.random.default_rng(0)
    x = np.where(draw.random(150_000) < 0.3, 0.123, draw.normal(size=150_000))
    table = pa.table({"x": x, "y": x > 1})
    for strategy in ("auto", "sql"):
        assert id3sql.fit(table, "y", strategy=strategy, max_depth=1).drift(table).psi.max() < 0.005


def test_the_baseline_is_saved_and_tells_of_no_unused_column_or_single_row(model, tmp_path):
    model.save(tmp_path / "m.json")
    assert id3sql.load(tmp_path / "m.json").baseline == model.baseline
    columns = json.loads((tmp_path / "m.json").read_text())["model"]["baseline"]["columns"]
    assert columns.keys() == model.column_types.keys()
    assert min(min(each["counts"][1:-1]) for each in columns.values()) >= 10


def test_an_ensembles_baseline_ignores_row_order():
    for learner in ("forest", "boosting"):
        one, other = (LEARNERS[learner](rows, n_estimators=5) for rows in (TRAINING, TRAINING[::-1]))
        assert one.baseline == other.baseline


def test_bins_are_never_small():
    draw = np.random.default_rng(0)
    for _ in range(200):
        counts = np.floor(draw.pareto(0.7, draw.integers(1, 60)))
        ends = bin_ends(counts, 10, 10)
        assert not ends or min(part.sum() for part in np.split(counts, ends)) >= 10
        assert len(ends) <= 25


@pytest.mark.parametrize("name", ["v1-counts", "v1-forest"])
def test_a_model_of_format_1_gives_what_it_can(name):
    old = id3sql.load(SAVED / f"{name}.json")
    found = old.drift(SAVED / f"{name}-predictions.csv")
    assert found.psi[:-1].isna().all() and found.missing[:-1].notna().all()
    assert found.psi.notna().iloc[-1] == (old.learner == "tree")
    assert "Fit again" in str(found)


def test_it_displays_itself_and_refuses_what_it_cannot_compare():
    table = TRAINING.rename(columns={"income": "<b>"})
    tree = LEARNERS["tree"](table)
    found = pickle.loads(pickle.dumps(tree.drift(table.assign(**{"<b>": 0.0}))))
    assert "Drift in 4,000 rows, against training: <b>" in repr(found)
    assert "&lt;b&gt;" in found._repr_html_() and "<b>" not in found._repr_html_()
    assert found["column"].tolist() == found.to_pandas().column.tolist()
    with pytest.raises(id3sql.Id3SqlError, match="no rows"):
        tree.drift(table[:0])
    with pytest.raises(id3sql.Id3SqlError, match="no column '<b>'"):
        tree.drift(TRAINING)
    with pytest.raises(id3sql.Id3SqlError, match="no split"):
        LEARNERS["tree"](table, max_depth=0).drift(table)


def test_the_command(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    LEARNERS["tree"](TRAINING).save("m.json")
    population(500, 1).assign(age=None).drop(columns="y").to_csv("new.csv", index=False)
    assert run(["drift", "m.json", "new.csv"]) == 0
    assert "against training: age" in capsys.readouterr().out
    assert run(["drift", "m.json", "new.csv", "--json"]) == 0
    rows = json.loads(capsys.readouterr().out)
    assert (rows[0]["column"], rows[0]["drifted"], rows[-1]["missing"]) == ("age", True, None)


@on(*LOCAL, ON_SPARK[1])
def test_a_database_gives_the_local_figures(database):
    table = TRAINING.assign(w=TRAINING.index % 3 + 1.0, late=TRAINING.income > 900)
    fresh = table[:600].replace({"plan": {"plus": "premium"}}).assign(income=lambda rows: rows.income * 2)
    stored = database.load(pa.Table.from_pandas(fresh, preserve_index=False))
    shared = {"weight": "w", "exclude": ["shop"], "max_depth": 4}
    tree = LEARNERS["tree"](table, prune="none", **shared)
    assert {"day", "plan", "age"} <= tree.column_types.keys()
    for each in (tree, LEARNERS["forest"](table, n_estimators=3, **shared)):
        pd.testing.assert_frame_equal(each.drift(stored).to_pandas(), each.drift(fresh).to_pandas())


@pytest.mark.slow
def test_spark_gives_the_local_baseline_drift_and_effects(spark, tmp_path):
    table = population(40_000, 0).drop(columns="shop")
    frame = to_spark(spark, table, tmp_path)
    tree, local = (id3sql.fit(each, "y", max_depth=3) for each in (frame, table))
    assert tree.baseline == local.baseline
    for method in (tree.drift, tree.effects):
        pd.testing.assert_frame_equal(method(frame).to_pandas(), method(table).to_pandas())
