"""Default boosting beside the peers' defaults, on the folds of `accuracy.py`."""

from pathlib import Path

import numpy as np
import pandas as pd

import id3sql
from benchmarks.accuracy import read
from benchmarks.pages import markdown_table

REGRESSIONS = ("abalone", "winequality-red")  # Their labels come last.


def ours(train, test, label, is_regression):
    """The predictions, or the probabilities with a column for each class."""
    model = id3sql.fit_boosting(train, label, task="regression" if is_regression else None, progress=False)
    scored = model.predict(test, probabilities=not is_regression)
    return (
        scored.prediction
        if is_regression
        else scored.filter(like="probability_").set_axis(model.classes, axis=1)
    )


def by_peer(module, prefix, **settings):
    def learn(train, test, label, is_regression):
        features = pd.concat([train, test]).drop(columns=label)
        features = features.astype(dict.fromkeys(features.select_dtypes(object), "category"))
        features.columns = [f"x{index}" for index in range(features.shape[1])]
        learner = getattr(__import__(module), prefix + ("Regressor" if is_regression else "Classifier"))(
            **settings
        )
        known, new = features[: len(train)], features[len(train) :]
        if is_regression:
            return learner.fit(known, train[label]).predict(new)
        classes, indices = np.unique(train[label], return_inverse=True)
        return pd.DataFrame(learner.fit(known, indices).predict_proba(new), columns=classes)

    return learn


LEARNERS = {
    "id3sql": ours,
    "LightGBM": by_peer("lightgbm", "LGBM", verbose=-1),
    "XGBoost": by_peer("xgboost", "XGB", enable_categorical=True),
}


def five_folds(table, label, learn, is_regression):
    """The RMSE; or the percent correct and the log loss."""
    fold, by_row = np.arange(len(table)) % 5, []
    for held in range(5):
        actual = table[label][fold == held].to_numpy()
        found = learn(table[fold != held], table[fold == held], label, is_regression)
        if is_regression:
            by_row.append([(np.asarray(found) - actual) ** 2])
            continue
        own = (found.to_numpy() * (found.columns.to_numpy() == actual[:, None])).sum(axis=1)
        by_row.append([100 * (found.idxmax(axis=1).to_numpy() == actual), -np.log(np.maximum(own, 1e-15))])
    means = np.concatenate(by_row, axis=1).mean(axis=1)
    return np.sqrt(means) if is_regression else means


def compare(data_folder, peers_file):
    """As a table in Markdown."""
    rows, results = [], []
    for name, label in pd.read_csv(peers_file, index_col="data")["label"].items():
        table = read(Path(data_folder) / f"{name}.csv")
        results.append([five_folds(table, label, learn, False) for learn in LEARNERS.values()])
        rows.append([name, *(f"{correct:.1f} / {loss:.3f}" for correct, loss in results[-1])])
    rows.append(
        ["**mean**", *(f"**{correct:.2f} / {loss:.3f}**" for correct, loss in np.mean(results, axis=0))]
    )
    for name in REGRESSIONS:
        table = read(Path(data_folder) / f"{name}.csv")
        errors = [five_folds(table, table.columns[-1], learn, True)[0] for learn in LEARNERS.values()]
        rows.append([f"{name}, RMSE", *(f"{error:.3f}" for error in errors)])
    return markdown_table(["Table", *LEARNERS], rows)
