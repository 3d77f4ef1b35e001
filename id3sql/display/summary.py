"""What a fit did and how good its model is. Nothing here depends on the engine or the clock."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from id3sql.core.model.fitted import FittedBoosting, FittedForest, FittedModel, FittedTree
from id3sql.display.baseline import baseline_warning
from id3sql.display.document import Element, facts
from id3sql.display.evaluation import scope_words, score_words
from id3sql.display.salience import has_rare_class
from id3sql.display.search import SCORING_WORDS, search_elements
from id3sql.display.wording import amount, class_names, count, counted, decimals, percent, some_of

Facts = list[tuple[str, str]]

_ALGORITHMS = {"id3": "ID3", "c45": "C4.5", "cart": "CART"}
_LOSSES = {
    "log_loss": "log loss",
    "squared_error": "squared error",
    "absolute_error": "absolute error",
    "quantile": "pinball loss at the {quantile:g} quantile",
    "poisson": "Poisson deviance",
}
_LIMITS = ("max_depth", "max_leaves", "min_samples_leaf", "min_gain")
_MAX_IMPORTANCES = 5
_MAX_LEFT_OUT = 10


def title(model: FittedModel) -> str:
    kind = "tree" if model.classes else "regression tree"
    if isinstance(model, FittedBoosting):
        return f"Gradient boosting of {counted(len(model.nodes_by_tree), 'tree')} for {model.label.name}"
    if model.is_forest:
        return f"Random forest of {counted(len(model.nodes_by_tree), kind)} for {model.label.name}"
    return f"{_ALGORITHMS[model.options.algorithm]} {kind} for {model.label.name}"


def summary_elements(model: FittedModel) -> list[Element]:
    pairs = [("Algorithm", _algorithm(model)), *_rows(model), *_constraints(model)]
    if isinstance(model, FittedForest):
        pairs += [*_forest_shape(model), *_growth(model), *_out_of_bag(model)]
    elif isinstance(model, FittedBoosting):
        pairs += [("Rounds", _rounds(model)), _mean_size(model), *_held_out_facts(model)]
    elif isinstance(model, FittedTree):
        pairs += [*_tree_shape(model), *_growth(model), *_scores(model)]
    important = [f"{name} {percent(share)}" for name, share in ranked(model, model.importances) if share > 0]
    pairs += [("Importances", some_of(important, _MAX_IMPORTANCES))] if important else []
    if isinstance(model, FittedForest) and model.figures.permutation:
        rises = [f"{name} {decimals(rise)}" for name, rise in ranked(model, model.figures.permutation)]
        pairs.append((f"Shuffling costs, in {scoring_words(model)}", some_of(rises, _MAX_IMPORTANCES)))
    return [facts(pairs), *search_elements(model)]


def ranked(model: FittedModel, figures: Sequence[float] | np.ndarray) -> list[tuple[str, float]]:
    """Each feature's name and figure, the largest first."""
    pairs = [(each.name, float(figure)) for each, figure in zip(model.features, figures, strict=True)]
    return sorted(pairs, key=lambda pair: -pair[1])


def measure(model: FittedModel) -> str:
    return "accuracy" if model.classes else "R²"


def scoring_words(model: FittedModel) -> str:
    return SCORING_WORDS[str(model.options.scoring)]


def _algorithm(model: FittedModel) -> str:
    options = model.options
    criterion = {"id3": "information gain", "c45": "gain ratio"}.get(options.algorithm, options.criterion)
    limits = [f", {name}={getattr(options, name)}" for name in _LIMITS if getattr(options, name) is not None]
    if isinstance(model, FittedBoosting):
        return f"Boosting ({loss_words(model)}), learning_rate={options.learning_rate:g}" + "".join(limits)
    return f"{_ALGORITHMS[options.algorithm]} ({criterion})" + "".join(limits)


def loss_words(model: FittedBoosting) -> str:
    """What its learning curves measure."""
    return _LOSSES[str(model.options.loss)].format(quantile=model.options.quantile)


def _rounds(model: FittedBoosting) -> str:
    figures, words = model.figures, count(model.n_rounds)
    if not figures.held_out_losses or not model.options.early_stopping:
        return words
    best, n_tried = 1 + int(np.argmin(figures.held_out_losses[1:])), len(figures.held_out_losses) - 1
    if best == n_tried:
        words += "; the held-out loss was still falling" + (
            "" if n_tried == model.options.n_estimators else ", but barely"
        )
    else:
        words += f"; the held-out loss was least after {best:,} of {n_tried:,}"
    return words + (", and then all rows were boosted" if figures.is_refitted else "")


def _constraints(model: FittedModel) -> Facts:
    if not model.options.monotone:
        return []
    subject = f"the probability of {class_names([model.positive])[0]}" if model.classes else model.label.name
    moves = [
        f"never {'falls' if way > 0 else 'rises'} with {name}"
        for name, way in sorted(model.options.monotone.items())
    ]
    return [("Monotone", f"{subject} {some_of(moves, _MAX_LEFT_OUT)}")]


def _mean_size(model: FittedModel) -> tuple[str, str]:
    n_leaves = round(np.mean([tree.n_leaves for tree in model.nodes_by_tree]))
    return "Size", f"{counted(n_leaves, 'leaf', 'leaves')} a tree, on average"


