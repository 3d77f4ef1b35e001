"""Default options predict as well as the peers do, and keep the signal of a rare class."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import id3sql
from benchmarks import accuracy


@pytest.mark.slow
def test_mean_accuracy_against_the_peers(shared):
    results = accuracy.compare(shared / "data", shared / "expected" / "peer-accuracy.csv")
    mean = results.loc["mean"]
    assert mean.id3 >= 89.7 and mean.id3_leaves <= 130 and mean.cart >= 91.0
    assert mean.forest >= 93.9  # Its mean over seeds is 94.1, with a standard deviation of 0.1.
    for tree in ("id3", "c45", "cart"):
        assert mean[f"{tree}_log_loss"] < 0.35 and (results[tree] > results.baseline - 1).all()
    assert mean.c45 >= mean.j48 - 0.3
    assert mean.c45_leaves <= 1.05 * mean.j48_leaves
    assert mean.cart > mean.sklearn_tree
    assert mean.forest >= max(mean.sklearn_forest, mean.ydf_forest) - 0.2


RATES = {
    "segments": lambda t: np.where(
        t.n0 > 1, np.where(t.t0 == "a", 0.25, 0.06), np.where(t.t2 == "b", 0.04, 0.008)
    ),
    "factors": lambda t: (
        0.012 * np.where(t.t0 == "a", 3, 1) * np.where(t.t1 == "b", 2.5, 1) * np.where(t.n2 > 0.8, 2, 0.8)
    ),
}


@pytest.mark.parametrize("algorithm", ["id3", "c45", "cart"])
@pytest.mark.parametrize("signal", RATES)
def test_three_percent_positives_are_ranked(algorithm, signal):
    def draw(seed):
        random = np.random.default_rng(seed)
        table = pd.DataFrame(random.normal(size=(50_000, 5))).add_prefix("n")
        for place in range(5):
            table[f"t{place}"] = random.choice(list("abcdefg")[: 3 + place], len(table))
        return table.assign(y=random.random(len(table)) < RATES[signal](table))

    train, test = draw(0), draw(1)
    assert train.y.mean() == pytest.approx(0.03, abs=0.003)
    attainable = roc_auc_score(test.y, RATES[signal](test))
    assert id3sql.fit(train, "y", algorithm=algorithm).evaluate(test).auc > attainable - 0.02
