"""MLflow's scoring server, called in this process."""

import json
import os
import sys
import uuid

import pytest

# MLflow reads these as it is imported. The plain folder store needs no database.
os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", DO_NOT_TRACK="true", MLFLOW_ALLOW_FILE_STORE="true")

import mlflow  # noqa: E402
from mlflow.pyfunc.scoring_server import invocations  # noqa: E402

import id3sql.mlflow  # noqa: E402

# MLflow 2's server refuses CSV for a signature with the type `any`, before the model sees it.
SERVES_CSV = not mlflow.__version__.startswith("2.")


def load_pyfunc(uri):
    with pytest.MonkeyPatch.context() as patch:  # MLflow puts the model's copy of id3sql on the path.
        patch.setattr(sys, "path", list(sys.path))
        return mlflow.pyfunc.load_model(str(uri))


def served(model, folder, **arguments):
    path = folder / uuid.uuid4().hex
    id3sql.mlflow.save_model(model, path, **arguments)
    return load_pyfunc(path)


def serve(pyfunc, body, content_type="application/json"):
    """The predictions for a request, or the Id3SqlError that the server reports."""
    body = body if isinstance(body, str) else json.dumps(body)
    try:
        reply = invocations(body, content_type, pyfunc, pyfunc.metadata.get_input_schema())
    except mlflow.MlflowException as error:
        if isinstance(error.__context__, id3sql.Id3SqlError):
            raise error.__context__ from None
        raise
    return [row["prediction"] for row in json.loads(reply.response)["predictions"]]
