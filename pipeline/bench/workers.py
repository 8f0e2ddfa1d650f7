"""The pace of the `stylegan2` stage as a bare loop, under Ray Train, and on more and more workers."""

import math
import time
from dataclasses import replace
from typing import Any

import ray
import torch

from hae.training.trainer import Trainer
from pipeline.cli.progress import Display
from pipeline.cluster.lease import Lease
from pipeline.cluster.resources import cpus_each, live_nodes, room
from pipeline.execution.job import Job
from pipeline.execution.scheduler import Scheduler
from pipeline.graph import STAGES, stages_for
from pipeline.inputs.data import read_source

STAGE = STAGES["stylegan2"]


def _bare_step_seconds(job: Job, cpus: int) -> float:
    """From the end of the first step or the last capture, as a stage's own `step_seconds` is."""
    assert STAGE.train
    torch.set_num_threads(cpus)  # Ray may reuse a worker that began with fewer.
    trainer = Trainer(STAGE.train(job).loop, job.recipe.seed, job.compute)
    ends = [time.monotonic() for _ in trainer][trainer.accelerator.last_change :]
    return (ends[-1] - ends[0]) / (len(ends) - 1)


def paces(lease: Lease, display: Display, seconds: float) -> dict[str, Any]:
    """Each run takes about `seconds`. Every worker gets the recipe's batch, and the same CPUs in each run."""
    options, cluster, nodes = lease.options, lease.cluster(), live_nodes()
    recipe, config, asked = options.recipe, options.recipe.stylegan2, options.cluster
    most = 1 if cluster.device == "mps" else asked.workers or room(nodes, asked.cpus_per_worker or 1, cluster.gpu)
    cpus = asked.cpus_per_worker or cpus_each(nodes, most, cluster.gpu)
    source = read_source(options.data, options.unseen, recipe.data, recipe.seed)
    (scheduler := Scheduler(options, lease, source, {})).run(stages_for("data", recipe), display)

    def bare(steps: int) -> float:
        own = replace(recipe, stylegan2=replace(config, steps=steps))
        job = Job(own, scheduler.artifacts, lease.store, None, cluster.device, cluster.precision)
        return ray.get(ray.remote(num_cpus=cpus, num_gpus=int(cluster.gpu))(_bare_step_seconds).remote(job, cpus))

    def under_ray(steps: int, workers: int) -> dict[str, Any]:
        own = replace(recipe, stylegan2=replace(config, steps=steps, batch=workers * config.batch))
        placed = replace(options, recipe=own, cluster=replace(asked, workers=workers, cpus_per_worker=cpus))
        (training := Scheduler(placed, lease, source, scheduler.artifacts)).run([STAGE], display)
        return training.artifacts[STAGE.name].facts

    # Whole rounds of the lazy penalties follow the first step.
    period = math.lcm(config.path_every, config.adversary.r1_every)
    steps = 1 + period * max(round(seconds / bare(1 + period) / period), 1)
    counts = sorted({2**power for power in range(most.bit_length())} | {most})
    before, alone, after = bare(steps), under_ray(steps, 1), bare(steps)
    taken = {1: alone} | {workers: under_ray(steps, workers) for workers in counts[1:]}
    return {
        "ray_train": {"steps": steps, "step_seconds": alone["step_seconds"], "bare_step_seconds": [before, after]},
        "workers": [
            {
                "workers": workers,
                "cpus_each": cpus,
                "images_per_second": workers * config.batch / each["step_seconds"],
                "exchange_share": each["exchange_share"],
            }
            for workers, each in taken.items()
        ],
    }
