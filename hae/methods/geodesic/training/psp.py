"""pSp's training: images to W+ and back, through a generator that is frozen or tuned too."""

from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import ClassVar, Literal

import torch
from torch import Tensor, nn

from hae.compute import Compute
from hae.data.dataset import TrainingImages
from hae.data.images import to_signed
from hae.errors import HaeError, require, require_at_least, require_between
from hae.methods.geodesic.networks.arcface import start_from_arcface
from hae.methods.geodesic.networks.encoder import Encoder, EncoderConfig, ResidualUnit
from hae.methods.geodesic.networks.generator import Generator
from hae.methods.geodesic.training.adversary import Adversary, lazy_adam
from hae.methods.geodesic.training.inverting import InvertingLoopConfig
from hae.methods.geodesic.training.optimisers import make_optimiser
from hae.methods.geodesic.training.tiles import start_from_tiles
from hae.networks.perceptual import PerceptualName
from hae.networks.pretrained import Pretrained
from hae.seeding import seeded
from hae.training.batches import portion
from hae.training.compiling import compilable
from hae.training.loop import Column, Examples, Loop, Pass, Phase, batch_statistics, running_statistics
from hae.training.state import State

IDENTITY_WEIGHTS = {"none": 0.0, "arcface": 0.1, "moco": 0.5}


@dataclass(frozen=True)
class PspConfig(InvertingLoopConfig):
    """The encoder.

    Args:
        perceptual: The network of the perceptual loss: `alexnet` and `vgg16` give LPIPS.
        perceptual_weight: That loss's weight. The pixels' squared error has weight 1.
        judged: Share of each micro-batch that gets the costly losses: perceptual, identity and adversarial.
        tune_generator: Train the generator too, with the adversarial loss on. The paper freezes it.
        generator_lr: The tuned generator's learning rate.
        adversary_lr: The discriminator's learning rate.
        adversarial_weight: The adversarial loss's weight.
        blend: The discriminator sees codes moved up to this share of the way to another image's, so
            that edits look real too. 0 shows it plain inversions.
        arcface_start: Start the backbone from the file of --weights.arcface, as pSp does, and not at random.
        identity: The network of the identity loss: `arcface` for aligned faces, and `moco` for all else.
            Its file is that of --weights.arcface or --weights.moco.
        identity_weight: That loss's weight. By default pSp's: 0.1 for `arcface`, and 0.5 for `moco`.
        perceptual_steps: Only so many of the last steps have the perceptual loss. By default all do.
    """

    batch_norm: ClassVar[bool] = True

    encoder: EncoderConfig = field(default_factory=EncoderConfig)
    perceptual: PerceptualName = "alexnet"
    perceptual_weight: float = 0.8
    judged: float = 1.0
    tune_generator: bool = False
    generator_lr: float = 0.0025
    adversary_lr: float = 0.0025
    adversarial_weight: float = 0.01
    blend: float = 0.0
    arcface_start: bool = False
    identity: Literal["none", "arcface", "moco"] = "none"
    identity_weight: float | None = None
    perceptual_steps: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(0, perceptual_weight=self.perceptual_weight, adversarial_weight=self.adversarial_weight)
        require_at_least(0, generator_lr=self.generator_lr, adversary_lr=self.adversary_lr)
        require_between(0, 1, judged=self.judged, blend=self.blend)
        require(
            self.tune_generator or not self.encoder.shortcut,
            "encoder.shortcut needs tune_generator: a frozen generator cannot learn to read it",
        )
        require_at_least(0, identity_weight=self.identity_weight or 0, perceptual_steps=self.perceptual_steps or 0)
        require(
            not self.arcface_start
            or all(getattr(self.encoder, n) == getattr(EncoderConfig, n) for n in ("stem", "channels", "units")),
            "arcface_start needs the encoder's stem, channels and units to be IR-SE-50's, which are their defaults",
        )

    @property
    def extendable(self) -> bool:
        return super().extendable and self.perceptual_steps is None

    @property
    def chosen_identity_weight(self) -> float:
        return IDENTITY_WEIGHTS[self.identity] if self.identity_weight is None else self.identity_weight

    @property
    def networks(self) -> set[Pretrained]:
        """The pretrained networks that training reads."""
        names: set[Pretrained] = {self.perceptual}
        if self.arcface_start:
            names.add("arcface")
        if self.identity != "none":
            names.add(self.identity)
        return names


class PspNetworks(nn.Module):
    def __init__(self, encoder: Encoder, generator: Generator, adversary: Adversary | None) -> None:
        super().__init__()
        self.encoder = encoder
        self.generator = generator
        self.adversary = adversary


