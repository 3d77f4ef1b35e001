"""The manual's Python examples run, page by page, and its links lead somewhere."""

import re
import shutil
from pathlib import Path

import pytest

import id3sql

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def needs_spark(page):
    return any("spark." in example for example in examples(page))


def run(page, folder, monkeypatch, **names):
    shutil.copytree(ROOT / "sample_data", folder / "sample_data")
    monkeypatch.chdir(folder)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (folder / "runs").as_uri())
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    for example in examples(page):
        # Spark resolves a relative path from where its JVM started.
        example = re.sub(r'(spark\.read\.csv|tuned\.save)\("', rf'\1("{folder.as_posix()}/', example)
        exec(compile(example, page.name, "exec"), names)


def named(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@named([page for page in PAGES if examples(page) and not needs_spark(page)])
def test_examples_run(page, tmp_path, monkeypatch):
    run(page, tmp_path, monkeypatch)


def test_the_readme_shows_the_statement_that_split_the_loan_tables_root():
    shown = re.search(r"```sql\n(.*?)\n```", PAGES[0].read_text("utf-8"), re.DOTALL)[1]
    assert shown == id3sql.fit(ROOT / "sample_data" / "loan.csv", "label").queries[0].sql
    assert len(shown.splitlines()) <= 50
    assert 0 < len(re.findall(r"^(?:WITH|\),) \w+ AS ", shown, re.MULTILINE)) <= 6


def test_the_architecture_page_names_files_that_exist():
    page = (ROOT / "docs" / "architecture.md").read_text("utf-8")
    paths = re.findall(r"`(\w+/[\w/]+\.py)`", page)
    assert paths
    assert [
        path for path in paths if not (ROOT / "id3sql" / path).exists() and not (ROOT / path).exists()
    ] == []


@pytest.mark.slow
@named([page for page in PAGES if needs_spark(page)])
def test_spark_examples_run(page, spark, tmp_path, monkeypatch):
    run(page, tmp_path, monkeypatch, spark=spark)


@named(PAGES)
def test_links_lead_to_files_and_headings(page):
    for path, anchor in re.findall(r"\]\(([^):#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
