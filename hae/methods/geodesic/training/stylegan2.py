"""StyleGAN2's training: non-saturating loss, style mixing, lazy penalties, EMA and ADA."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from hae.compute import Compute, send
from hae.data.dataset import TrainingImages
from hae.data.images import to_signed
from hae.errors import require_at_least, require_between
from hae.methods.geodesic.networks.generator import Generator, GeneratorConfig
from hae.methods.geodesic.training.adversary import Adversary, AdversaryConfig, lazy_adam
from hae.seeding import seeded
from hae.training.batches import Feed, LoopConfig
from hae.training.distributed import MetricMeter, ProcessGroup
from hae.training.state import State


@dataclass(frozen=True)
class StyleGan2Config(LoopConfig):
    """The GAN.

    Args:
        mixing: Share of images whose rows of W+ come from two latents.
        path_weight: Weight of the path-length penalty.
        path_every: Steps between path-length penalties.
        ema_images: Half-life of the averaged generator, in images. At most 5% of those seen so far.
        frechet_every: Steps between measurements of the samples' Fréchet distance to the seen images. 0 makes none.
    """

    lr: float = 0.0025
    generator: GeneratorConfig = field(default_factory=GeneratorConfig)
    adversary: AdversaryConfig = field(default_factory=AdversaryConfig)
    mixing: float = 0.9
    path_weight: float = 2.0
    path_every: int = 4
    ema_images: int = 10_000
    frechet_every: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_between(0, 1, mixing=self.mixing)
        require_at_least(0, path_weight=self.path_weight, frechet_every=self.frechet_every)
        require_at_least(1, path_every=self.path_every, ema_images=self.ema_images)


class GanNetworks(nn.Module):
    path_mean: Tensor

    def __init__(self, config: StyleGan2Config, resolution: int) -> None:
        super().__init__()
        self.generator = Generator(config.generator, resolution)
        self.average = copy.deepcopy(self.generator).requires_grad_(False)
        self.adversary = Adversary(config.adversary, self.generator.size)
        self.register_buffer("path_mean", torch.zeros(()))


def start(config: StyleGan2Config, resolution: int, seed: int, compute: Compute) -> State[GanNetworks]:
    with seeded(seed, "stylegan2"):
        nets = GanNetworks(config, resolution)
    compute.place(nets)
    return State(
        nets,
        {
            "generator": lazy_adam(nets.generator.parameters(), config.lr, config.path_every),
            "adversary": lazy_adam(nets.adversary.parameters(), config.lr, config.adversary.r1_every),
        },
    )


def mixed_styles(generator: Generator, n: int, mixing: float) -> Tensor:
    """Random W+ [n, rows, width]. A share `mixing` of them switch to a second w at a random row."""
    device = generator.constant.device
    first, second = generator.map(torch.randn(2 * n, generator.width, device=device))[:, None].chunk(2)
    switch = torch.where(torch.rand(n) < mixing, torch.randint(1, generator.rows, (n,)), generator.rows)
    return torch.where(send(torch.arange(generator.rows) < switch[:, None], device)[..., None], first, second)


def path_lengths(images: Tensor, w_plus: Tensor) -> Tensor:
    """How far W+ must move for a random unit change of the image, as |J^T y|: [N]."""
    probe = torch.randn_like(images) / images.shape[-1]
    (slope,) = torch.autograd.grad((images * probe).sum(), w_plus, create_graph=True)
    return slope.square().sum(2).mean(1).sqrt()


def train(
    state: State[GanNetworks],
    config: StyleGan2Config,
    data: TrainingImages,
    seed: int,
    compute: Compute,
    group: ProcessGroup,
) -> Iterator[dict[str, float]]:
    """Yield each step's losses, after the state has taken that step."""
    nets = state.networks
    feed = Feed(lambda items: [data.pixels(items)], config, len(data), seed, group, compute.device)

    def generate(n: int) -> tuple[Tensor, Tensor]:
        with compute.autocast():
            w_plus = mixed_styles(nets.generator, n, config.mixing)
            return nets.generator.draw(w_plus, fresh_noise=True), w_plus

    def real(pixels: Tensor) -> Tensor:
        return nets.generator.at_size(to_signed(pixels))

    nets.adversary.read_probability()
    while state.step < config.steps:
        meter = MetricMeter(group, config.micro_batches)

        # The discriminator learns from the images that the generator has just been judged on,
        # which saves a pass through the generator.
        for (pixels,) in feed(state.step, "logistic"):
            fake, _ = generate(len(pixels))
            with compute.autocast():
                loss = nets.adversary.generator_loss(fake)
            (loss / config.micro_batches).backward()
            meter.add(generator=loss)
            nets.adversary.accumulate_logistic(real(pixels), fake, compute, meter)
        group.step(state.optimisers["generator"])
        group.step(state.optimisers["adversary"])

        if config.path_weight and state.step % config.path_every == 0:
            for (pixels,) in feed(state.step, "path"):
                lengths = path_lengths(*generate(len(pixels) // 2))
                penalty = (lengths - nets.path_mean).square().mean()
                (penalty * config.path_weight * config.path_every / config.micro_batches).backward()
                meter.add(path_penalty=penalty, path_length=lengths.mean())
            group.step(state.optimisers["generator"])

        if nets.adversary.r1_due(state.step):
            for (pixels,) in feed(state.step, "r1"):
                nets.adversary.accumulate_r1(real(pixels), compute, meter)
            group.step(state.optimisers["adversary"])

        losses = meter.means()
        if "path_length" in losses:
            nets.path_mean += 0.01 * (losses["path_length"] - nets.path_mean)
        losses["augment_p"] = nets.adversary.adapt(losses["real_sign"], state.step, config.batch)
        state.step += 1
        half_life = min(config.ema_images, 0.05 * state.step * config.batch)
        with torch.no_grad():
            average, current = (list[Tensor](network.parameters()) for network in (nets.average, nets.generator))
            torch._foreach_lerp_(average, current, 1 - 0.5 ** (config.batch / half_life))
        yield losses