def start(
    config: PspConfig,
    generator: Generator,
    adversary: Adversary | None,
    data: TrainingImages,
    seed: int,
    compute: Compute,
    arcface: Path | None = None,
    weights: dict[str, Tensor] | None = None,
) -> State[PspNetworks]:
    """Begin from the GAN's two networks, on the CPU. The state takes them over.

    Only `tune_generator` needs the adversary, and only `arcface_start` ArcFace's file. `weights` are those of a
    trained encoder, which take the place of every other start.
    """
    require(adversary is not None or not config.tune_generator, "psp.tune_generator needs a discriminator")
    with seeded(seed, "psp"), torch.no_grad():
        encoder = Encoder(config.encoder, generator.resolution, generator.rows, generator.width)
        encoder.w_mean.copy_(generator.map(torch.randn(10_000, generator.width)).mean(0))
        if weights is not None:
            encoder.load_state_dict(weights)
        elif config.arcface_start:
            if arcface is None:
                raise HaeError("psp.arcface_start needs ArcFace's file: pass --weights.arcface FILE")
            start_from_arcface(encoder, arcface)
        if encoder.shortcut is not None and weights is None:
            sample = torch.randperm(len(data))[:2048].split(128)
            start_from_tiles(encoder, generator, (to_signed(data.pixels(items)) for items in sample))
    nets = PspNetworks(encoder, generator, adversary if config.tune_generator else None)
    compute.place(nets)
    generator.requires_grad_(config.tune_generator).mapping.requires_grad_(False)
    groups = [{"params": list(encoder.parameters()), "lr": config.lr}]
    optimisers: dict[str, torch.optim.Optimizer] = {}
    if adversary is not None and config.tune_generator:
        groups.append({"params": [p for p in generator.parameters() if p.requires_grad], "lr": config.generator_lr})
        optimisers["adversary"] = lazy_adam(adversary.parameters(), config.adversary_lr, adversary.config.r1_every)
    optimisers["inversion"] = make_optimiser(config.optimiser, groups, config.lr, adam_betas=(0.9, 0.99))
    return State(nets, optimisers)


def _blended(w_plus: Tensor, count: int, blend: float) -> Tensor:
    share = torch.rand(count, 1, 1, device=w_plus.device) * blend
    return torch.lerp(w_plus[:count], w_plus.roll(1, 0)[:count], share)


def _compile_by_unit(encoder: Encoder) -> None:
    """IR-SE-50's 24 units have 8 shapes, so this takes a third of the whole's time. The heads have little to fuse."""
    units = [part for part in encoder.modules() if isinstance(part, ResidualUnit)]
    for part in (encoder.stem, *units):
        part.forward = compilable(part.forward)


def loop(
    state: State[PspNetworks],
    config: PspConfig,
    data: TrainingImages,
    perceptual: nn.Module,
    compute: Compute,
    identity: nn.Module | None = None,
) -> Loop:
    """`identity` is the `IdentityDistance` that the config names, if it names one."""
    require(
        (identity is None) == (config.identity == "none"),
        f"psp.identity is {config.identity}, but {'no' if identity is None else 'a'} network was given for it",
    )
    encoder = state.networks.encoder
    generator = state.networks.generator
    adversary = state.networks.adversary
    _compile_by_unit(encoder)
    draw = compilable(generator.draw)
    perceptual_distance = compilable(compute.frozen(perceptual))
    identity_distance = None if identity is None else compilable(identity)
    judge = None if adversary is None else adversary.logistic(compute)

    def inversion(with_perceptual: bool, this_pass: Pass) -> None:
        real = to_signed(this_pass.inputs["pixels"])
        judged = portion(config.judged, len(real))
        with compute.autocast():
            with batch_statistics(encoder):
                w_plus = encoder(real)
            if adversary is not None and config.blend:
                w_plus = torch.cat([w_plus, _blended(w_plus, judged, config.blend)])
            full_size = draw(w_plus, generator.noise(len(w_plus), config.fresh_noise), lean=not config.tune_generator)
            inverted = generator.pool(full_size)[: len(real)]
            loss = config.pixel_loss(inverted, real)
            this_pass.log(pixel=loss)
            compared = config.clamped(inverted[:judged]), real[:judged]
            if with_perceptual:
                perceptual_loss = perceptual_distance(*compared).mean()
                loss = loss + config.perceptual_weight * perceptual_loss
                this_pass.log(perceptual=perceptual_loss)
            if identity_distance is not None:
                identity_loss = identity_distance(*compared).mean()
                loss = loss + config.chosen_identity_weight * identity_loss
                this_pass.log(identity=identity_loss)
        if judge is not None:
            fake = config.clamped(full_size[-judged:])
            loss = loss + config.adversarial_weight * judge(generator.at_size(real[-judged:]), fake, this_pass)
        this_pass.backward(loss, "inversion")

    def judged_images(this_pass: Pass) -> Tensor:
        pixels = this_pass.inputs["pixels"]
        return generator.at_size(to_signed(pixels[: portion(config.judged, len(pixels))]))

    late = partial(config.among_last, config.perceptual_steps)
    optimisers = tuple(state.optimisers)
    phases = [
        Phase("pixels", partial(inversion, False), optimisers, lambda step: not late(step)),
        Phase("inversion", partial(inversion, True), optimisers, late),
    ]
    if adversary is not None:
        phases = [replace(phase, after=adversary.note_sign) for phase in phases]
        phases.append(adversary.r1_phase(judged_images, compute))
        phases.append(adversary.ada_phase(portion(config.judged, config.batch)))
    examples = Examples(len(data), {"pixels": Column(data.pixels)})
    return Loop(state, config, examples, phases, averaged=running_statistics(encoder))
