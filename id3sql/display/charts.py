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
_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 560, 230, 70, 540, 14, 186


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
    low, high = min(scores), max(scores)
    low, high = (low, high) if high > low else (low - 0.01, high)

    def x(size: float) -> str:
        return f"{_LEFT + (_RIGHT - _LEFT) * size / sizes[-1]:.1f}"

    def y(score: float) -> str:
        return f"{_BOTTOM - (_BOTTOM - _TOP) * (score - low) / (high - low):.1f}"

    parts = []
    for score in (low + (high - low) * step / 4 for step in range(5)):
        words = markup(score_words(score, bool(model.classes)))
        parts.append(f'<path d="M{_LEFT} {y(score)}H{_RIGHT}" stroke="#888" stroke-opacity="0.35"/>')
        parts.append(f'<text x="{_LEFT - 8}" y="{y(score)}" dy="4" text-anchor="end">{words}</text>')
    ticks = sorted({round(sizes[-1] * step / 5) for step in range(6)})
    parts += [f'<text x="{x(size)}" y="{_BOTTOM + 20}">{size:,}</text>' for size in ticks]
    parts.append(f'<text x="{x(sizes[-1] / 2)}" y="{_HEIGHT - 6}">trees</text>')
    points = " ".join(f"{x(size)},{y(score)}" for size, score in model.figures.curve)
    parts.append(f'<polyline points="{points}" fill="none" stroke="#3d93cc" stroke-width="2.5"/>')
    caption = f"Out-of-bag {measure(model)} by the number of trees"
    return Lines(caption).html() + (
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" width="{_WIDTH}" role="img" '
        f'aria-label="{caption}" style="max-width:100%" font-size="12" fill="currentColor" '
        f'text-anchor="middle">{"".join(parts)}</svg>'
    )


def learning_curve_html(model: FittedBoosting) -> str:
    training, held_out = model.figures.training_losses, model.figures.held_out_losses
    lines = [Line(range(len(training)), training, "training")]
    if held_out:
        lines.append(Line(range(len(held_out)), held_out, "held out", ORANGE))
    if held_out and model.options.early_stopping:
        best = 1 + int(np.argmin(held_out[1:]))
        lines.append(Line([best], [held_out[best]], "best", GREEN, has_dots=True))
    x, y = Axis("round", max(len(training) - 1, 5), count), Axis("loss", max(*training, *held_out), amount)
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
