"""One HTML page about a model. Its script holds none of the user's text, and it loads nothing."""

from __future__ import annotations

from collections.abc import Sequence

from id3sql.core.model.fitted import FittedBoosting, FittedForest, FittedModel, FittedTree
from id3sql.display.charts import curve_svg, importances_html, learning_curve_html
from id3sql.display.document import Element, Lines, TextTable, as_html, asset
from id3sql.display.evaluation import evaluation_elements
from id3sql.display.folding import FoldedTree
from id3sql.display.queries import queries_elements
from id3sql.display.rules import ranked_leaves, rules_element
from id3sql.display.summary import summary_elements, title
from id3sql.display.svg import top_svg
from id3sql.display.text import SEE_ALL, node_line, other_branches_line
from id3sql.display.wording import counted, markup

_PICTURE_ENDS = 18
_OUTLINE_NODES = 2000
_OUTLINE_DEPTH = 60  # Browsers limit how deep elements nest.
_FIRST_RULES, _MAX_RULES = 12, 100
_MAX_BARS = 30


def report_html(model: FittedModel, effects: Sequence[Element]) -> str:
    sections = {"Summary": as_html(summary_elements(model)), "Left-out columns": _left_out(model)}
    if isinstance(model, FittedForest):
        sections |= {"Out-of-bag curve": curve_svg(model), "First tree": _tree(model.trees[0])}
    elif isinstance(model, FittedBoosting):
        sections["Learning curve"] = learning_curve_html(model)
    elif isinstance(model, FittedTree):
        sections["Tree"] = _tree(model)
    sections["Importances"] = importances_html(model, _MAX_BARS)
    sections["Effects"] = as_html(effects)
    if isinstance(model, FittedTree):
        sections["Rules"] = _rules(model)
    sections |= {"Evaluation": _evaluation(model), "Queries": _queries(model)}
    anchors = {name: name.lower().replace(" ", "-") for name, body in sections.items() if body}
    links = "".join(f'<a href="#{anchor}">{name}</a>' for name, anchor in anchors.items())
    body = "\n".join(
        f'<section id="{anchor}"><h2>{name}</h2>\n{sections[name]}</section>'
        for name, anchor in anchors.items()
    )
    return page_html(
        title(model), f"<nav>{links}</nav>\n{body}", f"<script>\n{asset('report.js')}</script>\n"
    )


def page_html(heading: str, body: str, script: str = "") -> str:
    return f"""<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{markup(heading)}</title>
<style>
{asset("document.css")}{asset("report.css")}</style>
</head>
<body>
<main class="id3sql id3sql-report">
<h1>{markup(heading)}</h1>
{body}
</main>
{script}</body>
</html>
"""


def _left_out(model: FittedModel) -> str:
    if not model.summary.left_out:
        return ""
    reasons = TextTable(("column", "reason"), list(model.summary.left_out.items()), words=(0, 1))
    return as_html([reasons, Lines("To use one all the same, list it in features.")])


def _tree(model: FittedTree) -> str:
    outlined = FoldedTree(model, _OUTLINE_NODES, max_depth=_OUTLINE_DEPTH)
    note = Lines(f"{outlined.note()} {SEE_ALL}").html() if outlined.note() else ""
    return (
        '<p class="tools"><button data-zoom="in">Zoom in</button><button data-zoom="out">Zoom out</button>'
        '<button data-zoom="fit">Fit</button> Click a node to fold it, and drag to move.</p>'
        f'<div class="picture">{top_svg(FoldedTree(model, max_ends=_PICTURE_ENDS))}</div>'
        f'<details class="outline"><summary>Outline of {counted(outlined.n_shown, "node")}</summary>'
        f'{note}<div class="wide">{_outline(outlined)}</div></details>'
    )


def _outline(top: FoldedTree) -> str:
    parts = []
    for node, depth, closing in top.depth_first():
        if closing:
            other = other_branches_line(top, node)
            parts.append(f"<div>{other}</div></details>" if other else "</details>")
        elif node in top.children:
            parts.append(
                f"<details{' open' if depth < 2 else ''}><summary>{markup(node_line(top, node))}</summary>"
            )
        else:
            parts.append(f"<div>{markup(node_line(top, node))}</div>")
    return "\n".join(parts)


def _rules(model: FittedTree) -> str:
    leaves, order = ranked_leaves(model)
    shown, which = leaves[:_MAX_RULES], order[0].upper() + order[1:]
    if len(shown) < len(leaves):
        which = f"{len(shown)} of {len(leaves):,} rules (model.rules() has all), {order}"
    caption = Lines(f"{which}, counted on the training rows. model.rules(data) counts them on other rows.")
    first, rest = as_html([caption, rules_element(model, shown[:_FIRST_RULES])]), shown[_FIRST_RULES:]
    if len(rest) == 0:
        return first
    return f"{first}<details><summary>{len(rest)} more</summary>{rules_element(model, rest).html()}</details>"


def _evaluation(model: FittedModel) -> str:
    if model.held_out is not None:
        return as_html(evaluation_elements(model.held_out))
    option = "oob=True" if model.is_forest else "cv=5"
    return Lines(
        f"No rows were held out. Fit with {option}, or call model.evaluate(data) on other rows."
    ).html()


def _queries(model: FittedModel) -> str:
    shown = model.shareable_queries
    body = as_html(queries_elements(model, shown))
    return (
        f"<details><summary>{counted(len(shown), 'statement')} that the fit ran</summary>{body}</details>"
        if shown
        else body
    )
