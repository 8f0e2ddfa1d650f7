"""How fast a recipe's stages and its model run on this machine."""

from collections.abc import Callable
from dataclasses import replace

import torch

from hae.bench.meters import FlopCounter, matmul_rate, median_seconds
from hae.bench.workbench import Workbench, training_stages
from hae.bench.workloads import model_rows
from hae.compute import Compute
from hae.errors import HaeError
from hae.memory import peak_memory_mb
from hae.training.acceleration import PLAIN_STEPS, Acceleration
from hae.training.loop import Loop
from hae.training.restarts import Restart, is_out_of_memory
from hae.training.trainer import Trainer

# On a GPU the host waits only after so many steps or more, as it does in a real stage.
LEAST_QUEUED = 16


def row_inputs(name: str, bench: Workbench) -> list[str]:
    """What the bench must have built for a row."""
    stage = training_stages(bench.recipe).get(name)
    if stage:
        return stage.inputs(bench.recipe)
    method = model_rows(bench.recipe)[name].method
    return bench.model_inputs(method) if method else []


def _figures(
    work: Callable[[], object], images: int, flops: float, compute: Compute, seconds: float
) -> dict[str, float]:
    """`images` and `flops` are those of one call."""
    if compute.device.type == "cuda":  # cuDNN has tried out kernels that need large workspaces.
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    taken = median_seconds(work, seconds)
    memory = peak_memory_mb(compute.device)
    return {
        "images_per_second": images / taken,
        "peak_memory_mb": memory,
        "matmul_share": min(flops / taken / matmul_rate(compute), 1.0),
        "gflop_per_image": flops / images / 1e9,
    }


def _take_steps(trainer: Trainer, steps: int) -> None:
    for _ in range(steps):
        trainer.step()
    trainer.synchronise()


def _flops_of_a_step(loop: Loop, compute: Compute, searches: bool) -> float:
    """Counted on plain steps, which also serve as a warm-up. cuDNN keeps the kernels that it picks now."""
    trainer = Trainer(loop, 0, compute, acceleration=Acceleration())
    trainer.searches = searches
    with FlopCounter() as counter:
        _take_steps(trainer, loop.period)
    return counter.flops / loop.period


def _measure_training(name: str, bench: Workbench, seconds: float) -> dict[str, float]:
    loop = bench.training(name).loop
    compute = bench.job.compute
    acceleration = Acceleration.choose(compute, loop)
    flops = _flops_of_a_step(loop, compute, acceleration.compiles)
    trainer = Trainer(loop, 0, compute, acceleration=acceleration)
    if acceleration != Acceleration():
        _take_steps(trainer, PLAIN_STEPS + 2 * loop.period)
    rounds = 1 if compute.device.type == "cpu" else -(-LEAST_QUEUED // loop.period)
    steps = rounds * loop.period
    images = loop.config.batch * (2 if loop.examples.with_partners else 1)
    figures = _figures(lambda: _take_steps(trainer, steps), steps * images, steps * flops, compute, seconds)
    return figures | {"batch": images}


def _measure_model(name: str, bench: Workbench, batch: int | None, seconds: float) -> dict[str, float]:
    bench = replace(bench, job=replace(bench.job, precision="float32"))
    work = model_rows(bench.recipe)[name].workload(bench, batch)
    with FlopCounter() as counter:  # Counting is slow, so it serves as the warm-up.
        next(work.calls)
    figures = _figures(lambda: next(work.calls), work.images, counter.flops, bench.job.compute, seconds)
    return figures | {"batch": work.images}


def measure(name: str, bench: Workbench, batch: int | None, seconds: float) -> dict[str, float]:
    """One row. Call it through `isolated`, for its memory to be its own."""
    try:
        if name in training_stages(bench.recipe):
            return _measure_training(name, bench, seconds)
        return _measure_model(name, bench, batch, seconds)
    except (Restart, RuntimeError) as error:
        if is_out_of_memory(error):
            raise HaeError(f"{name} does not fit in the device's memory: pass a smaller --batch") from None
        if isinstance(error, Restart):
            raise HaeError(f"{name}: {error}. Pass --no-compile to time those") from None
        raise
