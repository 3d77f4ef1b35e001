"""The columns that `predict` adds."""

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import id3sql


def test_classes_that_differ_in_case_get_distinct_columns():
    frame = pd.DataFrame({"x": list("abcd"), "y": ["YES", "Yes", "yes", "yes_2"]})
    model = id3sql.fit(frame, "y")
    names = ["probability_YES", "probability_Yes_3", "probability_yes_4", "probability_yes_2"]
    by_sql = duckdb.sql(model.to_sql("frame", "duckdb", probabilities=True)).df()
    for scored in (model.predict(frame, probabilities=True), by_sql):
        assert list(scored.iloc[:, 3:].idxmax(axis=1)) == names


@pytest.mark.parametrize("form", [pd.DataFrame, pl.DataFrame, pa.table])
def test_rows_share_a_long_rule(form):
    """A copy for each row would take over 3 GB, more than one Arrow array of text can hold."""
    stores = np.arange(250_000) % 2000
    cells = {"store": np.array([f"store-{store:05d}" for store in range(2000)])[stores], "y": stores % 2}
    model = id3sql.fit(pa.table(cells)[:20_000], "y", algorithm="cart", prune="none")
    scored = model.predict(form(cells), explain=True)
    last = scored[-1:] if form is not pa.table else scored.slice(len(scored) - 1)
    assert pa.array(last["rule"]).to_pylist() == [model.rule(pa.array(last["node_id"])[0].as_py())]
    if form is pd.DataFrame:
        assert scored.rule.dtype == object and len(set(map(id, scored.rule))) == 2
    elif form is pa.table:
        assert scored["rule"].get_total_buffer_size() < 10**7
    elif hasattr(pa, "string_view"):  # Only in this form does Polars show what it shares.
        assert scored["rule"].to_arrow(compat_level=pl.CompatLevel.newest()).get_total_buffer_size() < 10**7


SHOP = pd.DataFrame(
    [("red", 1, "a")] * 4 + [("red", 9, "b")] * 3 + [("blue", 1, "c"), ("blue", 9, "c")] * 2,
    columns=["colour", "size", "y"],
)
NEW_VALUE, NEW_GAP = "has a value not seen here", "is missing, which was not seen here"
LARGER = "(took the larger branch)"


@pytest.mark.parametrize(
    "algorithm, row, rule",
    [
        ("cart", ("red", 1), "colour = red and size <= 5"),
        ("cart", ("green", 9), f"colour {NEW_VALUE} {LARGER} and size > 5"),
        ("cart", ("red", None), f"colour = red and size {NEW_GAP} {LARGER}"),
        ("cart", (None, None), f"colour {NEW_GAP} {LARGER} and size {NEW_GAP} {LARGER}"),
        ("id3", ("green", 1), f"colour {NEW_VALUE}"),
        ("id3", (None, 1), f"colour {NEW_GAP}"),
    ],
)
def test_a_rule_says_what_happened_to_a_row_with_an_unseen_value(algorithm, row, rule):
    model = id3sql.fit(SHOP, "y", algorithm=algorithm)
    frame = pd.DataFrame([row, ("blue", 1)], columns=["colour", "size"])
    by_sql = duckdb.sql(model.to_sql("frame", "duckdb", explain=True)).df()
    for scored in (model.predict(frame, explain=True), by_sql):
        assert list(scored.rule) == [rule, "colour = blue"]


@pytest.mark.parametrize(("positive", "expected"), [(None, "yes"), ("no", "no")])
def test_a_threshold_applies_to_the_models_positive_class(positive, expected):
    frame = pd.DataFrame({"x": ["a"] * 4, "y": ["yes", "no"] * 2})
    model = id3sql.fit(frame, "y", positive=positive)
    assert set(model.predict(frame, threshold=0.3).prediction) == {expected}
    assert expected not in set(model.predict(frame, threshold=0.7).prediction)
