"""Decision trees and random forests grown by SQL, on Spark or in-process."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

# Imported on first use, so that `--help` and Spark's workers load only what they need.
_HOMES = {
    "fit": "fitting",
    "cross_validate": "fitting",
    "fit_forest": "forests",
    "search_forest": "forests",
    "melt_counts": "pieces",
    "rank_features": "pieces",
    "load": "model.storage",
    "Condition": "model.conditions",
    "Evaluation": "model.metrics",
    "ForestModel": "model.forest",
    "TreeModel": "model.tree",
    "TreeNode": "model.tree",
    "File": "tables.files",
    "Id3SqlError": "errors",
}
__all__ = list(_HOMES)

if TYPE_CHECKING:
    from id3sql.errors import Id3SqlError as Id3SqlError
    from id3sql.fitting import cross_validate as cross_validate
    from id3sql.fitting import fit as fit
    from id3sql.forests import fit_forest as fit_forest
    from id3sql.forests import search_forest as search_forest
    from id3sql.model.conditions import Condition as Condition
    from id3sql.model.forest import ForestModel as ForestModel
    from id3sql.model.metrics import Evaluation as Evaluation
    from id3sql.model.storage import load as load
    from id3sql.model.tree import TreeModel as TreeModel
    from id3sql.model.tree import TreeNode as TreeNode
    from id3sql.pieces import melt_counts as melt_counts
    from id3sql.pieces import rank_features as rank_features
    from id3sql.tables.files import File as File


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'id3sql' has no attribute {name!r}")
    return getattr(importlib.import_module(f"id3sql.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
