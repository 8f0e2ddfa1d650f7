"""`latents`: W+ of each training image and of its mirror, so that `hae` never runs the encoder."""

from collections.abc import Callable
from itertools import chain
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file

from hae.data.dataset import Dataset
from hae.data.images import to_signed
from hae.data.table import write_shards
from hae.networks.encoder import Encoder
from pipeline.job import Job
from pipeline.stages import parts

BATCH = 64


def _encoder(job: Job) -> Callable[[range], np.ndarray]:
    weights = load_file(job.input("psp") / "encoder.safetensors")
    encoder = Encoder(job.recipe.psp.encoder, job.recipe.data.resolution, *weights["w_mean"].shape).eval()
    encoder.load_state_dict(weights)
    data, compute = parts.training_images(job), job.compute
    compute.place(encoder.requires_grad_(False))
    # In float32, as the finished model inverts.
    return lambda items: encoder(to_signed(data.pixels(torch.tensor(items)).to(compute.device))).cpu().numpy()


def run(job: Job, out: Path) -> None:
    dataset = Dataset(job.input("data"))
    data = dataset.training()
    ids = [dataset.ids[row] + mark for mark in ("", " mirrored")[: 1 + data.mirror] for row in data.rows.tolist()]
    batches = [range(len(data))[start : start + BATCH] for start in range(0, len(data), BATCH)]
    write_shards(out / "w_plus", zip(ids, chain.from_iterable(job.map(_encoder, batches)), strict=True))
