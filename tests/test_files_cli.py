"""A model that the command line saves remembers how its training file was written."""

import pandas as pd

from id3sql.cli import run


def test_a_later_row_is_read_like_the_training_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [("a", "01/02/2023", "1%"), ("b", "01/02/2023", "9%"), ("c", "20/01/2023", "1%")]
    pd.DataFrame(rows * 5).to_csv("train.csv", header=False, index=False)
    (tmp_path / "later.csv").write_text("01/02/2023,9%\n")
    assert run(["fit", "train.csv", "--label", "column1", "-o", "model.json"]) == 0
    assert run(["predict", "model.json", "later.csv", "-o", "out.csv"]) == 0
    assert list(pd.read_csv("out.csv").prediction) == ["b"]
