"""Whether a device computes what the CPU does, and whether each loop learns on it."""

import statistics
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import torch
from torch import Tensor

from hae.bench.workloads import Benchmark, BenchSetup, Workload, benchmarks
from hae.compute import Compute
from hae.recipes.presets import DEMO

# Blends and the GAN draw noise on the device, and no two devices draw alike. `psp` runs the GAN's networks and R1.
RECIPE = replace(DEMO, psp=replace(DEMO.psp, blend=0.0), hae=replace(DEMO.hae, lr=1e-3))
BATCH, STEPS = 8, 80
MOST_DIFFERENT, MOST_LEFT = 0.02, 0.8


@dataclass(frozen=True)
class Verdict:
    what: str
    value: float
    limit: float

    @property
    def passed(self) -> bool:
        return self.value <= self.limit


@contextmanager
def _workload(row: Benchmark, compute: Compute) -> Iterator[Workload]:
    with tempfile.TemporaryDirectory() as scratch:
        yield row.workload(BenchSetup(RECIPE, compute, Path(scratch), BATCH))


def _first_result(row: Benchmark, compute: Compute) -> Tensor:
    """A model's outputs, or a loop's gradients, which Adam holds as its first moments."""
    with _workload(row, compute) as work:
        result = next(work.steps)
    if work.state:
        return torch.cat([t.flatten() for key, t in work.state.tensors().items() if key.endswith("exp_avg")]).cpu()
    return result


def agreement(compute: Compute) -> Iterator[Verdict]:
    for name, row in benchmarks(RECIPE).items():
        if row.repeatable:
            exact, found = _first_result(row, Compute()), _first_result(row, compute)
            what = f"{name}: its {'gradients' if row.trains else 'outputs'} differ from the CPU's by"
            yield Verdict(what, float((found - exact).norm() / exact.norm()), MOST_DIFFERENT)


def learning(compute: Compute, steps: int = STEPS) -> Iterator[Verdict]:
    for name, row in [item for item in benchmarks(RECIPE).items() if item[1].trains]:
        with _workload(row, compute) as work:
            if work.error:
                what, before = work.error.__name__.replace("_", " "), work.error()
                list(islice(work.steps, steps))
                after = work.error()
            else:
                losses = [each[work.loss] for each in islice(work.steps, steps)]
                what, before, after = f"{work.loss} loss", *map(statistics.mean, (losses[:4], losses[-8:]))
        yield Verdict(f"{name}: the share of its {what} that {steps} steps leave is", after / before, MOST_LEFT)
