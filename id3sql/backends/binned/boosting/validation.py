"""A validation table as rows of the training table's codes."""

from __future__ import annotations

import functools
from dataclasses import replace

import numpy as np

from id3sql.backends.binned.held_out_rows import sample_rows
from id3sql.backends.binned.scanning import rows_only
from id3sql.backends.evaluation import open_labelled
from id3sql.core.data.bin_mapper import Rows
from id3sql.core.data.bins import Feature
from id3sql.core.data.thresholds import tidy_middles
from id3sql.core.data.training_table import TrainingTable
from id3sql.core.errors import Id3SqlError
from id3sql.core.model.nodes import single_leaf
from id3sql.core.options import Options
from id3sql.kernel.router import Router


def validation_rows(table: TrainingTable, options: Options, count: int) -> Rows:
    """At most `count` of those whose label the model can predict."""
    mapper, leaf, merge = table.mapper, single_leaf(np.ones(1)), functools.partial(sample_rows, count)
    router = Router([_cut_at_thresholds(feature) for feature in mapper.features], leaf)
    described = (mapper.features, mapper.label, [leaf], router, table.file_defaults)
    with open_labelled(options.validation, *described, options) as labelled:
        rows = labelled.reduce([rows_only, functools.partial(map, merge)], merge)
    if rows is not None and mapper.n_classes:
        rows = rows.take(np.flatnonzero(rows.target < mapper.n_classes))
    if rows is None or rows.size == 0:
        raise Id3SqlError(f"The validation table has no rows with a known value of {mapper.label.name!r}.")
    return rows


def _cut_at_thresholds(feature: Feature) -> Feature:
    """So that a value between two training values gets the code of the side that it is predicted on."""
    if feature.categorical or not feature.exact:
        return feature
    return replace(
        feature, edges=tidy_middles(feature.edges[:-1], feature.edges[1:], feature.type), exact=False
    )
