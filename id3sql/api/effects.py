"""`effects`: how a model's prediction moves with each feature, by partial dependence."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from id3sql.api.tables import ShownTable
from id3sql.backends.row_sample import sample_table
from id3sql.backends.unlabelled import open_unlabelled, require_splits
from id3sql.core.data.bins import Feature
from id3sql.core.errors import Id3SqlError, suggestion
from id3sql.core.model import effects as grid
from id3sql.core.model.effects import Effect
from id3sql.core.model.ensemble import Ensemble
from id3sql.core.model.nodes import LEAF, Nodes
from id3sql.display.document import Element, as_html
from id3sql.display.effects import effect_records, effects_elements
from id3sql.display.report import page_html
from id3sql.kernel.partial_dependence import Recursion, over_rows
from id3sql.kernel.predictor import Predictor

if TYPE_CHECKING:
    from id3sql.api.model import Model

_LEADING_FEATURES = 6
_MAX_FOREST_NODES = 500_000  # Without data, a larger forest's first trees stand for it.


@dataclass(frozen=True, repr=False, eq=False)
class Effects(ShownTable):
    """As a table, a row for each point: `feature`, `value`, `share` of the rows, and `prediction`.

    Without a positive class, there is a `probability_<class>` for each class in place of `prediction`.
    """

    model: Model
    by_feature: tuple[Effect, ...]
    positive_index: int | None
    n_rows: float | None  # None if no table was given.

    def records(self) -> list[dict[str, Any]]:
        return effect_records(self.model, self.by_feature, self.positive_index)

    def elements(self) -> list[Element]:
        return effects_elements(self.model, self.by_feature, self.positive_index, self.n_rows)

    def to_html(self) -> str:
        """A page that needs no other file and no network."""
        return page_html(f"Effects on {self.model.label.name}", as_html(self.elements()))


def effects(model: Model, data: Any, names: Sequence[str] | None, positive: Any) -> Effects:
    require_splits(model)
    if positive is not None and not model.classes:
        raise Id3SqlError("positive is for classes, but this is a regression model.")
    index = model.positive_index if positive is None else model.label.index_of(positive, "positive")
    columns, used, coarse = _chosen(model, names), model.used_features, model.predictor.router.features
    fine = [
        each if each.categorical else grid.with_thresholds(each, split.edges)
        for each, split in zip(used, coarse, strict=True)
    ]
    scores: Callable[[int, np.ndarray], np.ndarray]
    counts: list[np.ndarray | None] = [None] * len(used)
    if data is None:
        scores, n_rows = _recursion(model, fine).scores, None
        if model.baseline:
            baselines = model.baseline.columns
            counts[:] = [
                grid.baseline_counts(a, b, baselines[a.name]) for a, b in zip(used, fine, strict=True)
            ]
    else:
        with open_unlabelled(model, data) as table:
            sample, by_code = sample_table(table, fine)
        trees = _on_used_features(model, model.nodes_by_tree)
        predictor = Predictor(fine, trees, model.class_weights, model.ensemble, on_codes=True)
        scores = functools.partial(over_rows, predictor, sample.codes, sample.weights)
        counts[:], n_rows = by_code, round(float(by_code[0].sum()), 2)
    found = [
        _effect(used[at], fine[at], coarse[at], counts[at], functools.partial(scores, at)) for at in columns
    ]
    return Effects(model, tuple(found), index, n_rows)


def _effect(
    feature: Feature,
    fine: Feature,
    coarse: Feature,
    by_code: np.ndarray | None,
    scores: Callable[[np.ndarray], np.ndarray],
) -> Effect:
    """`coarse` has the model's thresholds for edges, and `fine` has those and the training bins'."""
    if feature.categorical:
        codes = grid.category_points(feature, np.ones(feature.n_codes) if by_code is None else by_code)
        is_stepped = False
    else:
        codes, is_stepped = grid.number_points(feature, fine, coarse.edges)
    if feature.has_missing or (by_code is not None and by_code[0]):
        codes = np.append(codes, 0)
    shares = np.full(len(codes), math.nan) if by_code is None else grid.point_shares(fine, codes, by_code)
    return Effect(fine, codes, scores(codes), shares, is_stepped)


def _chosen(model: Model, names: Sequence[str] | None) -> list[int]:
    """Indices among the features that the model uses."""
    used, known = list(model.column_types), [feature.name for feature in model.features]
    if names is None:
        importances = dict(zip(known, model.importances, strict=True))
        names = sorted(used, key=lambda name: -importances[name])[:_LEADING_FEATURES]
    names = [names] if isinstance(names, str) else list(dict.fromkeys(names))
    if not names:
        raise Id3SqlError("features must name at least one column.")
    for name in names:
        if name not in known:
            raise Id3SqlError(f"The model has no feature {name!r}. {suggestion(str(name), known)}")
        if name not in used:
            raise Id3SqlError(f"No split tests {name!r}, so it has no effect on the prediction.")
    return list(map(used.index, names))


def _recursion(model: Model, features: Sequence[Feature]) -> Recursion:
    trees, ensemble = model.nodes_by_tree, model.ensemble
    if model.is_forest:
        trees = trees[: 1 + int(np.searchsorted(np.cumsum(list(map(len, trees))), _MAX_FOREST_NODES))]
        ensemble = Ensemble.mean_of(len(trees), len(model.classes))
    return Recursion(features, _on_used_features(model, trees), ensemble)


def _on_used_features(model: Model, trees: Sequence[Nodes]) -> list[Nodes]:
    """The trees, with the features numbered among those that are used."""
    names = model.column_types
    numbers = np.cumsum([feature.name in names for feature in model.features], dtype=np.int32) - 1
    return [
        replace(tree, feature=np.where(tree.feature == LEAF, LEAF, numbers[tree.feature])) for tree in trees
    ]
