"""Timing a call while watching memory, and the cases and results of the matrix."""

import json
import os
import re
import statistics
import sys
import threading
import time
from dataclasses import dataclass, field, replace

import psutil

from benchmarks.tables import Table

_ENOUGH_SECONDS = 7


@dataclass(frozen=True)
class Case:
    """`options` are id3sql's; each peer derives its own from them."""

    table: Table
    options: dict = field(default_factory=dict)
    must: float | None = None
    aim: float | None = None

    @property
    def is_forest(self):
        return "n_estimators" in self.options

    @property
    def depth(self):
        return self.options.get("max_depth")

    @property
    def criterion(self):
        return self.options.get("criterion", "gini" if "algorithm" in self.options else "entropy")

    @property
    def shallow(self):
        """For warming up."""
        return self.but(max_depth=3)

    def but(self, **options):
        return replace(self, options={**self.options, **options})

    def __str__(self):
        options = self.options
        kind = (
            "CART regression"
            if "task" in options
            else {"id3": "ID3", "c45": "C4.5", "cart": "CART"}[options.get("algorithm", "id3")]
        )
        named = ("criterion", "strategy", "task_memory", "memory_limit", "prune")
        parts = [
            f"{options['n_estimators']} trees" if self.is_forest else kind,
            f"depth {self.depth or 'unlimited'}",
        ]
        return ", ".join([*parts, *(f"{name}={options[name]}" for name in named if name in options)])

    def fit(self, data):
        import id3sql

        return (id3sql.fit_forest if self.is_forest else id3sql.fit)(
            data, "label", progress=False, **self.options
        )


def cart(table, depth, must=None, aim=None, **options):
    task = {} if table.classes else {"task": "regression"}
    return Case(table, {"algorithm": "cart", "max_depth": depth, **task, **options}, must, aim)


def forest(table, depth, must=None, aim=None, **options):
    return Case(table, {"n_estimators": 20, "max_depth": depth, **options}, must, aim)


def measure(call, max_runs=5):
    """The result, the median seconds of up to `max_runs` runs, and the peak resident MB of this process,
    of its largest Python worker and of the JVM."""
    peaks = {"driver": 0, "worker": 0, "jvm": 0}
    done, seconds = threading.Event(), []

    def watch():
        me = psutil.Process()
        children, polls = [], 0
        while True:
            children, polls = me.children(recursive=True) if polls % 10 == 0 else children, polls + 1
            for process in (me, *children):
                try:
                    role = "driver" if process is me else "jvm" if process.name() == "java" else "worker"
                    peaks[role] = max(peaks[role], process.memory_info().rss // 2**20)
                except psutil.Error:  # It has ended meanwhile.
                    pass
            if done.wait(0.1):
                return

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        while len(seconds) < max_runs and sum(seconds) < _ENOUGH_SECONDS:
            started = time.perf_counter()
            result = call()
            seconds.append(time.perf_counter() - started)
    finally:
        done.set()
        watcher.join()
    return result, statistics.median(seconds), peaks


def wanted(*words):
    """Whether `python -m benchmarks --only` selects a row."""
    return re.search(os.environ.get("ID3SQL_BENCHMARK_ONLY", ""), " | ".join(map(str, words))) is not None


def report(**row):
    """Suites run in processes of their own, and pass their rows to the runner as lines of JSON."""
    print("row:", json.dumps(row, default=str), file=sys.stdout, flush=True)
