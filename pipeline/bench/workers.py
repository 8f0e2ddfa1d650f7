"""The pace of a recipe's first training stage as a bare loop, under Ray Train, and on more and more workers."""

import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import ray
import torch

from hae.configs import with_settings
from hae.errors import require
from hae.training.acceleration import LEAST_STEPS_TO_COMPILE, STEPS_TO_SETTLE
from hae.training.trainer import Trainer
from pipeline.cli.progress import Display
from pipeline.cluster.lease import Lease
from pipeline.cluster.resources import cpus_each, live_nodes, room
from pipeline.execution.job import StoreJob
from pipeline.execution.scheduler import Scheduler
from pipeline.graph import STAGES, stages_for
from pipeline.inputs.data import read_source
from pipeline.store.artifacts import Artifact

TRIAL_STEPS = 17


def _bare_loop(name: str, job: StoreJob, cpus: int) -> tuple[float, int]:
    """A step's seconds, timed as a stage's own `step_seconds` is, and the steps in a round of its lazy phases."""
    train = STAGES[name].train
    assert train is not None
    torch.set_num_threads(cpus)  # Ray may reuse a worker that began with fewer.
    trainer = Trainer(train(job).loop, job.config.seed, job.compute)
    ends = [time.monotonic() for _ in trainer][trainer.accelerator.last_change :]
    return (ends[-1] - ends[0]) / (len(ends) - 1), trainer.loop.period


def paces(lease: Lease, weights: Mapping[str, Artifact], display: Display, seconds: float) -> dict[str, Any]:
    """Each run takes about `seconds`. Every worker gets the recipe's batch, and the same CPUs in each run."""
    options = lease.options
    recipe = options.recipe
    cluster = lease.cluster()
    nodes = live_nodes()
    trainers = [stage for stage in stages_for("all", recipe) if stage.train]
    require(trainers, "bench times a training stage, and these methods have none")
    stage = trainers[0]
    asked = options.cluster
    if asked.compile is None:  # As the real stage would, though these are short.
        asked = replace(asked, compile=cluster.gpu and stage.loop(recipe).steps >= LEAST_STEPS_TO_COMPILE)
    most = 1 if cluster.device == "mps" else asked.workers or room(nodes, asked.cpus_per_worker or 1, cluster.gpu)
    cpus = asked.cpus_per_worker or cpus_each(nodes, most, cluster.gpu)
    batch = stage.loop(recipe).batch

    source = read_source(options.data, options.unseen, recipe.data, recipe.seed)
    before = stages_for(stage.name, recipe)[:-1]
    scheduler = Scheduler(options, lease, source, weights)
    scheduler.run(before, display)

    def bare(steps: int) -> tuple[float, int]:
        config = stage.config_from(with_settings(recipe, {f"{stage.name}.steps": steps}))
        job = StoreJob(config, scheduler.artifacts, lease.store, device=cluster.device, precision=cluster.precision)
        task = ray.remote(num_cpus=cpus, num_gpus=int(cluster.gpu))(_bare_loop)
        return ray.get(task.remote(stage.name, replace(job, compiles=asked.compile), cpus))

    def under_ray(steps: int, workers: int) -> dict[str, Any]:
        sized = with_settings(recipe, {f"{stage.name}.steps": steps, f"{stage.name}.batch": workers * batch})
        placed = replace(options, recipe=sized, cluster=replace(asked, workers=workers, cpus_per_worker=cpus))
        training = Scheduler(placed, lease, source, scheduler.artifacts)
        training.run([stage], display)
        return training.artifacts[stage.name].facts

    # Whole rounds of the lazy phases follow the first step.
    trial_steps = STEPS_TO_SETTLE if asked.compile else TRIAL_STEPS
    step_seconds, period = bare(trial_steps)
    steps = max(1 + period * round(seconds / step_seconds / period), trial_steps)
    bare_before, _ = bare(steps)
    facts = {1: under_ray(steps, 1)}
    bare_after, _ = bare(steps)
    counts = sorted({2**power for power in range(most.bit_length())} | {most})
    facts |= {workers: under_ray(steps, workers) for workers in counts[1:]}
    return {
        "ray_train": {
            "steps": steps,
            "step_seconds": facts[1]["step_seconds"],
            "bare_step_seconds": [bare_before, bare_after],
        },
        "workers": [
            {
                "workers": workers,
                "cpus_each": cpus,
                "images_per_second": workers * batch / measured["step_seconds"],
                "exchange_share": measured["exchange_share"],
            }
            for workers, measured in facts.items()
        ],
    }
