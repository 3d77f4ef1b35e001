"""Importances as bars, and an ensemble's scores by its size. All take their text's colour from the page."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from id3sql.core.model.fitted import FittedBoosting, FittedForest, FittedModel
from id3sql.display.document import Lines
from id3sql.display.evaluation import score_words
from id3sql.display.plots import GREEN, ORANGE, Axis, Line, Plot, Plots
from id3sql.display.summary import loss_words, measure, ranked, scoring_words
from id3sql.display.wording import amount, count, counted, decimals, markup, percent, shortened

_LONGEST_BAR = 240


def importances_html(model: FittedModel, most: int) -> str:
    parts = [
        _bars("Share of the impurity that the splits remove", ranked(model, model.importances), percent, most)
    ]
    if isinstance(model, FittedForest) and model.figures.permutation:
        caption = f"What shuffling the column costs in {scoring_words(model)}"
        parts.append(_bars(caption, ranked(model, model.figures.permutation), decimals, most))
    return "".join(parts)


def curve_svg(model: FittedForest) -> str:
    """Nothing if there are fewer than two points."""
    if len(model.figures.curve) < 2:
        return ""
    sizes, scores = zip(*model.figures.curve, strict=True)
    x = Axis("trees", max(sizes[-1], 5), count)
    y = Axis(measure(model), max(scores), lambda score: score_words(score, bool(model.classes)), min(scores))
    caption = f"Out-of-bag {measure(model)} by the number of trees"
    return Plots([Plot(caption, x, y, [Line(sizes, scores)])]).html()


def learning_curve_html(model: FittedBoosting) -> str:
    training, held_out = model.figures.training_losses, model.figures.held_out_losses
    lines = [Line(range(len(training)), training, "training")]
    if held_out:
        lines.append(Line(range(len(held_out)), held_out, "held out", ORANGE))
    if held_out and model.options.early_stopping:
        best = 1 + int(np.argmin(held_out[1:]))
        lines.append(Line([best], [held_out[best]], "best", GREEN, has_dots=True))
    losses = [*training, *held_out]
    x, y = Axis("round", max(len(training) - 1, 5), count), Axis("loss", max(losses), amount, min(losses))
    return Plots([Plot(f"The {loss_words(model)} after each round", x, y, lines)]).html()


def _bars(
    caption: str, figures: Sequence[tuple[str, float]], write: Callable[[float], str], most: int
) -> str:
    shown = [(name, figure) for name, figure in figures[:most] if figure > 0]
    if not shown:
        return ""
    rows = "".join(
        f'<tr><td class="words">{markup(shortened(name, 80))}</td><td>{markup(write(figure))}</td>'
        f'<td><div class="bar" style="width:{_LONGEST_BAR * figure / shown[0][1]:.0f}px"></div></td></tr>'
        for name, figure in shown
    )
    n_other = len(figures) - len(shown)
    if n_other:
        rest = "smaller figures" if figures[len(shown)][1] > 0 else "nothing"
        caption += f" ({rest} for {counted(n_other, 'other column')})"
    return f'{Lines(caption).html()}<div class="wide"><table><tbody>{rows}</tbody></table></div>'
