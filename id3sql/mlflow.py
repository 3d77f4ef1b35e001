"""A model as an MLflow pyfunc, which is served without Spark and holds no pickle."""

from __future__ import annotations

import functools
import itertools
import json
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import Any

import pandas as pd

from id3sql.api.model import Model
from id3sql.api.storage import load
from id3sql.core.data.columns import TIME_TYPES, column_type
from id3sql.core.errors import Id3SqlError
from id3sql.core.model.outputs import plan_outputs

try:
    import mlflow.pyfunc
    from mlflow.models import ModelSignature
    from mlflow.types.schema import AnyType, ColSpec, Schema
except ImportError as error:
    raise ImportError("id3sql.mlflow needs MLflow 2.19 or later: pip install 'id3sql[mlflow]'") from error

__all__ = ["load_model", "log_model", "save_model"]

_MODEL_FILE, _OPTIONS_FILE = "model.json", "predict_options.json"
_SCORES = ("accuracy", "log_loss", "auc", "rmse", "mae", "r2", "baseline")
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
    """Log a model, its options and its held-out scores in the active run, and return MLflow's `ModelInfo`.

    `predict_options` are those of `model.predict`. Other arguments go to `mlflow.pyfunc.log_model`.
    """
    name_keyword = "artifact_path" if mlflow.__version__.startswith("2.") else "name"
    with _pyfunc_arguments(model, predict_options or {}) as defaults:
        logged = mlflow.pyfunc.log_model(**{**defaults, name_keyword: name, **arguments})
    if mlflow.active_run():
        _log_fit(model, re.sub(r"[^\w-]", "_", name))
    return logged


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
    """The id3sql model itself. `mlflow.pyfunc.load_model` gives the pyfunc."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(mlflow.artifacts.download_artifacts(os.fspath(model_uri), dst_path=scratch))
        flavor = mlflow.models.Model.load(folder).flavors.get("python_function", {})
        if flavor.get("loader_module") != __name__:
            raise Id3SqlError(f"{model_uri} was not written by id3sql.mlflow. Use mlflow.pyfunc.load_model.")
        return load(folder / flavor["data"] / _MODEL_FILE)


class _Pyfunc:
    def __init__(self, model: Model, options: Mapping[str, Any]) -> None:
        self.model, self.options = model, options
        self.needed = list(_column_types(model, options))

    def predict(self, data: pd.DataFrame, params: Any = None) -> pd.DataFrame | pd.Series:
        """Only the new columns. Classes alone are a Series, since `mlflow.models.evaluate` takes no table."""
        model = _in_zone(self.model, _spark_task_zone())
        given = _as_rows(data)
        given = given[[name for name in self.needed if name in given]]
        added = model.predict(given, **self.options).iloc[:, given.shape[1] :]
        return added.iloc[:, 0] if model.classes and added.shape[1] == 1 else added

    def get_raw_model(self) -> Model:
        return self.model


def _load_pyfunc(path: str) -> _Pyfunc:
    """MLflow calls this by name."""
    return _Pyfunc(load(Path(path, _MODEL_FILE)), json.loads(Path(path, _OPTIONS_FILE).read_text()))


def _as_rows(data: pd.DataFrame) -> pd.DataFrame:
    """MLflow makes one row of `{"inputs": {"a": ["x", "y"]}}` if all its lists hold text."""
    cells = data.iloc[0].to_dict() if len(data) == 1 else {}
    lengths = {len(cell) for cell in cells.values() if isinstance(cell, list)}
    if len(lengths) > 1:
        raise Id3SqlError(
            f"The request's columns differ in length: {sorted(lengths)}. Give each a cell a row."
        )
    return pd.DataFrame(cells) if lengths else data


def _spark_task_zone() -> str | None:
    """Inside `mlflow.pyfunc.spark_udf`, the session's zone, in which Spark gives times without naming it."""
    task = sys.modules["pyspark"].TaskContext.get() if sys.modules.get("pyspark") else None
    if task is None:
        return None
    # A session that sets no zone has the machine's.
    machine_zone = os.environ.get("TZ") or os.path.realpath("/etc/localtime").partition("zoneinfo/")[2]
    return task.getLocalProperty("spark.sql.session.timeZone") or machine_zone


@functools.lru_cache(maxsize=1)
def _in_zone(model: Model, zone: str | None) -> Model:
    """The model, but reading times that have no zone in this one."""
    return replace(model, features=[replace(each, zone=zone) for each in model.features]) if zone else model


def _log_fit(model: Model, prefix: str) -> None:
    """A run's params cannot change, so these have a prefix that no others in the run have."""
    run = mlflow.get_run(mlflow.active_run().info.run_id)  # type: ignore[union-attr]
    numbered = itertools.chain([prefix], (f"{prefix}_{number}" for number in itertools.count(2)))
    prefix = next(each for each in numbered if not any(key.startswith(f"{each}.") for key in run.data.params))
    options = {**model.options.to_save(model.learner), "class_weight": model.options.class_weight}
    params = {"label": model.label.name, **options}
    mlflow.log_params(
        {f"{prefix}.{name}": value for name, value in params.items() if value not in (None, [])}
    )
    if model.held_out is not None:
        scores = {name: getattr(model.held_out, name) for name in _SCORES}
        mlflow.log_metrics(
            {f"{prefix}.held_out_{name}": score for name, score in scores.items() if score is not None}
        )


@contextmanager
def _pyfunc_arguments(model: Model, options: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    if not isinstance(model, Model):
        raise Id3SqlError(
            f"model must be an id3sql tree, forest or boosted model, not {type(model).__name__}. "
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
            "metadata": {"column_types": _column_types(model, options)},
            "pip_requirements": _pinned_requirements(),
        }


def _column_types(model: Model, options: Mapping[str, Any]) -> dict[str, str]:
    """The columns that `predict` needs with these options."""
    return {each.name: each.type for each in plan_outputs(model, **options).features_read(model)}


def _signature(model: Model, options: Mapping[str, Any]) -> ModelSignature:
    # A schema cannot be empty, so a tree of one leaf asks for its first feature.
    needed = list(_column_types(model, options)) or [model.features[0].name]
    # MLflow's `long` refuses floats and its `double` refuses int64, yet pandas gives one column either type,
    # according to whether a batch has a gap. Beside a typed column, older versions misalign the rows of an
    # untyped one. So no input has a type here, and the model checks them itself.
    inputs = [ColSpec(AnyType(), name) for name in needed]
    outputs = [
        ColSpec(_MLFLOW_TYPES[column_type(field.name, field.type)], field.name)
        for field in model.batch_predictor(needed, **options).schema
    ]
    return ModelSignature(Schema(list(inputs)), Schema(list(outputs)))


def _pinned_requirements() -> list[str]:
    always = [line for line in metadata.requires("id3sql") or () if "extra ==" not in line]
    names = [re.split(r"[^\w.-]", line)[0] for line in always]
    return [f"{name}=={metadata.version(name)}" for name in names]
