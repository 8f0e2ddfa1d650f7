"""`latents`: W+ of each training image and of its mirror, so that `hae` never runs the encoder."""

from collections.abc import Callable
from itertools import chain
from pathlib import Path

import numpy as np
import torch

from hae.data.dataset import Dataset
from hae.data.table import write_shards
from hae.iterables import batched
from pipeline.execution.job import Job
from pipeline.stages.geodesic import networks

BATCH = 64


def _encoder(job: Job) -> Callable[[list[int]], np.ndarray]:
    invert = networks.inverter(job, job.recipe.psp.encoder)
    return lambda items: invert(torch.tensor(items)).cpu().numpy()


def run(job: Job, out: Path) -> None:
    dataset = Dataset(job.input("data"))
    data = dataset.training()
    ids = [dataset.ids[row] + mark for mark in ("", " mirrored")[: 1 + data.mirror] for row in data.rows.tolist()]
    batches = list(batched(range(len(data)), BATCH))
    write_shards(out / "w_plus", zip(ids, chain.from_iterable(job.map(_encoder, batches)), strict=True))
