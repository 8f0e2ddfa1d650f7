"""`stylegan2`: train the GAN on the seen classes."""

from functools import cache
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor

from hae.data.images import quantise
from hae.figures.grids import grid
from hae.methods.geodesic.training import stylegan2
from hae.methods.geodesic.training.convergence import SampleDistance
from hae.saving.folder import save_weights
from hae.seeding import stream
from hae.training.failures import Curves, collapsed
from pipeline.execution.job import ORIGIN, Job, Training
from pipeline.stages import parts
from pipeline.stages.geodesic import networks


def train(job: Job) -> Training:
    config, seed, compute = job.recipe.stylegan2, job.recipe.seed, job.compute
    state = stylegan2.start(config, job.recipe.data.resolution, seed, compute)
    nets, average = state.networks, state.networks.average
    if weights := networks.network_in(job, ORIGIN, "generator"):
        nets.generator.load_state_dict(weights)
        average.load_state_dict(weights)
    if weights := networks.network_in(job, ORIGIN, "discriminator"):
        nets.adversary.discriminator.load_state_dict(weights)
    z = torch.randn(2 * parts.PICTURED, average.width, generator=stream(seed, "picture")).to(compute.device)

    data = parts.training_images(job)

    def samples() -> Tensor:
        return quantise(average.sample(z))

    def picture() -> Image.Image:
        return grid(samples().unflatten(0, (2, -1)))

    def warnings(_curves: Curves) -> list[str]:
        return collapsed(samples(), data.pixels(parts.pictured_items(data)))

    distance = cache(lambda: SampleDistance(job.weights("resnet18"), data, seed, compute.device))

    def scores() -> dict[str, float]:
        due = config.frechet_every and state.step % config.frechet_every == 0
        return {"fd_resnet18": distance()(average)} if due else {}

    def export(out: Path) -> None:
        save_weights(average, out / "generator.safetensors")
        save_weights(nets.adversary, out / "adversary.safetensors")

    loop = stylegan2.loop(state, config, data, compute)
    return Training(loop, picture, export, warnings=warnings, scores=scores)
