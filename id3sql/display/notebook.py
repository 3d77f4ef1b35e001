"""What a model shows as the last line of a notebook's cell. It has no script, which notebooks may block."""

from __future__ import annotations

from id3sql.core.model.fitted import FittedBoosting, FittedForest, FittedModel, FittedTree
from id3sql.display.charts import curve_svg, importances_html, learning_curve_html
from id3sql.display.document import Heading, Lines, as_html, fragment
from id3sql.display.summary import summary_elements, title
from id3sql.display.svg import picture_top, top_svg

_MAX_BARS = 10


def notebook_html(model: FittedModel) -> str:
    parts = [Heading(title(model)).html()]
    if isinstance(model, FittedTree):
        top = picture_top(model, None)
        parts.append(f'<div class="wide">{top_svg(top)}</div>')
        if top.note():
            hint = "For more: model.to_svg(max_nodes=200), model.to_html() or model.rules()."
            parts.append(Lines(hint).html())
    parts.append(as_html(summary_elements(model)))
    if isinstance(model, FittedForest):
        parts += [importances_html(model, _MAX_BARS), curve_svg(model)]
    elif isinstance(model, FittedBoosting):
        parts += [importances_html(model, _MAX_BARS), learning_curve_html(model)]
    return fragment("\n".join(parts))
