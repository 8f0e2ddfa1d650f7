"""Build one stage in this process, with no Ray: for a trial, a benchmark or a test."""

import gc
import logging
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from hae.errors import require
from hae.training.distributed import ProcessGroup
from hae.training.graphs import BrokenCapture
from hae.training.restarts import Restart, causes
from hae.training.stage import Training
from pipeline.execution.job import StoreJob
from pipeline.execution.plan import Plan
from pipeline.execution.recorder import Assignment
from pipeline.execution.training import train_stage
from pipeline.store.artifacts import Artifact, Attempt

log = logging.getLogger(__name__)


def _train_here(plan: Plan, assignment: Assignment, after_step: Callable[[Training], None]) -> Artifact | None:
    while True:
        assignment = replace(assignment, checkpoint=plan.checkpoint(assignment.attempt.number))
        try:
            return train_stage(assignment, ProcessGroup(), after_step=after_step)
        except Restart as restart:
            require(
                not any(isinstance(cause, BrokenCapture) for cause in causes(restart)),
                f"{plan.stage.name}: {restart}, but not in a trial's own process: pass --cluster.compile false",
            )
            log.warning("%s: %s", plan.stage.name, str(restart))
            assignment = assignment.after(restart)
        gc.collect()  # The failed attempt's tensors and graphs lie in reference cycles.


def build_here(
    plan: Plan, job: StoreJob, checkpoint_seconds: float = 60.0, after_step: Callable[[Training], None] = lambda _: None
) -> Artifact:
    """The recipe, the inputs and the source are the plan's. `job` says how to compute."""
    stage = plan.stage
    store = plan.store
    started = time.monotonic()
    attempt = Attempt.begin(stage.name, plan.key, store.next_number(stage.name, plan.key))
    job = replace(job, config=stage.config_from(plan.recipe), inputs=plan.inputs, source=plan.source)
    facts = plan.facts() | {"device": job.device}
    if stage.run:
        with tempfile.TemporaryDirectory() as out:
            stage.run(job, Path(out))
            made: Artifact | None = store.stage_outputs(attempt, Path(out), facts)
    else:
        made = _train_here(plan, Assignment(job, attempt, facts, None, checkpoint_seconds), after_step)
    assert made is not None
    return store.commit(replace(made, facts=made.facts | {"seconds": round(time.monotonic() - started, 1)}))
