"""The training loop: warp each image of a same-class pair into the other, from the difference of their codes.

Where a class's images are views of one thing, such as a face in another light, the loss is the reconstruction error.
Where they are different things, such as two flowers, that error is least for a blur, and a diversity loss takes its
place: the output must move most of that far from the input, and stay realistic.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hae.ball import HyperbolicMlr
from hae.compute import Compute, send
from hae.data.images import to_signed
from hae.data.same_class import partners
from hae.errors import require_at_least, require_between
from hae.methods.warp import losses
from hae.methods.warp.discriminator import PatchDiscriminator, logistic_loss
from hae.methods.warp.networks import (
    ErrorPredictor,
    WarpDecoder,
    WarpEncoder,
    WarpNetworkConfig,
    resized,
    to_ball,
)
from hae.methods.warp.pairs import Pairs, paired_augmentation
from hae.networks.perceptual import ResnetDistance
from hae.seeding import seeded
from hae.training.batches import DecayingLoopConfig, micro_batches
from hae.training.distributed import MetricMeter, ProcessGroup
from hae.training.state import State

SAMPLED_PAIRS, THRESHOLD_WIDTH = 96, 0.02
LONGEST_GRADIENT, EDIT_NOISE = 1.0, 0.1


@dataclass(frozen=True)
class WarpConfig(DecayingLoopConfig):
    """The `warp` method. Its batch counts pairs.

    Args:
        judged_size: Side in pixels at which ResNet-18 sees the images.
        pixel_weight: Of the absolute error against the other image. The perceptual error has weight 1.
        adversarial_weight: Of the patch discriminator's loss.
        class_weight: Of the hyperbolic classifier's loss on the codes.
        stray: The diversity loss's margin, as a share of the perceptual distance between the pair's images.
        stray_weight: Of the diversity loss.
        smooth_weight: Of the roughness of the shade and the light, where the other image is flat.
        disguise: Strength of the paired augmentation. 0 turns it off.
        diversity_threshold: The mean ResNet-18 distance within a class above which the diversity loss replaces the
            reconstruction loss. Near it the two are blended. ETH-80 has 0.27, Yale B 0.37 and Flowers 0.57.
    """

    steps: int = 60_000
    batch: int = 32
    micro_batch: int = 8
    lr: float = 2e-3
    warmup: int = 20
    decay: float = 0.5
    network: WarpNetworkConfig = field(default_factory=WarpNetworkConfig)
    judged_size: int = 48
    pixel_weight: float = 3.0
    adversarial_weight: float = 0.3
    class_weight: float = 0.1
    stray: float = 0.7
    stray_weight: float = 2.0
    smooth_weight: float = 2.0
    disguise: float = 1.0
    diversity_threshold: float = 0.47

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(32, judged_size=self.judged_size)
        require_between(0, 1, stray=self.stray)
        require_between(0, 4, disguise=self.disguise, diversity_threshold=self.diversity_threshold)
        require_at_least(0, **{name: value for name, value in vars(self).items() if name.endswith("_weight")})


class WarpNetworks(nn.Module):
    """Checkpoints fix these names. `unlike` is the diversity loss's share, and 1 minus it the reconstruction loss's."""

    unlike: Tensor

    def __init__(self, config: WarpNetworkConfig, resolution: int, classes: int) -> None:
        super().__init__()
        self.coder, self.painter = WarpEncoder(config, resolution), WarpDecoder(config, resolution)
        self.classifier, self.critic = HyperbolicMlr(config.dim, classes), PatchDiscriminator()
        self.forecast = ErrorPredictor(config)
        self.register_buffer("unlike", torch.zeros(()))


def start(config: WarpConfig, pairs: Pairs, resnet: ResnetDistance, seed: int, compute: Compute) -> State[WarpNetworks]:
    with seeded(seed, "warp"):
        sample = pairs.data.pixels(pairs.draw(torch.randint(len(pairs.items), (SAMPLED_PAIRS,))))
        nets = WarpNetworks(config.network, sample.shape[-1], int(pairs.data.labels.max()) + 1)
    compute.place(nets)
    features = losses.features(resnet, resized(to_signed(sample.to(compute.device)), 32), 48, [1, 1])
    spread = losses.distance(features, list(map(partners, features))).mean()
    nets.unlike.copy_(torch.sigmoid((spread - config.diversity_threshold) / THRESHOLD_WIDTH))
    editing = [p for part in (nets.coder, nets.painter, nets.classifier, nets.forecast) for p in part.parameters()]
    optimisers: dict[str, torch.optim.Optimizer] = {
        "warp": torch.optim.Adam(editing, config.lr, (0.5, 0.99), fused=True),
        "critic": torch.optim.Adam(nets.critic.parameters(), config.lr, (0.0, 0.99), fused=True),
    }
    return State(nets, optimisers)


def train(
    state: State[WarpNetworks],
    config: WarpConfig,
    pairs: Pairs,
    resnet: ResnetDistance,
    seed: int,
    compute: Compute,
    group: ProcessGroup,
) -> Iterator[dict[str, float]]:
    """Yield each step's losses, after the state has taken that step."""
    nets, share = state.networks, state.networks.unlike
    resnet = compute.frozen(resnet)
    editing, discriminating = (optimiser.param_groups[0]["params"] for optimiser in state.optimisers.values())
    running_statistics = [b for name, b in nets.coder.named_buffers() if ".running_" in name]

    while state.step < config.steps:
        nets.coder.train()
        meter = MetricMeter(group, config.micro_batches)
        for optimiser in state.optimisers.values():
            config.schedule(optimiser, state.step)

        for places in micro_batches(config, len(pairs.items), seed, state.step, "warp", group):
            items, shift = pairs.draw(places), torch.randint(losses.SHIFTS, (2,)).tolist()
            real = to_signed(send(pairs.data.pixels(items), compute.device))
            real = paired_augmentation(real, config.disguise) if config.disguise else real
            with compute.autocast():
                codes = nets.coder(real)
                edits = partners(codes) - codes
                noise = EDIT_NOISE * edits.detach().norm(dim=1, keepdim=True) / edits.shape[1] ** 0.5
                warped = nets.painter(real, codes, edits + noise * send(torch.randn(edits.shape), compute.device))
                fake = warped.images + (warped.images.clamp(-1, 1) - warped.images).detach()
                fake_features, real_features = (
                    losses.features(resnet, x, config.judged_size, shift) for x in (fake, real)
                )
                fake_logits, real_logits = nets.critic(fake, fake_features), nets.critic(real, real_features)
            adversarial = logistic_loss(fake_logits, real=True)
            target = [partners(x) for x in real_features]
            between, error = losses.distance(real_features, target), losses.distance(fake_features, target)
            forecast = (nets.forecast(codes.detach(), edits.detach()) - error.detach()).square().mean()
            pixel = (warped.images - partners(real)).abs().mean()
            diversity = F.relu(config.stray * between - losses.distance(fake_features, real_features)).mean()
            colour = (losses.log_colour(real) + warped.tint - losses.log_colour(partners(real))).square().mean()
            labels = send(pairs.data.classes(items), compute.device)
            classes = F.cross_entropy(logits := nets.classifier(to_ball(codes)), labels)
            loss = (
                (1 - share) * (error.mean() + config.pixel_weight * pixel)
                + share * (config.stray_weight * diversity + losses.COLOUR_WEIGHT * colour)
                + config.adversarial_weight * adversarial
                + config.class_weight * classes
                + losses.CODE_WEIGHT * codes.square().sum(1).mean()
                + losses.regulariser(warped, partners(real), share, config.smooth_weight)
                + forecast
            )
            # One pass of the discriminator serves both losses, each of which trains only its own networks.
            critic = logistic_loss(real_logits, real=True) + logistic_loss(fake_logits, real=False)
            (critic / config.micro_batches).backward(inputs=discriminating, retain_graph=True)
            (loss / config.micro_batches).backward(inputs=editing)
            meter.add(pixel=pixel, perceptual=error.mean(), shortfall=diversity, classes=classes, diversity_share=share)
            meter.add(accuracy=(logits.argmax(1) == labels).float().mean())
            meter.add(generator=adversarial, critic=critic, forecast=forecast, radius=codes.norm(dim=1).mean())
        for optimiser in state.optimisers.values():
            group.step(optimiser, LONGEST_GRADIENT)
        group.mean_(running_statistics)

        means = meter.means()
        state.step += 1
        nets.coder.eval()
        yield means
