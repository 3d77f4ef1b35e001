"""Start-up, the other ways in, and what is done with a model once it is fitted."""

import functools
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from sklearn import ensemble, feature_selection, metrics, tree

import id3sql
import id3sql.sklearn
from benchmarks import peers
from benchmarks import tables as t
from benchmarks.measuring import measure, report, wanted
from benchmarks.peers import as_matrix

LOAN = Path(__file__).parents[1] / "sample_data" / "loan.csv"


def compare(work, table, peer, ours, theirs, must=None, aim=None, warm=True, suite="features"):
    if wanted(suite, work, table):
        if warm:
            ours(), theirs()
        seconds, peer_seconds = measure(ours, max_runs=7)[1], measure(theirs, max_runs=7)[1]
        report(
            suite=suite,
            work=work,
            table=table,
            peer=peer,
            must=must,
            aim=aim,
            seconds=seconds,
            peer_seconds=peer_seconds,
        )


def python(*arguments, **settings):
    return lambda: subprocess.run(
        [sys.executable, *map(str, arguments)], check=True, capture_output=True, **settings
    )


def start_up(folder):
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Installed libraries have their bytecode.
    fit, pandas = ("-m", "id3sql", "fit", LOAN, "--label", "label"), python("-c", "import pandas")
    compare("`id3sql fit`, whole process", "15 rows", "`import pandas`", python(*fit), pandas, 1 / 2.5, 1)
    if wanted("features", "first run"):
        shutil.copytree(
            Path(id3sql.__file__).parent, folder / "id3sql", ignore=shutil.ignore_patterns("__pycache__")
        )
        started = time.perf_counter()
        python(*fit, cwd=folder)()
        report(
            suite="features",
            work="The same, first run, with nothing compiled",
            table="15 rows",
            peer="`import pandas`",
            must=1 / 2.5,
            aim=1,
            seconds=time.perf_counter() - started,
            peer_seconds=measure(pandas)[1],
        )


def ways_in(folder):
    frame = peers.read(t.MIXED_1M.path)
    plain = frame.astype(dict.fromkeys(frame.select_dtypes("category"), object))
    frame.to_csv(folder / "table.csv", index=False)

    def peer_fit(table):
        table = table.astype(dict.fromkeys(table.select_dtypes(object), "category"))
        return tree.DecisionTreeClassifier(max_depth=8).fit(as_matrix(table), table[t.LABEL].cat.codes)

    options = {"algorithm": "cart", "max_depth": 8}
    command = python(
        "-m",
        "id3sql",
        "fit",
        folder / "table.csv",
        "--label",
        t.LABEL,
        "--algorithm",
        "cart",
        "--max-depth",
        8,
    )
    for work, ours, theirs in (
        (
            "CART, depth 8, from pandas text",
            lambda: id3sql.fit(plain, t.LABEL, **options),
            lambda: peer_fit(plain),
        ),
        (
            "The same from a CSV, by the command line",
            command,
            lambda: peer_fit(pd.read_csv(folder / "table.csv", engine="pyarrow")),
        ),
        (
            "The same by `id3sql.sklearn`",
            lambda: id3sql.sklearn.DecisionTreeClassifier(**options).fit(
                frame.drop(columns=t.LABEL), frame[t.LABEL]
            ),
            lambda: peer_fit(frame),
        ),
    ):
        ours()
        compare(work, t.MIXED_1M, "scikit-learn", ours, theirs, 3, 10, warm=False)


def small_tables(data_folder):
    tables = {"1,000 x 10 text + 10 numeric": (peers.read(t.Table(1000, 10, 10).path), t.LABEL)}
    if data_folder:
        for name, label in (("adult", "income"), ("semeion", "digit")):
            tables[name] = pd.read_csv(Path(data_folder) / f"{name}.csv"), label
    for name, (frame, label) in tables.items():

        def peer_fit(learner, frame=frame, label=label):
            return lambda: learner.fit(pd.get_dummies(frame.drop(columns=label)), frame[label])

        for work, fit, options, learner in (
            (
                "CART, unpruned",
                id3sql.fit,
                {"algorithm": "cart", "prune": "none"},
                tree.DecisionTreeClassifier(),
            ),
            (
                "100 trees, with out-of-bag score",
                id3sql.fit_forest,
                {},
                ensemble.RandomForestClassifier(n_jobs=-1, oob_score=True),
            ),
        ):
            ours = functools.partial(fit, frame, label, progress=False, **options)
            compare(work, name, "scikit-learn", ours, peer_fit(learner))


