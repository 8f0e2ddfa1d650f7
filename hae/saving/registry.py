"""Models in an MLflow registry. The only module of this package that needs MLflow."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hae.errors import HaeError

# MLflow's own settings would send telemetry, and wait four minutes for a server that is down.
MLFLOW_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}


def quiet_mlflow() -> None:
    """Call before importing MLflow. What the user has set is kept."""
    for name, value in MLFLOW_DEFAULTS.items():
        os.environ.setdefault(name, value)


@contextmanager
def registered_folder(address: str) -> Iterator[Path]:
    """A temporary copy of the model folder inside a registered version."""
    quiet_mlflow()
    import mlflow

    if not (mlflow.is_tracking_uri_set() or os.environ.get("MLFLOW_REGISTRY_URI")):
        raise HaeError(f"set MLFLOW_TRACKING_URI to the registry that holds {address}")
    with tempfile.TemporaryDirectory() as scratch:
        try:
            copy = mlflow.artifacts.download_artifacts(address, dst_path=scratch)
        except mlflow.MlflowException as error:
            raise HaeError(f"cannot fetch {address}: {error.message}") from error
        yield Path(copy, "artifacts", "model")
