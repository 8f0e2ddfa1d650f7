"""Build one stage in this process, with no Ray: for a trial, a benchmark or a test."""

import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from hae.training.distributed import ProcessGroup
from pipeline.execution.job import Job, Training
from pipeline.execution.plan import Plan
from pipeline.execution.training import Assignment, train_stage
from pipeline.store.artifacts import Artifact, Attempt


def build_here(
    plan: Plan, job: Job, checkpoint_seconds: float = 60.0, after_step: Callable[[Training], None] = lambda _: None
) -> Artifact:
    """The recipe, the inputs and the source are the plan's. `job` says how to compute."""
    stage, store, started = plan.stage, plan.store, time.monotonic()
    attempt = Attempt.begin(stage.name, plan.key, store.next_number(stage.name, plan.key))
    job = replace(job, recipe=stage.visible(plan.recipe), inputs=plan.inputs, source=plan.source)
    facts = plan.facts() | {"device": job.device}
    if stage.run:
        with tempfile.TemporaryDirectory() as out:
            stage.run(job, Path(out))
            made: Artifact | None = store.stage_outputs(attempt, Path(out), facts)
    else:
        assignment = Assignment(job, attempt, facts, plan.checkpoint(attempt.number), checkpoint_seconds)
        made = train_stage(assignment, ProcessGroup(), after_step=after_step)
    assert made is not None
    return store.commit(replace(made, facts=made.facts | {"seconds": round(time.monotonic() - started, 1)}))
