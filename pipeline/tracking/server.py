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
from filelock import FileLock, Timeout
from sqlalchemy.exc import SQLAlchemyError

from hae.caching import node_cache
from hae.errors import HaeError, one_line
from hae.saving.registry import ARTIFACTS, follow_move
from pipeline.store.artifacts import digest_of
from pipeline.store.backends import Folder, Storage

# MLflow passes on the failures of its database and of S3 as they are.
MLFLOW_FAILURES = (mlflow.MlflowException, SQLAlchemyError, Boto3Error, BotoCoreError, ClientError, OSError, HaeError)


def without_password(uri: str) -> str:
    password = urlsplit(uri).password
    return uri.replace(f":{password}@", ":***@") if password else uri


def viewer(experiment: str, run: str) -> str:
    """A link to a run in the user's server, or a command that starts one and needs no active environment."""
    uri = without_password(mlflow.get_tracking_uri())
    page = f"/#/experiments/{experiment}/runs/{run}"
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
    follow_move(mlflow.get_tracking_uri())
    if not client.get_experiment_by_name(name):
        try:
            client.create_experiment(name, artifacts)
        except mlflow.MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
    return mlflow.set_experiment(name).experiment_id


@contextmanager
def _database(out: Storage) -> Iterator[Path]:
    """SQLite needs a real file, so a database that belongs in S3 is fetched first and put back after."""
    folder = out.root if isinstance(out, Folder) else node_cache() / digest_of(out.uri)
    folder.mkdir(parents=True, exist_ok=True)
    database = folder / "mlflow.db"
    if isinstance(out, Folder):
        yield database
        return
    try:
        held = FileLock(folder / ".copy.lock").acquire(blocking=False)
    except Timeout:
        raise HaeError(f"another run holds {out.uri}/mlflow.db: set MLFLOW_TRACKING_URI, or another --out") from None
    with held:
        if not out.get("mlflow.db", database):
            database.unlink(missing_ok=True)
        try:
            yield database
        finally:
            out.put("mlflow.db", database)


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
    if uri := os.environ.get("MLFLOW_TRACKING_URI"):
        with usable(": start it, or unset MLFLOW_TRACKING_URI"):
            if uri.startswith("http"):
                _require_answer(uri)
            experiment = _experiment(name, None)
        yield experiment
        return

    with _database(out) as database:
        mlflow.set_tracking_uri(f"sqlite:///{database}")
        artifacts = (out.root / ARTIFACTS).as_uri() if isinstance(out, Folder) else f"{out.uri}/{ARTIFACTS}"
        with usable(), FileLock(database.with_name(".mlflow.lock")):  # Creating the tables is not safe in parallel.
            experiment = _experiment(name, artifacts)
        yield experiment
