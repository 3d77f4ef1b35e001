"""The columns that `predict` adds."""

import duckdb
import pandas as pd

import id3sql


def test_classes_that_differ_in_case_get_distinct_columns():
    frame = pd.DataFrame({"x": list("abcd"), "y": ["YES", "Yes", "yes", "yes_2"]})
    model = id3sql.fit(frame, "y")
    names = ["probability_YES", "probability_Yes_3", "probability_yes_4", "probability_yes_2"]
    by_sql = duckdb.sql(model.to_sql("frame", "duckdb", probabilities=True)).df()
    for scored in (model.predict(frame, probabilities=True), by_sql):
        assert list(scored.iloc[:, 3:].idxmax(axis=1)) == names
