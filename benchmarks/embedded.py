"""The embedded engine beside single-machine libraries. Each runs warmed up, in a process of its own."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

from benchmarks import tables as t
from benchmarks.measuring import cart, forest, measure, report, wanted
from benchmarks.peers import CONTENDERS

TARGETS = {"scikit-learn": (3, 10), "YDF": (3, 5), "LightGBM": (2, 5)}
TEXT, MIXED, NUMERIC = (replace(table, classes=2) for table in (t.TEXT_10M, t.MIXED_4M, t.NUMERIC_1M))
CASES = [
    cart(TEXT, 5),
    cart(MIXED, 10),
    cart(NUMERIC, 8),
    cart(NUMERIC, None, prune="none"),
    cart(replace(t.REGRESSION_4M, rows=t.MILLION), 8),
    *(cart(replace(table, classes=2) if table.classes == 3 else table, 8) for table in t.SHAPES[1:]),
    forest(replace(MIXED, rows=t.MILLION), 10),
    forest(NUMERIC, None, min_samples_leaf=1),
]


def run(contender, case):
    fit = CONTENDERS[contender]
    fit(case.shallow, case.table.warm_up.path)
    score, seconds, peaks = measure(lambda: fit(case, case.table.path), max_runs=3)
    return seconds, float(score(case.table.test.path)), peaks


def alone(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


if __name__ == "__main__":
    for case in CASES:
        peers = [peer for peer in TARGETS if peer != "LightGBM" or (case.table.classes == 2 and case.depth)]
        peers = [peer for peer in peers if wanted("embedded", case, case.table, peer)]
        ours = {}
        for peer in peers if peers and case.table.path else []:
            # YDF has no Gini.
            alike = case.but(criterion="entropy") if peer == "YDF" and case.table.classes else case
            if str(alike) not in ours:
                ours[str(alike)] = alone(run, "id3sql", alike)
            seconds, score, peaks = ours[str(alike)]
            peer_seconds, peer_score, peer_peaks = alone(run, peer, case)
            report(
                suite="embedded",
                work=alike,
                table=case.table,
                peer=peer,
                must=TARGETS[peer][0],
                aim=TARGETS[peer][1],
                seconds=seconds,
                peer_seconds=peer_seconds,
                score=score,
                peer_score=peer_score,
                peaks=peaks,
                peer_peaks=peer_peaks,
            )
