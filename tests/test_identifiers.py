"""Columns that name the rows are left out, and a label of amounts is not taken for classes."""

import numpy as np
import pandas as pd
import pytest

import id3sql


def left_out(table, **options):
    return list(id3sql.fit(table, "y", max_depth=0, **options).summary.left_out)


def with_first(values, name="customer"):
    random = np.random.default_rng(0)
    size = len(values)
    return pd.DataFrame(
        {name: values, "a": random.random(size), "b": random.random(size), "y": random.random(size) < 0.5}
    )


@pytest.mark.parametrize("name", ["name", "rownames", "customer"])
@pytest.mark.parametrize("shape", ["weight", "frequency", "tripled", "joined"])
def test_an_identifier_is_one_whatever_the_weights_and_repeats(name, shape):
    table = with_first([f"p{each}" for each in range(600)] if name == "name" else range(600), name)
    copies = np.full(600, 3) if shape == "tripled" else np.random.default_rng(1).integers(1, 9, 600)
    if shape in ("weight", "frequency"):
        assert left_out(table.assign(w=copies), **{shape: "w"}) == [name]
    else:
        assert left_out(table.loc[table.index.repeat(copies)]) == [name]


@pytest.mark.parametrize("n_rows, share", [(6, 1), (14, 0.8), (1000, 0.8), (1000, 0.2), (200_000, 0.5)])
@pytest.mark.parametrize("kind", [int, float])
def test_a_first_column_that_counts_the_rows_is_an_identifier(n_rows, share, kind):
    table = with_first(np.arange(1001, 1001 + n_rows).astype(kind)).sample(frac=share, random_state=0)
    assert left_out(table) == ["customer"]
    assert left_out(table, features=["customer", "a"]) == []
    assert left_out(table[["a", "customer", "y"]]) == []
    assert left_out(table[["customer", "y"]]) == []


@pytest.mark.parametrize(
    "n_rows, low, high", [(8, 18, 80), (30, 18, 80), (1000, 18, 80), (1000, 0, 20_000), (500, 10**5, 10**6)]
)
def test_a_first_column_of_measurements_is_a_feature(n_rows, low, high):
    for seed in range(5):
        assert left_out(with_first(np.random.default_rng(seed).integers(low, high, n_rows), "age")) == []


def test_common_values_are_not_identifiers_though_they_decide_the_label():
    state = np.random.default_rng(0).integers(50, size=5000)
    table = pd.DataFrame({"state": state.astype(str), "y": state % 3 == 0})
    assert left_out(table) == []
    assert left_out(table.value_counts().rename("n").reset_index(), frequency="n") == []
    counts = table.assign(region=state // 10).value_counts().rename("n").reset_index()
    assert left_out(counts, frequency="n") == left_out(table.assign(region=state // 10)) == []
    assert left_out(table.assign(sex=np.arange(5000) % 2)) == []


@pytest.mark.parametrize(
    "n_rows, step, n_prices",
    [(2000, 500, 800), (2000, 1, 800), (100, 999, 40), (9000, 5000, 60), (9, 1000, 800)],
)
def test_prices_get_the_pointer_to_regression(n_rows, step, n_prices):
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {"x": random.random(n_rows), "y": step * (200 + random.integers(n_prices, size=n_rows))}
    )
    for call in (id3sql.fit, id3sql.fit_forest, id3sql.rank_features):
        with pytest.raises(id3sql.Id3SqlError, match="task='regression'"):
            call(table, "y")
    assert id3sql.fit(table, "y", categorical="y", max_depth=0).classes == tuple(np.unique(table.y))


@pytest.mark.parametrize("classes", [range(300), range(1, 30), [101, 205, 404, 500], range(1001, 1200, 7)])
def test_numbered_classes_are_classes(classes):
    table = pd.DataFrame({"x": 0, "y": list(classes) * 12})
    assert id3sql.fit(table, "y").classes == tuple(classes)
