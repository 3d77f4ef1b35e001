"""The binned backend: the kernel counts each partition, SQL scores, and the kernel finishes small nodes."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from id3sql.backends.binned.code_counts import count_codes
from id3sql.backends.binned.counting import LevelCounter
from id3sql.backends.binned.encoding import EncodedRows
from id3sql.backends.binned.engine import Blocks, Engine
from id3sql.backends.binned.held_out_rows import draw_rows, held_out_predictions
from id3sql.backends.binned.scanning import sum_by_node
from id3sql.backends.binned.subtrees import grow_in_tasks, row_budget
from id3sql.backends.held_out_errors import ErrorsInMemory, HeldOutErrors
from id3sql.backends.level import GrowerConfig, Level, OpenNodes
from id3sql.backends.memory import check_histograms, check_statement
from id3sql.backends.protocol import Backend, FitContext, LevelResult, result_column
from id3sql.core.data.bin_mapper import Rows
from id3sql.core.data.sampling import Sample, fold_draws
from id3sql.core.data.training_table import TrainingTable
from id3sql.core.model.metrics import MetricAccumulator, merge_accumulators
from id3sql.core.model.nodes import Nodes, join_nodes
from id3sql.core.model.split_params import MANY_CLASSES
from id3sql.kernel import builder as record
from id3sql.kernel.grower import histogram_bytes
from id3sql.kernel.predictor import Predictor
from id3sql.kernel.router import Router
from id3sql.queries.level import COUNTS_A_TASK
from id3sql.queries.results import FinalSelect, best_splits, best_splits_and_root
from id3sql.queries.score import score_ctes
from id3sql.queries.score_spec import ScoreSpec
from id3sql.queries.statement import statement

# Spark takes half a second to plan and run a level's statement. The driver scores this many counts sooner.
_MAX_COLLECTED_COUNTS = 1_000_000


class BinnedBackend(Backend):
    """With `uses_kernel` False, SQL scores every node."""

    def __init__(
        self, table: TrainingTable, context: FitContext, rows: EncodedRows, uses_kernel: bool
    ) -> None:
        super().__init__(table, context)
        self.rows, self.engine, self.uses_kernel = rows, rows.engine, uses_kernel
        self._first_bin = np.cumsum([0, *(each.n_codes for each in table.mapper.features)], dtype=np.uint32)
        self._code_counts: np.ndarray | None = None  # Of all features, each from its first bin.

    @property
    def n_unweighted(self) -> int:
        return self.rows.n_rows

    def score_level(self, level: Level, final: FinalSelect, purpose: str, **measures: bool) -> LevelResult:
        config = level.config
        check_statement(config.features, config.params, self.context.options.memory)
        counter = LevelCounter(level, self.rows.task_memory)
        engine, counts = self._count_level(counter)
        classes = [str(label) for label in range(config.params.n_classes)]
        spec = ScoreSpec(
            engine.functions,
            config.params,
            config.features,
            feature_literals=[str(index) for index in range(len(config.features))],
            class_literals=classes,
            class_names=classes,
            class_weights=config.class_weights.tolist(),
            values={"value": "value"},
            missing="0",
            parent_splits=level.parent_splits(range(len(level.open))),
            counts_unweighted=True,
            **measures,
        )
        # The root's histogram is that of the whole table, so `code_counts` needs no pass of its own.
        counts_root = final is best_splits and level.open.indices[0] == 0 and config.samples[0].is_whole
        final = best_splits_and_root if counts_root else final
        sql = statement(engine.table_name, score_ctes(spec), final(spec, ["value"]))
        n_tasks = min(math.ceil(counter.n_counts / COUNTS_A_TASK), len(level.open))
        with self.context.log.running(sql, purpose):
            result = engine.query(sql, counts, counter.schema, n_tasks)
        found = {name: result_column(result, name) for name in result.column_names}
        if not counts_root:
            return found
        at_root, wins = found["node"] == 0, found.pop("wins")
        bins = self._first_bin[found["feature"][at_root]] + found["value"][at_root]
        self._code_counts = np.zeros(self._first_bin[-1])
        self._code_counts[bins] = found["n_rows"][at_root]
        return {name: column[wins] for name, column in found.items()}

    def _count_level(self, counter: LevelCounter) -> tuple[Engine, Blocks]:
        """The engine that should run a level's statement, and the counts as it holds them."""
        engine, counts = self.engine, self.rows.blocks.map(counter)
        are_few = counter.max_rows(counts.max_partitions) <= _MAX_COLLECTED_COUNTS
        if engine.local is not engine and are_few and self.context.options.strategy != "sql":
            return engine.local, Blocks(tuple(engine.collect(counts)))
        return engine, counts

    def code_counts(self, features: Sequence[int]) -> list[np.ndarray]:
        counts = self._code_counts
        if counts is None:
            counted = self.rows.blocks.map(functools.partial(count_codes, self._first_bin))
            counts = self._code_counts = self.engine.reduce(counted, np.add)
        return [counts[self._first_bin[index] : self._first_bin[index + 1]] for index in features]

    def held_out_errors(self, trees: Sequence[Nodes], samples: Sequence[Sample]) -> HeldOutErrors:
        rows = draw_rows(self.rows, self.table.grouped, tested_by=samples)
        return ErrorsInMemory(
            self.table.mapper.features, *held_out_predictions(self.predictor(trees), samples, rows)
        )

    def fits_kernel(self, config: GrowerConfig, nodes: OpenNodes) -> np.ndarray:
        fits = nodes.records[:, record.N_UNWEIGHTED] <= row_budget(self.rows, config)
        is_tree = self.context.options.strategy == "auto" and config.samples[0].bootstrap is None
        if is_tree and config.params.n_classes <= MANY_CLASSES:
            fits &= nodes.indices != 0  # SQL scores a single tree's root.
        return fits & self.uses_kernel

    def grow_subtrees(self, level: Level) -> list[tuple[np.ndarray, Nodes]]:
        features, params = level.config.features, level.config.params
        check_histograms(features, params, histogram_bytes(features, params), self.context.options.memory)
        return grow_in_tasks(self.rows, level)

    def sums_by_node(self, trees: Sequence[Nodes], samples: Sequence[Sample]) -> list[np.ndarray]:
        mapper, (joined, roots) = self.table.mapper, join_nodes(trees)
        router, row_filters = Router(mapper.features, joined), [sample.held_out for sample in samples]
        count = functools.partial(
            sum_by_node, router, roots, mapper.n_classes, mapper.target_mean, row_filters
        )
        return np.split(self.engine.reduce(self.rows.blocks.map(count), np.add), roots[1:])

    def test_metrics(self, trees: Sequence[Nodes], samples: Sequence[Sample]) -> list[MetricAccumulator]:
        predict = functools.partial(_test, [self.predictor([tree]) for tree in trees], samples)
        return self.engine.reduce(self.rows.blocks.map(predict), merge_accumulators)

    def predictor(self, trees: Sequence[Nodes]) -> Predictor:
        return Predictor(self.table.mapper.features, trees, self.class_weights, on_codes=True)

    def class_totals(self) -> np.ndarray:
        totals = self.rows.blocks.map(functools.partial(_class_totals, self.table.mapper.n_classes))
        return np.sum(self.engine.collect(totals), axis=0)

    def group_draws(self, salt: int) -> np.ndarray:
        assert self.rows.group_keys is not None
        return fold_draws(self.rows.group_keys, salt) / 2**32


def _test(
    predictors: Sequence[Predictor], samples: Sequence[Sample], blocks: Iterable[Rows]
) -> Iterator[list[MetricAccumulator]]:
    accumulators = [MetricAccumulator(len(each.class_weights)) for each in predictors]
    for block in blocks:
        for predictor, sample, metrics in zip(predictors, samples, accumulators, strict=True):
            predictor.accumulate(block.take(sample.test_rows(block)), metrics)
    yield accumulators


def _class_totals(n_classes: int, blocks: Iterable[Rows]) -> Iterator[np.ndarray]:
    yield sum((np.bincount(rows.target, rows.weight, n_classes) for rows in blocks), np.zeros(n_classes))
