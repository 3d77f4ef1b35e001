"""One table, sent by each route to a model that was fitted by each route, gets the same predictions."""

import itertools
import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from serving import SERVES_CSV, serve, served
from spark_settings import settings
from sparking import column

import id3sql

N_ROWS = 90
# The cells of a CSV file as people save it. Each list is one kind of column, in which every cell differs.
KINDS = {
    "padded": [" Private", " State ", "Self"],
    "truth": ["TRUE", "FALSE"],
    "truth with gaps": ["TRUE", "FALSE", ""],
    "region": ["EU", "NA", "APAC"],
    "gaps": ["a", "b", ""],
    "kids": ["0", "1", "3+"],
    "zip": ["00501", "01001", "90210"],
    "count": ["2", "7", ""],
    "amount": ["0.5", "1.25", "-3"],
    "day": ["2024-01-31", "2024-02-01", "9999-12-31"],
    "moment": ["2024-07-01 09:30:00", "2024-07-01 10:30:00", ""],
    "zoned": ["2024-07-01T09:30:00+02:00", "2024-07-01T10:30:00+02:00"],
}


def write_table(path, kinds, seed):
    """A file whose label tells every combination of cells apart, so that no misread cell goes unnoticed."""
    combinations = list(itertools.product(*(KINDS[kind] for kind in kinds)))
    picks = np.random.default_rng(seed).permutation(np.arange(N_ROWS) % len(combinations))
    lines = [",".join([*combinations[pick], f"k{pick}", str(row)]) for row, pick in enumerate(picks)]
    path.write_text("\n".join([",".join([*kinds, "y", "row"]), *lines, ""]))
    return [f"k{pick}" for pick in picks]


def local_routes(path):
    frame = pd.read_csv(path)
    frame.to_csv(path.with_name("again.csv"), index=False)
    return {
        "file": path,
        "pandas": frame,
        "pandas as text": pd.read_csv(path, dtype=str, keep_default_na=False),
        "polars": pl.read_csv(path, try_parse_dates=True),
        "saved again": path.with_name("again.csv"),
    }


def senders(routes):
    return {
        name: lambda model, data=data: list(model.predict(data)["prediction"])
        for name, data in routes.items()
    }


def count_answers(fitted_on, send_by, labels):
    """How many pairs of routes give predictions, all of which must be right; the others must be refused."""
    n_answers = 0
    for fit_route, data in fitted_on.items():
        model = id3sql.fit(data, "y", exclude="row", prune="none")
        for route, send in send_by.items():
            try:
                predicted = send(model)
            except id3sql.Id3SqlError:
                assert route != fit_route
                continue
            assert predicted == labels, f"fitted by {fit_route}, sent by {route}"
            n_answers += 1
    return n_answers


@pytest.mark.filterwarnings("ignore:.*An input example was not provided")
@pytest.mark.parametrize("seed", range(len(KINDS) // 2))
def test_every_route_gives_the_same_predictions_or_an_error(seed, tmp_path):
    kinds = np.random.default_rng(0).permutation(list(KINDS)).reshape(-1, 2)[seed].tolist()
    path = tmp_path / "t.csv"
    labels, routes = write_table(path, kinds, seed), local_routes(path)
    records = json.dumps({"dataframe_records": json.loads(routes["pandas"].to_json(orient="records"))})
    pyfuncs = {}

    def request(model, body, content_type):
        if model not in pyfuncs:
            pyfuncs[model] = served(model, tmp_path)
        return serve(pyfuncs[model], body, content_type)

    send_by = {
        **senders(routes),
        "CSV request": lambda model: request(model, path.read_text(), "text/csv"),
        "JSON request": lambda model: request(model, records, "application/json"),
    }
    if not SERVES_CSV:
        del send_by["CSV request"]
    assert count_answers(routes, send_by, labels) > 0.7 * len(routes) * len(send_by)


@pytest.mark.parametrize(
    "kinds",
    [
        ("padded", "region"),
        *(
            pytest.param(kinds, marks=pytest.mark.slow)
            for kinds in [("truth", "zip"), ("kids", "count"), ("gaps", "zoned"), ("day", "moment")]
        ),
    ],
)
def test_spark_is_one_more_route(spark, kinds, tmp_path):
    path = tmp_path / "t.csv"
    labels, routes = write_table(path, kinds, 0), local_routes(path)
    with settings(spark, {"spark.sql.session.timeZone": "America/Los_Angeles"}):
        frame = spark.read.csv(str(path), header=True, inferSchema=True)
        on_spark = {"spark": lambda model: column(model.predict(frame), "prediction")}
        everywhere = {**senders({**routes, "toPandas": frame.toPandas()}), **on_spark}
        n_answers = count_answers(routes, on_spark, labels) + count_answers(
            {"spark": frame}, everywhere, labels
        )
    assert n_answers > 0.6 * (len(routes) + len(everywhere))
