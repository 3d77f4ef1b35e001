"""Rows too many for one place. They stay an engine's blocks, and each batch of nodes takes a pass over them.

A pass is a pure function of a block and the trees so far, so any executor can run it. To spare sending the
block to Python and adding up all the trees again, a task leaves both in files on its own machine. A pass
first asks for only those files, and is repeated with the blocks if any executor lacks them.
"""

from __future__ import annotations

import functools
import os
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from id3sql.backends.binned.boosting.store import RowStore
from id3sql.backends.binned.engine import Blocks, Engine
from id3sql.core.data.bin_mapper import Rows
from id3sql.core.data.bins import Feature
from id3sql.core.data.hashing import hash_codes, hash_rows
from id3sql.core.model.ensemble import Ensemble
from id3sql.core.model.nodes import Nodes
from id3sql.kernel.boosting.shard import Shard, ShardRows, TreeTask
from id3sql.kernel.boosting.tree import N_BATCH, GrowingTree, GrowthParams, used_part
from id3sql.kernel.predictor import Predictor


@dataclass(frozen=True)
class _Pass:
    """What a task needs. `trees` are those from `first_tree` on, which the files do not hold yet."""

    folder: str
    params: GrowthParams
    base: np.ndarray
    first_tree: int
    trees: Predictor | None
    function: Callable[[Shard], Any]
    merge: Callable[[Any, Any], Any]

    def __call__(self, items: Iterable[tuple[str, Rows] | str]) -> Iterator[tuple[Any, bool]]:
        """The merged result of the blocks, or of their names; and whether any file was lacking."""
        merged = None
        for item in items:
            try:
                shard = self._shard(item, None) if isinstance(item, str) else self._shard(*item)
            except FileNotFoundError:
                yield None, True
                return
            result = self.function(shard)
            merged = result if merged is None else self.merge(merged, result)
        yield merged, False

    def _shard(self, name: str, block: Rows | None) -> Shard:
        folder = _local_folder(self.folder) / name
        if block is None:
            rows = ShardRows(*(_read(folder / field) for field in ShardRows._fields))
        else:
            rows = ShardRows.of(block, self.params.subsample)
            _local_folder(self.folder).mkdir(0o700, exist_ok=True)
            folder.mkdir(exist_ok=True)
            for field, array in zip(rows._fields, rows, strict=True):
                _write(folder / field, array)
        return Shard(self.params, rows, self._scores(folder, rows))

    def _scores(self, folder: Path, rows: ShardRows) -> np.ndarray:
        before = folder / f"scores-{self.first_tree}"
        after = folder / f"scores-{self.first_tree + len(self.trees.roots) if self.trees else 0}"
        if after.exists():
            return _read(after)
        scores = (
            np.array(_read(before))
            if self.first_tree
            else np.repeat(self.base[:, None], len(rows.targets), 1)
        )
        if self.trees:
            self.trees.add_values(rows.codes, scores.T)
            _write(after, scores)
            before.unlink(missing_ok=True)
        return scores


