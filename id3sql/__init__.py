"""Decision trees grown by SQL, with random forests and boosting, on Spark or in-process."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

# Imported on first use, so that `--help` and Spark's workers load only what they need.
_HOMES = {
    "fit": "api.fit",
    "cross_validate": "api.fit",
    "fit_forest": "api.fit_forest",
    "fit_boosting": "api.boosting",
    "tune": "api.tune",
    "search_forest": "api.tune",
    "melt_counts": "api.ranking",
    "rank_features": "api.ranking",
    "load": "api.storage",
    "BoostedModel": "api.boosting",
    "Condition": "core.model.conditions",
    "Drift": "api.drift",
    "Effects": "api.effects",
    "Evaluation": "api.evaluation",
    "ForestModel": "api.forest",
    "TreeModel": "api.tree",
    "TreeNode": "api.tree",
    "File": "core.data.file_options",
    "Table": "io.database.table",
    "Id3SqlError": "core.errors",
}
__all__ = list(_HOMES)

if TYPE_CHECKING:
    from id3sql.api.boosting import BoostedModel as BoostedModel
    from id3sql.api.boosting import fit_boosting as fit_boosting
    from id3sql.api.drift import Drift as Drift
    from id3sql.api.effects import Effects as Effects
    from id3sql.api.evaluation import Evaluation as Evaluation
    from id3sql.api.fit import cross_validate as cross_validate
    from id3sql.api.fit import fit as fit
    from id3sql.api.fit_forest import fit_forest as fit_forest
    from id3sql.api.forest import ForestModel as ForestModel
    from id3sql.api.ranking import melt_counts as melt_counts
    from id3sql.api.ranking import rank_features as rank_features
    from id3sql.api.storage import load as load
    from id3sql.api.tree import TreeModel as TreeModel
    from id3sql.api.tree import TreeNode as TreeNode
    from id3sql.api.tune import search_forest as search_forest
    from id3sql.api.tune import tune as tune
    from id3sql.core.data.file_options import File as File
    from id3sql.core.errors import Id3SqlError as Id3SqlError
    from id3sql.core.model.conditions import Condition as Condition
    from id3sql.io.database.table import Table as Table


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'id3sql' has no attribute {name!r}")
    return getattr(importlib.import_module(f"id3sql.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
