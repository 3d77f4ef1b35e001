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
import pandas as pd
from sklearn import ensemble, feature_selection, metrics, tree

import id3sql
import id3sql.sklearn
from benchmarks import peers
from benchmarks import tables as t
from benchmarks.measuring import measure, report, wanted
from benchmarks.peers import as_matrix

LOAN = Path(__file__).parents[1] / "sample_data" / "loan.csv"


def compare(work, table, peer, ours, theirs, must=None, aim=None, warm=True):
    if wanted("features", work, table):
        if warm:
            ours(), theirs()
        seconds, peer_seconds = measure(ours, max_runs=7)[1], measure(theirs, max_runs=7)[1]
        report(
            suite="features",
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
    compare(
        f"predict: {kind}",
        t.MIXED_1M,
        "scikit-learn",
        lambda: ours.predict(frame),
        lambda: theirs.predict(as_matrix(frame)),
    )
    compare(f"evaluate: {kind}", t.MIXED_1M, "scikit-learn", lambda: ours.evaluate(frame), peer_evaluate)
    compare(
        f"save: {kind}",
        size,
        "joblib",
        lambda: ours.save(folder / "m.json"),
        lambda: joblib.dump(theirs, folder / "m"),
    )
    compare(
        f"load: {kind}",
        size,
        "joblib",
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
        uses(Path(scratch))