def _rows(model: FittedModel) -> Facts:
    summary = model.summary
    words = f"{count(summary.n_rows)}, with {counted(len(model.features), 'feature')}"
    if model.options.weight:
        words += f", weighted by {model.options.weight} (rescaled to mean 1)"
    if model.options.frequency:
        words += f", each counted {model.options.frequency} times"
    if summary.n_unlabelled:
        words += f"; {count(summary.n_unlabelled)} more had no label"
    pairs = [("Rows", words)]
    if model.options.group:
        pairs.append(("Groups", f"rows with the same {model.options.group} stay together"))
    if summary.copies > 1:
        copies = f"a row is there {summary.copies:,.2f}".rstrip("0").rstrip(".")
        pairs.append(("Repeats", f"{copies} times on average, so its copies stay together and count as one"))
    if np.any(model.class_weights != 1):
        weights = zip(class_names(model.classes), map(amount, model.class_weights), strict=True)
        pairs.append(("Class weights", some_of([f"{name}: {weight}" for name, weight in weights], 10)))
    by_reason: dict[str, list[str]] = {}
    for name, reason in summary.left_out.items():
        by_reason.setdefault(reason, []).append(name if name.strip() else repr(name))
    return pairs + [
        ("Left out", f"{some_of(names, _MAX_LEFT_OUT)} ({reason})") for reason, names in by_reason.items()
    ]


def _tree_shape(model: FittedTree) -> Facts:
    size = ("Size", f"{counted(model.n_leaves, 'leaf', 'leaves')}, depth {model.depth:,}")
    reason = model.summary.one_leaf_reason
    return [size, ("One leaf because", reason)] if reason else [size]


def _forest_shape(model: FittedForest) -> Facts:
    options, n_trees = model.options, len(model.nodes_by_tree)
    sampling = f"max_features={options.max_features}, subspace={options.subspace}"
    return [
        ("Forest", f"n_estimators={n_trees}, {sampling}, random_state={options.random_state}"),
        _mean_size(model),
    ]


def _growth(model: FittedModel) -> Facts:
    summary = model.summary
    n_leaves = sum(tree.n_leaves for tree in model.nodes_by_tree)
    grown = f"; {summary.leaves_grown:,} leaves were grown" if summary.leaves_grown > n_leaves else ""
    pairs = [("Pruning", summary.pruning + grown)]
    if isinstance(model, FittedTree) and model.in_forest:
        return [*pairs, ("Grown on", "a bootstrap of the rows, as one tree of a forest")]
    return [
        *pairs,
        ("Splits grown", f"{summary.splits_by_sql:,} by SQL, {summary.splits_by_kernel:,} by the kernel"),
    ]


def _scores(model: FittedTree) -> Facts:
    pairs = [(f"Training {measure(model)}", score_words(model.training_score, bool(model.classes)))]
    return _held_out_facts(model) + pairs if has_rare_class(model) else pairs + _held_out_facts(model)


def _held_out_facts(model: FittedModel) -> Facts:
    if model.held_out is None:
        return []
    rows, time = scope_words(model.held_out), model.options.time
    if time is not None and model.held_out.scope == "holdout":
        rows = f"the latest {counted(model.held_out.n_rows, 'row')} by {time}"
    elif time is not None:
        rows += f", each fold later by {time} than its tree's rows"
    return _score_facts(model, "Held-out", rows)


def _score_facts(model: FittedModel, scope: str, rows: str) -> Facts:
    found = model.held_out
    assert found is not None
    if found.auc is None or found.average_precision is None or not has_rare_class(model):
        return [(f"{scope} {measure(model)}", f"{_held_out(model)}, on {rows}"), *_baseline_facts(model)]
    # Always saying the frequent class is nearly as accurate as any model, so the ranking comes first.
    rate = f"baseline {found.positive_rate:.3g}, the rate of {class_names([found.positive])[0]}"
    return [
        (f"{scope} AUC", f"{found.auc:.3f}, on {rows}"),
        ("Average precision", f"{found.average_precision:.3g} ({rate})"),
        (f"{scope} accuracy", f"{percent(found.accuracy)} (baseline {percent(found.baseline)})"),
        *_baseline_facts(model, by_ranking=True),
    ]


def _baseline_facts(model: FittedModel, by_ranking: bool = False) -> Facts:
    assert model.held_out is not None
    words = baseline_warning(model.held_out, model.summary.design_effect, by_ranking)
    return [("Warning", words)] if words else []


def _out_of_bag(model: FittedForest) -> Facts:
    if model.options.time is not None:
        return _held_out_facts(model)
    name = f"Out-of-bag {measure(model)}"
    if model.held_out is None:
        return [(name, "no row was out of the bag" if model.options.oob else "not measured")]
    rows, never = counted(model.held_out.n_rows, "row"), count(model.held_out.n_left_out)
    return _score_facts(model, "Out-of-bag", f"{rows}; {never} never out of the bag")


def _held_out(model: FittedModel) -> str:
    found = model.held_out
    assert found is not None
    if not model.classes:
        return f"{decimals(found.r2)} (RMSE {amount(found.rmse)}, baseline {amount(found.baseline)})"
    area = "" if found.auc is None else f", AUC {found.auc:.3f}"
    return f"{percent(found.accuracy)} (baseline {percent(found.baseline)}{area})"
