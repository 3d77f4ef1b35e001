"""Fitted models as plain data. The classes in api/ add the methods that users call."""

from __future__ import annotations

import functools
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from id3sql.core.data.bins import Feature
from id3sql.core.data.columns import restore
from id3sql.core.data.file_options import NO_DEFAULTS, FileDefaults
from id3sql.core.model.baseline import Baseline
from id3sql.core.model.conditions import Condition, condition_into, rule_words
from id3sql.core.model.constraints import positive_index
from id3sql.core.model.ensemble import Ensemble
from id3sql.core.model.intervals import Intervals
from id3sql.core.model.metrics import Scores
from id3sql.core.model.nodes import LEAF, MEAN, VARIANCE, Nodes, importances_of
from id3sql.core.model.outputs import decide
from id3sql.core.model.search import Search
from id3sql.core.options import Options
from id3sql.core.sql.query_log import Query


@dataclass(frozen=True)
class Summary:
    """What happened in a fit. `notes` and `seconds` depend on where it ran, and are not saved."""

    n_rows: int
    n_unlabelled: int
    left_out: dict[str, str]  # The reason, by column.
    splits_by_sql: int  # Both counted before pruning.
    splits_by_kernel: int
    leaves_grown: int
    pruning: str
    one_leaf_reason: str = ""
    weight_scale: float | None = None  # What sampling weights were multiplied by.
    design_effect: float = 1.0  # How many of these rows tell as much as one independent row.
    copies: float = 1.0  # How often a join or the like had repeated the average row.
    notes: tuple[str, ...] = ()
    seconds: float | None = None


@dataclass(eq=False, repr=False)
class FittedModel:
    learner: ClassVar[str]  # "tree", "forest" or "boosting".

    features: list[Feature]  # All that the fit could split on, used or not.
    label: Feature
    label_type: pa.DataType
    class_weights: np.ndarray  # Empty for regression.
    nodes_by_tree: list[Nodes]
    options: Options
    summary: Summary
    queries: list[Query] = field(default_factory=list)  # The statements that split nodes.
    held_out: Scores | None = None  # From cv or holdout; for a forest, out of the bag.
    file_defaults: FileDefaults = NO_DEFAULTS
    # Those that profiled, checked or evaluated in place. They are not saved.
    supporting_queries: list[Query] = field(default_factory=list)
    intervals: Intervals | None = field(default=None, kw_only=True)
    baseline: Baseline | None = field(default=None, kw_only=True)
    search: Search | None = field(default=None, kw_only=True)  # If `tune` chose the options.

    @functools.cached_property
    def classes(self) -> tuple[Any, ...]:
        """In sort order; empty for regression."""
        return () if self.labels is None else tuple(self.labels.to_pylist())

    @property
    def is_forest(self) -> bool:
        return self.learner == "forest"

    @property
    def ensemble(self) -> Ensemble:
        return Ensemble.mean_of(len(self.nodes_by_tree), len(self.classes))

    @property
    def class_shares(self) -> np.ndarray:
        """Of the training rows. A forest knows them through its bootstraps."""
        counts = np.sum([tree.stats[0] for tree in self.nodes_by_tree], axis=0)
        return counts / counts.sum()

    @functools.cached_property
    def positive_index(self) -> int | None:
        """Of the class that pictures, thresholds and reasons are about. None if no class stands out."""
        return positive_index(self.options, self.label, lambda: self.class_shares)

    @property
    def positive(self) -> Any:
        return None if self.positive_index is None else self.classes[self.positive_index]

    @functools.cached_property
    def labels(self) -> pa.Array | None:
        return None if self.label.categories is None else restore(self.label.categories, self.label_type)

    @functools.cached_property
    def used_features(self) -> list[Feature]:
        """Those that a split tests."""
        used = np.unique(np.concatenate([tree.feature for tree in self.nodes_by_tree]))
        return [self.features[index] for index in used[used != LEAF]]

    @property
    def shareable_queries(self) -> list[Query]:
        """For a file or a report, which hold no values of the columns that no split uses."""
        return [query for query in self.queries if query.lists_values_of <= self.column_types.keys()]

    @property
    def column_types(self) -> dict[str, str]:
        """The columns that prediction needs."""
        return {feature.name: feature.type for feature in self.used_features}

    @functools.cached_property
    def importances(self) -> np.ndarray:
        """Each feature's share of the impurity that the splits remove, in the order of `features`."""
        return importances_of(self.nodes_by_tree, self.class_weights, len(self.features))


