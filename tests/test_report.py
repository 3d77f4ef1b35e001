"""Pictures and the report. `python tests/test_report.py` draws docs/tree.svg again."""

import html
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import id3sql

ROOT = Path(__file__).parents[1]
PICTURE = ROOT / "docs" / "tree.svg"
COLUMN = "</script><b>&amp;"
VALUES = ["a&b", '"q" \\', "<i>x</i>", "bell\a\x1b[2J"]

# The words that leave their box, and the boxes that leave the picture or lie on another node's.
FAULTS = """() => {
  const picture = document.querySelector(".picture svg"), faults = [], boxes = [];
  const box = (part) => part.getBoundingClientRect();
  const within = (a, b) =>
    a.left >= b.left && a.right <= b.right && a.top >= b.top - 1 && a.bottom <= b.bottom + 1;
  for (const group of picture.querySelectorAll("g")) {
    const own = [...group.querySelectorAll("rect")].map(box);
    for (const text of group.querySelectorAll("text"))
      if (!own.some((each) => within(box(text), each))) faults.push(text.textContent);
    for (const a of own)
      if (!within(a, box(picture)) ||
          boxes.some((b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom))
        faults.push(group.textContent);
    boxes.push(...own);
  }
  if (document.documentElement.scrollWidth > innerWidth) faults.push("the page is too wide");
  return faults;
}"""


def readme_picture():
    return id3sql.fit(ROOT / "sample_data" / "weather-numeric.csv", "play").to_svg()


def words_in(svg):
    return [each.text for each in ElementTree.fromstring(svg).findall(".//{*}text")]


@pytest.fixture(scope="module")
def awkward_table():
    return pd.DataFrame({COLUMN: VALUES * 2, "<u>": ["<s>", "b'", "<s>", "b'"] * 2, "W" * 90: 1})


@pytest.fixture(scope="module")
def awkward(awkward_table):
    return id3sql.fit(awkward_table, "<u>", cv=2)


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    program = shutil.which("chromium") or shutil.which("chromium-browser") or pytest.skip("needs Chromium")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program, args=["--disable-background-networking"])


@pytest.fixture
def page(browser):
    page, events = browser.new_page(offline=True), []
    page.on("pageerror", lambda error: events.append(error))
    page.on("request", lambda request: events.append(request.url))
    yield page
    page.close()
    assert events == []


def test_the_readme_picture_is_current():
    assert PICTURE.read_text(encoding="utf-8") == readme_picture(), "Run python tests/test_report.py"


def test_users_text_stays_text(awkward, awkward_table):
    assert {COLUMN, "= a&b", '= "q" \\', "= <i>x</i>", "<s>"} <= set(words_in(awkward.to_svg()))
    work = awkward.show_work(awkward_table)
    pages = [awkward.to_html(), awkward._repr_html_(), work._repr_html_(), awkward.held_out._repr_html_()]
    for each in pages:
        assert not any(tag in each for tag in ("<b>", "<i>", "<u>", "<s>")) and "&lt;s&gt;" in each
    for each in [*pages, str(awkward), str(work), awkward.explain_queries(), awkward.to_dot()]:
        assert each.replace("\n", "").isprintable()


def test_graphviz_reads_the_dot(awkward):
    program = shutil.which("dot") or pytest.skip("needs Graphviz")
    drawn = subprocess.run(
        [program, "-Tsvg"], input=awkward.to_dot().encode(), capture_output=True, check=True
    )
    assert {f"{COLUMN}?", "= a&b", '= "q" \\'} <= {words.strip() for words in words_in(drawn.stdout)}


def test_a_folded_picture_says_so(awkward):
    assert {"+ 4 leaves", "The top 1 of 5 nodes; the rest are folded."} <= set(words_in(awkward.to_svg(1)))
    assert "2 more branches" in words_in(awkward.to_svg(4))
    assert "2 more branches" in awkward.to_dot(4)


def test_two_classes_are_coloured_by_rate():
    table = pd.DataFrame({"x": list("abc") * 10, "y": [0, 1, 1] + [0, 0, 1] * 2 + [0] * 21})
    groups = ElementTree.fromstring(id3sql.fit(table, "y").to_svg()).findall("{*}g[@data-node]")
    assert [group.findall("{*}rect")[-1].get("fill") for group in groups[:2]] == ["#f7f7f7", "#56b4e9"]
    assert len({group.findall("{*}rect")[-1].get("fill") for group in groups}) == 4


