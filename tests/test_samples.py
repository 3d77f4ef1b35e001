import re
import runpy
from pathlib import Path

import pytest

import id3sql

SAMPLES = Path(__file__).parents[1] / "sample_data"
LISTED = re.findall(r"\| `(\S+\.csv)` \| ([\d,]+) \| `(\w+)` \|", (SAMPLES / "README.md").read_text("utf-8"))


def test_the_churn_table_is_what_its_generator_writes():
    generated = runpy.run_path(str(SAMPLES / "make_churn.py"))["churn_csv"]()
    is_current = (SAMPLES / "churn.csv").read_text() == generated
    assert is_current, "Run: python sample_data/make_churn.py"


def test_the_readme_lists_every_table():
    assert sorted(name for name, _, _ in LISTED) == sorted(path.name for path in SAMPLES.glob("*.csv"))


@pytest.mark.parametrize(("name", "n_rows", "label"), LISTED)
def test_each_sample_fits_as_it_is(name, n_rows, label):
    model = id3sql.fit(SAMPLES / name, label=label, max_depth=2)
    assert model.summary.n_rows == int(n_rows.replace(",", ""))
    assert model.n_leaves > 1


def test_the_churn_table_has_gaps_a_date_an_identifier_and_its_planted_signal():
    model = id3sql.fit(SAMPLES / "churn.csv", label="churned", algorithm="cart", max_depth=4)
    features = {feature.name: feature for feature in model.features}
    assert list(model.summary.left_out) == ["customer_id"]
    assert features["signup_date"].type == "date"
    assert features["satisfaction"].has_missing and features["payment"].has_missing
    assert {"contract", "signup_date", "support_calls"} <= set(model.feature_importances.index[:4])
