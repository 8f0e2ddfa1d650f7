"""The rows of `hae bench` for the paper's networks."""

import math
from itertools import count

import torch

from hae.bench.workloads import CLASSES, OUTPUTS, Benchmark, BenchSetup, Workload
from hae.data.images import to_signed
from hae.data.table import Shards, write_shards
from hae.methods.geodesic.networks.generator import Generator
from hae.methods.geodesic.networks.identity import IdentityDistance
from hae.methods.geodesic.training import autoencoder, psp, stylegan2
from hae.methods.geodesic.training.adversary import Adversary
from hae.seeding import seeded
from hae.training.trainer import Trainer


def _generator(setup: BenchSetup) -> Generator:
    with seeded("generator"):
        return Generator(setup.recipe.stylegan2.generator, setup.resolution)


def _stylegan2(setup: BenchSetup) -> Workload:
    config = setup.config("stylegan2")
    state = stylegan2.start(config, setup.resolution, 0, setup.compute)
    # A young run would skip the augmentation, which a long one pays for.
    state.networks.adversary.augment_p.fill_(0.2 * (config.adversary.ada_target < 1))
    steps = Trainer(stylegan2.loop(state, config, setup.data, setup.compute), 0, setup.compute)
    generator, period = state.networks.generator, math.lcm(config.path_every, config.adversary.r1_every)

    @torch.no_grad()
    def mean_image_error() -> float:
        real = to_signed(setup.data.pixels(torch.arange(len(setup.data)))).mean(0)
        return float((generator(stylegan2.mixed_styles(generator, 64, 0)).mean(0).cpu() - real).abs().mean())

    return Workload(steps, config.batch, period, state, error=mean_image_error)


def _psp(setup: BenchSetup) -> Workload:
    config, generator = setup.config("psp", arcface_start=False), _generator(setup)
    adversary = identity = None
    if config.tune_generator:
        with seeded("adversary"):
            adversary = Adversary(setup.recipe.stylegan2.adversary, generator.size)
    if config.identity == "moco":
        setup.compute.place(identity := IdentityDistance("moco", setup.weights("resnet50")))
    state = psp.start(config, generator, adversary, setup.data, 0, setup.compute)
    perceptual = setup.perceptual(config.perceptual)
    steps = Trainer(psp.loop(state, config, setup.data, perceptual, setup.compute, identity), 0, setup.compute)
    return Workload(steps, config.batch, adversary.config.r1_every if adversary else 1, state, "pixel")


def _hae(setup: BenchSetup) -> Workload:
    config, generator = setup.config("hae", principal_start=False), _generator(setup)
    with seeded("latents"):
        centres = torch.randn(CLASSES, generator.rows, generator.width)[setup.data.labels]
        w_plus = centres + 0.3 * torch.randn_like(centres)
    write_shards(setup.scratch / "w_plus", (("", each) for each in w_plus.numpy()))
    setup.compute.place(generator)
    latents, perceptual = Shards(setup.scratch / "w_plus"), setup.perceptual(config.perceptual)
    state = autoencoder.start(config, setup.data, latents, 0, setup.compute)
    steps = Trainer(
        autoencoder.loop(state, config, setup.data, latents, generator, perceptual, setup.compute), 0, setup.compute
    )
    return Workload(steps, config.batch, state=state, loss="classification")


def _invert(setup: BenchSetup) -> Workload:
    model, pixels = setup.model("geodesic"), setup.data.pixels(torch.arange(setup.batch or OUTPUTS) % len(setup.data))
    return Workload((model.geodesic.invert(pixels) for _ in count()), len(pixels))


BENCHMARKS = {
    "stylegan2": Benchmark(_stylegan2, repeatable=False),
    "psp": Benchmark(_psp),
    "hae": Benchmark(_hae),
    "invert": Benchmark(_invert, trains=False),
}