def repeated(call, times):
    """For a call that is too short to time once."""
    return lambda: [call() for _ in range(times)]


def warm_fits():
    """Both are given the same array, and grow their trees in full."""
    for n_rows, must, aim in ((1000, 0.5, 1), (10_000, 1, 3)):
        table = t.Table(n_rows, 0, 20, 2)
        if wanted("features", work := "`id3sql.sklearn` tree, warm, 10 fits", table):
            frame = peers.read(table.path)
            X, y = as_matrix(frame), frame[t.LABEL].cat.codes.to_numpy()
            learners = (
                id3sql.sklearn.DecisionTreeClassifier(algorithm="cart", prune="none"),
                tree.DecisionTreeClassifier(),
            )
            fits = (repeated(functools.partial(each.fit, X, y), 10) for each in learners)
            compare(work, table, "scikit-learn", *fits, must, aim)


def file_sizes(folder):
    """Default forests. scikit-learn is given text as codes, and saved by joblib with `compress=3`."""
    for work, classes, is_weighted in (
        ("Forest", 2, False),
        ("Forest, weighted rows", 3, True),
        ("Forest", 50, False),
        ("Regression forest", 0, False),
    ):
        table = t.Table(54_000, 10, 10, classes)
        if not wanted("files", work, table):
            continue
        frame = peers.read(table.path)
        labels = peers.codes(frame[t.LABEL])
        weights = np.random.default_rng(0).uniform(0.1, 1, len(frame)) if is_weighted else None
        kind = "RandomForestClassifier" if classes else "RandomForestRegressor"
        ours = getattr(id3sql.sklearn, kind)().fit(frame.drop(columns=t.LABEL), labels, weights)
        ours.model_.save(folder / "m.json")
        theirs = getattr(ensemble, kind)(n_jobs=-1).fit(as_matrix(frame), labels, weights)
        joblib.dump(theirs, folder / "m", compress=3)
        sizes = {"bytes": (folder / "m.json").stat().st_size, "peer_bytes": (folder / "m").stat().st_size}
        report(suite="files", work=work, table=table, peer="scikit-learn", must=1, aim=2, **sizes)


def predictions():
    unpruned = {"algorithm": "cart", "prune": "none"}
    for kind, n_rows, ours, theirs in (
        (
            "tree of depth 5",
            50_000,
            id3sql.sklearn.DecisionTreeClassifier(max_depth=5, **unpruned),
            tree.DecisionTreeClassifier(max_depth=5),
        ),
        (
            "deep tree",
            200_000,
            id3sql.sklearn.DecisionTreeClassifier(**unpruned),
            tree.DecisionTreeClassifier(),
        ),
        (
            "20 trees of depth 12",
            50_000,
            id3sql.sklearn.RandomForestClassifier(n_estimators=20, max_depth=12),
            ensemble.RandomForestClassifier(20, max_depth=12, n_jobs=-1),
        ),
        (
            "100 trees",
            20_000,
            id3sql.sklearn.RandomForestClassifier(),
            ensemble.RandomForestClassifier(n_jobs=-1),
        ),
    ):
        for way, table, given, convert in _ways_to_predict():
            if not wanted("predictions", work := f"{way}: {kind}"):
                continue
            train, frame = peers.read(table.warm_up.path)[:n_rows], peers.read(table.path)
            labels, X = train[t.LABEL].cat.codes, given(peers.like(frame, train))
            ours.fit(given(train), labels)
            to_peer = functools.partial(convert, types=train.dtypes.drop(t.LABEL).to_dict())
            theirs.fit(to_peer(given(train)), labels)
            is_array = isinstance(X, np.ndarray)
            predict, peer_predict = (
                (ours.predict_proba, theirs.predict_proba)
                if is_array
                else (ours.model_.predict, theirs.predict)
            )
            predict(X)  # Compiles.
            for rows, times, size in (
                (X, 1, "1M rows"),
                (X[:10_000], 10, "10,000 rows, 10 calls"),
                (X[:1], 100, "1 row, 100 calls"),
            ):
                calls = functools.partial(predict, rows), _after(to_peer, peer_predict, rows)
                compare(
                    work,
                    size,
                    "scikit-learn",
                    *(repeated(each, times) for each in calls),
                    2,
                    5,
                    suite="predictions",
                )