def test_depth_has_no_limit():
    stump = id3sql.fit(pd.DataFrame({"x": [0, 1], "y": [0, 1]}), "y")
    depth = 1500
    like = np.array([0, *[1, 0] * (depth - 1), 1, 2])  # Which of the stump's nodes each node copies.
    arrays = {
        name: each[like]
        for name, each in vars(stump.nodes).items()
        if np.shape(each)[:1] == (3,) and name != "rows"
    }
    chain = replace(stump.nodes, **{**arrays, "first_child": np.arange(len(like)) + 1})
    model = replace(stump, nodes_by_tree=[chain])
    assert "depth 1,500" in model.to_text()
    assert model.to_svg(max_nodes=len(like)).count("data-node") == len(like)
    assert model.to_dot().count("->") == len(like) - 1
    assert "leaves folded" in model.to_html()


def test_lift_is_against_the_whole_table_however_the_rules_are_listed():
    table = pd.DataFrame({"x": [f"v{each:02}" for each in range(16)] * 2, "y": ([0] * 12 + [1] * 4) * 2})
    report = id3sql.fit(table, "y").to_html()
    assert (report.count("<td>0.00</td>"), report.count("<td>4.00</td>")) == (12, 4)


def test_a_single_leaf_is_drawn():
    model = id3sql.fit(pd.DataFrame({"x": [1, 2], "y": [0.0, 0.0]}), "y", task="regression")
    assert words_in(model.to_svg())[:3] == ["0", "sd 0", "2 rows"]
    assert "every row has the same y" in model.to_html()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "label", "options"),
    [
        ("loan", "label", {}),
        ("titanic", "Survived", {"algorithm": "c45", "holdout": 0.2}),
        ("adult", "income", {"algorithm": "cart", "max_depth": 6}),
        ("adult", "income", {"max_depth": 3}),
        ("abalone", "Class_Rings", {"task": "regression", "max_depth": 5}),
        ("segment", "class", {"n_estimators": 10}),
    ],
)
def test_nothing_overlaps_or_is_cut_off(page, shared, name, label, options):
    fit = id3sql.fit_forest if "n_estimators" in options else id3sql.fit
    page.set_content(fit(shared / "data" / f"{name}.csv", label, **options).to_html())
    assert page.evaluate(FAULTS) == []
    assert page.locator("#out-of-bag-curve polyline").count() == ("n_estimators" in options)


@pytest.mark.slow
def test_the_charts_of_a_rare_outcome_stay_in_their_frames(page):
    model = id3sql.fit(ROOT / "sample_data" / "churn.csv", "churned", algorithm="cart", holdout=0.3)
    costly = model.evaluate(ROOT / "sample_data" / "churn.csv", costs={"false_negative": 10**5})
    page.set_content(model.to_html())
    assert page.evaluate(FAULTS) == [] and page.locator("#evaluation figure").count() == 3
    page.set_content(costly._repr_html_())
    outside = """parts => parts.filter((part) => {
      const a = part.getBoundingClientRect(), b = part.ownerSVGElement.getBoundingClientRect();
      return a.left < b.left - 1 || a.right > b.right + 1 || a.top < b.top - 1 || a.bottom > b.bottom + 1;
    }).map((part) => part.outerHTML)"""
    assert page.locator("figure").count() == 4
    assert page.eval_on_selector_all("figure svg *", outside) == []


@pytest.mark.slow
def test_awkward_names_in_a_browser(page, awkward):
    page.set_content(awkward.to_html())
    assert page.evaluate(FAULTS) == []
    assert page.title() == "ID3 tree for <u>"
    assert f"{COLUMN} = a&b" in page.inner_text("#rules")
    assert page.locator("script").count() == 1 and html.escape(COLUMN) in page.content()


@pytest.mark.slow
def test_the_tree_folds_and_zooms(page):
    page.set_content(id3sql.fit(ROOT / "sample_data" / "loan.csv", "label").to_html())
    for node, n_visible in [(1, 3), (0, 1), (0, 3), (1, 5)]:
        page.click(f'[data-node="{node}"]')
        assert page.locator("[data-node]:visible").count() == n_visible
    picture = page.locator(".picture svg")
    width = picture.bounding_box()["width"]
    page.click("text=Zoom in")
    assert picture.bounding_box()["width"] > 1.2 * width
    page.click('[data-zoom="fit"]')
    assert picture.bounding_box()["width"] == width
    page.click(".outline > summary")
    assert "isWork = 是" in page.inner_text(".outline")


if __name__ == "__main__":
    PICTURE.write_text(readme_picture(), encoding="utf-8")
