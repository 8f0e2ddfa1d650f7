"""`stylegan2`: train the GAN on the seen classes."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor

from hae.data.dataset import DataConfig
from hae.data.images import quantise, to_signed
from hae.figures.grids import grid
from hae.methods.geodesic.stages import networks
from hae.methods.geodesic.training import stylegan2
from hae.methods.geodesic.training.convergence import SampleDistance
from hae.methods.geodesic.training.stylegan2 import StyleGan2Config
from hae.networks.pretrained import Pretrained, save_weights
from hae.seeding import stream
from hae.training.failures import Curves, collapsed
from hae.training.inputs import PICTURED, pictured_items, training_images
from hae.training.job import ORIGIN, Job
from hae.training.selection import Measure
from hae.training.stage import Stage, StageConfig, Training


@dataclass(frozen=True)
class GanSettings(StageConfig):
    data: DataConfig
    stylegan2: StyleGan2Config


def train(job: Job[GanSettings]) -> Training:
    config = job.config.stylegan2
    seed = job.config.seed
    compute = job.compute
    state = stylegan2.start(config, job.config.data.resolution, seed, compute)
    nets = state.networks
    average = state.networks.average
    generator_weights = networks.network_in(job, ORIGIN, "generator")
    if generator_weights:
        nets.generator.load_state_dict(generator_weights)
        average.load_state_dict(generator_weights)
    discriminator_weights = networks.network_in(job, ORIGIN, "discriminator")
    if discriminator_weights:
        nets.adversary.discriminator.load_state_dict(discriminator_weights)
    z = torch.randn(2 * PICTURED, average.width, generator=stream(seed, "picture")).to(compute.device)

    data = training_images(job)

    def samples() -> Tensor:
        return quantise(average.sample(z))

    def picture() -> Image.Image:
        return grid(samples().unflatten(0, (2, -1)))

    def warnings(_curves: Curves) -> list[str]:
        return collapsed(samples(), data.pixels(pictured_items(data)))

    distance = cache(lambda: SampleDistance(job.weights("resnet18"), data, seed, compute.device))

    measure = Measure(lambda: distance()(average), config)

    @torch.no_grad()
    def mean_image_error() -> float:
        real = to_signed(data.pixels(torch.arange(min(len(data), 256)))).mean(0)
        drawn = nets.generator(stylegan2.mixed_styles(nets.generator, 64, mixing=0)).mean(0)
        return float((drawn.cpu() - real).abs().mean())

    def export(out: Path) -> None:
        save_weights(average, out / "generator.safetensors")
        save_weights(nets.adversary, out / "adversary.safetensors")

    loop = stylegan2.loop(state, config, data, compute)
    return Training(loop, picture, export, warnings=warnings, measure=measure, error=mean_image_error)


def _pretrained(settings: GanSettings) -> set[Pretrained]:
    config = settings.stylegan2
    return {"resnet18"} if config.frechet_every or config.best_every else set()


STAGE = Stage(
    "stylegan2",
    ("data",),
    GanSettings,
    train=train,
    pretrained=_pretrained,
    skipped_by="generator",
    fine_tunes=True,
    main_loss="generator",
    caption="Samples from random codes. With psp.tune_generator, the generator goes on training with the encoder.",
)
