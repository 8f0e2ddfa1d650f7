"""The rows of `hae bench` for the paper's networks."""

import math
from itertools import count

import torch

from hae.bench.workloads import CLASSES, OUTPUTS, Benchmark, Workload, Workshop
from hae.data.images import to_signed
from hae.data.table import Shards, write_shards
from hae.methods.geodesic.networks.generator import Generator
from hae.methods.geodesic.networks.identity import IdentityDistance
from hae.methods.geodesic.training import autoencoder, psp, stylegan2
from hae.methods.geodesic.training.adversary import Adversary
from hae.seeding import seeded
from hae.training.distributed import ProcessGroup


def _generator(shop: Workshop) -> Generator:
    with seeded("generator"):
        return Generator(shop.recipe.stylegan2.generator, shop.resolution)


def _stylegan2(shop: Workshop) -> Workload:
    config = shop.config("stylegan2")
    state = stylegan2.start(config, shop.resolution, 0, shop.compute)
    # A young run would skip the augmentation, which a long one pays for.
    state.networks.adversary.augment_p.fill_(0.2 * (config.adversary.ada_target < 1))
    steps = stylegan2.train(state, config, shop.data, 0, shop.compute, ProcessGroup())
    generator, period = state.networks.generator, math.lcm(config.path_every, config.adversary.r1_every)

    @torch.no_grad()
    def mean_image_error() -> float:
        real = to_signed(shop.data.pixels(torch.arange(len(shop.data)))).mean(0)
        return float((generator(stylegan2.mixed_styles(generator, 64, 0)).mean(0).cpu() - real).abs().mean())

    return Workload(steps, config.batch, period, state, error=mean_image_error)


def _psp(shop: Workshop) -> Workload:
    config, generator = shop.config("psp", arcface_start=False), _generator(shop)
    adversary = identity = None
    if config.tune_generator:
        with seeded("adversary"):
            adversary = Adversary(shop.recipe.stylegan2.adversary, generator.size)
    if config.identity == "moco":
        shop.compute.place(identity := IdentityDistance("moco", shop.weights("resnet50")))
    state = psp.start(config, generator, adversary, shop.data, 0, shop.compute)
    perceptual = shop.perceptual(config.perceptual)
    steps = psp.train(state, config, shop.data, perceptual, 0, shop.compute, ProcessGroup(), identity)
    return Workload(steps, config.batch, adversary.config.r1_every if adversary else 1, state, "pixel")


def _hae(shop: Workshop) -> Workload:
    config, generator = shop.config("hae", principal_start=False), _generator(shop)
    with seeded("latents"):
        centres = torch.randn(CLASSES, generator.rows, generator.width)[shop.data.labels]
        w_plus = centres + 0.3 * torch.randn_like(centres)
    write_shards(shop.scratch / "w_plus", (("", each) for each in w_plus.numpy()))
    shop.compute.place(generator)
    latents, perceptual = Shards(shop.scratch / "w_plus"), shop.perceptual(config.perceptual)
    state = autoencoder.start(config, shop.data, latents, 0, shop.compute)
    steps = autoencoder.train(state, config, shop.data, latents, generator, perceptual, 0, shop.compute, ProcessGroup())
    return Workload(steps, config.batch, state=state, loss="classification")


def _invert(shop: Workshop) -> Workload:
    model, pixels = shop.model("geodesic"), shop.data.pixels(torch.arange(shop.batch or OUTPUTS) % len(shop.data))
    return Workload((model.geodesic.invert(pixels) for _ in count()), len(pixels))


BENCHMARKS = {
    "stylegan2": Benchmark(_stylegan2, repeatable=False),
    "psp": Benchmark(_psp),
    "hae": Benchmark(_hae),
    "invert": Benchmark(_invert, trains=False),
}
