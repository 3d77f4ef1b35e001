"""Jing and Zhu's experiment on Semeion, and the same subspaces on a table that is nearly all noise.

    python -m benchmarks.subspaces SEMEION_CSV

Writes docs/subspaces.png, and the tables of docs/forests.md.
"""

import argparse
import itertools

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import id3sql
from benchmarks.pages import DOCS, markdown_table, replace_section
from id3sql.core.options import CHOICES

SUBSPACES = CHOICES["subspace"]
SIZES, SHARES = (10, 50, 100), ("sqrt", 0.1, 0.5, 0.8)
COLOURS = ("#000000", "#56B4E9", "#009E73", "#E69F00", "#D55E00")  # Okabe and Ito's.


def mostly_noise(seed, n_rows=2000):
    """Ten of 200 columns decide the label: six each by itself, and four only in pairs."""
    random = np.random.default_rng(seed)
    cells = random.normal(size=(n_rows, 200))
    score = cells[:, :6].sum(axis=1) + cells[:, 6] * cells[:, 7] + cells[:, 8] * cells[:, 9]
    return pd.DataFrame(cells).add_prefix("x").assign(label=score + random.normal(size=n_rows) / 2 > 0)


def run(table_of, label, n_splits, sizes, shares):
    rows = []
    for split in range(n_splits):
        table = table_of(split)
        train = table.sample(frac=0.7, random_state=split)
        test = table.drop(train.index)
        for subspace, size, share in itertools.product(SUBSPACES, sizes, shares):
            forest = id3sql.fit_forest(
                train,
                label,
                n_estimators=size,
                max_features=share,
                subspace=subspace,
                random_state=split,
                strategy="kernel",
                progress=False,
            )
            scores = {"test": 100 * forest.evaluate(test).accuracy, "out-of-bag": 100 * forest.oob_score}
            rows.append({"split": split, "subspace": subspace, "trees": size, "share": str(share), **scores})
    return pd.DataFrame(rows)


def summary(results):
    """Mean and standard error over the splits, as test / out-of-bag."""
    grouped = results.groupby(["trees", "share", "subspace"], sort=False)[["test", "out-of-bag"]]
    means, errors = grouped.mean(), grouped.sem()
    cells = (means.map("{:.1f}".format) + errors.map(" ± {:.1f}".format)).agg(" / ".join, axis=1)
    settings = results[["trees", "share"]].drop_duplicates().to_numpy()
    rows = [[trees, share, *(cells[trees, share, each] for each in SUBSPACES)] for trees, share in settings]
    return markdown_table(["trees", "share", *SUBSPACES], rows)


def plot(results, path):
    figure = Figure(figsize=(11, 6), layout="constrained")
    axes = figure.subplots(2, len(SHARES), sharex=True, sharey=True)
    for (row, measure), (column, share) in itertools.product(
        enumerate(("test", "out-of-bag")), enumerate(SHARES)
    ):
        for offset, (subspace, colour) in enumerate(zip(SUBSPACES, COLOURS, strict=True)):
            chosen = results[(results["share"] == str(share)) & (results["subspace"] == subspace)]
            scores = chosen.groupby("trees")[measure]
            axes[row, column].errorbar(
                np.array(SIZES) + offset - 2,
                scores.mean(),
                scores.sem(),
                color=colour,
                marker=".",
                capsize=2,
                label=subspace,
            )
        axes[row, column].set(title=f"{measure}, max_features={share}", xticks=SIZES)
        axes[row, column].grid(alpha=0.3)
    figure.supxlabel("trees")
    figure.supylabel("accuracy on Semeion, % (mean and standard error)")
    axes[0, 0].legend()
    figure.savefig(path, dpi=80)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("semeion_csv")
    parser.add_argument("--splits", type=int, default=10)
    arguments = parser.parse_args()
    semeion = pd.read_csv(arguments.semeion_csv)
    on_semeion = run(lambda split: semeion, "digit", arguments.splits, SIZES, SHARES)
    plot(on_semeion, DOCS / "subspaces.png")
    replace_section("forests.md", "semeion", summary(on_semeion))
    replace_section(
        "forests.md", "noise", summary(run(mostly_noise, "label", arguments.splits, [100], ["sqrt"]))
    )
