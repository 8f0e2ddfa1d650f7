"""`generate`: the default method's outputs for references of the rare, validation and unseen classes."""

from collections.abc import Callable, Sequence
from itertools import chain
from pathlib import Path

import numpy as np
import torch

from hae.data.dataset import Dataset
from hae.iterables import batched
from hae.metrics.samples import choose_references, write_samples
from hae.training.stage import Census, Stage
from pipeline.execution.job import StoreJob
from pipeline.models import ModelStageConfig, load_model, model_sections, model_stages

REFERENCES_TOGETHER = 8


def _sampler(job: StoreJob) -> Callable[[Sequence[int]], list[np.ndarray]]:
    config = job.config.generate
    data = Dataset(job.input("data"))
    model = load_model(job, [config.method])

    def sample(rows: Sequence[int]) -> list[np.ndarray]:
        references = data.pixels(torch.tensor(rows))
        outputs = model.outputs_of_each(references, [config.outputs] * len(rows), job.config.seed, model.edit())
        return [images.numpy() for images in outputs]

    return sample


def run(job: StoreJob, out: Path) -> None:
    config = job.config.generate
    references = choose_references(Dataset(job.input("data")), config.references, job.config.seed)
    batches = list(batched([reference.row for reference in references], REFERENCES_TOGETHER))
    write_samples(out, references, chain.from_iterable(job.map(_sampler, batches)), config.outputs)


def references_in(settings: ModelStageConfig, census: Census) -> int:
    return sum(min(settings.generate.references, count // 2) for count in census.held_out)


STAGE = Stage(
    "generate",
    ("data",),
    ModelStageConfig,
    run=run,
    more_needs=model_stages,
    more_sections=model_sections,
    work=lambda settings, census: references_in(settings, census) * settings.generate.outputs,
)
