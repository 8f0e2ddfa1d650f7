"""Recognise the restarts of one scheduled job, which repeat its command line, so that a `--redo` is done once."""

import os


def job_id() -> str | None:
    """The same in every restart of a job, and different for any other. None outside a scheduler."""
    # KubeRay makes a new cluster for each try, and names it after the RayJob, with a random suffix.
    rayjob = os.environ.get("HAE_RAYJOB_CLUSTER", "").rpartition("-")[0]
    return os.environ.get("HAE_JOB_ID") or rayjob or None
