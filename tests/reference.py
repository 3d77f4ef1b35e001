"""A naive learner and predictor: recursive, row by row, and sharing no code with id3sql.

It follows the documented rules of the trees, for tables whose numbers have at most `max_bins` values.
"""

import datetime
import math
from dataclasses import dataclass, field
from statistics import NormalDist
from typing import Any, NamedTuple

TIE = 1e-9
SURPRISE = 5


class Row(NamedTuple):
    cells: dict
    label: Any
    weight: float


@dataclass
class Split:
    feature: str
    branches: list  # The values of each branch; None is the missing one.
    shape: str  # "threshold", "sets" or "values".
    pools: bool = False
    gain: float = 0.0


@dataclass
class Node:
    size: float
    counts: dict
    prediction: Any
    split: Split | None = None
    children: list = field(default_factory=list)

    @property
    def threshold(self):
        low, high = ([value for value in branch if value is not None] for branch in self.split.branches)
        if not high:
            return None
        if isinstance(low[0], datetime.date):
            return max(low) + (min(high) - max(low)) // 2
        return (max(low) + min(high)) / 2


def size(rows):
    return sum(row.weight for row in rows)


def in_order(values):
    return sorted(values, key=lambda value: (value is not None, value))


class Learner:
    def __init__(
        self,
        table,
        label,
        *,
        algorithm="id3",
        task="classification",
        criterion=None,
        categorical=(),
        weight=None,
        class_weight=None,
        max_depth=math.inf,
        min_samples_leaf=None,
        min_gain=None,
        prune="none",
    ):
        self.regression = task == "regression"
        self.algorithm = "cart" if self.regression else algorithm
        self.criterion = criterion or ("gini" if self.algorithm == "cart" else "entropy")
        self.max_depth, self.min_gain = max_depth, min_gain
        least = min_samples_leaf or (2 if algorithm == "c45" else 1)
        self.least = least if least > 1 else 0
        self.features = [name for name in table.column_names if name not in (label, weight)]
        rows = [Row(each, each[label], each[weight] if weight else 1) for each in table.to_pylist()]
        self.rows = [row for row in rows if row.label is not None and row.weight > 0]
        self.clumping = 1
        if any(row.weight % 1 for row in self.rows):
            self._rescale_weights()
        values = {name: {row.cells[name] for row in self.rows} - {None} for name in self.features}
        self.n_categories = {
            name: len(found)
            for name, found in values.items()
            if name in categorical or all(isinstance(value, str | bool) for value in found)
        }
        self.classes = [] if self.regression else sorted({row.label for row in self.rows})
        self.steer = self._class_weights(class_weight)
        self.root = self.grow(self.rows, 0)
        if prune == "error":
            self.prune_by_errors(self.root)

    def _rescale_weights(self):
        mean = size(self.rows) / len(self.rows)
        self.clumping = round(sum((row.weight / mean) ** 2 for row in self.rows) / len(self.rows), 3)
        self.rows = [row._replace(weight=round(row.weight / mean * 2**20) / 2**20) for row in self.rows]

    def _class_weights(self, given):
        totals = self.counts(self.rows)
        if given == "balanced":
            given = {label: 1 / total for label, total in totals.items()}
        raw = {label: (given or {}).get(label, 1) for label in self.classes}
        steered = sum(raw[label] * totals[label] for label in raw)
        return {label: each * size(self.rows) / steered for label, each in raw.items()}

    def counts(self, rows):
        counts = dict.fromkeys(self.classes, 0)
        for row in rows if self.classes else ():
            counts[row.label] += row.weight
        return counts

    def steered(self, counts):
        return [count * self.steer[label] for label, count in counts.items()]

    def mass(self, rows):
        return size(rows) if self.regression else sum(self.steered(self.counts(rows)))

    def mean(self, rows):
        return math.fsum(row.weight * row.label for row in rows) / size(rows)

    def variance(self, rows):
        mean = self.mean(rows)
        return sum(row.weight * (row.label - mean) ** 2 for row in rows) / size(rows)

    def impurity(self, rows):
        if self.regression:
            return self.variance(rows)
        steered = self.steered(self.counts(rows))
        shares = [count / sum(steered) for count in steered if count]
        if self.criterion == "gini":
            return 1 - sum(share**2 for share in shares)
        return -sum(share * math.log2(share) for share in shares)

    def leaf(self, rows):
        counts = self.counts(rows)
        if self.regression:
            return Node(size(rows), counts, self.mean(rows))
        steered = self.steered(counts)
        first_best = next(place for place, each in enumerate(steered) if math.isclose(each, max(steered)))
        return Node(size(rows), counts, self.classes[first_best])

    def grow(self, rows, depth):
        node = self.leaf(rows)
        if depth < self.max_depth and len({row.label for row in rows}) > 1:
            node.split = self.choose(rows)
        if node.split:
            parts = self.divide(rows, node.split)
            node.children = [self.grow(part, depth + 1) for part in parts]
            if node.split.pools:
                node.children[-1] = self.leaf(parts[-1])
        return node

    def divide(self, rows, split):
        return [
            [row for row in rows if row.cells[split.feature] in each] for each in map(set, split.branches)
        ]

    def groups(self, rows, feature):
        groups = {}
        for row in rows:
            groups.setdefault(row.cells[feature], []).append(row)
        return {value: groups[value] for value in in_order(groups)}

    def choose(self, rows):
        tie, merits = TIE * self.impurity(rows), []
        for split in filter(None, (self.best_split(rows, feature) for feature in self.features)):
            merit, groups = split.gain, self.groups(rows, split.feature)
            if self.n_categories.get(split.feature, 0) > 64:
                merit *= self.share_beyond_chance(rows, groups.values())
            if self.algorithm == "c45" and split.shape == "threshold":
                merit -= math.log2(len(groups) - 1) / size(rows)
            if merit > tie:
                merits.append((merit, split))
        if not merits:
            return None
        if self.algorithm == "c45":
            average = sum(merit for merit, _ in merits) / len(merits)
            merits = [
                (merit / self.split_info(rows, split), split)
                for merit, split in merits
                if merit >= average - tie
            ]
        best = max(merit for merit, _ in merits)
        split = next(split for merit, split in merits if merit >= best - tie)
        return split if self.gains_enough(rows, split) else None

    def best_split(self, rows, feature):
        impurity, mass, allowed = self.impurity(rows), self.mass(rows), []
        for split in self.candidates(feature, self.groups(rows, feature)):
            parts = self.divide(rows, split)
            if sum(size(part) >= self.least for part in parts) >= 2:
                split.gain = impurity - sum(self.mass(part) * self.impurity(part) for part in parts) / mass
                allowed.append(split)
        best = max((split.gain for split in allowed), default=0)
        return next((split for split in allowed if split.gain >= best - TIE * impurity), None)

    def candidates(self, feature, groups):
        """In the order in which they win ties."""
        if feature not in self.n_categories:
            return [Split(feature, sides, "threshold") for sides in self.cuts(groups)]
        if self.algorithm == "cart":
            pairs = sorted(self.pairs_of_sets(groups), key=lambda sides: len(sides[0]))
            return [Split(feature, sides, "sets") for sides in pairs]
        large = [[value] for value, rows in groups.items() if size(rows) >= self.least]
        small = [value for value, rows in groups.items() if size(rows) < self.least]
        return [Split(feature, large + [small] * bool(small), "values", pools=bool(small))]

    def cuts(self, groups):
        numbers, missing = [value for value in groups if value is not None], [None] * (None in groups)
        for count in range(1, len(numbers)):
            yield [numbers[:count], numbers[count:] + missing]
            if missing:
                yield [numbers[:count] + missing, numbers[count:]]
        if numbers and missing:
            yield [numbers, missing]

    def pairs_of_sets(self, groups):
        values = list(groups)
        if len(self.classes) > 2 and len(values) <= 8:
            for bits in range(1, 2 ** (len(values) - 1)):
                left = [value for place, value in enumerate(values) if bits >> place & 1]
                yield [left, [value for value in values if value not in left]]
            return
        if self.regression:
            orders = [{value: round(self.mean(rows), 9) for value, rows in groups.items()}]
        else:
            orders = [
                {value: self.counts(rows)[label] / size(rows) for value, rows in groups.items()}
                for label in (self.classes if len(self.classes) > 2 else self.classes[:1])
            ]
        for rates in orders:
            for rate in sorted(set(rates.values()))[:-1]:
                left = [value for value in values if rates[value] <= rate]
                yield [left, [value for value in values if value not in left]]

    def split_info(self, rows, split):
        shares = [self.mass(part) / self.mass(rows) for part in self.divide(rows, split)]
        return -sum(share * math.log2(share) for share in shares)

    def spread(self, rows):
        """The rows times their variance or their Gini impurity."""
        if self.regression:
            return size(rows) * self.variance(rows)
        return size(rows) - sum(count**2 for count in self.counts(rows).values()) / size(rows)

    def share_beyond_chance(self, rows, groups):
        informative = self.spread(rows)
        explained = 1 - sum(map(self.spread, groups)) / informative
        if self.regression:
            informative /= ((max(row.label for row in rows) - min(row.label for row in rows)) / 2) ** 2
        expected = (len(groups) - 1) / max(size(rows) - 1, 1)
        margin = 2 * math.sqrt(SURPRISE * expected / informative) + 2 * SURPRISE / informative
        chance = self.clumping * (expected + margin)
        return (explained - chance) / (1 - chance) / explained if chance < explained else 0

    def gains_enough(self, rows, split):
        impurity = self.impurity(rows)
        if self.min_gain is not None or self.algorithm != "id3":
            return split.gain >= (self.min_gain or 0) - TIE * impurity
        freedom = (len(split.branches) - 1) * (len({row.label for row in rows}) - 1)
        cuts = sum(map(len, split.branches)) - 1 if split.shape == "threshold" else 1
        surprise = SURPRISE + math.log(len(self.features) * cuts)
        chance = freedom + 2 * math.sqrt(freedom * surprise) + 2 * surprise
        chance *= (
            self.clumping
            * sum(row.weight * self.steer[row.label] ** 2 for row in self.rows)
            / size(self.rows)
        )
        return split.gain >= 0.01 * impurity or 2 * math.log(2) * size(rows) * split.gain > chance

    def prune_by_errors(self, node):
        """Quinlan's rule, without subtree raising. Returns the estimated errors of what is left."""
        steered = self.steered(node.counts)
        errors = sum(steered) - max(steered)
        as_leaf = errors + added_errors(sum(steered), errors)
        as_tree = sum(map(self.prune_by_errors, node.children)) if node.children else math.inf
        if as_leaf <= as_tree + 0.1:
            node.split, node.children = None, []
            return as_leaf
        return as_tree


def added_errors(rows, errors, confidence=0.25):
    """C4.5's AddErrs."""
    if errors < 1:
        if_none = rows * (1 - confidence ** (1 / rows))
        return if_none + errors * (added_errors(rows, 1) - if_none)
    if errors + 0.5 >= rows:
        return max(rows - errors, 0)
    z, rate = NormalDist().inv_cdf(1 - confidence), (errors + 0.5) / rows
    root = math.sqrt(rate / rows - rate**2 / rows + z**2 / (4 * rows**2))
    return rows * (rate + z**2 / (2 * rows) + z * root) / (1 + z**2 / rows) - errors


def stop_of(node, cells):
    """The node where a row stops."""
    if node.split is None:
        return node
    value = cells[node.split.feature]
    if node.split.shape == "threshold" and value is not None:
        return stop_of(node.children[node.threshold is not None and value > node.threshold], cells)
    for branch, child in zip(node.split.branches, node.children, strict=True):
        if value in branch:
            return stop_of(child, cells)
    if node.split.shape == "values":
        return node
    return stop_of(max(node.children, key=lambda child: child.size), cells)
