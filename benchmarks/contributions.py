"""SHAP values for 100,000 rows. A slow peer gets fewer rows, and its time is scaled up."""

import functools

import lightgbm
import numpy as np
import shap

import id3sql
from benchmarks import peers
from benchmarks import tables as t
from benchmarks.measuring import measure, report, wanted

TABLE = t.Table(100_000, numeric=20, classes=0)


def compare(work, ours, peer, theirs, rows, n_peer_rows, must, aim=None):
    theirs(rows[:2])
    peer_seconds = measure(lambda: theirs(rows[:n_peer_rows]), max_runs=3)[1] * len(rows) / n_peer_rows
    report(
        suite="contributions",
        work=work,
        table=TABLE,
        peer=peer if n_peer_rows == len(rows) else f"{peer}, scaled from {n_peer_rows:,} rows",
        must=must,
        aim=aim,
        seconds=ours,
        peer_seconds=peer_seconds,
    )


def our_seconds(model, rows):
    model.predict(rows[:1000], contributions=True)
    return measure(lambda: model.predict(rows, contributions=True), max_runs=3)[1]


def tree_explainer(model):
    """shap's own loop, on the very same trees."""

    def binary(tree):
        left = np.where(tree.n_children > 0, tree.first_child, -1)
        return {
            "children_left": left,
            "children_right": np.where(left < 0, -1, left + 1),
            "children_default": left,
            "features": tree.feature,
            "thresholds": tree.threshold_bits.view(float),
            "values": tree.values / model.ensemble.divisor,
            "node_sample_weight": tree.rows.copy(),
        }

    explainer = shap.TreeExplainer({"trees": list(map(binary, model.nodes_by_tree))})
    return functools.partial(explainer.shap_values, check_additivity=False)


def boosted(frame, rows):
    work = "100 boosted trees of depth 6"
    if not wanted("contributions", work):
        return
    model = id3sql.fit_boosting(
        frame,
        t.LABEL,
        task="regression",
        n_estimators=100,
        max_depth=6,
        max_leaves=64,
        early_stopping=False,
        progress=False,
    )
    settings = {"max_depth": 6, "num_leaves": 64, "verbose": -1}
    booster = lightgbm.train(settings, lightgbm.Dataset(rows, frame[t.LABEL]), 100)
    ours = our_seconds(model, rows)
    compare(work, ours, "shap", tree_explainer(model), rows, 2000, 5, 30)
    compare(work, ours, "LightGBM", functools.partial(booster.predict, pred_contrib=True), rows, 2000, 5, 30)
    try:
        from woodelf import WoodelfExplainer
    except ImportError:
        return
    compare(
        work,
        ours,
        "woodelf",
        lambda rows: WoodelfExplainer(booster).shap_values(rows),
        rows,
        len(rows),
        None,
        2,
    )


def forest(frame, rows):
    work = "A forest of 10 trees of depth 20"
    if wanted("contributions", work):
        model = id3sql.fit_forest(
            frame[:20_000], t.LABEL, task="regression", n_estimators=10, max_depth=20, progress=False
        )
        compare(work, our_seconds(model, rows), "shap", tree_explainer(model), rows, 100, 2)


if __name__ == "__main__":
    table = peers.read(TABLE.path)
    for suite in (boosted, forest):
        suite(table, table.drop(columns=t.LABEL))
