"""Start a stage's training workers, and start others when one dies, hangs or is pre-empted."""

import logging
import os
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import reduce

import ray
from ray import train

from hae.errors import HaeError, one_line, require
from hae.training.restarts import Restart
from pipeline.cluster.failures import final_error
from pipeline.cluster.resources import affordable, cpus_each, live_nodes, room, wait_until
from pipeline.cluster.session import Cluster
from pipeline.cluster.watchdog import PATIENCE_AT_THE_ENDS, stall_note
from pipeline.cluster.worker import train_alone, train_in_group
from pipeline.execution.recorder import Assignment
from pipeline.store.artifacts import Artifact
from pipeline.store.backends import StorageError
from pipeline.store.record import Progress

RELEASE_SECONDS = 10

log = logging.getLogger(__name__)


def _run_alone(cluster: Cluster, assignment: Assignment, cpus: int) -> Artifact | None:
    """The driver ends a worker that is frozen whole, which its own watchdog cannot."""
    patience = cluster.config.hang_seconds
    store = assignment.job.store
    task = ray.remote(num_cpus=cpus, max_retries=0)(train_alone).remote(assignment, patience, cpus)
    progress = None
    since = time.monotonic()
    while not ray.wait([task], timeout=1)[0]:
        try:
            latest = Progress.read(store, assignment.attempt)
        except StorageError:  # In an outage, a worker's silence says nothing.
            since = time.monotonic()
            continue
        if latest != progress:
            progress = latest
            since = time.monotonic()
        if time.monotonic() - since > patience * (PATIENCE_AT_THE_ENDS + 1):
            ray.cancel(task, force=True)
            raise TimeoutError("the worker does not answer")
    return ray.get(task)


def _fit(cluster: Cluster, assignment: Assignment, workers: int, cpus: int) -> Artifact | None:
    # Ray Train starts seven processes, each of which imports it anew. One CPU worker on a lone node needs none of
    # what they give: no process group, no placement and no notice of pre-emption.
    if workers == 1 and not (cluster.gpu or cluster.config.autoscales) and len(live_nodes()) == 1:
        return _run_alone(cluster, assignment, cpus)
    from ray.train.torch import TorchConfig, TorchTrainer

    hang_seconds = cluster.config.hang_seconds
    os.environ.setdefault("RAY_TRAIN_HEALTH_CHECK_INTERVAL_S", "0.5")
    os.environ.setdefault("RAY_TRAIN_PREEMPTION_POLL_INTERVAL_S", "1")
    os.environ["RAY_TRAIN_WORKER_HEALTH_CHECK_TIMEOUT_S"] = str(hang_seconds)
    # Nothing reads Train's own files. In S3 it would write them through pyarrow, which needs other rights than boto3.
    with tempfile.TemporaryDirectory() as unread:
        trainer = TorchTrainer(
            # Not train_loop_config, which Train's controller would unpickle, with all of our imports.
            lambda: train_in_group(assignment, hang_seconds),
            torch_config=TorchConfig(
                backend="nccl" if cluster.gpu else "gloo", timeout_s=int(hang_seconds * (PATIENCE_AT_THE_ENDS + 1))
            ),
            scaling_config=train.ScalingConfig(
                num_workers=workers, use_gpu=cluster.gpu, resources_per_worker={"CPU": cpus}
            ),
            run_config=train.RunConfig(
                name=f"{assignment.attempt.stage}-{assignment.attempt.name}",
                storage_path=unread,
                # Restarts are ours: each is a new attempt, which may have fewer workers.
                failure_config=train.FailureConfig(
                    max_failures=0, controller_failure_limit=0, max_preemption_failures=0
                ),
            ),
        )
        return trainer.fit().return_value


