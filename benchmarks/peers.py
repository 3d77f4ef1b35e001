"""The single-machine peers, each from the file to a fitted model, which is returned as a scoring function.

All read Parquet through Arrow with text as dictionaries, and use every core.
"""

import math
import os

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.tables import LABEL


def read(path):
    schema = pq.ParquetDataset(path).schema
    table = pq.read_table(path, read_dictionary=[field.name for field in schema if field.type == pa.string()])
    return table.to_pandas()


def like(frame, trained_on):
    """The test table with the training table's category codes."""
    categorical = trained_on.select_dtypes("category")
    return frame.assign(
        **{name: frame[name].cat.set_categories(cells.cat.categories) for name, cells in categorical.items()}
    )


def codes(cells):
    return cells.cat.codes if isinstance(cells.dtype, pd.CategoricalDtype) else cells


def as_matrix(frame):
    return frame.drop(columns=LABEL).apply(codes).to_numpy("float32")


def quality(predicted, actual, classes):
    return (
        np.mean(predicted == actual) if classes else 1 - np.mean((predicted - actual) ** 2) / np.var(actual)
    )


def n_candidates(case):
    """The features that a node of a forest tries."""
    return math.ceil(math.sqrt(case.table.text + case.table.numeric))


def scikit_learn(case, path):
    """Categories go in as their codes, which is several times faster than one-hot columns."""
    from sklearn import ensemble, tree

    def split(frame):
        features = frame.drop(columns=LABEL)
        matrix = np.empty(features.shape, np.float32, order="F")
        for place, (_, cells) in enumerate(features.items()):
            matrix[:, place] = codes(cells)
        return matrix, codes(frame[LABEL]).to_numpy()

    frame = read(path)
    if case.is_forest:
        model = ensemble.RandomForestClassifier(
            case.options["n_estimators"], max_depth=case.depth, max_features=n_candidates(case), n_jobs=-1
        )
    elif case.table.classes:
        model = tree.DecisionTreeClassifier(criterion=case.criterion, max_depth=case.depth)
    else:
        model = tree.DecisionTreeRegressor(max_depth=case.depth)
    model.fit(*split(frame))

    def score(test):
        matrix, actual = split(like(read(test), frame))
        return quality(model.predict(matrix), actual, case.table.classes)

    return score


def ydf(case, path):
    import ydf

    def columns(frame):
        return {name: codes(cells).to_numpy() for name, cells in frame.items()}

    ydf.verbose(0)
    frame, classes = read(path), case.table.classes
    text = [name for name in frame.select_dtypes("category") if name != LABEL]
    settings = {
        "label": LABEL,
        "task": ydf.Task.CLASSIFICATION if classes else ydf.Task.REGRESSION,
        "features": [
            ydf.Column(name, ydf.Semantic.CATEGORICAL, max_vocab_count=-1, min_vocab_frequency=1)
            for name in text
        ],
        "include_all_columns": True,
        "max_depth": case.depth + 1 if case.depth else -1,  # YDF counts the root.
        "min_examples": 1,
        "discretize_numerical_columns": bool(case.depth),  # Bins are its faster way, but for deep trees.
        "num_threads": os.cpu_count(),
    }
    if case.is_forest:
        learner = ydf.RandomForestLearner(
            num_trees=case.options["n_estimators"],
            num_candidate_attributes=n_candidates(case) - 1,  # YDF tries one more than it is told to.
            winner_take_all=False,
            compute_oob_performances=False,
            **settings,
        )
    else:
        learner = ydf.CartLearner(validation_ratio=0.0, **settings)
    model = learner.train(columns(frame))

    def score(test):
        evaluation = model.evaluate(table := columns(like(read(test), frame)))
        return evaluation.accuracy if classes else 1 - evaluation.rmse**2 / np.var(table[LABEL])

    return score


def lightgbm(case, path):
    """One squared-error step at full rate is a Gini tree for two classes."""
    import lightgbm

    frame = read(path)
    features = frame.drop(columns=LABEL)
    settings = {"objective": "l2", "learning_rate": 1, "max_depth": case.depth, "num_leaves": 2**case.depth}
    settings |= {"min_data_in_leaf": 1, "verbose": -1, "force_row_wise": True}
    if case.is_forest:
        share = n_candidates(case) / features.shape[1]
        settings |= {
            "boosting": "rf",
            "bagging_fraction": 0.632,
            "bagging_freq": 1,
            "feature_fraction_bynode": share,
        }
    model = lightgbm.train(
        settings, lightgbm.Dataset(features, codes(frame[LABEL])), case.options.get("n_estimators", 1)
    )

    def score(test):
        other = like(read(test), frame)
        return quality(model.predict(other.drop(columns=LABEL)) > 0.5, codes(other[LABEL]), 2)

    return score


def ours(case, path):
    model = case.fit(path)
    return lambda test: model.evaluate(test).score


CONTENDERS = {"id3sql": ours, "scikit-learn": scikit_learn, "YDF": ydf, "LightGBM": lightgbm}
