"""Run the matrix, a suite to a process, and write each suite's table into docs/benchmarks.md."""

import argparse
import functools
import json
import os
import subprocess
import sys
from pathlib import Path

from benchmarks import accuracy, boosting_accuracy, summary
from benchmarks.pages import markdown_table, replace_section

SUITES = {
    "spark": ["benchmarks.on_spark", "spark"],
    "connect": ["benchmarks.on_spark", "connect"],
    "embedded": ["benchmarks.embedded"],
    "databases": ["benchmarks.databases"],
    "boosting": ["benchmarks.boosting", "embedded"],
    "boosting-spark": ["benchmarks.boosting", "spark"],
    "contributions": ["benchmarks.contributions"],
    "tuning": ["benchmarks.tuning"],
    "features": ["benchmarks.features"],
    "scale": ["benchmarks.scale"],
}


def seconds(value):
    return (
        f"{value:.0f}"
        if value >= 100
        else f"{value:.1f}"
        if value >= 10
        else f"{value:.2f}"
        if value >= 0.1
        else f"{value:.3f}"
    )


def ratio(row, figure="seconds"):
    value = row[f"peer_{figure}"] / row[figure]
    text = f"{value:.1f}x" if value >= 0.95 else f"{value:.2f}x"
    return f"**{text}, short**" if value < (row.get("must") or 0) else text


def pair(row, name, form):
    return f"{form(row[name])} / {form(row['peer_' + name])}"


def memory(peaks):
    return ", ".join(f"{size:,}" for size in peaks.values() if size)


# Each column's heading, the figure that a row needs for it, and its text.
COLUMNS = [
    ("Engine", "engine", lambda row: row["engine"]),
    ("Work", "work", lambda row: row["work"]),
    ("Table", "table", lambda row: row["table"]),
    ("Peer", "peer", lambda row: row["peer"]),
    ("Seconds", "seconds", lambda row: seconds(row["seconds"])),
    ("Peer's", "peer_seconds", lambda row: seconds(row["peer_seconds"])),
    ("Ratio", "peer_seconds", ratio),
    ("MB", "bytes", lambda row: f"{row['bytes'] / 1e6:.1f}"),
    ("Peer's MB", "peer_bytes", lambda row: f"{row['peer_bytes'] / 1e6:.1f}"),
    ("Times smaller", "peer_bytes", lambda row: ratio(row, "bytes")),
    ("Must / aim", "must", lambda row: f"{row['must']:g} / {row['aim'] or '-'}"),
    ("Bare scan", "scan_seconds", lambda row: seconds(row["scan_seconds"])),
    ("Test score / peer's", "score", lambda row: pair(row, "score", lambda score: f"{100 * score:.1f}")),
    ("AUC / peer's", "auc", lambda row: pair(row, "auc", lambda auc: f"{auc:.4f}")),
    ("Training / peer's", "training", lambda row: pair(row, "training", lambda score: f"{100 * score:.1f}")),
    ("Nodes", "nodes", lambda row: f"{row['nodes']:,}"),
    ("Peak MB", "peaks", lambda row: memory(row["peaks"])),
    ("Peer's peak", "peer_peaks", lambda row: memory(row["peer_peaks"])),
]


def table_of(rows):
    columns = [column for column in COLUMNS if any(row.get(column[1]) is not None for row in rows)]
    cells = [["" if row.get(key) is None else text(row) for _, key, text in columns] for row in rows]
    return markdown_table([heading for heading, _, _ in columns], cells)


def accuracy_table(data_folder, peers_file):
    results = accuracy.compare(data_folder, peers_file)
    digits = {name: 2 if name.endswith("log_loss") else 1 for name in results}
    results = results.drop(columns="forest_leaves").round(digits).reset_index()
    return markdown_table(results.columns, results.to_numpy())


ON_REAL_TABLES = {"accuracy": accuracy_table, "boosting-accuracy": boosting_accuracy.compare}


def run_suite(arguments, only):
    environment, sections = {**os.environ, "ID3SQL_BENCHMARK_ONLY": only}, {}
    with subprocess.Popen(
        [sys.executable, "-m", *arguments], env=environment, stdout=subprocess.PIPE, text=True
    ) as suite:
        for line in suite.stdout:
            print(line, end="", file=sys.stderr, flush=True)
            if line.startswith("row:"):
                row = json.loads(line[4:])
                sections.setdefault(row["suite"], []).append(row)
    if suite.returncode:
        sys.exit(f"{arguments[0]} failed")
    return sections


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "suites", nargs="*", help=f"some of {', '.join([*SUITES, *ON_REAL_TABLES])}; by default all"
    )
    parser.add_argument(
        "--only", default="", help="run the rows that match this pattern, and only print them"
    )
    parser.add_argument("--real", type=Path, help="a folder with data/*.csv and expected/peer-accuracy.csv")
    arguments = parser.parse_args()
    publish = (
        (lambda section, text: print(text))
        if arguments.only
        else functools.partial(replace_section, "benchmarks.md")
    )
    measured = {}
    for name in arguments.suites or [*SUITES, *ON_REAL_TABLES]:
        if name in SUITES:
            real = [str(arguments.real / "data")] if arguments.real and name in ("spark", "features") else []
            for section, rows in run_suite([*SUITES[name], *real], arguments.only).items():
                measured[section] = rows
                publish(section, table_of(rows))
        elif arguments.real:
            peers_file = arguments.real / "expected" / "peer-accuracy.csv"
            publish(name, ON_REAL_TABLES[name](arguments.real / "data", peers_file))
    if not arguments.only and measured.keys() >= summary.SECTIONS:
        rows = summary.leading_rows(measured)
        publish("summary", table_of(rows))
        summary.draw_chart(rows)


if __name__ == "__main__":
    main()
