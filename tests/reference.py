"""A naive learner and predictor: recursive, row by row, and sharing no code with id3sql.

It follows the documented rules of the trees, for tables whose numbers have at most `max_bins` values.
"""

import datetime
import math
from dataclasses import dataclass, field
from statistics import NormalDist
from typing import Any, NamedTuple

TIE = 1e-9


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
    signal_share: float = 0.0


@dataclass
class Node:
    size: float
    counts: dict
    prediction: Any
    split: Split | None = None
    children: list = field(default_factory=list)
    probabilities: dict = field(default_factory=dict)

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
        frequency=None,
        design_effect=1,
        class_weight=None,
        max_depth=math.inf,
        min_samples_leaf=None,
        min_gain=None,
        prune="none",
    ):
        """`design_effect` is the model's own, which test_held_out.py checks."""
        self.regression = task == "regression"
        self.algorithm = "cart" if self.regression else algorithm
        self.criterion = criterion or ("gini" if self.algorithm == "cart" else "entropy")
        self.max_depth, self.min_gain = max_depth, min_gain
        least = min_samples_leaf or (2 if algorithm == "c45" else 1)
        self.least = least if least > 1 else 0
        self.features = [name for name in table.column_names if name not in (label, weight, frequency)]
        rows = [Row(each, each[label], each.get(weight or frequency, 1)) for each in table.to_pylist()]
        self.rows = [row for row in rows if row.label is not None and row.weight > 0]
        self.design_effect = design_effect
        if weight:
            self._rescale_weights()
        values = {name: {row.cells[name] for row in self.rows} - {None} for name in self.features}
        self.n_categories = {
            name: len(found)
            for name, found in values.items()
            if name in categorical or all(isinstance(value, str | bool) for value in found)
        }
        self.classes = [] if self.regression else sorted({row.label for row in self.rows})
        self.steer = self._class_weights(class_weight)
        self.root = self.grow(self.rows, 0, None)
        self.root.probabilities = {label: count / self.root.size for label, count in self.root.counts.items()}
        if self.classes:
            self.smooth(self.root)
        if prune == "error":
            self.prune_by_errors(self.root)
        elif prune == "mdl":
            self.stop_early(self.root, 0)
            self.prune_by_description(self.root, self.root)
        if self.classes:
            self.settle_class(self.root)

    def _rescale_weights(self):
        mean = size(self.rows) / len(self.rows)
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

    def grow(self, rows, depth, above):
        node = self.leaf(rows)
        if depth < self.max_depth and len({row.label for row in rows}) > 1:
            node.split = self.choose(rows, above)
        if node.split:
            parts = self.divide(rows, node.split)
            node.children = [self.grow(part, depth + 1, node.split) for part in parts]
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

    def choose(self, rows, above):
        tie, merits = TIE * self.impurity(rows), []
        for split in filter(None, (self.best_split(rows, feature) for feature in self.features)):
            merit, groups = split.gain, self.groups(rows, split.feature)
            if self.penalty(split.feature):
                inherited = above.signal_share if above and above.feature == split.feature else 0
                split.signal_share = max(self.signal_share(rows, groups.values()), inherited)
                merit *= self.trusted_share(split)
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
        return split if split.gain >= (self.min_gain or 0) - tie else None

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

    def penalty(self, feature):
        return min(max(self.n_categories.get(feature, 0) - 10, 0) / 10, 1)

    def trusted_share(self, split):
        return 1 - self.penalty(split.feature) * (1 - split.signal_share)

    def squared_distances(self, rows):
        """A function that gives a row's squared distance from the mean or the class rates of `rows`."""
        if self.regression:
            mean = self.mean(rows)
            return lambda row: (row.label - mean) ** 2
        rates = {label: count / size(rows) for label, count in self.counts(rows).items()}
        return lambda row: sum(((row.label == label) - rate) ** 2 for label, rate in rates.items())

    def signal_share(self, rows, groups):
        n_rows, freedom, distance = size(rows), len(groups) - 1, self.squared_distances(rows)
        explained = self.spread(rows) - sum(map(self.spread, groups))
        thinness = self.design_effect * freedom / max(n_rows - 1, 1)
        if thinness >= 1:
            return 0
        own = sum(sum(row.weight * distance(row) for row in group) / size(group) for group in groups)
        deviation = self.design_effect * math.sqrt(2 * freedom * (1 - thinness)) * self.spread(rows) / n_rows
        chance = thinness * n_rows * own / len(groups) + 2 * deviation
        return 1 - chance / explained if explained > chance else 0

    def prior_under(self, node):
        root = self.root.probabilities
        return {label: 0.95 * each + 0.05 * root[label] for label, each in node.probabilities.items()}

    def smooth(self, node):
        for child, branch in zip(node.children, node.split.branches if node.split else (), strict=True):
            trusted, n_values = max(self.trusted_share(node.split), 1e-9), sum(map(len, node.split.branches))
            least = 2 * self.design_effect + len(branch) * node.size / n_values * (1 - trusted) / trusted
            estimates = {}
            for label, prior in self.prior_under(node).items():
                is_scarce = child.counts[label] < child.size * prior * (1 - TIE)
                rows = max(least, self.design_effect / prior) if is_scarce else least
                estimates[label] = (child.counts[label] + rows * prior) / (child.size + rows)
            child.probabilities = {label: each / sum(estimates.values()) for label, each in estimates.items()}
            self.smooth(child)

    def settle_class(self, node):
        """The class with the most rows wins, then the most probable; and it must stay the most probable."""
        rates = {label: count / node.size for label, count in node.counts.items()}
        by_rate, by_value = (
            dict(zip(rates, self.steered(each), strict=True)) for each in (rates, node.probabilities)
        )
        tied = [label for label in rates if math.isclose(by_rate[label], max(by_rate.values()))]
        best = max(by_value[label] for label in tied)
        top = node.prediction = next(label for label in tied if math.isclose(by_value[label], best))
        kept = 1
        for other in set(rates) - set(tied):
            lead, smoothed_lead = by_rate[top] - by_rate[other], by_value[top] - by_value[other]
            if smoothed_lead < lead:
                kept = min(kept, 0.9 * lead / (lead - smoothed_lead))
        node.probabilities = {
            label: rate + kept * (node.probabilities[label] - rate) for label, rate in rates.items()
        }
        for child in node.children:
            self.settle_class(child)

    def likelihood_gain(self, node):
        def log_likelihood(each):
            return sum(count * math.log(count / each.size) for count in each.counts.values() if count)

        return (sum(map(log_likelihood, node.children)) - log_likelihood(node)) / self.design_effect

    def split_cost(self, split):
        n_values = sum(map(len, split.branches))
        ways = {"values": 1, "threshold": n_values - 1, "sets": 2 ** (n_values - 2)}[split.shape]
        return math.log(len(self.features) * ways)

    def random_effects_saving(self, node):
        share = node.split.signal_share
        if not share:
            return -math.inf
        return self.likelihood_gain(node) * (share + (1 - share) * math.log(1 - share)) - math.log(
            len(self.features)
        )

    def stop_early(self, node, unpaid_branches):
        if not node.split:
            return
        n_rates = (len(node.children) - 1) * (sum(map(bool, node.counts.values())) - 1)
        saving = self.likelihood_gain(node) - self.split_cost(node.split) - n_rates
        unpaid = max(saving, self.random_effects_saving(node)) <= math.log(max(unpaid_branches - 1, 1))
        for child in node.children:
            if unpaid and unpaid_branches:
                child.split, child.children = None, []
            self.stop_early(child, len(node.children) * unpaid)

    def leaf_cost(self, node, parent):
        counts = {label: count / self.design_effect for label, count in node.counts.items()}
        prior = self.prior_under(parent)
        terms = (
            math.lgamma(prior[label] + count) - math.lgamma(prior[label]) for label, count in counts.items()
        )
        return math.lgamma(1 + sum(counts.values())) - sum(terms)

    def prune_by_description(self, node, parent):
        """Returns what the subtree that is left saves."""
        if not node.split:
            return 0
        saving = self.leaf_cost(node, parent) - sum(self.leaf_cost(child, node) for child in node.children)
        saving = min(saving, self.likelihood_gain(node) - (len(node.children) - 1) / 2)
        saving = max(saving - self.split_cost(node.split), self.random_effects_saving(node))
        saving += sum(self.prune_by_description(child, node) for child in node.children)
        if saving <= 1e-5:
            node.split, node.children = None, []
        return max(saving, 0)

    def prune_by_errors(self, node):
        """Quinlan's rule, without subtree raising. Returns the estimated errors of what is left."""
        steered = [count / self.design_effect for count in self.steered(node.counts)]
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
