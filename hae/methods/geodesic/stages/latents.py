"""`latents`: W+ of each training image and of its mirror, so that `hae` never runs the encoder."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
import torch

from hae.data.dataset import DataConfig, Dataset
from hae.data.table import write_shards
from hae.iterables import batched
from hae.methods.geodesic.stages import networks
from hae.methods.geodesic.training.psp import PspConfig
from hae.training.job import Job
from hae.training.stage import Stage, StageConfig

BATCH = 64


@dataclass(frozen=True)
class LatentsSettings(StageConfig):
    data: DataConfig
    psp: PspConfig


def _encoder(job: Job[LatentsSettings]) -> Callable[[list[int]], np.ndarray]:
    invert = networks.inverter(job, job.config.psp.encoder)
    return lambda items: invert(torch.tensor(items)).cpu().numpy()


def run(job: Job[LatentsSettings], out: Path) -> None:
    dataset = Dataset(job.input("data"))
    data = dataset.training()
    marks = ("", " mirrored") if data.mirror else ("",)
    ids = [dataset.ids[row] + mark for mark in marks for row in data.rows.tolist()]
    batches = list(batched(range(len(data)), BATCH))
    write_shards(out / "w_plus", zip(ids, chain.from_iterable(job.map(_encoder, batches)), strict=True))


STAGE = Stage(
    "latents",
    ("data", "psp"),
    LatentsSettings,
    run=run,
    skipped_by="autoencoder",
    work=lambda _, census: census.training,
)
