"""`psp`: train the encoder into W+."""

from pathlib import Path

import torch
from PIL import Image
from safetensors.torch import load_file

from hae.data.images import quantise, to_signed
from hae.figures.grids import grid
from hae.model import save_weights
from hae.training import psp
from hae.training.adversary import Adversary
from hae.training.team import Team
from pipeline.job import Job, Training
from pipeline.stages import parts


def train(job: Job, team: Team) -> Training:
    config, seed, compute, data = job.recipe.psp, job.recipe.seed, job.compute, parts.training_images(job)
    adversary = Adversary(job.recipe.stylegan2.adversary, job.recipe.data.resolution)
    adversary.load_state_dict(load_file(job.input("stylegan2") / "adversary.safetensors"))
    state = psp.start(config, parts.generator_from(job, "stylegan2"), adversary, data, seed, compute)
    nets = state.networks

    def picture() -> Image.Image:
        real = data.pixels(parts.pictured_items(data)).to(compute.device)
        return grid(torch.stack([real, quantise(nets.generator(nets.encoder.eval()(to_signed(real))))]))

    def export(out: Path) -> None:
        save_weights(nets.encoder, out / "encoder.safetensors")
        save_weights(nets.generator, out / "generator.safetensors")

    losses = psp.train(state, config, data, parts.perceptual(job, config.perceptual), seed, compute, team)
    return Training(state, losses, picture, export)
