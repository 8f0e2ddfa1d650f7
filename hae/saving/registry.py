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
ARTIFACTS = "mlartifacts"


def quiet_mlflow() -> None:
    """Call before importing MLflow. What the user has set is kept."""
    for name, value in MLFLOW_DEFAULTS.items():
        os.environ.setdefault(name, value)


def _files_of(address: str) -> str:
    """Where a version's files are. MLflow stores absolute paths, which a run's moved or copied folder has left."""
    import mlflow
    from mlflow.store.artifact.models_artifact_repo import ModelsArtifactRepository

    registry = mlflow.get_registry_uri()
    if not registry.startswith("sqlite:///"):
        return address
    stored = ModelsArtifactRepository.get_underlying_uri(address)
    _, separator, inside = stored.rpartition(f"/{ARTIFACTS}/")
    beside_database = Path(registry.removeprefix("sqlite:///")).with_name(ARTIFACTS) / inside
    return str(beside_database) if separator and beside_database.is_dir() else address


@contextmanager
def registered_folder(address: str) -> Iterator[Path]:
    """A temporary copy of the model folder inside a registered version."""
    quiet_mlflow()
    import mlflow

    if not (mlflow.is_tracking_uri_set() or os.environ.get("MLFLOW_REGISTRY_URI")):
        raise HaeError(f"set MLFLOW_TRACKING_URI to the registry that holds {address}")
    with tempfile.TemporaryDirectory() as scratch:
        try:
            copy = mlflow.artifacts.download_artifacts(_files_of(address), dst_path=scratch)
        except (mlflow.MlflowException, OSError) as error:
            raise HaeError(f"cannot fetch {address}: {error}") from error
        yield Path(copy, "artifacts", "model")
