"""Stages that train nothing, as Ray tasks, with their `map` shared out over further tasks."""

import math
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from hae.errors import HaeError, require
from pipeline.cluster.failures import final_error
from pipeline.cluster.resources import live_nodes, room
from pipeline.cluster.session import Cluster
from pipeline.execution.job import Job
from pipeline.execution.stage import Stage
from pipeline.store.artifacts import Artifact, Attempt
from pipeline.store.record import ProgressWriter, Record, SystemMeter

# A task loads its networks once. Its results wait in Ray's object store, which this keeps small.
MOST_ITEMS_PER_TASK = 256
TASKS_PER_SLOT = 3


def _apply(job: Job, prepare: Callable[[Job], Callable[[Any], Any]], items: Sequence[Any]) -> list[Any]:
    return list(map(prepare(job), items))


def _result(task: Any, stage: str, gpu: bool, wait_seconds: float) -> list[Any]:
    """Ray would wait for ever where no node is left that can run the task."""
    last_room = time.monotonic()
    while not ray.wait([task], timeout=1)[0]:
        if room(live_nodes(), 1, gpu):
            last_room = time.monotonic()
        else:
            require(
                time.monotonic() - last_room < wait_seconds,
                f"no node is left to run {stage}: run the command again when there is one",
            )
    return ray.get(task)


def _map_on_ray(attempt: Attempt, wait_seconds: float, job: Job, prepare: Any, items: Sequence[Any]) -> Iterator[Any]:
    gpu = job.device == "cuda"
    slots = 1 if job.device == "mps" else max(room(live_nodes(), 1, gpu), 1)
    size = min(math.ceil(len(items) / (slots * (1 if gpu else TASKS_PER_SLOT))), MOST_ITEMS_PER_TASK)
    # Declared here and not by `options`, so that Ray ends a GPU task's process, which frees the GPU's memory.
    task, shared = ray.remote(num_cpus=1, num_gpus=int(gpu))(_apply), ray.put(prepare)
    waiting = deque(items[start : start + size] for start in range(0, len(items), size))
    running: deque[Any] = deque()
    progress, done = ProgressWriter(job.store, attempt, len(items)), 0
    while waiting or running:
        while waiting and len(running) < (slots if job.device == "mps" else 2 * slots):
            running.append(task.remote(job, shared, waiting.popleft()))
        results = _result(running.popleft(), attempt.stage, gpu, wait_seconds)
        progress.write(done := done + len(results))
        yield from results


def _run_stage(
    run: Callable[[Job, Path], None], job: Job, attempt: Attempt, facts: dict[str, Any], wait_seconds: float
) -> Artifact:
    meter = SystemMeter()
    with tempfile.TemporaryDirectory() as out:
        run(replace(job, mapper=partial(_map_on_ray, attempt, wait_seconds)), Path(out))
        Record(system=[meter.read(0)]).write(job.store, attempt)
        return job.store.stage_outputs(attempt, Path(out), facts)


def run_task(cluster: Cluster, stage: Stage, job: Job, attempt: Attempt, facts: dict[str, Any]) -> Artifact | None:
    """Return the uncommitted outputs, or None if the run is stopping. Ray itself retries a task whose worker dies.

    The stage's own task reserves no CPU, so it never holds up its shards. It stays on the driver's
    node, the only one that is sure to see the user's data and to outlive the run.
    """
    assert stage.run is not None
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    remote = ray.remote(_run_stage).options(num_cpus=0, scheduling_strategy=here)
    task = remote.remote(stage.run, job, attempt, facts, cluster.config.wait_seconds)
    while not ray.wait([task], timeout=0.5)[0]:
        if cluster.stopping.is_set():
            ray.cancel(task, force=True)
            return None
    try:
        return ray.get(task)
    except ray.exceptions.RayError as error:
        if final := final_error(error, attempt.stage, trains=False):
            raise final from None
        if isinstance(getattr(error, "cause", error), ray.exceptions.RayError):
            raise HaeError(f"{attempt.stage} lost its worker again and again: {type(error).__name__}") from error
        raise