def _workers_left(cluster: Cluster, stage: str, workers: int, cpus: int) -> int:
    """Wait a while for lost nodes to be replaced, then settle for what is there."""

    def present() -> int:
        return min(room(live_nodes(), cpus, cluster.gpu), workers)

    if present() < workers and present() not in cluster.settled_for:
        log.warning("%s: a node is lost; waiting up to %g s for another", stage, cluster.config.wait_seconds)
        if not wait_until(lambda: present() == workers, cluster.config.wait_seconds, cluster.stopping):
            require(
                present() or cluster.stopping.is_set(),
                f"no node is left to train {stage}: run the command again when there is one",
            )
            log.warning("%s: going on with %d of %d worker(s)", stage, present(), workers)
            cluster.settled_for.add(present())
    return max(present(), 1)


def _free_share(cluster: Cluster, stage: str, workers: int) -> tuple[int, int] | None:
    """Workers, and CPUs for each, that no other work holds. None if a node is lost meanwhile."""
    config = cluster.config
    nodes = live_nodes()
    cpus = config.cpus_per_worker or cpus_each(nodes, workers, cluster.gpu)

    def share() -> tuple[int, int] | None:
        return affordable(config, workers, cpus, cluster.gpu, ray.available_resources())

    def lost() -> bool:
        return room(live_nodes(), cpus, cluster.gpu) < workers

    # Our own last workers take a moment to give theirs back.
    wait_until(lambda: share() == (workers, cpus) or lost(), RELEASE_SECONDS, cluster.stopping)
    if not (share() or lost()):
        log.info("%s: waiting up to %g s for resources that other work holds", stage, config.wait_seconds)
        require(
            wait_until(lambda: bool(share()) or lost(), config.wait_seconds, cluster.stopping)
            or cluster.stopping.is_set(),
            f"other work holds the resources that {stage} needs: raise --cluster.wait_seconds to queue for longer",
        )
    return None if lost() else share()


def requested_restart(errors: Sequence[BaseException]) -> Restart | None:
    """The other workers only see their peer vanish."""
    causes = [getattr(error, "cause", None) or error for error in errors]
    return next((cause for cause in causes if isinstance(cause, Restart)), None)


def run_training(cluster: Cluster, stage: str, most_workers: int, assign: Callable[[], Assignment]) -> Artifact | None:
    """Return the uncommitted outputs, or None if the run is stopping. `assign` begins a new attempt."""
    config = cluster.config
    default = room(live_nodes(), config.cpus_per_worker or 1, gpus=1) if cluster.gpu else 1
    workers = min(config.workers or max(default, 1), most_workers)
    failures = 0
    furthest = -1
    requested: list[Restart] = []
    while True:
        workers = _workers_left(cluster, stage, workers, config.cpus_per_worker or 1)
        share = _free_share(cluster, stage, workers)
        if cluster.stopping.is_set():
            return None
        if share is None:
            continue  # Ray has only now noticed a lost node.
        workers, cpus = share
        assignment = reduce(Assignment.after, requested, assign())
        step = assignment.checkpoint.step if assignment.checkpoint else 0
        failures, furthest = (0, step) if step > furthest else (failures, furthest)
        log.info("%s: training on %d worker(s) with %d CPU(s) each", stage, workers, cpus)
        try:
            if artifact := _fit(cluster, assignment, workers, cpus):
                return artifact
            cause = "a worker was told to stop, and wrote a checkpoint"
        except (train.TrainingFailedError, ray.exceptions.RayError, OSError) as error:
            errors = list(getattr(error, "worker_failures", {}).values()) or [error]
            if restart := requested_restart(errors):
                log.warning("%s: %s", stage, restart)
                requested.append(restart)
                continue
            for each in errors:
                if final := final_error(each, stage, trains=True):
                    raise final from None
            cause = f"{type(errors[0]).__name__}: {one_line(errors[0]).partition(' Worker info:')[0][:300]}"
            if stalled := assignment.job.store.storage.read(stall_note(assignment.attempt)):
                cause = stalled.decode()
        if cluster.stopping.is_set():
            return None
        failures += 1
        if failures > config.restarts:
            raise HaeError(f"{stage} failed {failures} times with no progress; the last cause: {cause}")
        log.warning("%s: restarting the workers (%s)", stage, cause)
