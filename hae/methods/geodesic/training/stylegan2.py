"""StyleGAN2's training: non-saturating loss, style mixing, lazy penalties, EMA and ADA."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import ClassVar

import torch
from torch import Tensor, nn

from hae.compute import Compute
from hae.data.dataset import TrainingImages
from hae.data.images import to_signed
from hae.errors import require_at_least, require_between
from hae.methods.geodesic.networks.convolution import penalised
from hae.methods.geodesic.networks.generator import Generator, GeneratorConfig
from hae.methods.geodesic.training.adversary import Adversary, AdversaryConfig, lazy_adam
from hae.seeding import seeded
from hae.training.compiling import compilable, compilable_with_gradients
from hae.training.loop import Column, Examples, Loop, Means, Pass, Phase, Schedule
from hae.training.selection import SelectingLoopConfig
from hae.training.state import State


@dataclass(frozen=True)
class StyleGan2Config(SelectingLoopConfig):
    """The GAN.

    Args:
        mixing: Share of images whose rows of W+ come from two latents.
        path_weight: Weight of the path-length penalty.
        path_every: Steps between path-length penalties.
        ema_images: Half-life of the averaged generator, in images. At most 5% of those seen so far.
        frechet_every: Log the samples' Fréchet distance to the seen images every so many steps, or with 0 never. It
            changes no weight. `best_every` goes by the same distance.
    """

    measured: ClassVar[str] = "fd_resnet18"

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

    @property
    def log_every(self) -> int:
        return self.frechet_every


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
    mixed = torch.rand(n, 1, device=device) < mixing
    switch = torch.randint(1, generator.rows, (n, 1), device=device).masked_fill(~mixed, generator.rows)
    from_first = torch.arange(generator.rows, device=device) < switch
    return torch.where(from_first[..., None], first, second)


def path_lengths(images: Tensor, w_plus: Tensor, probe: Tensor) -> Tensor:
    """How far W+ must move for a random unit change of the image, as |J^T y|: [N]. `probe` is Gaussian noise."""
    (slope,) = torch.autograd.grad((images * (probe / images.shape[-1])).sum(), w_plus, create_graph=True)
    return slope.square().sum(2).mean(1).sqrt()


def _averaging_weight(config: StyleGan2Config, step: int) -> float:
    half_life = min(config.ema_images, 0.05 * (step + 1) * config.batch)
    return 1 - 0.5 ** (config.batch / half_life)


def loop(state: State[GanNetworks], config: StyleGan2Config, data: TrainingImages, compute: Compute) -> Loop:
    nets = state.networks
    generator = nets.generator
    adversary = nets.adversary
    draw = compilable(generator.draw)
    judge = adversary.logistic(compute)
    averaging_weight = Schedule(partial(_averaging_weight, config), compute.device)

    def real_images(this_pass: Pass) -> Tensor:
        return generator.at_size(to_signed(this_pass.inputs["pixels"]))

    def logistic(this_pass: Pass) -> None:
        """The discriminator learns from the images that the generator is judged on, which saves drawing more."""
        real = real_images(this_pass)
        w_plus = mixed_styles(generator, len(real), config.mixing)
        with compute.autocast():
            fake = draw(w_plus, generator.noise(len(real), fresh=True))
        this_pass.backward(judge(real, fake, this_pass), "generator")

    @partial(compilable_with_gradients, generator)
    def spread_of_lengths(
        w_plus: Tensor, noise: list[Tensor], probe: Tensor, usual_length: Tensor
    ) -> tuple[Means, Tensor, Sequence[Tensor | None]]:
        """The means to log, and the penalty's gradients by W+ and by the generator's weights."""
        w_plus = w_plus.detach().requires_grad_()
        with compute.autocast(), penalised():
            fake = generator.draw(w_plus, noise)
        lengths = path_lengths(fake, w_plus, probe)
        penalty = (lengths - usual_length).square().mean()
        loss = penalty * config.path_weight * config.path_every
        slope, *gradients = torch.autograd.grad(loss, [w_plus, *generator.parameters()], allow_unused=True)
        return {"path_penalty": penalty, "path_length": lengths.mean()}, slope, gradients

    def path_penalty(this_pass: Pass) -> None:
        count = len(this_pass.inputs["pixels"]) // 2
        w_plus = mixed_styles(generator, count, config.mixing)
        noise = generator.noise(count, fresh=True)
        probe = torch.randn(count, 3, generator.size, generator.size, device=compute.device)
        means, slope, gradients = spread_of_lengths(w_plus.detach(), noise, probe, nets.path_mean)
        this_pass.add_gradients(gradients, "generator")
        this_pass.backward((slope * w_plus).sum(), "generator")  # On through the mapping network.
        this_pass.log(**means)

    def follow_path_length(means: Means) -> None:
        nets.path_mean.lerp_(means["path_length"], 0.01)

    def path_due(step: int) -> bool:
        return config.path_weight > 0 and step % config.path_every == 0

    def average(_: Means) -> None:
        for averaged, current in zip(nets.average.parameters(), generator.parameters(), strict=True):
            averaged.lerp_(current, averaging_weight.value)

    phases = [
        Phase("logistic", logistic, ("generator", "adversary"), after=adversary.note_sign),
        Phase("path", path_penalty, ("generator",), path_due, follow_path_length),
        adversary.r1_phase(real_images, compute),
        adversary.ada_phase(config.batch),
        Phase("average", after=average),
    ]
    return Loop(state, config, Examples(len(data), {"pixels": Column(data.pixels)}), phases, [averaging_weight])
