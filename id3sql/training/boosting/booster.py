"""The boosting loop: start from the best constant, and in each round add a tree for each raw score."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from id3sql.backends.binned.boosting.store import RowStore
from id3sql.core.compiling import CompiledLoops
from id3sql.core.data.bin_mapper import BinMapper
from id3sql.core.data.bins import Feature
from id3sql.core.data.sampling import salt_for
from id3sql.core.model.nodes import Nodes
from id3sql.core.model.ordered_splits import thresholds_as_sets
from id3sql.core.model.split_params import SplitParams, split_params
from id3sql.core.options import Options
from id3sql.kernel import builder as record
from id3sql.kernel.boosting import losses
from id3sql.kernel.boosting import tree as growing
from id3sql.kernel.boosting.grower import record_tree
from id3sql.kernel.boosting.shard import Shard, TreeTask
from id3sql.training.boosting import line_search
from id3sql.training.boosting.defaults import loss_of


class Booster:
    """Boosts the rows of a store. Each tree is also added to the `eval_shards`, for their losses."""

    def __init__(
        self,
        store: RowStore,
        mapper: BinMapper,
        options: Options,
        eval_shards: Sequence[Shard],
        keeps_trees: bool,
    ) -> None:
        self.loss, self.quantile = loss_of(options, mapper.n_classes), options.quantile or 0.5
        self.loss_factor = 2 if options.loss == "absolute_error" else 1  # Twice the median's pinball loss.
        self.trees: list[Nodes] = []
        self._store, self._mapper, self._options, self._eval_shards = store, mapper, options, eval_shards
        self._keeps_trees, self._n_trees, self._run = keeps_trees or store.needs_trees, 0, CompiledLoops()
        self._totals = line_search.loss_totals(store, self.loss, mapper.label.name)
        self.base = line_search.best_constant(store, self.loss, self.quantile, self._totals, mapper.n_classes)
        self._max_error = max(self._totals.highest - self.base[0], self.base[0] - self._totals.lowest)
        store.set_base(self.base)
        for shard in eval_shards:
            shard.scores[:] = self.base[:, None]

    def add_tree(self) -> None:
        store, tree, column = self._store, self._store.tree, self._n_trees % len(self.base)
        objective = losses.plan_objective(self.loss, column, self.quantile, self._totals, self._max_error)
        salt = salt_for("boosting", self._options.random_state, self._n_trees)
        task = TreeTask(objective, salt)
        self._run(growing.start_tree, tree, salt % 2**31)
        store.grow(task)
        unit = objective.hessian_scale / objective.gradient_scale
        if self.loss == losses.QUANTILE:  # Its gradients give a leaf's direction, but not how far to go.
            line_search.set_leaf_quantiles(store, task, self.quantile)
            unit = 1.0
        self._max_error += self._run(growing.scale_values, store.params, tree, unit)
        store.add_tree(task)
        for shard in self._eval_shards:
            shard.add_tree(task, tree)
        self._n_trees += 1
        if self._keeps_trees:
            self.trees.append(self._finished(objective))
        if column == len(self.base) - 1:
            store.end_round(self.trees)

    def _finished(self, objective: losses.Objective) -> Nodes:
        params, tree = self._store.params, self._store.tree
        n_codes = tree.branches.shape[1]
        n_splits = int(tree.counts[growing.N_LEAVES]) - 1
        builder = record.new_builder(np.zeros((1, record.N_FIELDS)), self._as_regression, 2 * n_splits)
        builder = builder._replace(codes=np.empty(n_splits * n_codes, np.int32))
        scratch = np.empty((3, max(len(tree.records), n_codes)), np.int64)
        self._run(record_tree, params, objective, tree, builder, scratch)
        nodes = record.finish(builder, self._split_features, self._as_regression).subtree()
        return thresholds_as_sets(nodes.without_split_stats(), self._mapper.features)

    @functools.cached_property
    def _split_features(self) -> list[Feature]:
        return [feature.as_split() for feature in self._mapper.features]

    @functools.cached_property
    def _as_regression(self) -> SplitParams:
        mapper = self._mapper
        return split_params(self._options, mapper.label, mapper.features, 1.0)._replace(n_classes=0)