class StreamedStore(RowStore):
    needs_trees = True

    def __init__(
        self,
        params: GrowthParams,
        histograms: np.ndarray,
        engine: Engine,
        blocks: Blocks,
        features: Sequence[Feature],
        n_scores: int,
    ) -> None:
        super().__init__(params, histograms, max_batch=params.max_leaves)
        self._engine, self._features = engine, features
        self._folder, self._base = f"id3sql-{uuid.uuid4().hex}", np.zeros(n_scores)
        self._blocks, self._names = engine.persist_by_type(blocks.map(_named), str)
        self._trees: Sequence[Nodes] = ()
        self._newest: Predictor | None = None
        self._has_files = False

    def reduce(self, function: Callable[[Shard], Any], merge: Callable[[Any, Any], Any]) -> Any:
        first_tree = max(len(self._trees) - len(self._base), 0)
        step = _Pass(self._folder, self.params, self._base, first_tree, self._newest, function, merge)
        if self._has_files:
            merged, lacks_files = self._run(self._names, step)
            if not lacks_files:
                return merged
        merged = self._run(self._blocks, replace(step, first_tree=0, trees=self._predictor(self._trees)))[0]
        self._has_files = True
        return merged

    def set_base(self, base: np.ndarray) -> None:
        self._base = base

    def count_batch(self, task: TreeTask) -> tuple[np.ndarray, int]:
        partials, squares = self.reduce(
            functools.partial(_count_batch, task, used_part(self.tree)), _add_counts
        )
        return np.array(partials[None]), squares

    def end_round(self, trees: Sequence[Nodes]) -> None:
        self._trees, self._newest = list(trees), self._predictor(trees[-len(self._base) :])

    def close(self) -> None:
        """Remove the files. Any that another executor wrote go when Spark clears its folders."""
        if self._has_files:
            with suppress(Exception):  # If Spark has failed, that is the error to report.
                self._engine.collect(
                    self._engine.coalesce(self._names).map(functools.partial(_remove, self._folder))
                )
        shutil.rmtree(_local_folder(self._folder), ignore_errors=True)
        self._engine.release(self._blocks, self._names)

    def _predictor(self, trees: Sequence[Nodes]) -> Predictor | None:
        return (
            Predictor(self._features, trees, np.empty(0), Ensemble(self._base), on_codes=True)
            if trees
            else None
        )

    def _run(self, blocks: Blocks, step: _Pass) -> tuple[Any, bool]:
        results, merge = (
            self._engine.coalesce(blocks).map(step),
            functools.partial(_merge_results, step.merge),
        )
        return self._engine.reduce(results, merge)


def _named(blocks: Iterable[Rows]) -> Iterator[tuple[str, Rows] | str]:
    """Each block with its name, and the name alone. As a hash, it holds if Spark reads the block anew."""
    for block in blocks:
        if block.size:
            others = [each.astype(np.float64) for each in (block.target, block.weight) if each is not None]
            hashes = hash_codes(block.codes, *others, *([] if block.key is None else [block.key]))
            name = f"{hash_rows([hashes, np.arange(block.size)]).sum():x}"
            yield from ((name, block), name)


def _count_batch(task: TreeTask, tree: GrowingTree, shard: Shard) -> tuple[np.ndarray, int]:
    partials = np.empty((tree.counts[N_BATCH], 3, shard.params.first_bin[-1]), np.int64)
    return partials, shard.count_batch(task, tree, partials)


def _add_counts(first: tuple[np.ndarray, int], second: tuple[np.ndarray, int]) -> tuple[np.ndarray, int]:
    return first[0] + second[0], first[1] + second[1]


def _merge_results(merge: Callable[[Any, Any], Any], *results: tuple[Any, bool]) -> tuple[Any, bool]:
    found = [result for result, _ in results if result is not None]
    return functools.reduce(merge, found) if found else None, any(lacks for _, lacks in results)


def _local_folder(name: str) -> Path:
    """Under Spark's own scratch folder, if this is an executor that has one."""
    home = os.environ.get("SPARK_LOCAL_DIRS", "").split(",")[0]
    return Path(home if os.access(home, os.W_OK) else tempfile.gettempdir(), name)


def _read(path: Path) -> np.ndarray:
    return np.asarray(np.load(path, mmap_mode="c"))


def _write(path: Path, array: np.ndarray) -> None:
    """Whole or not at all, since another task may be reading it."""
    temporary = path.with_name(uuid.uuid4().hex)
    with temporary.open("wb") as file:
        np.save(file, array)
    temporary.replace(path)


def _remove(folder: str, names: Iterable[str]) -> Iterator[None]:
    for _ in names:  # Spark expects its batches to be read.
        pass
    shutil.rmtree(_local_folder(folder), ignore_errors=True)
    yield None
