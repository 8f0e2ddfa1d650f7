"""`generate`: new images from references of the rare, validation and unseen classes, and interpolations."""

from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from hae.data.dataset import Dataset
from hae.data.images import to_pil
from hae.figures.grids import grid
from hae.methods.geodesic.perturbation import interpolate
from hae.metrics.references import choose_references, sample, write_samples
from pipeline.execution.job import Job
from pipeline.stages import parts

INTERPOLATIONS, FRAMES = 6, 10


def _sampler(job: Job) -> Callable[[int], np.ndarray]:
    model, data = parts.model(job), Dataset(job.input("data"))
    return lambda row: sample(model, data.pixels(torch.tensor([row])), job.recipe.generate, job.recipe.seed)


def _interpolator(job: Job) -> Callable[[list[tuple[int, int]]], Tensor]:
    model, data = parts.model(job), Dataset(job.input("data"))
    hyperbolic = job.recipe.hae.network.geometry == "hyperbolic"

    def between(rows: tuple[int, int]) -> Tensor:
        ends = data.pixels(torch.tensor(rows))
        start, end = model.embed(to_pil(ends))
        path = interpolate(start, end, FRAMES, job.recipe.generate.radius, hyperbolic)
        return torch.cat([ends[:1], model.pictures(model.decode(path)), ends[1:]])

    return lambda pairs: torch.stack([between(rows) for rows in pairs])


def run(job: Job, out: Path) -> None:
    config = job.recipe.generate
    references = choose_references(Dataset(job.input("data")), config.references, job.recipe.seed)
    write_samples(out, references, job.map(_sampler, [r.row for r in references]), config.outputs)
    rows = list({r.name: r.row for r in references if r.group == "unseen"}.values())
    (frames,) = job.map(_interpolator, [list(pairwise(rows))[:INTERPOLATIONS]])
    grid(frames).save(out / "interpolations.png")
