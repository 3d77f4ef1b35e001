"""Five-fold accuracy at default options, beside the peers' on the same folds: row i is in fold i mod 5."""

from pathlib import Path

import numpy as np
import pandas as pd

import id3sql

LEARNERS = {
    "id3": lambda train, label: id3sql.fit(train, label, strategy="kernel"),
    "c45": lambda train, label: id3sql.fit(train, label, algorithm="c45", strategy="kernel"),
    "cart": lambda train, label: id3sql.fit(train, label, algorithm="cart", strategy="kernel"),
    "forest": lambda train, label: id3sql.fit_forest(train, label, oob=False, progress=False),
}


def read(path):
    return pd.read_csv(path, keep_default_na=False, na_values=[""])


def five_folds(table, label, learner):
    """The percent correct, the mean number of leaves of a tree, and the log loss."""
    fold = np.arange(len(table)) % 5
    correct, leaves, loss = 0, [], 0
    for held in range(5):
        model, test = learner(table[fold != held], label), table[fold == held]
        correct += (model.predict(test)["prediction"] == test[label]).sum()
        leaves += [tree.n_leaves for tree in model.nodes_by_tree]
        loss += model.evaluate(test).log_loss * len(test)
    return 100 * correct / len(table), np.mean(leaves), loss / len(table)


def compare(data_folder, peers_file, learners=LEARNERS):
    results = pd.read_csv(peers_file, index_col="data")
    for name, label in results.pop("label").items():
        table = read(Path(data_folder) / f"{name}.csv")
        results.loc[name, "baseline"] = 100 * table[label].value_counts(normalize=True).max()
        for algorithm, learner in learners.items():
            columns = [algorithm, f"{algorithm}_leaves", f"{algorithm}_log_loss"]
            results.loc[name, columns] = five_folds(table, label, learner)
    results.loc["mean"] = results.mean()
    return results
