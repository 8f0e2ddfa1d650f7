"""`psp`: train the encoder into W+."""

import shutil
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from PIL import Image

from hae.data.dataset import DataConfig
from hae.data.images import quantise, to_signed
from hae.figures.grids import grid
from hae.methods.geodesic.networks.identity import IdentityDistance
from hae.methods.geodesic.stages import networks
from hae.methods.geodesic.training import psp
from hae.methods.geodesic.training.adversary import Adversary
from hae.methods.geodesic.training.psp import PspConfig
from hae.methods.geodesic.training.stylegan2 import StyleGan2Config
from hae.methods.geodesic.training.validation import psp_loss, validated
from hae.networks.pretrained import save_weights
from hae.seeding import seeded
from hae.training.inputs import load_perceptual, pictured_items, training_images
from hae.training.job import ORIGIN, Job
from hae.training.stage import Stage, StageConfig, Training


@dataclass(frozen=True)
class PspSettings(StageConfig):
    data: DataConfig
    stylegan2: StyleGan2Config
    psp: PspConfig


def _adversary(job: Job[PspSettings], size: int) -> Adversary:
    """The GAN stage's discriminator. Where that stage is skipped, the imported one, or a new one."""
    with seeded(job.config.seed, "adversary"):
        adversary = Adversary(job.config.stylegan2.adversary, size)
    trained = networks.network_in(job, "stylegan2", "adversary")
    if trained:
        adversary.load_state_dict(trained)
        return adversary
    imported = networks.network_in(job, "stylegan2", "discriminator")
    if imported:
        adversary.discriminator.load_state_dict(imported)
    return adversary


def train(job: Job[PspSettings]) -> Training:
    config = job.config.psp
    seed = job.config.seed
    compute = job.compute
    data = training_images(job)
    encoder = networks.network_in(job, ORIGIN, "encoder")
    # A pair that is tuned together goes on as it was, and the GAN stage only gives it a discriminator.
    generator = networks.generator_from(job, ORIGIN if encoder and config.tune_generator else "stylegan2")
    adversary = _adversary(job, generator.size) if config.tune_generator else None
    arcface = job.weights("arcface") if config.arcface_start else None
    state = psp.start(config, generator, adversary, data, seed, compute, arcface, encoder)
    nets = state.networks

    def picture() -> Image.Image:
        real = data.pixels(pictured_items(data)).to(compute.device)
        return grid(torch.stack([real, quantise(nets.generator(nets.encoder.eval()(to_signed(real))))]))

    def export(out: Path) -> None:
        save_weights(nets.encoder, out / "encoder.safetensors")
        save_weights(nets.generator, out / "generator.safetensors")
        file = "autoencoder.safetensors"
        if file in job.files(ORIGIN):  # `hae` and the studies' trials start from it.
            shutil.copyfile(job.input(ORIGIN) / file, out / file)

    identity = None
    if config.identity != "none":
        identity = IdentityDistance(config.identity, job.weights(config.identity))
        compute.place(identity)
    perceptual = load_perceptual(job, config.perceptual)
    loop = psp.loop(state, config, data, perceptual, compute, identity)
    loss = partial(psp_loss, nets, config, perceptual, identity)
    return validated(Training(loop, picture, export), job, config, loss)


STAGE = Stage(
    "psp",
    ("data", "stylegan2"),
    PspSettings,
    train=train,
    pretrained=lambda settings: settings.psp.networks,
    skipped_by="encoder",
    fine_tunes=True,
    main_loss="pixel",
    caption="Seen images, above what this stage makes of them.",
)
