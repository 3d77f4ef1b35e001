"""Saving and loading the stages of `id3sql.ml`, in the folder layout that Spark's pipelines expect.

Spark's own writer needs the JVM for `overwrite`, and before Spark 4 for everything. These use DataFrames.
"""

from __future__ import annotations

import datetime
import decimal
import json
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pyspark.ml.util import DefaultParamsReader, MLReader, MLWriter
from pyspark.sql import SparkSession

from id3sql.api.model import Model
from id3sql.api.storage import load
from id3sql.core.errors import Id3SqlError

_PART_BYTES = 2**20
# The classes that JSON has no type for, by their tag: the type, and how to read its text.
_TAGGED: dict[str, tuple[type, Callable[[str], Any]]] = {
    "id3sql.timestamp": (datetime.datetime, datetime.datetime.fromisoformat),
    "id3sql.date": (datetime.date, datetime.date.fromisoformat),
    "id3sql.decimal": (decimal.Decimal, decimal.Decimal),
}
_PAIRS = "id3sql.pairs"


class StageWriter(MLWriter):
    def __init__(self, stage: Any, model: Model | None) -> None:
        super().__init__()
        self.stage, self.model = stage, model

    def save(self, path: str) -> None:
        session = self._sparkSession or SparkSession.active()
        mode = "overwrite" if self.shouldOverwrite else "error"
        metadata = {
            "class": _class_name(type(self.stage)),
            "timestamp": round(time.time() * 1000),
            "sparkVersion": session.version,
            "uid": self.stage.uid,
            "paramMap": {param.name: _to_json(value) for param, value in self.stage._paramMap.items()},
            "defaultParamMap": {param.name: value for param, value in self.stage._defaultParamMap.items()},
            "hasModel": self.model is not None,
        }
        line = session.createDataFrame([(json.dumps(metadata),)], "value string")
        line.coalesce(1).write.mode(mode).text(f"{path}/metadata")
        if self.model is not None:
            parts = session.createDataFrame(_model_parts(self.model), "start long, part binary")
            parts.coalesce(1).write.mode(mode).parquet(f"{path}/data")


class StageReader(MLReader):
    def __init__(self, kind: type) -> None:
        super().__init__()
        self.kind = kind

    def load(self, path: str) -> Any:
        session = self._sparkSession or SparkSession.active()
        metadata = json.loads(session.read.text(f"{path}/metadata").collect()[0][0], object_hook=_from_json)
        if metadata["class"] != _class_name(self.kind):
            raise Id3SqlError(f"{path} holds {metadata['class']}. Load it with that class.")
        stage = self.kind()._resetUid(metadata["uid"])
        DefaultParamsReader.getAndSetParams(stage, metadata)
        if metadata["hasModel"]:
            with tempfile.TemporaryDirectory() as scratch:
                file, parts = Path(scratch, "model.json"), session.read.parquet(f"{path}/data").collect()
                file.write_bytes(b"".join(part for _, part in sorted(parts)))
                stage.model = load(file)
        return stage


def _to_json(value: Any) -> Any:
    """A dict is saved as pairs, since JSON would turn its keys into text."""
    if isinstance(value, dict):
        return {_PAIRS: [[_to_json(key), _to_json(each)] for key, each in value.items()]}
    return next(({tag: str(value)} for tag, (kind, _) in _TAGGED.items() if isinstance(value, kind)), value)


def _from_json(fields: dict[str, Any]) -> Any:
    if _PAIRS in fields:
        return dict(fields[_PAIRS])
    return next((read(fields[tag]) for tag, (_, read) in _TAGGED.items() if tag in fields), fields)


def _model_parts(model: Model) -> list[tuple[int, bytearray]]:
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "model.json")
        model.save(file)
        content = bytearray(file.read_bytes())
    return [(start, content[start : start + _PART_BYTES]) for start in range(0, len(content), _PART_BYTES)]


def _class_name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__name__}"
