"""Gradient boosting: the fit, and its model."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from id3sql.api.ensembles import new_ensemble
from id3sql.api.evaluation import Evaluation, open_for_model
from id3sql.api.fit import fitting
from id3sql.api.model import Model
from id3sql.backends.binned.backend import BinnedBackend
from id3sql.backends.binned.held_out_rows import draw_rows
from id3sql.core.model.fitted import FittedBoosting
from id3sql.core.options import Options, checked_options
from id3sql.training.baselines import OWN_ROWS, joined
from id3sql.training.boosting.defaults import with_defaults
from id3sql.training.boosting.learning import Boosted, boost, needs_keys
from id3sql.training.learning import Learned

if TYPE_CHECKING:
    import pandas as pd


class BoostedModel(Model, FittedBoosting):
    @property
    def learning_curve(self) -> pd.DataFrame:
        """The mean loss after each round that was tried: on training rows, and on any held-out ones."""
        import pandas as pd

        curves = {
            "training_loss": self.figures.training_losses,
            "held_out_loss": self.figures.held_out_losses,
        }
        return pd.DataFrame({name: curve for name, curve in curves.items() if curve}).rename_axis("round")


def fit_boosting(data: Any, label: str, **options: Any) -> BoostedModel:
    """Boost trees that predict the column `label` from the other columns.

    `data` and the options for columns and weights are `fit`'s. Its own are `n_estimators`, `learning_rate`,
    `max_depth`, `max_leaves`, `min_samples_leaf`, `loss`, `quantile`, `subsample`, `max_features`,
    `l2_regularization` and `early_stopping`. The rounds stop when the loss on held-out rows ceases to fall.
    """
    with fitting(data, label, checked_options(options, "boosting"), "boosting", needs_keys) as (_, backend):
        assert isinstance(backend, BinnedBackend)
        settings = with_defaults(backend.options, backend.table)
        model = boosted_model(backend, settings, boost(backend, settings))
    if settings.validation is None:
        return model
    return replace(model, held_out=_on_validation(model, settings.validation))


def boosted_model(backend: BinnedBackend, options: Options, boosted: Boosted) -> BoostedModel:
    learned = [Learned(tree, "none", tree.n_leaves, 0, tree.n_leaves - 1) for tree in boosted.trees]
    rows, scored = draw_rows(backend.rows, backend.table.grouped, OWN_ROWS), joined(boosted.scored_rows)
    return new_ensemble(
        BoostedModel, backend, options, learned, boosted.held_out, rows, scored, boosted.figures
    )


def _on_validation(model: BoostedModel, validation: Any) -> Evaluation:
    with open_for_model(model, validation) as rows:
        metrics = rows.metrics(model.predictor).overall
    return Evaluation.of(metrics.scores(model.classes, "validation"), model.positive_index)
