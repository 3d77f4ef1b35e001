"""The strong and weak strata of Jing and Zhu's stratified subspaces.

Each tree's strata come from its own bootstrap. Had they come from all rows, the choice of features would
have seen the rows that are out of the bag, and the out-of-bag score would flatter the forest.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from id3sql.backends.binned.backend import BinnedBackend
from id3sql.core.data.bin_mapper import Rows
from id3sql.core.data.sampling import Sample
from id3sql.core.model.nodes import importances_of
from id3sql.core.options import Options
from id3sql.kernel.subspace import Subspaces, one_stratum
from id3sql.training.learning import grower_config, learn
from id3sql.training.level_loop import rank_roots

# With fewer splits a feature, the plain forest cannot tell a useless feature from an unlucky one.
_SPLITS_TO_JUDGE = 10
# Chi-square over all of a number's bins would spread its signal over too many degrees of freedom.
_NUMBER_GROUPS = 6


def subspaces_for(
    backend: BinnedBackend, options: Options, samples: Sequence[Sample], n_candidates: int
) -> Subspaces:
    n_features = len(backend.table.mapper.features)
    uniform = one_stratum(len(samples), n_features, n_candidates)
    if options.subspace == "uniform":
        return uniform
    unpruned = replace(options, prune="none", validation=None)
    plain = [each.tree for each in learn(backend, unpruned, samples, uniform)]
    importances = importances_of(plain, backend.class_weights, n_features)
    judged = sum(len(tree) - tree.n_leaves for tree in plain) >= _SPLITS_TO_JUDGE * n_features
    kept = np.flatnonzero((importances > 0) | (not judged))
    drawn = uniform._replace(n_pool=uniform.n_pool.copy(), n_strong=uniform.n_strong.copy())
    for tree, scores in enumerate(_dependence(backend, options, samples)[:, kept]):
        is_strong = scores >= min(scores.mean(), scores.max())
        strong, weak = kept[is_strong], kept[~is_strong]
        only = {"strong": strong, "weak": weak if len(weak) else strong}.get(options.subspace)
        pool = np.concatenate([strong, weak]) if only is None else only
        drawn.pools[tree, : len(pool)], drawn.n_pool[tree] = pool, len(pool)
        drawn.n_strong[tree] = len(strong) if only is None else len(pool)
        if only is None:
            by_importance = options.subspace == "weighted" and importances.any()
            share = importances[strong].sum() if by_importance else len(strong) / len(pool)
            drawn.strong_share[tree] = round(share, 6)
    return drawn


def _dependence(backend: BinnedBackend, options: Options, samples: Sequence[Sample]) -> np.ndarray:
    """By tree and feature: chi-square against the label, as a z-score given its degrees of freedom."""
    plain = Options(task=options.task, criterion="variance" if options.regression else "entropy")
    config = grower_config(backend, plain, samples)
    n_bins = np.array([0 if each.categorical else each.n_codes - 1 for each in config.features])
    features = [
        replace(each, categories=pa.nulls(_NUMBER_GROUPS)) if not each.categorical else each
        for each in config.features
    ]
    rows = replace(backend.rows, blocks=backend.rows.blocks.map(functools.partial(_group_numbers, n_bins)))
    grouped = BinnedBackend(backend.table, backend.context, rows, uses_kernel=False)
    ranked = rank_roots(
        grouped, replace(config, features=features, class_weights=np.ones_like(config.class_weights))
    )
    if options.regression:
        chi2 = ranked["all_rows"] * ranked["gain"] / np.maximum(ranked["variance"], np.finfo(float).tiny)
    else:
        chi2 = ranked["chi2"]
    freedom = np.maximum((ranked["n_values"] - 1) * max(backend.table.mapper.n_classes - 1, 1), 1)
    spread = 2 / (9 * freedom)  # Wilson and Hilferty: the cube root of chi-square is nearly normal.
    scores = np.zeros((len(samples), len(config.features)))
    ratio = np.round(chi2 / config.params.design_effect / freedom, 6)
    scores[ranked["node"], ranked["feature"]] = (np.cbrt(ratio) - 1 + spread) / np.sqrt(spread)
    return scores


def _group_numbers(n_bins: np.ndarray, blocks: Iterable[Rows]) -> Iterator[Rows]:
    """Join each number's bins into a few groups; the missing stay apart. Categories have 0 for `n_bins`."""
    for rows in blocks:
        codes = rows.codes.copy()
        for feature in np.flatnonzero(n_bins > _NUMBER_GROUPS):
            groups = -(-np.arange(n_bins[feature] + 1) * _NUMBER_GROUPS // n_bins[feature])
            codes[:, feature] = groups.take(codes[:, feature])
        yield rows._replace(codes=codes)
