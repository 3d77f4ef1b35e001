"""Trees, gains and counts whose right values come from elsewhere: Weka, textbooks, scipy and scikit-learn."""

import itertools
import json
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from comparing import leaves_of, outline
from generators import random_table
from scipy import stats
from sklearn.metrics import mutual_info_score
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import id3sql

WEKA = [
    "car",
    "contact-lenses",
    "kr-vs-kp",
    "loan",
    "nursery",
    "tic-tac-toe",
    "watermelon-2.0",
    "weather-nominal",
]
PUBLISHED = {
    "loan": (0.9710, {"isHouse": 0.4200, "credit": 0.3630, "isWork": 0.3237, "age": 0.0830}),
    "weather-nominal": (
        0.9403,
        {"outlook": 0.2467, "humidity": 0.1518, "windy": 0.0481, "temperature": 0.0292},
    ),
    "blind-date": (0.9928, {"looks": 0.7583, "height": 0.2796, "education": 0.2095, "income": 0.0286}),
}
both_strategies = pytest.mark.parametrize("strategy", ["sql", "kernel"])


def as_text(shared, name):
    frame = pd.read_csv(shared / "data" / f"{name}.csv", dtype=str, keep_default_na=False)
    return frame, frame.columns[-1]


@both_strategies
@pytest.mark.parametrize("name", WEKA)
def test_wekas_trees_leaf_for_leaf(shared, name, strategy):
    model = id3sql.fit(*as_text(shared, name), prune="none", strategy=strategy)
    found = [
        (
            [(each.feature, *each.values) for each in map(model.condition, model.path(leaf.id)[1:])],
            leaf.prediction,
        )
        for leaf in leaves_of(model)
    ]
    lines = map(json.loads, (shared / "expected" / f"id3-{name}.jsonl").read_text("utf-8").splitlines())
    assert sorted(found) == sorted((list(line["if"].items()), line["then"]) for line in lines)


@pytest.mark.parametrize("name", ["contact-lenses", "loan", "watermelon-2.0", "weather-nominal"])
def test_a_small_table_gets_the_textbook_tree_unasked(shared, name):
    table = as_text(shared, name)
    assert outline(id3sql.fit(*table)) == outline(id3sql.fit(*table, prune="none"))


@pytest.mark.parametrize("name", PUBLISHED)
def test_published_gains(shared, name):
    (frame, label), (entropy, gains) = as_text(shared, name), PUBLISHED[name]
    ranked = id3sql.rank_features(frame, label)
    assert list(ranked.feature) == list(gains)
    assert list(ranked.gain) == pytest.approx(list(gains.values()), abs=2e-4)
    assert list(ranked.entropy) == pytest.approx([entropy] * 4, abs=2e-4)
    for strategy, (feature, gain) in itertools.product(["sql", "kernel"], gains.items()):
        model = id3sql.fit(frame, label, features=[feature], strategy=strategy)
        assert model.root.gain == pytest.approx(gain, abs=2e-4)


@both_strategies
def test_the_published_tie_goes_to_the_earlier_column(shared, strategy):
    frame, label = as_text(shared, "blind-date")
    handsome = frame[frame.looks == "handsome"]
    ranked = id3sql.rank_features(handsome, label)
    assert list(ranked.feature) == ["education", "height", "income", "looks"]
    assert list(ranked.gain) == pytest.approx([0.2690, 0.2690, 0.1935, 0], abs=2e-4)
    assert id3sql.fit(handsome, label, strategy=strategy).root.feature == "education"
    assert id3sql.fit(handsome.iloc[:, ::-1], label, strategy=strategy).root.feature == "height"


@both_strategies
def test_the_watermelon_book_tree(shared, strategy):
    model = id3sql.fit(shared / "data" / "watermelon-3.0.csv", "好瓜", strategy=strategy)
    assert list(model.summary.left_out) == ["编号"]
    assert outline(model) == {
        "纹理 = 模糊": "否",
        "纹理 = 清晰 and 密度 <= 0.3815": "否",
        "纹理 = 清晰 and 密度 > 0.3815": "是",
        "纹理 = 稍糊 and 触感 = 硬滑": "否",
        "纹理 = 稍糊 and 触感 = 软粘": "是",
    }


@both_strategies
def test_quinlans_c45_weather_tree(shared, strategy):
    model = id3sql.fit(shared / "data" / "weather-numeric.csv", "play", algorithm="c45", strategy=strategy)
    assert {rule.lower(): play for rule, play in outline(model).items()} == {
        "outlook = overcast": "yes",
        "outlook = rainy and windy = false": "yes",
        "outlook = rainy and windy = true": "no",
        "outlook = sunny and humidity <= 77.5": "yes",
        "outlook = sunny and humidity > 77.5": "no",
    }


def measures(values, labels):
    counts = pd.crosstab(values, labels).to_numpy()
    gain = mutual_info_score(None, None, contingency=counts) / np.log(2)
    entropy, sizes = stats.entropy(counts.sum(axis=0), base=2), counts.sum(axis=1)
    purity = ((counts**2).sum(axis=1) / sizes).sum() / sizes.sum()
    return {
        "entropy": entropy,
        "conditional_entropy": entropy - gain,
        "gain": gain,
        "gain_ratio": gain / stats.entropy(sizes, base=2),
        "gini_gain": purity - ((counts.sum(axis=0) / sizes.sum()) ** 2).sum(),
        "chi2": stats.chi2_contingency(counts, correction=False)[0],
    }


