"""What training asks of a backend: a profile, the best splits of the open nodes, and statistics by node."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from id3sql.backends.held_out_errors import HeldOutErrors
from id3sql.backends.level import GrowerConfig, Level, OpenNodes
from id3sql.core.data.columns import to_numpy
from id3sql.core.data.sampling import Fold, Sample, folds
from id3sql.core.data.training_table import TrainingTable
from id3sql.core.model.constraints import check_monotone, positive_index
from id3sql.core.model.metrics import MetricAccumulator
from id3sql.core.model.nodes import Nodes
from id3sql.core.options import Options
from id3sql.core.progress import Progress
from id3sql.core.sql.query_log import QueryLog
from id3sql.queries.results import FinalSelect

# A statement's rows, by column, with 0 for NULL. `node` is an index among the open nodes, `feature` one among
# the features, and `value` a code. The count columns end in a class's index: n_0, all_0.
LevelResult = dict[str, np.ndarray]


@dataclass(frozen=True)
class FitContext:
    options: Options
    progress: Progress
    log: QueryLog = field(default_factory=QueryLog)  # The statements that split nodes.
    supporting_log: QueryLog = field(default_factory=QueryLog)  # Those that profile, check or evaluate.
    notes: list[str] = field(default_factory=list)


class Backend(ABC):
    def __init__(self, table: TrainingTable, context: FitContext) -> None:
        self.table, self.context = table, context

    @abstractmethod
    def score_level(self, level: Level, final: FinalSelect, purpose: str, **measures: bool) -> LevelResult:
        """Count the open nodes' rows and score every split, in one statement that ends in `final`."""

    @abstractmethod
    def sums_by_node(self, trees: Sequence[Nodes], samples: Sequence[Sample]) -> list[np.ndarray]:
        """For each tree, the rows that its sample held out, by the node where they stop.

        A node has the weight of each class and then of no class; or the weight, and the sum and the sum of
        squares about the table's mean.
        """

    @abstractmethod
    def test_metrics(self, trees: Sequence[Nodes], samples: Sequence[Sample]) -> list[MetricAccumulator]:
        """How well each tree predicts its sample's test rows."""

    @abstractmethod
    def held_out_errors(self, trees: Sequence[Nodes], samples: Sequence[Sample]) -> HeldOutErrors:
        """Of regression trees, each on its sample's test rows."""

    @abstractmethod
    def code_counts(self, features: Sequence[int]) -> list[np.ndarray]:
        """For each of these features, the weight of the rows by code. Ask after the trees have grown."""

    @abstractmethod
    def class_totals(self) -> np.ndarray: ...

    @abstractmethod
    def group_draws(self, salt: int) -> np.ndarray:
        """For a table with few groups: each group's random number, from 0 to 1, which picks its fold."""

    @property
    def n_unweighted(self) -> int:
        """The rows that the backend holds."""
        return self.table.mapper.n_rows

    def fits_kernel(self, config: GrowerConfig, nodes: OpenNodes) -> np.ndarray:
        """Which of the nodes `grow_subtrees` should finish. A backend without the kernel takes none."""
        return np.zeros(len(nodes), bool)

    def grow_subtrees(self, level: Level) -> list[tuple[np.ndarray, Nodes]]:
        """For `Nodes.attach`: some of the open nodes, and the whole subtrees that they grew into."""
        raise NotImplementedError

    def folds(self, bounds: Sequence[float], salt: int) -> list[Fold]:
        return folds(bounds, salt, self.group_draws(salt) if self.table.n_groups else None)

    @functools.cached_property
    def totals(self) -> np.ndarray:
        """The stats of a leaf that holds the whole table."""
        mapper = self.table.mapper
        return (
            self.class_totals()
            if mapper.n_classes
            else np.array([mapper.total_weight, mapper.target_mean, 0])
        )

    @functools.cached_property
    def options(self) -> Options:
        """The fit's, checked against the table. `positive` is text, and is set if `monotone` needs it."""
        options, mapper = self.context.options, self.table.mapper
        check_monotone(options, mapper.label, mapper.features)
        if options.regression or (options.positive is None and not options.monotone):
            return options
        positive = positive_index(options, mapper.label, lambda: self.totals) or 0
        return replace(options, positive=str(mapper.label.values[positive]))

    @functools.cached_property
    def class_weights(self) -> np.ndarray:
        """With mean 1 over the rows."""
        given, mapper = self.context.options.class_weight, self.table.mapper
        weights = np.ones(mapper.n_classes)
        if given is None:
            return weights
        if isinstance(given, str):
            weights /= self.totals
        else:
            for label, weight in given.items():
                weights[mapper.label.index_of(label, "class_weight")] = weight
        return weights * self.totals.sum() / (weights * self.totals).sum()


def result_column(rows: pa.Table, name: str) -> np.ndarray:
    """A column of numbers or truth values, with 0 for NULL."""
    array = rows[name].combine_chunks()
    if pa.types.is_boolean(array.type):
        return to_numpy(array.cast(pa.uint8())).view(bool)
    return to_numpy(array.cast(pa.int64() if pa.types.is_integer(array.type) else pa.float64()))
