"""A table's drift from the training table, in words and figures."""

from __future__ import annotations

import math
from collections.abc import Sequence

from id3sql.core.model.drift import ColumnDrift
from id3sql.display.document import Element, Lines, TextTable
from id3sql.display.wording import counted, percent, some_of

_HEADER = ("column", "psi", "limit", "drifted", "missing", "in training", "unseen", "expected")
_MAX_NAMES = 10


def drift_elements(rows: Sequence[ColumnDrift], n_rows: float) -> list[Element]:
    flagged, compared = [row.column for row in rows if row.drifted], counted(n_rows, "row")
    if any(math.isnan(row.psi) for row in rows):
        verdict = (
            "This model holds no baseline of its columns: id3sql 0.2.0 saved it, or it is one tree of a "
            f"forest. Fit again to get their PSI. These figures are of {compared}."
        )
    elif flagged:
        verdict = f"Drift in {compared}, against training: {some_of(flagged, _MAX_NAMES)}."
    else:
        verdict = f"No drift in {compared}, against training."
    cells = [
        (
            row.column,
            *("-" if math.isnan(figure) else f"{figure:.3f}" for figure in (row.psi, row.limit)),
            "-" if math.isnan(row.psi) else "YES" if row.drifted else "no",
            *map(percent, (row.missing, row.training_missing, row.unseen, row.training_unseen)),
        )
        for row in rows
    ]
    return [Lines(verdict), TextTable(_HEADER, cells)]