def _ways_to_predict():
    """Each one's name and table, what id3sql is given, and how that is converted for scikit-learn."""

    def features(frame):
        return frame.drop(columns=t.LABEL)

    def with_objects(frame):
        return features(frame.astype(dict.fromkeys(frame.select_dtypes("category"), object)))

    def to_codes(frame, types):
        text = {name: kind for name, kind in types.items() if frame[name].dtype == object}
        return (frame.astype(text) if text else frame).apply(peers.codes).to_numpy("float32")

    def unchanged(X, types):
        return X

    numbers = t.Table(1_000_000, 0, 20, 2)
    return (
        ("pandas, categories and numbers", t.MIXED_1M, features, to_codes),
        ("pandas, strings and numbers", t.MIXED_1M, with_objects, to_codes),
        ("pandas, numbers", numbers, features, unchanged),
        ("`predict_proba`, NumPy", numbers, lambda frame: np.ascontiguousarray(as_matrix(frame)), unchanged),
    )


def _after(convert, predict, rows):
    return lambda: predict(convert(rows))


def uses(folder):
    frame, train = peers.read(t.MIXED_1M.path), peers.read(t.MIXED_1M.warm_up.path)
    frame, labels = peers.like(frame, train), train[t.LABEL].cat.codes
    grown = {
        "tree": (id3sql.fit(train, t.LABEL, algorithm="cart", prune="none"), tree.DecisionTreeClassifier()),
        "20 trees": (
            id3sql.fit_forest(train, t.LABEL, n_estimators=20, max_depth=12),
            ensemble.RandomForestClassifier(20, max_depth=12, n_jobs=-1),
        ),
    }
    for kind, (ours, theirs) in grown.items():
        theirs.fit(as_matrix(train), labels)
        model_uses(kind, ours, theirs, frame, folder)
    text = peers.read(t.TEXT_1M.path)
    compare(
        "`rank_features`, against `mutual_info_classif`",
        t.TEXT_1M,
        "scikit-learn",
        lambda: id3sql.rank_features(text, t.LABEL),
        lambda: feature_selection.mutual_info_classif(
            as_matrix(text).astype(int), text[t.LABEL].cat.codes, discrete_features=True
        ),
    )


def model_uses(kind, ours, theirs, frame, folder):
    def peer_evaluate():
        actual, scores = frame[t.LABEL].cat.codes, theirs.predict_proba(as_matrix(frame))
        metrics.confusion_matrix(actual, scores.argmax(axis=1))
        return metrics.log_loss(actual, scores), metrics.roc_auc_score(actual, scores, multi_class="ovr")

    size = f"{sum(map(len, ours.nodes_by_tree)):,} nodes"
    compare(f"evaluate: {kind}", t.MIXED_1M, "scikit-learn", lambda: ours.evaluate(frame), peer_evaluate)
    compare(
        f"save: {kind}",
        size,
        "joblib, `compress=3`",
        lambda: ours.save(folder / "m.json"),
        lambda: joblib.dump(theirs, folder / "m", compress=3),
    )
    compare(
        f"load: {kind}",
        size,
        "joblib, `compress=3`",
        lambda: id3sql.load(folder / "m.json"),
        lambda: joblib.load(folder / "m"),
    )
    if not ours.is_forest:
        compare(
            "`to_sql`, against `export_text`",
            size,
            "scikit-learn",
            ours.to_sql,
            lambda: tree.export_text(theirs, max_depth=200),
        )
    for work, show in (("`print`", ours.__str__), ("`to_html`", ours.to_html)):
        if wanted("features", work, kind):
            report(suite="features", work=f"{work}: {kind}", table=size, seconds=measure(show)[1])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        start_up(Path(scratch))
        ways_in(Path(scratch))
        small_tables(sys.argv[1] if len(sys.argv) > 1 else None)
        warm_fits()
        uses(Path(scratch))
        file_sizes(Path(scratch))
        predictions()
