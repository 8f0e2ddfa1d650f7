"""What a training worker runs."""

import signal
import threading
from collections.abc import Callable
from dataclasses import replace

import ray
import torch

from hae.memory import PeakMemory
from hae.training.distributed import ProcessGroup
from pipeline.cluster.watchdog import Watchdog
from pipeline.execution.recorder import Assignment
from pipeline.execution.training import train_stage
from pipeline.store.artifacts import Artifact

_terminated = threading.Event()


def _catch_sigterm(_actor: object = None) -> None:
    _terminated.clear()
    signal.signal(signal.SIGTERM, lambda *_: _terminated.set())


def _train(
    assignment: Assignment, hang_seconds: float, group: ProcessGroup, must_stop: Callable[[], bool]
) -> Artifact | None:
    with Watchdog(hang_seconds, assignment.job.store, assignment.attempt) as watchdog, PeakMemory() as memory:
        made = train_stage(assignment, group, must_stop, transferring=watchdog.paused, heartbeat=watchdog.beat)
    return made and replace(made, facts=made.facts | memory.facts())


def train_in_group(assignment: Assignment, hang_seconds: float) -> Artifact | None:
    """Under Ray Train, which calls it on a side thread. Only the actor's main thread may set a signal handler."""
    from ray import train

    ray.get(ray.get_runtime_context().current_actor.__ray_call__.remote(_catch_sigterm))
    group = ProcessGroup(train.get_context().get_world_rank(), train.get_context().get_world_size())
    return _train(
        assignment, hang_seconds, group, lambda: train.get_preemption_info() is not None or _terminated.is_set()
    )


def train_alone(assignment: Assignment, hang_seconds: float, threads: int) -> Artifact | None:
    """As a plain task, in a process that Ray may have used before and will use again."""
    before = signal.getsignal(signal.SIGTERM)
    _catch_sigterm()
    torch.set_num_threads(threads)
    try:
        return _train(assignment, hang_seconds, ProcessGroup(), _terminated.is_set)
    finally:
        signal.signal(signal.SIGTERM, before or signal.SIG_DFL)
