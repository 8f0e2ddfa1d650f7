"""What a Ray Train worker runs."""

import signal
import threading
from dataclasses import replace

import ray
import ray.train

from hae.training.distributed import ProcessGroup
from pipeline.cluster.watchdog import Watchdog
from pipeline.execution.memory import PeakMemory
from pipeline.execution.training import Assignment, train_stage
from pipeline.graph import EVERY_STAGE
from pipeline.store.artifacts import Artifact

_terminated = threading.Event()


def _catch_sigterm(_actor: object) -> None:
    signal.signal(signal.SIGTERM, lambda *_: _terminated.set())


def work(assignment: Assignment, hang_seconds: float) -> Artifact | None:
    # Train calls this on a side thread. Only the actor's main thread may set a signal handler.
    ray.get(ray.get_runtime_context().current_actor.__ray_call__.remote(_catch_sigterm))
    context, job, attempt = ray.train.get_context(), assignment.job, assignment.attempt
    steps = EVERY_STAGE[attempt.stage].loop(job.recipe).steps
    with Watchdog(hang_seconds, job.store, attempt) as watchdog, PeakMemory() as memory:
        made = train_stage(
            assignment,
            ProcessGroup(context.get_world_rank(), context.get_world_size()),
            lambda: ray.train.get_preemption_info() is not None or _terminated.is_set(),
            lambda training: watchdog.beat(between_steps=training.state.step < steps),
        )
    return made and replace(made, facts=made.facts | memory.facts())
