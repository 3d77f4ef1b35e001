"""A tree or a forest as an MLflow pyfunc model, which is served without Spark and holds no pickle."""

from __future__ import annotations

import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from id3sql.errors import Id3SqlError
from id3sql.model.base import Model
from id3sql.model.storage import load
from id3sql.tables.columns import TIME_TYPES, column_type

try:
    import mlflow.pyfunc
    from mlflow.models import ModelSignature
    from mlflow.types.schema import AnyType, ColSpec, Schema
except ImportError as error:
    raise ImportError("id3sql.mlflow needs MLflow 2.19 or later: pip install 'id3sql[mlflow]'") from error

__all__ = ["load_model", "log_model", "save_model"]

_MODEL_FILE, _OPTIONS_FILE = "model.json", "predict_options.json"
_MLFLOW_TYPES = {
    "text": "string",
    "boolean": "boolean",
    "integer": "long",
    **dict.fromkeys(("float", "decimal"), "double"),
    **dict.fromkeys(TIME_TYPES, "datetime"),
}


def log_model(
    model: Model, name: str = "model", *, predict_options: Mapping[str, Any] | None = None, **arguments: Any
) -> Any:
    """Log a model in the active run, and return MLflow's `ModelInfo`.

    `predict_options` are those of `model.predict`. Other arguments go to `mlflow.pyfunc.log_model`.
    """
    name_keyword = "artifact_path" if mlflow.__version__.startswith("2.") else "name"
    with _pyfunc_arguments(model, predict_options or {}) as defaults:
        return mlflow.pyfunc.log_model(**{**defaults, name_keyword: name, **arguments})


def save_model(
    model: Model,
    path: str | os.PathLike[str],
    *,
    predict_options: Mapping[str, Any] | None = None,
    **arguments: Any,
) -> None:
    """As `log_model`, into a new folder."""
    with _pyfunc_arguments(model, predict_options or {}) as defaults:
        mlflow.pyfunc.save_model(os.fspath(path), **{**defaults, **arguments})


def load_model(model_uri: str | os.PathLike[str]) -> Any:
    """The tree or the forest itself. `mlflow.pyfunc.load_model` gives the pyfunc."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(mlflow.artifacts.download_artifacts(os.fspath(model_uri), dst_path=scratch))
        flavor = mlflow.models.Model.load(folder).flavors.get("python_function", {})
        if flavor.get("loader_module") != __name__:
            raise Id3SqlError(f"{model_uri} was not written by id3sql.mlflow. Use mlflow.pyfunc.load_model.")
        return load(folder / flavor["data"] / _MODEL_FILE)


class _Pyfunc:
    def __init__(self, model: Model, options: Mapping[str, Any]) -> None:
        self.model, self.options = model, options

    def predict(self, data: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        """Only the new columns, as MLflow expects."""
        types = self.model.column_types
        given = pd.DataFrame(
            {name: _restored(data[name], kind) for name, kind in types.items() if name in data}, data.index
        )
        return self.model.predict(given, **self.options).iloc[:, given.shape[1] :]

    def get_raw_model(self) -> Model:
        return self.model


def _load_pyfunc(path: str) -> _Pyfunc:
    """MLflow calls this by name."""
    return _Pyfunc(load(Path(path, _MODEL_FILE)), json.loads(Path(path, _OPTIONS_FILE).read_text()))


def _restored(column: pd.Series, kind: str) -> pd.Series:
    """JSON has no dates or times, so they may come as text."""
    if kind == "date":
        dates = pa.array(pd.to_datetime(column), from_pandas=True).cast(pa.date32(), safe=False)
        return pd.Series(pd.arrays.ArrowExtensionArray(dates), column.index)
    return pd.to_datetime(column, utc=kind == "timestamptz") if kind in TIME_TYPES else column


@contextmanager
def _pyfunc_arguments(model: Model, options: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    if not isinstance(model, Model):
        raise Id3SqlError(
            f"model must be an id3sql tree or forest, not {type(model).__name__}. "
            "A scikit-learn estimator holds one as .model_, and a Spark ML model as .model."
        )
    signature = _signature(model, options)
    with tempfile.TemporaryDirectory() as scratch:
        data, code = Path(scratch, "id3sql_model"), Path(scratch, "id3sql")
        data.mkdir()
        model.save(data / _MODEL_FILE)
        (data / _OPTIONS_FILE).write_text(json.dumps(dict(options), default=str))
        # The package travels with the model, so that a server need not find this version in a registry.
        shutil.copytree(Path(__file__).parent, code, ignore=shutil.ignore_patterns("__pycache__"))
        yield {
            "loader_module": __name__,
            "data_path": str(data),
            "code_paths": [str(code)],
            "signature": signature,
            "metadata": {"column_types": model.column_types},
            "pip_requirements": _pinned_requirements(),
        }


def _signature(model: Model, options: Mapping[str, Any]) -> ModelSignature:
    # A schema cannot be empty, so a tree of one leaf asks for its first feature.
    needed = list(model.column_types) or [model.features[0].name]
    # MLflow's `long` refuses floats and its `double` refuses int64, yet pandas gives one column either type,
    # according to whether a batch has a gap. Beside a typed column, older versions misalign the rows of an
    # untyped one. So no input has a type here, and the model checks them itself.
    inputs = [ColSpec(AnyType(), name) for name in needed]
    outputs = [
        ColSpec(_MLFLOW_TYPES[column_type(field.name, field.type)], field.name)
        for field in model.scorer(needed, **options).schema
    ]
    return ModelSignature(Schema(list(inputs)), Schema(list(outputs)))


def _pinned_requirements() -> list[str]:
    always = [line for line in metadata.requires("id3sql") or () if "extra ==" not in line]
    names = [re.split(r"[^\w.-]", line)[0] for line in always]
    return [f"{name}=={metadata.version(name)}" for name in names]
