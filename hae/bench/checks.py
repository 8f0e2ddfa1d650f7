"""Whether a device computes what the CPU does, and whether each loop learns on it."""

import statistics
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import torch
from torch import Tensor

from hae.bench.workloads import LOOPS, Workload, Workshop
from hae.compute import Compute
from hae.data.images import to_pixels, to_signed
from hae.methods.geodesic.training.stylegan2 import mixed_styles
from hae.recipes.presets import DEMO

# Blends and the GAN draw noise on the device, and no two devices draw alike. `psp` runs the GAN's networks and R1.
RECIPE = replace(DEMO, psp=replace(DEMO.psp, blend=0.0), hae=replace(DEMO.hae, lr=1e-3))
COMPARED = ("psp", "hae", "warp", "invert", "generate")
FALLING = {"psp": "pixel", "hae": "classification", "warp": "classes"}
BATCH, STEPS = 8, 80
MOST_APART, MOST_LEFT = 0.02, 0.8


@dataclass(frozen=True)
class Verdict:
    what: str
    value: float
    limit: float

    @property
    def passed(self) -> bool:
        return self.value <= self.limit


@contextmanager
def _workshop(name: str, compute: Compute) -> Iterator[Workshop]:
    with tempfile.TemporaryDirectory() as scratch, compute.training() if name in LOOPS else nullcontext():
        yield Workshop(RECIPE, compute, Path(scratch), BATCH)


def _first_result(name: str, compute: Compute) -> Tensor:
    """A model's outputs, or a loop's gradients, which Adam holds as its first moments."""
    with _workshop(name, compute) as workshop:
        work: Workload = getattr(workshop, name)()
        result = next(work.steps)
    if work.state:
        return torch.cat([t.flatten() for key, t in work.state.tensors().items() if key.endswith("exp_avg")]).cpu()
    return to_signed(to_pixels(result[0])) if name == "generate" else result


def agreement(compute: Compute) -> Iterator[Verdict]:
    for name in COMPARED:
        exact, found = _first_result(name, Compute()), _first_result(name, compute)
        what = f"{name}: its {'gradients' if name in LOOPS else 'outputs'} differ from the CPU's by"
        yield Verdict(what, float((found - exact).norm() / exact.norm()), MOST_APART)


@torch.no_grad()
def _gap(work: Workload, real: Tensor) -> float:
    """Between the mean of the GAN's images and that of the real ones."""
    assert work.state
    generator = work.state.networks.generator
    return float((generator(mixed_styles(generator, 64, 0)).mean(0).cpu() - real.mean(0)).abs().mean())


def learning(compute: Compute, steps: int = STEPS) -> Iterator[Verdict]:
    for name in LOOPS:
        with _workshop(name, compute) as workshop:
            work: Workload = getattr(workshop, name)()
            if name in FALLING:
                losses = [each[FALLING[name]] for each in islice(work.steps, steps)]
                what, before, after = f"{FALLING[name]} loss", *map(statistics.mean, (losses[:4], losses[-8:]))
            else:
                real = to_signed(workshop.data.pixels(torch.arange(len(workshop.data))))
                what, before = "mean image's error", _gap(work, real)
                list(islice(work.steps, steps))
                after = _gap(work, real)
        yield Verdict(f"{name}: the share of its {what} that {steps} steps leave is", after / before, MOST_LEFT)
