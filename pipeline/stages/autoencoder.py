"""`hae`: train the hyperbolic autoencoder, and embed the seen images that edits move towards."""

from pathlib import Path

import torch
from PIL import Image
from safetensors.torch import save_file

from hae.data.images import quantise
from hae.data.table import Shards
from hae.figures.grids import grid
from hae.model import save_weights
from hae.seeding import stream
from hae.training import autoencoder
from hae.training.team import Team
from pipeline.job import Job, Training
from pipeline.stages import parts

SEEN_CODES = 4096


def partner_items(count: int, seed: int) -> torch.Tensor:
    """The training items that edits move towards."""
    return torch.randperm(count, generator=stream(seed, "seen codes"))[:SEEN_CODES]


def train(job: Job, team: Team) -> Training:
    config, seed, compute, data = job.recipe.hae, job.recipe.seed, job.compute, parts.training_images(job)
    latents, generator = Shards(job.input("latents") / "w_plus"), parts.generator_from(job, "psp")
    compute.place(generator)
    state = autoencoder.start(config, data, latents, seed, compute)
    network = state.networks.autoencoder

    def picture() -> Image.Image:
        items = parts.pictured_items(data)
        drawn = generator(network.decode(network.encode(latents.read(items).to(compute.device))))
        return grid(torch.stack([data.pixels(items), quantise(drawn).cpu()]))

    def export(out: Path) -> None:
        save_weights(network, out / "autoencoder.safetensors")
        items = partner_items(len(data), seed)
        codes = torch.cat([network.encode(latents.read(part).to(compute.device)) for part in items.split(256)])
        save_file({"seen_codes": codes}, out / "seen_codes.safetensors")

    perceptual = parts.perceptual(job, config.perceptual)
    losses = autoencoder.train(state, config, data, latents, generator, perceptual, seed, compute, team)
    return Training(state, losses, picture, export)
