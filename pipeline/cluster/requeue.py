"""Recognise the restarts of one scheduled job, which repeat its command line, so that a `--redo` is done once."""

import os

from pipeline.store.artifacts import Store, digest_of, timestamp


def job_id() -> str | None:
    """The same in every restart of a job, and different for any other. None outside a scheduler."""
    # KubeRay makes a new cluster for each try, and names it after the RayJob, with a random suffix.
    rayjob = os.environ.get("HAE_RAYJOB_CLUSTER", "").rpartition("-")[0]
    return os.environ.get("HAE_JOB_ID") or rayjob or None


def job_start(store: Store) -> str:
    """The timestamp at which this job first asked for it, which the store keeps. Outside a scheduler, the present."""
    if not job_id():
        return timestamp()
    name = f"jobs/{digest_of(job_id())[:16]}"
    store.storage.create(name, timestamp().encode())
    return (store.storage.read(name) or b"").decode()
