"""Stages that train nothing, as Ray tasks, with their `map` shared out over further tasks."""

import gc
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
import torch
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from hae.errors import HaeError, require
from hae.iterables import batched
from hae.memory import PeakMemory
from hae.training.stage import Stage
from pipeline.cluster.failures import final_error
from pipeline.cluster.resources import keeps_its_gpu, live_nodes, room
from pipeline.cluster.session import Cluster
from pipeline.execution.job import StoreJob
from pipeline.store.artifacts import Artifact, Attempt
from pipeline.store.background import StatusWriter
from pipeline.store.record import Progress, Record, SystemMeter

# A task loads its networks once, for at most so many items.
MOST_ITEMS_PER_TASK = 256

Facts = dict[str, float]


def _apply(
    job: StoreJob, prepare: Callable[[StoreJob], Callable[[Any], Any]], items: Sequence[Any]
) -> Iterator[tuple[Any, Facts]]:
    """Each result is an object of its own, which Ray can spill to disk. Together they may not fit its object store."""
    torch.set_num_threads(1)  # The process may have trained with more.
    with PeakMemory() as memory:
        work = prepare(job)
        for item in items:
            began = time.monotonic()
            yield work(item), memory.facts() | {"work_seconds": time.monotonic() - began}
    if torch.cuda.is_initialized():  # The process may live on beside a training stage.
        del work
        gc.collect()
        torch.cuda.empty_cache()


def _results(task: Any, count: int, stage: str, gpu: bool, wait_seconds: float) -> Iterator[tuple[Any, Facts]]:
    """Ray would wait for ever where no node is left that can run the task."""
    for _ in range(count):
        last_room = time.monotonic()
        while not ray.wait([task], timeout=1)[0]:
            if room(live_nodes(), 1, gpu):
                last_room = time.monotonic()
            require(
                time.monotonic() - last_room <= max(wait_seconds, 1),
                f"no node is left to run {stage}: run the command again when there is one",
            )
        yield ray.get(next(task))


def _map_on_ray(
    attempt: Attempt, wait_seconds: float, facts: Facts, job: StoreJob, prepare: Any, items: Sequence[Any]
) -> Iterator[Any]:
    """`facts` gains the tasks' peak memory, and the time of their items, as if it were shared out evenly."""
    gpu = job.device == "cuda"
    slots = 1 if job.device == "mps" else max(room(live_nodes(), 1, gpu), 1)
    # A process that is used again need not import torch anew. One that is not takes its whole share at once.
    reused = not gpu or keeps_its_gpu(live_nodes())
    size = min(math.ceil(len(items) / slots), MOST_ITEMS_PER_TASK if reused else len(items))
    task = ray.remote(num_cpus=1, num_gpus=int(gpu), max_calls=0 if reused else 1)(_apply)
    shared = ray.put(prepare)
    waiting = deque(batched(items, size))
    running: deque[tuple[Any, int]] = deque()
    done = 0
    first_done_at = 0.0
    with StatusWriter(job.store, attempt) as status:
        while waiting or running:
            while waiting and len(running) < (slots if job.device == "mps" else 2 * slots):
                batch = waiting.popleft()
                running.append((task.remote(job, shared, batch), len(batch)))
            for result, used in _results(*running.popleft(), attempt.stage, gpu, wait_seconds):
                share = used.pop("work_seconds") / min(slots, len(items))
                facts["work_seconds"] = facts.get("work_seconds", 0) + share
                facts |= {name: max(peak, facts.get(name, 0)) for name, peak in used.items()}
                done += 1
                now = time.monotonic()
                if done == 1:  # The first item has waited for a process and its networks.
                    first_done_at = now
                status.progress(Progress(done, len(items), 1, now - first_done_at))
                yield result


def _run_stage(
    run: Callable[[StoreJob, Path], None], job: StoreJob, attempt: Attempt, facts: dict[str, Any], wait_seconds: float
) -> Artifact:
    meter = SystemMeter()
    used = Facts()
    with tempfile.TemporaryDirectory() as out, PeakMemory() as memory:
        run(replace(job, mapper=partial(_map_on_ray, attempt, wait_seconds, used)), Path(out))
        Record(system=[meter.read(0)]).write(job.store.storage, attempt)
        used["head_memory_mb"] = memory.facts()["peak_memory_mb"]
        return job.store.stage_outputs(attempt, Path(out), facts | used)


def run_task(cluster: Cluster, stage: Stage, job: StoreJob, attempt: Attempt, facts: dict[str, Any]) -> Artifact | None:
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
