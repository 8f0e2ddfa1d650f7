"""`psp`: train the encoder into W+."""

import shutil
from pathlib import Path

import torch
from PIL import Image

from hae.data.images import quantise, to_signed
from hae.figures.grids import grid
from hae.methods.geodesic.networks.identity import IdentityDistance
from hae.methods.geodesic.training import psp
from hae.methods.geodesic.training.adversary import Adversary
from hae.saving.folder import save_weights
from hae.seeding import seeded
from pipeline.execution.job import ORIGIN, Job, Training
from pipeline.stages import parts
from pipeline.stages.geodesic import networks


def _adversary(job: Job, size: int) -> Adversary:
    """The GAN stage's. Where that is skipped, the imported discriminator, or a new one."""
    with seeded(job.recipe.seed, "adversary"):
        adversary = Adversary(job.recipe.stylegan2.adversary, size)
    if weights := networks.network_in(job, "stylegan2", "adversary"):
        adversary.load_state_dict(weights)
    elif weights := networks.network_in(job, "stylegan2", "discriminator"):
        adversary.discriminator.load_state_dict(weights)
    return adversary


def train(job: Job) -> Training:
    config, seed, compute, data = job.recipe.psp, job.recipe.seed, job.compute, parts.training_images(job)
    encoder = networks.network_in(job, ORIGIN, "encoder")
    # A pair that is tuned together goes on as it was, and the GAN stage only gives it a discriminator.
    generator = networks.generator_from(job, ORIGIN if encoder and config.tune_generator else "stylegan2")
    adversary = _adversary(job, generator.size) if config.tune_generator else None
    arcface = job.weights("arcface") if config.arcface_start else None
    state = psp.start(config, generator, adversary, data, seed, compute, arcface, encoder)
    nets = state.networks

    def picture() -> Image.Image:
        real = data.pixels(parts.pictured_items(data)).to(compute.device)
        return grid(torch.stack([real, quantise(nets.generator(nets.encoder.eval()(to_signed(real))))]))

    def export(out: Path) -> None:
        save_weights(nets.encoder, out / "encoder.safetensors")
        save_weights(nets.generator, out / "generator.safetensors")
        if job.holds(ORIGIN, file := "autoencoder.safetensors"):  # `hae` and the studies' trials start from it.
            shutil.copyfile(job.input(ORIGIN) / file, out / file)

    identity = None
    if config.identity != "none":
        identity = IdentityDistance(config.identity, job.weights(config.identity))
        compute.place(identity)
    loop = psp.loop(state, config, data, parts.perceptual(job, config.perceptual), compute, identity)
    return Training(loop, picture, export)
