"""Finishing the fit of a forest or a boosted model, from some of its rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from id3sql.api.fit import M, new_model
from id3sql.backends.held_out_errors import ErrorsInMemory
from id3sql.backends.protocol import Backend
from id3sql.core.data.bin_mapper import Rows
from id3sql.core.model.metrics import Scores
from id3sql.core.options import Options
from id3sql.training.baselines import OWN_ROWS, ScoredRows, baseline_of
from id3sql.training.intervals import fit_intervals
from id3sql.training.learning import Learned


def new_ensemble(
    kind: type[M],
    backend: Backend,
    options: Options,
    learned: Sequence[Learned],
    held_out: Scores | None,
    sampled: Rows,
    scored: ScoredRows | None,
    figures: Any,
) -> M:
    """`sampled` are training rows in random order, and `scored` were predicted by trees that lacked them."""
    table, intervals = backend.table, None
    if options.regression and scored is not None:
        intervals = fit_intervals(ErrorsInMemory(table.mapper.features, *scored), table.design_effect)
    model = new_model(kind, backend, options, learned, held_out, intervals=intervals, figures=figures)
    own = sampled.part(slice(OWN_ROWS))
    return replace(model, baseline=baseline_of(model, backend, own, scored))
