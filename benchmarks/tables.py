"""Generated Parquet tables with a planted signal, and noise in both the labels and most columns."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

FOLDER = Path(__file__).parent / "data"
LABEL = "label"
_ROWS_A_FILE = 1_000_000


@dataclass(frozen=True)
class Table:
    rows: int
    text: int = 0
    numeric: int = 0
    classes: int = 3  # 0 for regression.
    many_values: int = 0  # The categories of the first two text columns, of which the first has signal.
    null_share: float = 0.0
    skewed: bool = False  # Zipf categories, log-normal numbers and a rare class.
    seed: int = 0

    def __str__(self):
        rows = f"{self.rows / 1e6:g}M" if self.rows >= 1e6 else f"{self.rows:,}"
        kinds = " + ".join(
            f"{n:,} {kind}" for n, kind in ((self.text, "text"), (self.numeric, "numeric")) if n
        )
        traits = {
            f"{self.classes} classes": self.classes not in (0, 3),
            f"{self.many_values:,} categories": self.many_values,
            f"{self.null_share:.0%} null": self.null_share,
            "skewed": self.skewed,
        }
        return ", ".join([f"{rows} x {kinds}", *(trait for trait, holds in traits.items() if holds)])

    @property
    def test(self):
        """Other rows of the same distribution."""
        return replace(self, rows=200_000 if self.text + self.numeric < 100 else 50_000, seed=1)

    @property
    def warm_up(self):
        return replace(self, rows=min(self.rows, 4_000_000 // (self.text + self.numeric)), seed=2)

    @property
    def path(self):
        """A folder of at least two files, written on first use."""
        folder = FOLDER / "-".join(str(value) for value in vars(self).values())
        if not folder.exists():
            temporary = folder.with_name(folder.name + "-partial")
            temporary.mkdir(parents=True, exist_ok=True)
            cells_a_file = 20 * _ROWS_A_FILE
            n_files = 2 * -(-self.rows * (self.text + self.numeric) // (2 * cells_a_file))
            for part in range(n_files):
                rows = self.rows * (part + 1) // n_files - self.rows * part // n_files
                pq.write_table(
                    self._generate(rows, part), temporary / f"{part:04}.parquet", store_schema=False
                )
            temporary.rename(folder)
        return str(folder)

    def _generate(self, rows, part):
        plan, random = np.random.default_rng(99), np.random.default_rng([self.seed, part])
        columns, effects = {}, {"text": [], "numeric": []}
        for place in range(self.text):
            count = self.many_values if self.many_values and place < 2 else 2 + (place * 7 + 3) % 11
            if self.skewed:
                shares = 1 / np.arange(1, count + 1) ** 2
                codes = random.choice(count, rows, p=shares / shares.sum())
            else:
                codes = random.integers(0, count, rows)
            names = [f"{'abcdefgh'[value % 8] * (2 + value % 5)}_{value}" for value in range(count)]
            columns[f"t{place}"] = pa.DictionaryArray.from_arrays(self._with_gaps(codes, random), names)
            if place < 6 and not (self.many_values and place == 1):
                effects["text"].append((plan.normal(size=count)[codes], columns[f"t{place}"]))
        for place in range(self.numeric):
            normal = random.normal(size=rows)
            values = np.exp(2 * normal) if self.skewed else normal
            columns[f"n{place}"] = self._with_gaps(
                np.round(values * 10).astype(int) if place % 4 == 3 else values, random
            )
            if place < 6:
                effects["numeric"].append(
                    (np.sin(2 * normal) * 1.4 if place % 2 else normal, columns[f"n{place}"])
                )
        mixed = [each for place in range(6) for kind in effects.values() for each in kind[place : place + 1]][
            :6
        ]
        signals = [effect * cells.is_valid().to_numpy(zero_copy_only=False) for effect, cells in mixed]
        score = (
            sum(signal * 0.75**place for place, signal in enumerate(signals)) + signals[0] * signals[2] / 2
        )
        score = score + random.normal(size=rows) * score.std() / 4
        return pa.table({**columns, LABEL: self._labels(score, random)})

    def _with_gaps(self, values, random):
        return pa.array(
            values, mask=random.random(len(values)) < self.null_share if self.null_share else None
        )

    def _labels(self, score, random):
        if not self.classes:
            return score
        cuts = [0.97] if self.skewed else np.arange(1, self.classes) / self.classes
        labels = np.searchsorted(np.quantile(score, cuts), score)
        redrawn = random.random(len(labels)) < 0.1
        labels[redrawn] = random.permutation(labels[redrawn])
        return pa.DictionaryArray.from_arrays(labels, [f"class_{label}" for label in range(self.classes)])


class JoinedTable(Table):
    """On Spark it is read through a join that shuffles its rows, and a filter."""

    def __str__(self):
        return f"{super().__str__()}, from a join and a filter"


@dataclass(frozen=True)
class RealTable:
    """A CSV with text, gaps and classes. Every fifth row is a test row."""

    file: Path
    label: str
    is_test: bool = False
    classes = null_share = True
    many_values = 64

    def __str__(self):
        return self.file.stem

    @property
    def test(self):
        return replace(self, is_test=True)

    @property
    def warm_up(self):
        return self

    @property
    def path(self):
        frame = pd.read_csv(self.file).rename(columns={self.label: LABEL})
        path = FOLDER / f"{self}-{'test' if self.is_test else 'train'}.parquet"
        FOLDER.mkdir(exist_ok=True)
        if not path.exists():
            frame[(frame.index % 5 == 0) == self.is_test].to_parquet(path, index=False)
        return str(path)


MILLION = 1_000_000
TEXT_10M, TEXT_1M = Table(10 * MILLION, text=20), Table(MILLION, text=20)
MIXED_4M, MIXED_1M = Table(4 * MILLION, 10, 10), Table(MILLION, 10, 10)
NUMERIC_1M = Table(MILLION, numeric=20)
REGRESSION_4M = Table(4 * MILLION, 10, 10, classes=0)
SHAPES = [
    NUMERIC_1M,
    Table(MILLION // 4, 250, 250),
    Table(MILLION, 10, 10, many_values=10_000),
    Table(MILLION, 10, 10, classes=50),
    Table(MILLION, 10, 10, null_share=0.8),
    Table(MILLION, 10, 10, classes=2, skewed=True),
]
