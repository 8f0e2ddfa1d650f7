"""`generate`: the default method's outputs for references of the rare, validation and unseen classes."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from hae.data.dataset import Dataset
from hae.metrics.samples import choose_references, write_samples
from pipeline.execution.job import Job
from pipeline.methods import load_model


def _sampler(job: Job) -> Callable[[int], np.ndarray]:
    config, seed, data = job.recipe.generate, job.recipe.seed, Dataset(job.input("data"))
    model = load_model(job, [config.method])
    return lambda row: model.outputs(data.pixels(torch.tensor([row]))[0], config.outputs, seed, model.edit()).numpy()


def run(job: Job, out: Path) -> None:
    config = job.recipe.generate
    references = choose_references(Dataset(job.input("data")), config.references, job.recipe.seed)
    write_samples(out, references, job.map(_sampler, [r.row for r in references]), config.outputs)
