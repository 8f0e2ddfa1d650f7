"""pSp's training: images to W+ and back, through a generator that is frozen or tuned too."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor, nn

from hae.compute import Compute
from hae.data.dataset import TrainingImages
from hae.data.images import to_signed
from hae.errors import require, require_at_least, require_between
from hae.networks.encoder import Encoder, EncoderConfig
from hae.networks.generator import Generator
from hae.networks.perceptual import PerceptualName
from hae.seeding import seeded
from hae.training.adversary import Adversary, lazy_adam
from hae.training.batches import DecayingLoopConfig, micro_batches
from hae.training.pixels import pixel_loss
from hae.training.state import State
from hae.training.team import Tally, Team
from hae.training.tiles import start_from_tiles


@dataclass(frozen=True)
class PspConfig(DecayingLoopConfig):
    """The encoder.

    Args:
        perceptual: The network of the perceptual loss: `alexnet` and `vgg16` give LPIPS.
        perceptual_weight: That loss's weight. The pixels' squared error has weight 1.
        judged: Share of each micro-batch that gets the costly losses, perceptual and adversarial.
        tune_generator: Train the generator too, with the adversarial loss on. The paper freezes it.
        generator_lr: The tuned generator's learning rate.
        adversary_lr: The discriminator's learning rate.
        adversarial_weight: The adversarial loss's weight.
        blend: The discriminator sees codes moved up to this share of the way to another image's, so
            that edits look real too. 0 shows it plain inversions.
    """

    encoder: EncoderConfig = field(default_factory=EncoderConfig)
    perceptual: PerceptualName = "alexnet"
    perceptual_weight: float = 0.8
    judged: float = 1.0
    tune_generator: bool = False
    generator_lr: float = 0.0025
    adversary_lr: float = 0.0025
    adversarial_weight: float = 0.01
    blend: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(0, perceptual_weight=self.perceptual_weight, adversarial_weight=self.adversarial_weight)
        require_at_least(0, generator_lr=self.generator_lr, adversary_lr=self.adversary_lr)
        require_between(0, 1, judged=self.judged, blend=self.blend)
        require(
            self.tune_generator or not self.encoder.shortcut,
            "encoder.shortcut needs tune_generator: a frozen generator cannot learn to read it",
        )


class PspNetworks(nn.Module):
    def __init__(self, encoder: Encoder, generator: Generator, adversary: Adversary | None) -> None:
        super().__init__()
        self.encoder, self.generator, self.adversary = encoder, generator, adversary


def start(
    config: PspConfig, generator: Generator, adversary: Adversary, data: TrainingImages, seed: int, compute: Compute
) -> State[PspNetworks]:
    """Begin from the GAN's two networks, on the CPU. The state takes them over."""
    with seeded(seed, "psp"), torch.no_grad():
        encoder = Encoder(config.encoder, generator.resolution, generator.rows, generator.width)
        encoder.w_mean.copy_(generator.map(torch.randn(10_000, generator.width)).mean(0))
        if encoder.shortcut is not None:
            sample = torch.randperm(len(data))[:2048].split(128)
            start_from_tiles(encoder, generator, (to_signed(data.pixels(items)) for items in sample))
    nets = PspNetworks(encoder, generator, adversary if config.tune_generator else None)
    compute.place(nets)
    generator.requires_grad_(config.tune_generator).mapping.requires_grad_(False)
    groups = [{"params": list(encoder.parameters()), "lr": config.lr}]
    optimisers: dict[str, torch.optim.Optimizer] = {}
    if config.tune_generator:
        groups.append({"params": [p for p in generator.parameters() if p.requires_grad], "lr": config.generator_lr})
        optimisers["adversary"] = lazy_adam(adversary.parameters(), config.adversary_lr, adversary.config.r1_every)
    optimisers["inversion"] = torch.optim.Adam(groups, betas=(0.9, 0.99), fused=True)
    return State(nets, optimisers)


def _blended(w_plus: Tensor, count: int, blend: float) -> Tensor:
    share = torch.rand(count, 1, 1, device=w_plus.device) * blend
    return torch.lerp(w_plus[:count], w_plus.roll(1, 0)[:count], share)


def train(
    state: State[PspNetworks],
    config: PspConfig,
    data: TrainingImages,
    perceptual: nn.Module,
    seed: int,
    compute: Compute,
    team: Team,
) -> Iterator[dict[str, float]]:
    """Yield each step's losses, after the state has taken that step."""
    nets, adversary = state.networks, state.networks.adversary
    judged = max(round(config.judged * config.micro_batch), 1)
    blends = judged if adversary is not None and config.blend else 0
    running_statistics = [b for name, b in nets.encoder.named_buffers() if ".running_" in name]

    while state.step < config.steps:
        nets.encoder.train()
        tally = Tally(team, config.micro_batches)
        batches = partial(micro_batches, config, len(data), seed, state.step, team=team)
        for optimiser in state.optimisers.values():
            config.schedule(optimiser, state.step)

        for items in batches("inversion"):
            real = to_signed(data.pixels(items).to(compute.device))
            with compute.autocast():
                w_plus = nets.encoder(real)
                drawn = nets.generator(torch.cat([w_plus, _blended(w_plus, blends, config.blend)]))
                pixel = pixel_loss(drawn[: len(real)], real)
                drawn = drawn.clamp(-1, 1)
                apart = perceptual(drawn[:judged], real[:judged]).mean()
                loss = pixel + config.perceptual_weight * apart
                if adversary is not None:
                    adversarial = adversary.generator_loss(drawn[-judged:])
                    loss = loss + config.adversarial_weight * adversarial
            (loss / config.micro_batches).backward()
            tally.add(pixel=pixel, perceptual=apart)
            if adversary is not None:
                tally.add(generator=adversarial)
                adversary.accumulate_logistic(real[-judged:], drawn[-judged:], compute, tally)
        for optimiser in state.optimisers.values():
            team.descend(optimiser)
        team.mean_(running_statistics)

        if adversary is not None and adversary.r1_due(state.step):
            for items in batches("r1"):
                adversary.accumulate_r1(to_signed(data.pixels(items[:judged]).to(compute.device)), compute, tally)
            team.descend(state.optimisers["adversary"])

        losses = tally.means()
        if adversary is not None:
            losses["augment_p"] = adversary.adapt(losses["real_sign"], state.step, judged * config.micro_batches)
        state.step += 1
        nets.encoder.eval()
        yield losses
