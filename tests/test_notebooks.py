import os
import shutil
from pathlib import Path

import nbformat
import pytest
from jupyter_client import KernelManager
from nbclient import NotebookClient

ROOT = Path(__file__).parents[1]
NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
# Text that shows that each notebook came to the result that its prose describes.
EXPECTED = {
    "1-first-tree.ipynb": ["The same tree: True", "The SQL agrees on 14 of 14 days"],
    "2-churn.ipynb": [
        "'customer_id': 'an identifier",
        "Flag from a risk of 0.",
        "reason_2",
        "Drifted: []",
        "Drifted: ['monthly_charge', 'prediction', 'satisfaction']",
        "Rows on which the two differ: 0",
    ],
    "3-forests.ipynb": ["The five most important: ['x0', 'x1', 'x2', 'x3', 'x4']"],
    "4-database.ipynb": [
        "The statement and the tree agree on: contract",
        "The statements find every split: True",
        "The view and Python agree on 2000 of 2000 customers",
        "Customers in the view: 2001",
    ],
}
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    """Shared, so that Spark starts once; started outside the checkout, as on Databricks."""
    manager = KernelManager()
    folder = tmp_path_factory.mktemp("download") / "notebooks"
    folder.mkdir()
    shutil.copytree(ROOT / "sample_data", folder.parent / "sample_data")
    manager.start_kernel(cwd=str(folder), env={**os.environ, "SPARK_LOCAL_IP": "127.0.0.1"})
    yield manager
    manager.shutdown_kernel()


def run(notebook, kernel):
    """Gives the outputs. Of earlier notebooks' names, only `spark` is kept."""
    notebook.cells.insert(0, nbformat.v4.new_code_cell("%reset_selective -f ^(?!spark$)[a-zA-Z]"))
    client = NotebookClient(notebook, km=kernel, timeout=600)
    try:
        client.execute()
    finally:
        client.kc.stop_channels()
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


@each_notebook
def test_a_notebook_is_valid_has_no_outputs_and_installs_nothing(path):
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not any(cell.outputs or cell.execution_count or "pip install" in cell.source for cell in code)


@pytest.mark.slow
@each_notebook
def test_a_notebook_runs(path, kernel):
    outputs = run(nbformat.read(path, as_version=4), kernel)
    printed = "".join(output.get("text", "") for output in outputs)
    assert [text for text in EXPECTED[path.name] if text not in printed] == []
    # IPython reports a display that fails as an output, and carries on.
    assert [output for output in outputs if output.output_type == "error"] == []


@pytest.mark.slow
def test_the_embedded_engine_works_in_jupyter(kernel):
    """DuckDB behaves differently there."""
    program = """
import id3sql, pathlib
pathlib.Path("rows.jsonl").write_text('{"x": "a", "y": 0}\\n{"x": "b", "y": 1}\\n')
print(id3sql.fit("rows.jsonl", label="y").root.feature)
"""
    outputs = run(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(program)]), kernel)
    assert "".join(output.text for output in outputs if output.get("name") == "stdout") == "x\n"
