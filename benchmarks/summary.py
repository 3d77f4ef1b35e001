"""The dozen rows that lead docs/benchmarks.md, as a table and as a chart."""

import re

from matplotlib.figure import Figure

from benchmarks.pages import DOCS

# A plain name for each, its section, and a pattern for "work | table | peer". Weak rows stand beside strong.
LEADING = [
    ("Spark: tree, 10M rows of text", "spark", r"ID3, depth 5 \| 10M"),
    ("Spark: tree, 4M mixed rows", "spark", r"CART, depth 10 \| 4M"),
    ("Spark: tree, 1M rows of numbers", "spark", r"CART, depth 8 \| 1M x 20 numeric"),
    ("Spark: forest, 1M rows", "spark", r"20 trees, depth 10 \|"),
    ("Spark: boosting, 1M rows", "boosting-spark", r"1M x 10 text.*MLlib"),
    ("Spark: tuning, 1M rows", "tuning", r"CrossValidator"),
    ("Spark: prediction, 10M rows", "spark-use", r"predict by UDF: ID3"),
    ("Spark: tree by SQL alone, 10M rows", "spark", r"strategy=sql"),
    ("DuckDB: tree by SQL alone, 1M rows", "databases", r"strategy=sql"),
    ("Local: tree, 4M mixed rows", "embedded", r"CART, depth 10 \| 4M.*LightGBM"),
    ("Local: forest, 1M rows", "embedded", r"20 trees, depth 10 \|.*LightGBM"),
    ("Local: boosting, 1M rows", "boosting", r"rounds.*\| 1M x 10 text.*LightGBM"),
]
SECTIONS = {section for _, section, _ in LEADING}
_FASTER, _SLOWER = "#0072B2", "#D55E00"  # Okabe and Ito's.


def leading_rows(sections):
    """`sections` has the rows of every suite, by the name of their section."""
    found = []
    for name, section, pattern in LEADING:
        row = next(row for row in sections[section] if re.search(pattern, _described(row)))
        found.append({"work": name, **{key: row[key] for key in ("peer", "seconds", "peer_seconds")}})
    return found


def draw_chart(rows):
    """On a log scale, so that twice as slow is as far from level as twice as fast."""
    ratios = [row["peer_seconds"] / row["seconds"] for row in rows]
    figure = Figure(figsize=(9, 4.4), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(
        [f"{row['work']} ({row['peer']})" for row in rows],
        [ratio - 1 for ratio in ratios],
        left=1,
        color=[_FASTER if ratio >= 1 else _SLOWER for ratio in ratios],
    )
    axes.bar_label(bars, [f"{ratio:.1f}x" for ratio in ratios], padding=3)
    axes.set(xscale="log", xlim=(min(*ratios, 1) / 1.6, max(ratios) * 1.6))
    axes.set_xlabel("Times as fast as the peer in brackets")
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "speed.png", dpi=90)


def _described(row):
    return f"{row['work']} | {row['table']} | {row.get('peer')}"