@pytest.mark.parametrize("n_classes", [2, 4])
def test_rank_features_equals_scipy(n_classes):
    frame = random_table(
        n_classes, 300, n_classes, kinds=["text", "dozen", "boolean", "integer"], gaps=0.2
    ).to_pandas()
    ranked = id3sql.rank_features(frame, "y")
    assert ranked[ranked.feature != "dozen"].gain.is_monotonic_decreasing  # That one is penalized for chance.
    found = ranked.set_index("feature").to_dict("index")
    for name in ("text", "dozen", "boolean"):
        assert found[name] == pytest.approx(measures(frame[name].map(str), frame.y))
    sides = [
        frame.integer.fillna(missing) <= cut
        for missing in (-99, 99)
        for cut in frame.integer.dropna().unique()
    ]
    cuts = [measures(side, frame.y) for side in sides if side.nunique() == 2]
    assert found["integer"] == pytest.approx(max(cuts, key=lambda each: each["gain"]))


def test_rank_features_for_regression_equals_scikit_learns_stumps():
    frame = random_table(3, 300, 0, kinds=["integer", "float"], gaps=0).to_pandas()
    ranked = id3sql.rank_features(frame, "y", task="regression")
    assert list(ranked.columns) == ["feature", "variance", "conditional_variance", "gain"]
    assert ranked.gain.is_monotonic_decreasing
    for row in ranked.itertuples():
        column = frame[[row.feature]]
        errors = frame.y - DecisionTreeRegressor(max_depth=1).fit(column, frame.y).predict(column)
        assert (row.variance, row.conditional_variance) == pytest.approx((np.var(frame.y), np.var(errors)))


def test_melt_counts_counts_every_labelled_cell():
    frame = pd.DataFrame(
        {"t": ["a", "a", None, "b", "b"], "x": [1.5, np.nan, 1.5, 1.5, 2.5], "y": [1, 1, 0, 1, None]}
    )
    melted = id3sql.melt_counts(frame, "y")
    assert list(melted.columns) == ["label", "feature", "value", "count"]
    assert Counter(map(tuple, melted.fillna("missing").values)) == Counter(
        [
            (1, "t", "a", 2),
            (1, "t", "b", 1),
            (0, "t", "missing", 1),
            (1, "x", "1.5", 2),
            (1, "x", "missing", 1),
            (0, "x", "1.5", 1),
        ]
    )


def test_melt_counts_equals_pandas(shared):
    frame, label = as_text(shared, "car")
    expected = frame.melt(label).groupby([label, "variable", "value"]).size().to_dict()
    melted = id3sql.melt_counts(frame, label).set_index(["label", "feature", "value"])
    assert melted["count"].to_dict() == expected


@both_strategies
@pytest.mark.parametrize("criterion", ["gini", "entropy", "variance"])
def test_unpruned_cart_makes_scikit_learns_partitions(criterion, strategy):
    random, regression = np.random.default_rng(1), criterion == "variance"
    frame = pd.DataFrame(random.integers(200, size=(2000, 4)) / 4, columns=list("abcd"))
    signal = np.sin(frame.a / 9) + frame.b * frame.c / 1200 + random.normal(0, 0.7, 2000)
    label = signal if regression else np.digitize(signal, [0.3, 1.2])
    weights = random.integers(1000, 2000, 2000)  # Uneven weights leave no ties.
    peer = DecisionTreeRegressor() if regression else DecisionTreeClassifier(criterion=criterion)
    peer.set_params(max_depth=7, min_weight_fraction_leaf=45_000 / weights.sum()).fit(frame, label, weights)
    settings = {"max_depth": 7, "min_samples_leaf": 45_000, "criterion": criterion, "strategy": strategy}
    task = "regression" if regression else "classification"
    model = id3sql.fit(
        frame.assign(y=label, w=weights),
        "y",
        algorithm="cart",
        task=task,
        frequency="w",
        prune="none",
        **settings,
    )
    predicted = model.predict(frame, explain=True)
    assert (
        len(set(zip(predicted.node_id, peer.apply(frame), strict=True)))
        == model.n_leaves
        == peer.get_n_leaves()
        > 25
    )
    assert list(predicted.prediction) == pytest.approx(list(peer.predict(frame)))
    assert list(model.feature_importances[frame.columns]) == pytest.approx(list(peer.feature_importances_))


@both_strategies
@pytest.mark.parametrize(
    "criterion, n_classes, n_values",
    [("gini", 2, 10), ("entropy", 2, 10), ("variance", 0, 10), ("gini", 3, 8), ("entropy", 5, 7)],
)
def test_category_sets_equal_brute_force(criterion, n_classes, n_values, strategy):
    random = np.random.default_rng(n_classes)
    values = random.integers(n_values, size=300)
    labels = random.integers(n_classes, size=300) if n_classes else random.normal(size=300)

    def cost(part):
        if not n_classes:
            return len(part) * part.var()
        shares = np.bincount(part) / len(part)
        return len(part) * (1 - (shares**2).sum() if criterion == "gini" else stats.entropy(shares, base=2))

    sides = ((bits >> values) % 2 == 1 for bits in range(1, 2 ** (n_values - 1)))
    best = (cost(labels) - min(cost(labels[left]) + cost(labels[~left]) for left in sides)) / 300
    frame = pd.DataFrame({"c": [f"v{value}" if value else None for value in values], "y": labels})
    task = "classification" if n_classes else "regression"
    model = id3sql.fit(
        frame,
        "y",
        algorithm="cart",
        task=task,
        criterion=criterion,
        prune="none",
        max_depth=1,
        strategy=strategy,
    )
    assert model.root.gain == pytest.approx(best, rel=1e-7)
