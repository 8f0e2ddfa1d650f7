"""Whether a device computes what the CPU does, and whether each loop learns on it."""

import statistics
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from hae.bench.workbench import Workbench, endless, training_stages
from hae.bench.workloads import model_rows
from hae.configs import with_settings
from hae.errors import HaeError
from hae.recipes.presets import DEMO
from hae.training.job import Job
from hae.training.restarts import Restart
from hae.training.trainer import Trainer

RECIPE = endless(with_settings(DEMO, {"hae.lr": 1e-3}), batch=8)
IMAGES_EACH, STEPS = 16, 80
MOST_DIFFERENT, MOST_LEFT = 0.02, 0.8


@dataclass(frozen=True)
class Verdict:
    what: str
    value: float
    limit: float

    @property
    def passed(self) -> bool:
        return self.value <= self.limit


class NoiseFromTheCpu(TorchFunctionMode):
    """No two devices draw alike, so inside this block all random numbers are drawn on the CPU, and then moved."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is torch.randn_like:
            return torch.randn(args[0].shape).to(args[0])
        if func in (torch.rand, torch.randn, torch.randint) and "device" in kwargs:
            return func(*args, **kwargs | {"device": "cpu"}).to(kwargs["device"])
        return func(*args, **kwargs)


def workbench(job: Job[Any], folder: Path) -> Workbench:
    """The checks' own small recipe, computed as the job says."""
    return Workbench(replace(job, config=RECIPE), folder, IMAGES_EACH)


def _first_gradients(bench: Workbench, name: str) -> Tensor:
    """Adam holds them as its first moments. No weight moves, as its first update would magnify their rounding."""
    loop = bench.training(name).loop
    for optimiser in loop.state.optimisers.values():
        for group in optimiser.param_groups:
            group["lr"] = 0.0
    with NoiseFromTheCpu():
        next(Trainer(loop, 0, bench.job.compute))
    moments = [tensor.flatten() for key, tensor in loop.state.tensors().items() if key.endswith("exp_avg")]
    return torch.cat(moments).cpu()


def _difference(exact: Tensor, other: Tensor) -> float:
    return float((other - exact).norm() / exact.norm())


def agreement(bench: Workbench) -> Iterator[Verdict]:
    """In float32, with plain steps."""
    on_device = replace(bench, job=replace(bench.job, precision="float32", compiles=False))
    on_cpu = replace(on_device, job=replace(on_device.job, device="cpu"))
    for name in training_stages(bench.recipe):
        difference = _difference(_first_gradients(on_cpu, name), _first_gradients(on_device, name))
        yield Verdict(f"{name}: its gradients differ from the CPU's by", difference, MOST_DIFFERENT)
    for name, row in model_rows(bench.recipe).items():
        if row.comparable:
            difference = _difference(next(row.workload(on_cpu, 8).calls), next(row.workload(on_device, 8).calls))
            yield Verdict(f"{name}: its outputs differ from the CPU's by", difference, MOST_DIFFERENT)


def learning(bench: Workbench, steps: int = STEPS) -> Iterator[Verdict]:
    for name, stage in training_stages(bench.recipe).items():
        training = bench.training(name)
        error_before = training.error() if training.error else None
        try:
            losses = list(islice(Trainer(training.loop, 0, bench.job.compute), steps))
        except Restart as restart:
            raise HaeError(f"{name}: {restart}") from None
        if training.error and error_before:
            what = training.error.__name__.replace("_", " ")
            share = training.error() / error_before
        else:
            assert stage.main_loss is not None
            what = f"{stage.main_loss} loss"
            curve = [step[stage.main_loss] for step in losses]
            share = statistics.mean(curve[-8:]) / statistics.mean(curve[:4])
        yield Verdict(f"{name}: the share of its {what} that {steps} steps leave is", share, MOST_LEFT)