@dataclass(eq=False, repr=False)
class FittedTree(FittedModel):
    learner = "tree"

    # In a forest, its counts are those of a bootstrap, and its nodes tried only some features.
    in_forest: bool = False

    @property
    def nodes(self) -> Nodes:
        return self.nodes_by_tree[0]

    @property
    def n_leaves(self) -> int:
        return self.nodes.n_leaves

    @property
    def depth(self) -> int:
        return len(self.nodes.levels()) - 1

    @functools.cached_property
    def parents(self) -> np.ndarray:
        return self.nodes.parents()

    @functools.cached_property
    def node_predictions(self) -> np.ndarray:
        """For each node the index of its class, or its value."""
        return decide(self.nodes.values, self.class_weights)

    @functools.cached_property
    def training_score(self) -> float:
        """The accuracy, or R², on the training rows. It flatters the tree; `held_out` does not."""
        nodes, leaves = self.nodes, np.flatnonzero(self.nodes.feature == LEAF)
        if self.classes:
            return float(nodes.stats[leaves, self.node_predictions[leaves]].sum() / nodes.rows[0])
        spread = (nodes.stats[:, VARIANCE] + (nodes.values[:, 0] - nodes.stats[:, MEAN]) ** 2) * nodes.rows
        return float(1 - spread[leaves].sum() / spread[0]) if spread[0] else 1.0

    def condition(self, node: int) -> Condition | None:
        return condition_into(self.features, self.nodes, self.parents[node], node) if node else None

    def path(self, node: int) -> list[int]:
        """The ids from the root down to a node."""
        path = [int(node)]
        while path[-1]:
            path.append(int(self.parents[path[-1]]))
        return path[::-1]

    def features_above(self, node: int) -> list[Feature]:
        """Those that the path to a node tests."""
        return [self.features[index] for index in dict.fromkeys(self.nodes.feature[self.path(node)[:-1]])]

    def conditions(self, node: int) -> list[Condition]:
        """The tests from the root down to a node."""
        return list(map(self._known_condition, self.path(node)[1:]))

    def rule(self, node: int, max_values: int | None = None) -> str:
        """The conditions that lead to a node, merged to one for each column."""
        return rule_words(self.conditions(node), max_values)

    @functools.cached_property
    def _known_condition(self) -> Any:
        return functools.lru_cache(maxsize=2**16)(self.condition)


@dataclass(frozen=True)
class ForestFigures:
    """A score is the accuracy, or R², out of the bag."""

    curve: tuple[tuple[int, float], ...] = ()  # The number of trees, and the score.
    permutation: tuple[float, ...] = ()  # In the order of the features.


@dataclass(eq=False, repr=False)
class FittedForest(FittedModel):
    learner = "forest"
    tree_class: ClassVar[type[FittedTree]] = FittedTree

    figures: ForestFigures = field(default_factory=ForestFigures)

    @functools.cached_property
    def trees(self) -> tuple[Any, ...]:
        shared = (self.features, self.label, self.label_type, self.class_weights)
        blank = replace(self.summary, splits_by_sql=0, splits_by_kernel=0, notes=(), seconds=None)
        return tuple(
            self.tree_class(
                *shared,
                [nodes],
                self.options,
                replace(blank, leaves_grown=nodes.n_leaves),
                file_defaults=self.file_defaults,
                in_forest=True,
            )
            for nodes in self.nodes_by_tree
        )

    @property
    def oob_score(self) -> float | None:
        """The accuracy, or R², out of the bag. `held_out` has the other measures."""
        return self.held_out.score if self.held_out and self.held_out.scope == "out-of-bag" else None


@dataclass(frozen=True)
class BoostingFigures:
    base: tuple[float, ...]  # The raw scores before the first round.
    link: str
    held_out_losses: tuple[float, ...] = ()  # After each round that was tried, from round 0.
    training_losses: tuple[float, ...] = ()  # Likewise, of the rows that those trees learnt from.
    is_refitted: bool = False  # Whether the kept rounds were grown again, on all rows.


@dataclass(eq=False, repr=False)
class FittedBoosting(FittedModel):
    learner = "boosting"

    figures: BoostingFigures = field(kw_only=True)

    @property
    def ensemble(self) -> Ensemble:
        return Ensemble(np.array(self.figures.base), link=self.figures.link)

    @property
    def class_shares(self) -> np.ndarray:
        return self.ensemble.scores(self.ensemble.base[None])[0]

    @property
    def n_rounds(self) -> int:
        """With more than two classes, a round has a tree for each."""
        return len(self.nodes_by_tree) // len(self.figures.base)
