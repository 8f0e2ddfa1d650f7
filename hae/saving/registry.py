"""Models in an MLflow registry. The only module of this package that needs MLflow."""

import os
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import product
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
_PATH_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "storage_location"),
    ("model_versions", "source"),
)


def quiet_mlflow() -> None:
    """Call before importing MLflow. What the user has set is kept."""
    for name, value in MLFLOW_DEFAULTS.items():
        os.environ.setdefault(name, value)


def follow_move(uri: str) -> None:
    """MLflow stores absolute paths. If a run's folder has been moved or copied, point its database at its own files."""
    database = Path(uri.removeprefix("sqlite:///")).resolve()
    if not (uri.startswith("sqlite:///") and database.is_file() and database.with_name(ARTIFACTS).is_dir()):
        return
    here = database.with_name(ARTIFACTS).as_uri()
    try:
        with closing(sqlite3.connect(database, timeout=30)) as connection, connection:
            places = connection.execute(
                "SELECT DISTINCT artifact_location FROM experiments JOIN runs USING (experiment_id) "
                "JOIN tags USING (run_uuid) WHERE key = 'hae.out' "
                "AND artifact_location LIKE ? AND artifact_location != ?",
                (f"file:%/{ARTIFACTS}", here),
            ).fetchall()
            for (before,), (table, column) in product(places, _PATH_COLUMNS):
                connection.execute(
                    f"UPDATE {table} SET {column} = :here || substr({column}, length(:before) + 1) "
                    f"WHERE substr({column} || '/', 1, length(:before) + 1) = :before || '/'",
                    {"here": here, "before": before},
                )
    except sqlite3.Error as error:
        raise HaeError(f"cannot use the MLflow database {database}: {error}") from error


@contextmanager
def registered_folder(address: str) -> Iterator[Path]:
    """A temporary copy of the model folder inside a registered version."""
    quiet_mlflow()
    import mlflow

    if not (mlflow.is_tracking_uri_set() or os.environ.get("MLFLOW_REGISTRY_URI")):
        raise HaeError(f"set MLFLOW_TRACKING_URI to the registry that holds {address}")
    follow_move(mlflow.get_registry_uri())
    with tempfile.TemporaryDirectory() as scratch:
        try:
            copy = mlflow.artifacts.download_artifacts(address, dst_path=scratch)
        except mlflow.MlflowException as error:
            raise HaeError(f"cannot fetch {address}: {error.message}") from error
        yield Path(copy, "artifacts", "model")
