"""Find MLflow: the user's server, or a SQLite file under --out."""

import logging
import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import mlflow
import requests
from boto3.exceptions import Boto3Error
from botocore.exceptions import BotoCoreError, ClientError
from filelock import FileLock
from mlflow.utils.file_utils import local_file_uri_to_path
from sqlalchemy.exc import SQLAlchemyError

from hae.errors import HaeError, one_line
from hae.saving.registry import ARTIFACTS
from pipeline.store.artifacts import timestamp
from pipeline.store.backends import Folder, Storage

# MLflow passes on the failures of its database and of S3 as they are.
MLFLOW_FAILURES = (mlflow.MlflowException, SQLAlchemyError, Boto3Error, BotoCoreError, ClientError, OSError, HaeError)
MOVED = "before the move of"


def without_password(uri: str) -> str:
    password = urlsplit(uri).password
    return uri.replace(f":{password}@", ":***@") if password else uri


def run_page(experiment: str, run: str, tab: str = "") -> str:
    """A link within MLflow's pages. Without the query they open in the GenAI view, which hides the registry."""
    return f"#/experiments/{experiment}/runs/{run}{tab and '/' + tab}?workflowType=machine_learning"


def viewer(experiment: str, run: str) -> str:
    """A link to a run in the user's server, or a command that starts one and needs no active environment."""
    uri = without_password(mlflow.get_tracking_uri())
    page = "/" + run_page(experiment, run)
    if uri.startswith("http"):
        return uri.rstrip("/") + page
    start = shlex.join([sys.executable, "-m", "mlflow", "ui", "--backend-store-uri", uri])
    return f"{start}  # then http://127.0.0.1:5000{page}"


def _require_answer(uri: str) -> None:
    """Any answer will do. MLflow's own client would wait minutes for a server that is silent."""
    with suppress(requests.exceptions.SSLError):  # MLflow has settings of its own for certificates.
        requests.get(f"{uri.rstrip('/')}/health", timeout=5).close()


def _experiment(name: str, artifacts: str | None) -> str:
    client = mlflow.MlflowClient()
    if not client.get_experiment_by_name(name):
        try:
            client.create_experiment(name, artifacts)
        except mlflow.MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
    return mlflow.set_experiment(name).experiment_id


def _set_aside_moved_experiments(artifacts: Path) -> None:
    """An experiment's folder is fixed, so after a move or a copy its new runs would write to the old place.

    It keeps its runs under another name. The new one of its name is filled in again from the store.
    """
    client = mlflow.MlflowClient()
    for experiment in client.search_experiments():
        location = experiment.artifact_location
        if not (location.startswith("file:") and location.endswith(f"/{ARTIFACTS}")) or MOVED in experiment.name:
            continue
        if Path(local_file_uri_to_path(location)) != artifacts:
            client.rename_experiment(experiment.experiment_id, f"{experiment.name} {MOVED} {timestamp()}")


@contextmanager
def usable(remedy: str = "") -> Iterator[None]:
    """Turn a failure of MLflow at the start of a run into one line."""
    try:
        yield
    except MLFLOW_FAILURES as error:
        cause = type(error).__name__ if isinstance(error, OSError) else one_line(error)[:200]
        uri = without_password(mlflow.get_tracking_uri())
        raise HaeError(f"cannot use MLflow at {uri} ({cause}){remedy}") from error


@contextmanager
def open_experiment(name: str, out: Storage) -> Iterator[str]:
    """Point MLflow at the right place, and yield the experiment's id. Fails in seconds if it is not there."""
    logging.getLogger("mlflow").setLevel(logging.ERROR)
    logging.getLogger("alembic").setLevel(logging.ERROR)
    own_uri = f"sqlite:///{out.uri}/mlflow.db"
    uri = os.environ.get("MLFLOW_TRACKING_URI") or own_uri
    if uri != own_uri:
        # A bare database has no place of its own for artifacts, but the folder where the command was started.
        artifacts = f"{out.uri}/{ARTIFACTS}" if uri.startswith("sqlite:") and not isinstance(out, Folder) else None
        with usable(": start it, or unset MLFLOW_TRACKING_URI"):
            if uri.startswith("http"):
                _require_answer(uri)
            experiment = _experiment(name, artifacts)
    elif isinstance(out, Folder):
        out.root.mkdir(parents=True, exist_ok=True)
        mlflow.set_tracking_uri(uri)
        with usable(), FileLock(out.root / ".mlflow.lock"):  # Creating the tables is not safe in parallel.
            _set_aside_moved_experiments(out.root / ARTIFACTS)
            experiment = _experiment(name, (out.root / ARTIFACTS).as_uri())
    else:
        raise HaeError(
            f"MLflow's database cannot lie in {out.uri}, where two runs would overwrite each other's record: "
            "set MLFLOW_TRACKING_URI to a server, or to sqlite:////a/local/mlflow.db"
        )
    yield experiment
